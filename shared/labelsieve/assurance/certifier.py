"""Certifying each release on the audits, and saying how that stands."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs
from scipy.special import bdtr

from labelsieve.assurance.alarms import differ
from labelsieve.assurance.audit_log import Audit, AuditLog, audits_to, settled
from labelsieve.assurance.calibration import Calibration
from labelsieve.assurance.certificate import RISK, certified_threshold, fewest_audits
from labelsieve.assurance.examiner import Examiner
from labelsieve.assurance.planning import audits_missing, with_draw_weights
from labelsieve.assurance.policy import OTHER_CLASSES, Policy, RequiredFields
from labelsieve.assurance.quality import NOTHING_CHECKED, Checked, check
from labelsieve.assurance.routing_status import Cause, GroupStatus, RoutingStatus
from labelsieve.assurance.watch import Watch
from labelsieve.core.batch import Bools, join
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.base import Learner, Model, OutOfSample
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger
from labelsieve.task.settings import seconds

MAX_AUDITS = 3000
"""Only the latest ones are used, because every new model is scored on them all."""
AUDITS_TO_CONFIRM = 20
"""New audits of sure predictions that end a suspension. If half were wrong, they would raise the alarm."""
STEADY_MULTIPLE = 3
"""With fewer than this many times the fewest possible audits, one wrong audit can end a certificate."""
RETURN_RISK = RISK / 10
"""A lost certificate returns only at this risk, or a model that just passes would lose it again and again."""
FIRM_RISK = RISK / 100
"""A certificate is firm if it would also pass at this risk. Chance alone then seldom takes it away."""
NEAR_RISK = 0.25
"""A model that would pass at this risk may be certified within a day or two, and then needs drift checks."""


class Demand(NamedTuple):
    """How urgently the certificate needs questions about randomly drawn events."""

    more_audits: bool = False
    """Something is not yet firmly certified, or may have got worse."""
    check_urgency: float = 0.0
    """A multiple of the usual pace of drift checks. It is 0 while no prediction would be sure."""
    alarm_at: float = 0.0
    """When a change was last found. An audit of an earlier event cannot show that all is well again."""
    nearly_sure: bool = False
    """Something is certified or soon may be, so the labellers' budget must last through its period."""
    disputed: Sequence[Audit] = ()
    """The drift checks that call for another opinion."""


class Certifier:
    """Judges each model on the recent audits, and makes the policy that goes into its release."""

    def __init__(self, ledger: Ledger, held_out: Labelled | None) -> None:
        task = ledger.task
        self.audits = AuditLog(seconds(task.audit.window), audits_to(task.routing.reference))
        self.watch = Watch(ledger, self.audits)
        self.policy = Policy()
        """The latest one that `certify` made."""
        self.examined = NOTHING_CHECKED
        """The predictions of that policy's model for the audited events."""
        self.current = NOTHING_CHECKED
        """Those of them that describe the stream as it is now, which after a change are the later ones."""
        self._ledger, self._examiner = ledger, Examiner(ledger)
        self._held_out = None
        if held_out and task.routing.held_out_is_representative:
            self._held_out = held_out.take([row for row, label in enumerate(held_out.labels) if label])
        self._evidence = NOTHING_CHECKED
        """The examined audits and held-out events that could be sure at all."""
        self._since_change = NOTHING_CHECKED
        """Those of them that were asked since `sure` was last suspended or lost."""
        self._unconfirmed = 0
        """How many more audits it takes to end a suspension."""
        self._is_firm = self._is_near = False
        self._unsure_at = 0.0
        """The last time at which no model was certified."""
        self._made_for: tuple[object, ...] = ()

    def track(self, histories: Sequence[History]) -> None:
        now = self._ledger.store.now()
        for history in histories:
            self.audits.track(history, now)
            self.watch.track_checks(history, now)

    def forget_erased(self) -> None:
        self.audits.forget(self._ledger.erased)
        self.watch.checks.forget(self._ledger.erased)
        self._examiner, self._made_for = Examiner(self._ledger), ()

    def demand(self) -> Demand:
        policy, suspension = self.policy, self.watch.suspension
        # A lapse is no sign of a change, and is renewed until somebody answers.
        alarm_at = max(
            self.watch.alarm_at or 0.0, suspension[0] if suspension and suspension[1] != "lapse" else 0.0
        )
        if not policy.has_threshold:
            return Demand(more_audits=True, alarm_at=alarm_at, nearly_sure=self._is_near)
        in_doubt = not self._is_firm or policy.suspended or self.watch.is_suspicious()
        # More opinions on the predictions that ended an earlier certificate would count against this one.
        disputed = self.watch.disputed(max(alarm_at, self._unsure_at))
        return Demand(in_doubt, self.watch.urgency(), alarm_at, nearly_sure=True, disputed=disputed)

    def certify(
        self,
        model: Model,
        learner: Learner | None,
        made_at: float = -math.inf,
        earlier: OutOfSample | None = None,
    ) -> Policy:
        """The policy for a model. It is the same object for as long as it says the same.

        The model's `learner` says how it would predict the audits that it has learned. A kept model has
        none, so it is judged on its `earlier` predictions, and on the events that came after it was made.
        """
        watch, now = self.watch, self._ledger.store.now()
        watch.update()
        if not self.policy.has_threshold:
            self._unsure_at = now
        since = watch.alarm_at or -math.inf
        audits = [audit for audit in self.audits.within_window(now) if audit.asked_at > since]
        earlier = earlier or {}
        audits = [a for a in settled(audits, now) if a.entered_at > made_at or a.key in earlier][-MAX_AUDITS:]
        suspended_at, checked_at = watch.suspension and watch.suspension[0], watch.checked_at // 3600 * 3600
        # The draws' weights follow the traffic, but only each time that its count doubles.
        made_for = model, audits, self._ledger.changes, suspended_at, int(watch.recent.events).bit_length()
        if made_for != self._made_for:
            self._made_for = made_for
            held_out = learner.out_of_sample([audit.key for audit in audits]) if learner else earlier
            self.examined = self._examiner.examine(model, audits, held_out)
            policy = self._new_policy(model, audits, suspended_at)
            if structs.replace(policy, checked_at=self.policy.checked_at) != self.policy:
                self.policy = structs.replace(policy, checked_at=checked_at)
        if self.policy.has_threshold and self.policy.checked_at != checked_at:
            self.policy = structs.replace(self.policy, checked_at=checked_at)
        return self.policy

    def out_of_sample(self) -> OutOfSample:
        """The latest model's predictions for the audits, by which it can be judged again if it is pinned."""
        said = zip(self.examined.predicted, self.examined.confidences.tolist(), strict=True)
        return dict(zip(self._examiner.batch.ids, said, strict=True))

    def status(self, policy: Policy) -> RoutingStatus:
        routing, recent = self._ledger.task.routing, self.watch.recent
        groups = {name: self._group_status(name, policy) for name in self._precisions()}
        certified, others = any(group.certified for group in groups.values()), groups[OTHER_CLASSES]
        missing = min(filter(None, (group.audits_missing for group in groups.values())), default=None)
        cause: Cause | None = None
        if not certified and (suspension := self.watch.suspension) and self._unconfirmed:
            cause = suspension[1]
        if not certified and self.watch.alarm_at:
            cause = cause or "audits"
        if not certified and self.watch.lost_at:
            cause = cause or "evidence"
        return RoutingStatus(
            precision=routing.precision,
            certified=certified,
            automated=sum(group.automated for group in groups.values()),
            threshold=others.threshold,
            audits=len(self._evidence),
            audits_missing=None if certified else missing,
            within_reach=certified or missing is not None,
            withdrawn=cause is not None,
            unfamiliar=recent.unfamiliar_share,
            agreement_with=routing.reference if routing.reference in self._ledger.task.labellers else None,
            withdrawn_by=cause,
            incomplete=recent.incomplete_share,
            classes={name: group for name, group in groups.items() if name != OTHER_CLASSES},
            calibrated_on=int(self._evidence.has_truth.sum()) if self._evidence else 0,
        )

    def _precisions(self) -> dict[str, float]:
        """The precision to certify for each group: the classes that have their own, and the others."""
        routing, find = self._ledger.task.routing, self._ledger.classes.find
        # If two such classes were merged, the stricter precision holds.
        strictest_last = sorted(routing.classes.items(), key=lambda item: item[1])
        own = {found: precision for name, precision in strictest_last if (found := find(name))}
        return {OTHER_CLASSES: routing.precision, **own}

    def _new_policy(self, model: Model, audits: Sequence[Audit], suspended_at: float | None) -> Policy:
        checked, events = self.examined, self._examiner.batch
        times = {audit.key: audit.asked_at for audit in audits}
        asked_at = np.array([times[key] for key in events.ids])
        changed_at = max(filter(None, (suspended_at, self.watch.lost_at)), default=None)
        is_current = self._current_ones(asked_at > (changed_at or math.inf))
        self.current = checked.take(is_current)
        # After an alarm, the held-out file no longer resembles the stream.
        if self._held_out and not self.watch.alarm_at:
            checked += check(model, self._held_out, self._ledger.classes, self._ledger.schema)
            events = join([events, self._held_out.events])
            asked_at = np.append(asked_at, np.full(len(self._held_out), -np.inf))
            is_current = np.append(is_current, np.full(len(self._held_out), is_current.all()))
        # The older half says what is usual. So events with a new gap or value can be sure only once they
        # make up half of the evidence, and not as soon as one of them has been audited.
        older = np.argsort(asked_at, kind="stable")[: len(events) // 2]
        required = RequiredFields.of(events.pick(older)) if len(older) else RequiredFields()
        complete = required.met_by(events)

        def since(moment: float | None) -> Checked:
            return checked.take(complete & (asked_at > (moment or math.inf)))

        self._evidence, self._since_change = checked.take(complete), since(changed_at)
        thresholds = self._lowest_thresholds()
        self._is_firm, self._is_near = self._would_pass(FIRM_RISK), self._would_pass(NEAR_RISK)
        known = checked.take(checked.has_truth & is_current)
        calibration = Calibration.fit(known.confidences, known.right, known.weights)
        policy = Policy(thresholds.pop(OTHER_CLASSES), calibration, thresholds, required)
        confirming = int(since(suspended_at).clears(policy).sum())
        self._unconfirmed = max(0, AUDITS_TO_CONFIRM - confirming) if suspended_at else 0
        if suspended_at and not self._unconfirmed:
            self.watch.hear_confirmation(suspended_at)
        policy = structs.replace(policy, suspended=self._unconfirmed > 0)
        return with_draw_weights(policy, self.watch.recent, self._ledger.task.routing.precision)

    def _current_ones(self, are_later: Bools) -> Bools:
        """Mark the examined audits that still describe the stream, given those since a possible change."""
        right, suspension = self.examined.right, self.watch.suspension
        has_changed = (suspension and suspension[1] != "lapse") or differ(right[~are_later], right[are_later])
        return are_later if has_changed else np.ones_like(are_later)

    def _risk(self) -> float:
        """The risk that one test may take.

        If the stream has changed, the audits from before would hold the model back for a whole window. So
        the newer ones get a test of their own, and each test gets half of the risk.
        """
        if self.watch.lost_at and not self.policy.has_threshold:
            return RETURN_RISK
        return RISK / 2 if self.watch.suspension or self.watch.lost_at else RISK

    def _lowest_thresholds(self) -> dict[str, float | None]:
        """Run the tests, and tell the watch what they found."""
        risk = self._risk()
        by_all, by_new = (self._thresholds(own, risk) for own in (self._evidence, self._since_change))
        lowest = {
            group: min((found for found in (by_all[group], by_new[group]) if found is not None), default=None)
            for group in by_all
        }
        if set(lowest.values()) == {None}:
            self.watch.hear_failure(gross=self._fails_grossly())
        else:
            audits = self._evidence if lowest == by_all else self._since_change
            self.watch.hear_pass(steady=self._is_steady(audits), by_all_audits=lowest == by_all)
        return lowest

    def _would_pass(self, risk: float) -> bool:
        tested = self._evidence, self._since_change
        return any(None not in self._thresholds(audits, risk).values() for audits in tested)

    def _fails_grossly(self) -> bool:
        """Whether even the surest audits are clearly wrong more often than the precision allows."""
        audits, precision = self._evidence, self._ledger.task.routing.precision
        surest = np.argsort(-audits.confidences, kind="stable")[: fewest_audits(precision)]
        return bool(len(surest) and bdtr(audits.right[surest].sum(), len(surest), precision) < FIRM_RISK)

    def _is_steady(self, audits: Checked) -> bool:
        return len(audits) >= STEADY_MULTIPLE * fewest_audits(self._ledger.task.routing.precision)

    def _thresholds(self, checked: Checked, risk: float) -> dict[str, float | None]:
        """The certified threshold of each group of classes."""
        found = {}
        for group, precision in self._precisions().items():
            own = self._of_group(checked, group)
            found[group] = certified_threshold(own.confidences, own.right, own.weights, precision, risk)
        return found

    def _of_group(self, checked: Checked, group: str) -> Checked:
        groups = self._precisions()
        rows = [(name if name in groups else OTHER_CLASSES) == group for name in checked.predicted]
        return checked.take(np.array(rows, dtype=bool))

    def _group_status(self, group: str, policy: Policy) -> GroupStatus:
        precision, recent = self._precisions()[group], self.watch.recent
        threshold = policy.threshold if group == OTHER_CLASSES else policy.class_thresholds.get(group)
        if threshold is None:
            tested = [self._evidence]
            if len(self._since_change) >= fewest_audits(precision) or len(self.current) < len(self.examined):
                tested.append(self._since_change)
            missing = (
                audits_missing(group, self._of_group(own, group), policy, recent, precision, self._risk())
                for own in tested
            )
            return GroupStatus(precision, False, 0.0, None, min(filter(None, missing), default=None))
        if policy.suspended:
            return GroupStatus(precision, False, 0.0, None, self._unconfirmed or AUDITS_TO_CONFIRM)
        shown = policy.calibration.confidences(np.array(threshold), len(self._ledger.classes.names))
        return GroupStatus(precision, True, recent.share_above(group, threshold), float(shown), None)
