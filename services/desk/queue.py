"""The questions that wait for an answer, and who holds each."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from labelsieve.core.messages import ROLES, Answer, Question, Role, key_of
from labelsieve.ledger.history import History
from labelsieve.ledger.task_classes import CLASS_UNDONE

from .leases import Leases

MAX_EXPIRED = 200
"""For each role, how many events with only expired questions are kept. The latest stay."""


def barred(history: History, question: Question, name: str) -> bool:
    """Whether this person may not answer the question. A second opinion must come from someone else."""
    second_opinion = question.role == "labeller" and question.notes.reason != CLASS_UNDONE
    said = history.said_by("labeller") if second_opinion else ()
    return name in question.exclude or any(answer.labeller == name for answer in said)


class QuestionQueue:
    """The events that have an unanswered question, or an answer that the trainer has not read yet.

    Whoever is given a question holds a lease on its event, which keeps the event from being given to others.
    An answer counts whether or not its author holds the lease.
    """

    def __init__(
        self,
        lease_seconds: float,
        handle: Callable[[Question], str],
        clock: Callable[[], float] = time.time,
        lease_file: Path | None = None,
    ) -> None:
        self.lease_seconds = lease_seconds
        self.histories: dict[str, History] = {}
        self.unread: dict[str, list[Answer]] = {}
        """For each event, the saved answers that are not yet in the ledger. `histories` includes them."""
        self._handle = handle
        self._clock = clock
        self._leases = Leases(lease_seconds, clock, lease_file)
        self._unskipped: set[tuple[str, str]] = set()
        """The pairs of an event and a person who skipped it, but has asked to see it again."""

    def track(self, history: History) -> None:
        """Take an event's history as the ledger now has it."""
        key = history.key
        unread = [answer for answer in self.unread.get(key, ()) if not history.holds(answer)]
        if any(answer.question not in history.questions for answer in unread):
            return  # The store came back empty, and has not caught up with this event yet.
        if unread:
            self.unread[key], self.histories[key] = unread, History(key, [*history.entries, *unread])
            return
        self.unread.pop(key, None)
        if history.unanswered():
            self.histories[key] = history
        else:
            self.histories.pop(key, None)

    def add_saved(self, history: History, answer: Answer) -> None:
        history = self.histories.get(history.key, history)
        if not history.holds(answer):
            self.unread.setdefault(history.key, []).append(answer)
            self.histories[history.key] = History(history.key, [*history.entries, answer])

    def unread_counts(self) -> Counter[str]:
        """What the answers that the ledger lacks will change in its counters."""
        counts: Counter[str] = Counter()
        for key, answers in self.unread.items():
            history = self.histories[key]
            counts.update(history.tally())
            counts.subtract(History(key, history.entries[: -len(answers)]).tally())
        return counts

    def forget_ledger(self) -> None:
        """Drop what was read from the ledger, so that it can be read again from its start.

        An event's history stays if it has a saved answer that the ledger does not have yet.
        """
        self.histories = {key: self.histories[key] for key in self.unread}

    def trim(self) -> None:
        """Drop all but the latest MAX_EXPIRED expired events of each role."""
        now = self._clock()
        expired: dict[Role, list[tuple[float, str]]] = {role: [] for role in ROLES}
        for key, history in self.histories.items():
            if key not in self.unread:
                last = max(history.unanswered(), key=lambda question: question.expires_at)
                if last.expires_at <= now:
                    expired[last.role].append((last.expires_at, key))
        for events in expired.values():
            for _, key in sorted(events)[:-MAX_EXPIRED]:
                del self.histories[key]
        self._unskipped = {(key, name) for key, name in self._unskipped if key in self.histories}

    def take(self, name: str, role: Role, besides: Collection[str] = ()) -> Question | None:
        """Lease what this person held last, else the oldest open question, else the oldest expired."""
        now = self._clock()

        def order(question: Question) -> tuple[float, bool, float, str]:
            held_until = self._leases.holders(question.key).get(name, 0.0)
            # The handle breaks ties, so that the order does not tell audits from reviews.
            return -held_until, question.expires_at <= now, question.asked_at, self._handle(question)

        question = min(self.free(name, role, besides), key=order, default=None)
        if question:
            self.lease(question, name)
        return question

    def free(self, name: str, role: Role, besides: Collection[str] = ()) -> list[Question]:
        """The questions that this person could be given now.

        `besides` holds the ids of questions. Any question about the same event as one of them is left out.
        """
        left_out = set(map(key_of, besides))
        return [
            question
            for question in self._waiting_for(name, role)
            if not (question.key in left_out or self._taken(question, name) or self._skips(question, name))
        ]

    def skipped(self, name: str, role: Role) -> int:
        return sum(self._skips(q, name) and not self._taken(q, name) for q in self._waiting_for(name, role))

    def held_by_others(self, name: str, role: Role) -> int:
        return sum(self._taken(question, name) for question in self._waiting_for(name, role))

    def renew(self, question: Question, name: str) -> bool:
        """Lease a question that is on this person's screen, if it still waits for them."""
        waits = any(other.key == question.key for other in self._waiting_for(name, question.role))
        if waits := waits and not self._skips(question, name):
            self.lease(question, name)
        return waits

    def lease(self, question: Question, name: str) -> None:
        self._leases.grant(question.key, name)

    def release(self, question: Question, name: str) -> None:
        self._leases.end(name, question.key)

    def release_all(self, name: str) -> None:
        self._leases.end(name)

    def skip(self, question: Question, name: str) -> None:
        """Release a question whose skip has been saved, and stop offering it to this person."""
        self.release(question, name)
        self._unskipped.discard((question.key, name))

    def unskip(self, name: str, only: Question | None = None) -> None:
        waiting = [only] if only else [q for role in ROLES for q in self._waiting_for(name, role)]
        self._unskipped.update((question.key, name) for question in waiting)

    def _taken(self, question: Question, name: str) -> bool:
        holders = self._leases.holders(question.key)
        return bool(holders) and name not in holders

    def _skips(self, question: Question, name: str) -> bool:
        history = self.histories[question.key]
        alike = (other for other in history.unanswered() if other.role == question.role)
        skipped = any(name in history.skipped_by(other) for other in alike)
        return skipped and (question.key, name) not in self._unskipped

    def _waiting_for(self, name: str, role: Role) -> Iterator[Question]:
        """The questions that this person may answer: for each event, the one that expires last."""
        for history in self.histories.values():
            if waiting := [
                q for q in history.unanswered() if q.role == role and not barred(history, q, name)
            ]:
                yield max(waiting, key=lambda question: question.expires_at)
