"""The recent questions about randomly drawn events, with their answers."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labelsieve.core.classes import Classes
from labelsieve.core.entries import Example, JoinedAudit
from labelsieve.core.messages import OUTCOME, Answer, Notes, Question
from labelsieve.ledger.history import History

USUAL_DELAYS = 0.99
"""An answer is overdue once it has taken longer than this share of the answers did."""


class Audit(NamedTuple):
    """One question about a randomly drawn event."""

    key: str
    asked_at: float
    notes: Notes
    entered_at: float
    """When its event entered the ledger. No model from before then can have learned it."""
    expires_at: float = math.inf
    answered_at: float | None = None
    truth: str | None = None
    """None until it is answered, and if the answer names no class."""
    by: str = ""
    skipped: bool = False
    earlier: tuple[str, ...] = ()
    """For a drift check that is a second or third opinion: who disagreed with the prediction before."""

    @property
    def answered(self) -> bool:
        return self.answered_at is not None

    @property
    def weight(self) -> float:
        """Inverse to the event's chance of being drawn."""
        return found.mean_weight / found.weight if (found := self.notes.sampling) else 1.0

    @property
    def was_sure(self) -> bool:
        return bool(self.notes.sampling and self.notes.sampling.sure)

    def is_right(self, classes: Classes) -> bool:
        """Whether the answer named the class that was published for the event."""
        truth = classes.find(self.truth)
        return truth is not None and truth == classes.find(self.notes.prediction)


Finder = Callable[[History], Iterator[tuple[str, Audit]]]
"""Yields an event's audits of one kind, each with its question's id."""


def audits_to(reference: str) -> Finder:
    """Finds the audits that "expert", "outcome" or the language model of this name is to answer."""
    to = "" if reference == "expert" else reference

    def find(history: History) -> Iterator[tuple[str, Audit]]:
        asked = [q for q in history.questions.values() if q.to == to and (q.to or q.role == "expert")]
        drawn = [question for question in asked if question.purpose == "audit" or question.notes.sampling]
        audits: list[Question | JoinedAudit] = [*drawn, *(a for a in history.joined_audits if a.to == to)]
        if not audits:
            return
        said: Sequence[Answer | Example]
        if reference == OUTCOME:
            said = [example for example in history.examples if example.source == "outcome"]
        elif to:
            said = [answer for answer in history.said_by("labeller") if answer.labeller == to]
        else:
            said = history.said_by("expert")
        # A language model's skip is a failed call, which says nothing about the event.
        skipped = not to and any(map(history.skipped_by, asked))
        # An outcome that never comes must count against the model, so its audit never expires.
        expires_at = max((q.expires_at for q in asked if reference != OUTCOME), default=math.inf)
        for audit in audits:
            yield audit.id, _audit(history, audit, said)._replace(expires_at=expires_at, skipped=skipped)

    return find


def drift_checks(reference: str) -> Finder:
    """Finds the questions to labellers about sure predictions, leaving out the `reference`'s audits."""

    def find(history: History) -> Iterator[tuple[str, Audit]]:
        earlier: tuple[str, ...] = ()
        for asked in history.questions.values():
            if asked.role == "labeller" and asked.notes.sampling and asked.to != reference:
                said = [answer for answer in history.said_by("labeller") if answer.question == asked.id]
                check = _audit(history, asked, said)._replace(earlier=earlier)
                yield asked.id, check
                earlier += () if asked.to else (check.by,)

    return find


def _audit(history: History, asked: Question | JoinedAudit, said: Sequence[Answer | Example]) -> Audit:
    audit = Audit(history.key, asked.asked_at, asked.notes, history.entered_at)
    if not said:
        return audit
    last = next((reply for reply in reversed(said) if reply.label is not None), said[-1])
    at = last.at if isinstance(last, Example) else last.answered_at
    truth = None if last.label is None else str(last.label)
    return audit._replace(answered_at=max(at or 0.0, asked.asked_at), truth=truth, by=last.labeller)


class AuditLog:
    """The audits of one kind that were asked within the last `window` seconds."""

    def __init__(self, window: float, find: Finder) -> None:
        self.window, self._find = window, find
        self.revision = 0
        """It rises with every change."""
        self._audits: dict[str, Audit] = {}
        self._in_order: list[Audit] = []

    def track(self, history: History, now: float) -> list[Audit]:
        """Take in an event's audits, and return those that have just been answered."""
        answered = []
        for name, audit in self._find(history):
            if audit.asked_at <= now - self.window or audit == (old := self._audits.get(name)):
                continue
            if old:
                start = bisect_left(self._in_order, _place(old), key=_place)
                del self._in_order[self._in_order.index(old, start)]
            insort(self._in_order, audit, key=_place)
            self._audits[name], self.revision = audit, self.revision + 1
            if audit.answered and not (old and old.answered):
                answered.append(audit)
        return answered

    def forget(self, keys: Container[str]) -> None:
        self._keep(lambda audit: audit.key not in keys)

    def within_window(self, now: float) -> list[Audit]:
        """Oldest first. Ties are broken by the event's key, so the order does not depend on the answers."""
        if self._in_order and self._in_order[0].asked_at <= now - self.window:
            self._keep(lambda audit: audit.asked_at > now - self.window)
        return self._in_order

    def _keep(self, wanted: Callable[[Audit], bool]) -> None:
        self._audits = {name: audit for name, audit in self._audits.items() if wanted(audit)}
        self._in_order, self.revision = list(filter(wanted, self._in_order)), self.revision + 1


def _place(audit: Audit) -> tuple[float, int, str, int]:
    return audit.asked_at, audit.notes.events_seen or 0, audit.key, len(audit.earlier)


def settled(audits: Sequence[Audit], now: float) -> list[Audit]:
    """The audits that can be counted without flattering the model. Those with no `truth` count as wrong.

    Hard events may be answered late or never. So counting stops at the first audit that may yet be answered,
    and an overdue one stays in, unless it expired while nobody was answering at all.
    """
    delays = [audit.answered_at - audit.asked_at for audit in audits if audit.answered_at is not None]
    if len(delays) in (0, len(audits)):
        return list(audits) if delays else []
    overdue_before = now - float(np.quantile(delays, USUAL_DELAYS, method="higher"))
    counted: list[Audit] = []
    # Going back in time, this is the first moment at which any later audit was answered.
    passed_over_at = math.inf
    for audit in reversed(audits):
        if audit.answered_at is not None:
            passed_over_at = min(passed_over_at, audit.answered_at)
        elif not audit.skipped and audit.expires_at <= min(now, passed_over_at):
            continue
        elif not audit.skipped and (passed_over_at == math.inf or audit.asked_at >= overdue_before):
            counted = []
            continue
        counted.append(audit)
    return counted[::-1]
