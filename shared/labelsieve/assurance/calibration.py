"""Calibrating a model's confidence on the audits, because it learned from labellers who make mistakes."""

import numpy as np
from msgspec import Struct

from labelsieve.core.batch import Bools, Floats

LEAST_DOUBT = 1e-5
"""The smallest chance of error that a confidence may claim. No audit budget could measure a smaller one."""
PRIOR_SPREADS = np.array([0.2, 0.4])
"""The prior's standard deviations for the slope and the shift, around 1 and 0."""
NEWTON_STEPS = 25


class Calibration(Struct, frozen=True):
    """Platt scaling of the likeliest class's probability. It keeps the order of confidences."""

    slope: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(
        cls, confidences: Floats, right: Bools, weights: Floats, spreads: Floats = PRIOR_SPREADS
    ) -> "Calibration":
        """Fit the slope and the shift to weighted audits, by Newton's method from a prior of no change."""
        # Weights are scaled to their effective number, so that the prior counts as it would with equal ones.
        weights = weights * weights.sum() / max(float(weights @ weights), np.finfo(float).tiny)
        terms = np.column_stack([_log_odds(confidences), np.ones(len(right))])
        prior, precision = np.array([1.0, 0.0]), np.diag(spreads**-2)
        found = prior
        for _ in range(NEWTON_STEPS):
            chances = _sigmoid(terms @ found)
            gradient = terms.T @ (weights * (chances - right)) + precision @ (found - prior)
            curvature = (terms.T * (weights * chances * (1 - chances))) @ terms + precision
            # Short steps, since one confident mistake has a steep slope and next to no curvature.
            step = np.linalg.solve(curvature, gradient)
            found = found - step / max(1.0, float(np.abs(step / spreads).max()))
            if np.abs(step).max() < LEAST_DOUBT:
                break
        return cls(max(0.0, float(found[0])), float(found[1]))

    def confidences(self, raw: Floats, classes: int | None) -> Floats:
        """The likeliest of so many `classes` is never lowered below an equal share."""
        if self == Calibration():
            return raw
        calibrated = _sigmoid(self.slope * _log_odds(raw) + self.shift)
        return np.maximum(calibrated, np.minimum(raw, 1 / classes)) if classes else calibrated

    def probabilities(self, raw: Floats) -> Floats:
        """Rescale each row so that its likeliest class has the calibrated confidence and stays likeliest."""
        top, even = raw.max(axis=1, keepdims=True), 1 / raw.shape[1]
        wanted = self.confidences(top, raw.shape[1])
        flatter = even + (raw - even) * (wanted - even) / np.maximum(top - even, LEAST_DOUBT)
        sharper = raw * (1 - wanted) / np.maximum(1 - top, LEAST_DOUBT)
        sharper[np.arange(len(raw)), raw.argmax(axis=1)] = wanted[:, 0]
        return np.where(wanted < top, flatter, np.where(wanted > top, sharper, raw))


def _log_odds(chances: Floats) -> Floats:
    chances = np.clip(chances, LEAST_DOUBT, 1 - LEAST_DOUBT)
    return np.asarray(np.log(chances / (1 - chances)))


def _sigmoid(values: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
