"""An additive model of a table: logistic regression on a broken line for each number, and on categories.

It seldom changes a label. But where answers are noisy, it helps the committee to rank the safest predictions,
so the audits certify more of them as sure.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats
from labelsieve.features.columns import Columns
from labelsieve.learners.classifiers.base import Classifier, FittedClassifier, TrainingSet
from labelsieve.learners.noise import PROBABILITY_FLOOR
from labelsieve.learners.probabilities import softmax

KNOTS = np.linspace(0, 1, 5)
"""The quantiles at which a number's line may bend."""
PENALTY = 8.0
"""The precision of the prior on each coefficient. A weaker one ranks worse, and a stronger one no better."""
LOGIT_SCALE = 4.0
"""The penalty keeps the logits small, which would leave this model too little say in the committee."""
OFFSET_TERM = 3.0
"""The value of the constant column. Above 1, so that the penalty hardly shrinks the classes' shares."""
FOLDS, STEPS = 5, 30
MAX_CLASSES, MAX_NUMBERS = 12, 50
"""Beyond these it would be slow to fit and to score, and such tasks are seldom additive."""


@dataclass(frozen=True, eq=False)
class AdditivePredictor(FittedClassifier):
    columns: Columns
    knots: Floats
    """A row for each of `KNOTS`, and a column for each number."""
    coefficients: Floats
    """A row for each column of `matrix`, and a last one for the offsets."""

    def matrix(self, events: Batch) -> Floats:
        """Encode each number as ramps, which rise from 0 at one knot to 1 at the next."""
        numbers, widths = self.columns.numbers.encode(events), np.diff(self.knots, axis=0)
        ramps = ((numbers[:, None] - self.knots[:-1]) / np.where(widths, widths, np.inf)).clip(0, 1)
        return np.hstack([*ramps.swapaxes(0, 1), self.columns.categories.encode(events)], dtype=np.float32)

    def logits(self, events: Batch) -> Floats:
        logits: Floats = self.matrix(events) @ self.coefficients[:-1] + self.coefficients[-1]
        return logits

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.columns.dump()
        return settings, {**arrays, "knots": self.knots, "coefficients": self.coefficients}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(Columns.load(settings, arrays), arrays["knots"], arrays["coefficients"])


class Additive(Classifier):
    predictor_type = AdditivePredictor
    resumable = True

    def suits(self, data: TrainingSet) -> bool:
        events, wanted = data.events, data.is_audited or self.options.classifiers is not None
        is_table = bool(events.names or events.categories)
        return wanted and is_table and data.classes <= MAX_CLASSES and len(events.names) <= MAX_NUMBERS

    def fit(self, data: TrainingSet) -> None:
        columns = Columns.fit(typical := data.typical())
        knots = np.quantile(columns.numbers.encode(typical), KNOTS, axis=0).astype(np.float32)
        blank = AdditivePredictor(columns, knots, np.empty(0))
        # The likelihood allows for wrong answers, so a doubted one keeps its full weight.
        matrix, weights, folds = blank.matrix(data.events), data.weights(least=1), data.folds(FOLDS)
        self.predictor = replace(blank, coefficients=_train(matrix, data, weights))
        self.logits = np.empty((len(data), data.classes), dtype=np.float32)
        for fold in range(FOLDS):
            # The rows make up for the missing fold, or its logits would be smaller than the served ones.
            coefficients = _train(matrix, data, weights * (folds != fold) * FOLDS / (FOLDS - 1))
            self.logits[folds == fold] = matrix[folds == fold] @ coefficients[:-1] + coefficients[-1]


def _train(matrix: Floats, data: TrainingSet, weights: Floats) -> Floats:
    """Maximise the penalised likelihood of the labels, which are wrong as often as `data.noise` says."""
    from scipy.optimize import minimize  # Slow to import, and scorers do not need it.

    means, wrong = matrix.mean(axis=0), data.noise[:, None].clip(PROBABILITY_FLOOR)
    terms = np.column_stack([matrix - means, np.full(len(matrix), OFFSET_TERM, dtype=np.float32)])
    named = data.labels[:, None] == np.arange(data.classes)
    evidence = np.where(named, 1 - wrong, wrong / max(1, data.classes - 1))

    def loss_and_slope(flat: Floats) -> tuple[float, Floats]:
        expected = softmax(terms @ flat.reshape(-1, data.classes).astype(np.float32))
        joint = expected * evidence
        chances = joint.sum(axis=1)
        misfits = ((expected - joint / chances[:, None]) * weights[:, None]).astype(np.float32)
        loss = PENALTY / 2 * flat @ flat - weights @ np.log(chances)
        return float(loss), (terms.T @ misfits).ravel() + PENALTY * flat

    start = np.zeros(terms.shape[1] * data.classes)
    best = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", options={"maxiter": STEPS})
    found = LOGIT_SCALE * best.x.reshape(-1, data.classes)
    return np.vstack([found[:-1], OFFSET_TERM * found[-1] - means @ found[:-1]], dtype=np.float32)
