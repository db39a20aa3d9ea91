"""Knowledge distillation: a linear model on hashed words that imitates the committee.

A sentence encoder costs a hundred times as much as hashed words. So the student answers wherever it is sure
to agree with the committee, and only the other texts are encoded.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints, join
from labelsieve.learners.base import Model
from labelsieve.learners.classifiers import linear
from labelsieve.learners.classifiers.base import TrainingSet, nested, under
from labelsieve.learners.probabilities import softmax

MAX_LOSS = 0.004
"""The accuracy that the student may lose, as estimated by the committee's own probabilities."""
MAX_OVERLOOKED = 0.01
"""The share of all texts that the student may answer although they are unfamiliar."""
HELD_OUT = 1500
"""How many unlabelled texts are held out to measure those two limits."""
MAX_LABELLED = 10_000
MIN_COVERAGE = 0.25
"""A student that would answer a smaller share of the texts saves too little to be used."""


@dataclass(frozen=True, eq=False)
class Student:
    """The distilled model, with the margins above which it answers for the committee."""

    predictor: linear.LinearPredictor
    """It has one more class than the task, for the texts that must go to the committee."""
    min_margins: Floats
    """For each class, how far its logit must exceed the next for the student to answer."""
    logit_scale: float
    coverage: float = 0.0
    """The share of the held-out texts that it answered."""

    @classmethod
    def fit(cls, data: TrainingSet, teacher: Model) -> Self | None:
        """Distil the teacher.

        Returns None if there are too few texts, or the student would answer too few.
        """
        if data.events.images is not None:
            return None  # It reads only words, so it would answer without a look at the image.
        labelled = set(data.events.texts or ())
        unseen = {text: row for row, text in enumerate(data.unlabelled.texts or ()) if text not in labelled}
        if len(unseen) < 2 * HELD_OUT:
            return None
        rows = data.rng.permutation(list(unseen.values()))
        events = join([data.unlabelled.pick(rows), data.events.pick(range(len(data))[-MAX_LABELLED:])])
        (labels, probabilities), weights = _teacher_labels(teacher, events), np.ones(len(events))
        distilled = replace(data, events=events, labels=labels, classes=data.classes + 1, noise=0 * weights)
        blank, matrix = linear.features(distilled, least_uses=2)
        trial = linear.train(matrix, distilled, weights * (np.arange(len(events)) >= HELD_OUT))
        logits, labels = matrix[:HELD_OUT] @ trial[:-1] + trial[-1], labels[:HELD_OUT]
        leads = np.where(logits.argmax(axis=1) < data.classes, _margins(logits), -np.inf)
        order = np.argsort(-leads, kind="stable")
        chances = probabilities[:HELD_OUT]
        losses = chances.max(axis=1) - chances[np.arange(HELD_OUT), logits[:, :-1].argmax(axis=1)]
        allowed = np.cumsum(losses[order]) <= MAX_LOSS * HELD_OUT
        allowed &= np.cumsum(labels[order] == data.classes) <= MAX_OVERLOOKED * HELD_OUT
        answered = order[allowed & np.isfinite(leads[order])]
        if len(answered) < MIN_COVERAGE * HELD_OUT:
            return None
        min_margins = np.append(np.full(data.classes, leads[answered[-1]]), np.inf)
        predictor = replace(blank, coefficients=linear.train(matrix, distilled, weights))
        logit_scale = _fit_logit_scale(logits[answered, :-1], probabilities[answered])
        return cls(predictor, min_margins, logit_scale, len(answered) / HELD_OUT)

    def answers(self, events: Batch) -> tuple[Bools, Floats]:
        """Mark the events that the student is sure of, and give its probabilities for all events."""
        logits = self.predictor.logits(events)
        return _margins(logits) >= self.min_margins[logits.argmax(axis=1)], softmax(
            self.logit_scale * logits[:, :-1]
        )

    def corrected_by(self, events: Batch, labels: Ints) -> Self:
        """Return a student that leaves to the committee each class that these labels show it to get wrong.

        The student learns only at a refit, and this lets a new answer take effect before then.
        """
        sure, probabilities = self.answers(events)
        said, min_margins = probabilities.argmax(axis=1), self.min_margins.copy()
        min_margins[said[sure & (said != labels)]] = np.inf
        return replace(self, min_margins=min_margins)

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.predictor.dump()
        return settings | {"sharpness": self.logit_scale}, {
            **nested("linear", arrays),
            "bars/bars": self.min_margins,
        }

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        predictor = linear.LinearPredictor.load(settings, under("linear", arrays))
        return cls(predictor, arrays["bars/bars"], settings["sharpness"])


def _teacher_labels(teacher: Model, events: Batch) -> tuple[Ints, Floats]:
    """Return the teacher's labels and probabilities.

    The extra class goes to unfamiliar texts, and to those whose label is decided by the costs of misses.
    """
    found = teacher.assess(events)
    labels = found.probabilities.argmax(axis=1)
    plain = ~found.unfamiliar & (labels == teacher.choose(found.probabilities)[0])
    return np.where(plain, labels, len(teacher.classes)), found.probabilities


def _margins(logits: Floats) -> Floats:
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    leads: Floats = first - second
    return leads


def _fit_logit_scale(logits: Floats, probabilities: Floats) -> float:
    """Scale the student's logits to match the teacher's probabilities, so one threshold serves both."""

    def loss(logit_scale: float) -> float:
        return -float(np.sum(probabilities * np.log(softmax(logit_scale * logits))))

    return float(minimize_scalar(loss, bounds=(0.05, 10)).x)
