"""The trainer's side of the cascade: what scorers should defer, who is called about, and what is decided."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from labelsieve.asking.arbiter import Arbiter
from labelsieve.asking.budgets import UNLIMITED, Meter
from labelsieve.asking.cascade_record import CascadeRecord
from labelsieve.asking.ration import Ration
from labelsieve.asking.respondents import DEFERRED, ModelLabeller
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Event, Notes
from labelsieve.core.values import keep_latest
from labelsieve.learners.base import Learner
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger
from labelsieve.serving.deferral import CallCounts, Decision, Deferral, DeferralPlan
from labelsieve.task.settings import seconds

LONGEST_PAUSE_WAITED_OUT = 30.0
SHARED_CALLS = 50_000
"""How many of the latest calls an identical event can share."""


@dataclass(slots=True)
class _Pending:
    deferral: Deferral
    deadline: float
    history: History | None = None
    """The history that has, or will have, its call. It may be that of an identical event."""


class Cascade:
    """Holds the deferred events until the language model has answered, and then decides their labels."""

    def __init__(self, ledger: Ledger, labeller: ModelLabeller, stream_length: int | None) -> None:
        routing = ledger.task.routing
        self.labeller, self.record = labeller, CascadeRecord(ledger)
        self.target = routing.agreement_target
        self.to_compare: dict[str, None] = {}
        """The keys of the events that the expert audits, and that the language model has not seen."""
        self._ledger, self._wait = ledger, seconds(routing.wait)
        self._ration, self._arbiter = Ration(stream_length), Arbiter(labeller.to)
        self._pending: dict[str, _Pending] = {}
        self._decisions: dict[str, Decision] = {}
        self._called: dict[str, str] = {}
        """The keys of the events that were called about, by a hash of what the language model was shown."""
        self._capped = False
        """Whether a limit has been reached. Until then a target gets all the calls that it needs."""

    @property
    def _meter(self) -> Meter:
        # With a target, the cascade's random calls are this labeller's audits, so no part is set aside.
        return self.labeller.whole if self.target else self.labeller.others

    def plan(self, now: float, seen: int, batch: int = 0) -> DeferralPlan:
        """What the scorers should defer next. At least `batch` events are coming."""
        meter, away = self._meter, self._is_away(now, now + self._wait)
        is_spent = not self.labeller.available(meter, now, UNLIMITED)
        self._capped |= is_spent or meter.share is not None
        share = 0.0 if is_spent else self._ration.share(meter, now, seen, batch)
        if self.target is None:
            return DeferralPlan(share, away=away)
        share, test = share if self._capped else 1.0, self.record.test
        # The random calls leave at least half of a tight budget to the events that need a call.
        random_share = min(test.random_share(self.target), share / 2)
        allowance = test.allowance(self.target, random_share or test.random_share(self.target))
        if allowance and random_share:
            test.note_passing(random_share)
        return DeferralPlan(share, allowance, random_share, self.record.calibration(), away)

    def observe(self, counts: CallCounts) -> None:
        """Take a scorer's counts of the events that got a call, and of those that missed one."""
        now = self._ledger.store.now()
        is_capped = self._capped and not self._is_away(now, now)
        self.record.add_counts(counts, "cap" if is_capped else "outage")

    def add(self, deferrals: Iterable[Deferral], now: float) -> None:
        for deferral in deferrals:
            self._pending.setdefault(deferral.event.key, _Pending(deferral, now + deferral.wait))

    def track(self, histories: Sequence[History]) -> None:
        """Take note of these events' calls, answers, audits and trusted labels."""
        changed = {history.key: history for history in histories}
        for pending in self._pending.values():
            pending.history = pending.history and changed.get(pending.history.key, pending.history)
        for history in histories:
            answer, trusted = self._answer(history), history.trusted()
            self._arbiter.track(
                history.key, answer, trusted and (self._ledger.classes.find(trusted[0]) or "")
            )
            if answer:
                self._note_call(history.event, history.key)
            is_audited = any(question.purpose == "audit" for question in history.unanswered())
            if is_audited and self.labeller.may_ask(history):
                self.to_compare[history.key] = None
            else:
                self.to_compare.pop(history.key, None)
            self.record.track(history, answer)

    def to_call(self, now: float, seen: int) -> list[tuple[History, Notes]]:
        """The deferred events to call the language model about now, the least sure first."""
        for pending in self._pending.values():
            if self._ledger.is_erased(pending.deferral.event):
                pending.deadline = now
        self._find_histories()
        due = {
            pending.history.key: (pending.history, self._notes(pending.deferral, seen))
            for pending in sorted(self._pending.values(), key=lambda pending: pending.deferral.margin)
            if pending.history and pending.deadline > now and self.labeller.may_ask(pending.history)
        }
        return list(due.values())[: self.labeller.allowance(self._meter, now, seen)]

    def decide(self, learner: Learner, now: float, seen: int) -> None:
        """Settle the events that have their answer, and those that will not have it in time."""
        labeller = self.labeller
        spent = not labeller.available(self._meter, now, seen)
        histories = {key: pending.history or History(key, []) for key, pending in self._pending.items()}
        if any(map(self._answer, histories.values())):
            self._arbiter.review(learner)
        for key, history in histories.items():
            pending, answer = self._pending[key], self._answer(history)
            if labeller.may_ask(history):
                hopeless = spent or self._is_away(now, pending.deadline)
            else:
                hopeless = not any(call.id in labeller.open for call in history.calls)
            if answer:
                self._decisions[key] = self._decision(pending.deferral, answer, learner, history.key)
            elif hopeless or pending.deadline <= now:
                replied = any(said.labeller == labeller.to for said in history.answers)
                self._decisions[key] = Decision(answered=replied)
            else:
                continue
            del self._pending[key]

    def events(self) -> list[Event]:
        return [pending.deferral.event for pending in self._pending.values()]

    def take_decisions(self) -> dict[str, Decision]:
        """The decisions since the last call, by event key."""
        decisions, self._decisions = self._decisions, {}
        return decisions

    def give_up(self) -> None:
        """Drop the events that still wait, because their predictions have gone out."""
        self._pending.clear()

    def forget_erased(self) -> None:
        erased = self._ledger.erased
        self._called = {shown: key for shown, key in self._called.items() if key not in erased}
        self.to_compare = {key: None for key in self.to_compare if key not in erased}
        self.record.forget_erased()

    def _decision(self, deferral: Deferral, answer: str, learner: Learner, key: str) -> Decision:
        # Overruling an answer would be a disagreement that saves no call, so a target rules it out.
        verdict = learner.verdicts().get(key) if self._arbiter.may_overrule and not self.target else None
        decision = self._arbiter.decide(deferral, answer, verdict)
        self.record.add_decision(deferral, answer, decision)
        return decision

    def _find_histories(self) -> None:
        """Give each new event the history of an identical one that has a call, or else its own."""
        new = [pending for pending in self._pending.values() if pending.history is None]
        in_hand = {p.history.key: p.history for p in self._pending.values() if p.history}
        for pending, own in zip(new, self._ledger.index.find([p.deferral.event for p in new]), strict=True):
            twin = self._called.get(self._shown(own.event), own.key)
            if own.calls or twin == own.key:
                pending.history = own
            else:
                pending.history = in_hand.get(twin) or self._answered(twin) or own
            in_hand[pending.history.key] = pending.history
            self._note_call(own.event, pending.history.key)

    def _answered(self, key: str) -> History | None:
        """This event's history, if the language model has answered about it among today's classes."""
        history = self._ledger.histories([key])[key]
        is_current = history.calls and history.calls[-1].classes == self._ledger.classes.names
        return history if is_current and self._answer(history) else None

    def _note_call(self, event: Event, key: str) -> None:
        self._called[self._shown(event)] = key
        keep_latest(self._called, SHARED_CALLS)

    def _shown(self, event: Event) -> str:
        return fingerprint(self._ledger.schema.identity(event.data))

    def _notes(self, deferral: Deferral, seen: int) -> Notes:
        """A call about a randomly drawn event also serves `sure`, as an audit or as a drift check."""
        drawn, is_reference = deferral.sampling, self._ledger.task.routing.reference == self.labeller.to
        if drawn and deferral.label and self._ledger.task.audit.share and (is_reference or drawn.sure):
            return Notes(seen, prediction=deferral.label, drawn_at=seen, sampling=drawn)
        return Notes(seen, DEFERRED)

    def _answer(self, history: History) -> str | None:
        votes = history.votes(self._ledger.classes)
        return next((vote.label for vote in votes if vote.labeller == self.labeller.to), None)

    def _is_away(self, now: float, deadline: float) -> bool:
        """Whether no answer can come in time, because the language model is paused or its calls are late."""
        labeller = self.labeller
        late = sum(call.asked_at + self._wait < now < call.expires_at for call in labeller.open.values())
        return (
            labeller.paused_until > min(deadline, now + LONGEST_PAUSE_WAITED_OUT)
            or late >= labeller.whole.max_open
        )
