"""Who changed what: a task's imports, changes, erasures and corrections, read from its ledger."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Literal

from msgspec import Struct

from labelsieve.core.classes import fold_label
from labelsieve.core.entries import Change, Example, Withdrawal
from labelsieve.core.messages import Answer
from labelsieve.ledger.changes import Changes
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import first_seen_in
from labelsieve.ledger.store import Store
from labelsieve.reporting.search import goes_by, open_audit
from labelsieve.reporting.sentences import counted
from labelsieve.task import Task

ChangeKind = Literal["import", "class", "exclusion", "pin", "erasure", "correction", "dismissal"]
NOT_RECORDED = "not recorded"


class LoggedChange(Struct, frozen=True):
    """One thing that somebody did to a task. `at` and `by` are None where they were not recorded."""

    at: float | None
    by: str | None
    kind: ChangeKind
    what: str
    event: str | None = None
    """For a correction, the id of its event."""

    @property
    def when(self) -> str:
        """The time in UTC, as text."""
        return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(self.at)) if self.at else NOT_RECORDED


class ChangeLog:
    """Collects a task's changes. Give `read` each page of the ledger, and then call `newest_first`.

    Corrections are worked out from their events' own entries, so erasing an event removes them too.
    """

    def __init__(self, task: Task, counters: Mapping[str, int], *, conceal_audits: bool = False) -> None:
        """`conceal_audits` leaves out the events that wait for an audit, as their labels would bias it."""
        self._conceal_audits = conceal_audits
        self._declared = set(map(fold_label, task.class_names))
        self._changes = Changes(counters).applied
        self._counters = counters
        self._renamings = sorted(one.at for one in self._changes if one.action in ("rename", "merge"))
        self._names: dict[int, Changes] = {}
        """The class names as they stood after each number of renamings."""
        self._corrections: list[LoggedChange] = []
        self._first_uses: dict[str, tuple[float, str | None, str]] = {}
        """By folded class, the time, the author and the spelling of its earliest trusted label."""
        self._offered: dict[tuple[str, ...], float] = {}
        """When each list of classes was first offered in a question. The task file may have changed since."""

    def read(self, store: Store, after: int) -> None:
        """Take the events that entered the ledger in the page that follows entry number `after`."""
        for history in first_seen_in(store.read(after), store):
            if not (self._conceal_audits and open_audit(history)):
                self._corrections += _corrections(history, self._name_at)
            for question in history.questions.values():
                earlier = self._offered.get(question.classes, math.inf)
                self._offered[question.classes] = min(earlier, question.asked_at)
            for use in _trusted_labels(history):
                name = fold_label(use[2])
                if name not in self._first_uses or use[0] < self._first_uses[name][0]:
                    self._first_uses[name] = use

    def newest_first(self, *, by: str | None = None, kind: str | None = None) -> list[LoggedChange]:
        changes = [LoggedChange(change.at, _author(change), *_describe(change)) for change in self._changes]
        found = sorted([*changes, *self._additions(), *self._corrections], key=lambda one: one.at or 0.0)
        found = [one for one in found if by is None or goes_by(one.by, by)]
        return [one for one in reversed(found) if kind in (None, one.kind)]

    def _name_at(self, at: float, label: str) -> str:
        """The name that a label's class had at this time."""
        if not (count := bisect_right(self._renamings, at)):
            return label
        if count not in self._names:
            self._names[count] = Changes(self._counters, until=at)
        return self._names[count].present_name(label)

    def _additions(self) -> Iterator[LoggedChange]:
        """The classes that an expert's answer or an outcome added. No `Change` records those."""
        known = [*self._offered.items(), *((change.into, change.at) for change in self._changes)]
        known.sort(key=lambda pair: pair[1], reverse=True)
        known_since = {fold_label(name): at for names, at in known for name in names}
        for name, (at, by, spelling) in self._first_uses.items():
            if by is not None and name not in self._declared and at < known_since.get(name, math.inf):
                yield LoggedChange(at or None, by or None, "class", f"Added the class “{spelling}”")


def _author(change: Change) -> str | None:
    return change.by or (change.name if change.action == "dismiss" else None)


def _describe(change: Change) -> tuple[ChangeKind, str]:
    name, into = f"“{change.name}”", ", ".join(f"“{new}”" for new in change.into)
    match change.action:
        case "import":
            labels = counted(change.count, "trusted label" if change.trusted else "label")
            return "import", f"Imported {labels} of {change.name}"
        case "exclude":
            return "exclusion", f"Excluded {change.name}"
        case "include":
            return "exclusion", f"Included {change.name} again"
        case "add":
            return "class", f"Added the {'class' if len(change.into) == 1 else 'classes'} {into}"
        case "rename":
            return "class", f"Renamed {name} to {into}"
        case "merge":
            return "class", f"Merged {name} into {into}"
        case "split":
            return "class", f"Split {name} into {into}"
        case "remove":
            return "class", f"Removed the class {name}"
        case "pin":
            return "pin", f"Pinned model {change.version}"
        case "unpin":
            return "pin", "Unpinned the model"
        case "dismiss":
            return "dismissal", "Dismissed a group of unfamiliar events"
        case "erase":
            # Its `into` is left out, as it names classes that only the erased events had.
            return "erasure", f"Erased {counted(change.count, 'event') if change.count else 'events'}"


def _trusted_labels(history: History) -> Iterator[tuple[float, str | None, str]]:
    """The time, the author and the class of each trusted label. The author of an example is None."""
    for example in history.examples:
        yield example.at, example.by if example.source == "outcome" else None, example.label
    for answer in history.said_by("expert"):
        if answer.label is not None:
            yield answer.answered_at or 0.0, answer.labeller, str(answer.label)


def _corrections(history: History, name_at: Callable[[float, str], str]) -> Iterator[LoggedChange]:
    """The outcomes that overruled or confirmed this event's label, and the answers that were replaced."""
    answers: dict[tuple[str, str], Answer] = {}
    outcomes: dict[str, str] = {}

    def quoted(answer: Answer, at: float) -> str:
        return "no label" if answer.label is None else f"“{name_at(at, str(answer.label))}”"

    for number, entry in enumerate(history.entries):
        if isinstance(entry, Example) and entry.source == "outcome":
            named = partial(name_at, entry.at)
            before = _label_of(History(history.key, history.entries[:number]), named) if number else None
            label = named(entry.label)
            same = before is not None and fold_label(before) == fold_label(label)
            if before is None or (same and not entry.by):
                continue
            at, by, outcomes[entry.id] = entry.at, entry.by, entry.label
            what = f"Confirmed “{label}”" if same else f"Changed “{before}” to “{label}”"
        elif isinstance(entry, Withdrawal) and entry.of in outcomes:
            at, by, what = entry.at, entry.by, f"Took back “{name_at(entry.at, outcomes[entry.of])}”"
        elif isinstance(entry, Answer) and entry in history.answers and not entry.usage:
            at, by = entry.answered_at or 0.0, entry.labeller
            said, earlier = quoted(entry, at), answers.pop((entry.question, by), None)
            before = quoted(earlier, at) if earlier else None
            if not entry.undo:
                answers[entry.question, by] = entry
            if before is None or (before == said and not entry.undo):
                continue
            what = (
                f"Took back their answer, {before}"
                if entry.undo
                else f"Changed their answer from {before} to {said}"
            )
        else:
            continue
        yield LoggedChange(at or None, by or None, "correction", what, history.event.id)


def _label_of(history: History, named: Callable[[str], str]) -> str | None:
    """The event's trusted label or leading answer, under the name that `named` gives its class."""
    if trusted := history.trusted():
        return named(trusted[0])
    said = [named(str(answer.label)) for answer in history.said_by("labeller") if answer.label is not None]
    return max(said, key=said.count, default=None)
