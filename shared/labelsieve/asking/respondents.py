"""The parties who answer questions, and how many questions each may be asked now.

A task has the labellers as one group, the expert, each of its language models, and its outcomes. All of a
respondent's state follows from the ledger, so a new trainer rebuilds it.
"""

import heapq
import math
from abc import ABC, abstractmethod
from bisect import insort
from collections.abc import Container

from labelsieve.asking.budgets import ROUNDING, UNLIMITED, BudgetStatus, CallStatus, Meter
from labelsieve.assurance.certificate import fewest_audits
from labelsieve.core.entries import Charge
from labelsieve.core.messages import OUTCOME, Answer, Question, Role
from labelsieve.ledger.history import History
from labelsieve.task import Budget, Task
from labelsieve.task.settings import seconds

MIN_EXPIRIES_TO_FALL_SILENT = 10
"""People who let at least this many questions expire in a row are taken to be away."""
MAX_CHARGED_CALLS, MAX_CALLS = 3, 10
"""The most calls to one language model about one event: those that it charges for, and all."""
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 300.0
"""How many seconds a language model rests after a failed call. Each further failure doubles the pause."""
OUTCOME_AUDITS = "200/day"
"""Audits that outcomes answer cost nothing but storage, so this many are drawn whatever the budgets."""
NONE_OF_THESE = "A labeller said that none of the classes fits."
"""The reason that is noted on a review which a labeller asked for."""
DEFERRED = "The model was not sure."
"""The reason that is noted on a call about a deferred event."""


class Respondent(ABC):
    """A party who answers questions, with its budget divided between audits and all other questions."""

    role: Role
    to = ""
    """A question's `to` field: a language model's name, and empty for people."""

    def __init__(self, budget: Budget, cost: float, audit_share: float, early_share: float = 0.0) -> None:
        """Audits get `audit_share` of the budget, and `early_share` while the certificate wants more."""
        self.cost, self.expiry = cost, seconds(budget.expiry)
        self.more_audits = True
        """Whether audits get the early share. The asker sets it for each turn."""
        self._shares = audit_share, max(audit_share, early_share)
        self.whole, self.audits = Meter(budget), Meter(budget, self._shares[True])
        """The meter of the whole budget, and that of the part for audits."""
        self._others = tuple(Meter(budget, 1 - share) for share in self._shares)
        self.open: dict[str, Question] = {}
        """The questions that still wait for an answer, by id."""

    @property
    def audit_share(self) -> float:
        return self._shares[self.more_audits]

    @property
    def audit_pace(self) -> float:
        """The fraction of the audits' meter that is in use at present."""
        return self.audit_share / self._shares[True] if self.audit_share else 1.0

    @property
    def others(self) -> Meter:
        """The meter of all the questions that are not audits."""
        return self._others[self.more_audits]

    @abstractmethod
    def allowance(self, part: Meter, now: float, events: int) -> int:
        """How many questions may be asked now from `part`, which is one of this respondent's meters."""

    @abstractmethod
    def audit_is_owed(self, events: int) -> bool:
        """Whether audits have fallen behind their share of the questions, so that one is due at once."""

    @abstractmethod
    def may_ask(self, history: History, now: float) -> bool:
        """Whether a new question about this event would tell us something that we have not paid for."""

    @abstractmethod
    def replay(self, history: History, now: float) -> None:
        """Charge for a stored event's questions, when a trainer starts."""

    def hear(self, answer: Answer, history: History, now: float) -> None:  # noqa: B027
        """Take note of a new answer to one of this respondent's questions."""

    def track(self, history: History) -> None:  # noqa: B027
        """Note which of an event's questions are still open."""

    def charge(self, question: Question | Charge) -> None:
        for meter in self._meters(question):
            meter.charge(question.asked_at)

    def expire(self, now: float) -> list[Question]:
        """Close the questions whose time is up, and return them."""
        expired = [question for question in self.open.values() if question.expires_at <= now]
        for question in expired:
            self._close(question)
        return expired

    def forget(self, erased: Container[str]) -> None:
        """Close the questions about the events with these keys."""
        for question in [question for question in self.open.values() if question.key in erased]:
            self._close(question)

    def _close(self, question: Question) -> None:
        self.open.pop(question.id, None)
        for meter in self._meters(question):
            meter.open.discard(question.id)

    def _meters(self, question: Question | Charge) -> tuple[Meter, ...]:
        sampled = question.audit if isinstance(question, Charge) else question.notes.sampling
        # A drift check is drawn at random too, but is put to a respondent who answers no audits.
        is_audit = (sampled and self._shares[True]) or question.purpose == "audit"
        return (self.whole, self.audits) if is_audit else (self.whole, *self._others)


class People(Respondent):
    """The people of one role. When they stop answering, they are asked nothing until one of them does.

    A question that was skipped is refunded, and is charged again if somebody answers it. It stays on offer
    for as long as the budget could pay for that answer.
    """

    def __init__(self, task: Task, role: Role) -> None:
        budget, shares = task.budget.of(role), (0.0, 0.0)
        if role == task.routing.reference == "expert":
            # More audits would be wasted on a total that could hardly certify anything, unless they also
            # judge an incumbent.
            enough = budget.total is None or budget.total >= 2 * fewest_audits(task.routing.precision)
            shares = task.audit.share, task.audit.early_share * (enough or bool(task.input.incumbent))
        super().__init__(budget, task.budget.cost(role), *shares)
        self.role = role
        self._latest_replies: list[tuple[float, str]] = []
        """The time and the author of the latest `_patience` replies, oldest first."""
        self._refunded: set[str] = set()
        """The ids of the questions that were skipped or withdrawn, and have no answer."""
        self._second_opinions: set[str] = set()
        """The ids of the open questions that exclude somebody who has answered about their event."""
        self._needless: set[str] = set()
        """The ids of the open reviews whose "none of these" was taken back."""
        self._latest_expiries: list[float] = []
        """A heap of the times at which the latest `_patience` questions expired."""
        self._patience = max(MIN_EXPIRIES_TO_FALL_SILENT, 2 * self.whole.max_open)

    def allowance(self, part: Meter, now: float, events: int) -> int:
        return 0 if self._is_silent() else min(meter.allowance(now, events) for meter in (self.whole, part))

    def audit_is_owed(self, events: int) -> bool:
        # Only answered questions count, and the "+ 1" makes the first audit come with the first model.
        share = math.ceil(self.audit_share * (self.whole.spent - len(self.whole.open) + 1) - ROUNDING)
        # Half of the audits' budget is kept for the events to come.
        audits = self.audits
        earned = UNLIMITED if audits.share is None else audits.share * events
        half = math.ceil(min(audits.count, earned, UNLIMITED if audits.total is None else audits.total) / 2)
        return audits.spent < min(share, half)

    def may_ask(self, history: History, now: float) -> bool:
        # There are several labellers, so another one can always give a second opinion.
        return self.role == "labeller" or not history.with_expert(now)

    def replay(self, history: History, now: float) -> None:
        own = {question.id: question for question in self._own(history)}
        for question in own.values():
            self.charge(question)
        for answer in history.answers:
            if answer.question in own:
                self.hear(answer, history, answer.answered_at or now)

    def hear(self, answer: Answer, history: History, now: float) -> None:
        insort(self._latest_replies, (now, answer.labeller))
        del self._latest_replies[: -self._patience]

    def present(self) -> frozenset[str] | None:
        """Who gave the latest replies, or None while there are too few to tell that anybody has left."""
        replies = self._latest_replies
        return frozenset(name for _, name in replies) if len(replies) == self._patience else None

    def room_for_second_opinions(self) -> int:
        """Not everybody may give a second opinion, so those take at most half of the open places."""
        waiting = len(self._second_opinions & self.whole.open)
        return max(0, self.whole.max_open // 2 - waiting)

    def to_withdraw(self, now: float, events: int) -> list[Question]:
        """The open questions that are needless, unaffordable, or barred to everybody present."""
        present, meter = self.present(), self.whole
        unwanted, skipped, others = [], [], []
        for question in sorted(self.open.values(), key=lambda question: question.asked_at):
            stranded = present and question.id in self._second_opinions and present.issubset(question.exclude)
            if stranded or question.id in self._needless:
                unwanted.append(question)
            elif question.id in self._refunded:
                skipped.append(question)
            elif not question.notes.sampling:
                others.append(question)
        # The others will be refunded, which may leave enough for the skipped ones.
        if unwanted:
            return unwanted
        # The total is passed if a withdrawn question was answered after another had taken its place.
        overspent = 0 if meter.total is None else max(0, meter.spent - meter.total)
        return skipped[::-1][meter.available(now, events) :] + others[::-1][:overspent]

    def track(self, history: History) -> None:
        own = self._own(history)
        unanswered = history.unanswered() if own else []
        for question in own:
            self._close(question)
            self._set_charged(question, charged := history.is_charged(question))
            if question in unanswered:
                self.open[question.id] = question
                for meter in self._meters(question) if charged else ():
                    meter.open.add(question.id)
                if any(answer.labeller in question.exclude for answer in history.said_by(self.role)):
                    self._second_opinions.add(question.id)
                raised = question.notes.reason == NONE_OF_THESE and not history.joined_audits
                if raised and not history.fits_no_class():
                    self._needless.add(question.id)

    def expire(self, now: float) -> list[Question]:
        expired = super().expire(now)
        for question in expired:
            push = heapq.heappush if len(self._latest_expiries) < self._patience else heapq.heappushpop
            push(self._latest_expiries, question.expires_at)
        return expired

    def status(self, now: float, events: int) -> BudgetStatus:
        meter = self.whole
        state = meter.available(now, events), len(self.open), self._is_silent()
        return BudgetStatus(meter.spent, meter.total, *state, refunded=len(self._refunded))

    def _set_charged(self, question: Question, charged: bool) -> None:
        if charged and question.id in self._refunded:
            self._refunded.remove(question.id)
            self.charge(question)
        elif not charged and question.id not in self._refunded:
            self._refunded.add(question.id)
            for meter in self._meters(question):
                meter.refund(question.asked_at)

    def _close(self, question: Question) -> None:
        super()._close(question)
        self._second_opinions.discard(question.id)
        self._needless.discard(question.id)

    def _own(self, history: History) -> list[Question]:
        return [q for q in history.questions.values() if q.role == self.role and not q.to]

    def _is_silent(self) -> bool:
        expiries, replies = self._latest_expiries, self._latest_replies
        return len(expiries) >= self._patience and (not replies or expiries[0] > replies[-1][0])


class ModelLabeller(Respondent):
    """A language model. Each request to it, a retry included, is a question in the ledger, named a call.

    After a failed call it rests for a while, and then gets one call at a time until one succeeds.
    """

    role = "labeller"

    def __init__(self, task: Task, name: str) -> None:
        settings = task.labellers[name]
        audit_share = task.audit.share if task.routing.reference == name else 0.0
        super().__init__(settings.budget, settings.cost, audit_share)
        self.to = name
        self.to_retry: dict[str, None] = {}
        """The keys of the events whose calls failed. The cascade retries deferred events by itself."""
        self.paused_until = -math.inf
        self._pause = 0.0
        self._problem: str | None = None

    def available(self, part: Meter, now: float, events: int) -> int:
        """How many calls the budget allows, whether or not the model could take them right now."""
        return min(self.whole.available(now, events), part.available(now, events))

    def allowance(self, part: Meter, now: float, events: int) -> int:
        most_open = 0 if now < self.paused_until else 1 if self._problem else self.whole.max_open
        return max(0, min(self.available(part, now, events), most_open - len(self.open)))

    def audit_is_owed(self, events: int) -> bool:
        # Half of the audits' budget is kept for the events to come.
        audits = self.audits
        half = min(audits.count, math.inf if audits.total is None else audits.total) / 2
        return audits.spent < min(self.audit_share * (self.whole.spent + 1), half)

    def may_ask(self, history: History, now: float = 0.0) -> bool:
        # A model is asked about an event again only if every call so far failed in a way that may pass.
        replies = [history.reply_to(call) for call in self._own(history)]
        failures = [reply.usage for reply in replies if reply and reply.usage and reply.usage.retry]
        charged = sum(usage.charged for usage in failures)
        return len(failures) == len(replies) < MAX_CALLS and charged < MAX_CHARGED_CALLS

    def replay(self, history: History, now: float) -> None:
        # No pause is restored, because a restart is how the user puts a wrong API key right.
        for call in self._own(history):
            reply = history.reply_to(call)
            if not (reply and reply.usage and not reply.usage.charged):
                self.charge(call)

    def hear(self, answer: Answer, history: History, now: float) -> None:
        call, usage = history.questions[answer.question], answer.usage
        if answer != history.reply_to(call):
            return
        if usage and not usage.charged:
            for meter in self._meters(call):
                meter.refund(call.asked_at)
        if usage and usage.problem:
            # Calls that were out together and fail together lengthen the pause only once.
            if call.asked_at >= self.paused_until:
                self._pause = min(max(2 * self._pause, FIRST_PAUSE), LONGEST_PAUSE)
            until = (answer.answered_at or now) + max(self._pause, usage.retry_after)
            self.paused_until, self._problem = max(self.paused_until, until), usage.problem
        else:
            self._pause, self._problem = 0.0, None

    def track(self, history: History) -> None:
        calls = self._own(history)
        for call in calls:
            if history.reply_to(call):
                self._close(call)
            else:
                self.open[call.id] = call
        wanted = history.joined_audits or any(call.notes.reason != DEFERRED for call in calls)
        if calls and wanted and self.may_ask(history):
            self.to_retry[history.key] = None
        else:
            self.to_retry.pop(history.key, None)

    def forget(self, erased: Container[str]) -> None:
        super().forget(erased)
        self.to_retry = {key: None for key in self.to_retry if key not in erased}

    def status(self, now: float, events: int) -> CallStatus:
        return CallStatus(self.whole.available(now, events), len(self.open), self._problem)

    def _own(self, history: History) -> list[Question]:
        return [call for call in history.calls if call.to == self.to]


class Outcomes(Respondent):
    """The true labels that arrive later by themselves. Nobody is asked: a drawn event is only noted."""

    role, to = "expert", OUTCOME

    def __init__(self, task: Task) -> None:
        super().__init__(Budget(rate=OUTCOME_AUDITS, expiry=task.audit.window), 0.0, 1.0)

    def allowance(self, part: Meter, now: float, events: int) -> int:
        return part.available(now, events)

    def audit_is_owed(self, events: int) -> bool:
        return self.audits.spent < self.audits.count / 2

    def may_ask(self, history: History, now: float) -> bool:
        return not history.rounds("outcome")

    def replay(self, history: History, now: float) -> None:
        for question in history.questions.values():
            if question.to == self.to:
                self.charge(question)
