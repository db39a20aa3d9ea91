"""Searching the ledger's labelled events by text, id, class, labeller and how far they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from labelsieve.core.classes import Classes
from labelsieve.core.messages import Answer, Question
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Verdict
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import first_seen_in
from labelsieve.ledger.store import Store
from labelsieve.training.labels import best_class

Standing = Literal["", "doubted", "unchecked", "checked"]
"""A checked label is a trusted one, and a doubted label is one that the learner suspects. "" is any."""


class Match(NamedTuple):
    key: str
    suspicion: float


@dataclass(frozen=True, slots=True)
class Search:
    """The conditions that an event's label must meet. An empty one is met by all."""

    classes: Classes
    shown: Schema
    verdicts: Mapping[str, Verdict]
    text: str = ""
    label: str = ""
    labeller: str = ""
    standing: Standing = ""
    own: bool = False
    """Whether to look only at `labeller`'s own answers, so that they cannot see what others said."""

    def label_of(self, history: History) -> str | None:
        if self.own:
            answer = own_answer(history, self.labeller)
            return self.classes.find(answer.label) if answer else None
        return best_class(history, self.classes, self.verdicts.get(history.key))

    def verdict_on(self, history: History) -> Verdict | None:
        """The learner's verdict, unless the event has been given a trusted label since it was stored."""
        return None if self.own or history.trusted() else self.verdicts.get(history.key)

    def conceals(self, history: History) -> bool:
        """Whether the event's labels must stay unseen, so that they cannot sway the answer to its audit."""
        return not self.own and open_audit(history) is not None

    def id_of(self, history: History) -> str:
        """The event's id, or "" where other labels are hidden too: an image's path may name its class."""
        return "" if self.own or self.conceals(history) else history.event.id

    def matches_in(self, store: Store, after: int) -> list[Match]:
        """The matches among the events that entered the ledger in the page of entries after this number."""
        found = filter(self._matches, first_seen_in(store.read(after), store))
        return [Match(h.key, verdict.suspicion if (verdict := self.verdict_on(h)) else 0.0) for h in found]

    def _matches(self, history: History) -> bool:
        if not (own_answer(history, self.labeller) if self.own else history.labellers() or history.examples):
            return False
        if self.labeller and not any(
            goes_by(name, self.labeller) for name in history.labellers().union(e.by for e in history.examples)
        ):
            return False
        if (self.label or self.standing) and self.conceals(history):
            return False
        if (self.label and self.label != self.label_of(history)) or not self._has_standing(history):
            return False
        if self.text and self.text.casefold() in self.id_of(history).casefold():
            return True
        return not self.text or any(
            self.text.casefold() in str(value).casefold()
            for part in self.shown.shown(history.event.data)
            for value in part.values()
        )

    def _has_standing(self, history: History) -> bool:
        if self.standing == "doubted":
            return bool((verdict := self.verdict_on(history)) and verdict.suspect)
        return not self.standing or bool(history.trusted()) == (self.standing == "checked")


def goes_by(author: str | None, name: str) -> bool:
    """Whether an author has this name, with or without the ending that single sign-on adds.

    >>> goes_by("ann#e06637be", "ann"), goes_by("anna", "ann")
    (True, False)
    """
    return author is not None and name in (author, author.partition("#")[0])


def own_answer(history: History, name: str) -> Answer | None:
    return next((answer for answer in reversed(history.standing) if answer.labeller == name), None)


def open_audit(history: History) -> Question | None:
    """The unanswered question to the expert whose answer will count as an audit, if there is one."""
    waiting = (question for question in history.unanswered() if question.role == "expert")
    return next((q for q in waiting if q.purpose == "audit" or history.joined_audits), None)
