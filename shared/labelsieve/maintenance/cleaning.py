"""Judging every label of a file or a data frame by all the others, with no task and no questions."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from labelsieve.core.batch import Batch, in_parts
from labelsieve.core.classes import Classes
from labelsieve.core.errors import InputError
from labelsieve.core.messages import CleanedLabel, Event, Vote
from labelsieve.inputs.fields import as_paths
from labelsieve.inputs.files import as_source
from labelsieve.inputs.frames import DataFrame, Frame, FrameOrigin, Library, Records
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.learners import learner_for
from labelsieve.learners.base import Case, Model, Verdict
from labelsieve.maintenance.given import Given, check_classes, given_in_file, without_labels
from labelsieve.reporting.export import VERDICT_COLUMNS, labels_table
from labelsieve.serving.scores import PLACES
from labelsieve.task import Input, Task

NAMELESS = "given"
ROWS_PER_VALUE = 10
"""With fewer rows for each value or class, a field could agree with every label by chance, as an id does."""


@dataclass(frozen=True, slots=True)
class Cleaned:
    """What `clean` found."""

    rows: list[CleanedLabel]
    """One for each row of the data, in order."""
    reliability: Mapping[str, float]
    """For each labeller, the estimated share of labels that are right."""
    predictive: bool = True
    """Whether the fields predict the labels well enough to change one. If not, every given label stands."""
    left_out: tuple[str, ...] = ()
    """The fields that only restate the label, and were not used."""
    _origin: FrameOrigin = field(default=FrameOrigin(), repr=False, compare=False)

    def to_frame(self, library: Library | None = None) -> DataFrame:
        """Return the rows as a data frame. If the data was a frame, it has the same library and index."""
        return self._origin.frame(labels_table(self.rows), library)

    def doubt_by_class(self) -> dict[str, tuple[float, int]]:
        """For each given class, worst first: the mean suspicion of its rows, and their number."""
        counts, sums = Counter(row.given for row in self.rows), Counter[str | None]()
        for row in self.rows:
            sums.update({row.given: row.suspicion})
        doubts = {name: (sums[name] / count, count) for name, count in counts.items() if name}
        return dict(sorted(doubts.items(), key=lambda item: -item[1][0]))


class Cleaner:
    """Teaches a learner labels that were given in advance, with no ledger, and judges each by the others."""

    def __init__(self, task: Task) -> None:
        self.learner = learner_for(task)
        self._count = 0

    def learn(
        self,
        events: Batch,
        votes: Sequence[tuple[Vote, ...]],
        trusted: Sequence[str | None],
        classes: tuple[str, ...],
        *,
        thoroughly: bool = True,
    ) -> list[Verdict]:
        """Learn more events, and return a verdict on each. One with no label gets the model's prediction.

        Unless it learns `thoroughly`, a few events are added to the present fit, as on a stream.
        """
        keys = [str(self._count + row) for row in range(len(events))]
        cases = [
            Case(key, events.span(row, row + 1), 0, votes[row], trusted[row]) for row, key in enumerate(keys)
        ]
        self._count += len(cases)
        self.learner.learn(cases, classes)
        unlabelled = [row for row, case in enumerate(cases) if not case.votes and case.trusted is None]
        if unlabelled:
            # A sample that is spread evenly stays a fair one if the rows are sorted.
            step = len(unlabelled) // max(1, self.learner.sample_size) + 1
            self.learner.observe(events.pick(unlabelled[::step]))
        (self.learner.finish if thoroughly else self.learner.fit)()
        judged, model = self.learner.verdicts(), self.learner.model()
        found = {row: Verdict(label, 1.0, 0.0, suspect=False) for row, label in enumerate(trusted) if label}
        found |= {row: verdict for row, key in enumerate(keys) if (verdict := judged.get(key))}
        if model and (rest := [row for row in range(len(keys)) if row not in found]):
            found.update(zip(rest, _predicted(model, events.pick(rest)), strict=True))
        return [found[row] for row in range(len(keys))]


def suspicion_of(given: str | None, verdict: Verdict) -> float:
    """The chance that a label which was given to an event is wrong. It is 0 if there is none."""
    if given is None:
        return 0.0
    return 1 - verdict.confidence if given == verdict.label else max(verdict.suspicion, verdict.confidence)


def clean(
    path: str | Path | Records,
    *,
    columns: Sequence[str] = (),
    fields: Input | None = None,
    learner: Mapping[str, Any] | None = None,
) -> Cleaned:
    """Give each row its best label, and the chance that its given label is wrong.

    `path` is a file, a data frame or an iterable of dicts. `columns` hold the labels, and each of several is
    a labeller. Without `fields`, the kinds of the fields are inferred. `learner` is a [learner] table.
    """
    path, columns = as_source(path), as_paths(columns)
    spec = fields or infer_file(path, without_labels(Input(), columns), derived=VERDICT_COLUMNS)[0].input
    rows, classes = list(given_in_file(path, Schema(spec), columns, nameless=NAMELESS)), Classes()
    said = Counter(vote.label for row in rows for vote in row.votes)
    check_classes(said, said.total())
    names = {label: classes.add(label) for label in sorted(said)}
    if len(classes.names) < 2:
        raise InputError(f"{path}: every label is {classes.names[0]!r}, so none can be judged")

    events = {row.key: row.event for row in rows}
    votes: dict[str, dict[str, Vote]] = {key: {} for key in events}
    for row in rows:
        votes[row.key] |= {vote.labeller: Vote(vote.labeller, names[vote.label]) for vote in row.votes}
    batch = Schema(spec).batch([event.data for event in events.values()], list(events))
    leading = [Counter(vote.label for vote in said.values()).most_common(1) for said in votes.values()]
    derived = derived_fields(batch, [top[0][0] if top else None for top in leading])
    batch = batch.without(derived)
    cleaner = Cleaner(Task(name="clean", input=spec, learner=dict(learner or {})))
    cast = [tuple(said.values()) for said in votes.values()]
    verdicts = dict(zip(events, cleaner.learn(batch, cast, [None] * len(cast), classes.names), strict=True))
    cleaned = [_label(row, [names[vote.label] for vote in row.votes], verdicts[row.key]) for row in rows]
    insight, origin = cleaner.learner.insight(), path.origin if isinstance(path, Frame) else FrameOrigin()
    return Cleaned(cleaned, insight.reliability, insight.may_overrule, derived, origin)


def derived_fields(events: Batch, labels: Sequence[str | None]) -> tuple[str, ...]:
    """Name the fields that agree with the labels without a single exception, such as a class's code.

    Such a field vouches for every label, right or wrong. A field that merely predicts the labels well has
    exceptions, which are the very rows to find, so it is kept.
    """
    numbers = {
        name: [None if math.isnan(value) else value for value in column]
        for name, column in zip(events.names, events.numbers.T.tolist(), strict=True)
    }
    fields: dict[str, Sequence[Any]] = {**numbers, **events.categories}
    return tuple(name for name, values in fields.items() if _restates(values, labels))


def _restates(values: Sequence[Any], labels: Sequence[str | None]) -> bool:
    """Whether the label follows from the value or from a range of numbers, or the value from the label."""
    rows = [
        (value, label) for value, label in zip(values, labels, strict=True) if value is not None and label
    ]
    pairs = sorted(set(rows))
    distinct, classes = len({value for value, _ in pairs}), len({label for _, label in pairs})
    if min(distinct, classes) < 2 or len(rows) < ROWS_PER_VALUE * classes:
        return False
    if len(pairs) == classes:
        return True
    ranges = len(list(groupby(label for _, label in pairs))) if isinstance(pairs[0][0], float) else distinct
    return len(pairs) == distinct and (ranges == classes or len(rows) >= ROWS_PER_VALUE * distinct)


def _predicted(model: Model, events: Batch) -> Iterator[Verdict]:
    for part in in_parts(events):
        for column, chance in zip(*model.choose(model.probabilities(part)), strict=True):
            yield Verdict(model.classes[column], float(chance), 0.0, suspect=False)


def _label(row: Given, said: Iterable[str], verdict: Verdict) -> CleanedLabel:
    tally = Counter(said)
    given = tally.most_common(1)[0][0] if tally else None
    return CleanedLabel(
        key=row.key,
        event=Event(row.id, row.event.data),
        label=verdict.label,
        confidence=round(verdict.confidence, PLACES),
        source="labeller" if verdict.label in tally else "model",
        # More places than a confidence, since rows are ranked by it.
        suspicion=round(suspicion_of(given, verdict), 2 * PLACES),
        answers=tuple({"labeller": vote.labeller, "label": vote.label} for vote in row.votes),
        entry=0,
        given=given,
    )
