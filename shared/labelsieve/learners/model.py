"""The fitted model of the default learner, which scorers load and run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.imputation import HotDeckImputer
from labelsieve.learners.base import Assessment, Model
from labelsieve.learners.classifiers import classifier_type
from labelsieve.learners.classifiers.base import FittedClassifier, nested, under
from labelsieve.learners.novelty import NoveltyDetector
from labelsieve.learners.probabilities import runner_up_ratio, softmax, top_margins
from labelsieve.learners.student import Student
from labelsieve.learners.tuning.tuner import TunedEncoder


def blended(
    logits_of: Callable[[str, Ints | None], Floats],
    weights: Mapping[str, float],
    tie_breakers: Mapping[str, float],
) -> Floats:
    """The weighted sum of the classifiers' logits, which `logits_of` gives for some rows or for all.

    A tie-breaker is run only on the rows whose leading class it could change.
    """
    first, *others = (weights[name] * logits_of(name, None) for name in weights if name not in tie_breakers)
    logits = sum(others, first)
    reach = sum(weights[name] * spread for name, spread in tie_breakers.items())
    if reach and len(close := np.flatnonzero(top_margins(logits) < reach)):
        logits[close] += sum(weights[name] * logits_of(name, close) for name in tie_breakers)
    return logits


@dataclass(frozen=True, eq=False)
class CommitteeModel(Model):
    """The committee's fitted classifiers and their weights, with the parts that prepare and check events."""

    classes: tuple[str, ...]
    predictors: Mapping[str, FittedClassifier]
    weights: Mapping[str, float]
    imputer: HotDeckImputer
    costs: Floats | None = None
    """The cost of missing each class, or None if all cost the same."""
    novelty: NoveltyDetector = field(default_factory=NoveltyDetector)
    unseen_class_chance: float = 0.0
    """The probability that an event's class has no label yet, by Laplace's rule of succession."""
    student: Student | None = None
    tuned: TunedEncoder | None = None
    """The tuned encoder that the classifiers name. It exists nowhere else, so it is stored with them."""
    tie_breakers: Mapping[str, float] = field(default_factory=dict)
    """The classifiers with very little say, each with the most by which its logits for an event differ."""

    def logits(self, events: Batch) -> Floats:
        def logits_of(name: str, rows: Ints | None) -> Floats:
            return self.predictors[name].logits(events if rows is None else events.pick(rows))

        return blended(logits_of, self.weights, self.tie_breakers)

    def probabilities(self, events: Batch) -> Floats:
        return self._student_first(events)[0]

    def _student_first(self, events: Batch) -> tuple[Floats, Ints | None]:
        """Return the probabilities, and the rows that the student left to the committee, if there is one."""
        if self.student is None:
            return self._committee_probabilities(events), None
        sure, probabilities = self.student.answers(events)
        sure[self.imputer.rows_with_blanks(events)] = False
        if len(rest := np.flatnonzero(~sure)):
            probabilities[rest] = self._committee_probabilities(events.pick(rest))
        return probabilities, rest

    def _committee_probabilities(self, events: Batch) -> Floats:
        """The committee's probabilities. For an event with unusual blanks, their mean over imputations."""
        probabilities = softmax(self.logits(events))
        if len(rows := self.imputer.rows_with_blanks(events)):
            imputations = self.imputer.imputations(events.pick(rows))
            probabilities[rows] = np.mean([softmax(self.logits(filled)) for filled in imputations], axis=0)
        if self.unseen_class_chance:
            probabilities += self.unseen_class_chance * (1 / len(self.classes) - probabilities)
        return probabilities

    def score(self, events: Batch) -> tuple[Floats, Floats]:
        probabilities = self.probabilities(events)
        return probabilities, runner_up_ratio(self._miss_risks(probabilities))

    def assess(self, events: Batch) -> Assessment:
        probabilities, read = self._student_first(events)
        unfamiliar = self.novelty.unfamiliar(events, probabilities, read)
        return Assessment(probabilities, runner_up_ratio(self._miss_risks(probabilities)), unfamiliar)

    def encoders(self) -> list[VectorEncoder]:
        used = [encoder for predictor in self.predictors.values() for encoder in predictor.encoders()]
        used += [content.encoder for content in self.novelty.contents.values()]
        frozen = (each for each in used if not self.tuned or each.name != self.tuned.encoder.name)
        return list({each.name: each for each in frozen if each.model()}.values())

    def background(self) -> Batch:
        donors, count = self.imputer, len(self.imputer.numbers)
        return Batch([""] * count, [{}] * count, donors.names, donors.numbers, donors.categories)

    def _miss_risks(self, probabilities: Floats) -> Floats:
        return probabilities if self.costs is None else probabilities * self.costs

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        members, arrays = {}, {} if self.costs is None else {"costs": self.costs}
        for name, predictor in self.predictors.items():
            members[name], own = predictor.dump()
            arrays |= nested(name, own)
        imputer, own = self.imputer.dump()
        settings = {"classes": self.classes, "members": members, "weights": self.weights, "donors": imputer}
        novelty, novelty_arrays = self.novelty.dump()
        arrays = {**arrays, **own, **nested("familiarity", novelty_arrays)}
        student, distilled = self.student.dump() if self.student else (None, {})
        rest = {"familiarity": novelty, "unmet": self.unseen_class_chance, "student": student}
        rest["tie_breakers"] = self.tie_breakers
        if self.tuned:
            settings["tuned"], arrays = (
                self.tuned.encoder.name,
                {**arrays, **nested("tuned", self.tuned.arrays)},
            )
        return settings | rest, {**arrays, **nested("student", distilled)}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        # It comes first, so that the classifiers find it by its name.
        tuned = TunedEncoder.load(settings["tuned"], under("tuned", arrays)) if "tuned" in settings else None
        predictors = {
            name: classifier_type(name).predictor_type.load(own, under(name, arrays))
            for name, own in settings["members"].items()
        }
        imputer = HotDeckImputer.load(settings["donors"], arrays)
        novelty = NoveltyDetector.load(settings["familiarity"], under("familiarity", arrays))
        return cls(
            tuple(settings["classes"]),
            predictors,
            settings["weights"],
            imputer,
            arrays.get("costs"),
            novelty,
            settings["unmet"],
            Student.load(settings["student"], under("student", arrays)) if settings.get("student") else None,
            tuned,
            settings.get("tie_breakers", {}),
        )
