"""What the cascade has done so far: how well it agrees with its labeller, and how accurate the two are."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import compress

import msgspec
import numpy as np
from msgspec import Struct, field

from labelsieve.assurance.accuracy import stream_weights
from labelsieve.assurance.agreement import AgreementTest
from labelsieve.assurance.audit_log import Audit
from labelsieve.assurance.calibration import Calibration
from labelsieve.assurance.cascade_status import CascadeStatus, Shortfall
from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.incumbent import IncumbentComparison, compare_with_incumbent
from labelsieve.assurance.watch import recent_events
from labelsieve.core.values import keep_latest
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger
from labelsieve.serving.deferral import CallCounts, Decision, Deferral

STORED_AS = "cascade"
DECISIONS_KEPT = 50_000
"""An audit may be about an event from long before, so this many of the latest final labels are kept."""


class _CascadeState(Struct):
    labeller: tuple[str, str] = "", ""
    """The name and the model of the labeller that the rest is about."""
    test: AgreementTest = field(default_factory=AgreementTest)
    recent: CallCounts = field(default_factory=CallCounts)
    missed_total: int = 0
    missed_by: Shortfall = "outage"
    audited: dict[str, str] = {}
    """By event key, the final labels of the audited events that were deferred."""


class CascadeRecord:
    """The evidence about the cascade. If the store loses it, everything is deferred until there is more."""

    def __init__(self, ledger: Ledger) -> None:
        name = ledger.task.routing.defer or ""
        labeller = name, ledger.task.labellers[name].model
        stored = msgspec.json.decode(ledger.store.get(STORED_AS) or b"{}", type=_CascadeState)
        self._ledger, self._state = ledger, stored if stored.labeller == labeller else _CascadeState(labeller)
        self._finals = dict(self._state.audited)
        self._answers: dict[str, str] = {}
        """By event key, the labeller's answers about the events that the expert audits."""
        self._calibration: Calibration | None = None
        self._saved = b""

    @property
    def test(self) -> AgreementTest:
        return self._state.test

    def calibration(self) -> Calibration:
        self._calibration = self._calibration or self.test.calibration()
        return self._calibration

    def add_decision(self, deferral: Deferral, answer: str, decision: Decision) -> None:
        margin = None if deferral.label is None else deferral.margin
        agreed = self._ledger.classes.find(deferral.label) == answer
        self.test.add(margin, agreed, deferral.weight)
        self._finals[deferral.event.key], self._calibration = decision.label or answer, None
        keep_latest(self._finals, DECISIONS_KEPT)

    def add_counts(self, counts: CallCounts, cause: Shortfall) -> None:
        state, kept = self._state, math.exp(-counts.events / recent_events(self._ledger.events_seen()))
        pairs = zip(msgspec.structs.astuple(state.recent), msgspec.structs.astuple(counts), strict=True)
        state.recent = CallCounts(*(kept * old + new for old, new in pairs))
        if counts.missed:
            state.missed_total, state.missed_by = state.missed_total + round(counts.missed), cause

    def track(self, history: History, answer: str | None) -> None:
        if history.rounds("audit") or any(not audit.to for audit in history.joined_audits):
            if answer:
                self._answers[history.key] = answer
            if final := self._finals.get(history.key):
                self._state.audited[history.key] = final

    def forget_erased(self) -> None:
        for labels in (self._finals, self._answers, self._state.audited):
            for key in [key for key in labels if key in self._ledger.erased]:
                del labels[key]

    def status(self, audits: Sequence[Audit]) -> CascadeStatus:
        """`audits` are the expert's, within the window."""
        state, target = self._state, self._ledger.task.routing.agreement_target
        events = max(state.recent.events, 1.0)
        missed = min(1.0, state.recent.missed / events)
        agreement = self._agreement(missed, state.recent.missed_disagreements / events) if target else None
        broken_by: Shortfall | None = None
        # Before any answer there is no estimate, so every missed call may have been a disagreement.
        if target and (agreement.value if agreement else 1 - missed) < target:
            answered = self.test.estimate()
            broken_by = "change" if answered and answered.value < target else state.missed_by
        deferred = min(1.0, state.recent.deferred / events)
        shares = agreement, deferred, missed, state.missed_total
        return CascadeStatus(state.labeller[0], target, *shares, broken_by, self._accuracy(audits))

    def unsaved(self, audits: Sequence[Audit]) -> dict[str, bytes]:
        """What to store, if anything has changed. Final labels are kept only for these audits."""
        finals = self._known_finals()
        self._state.audited = {audit.key: finals[audit.key] for audit in audits if audit.key in finals}
        before, self._saved = self._saved, msgspec.json.encode(self._state)
        return {} if self._saved == before else {STORED_AS: self._saved}

    def _known_finals(self) -> Mapping[str, str]:
        """The latest final labels, and the older ones that an audit is about."""
        return ChainMap(self._state.audited, self._finals)

    def _agreement(self, missed: float, expected_to_disagree: float) -> Estimate | None:
        """The agreement that the calls show, mixed with that of the share of events that missed theirs.

        No call speaks for those, so the interval allows for any agreement among them.
        """
        if (found := self.test.estimate()) is None:
            return None
        value, low, high = ((1 - missed) * share for share in msgspec.structs.astuple(found))
        return Estimate(value + max(0.0, missed - expected_to_disagree), low, high + missed)

    def _accuracy(self, audits: Sequence[Audit]) -> IncumbentComparison | None:
        find, finals = self._ledger.classes.find, self._known_finals()
        labelled, weights, _ = stream_weights(audits, self._ledger.events_seen())
        deferred = np.array([audit.key in finals for audit in labelled], dtype=bool)
        answered = np.array([audit.key in self._answers for audit in labelled], dtype=bool)
        # Deferred events always have the labeller's answer, but a cap or an outage may leave the others
        # without one. Those of them that have one then stand for the rest, or the hard events would dominate.
        if (~deferred).any():
            if not (answered & ~deferred).any():
                return None
            weights[~deferred] *= weights[~deferred].sum() / weights[answered & ~deferred].sum()
        both = list(compress(labelled, answered))
        cascade = [find(finals.get(a.key, a.notes.prediction)) == find(a.truth) for a in both]
        labeller = [find(self._answers[a.key]) == find(a.truth) for a in both]
        return compare_with_incumbent(np.array(cascade), np.array(labeller), weights[answered])
