"""What the learner holds in memory: every labelled event, and a sample of the unlabelled ones."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from labelsieve.core.batch import EMPTY, Arrays, Batch, Bools, Floats, Ints, join
from labelsieve.learners.base import Case
from labelsieve.learners.probabilities import normalised

MAX_VOTES = 20
SAMPLE_SIZE, SAMPLE_CHARACTERS = 10_000, 16_000_000
_NONE = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Answers:
    """The labels of some rows, as arrays. `rows`, `labellers` and `labels` have an entry for each vote."""

    trusted: Ints
    """For each row the trusted class, or -1."""
    rows: Ints
    labellers: Ints
    labels: Ints
    classes: int

    @cached_property
    def votes(self) -> Floats:
        """For each row, how many votes name each class."""
        counts = np.zeros((len(self.trusted), self.classes), dtype=np.float32)
        np.add.at(counts.reshape(-1), self.rows * self.classes + self.labels, np.float32(1))
        return counts

    @cached_property
    def label_shares(self) -> Floats:
        """For each row, the share of its labels that name each class."""
        return self.with_trusted(normalised(self.votes))

    @cached_property
    def voted(self) -> Bools:
        return np.bincount(self.rows, minlength=len(self.trusted)) > 0

    @property
    def labelled(self) -> Bools:
        """Whether each row has any label. One whose answers were undone has none."""
        return self.voted | (self.trusted >= 0)

    @property
    def checked(self) -> Bools:
        """Whether each row has both votes and a trusted label, which shows if the votes were right."""
        return self.voted & (self.trusted >= 0)

    def with_trusted(self, table: Floats) -> Floats:
        """Copy a table of probabilities, giving each row with a trusted label all to that class."""
        rows, table = np.flatnonzero(self.trusted >= 0), table.copy()
        table[rows] = 0
        table[rows, self.trusted[rows]] = 1
        return table

    def differing(self, earlier: "Answers") -> Ints:
        """The rows that are new since these earlier answers, or that have other labels."""
        known, width = len(earlier.trusted), 1 + max(a.labellers.max(initial=0) for a in (self, earlier))
        votes = ((a.rows * width + a.labellers) * self.classes + a.labels for a in (self, earlier))
        revoted = np.setxor1d(*votes) // (width * self.classes)
        retrusted = np.flatnonzero(self.trusted[:known] != earlier.trusted)
        return np.unique(np.concatenate([revoted, retrusted, np.arange(known, len(self.trusted))]))

    def take(self, rows: Ints) -> "Answers":
        places = np.full(len(self.trusted), -1)
        places[rows] = np.arange(len(rows))
        kept = np.flatnonzero(places[self.rows] >= 0)
        votes = places[self.rows[kept]], self.labellers[kept], self.labels[kept]
        return Answers(self.trusted[rows], *votes, self.classes)


@dataclass(frozen=True, slots=True)
class LabelledEvents:
    """A snapshot of all labelled events. It is immutable, so a refit may read it in another thread."""

    events: Batch
    """The events' features, without their ids and raw records."""
    positions: Floats
    """Each event's position in the stream."""
    answers: Answers
    classes: tuple[str, ...]
    labellers: tuple[str, ...]
    audited: Ints
    """The rows on which the model is certified."""

    def __len__(self) -> int:
        return len(self.positions)


class LabelMemory:
    """Collects cases and turns them into snapshots. An event keeps its row even if its labels are undone."""

    def __init__(self) -> None:
        self.cases: list[Case] = []
        """The case of each row, without its event."""
        self.row_of: dict[str, int] = {}
        self.classes: tuple[str, ...] = ()
        self.rows = LabelledEvents(EMPTY, np.empty(0), Answers(_NONE, _NONE, _NONE, _NONE, 0), (), (), _NONE)
        self._changed: set[int] = set()
        self._arrived: list[Batch] = []
        self._labellers: dict[str, int] = {}
        self.expected: dict[str, None] = {}
        """The keys of a checkpoint's rows, in order. Each gets a row even if its labels were undone."""

    def put(self, cases: Sequence[Case]) -> None:
        events = []
        for case in cases:
            bare = replace(case, event=EMPTY)
            if (row := self.row_of.get(case.key)) is not None:
                old = self.cases[row]
                if (old.votes, old.trusted, old.audited) != (case.votes, case.trusted, case.audited):
                    self._changed.add(row)
                self.cases[row] = bare
            elif case.votes or case.trusted is not None or case.key in self.expected:
                self.row_of[case.key] = len(self.cases)
                self._changed.add(len(self.cases))
                self.cases.append(bare)
                events.append(case.event)
        if events:
            self._arrived.append(_bare(join(events)))

    def checkpoint(self, rows: LabelledEvents) -> tuple[dict[str, Any], Arrays]:
        """One of this memory's snapshots without its events, which the ledger has."""
        keys = [case.key for case in self.cases[: len(rows)]]
        arrays = {name: getattr(rows.answers, name) for name in ("trusted", "rows", "labellers", "labels")}
        arrays |= {"positions": rows.positions, "audited": rows.audited}
        return {"keys": keys, "classes": rows.classes, "labellers": rows.labellers}, arrays

    def resume(self, settings: dict[str, Any], arrays: Arrays) -> tuple[LabelledEvents, Ints] | None:
        """In place of the first `catch_up`, number the rows and the labellers as a checkpoint does.

        Returns its snapshot and the rows that have changed since, or None if it has other events or classes.
        """
        expected, self.expected = self.expected, {}
        if tuple(settings["classes"]) != self.classes or not expected.keys() <= self.row_of.keys():
            return None
        order = [self.row_of[key] for key in expected | self.row_of]
        self.cases, self._arrived = (
            [self.cases[row] for row in order],
            [_bare(join(self._arrived).pick(order))],
        )
        self.row_of = {case.key: row for row, case in enumerate(self.cases)}
        self._labellers = {name: number for number, name in enumerate(settings["labellers"])}
        self.catch_up()
        positions, audited, now = arrays["positions"], arrays["audited"], self.rows
        # The ledger dates an event by its question, and the checkpoint by its arrival.
        now.positions[: len(positions)] = positions
        answers = Answers(
            arrays["trusted"], arrays["rows"], arrays["labellers"], arrays["labels"], len(self.classes)
        )
        events, labellers = now.events.span(0, len(positions)), tuple(settings["labellers"])
        changed = np.union1d(now.answers.differing(answers), np.setxor1d(now.audited, audited))
        return LabelledEvents(events, positions, answers, self.classes, labellers, audited), changed

    def catch_up(self) -> Ints:
        """Bring the snapshot `rows` up to date, and return the numbers of the rows that changed."""
        changed, old = np.array(sorted(self._changed), dtype=np.intp), self.rows
        if not len(changed) and self.classes == old.classes:
            return changed
        column: dict[str | None, int] = {None: -1, **{name: n for n, name in enumerate(self.classes)}}
        cases, new = [self.cases[row] for row in changed], self.cases[len(old) :]
        trusted = np.concatenate([old.answers.trusted, np.zeros(len(new), dtype=np.intp)])
        trusted[changed] = [column[case.trusted] for case in cases]
        cast = [
            (row, self._labellers.setdefault(vote.labeller, len(self._labellers)), column[vote.label])
            for row, case in zip(changed.tolist(), cases, strict=True)
            for vote in case.votes[-MAX_VOTES:]
        ]
        votes = np.array([old.answers.rows, old.answers.labellers, old.answers.labels])
        if len(changed) > len(new):
            votes = votes[:, ~np.isin(votes[0], changed)]
        rows, labellers, labels = np.hstack([votes, np.array(cast, dtype=np.intp).reshape(-1, 3).T])
        # Until the expert has answered an audit, its event has taught the model nothing of the test.
        audited = [case.audited and "expert" not in case.waiting for case in cases]
        self.rows = LabelledEvents(
            join([old.events, *self._arrived]),
            np.concatenate([old.positions, [case.position for case in new]]),
            Answers(trusted, rows, labellers, labels, len(self.classes)),
            self.classes,
            tuple(self._labellers),
            np.union1d(old.audited, changed[audited]) if cases else old.audited,
        )
        self._changed, self._arrived = set(), []
        return changed


class UnlabelledSample:
    """The latest unlabelled events, up to a limit on their number and on their texts' and images' size."""

    def __init__(self) -> None:
        self.size = self.texts_seen = self._characters = 0
        self._parts: deque[Batch] = deque()

    def add(self, events: Batch) -> None:
        # Whole parts are forgotten, so each must be small beside both limits.
        longest = max(map(len, [*(events.texts or ()), *(events.images or ())]), default=0)
        step = max(1, min(SAMPLE_SIZE, SAMPLE_CHARACTERS // (longest + 1)) // 10)
        for start in range(0, len(events), step):
            self._parts.append(part := _bare(events.pick(range(len(events))[start : start + step])))
            self.texts_seen += len(part.texts or ())
            self._count(part, 1)
        while self.size > SAMPLE_SIZE or self._characters > SAMPLE_CHARACTERS:
            self._count(self._parts.popleft(), -1)

    def events(self) -> Batch:
        return join(self._parts)

    def _count(self, part: Batch, sign: int) -> None:
        self.size += sign * len(part)
        self._characters += sign * (sum(map(len, part.texts or ())) + sum(map(len, part.images or ())))


def _bare(events: Batch) -> Batch:
    """Drop what a classifier does not read: the ids and the raw records."""
    return replace(events, ids=[""] * len(events), records=[{}] * len(events))
