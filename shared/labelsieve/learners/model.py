"""The model that scorers run: the committee's predictors, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features.blanks import Donors
from labelsieve.learners.base import Assessment, Model
from labelsieve.learners.classifiers import classifier_type
from labelsieve.learners.classifiers.base import Predictor, nested, under
from labelsieve.learners.familiarity import Familiarity
from labelsieve.learners.probabilities import closeness, softmax
from labelsieve.learners.student import Student


@dataclass(frozen=True, eq=False)
class CommitteeModel(Model):
    classes: tuple[str, ...]
    predictors: Mapping[str, Predictor]
    weights: Mapping[str, float]
    donors: Donors
    costs: Floats | None = None
    """Of missing each class."""
    familiarity: Familiarity = field(default_factory=Familiarity)
    unmet: float = 0.0
    """The chance that an event is of a class with no label yet, by the rule of succession."""
    student: Student | None = None

    def logits(self, events: Batch) -> Floats:
        first, *others = (self.weights[name] * each.logits(events) for name, each in self.predictors.items())
        return sum(others, first)

    def probabilities(self, events: Batch) -> Floats:
        return self._cheap_first(events)[0]

    def _cheap_first(self, events: Batch) -> tuple[Floats, Ints | None]:
        """The probabilities, and the rows that the student left to the committee, if there is a student."""
        if self.student is None:
            return self._blended(events), None
        sure, probabilities = self.student.answers(events)
        sure[self.donors.lacking(events)] = False
        if len(rest := np.flatnonzero(~sure)):
            probabilities[rest] = self._blended(events.pick(rest))
        return probabilities, rest

    def _blended(self, events: Batch) -> Floats:
        """For an event with a blank that the model never learned from, the mean over ways to fill it."""
        probabilities = softmax(self.logits(events))
        if len(rows := self.donors.lacking(events)):
            fillings = self.donors.fillings(events.pick(rows))
            probabilities[rows] = np.mean([softmax(self.logits(filled)) for filled in fillings], axis=0)
        if self.unmet:
            probabilities += self.unmet * (1 / len(self.classes) - probabilities)
        return probabilities

    def score(self, events: Batch) -> tuple[Floats, Floats]:
        probabilities = self.probabilities(events)
        return probabilities, closeness(self._stakes(probabilities))

    def assess(self, events: Batch) -> Assessment:
        probabilities, read = self._cheap_first(events)
        unfamiliar = self.familiarity.unfamiliar(events, probabilities, read)
        return Assessment(probabilities, closeness(self._stakes(probabilities)), unfamiliar)

    def _stakes(self, probabilities: Floats) -> Floats:
        return probabilities if self.costs is None else probabilities * self.costs

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        members, arrays = {}, {} if self.costs is None else {"costs": self.costs}
        for name, predictor in self.predictors.items():
            members[name], own = predictor.dump()
            arrays |= nested(name, own)
        donors, own = self.donors.dump()
        settings = {"classes": self.classes, "members": members, "weights": self.weights, "donors": donors}
        familiarity, familiar = self.familiarity.dump()
        arrays = {**arrays, **own, **nested("familiarity", familiar)}
        student, distilled = self.student.dump() if self.student else (None, {})
        rest = {"familiarity": familiarity, "unmet": self.unmet, "student": student}
        return settings | rest, {**arrays, **nested("student", distilled)}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        predictors = {
            name: classifier_type(name).predictor_type.load(own, under(name, arrays))
            for name, own in settings["members"].items()
        }
        donors = Donors.load(settings["donors"], arrays)
        familiarity = Familiarity.load(settings["familiarity"], under("familiarity", arrays))
        return cls(
            tuple(settings["classes"]),
            predictors,
            settings["weights"],
            donors,
            arrays.get("costs"),
            familiarity,
            settings["unmet"],
            Student.load(settings["student"], under("student", arrays)) if settings.get("student") else None,
        )
