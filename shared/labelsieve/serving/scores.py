"""A release's predictions for a batch, the same on Kafka, in Python and from `predict`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

import numpy as np

from labelsieve.core.batch import Batch, Bools, Floats, Ints
from labelsieve.core.messages import MODEL, Position, Prediction, Reason
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Assessment
from labelsieve.serving.deferral import Decision, Deferral
from labelsieve.serving.release import Release

PLACES = 4


@dataclass(frozen=True, slots=True)
class RawScores:
    """A model's output for a batch before calibration, from which audits are drawn and questions chosen."""

    assessment: Assessment
    columns: Ints
    """The column of each event's predicted class."""
    confidences: Floats
    eligible: Bools
    """The event is familiar and has every required field, so its prediction could be sure."""
    certified: Bools
    """It is eligible, and its confidence reaches the certified threshold."""

    @classmethod
    def of(cls, release: Release, events: Batch) -> "RawScores":
        model, policy = release.model, release.policy
        assessment = model.assess(events)
        columns, confidences = model.choose(assessment.probabilities)
        confidences, eligible = (
            confidences.astype(float),
            ~assessment.unfamiliar & policy.required.met_by(events),
        )
        certified = eligible & (confidences >= policy.thresholds(model.classes)[columns])
        return cls(assessment, columns, confidences, eligible, certified)

    def pick(self, rows: Sequence[int]) -> "RawScores":
        found, at = self.assessment, np.asarray(rows)
        assessment = Assessment(found.probabilities[at], found.worth[at], found.unfamiliar[at])
        return RawScores(
            assessment, self.columns[at], self.confidences[at], self.eligible[at], self.certified[at]
        )


@dataclass(frozen=True, slots=True)
class Scores:
    """A batch's predictions, in columns. Until there is a model, the labels are None and the version is 0."""

    labels: Sequence[str | None]
    confidences: list[float]
    sure: list[bool]
    unfamiliar: list[bool]
    probabilities: Sequence[dict[str, float] | None]
    version: int
    deferred: Mapping[int, Deferral] | None = None
    """The events that wait for the language model, by row. None if the task does not defer."""
    decisions: Mapping[int, Decision] = field(default_factory=dict)
    """By row, what became of the events that wanted a call, as far as that is known."""
    reasons: Callable[[], list[list[Reason]]] | None = None
    """Works out each event's reasons. It is slow, so it is called only if the predictions are wanted."""

    @classmethod
    def without_model(cls, count: int) -> "Scores":
        return cls([None] * count, [0.0] * count, [False] * count, [False] * count, [None] * count, 0)

    @classmethod
    def of(cls, release: Release, raw: RawScores) -> "Scores":
        classes, policy, top_classes = release.model.classes, release.policy, release.top_classes
        probabilities = raw.assessment.probabilities
        tops: list[dict[str, float]] | list[None] = [None] * len(probabilities)
        if top_classes:
            order = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_classes]
            chances = np.take_along_axis(
                policy.calibration.probabilities(probabilities.astype(float)), order, 1
            )
            rows = zip(
                np.array(classes, dtype=object)[order].tolist(), chances.round(PLACES).tolist(), strict=True
            )
            tops = [dict(zip(*row, strict=True)) for row in rows]
        return cls(
            np.array(classes, dtype=object)[raw.columns].tolist(),
            policy.calibration.confidences(raw.confidences, len(classes)).round(PLACES).tolist(),
            (raw.certified & (not policy.suspended)).tolist(),
            raw.assessment.unfamiliar.tolist(),
            tops,
            release.version,
        )

    def deferring(self, deferred: Mapping[int, Deferral], missed: Iterable[int]) -> "Scores":
        return replace(self, deferred=deferred, decisions=dict.fromkeys(missed, Decision()))

    def decided(self, decisions: Mapping[int, Decision]) -> "Scores":
        labels, sure = list(self.labels), list(self.sure)
        for row, decision in decisions.items():
            if decision.label not in (None, labels[row]):
                labels[row], sure[row] = decision.label, False
        return replace(self, labels=labels, sure=sure, decisions={**self.decisions, **decisions})

    def predictions(
        self, events: Batch, fields: Schema, positions: Iterable[Position | None]
    ) -> list[Prediction]:
        passed = map(fields.passed_through, events.records) if fields.pass_through else repeat(None)
        about = (events.ids, self.labels, self.confidences, repeat(self.version), positions, passed)
        sources = () if self.deferred is None else (repeat(MODEL),)
        made = list(map(Prediction, *about, self.sure, self.unfamiliar, self.probabilities, *sources))
        for prediction, reasons in zip(made, self.reasons(), strict=True) if self.reasons else ():
            prediction.reasons = reasons
        for row, decision in self.decisions.items():
            made[row] = decision.applied_to(made[row])
        return made
