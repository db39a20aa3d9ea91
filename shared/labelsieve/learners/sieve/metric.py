"""Learning the metric, the kernel's width and the ridge, by the marginal likelihood of the answers."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import minimize

from labelsieve.batch import Batch, Floats
from labelsieve.learners.sieve.columns import Column, Columns
from labelsieve.learners.sieve.regression import invert, with_noise
from labelsieve.learners.sieve.space import Space, project, squared_distances
from labelsieve.learners.sieve.texts import TextEncoder
from labelsieve.learners.sieve.timeline import BIAS, FORGOTTEN

MAX_MIXED_COLUMNS = 160
STRETCH_SPREAD = 0.3
"""The prior standard deviation of the logarithm of a column's scale."""
MIXING_SPREAD = 0.3
"""The prior length of what a column gives to the others."""

# The logarithms of the numbers' scale, the text's scale and the ridge.
PRIOR_MEANS = np.array([0.3, 0.0, -2.0])
PRIOR_SPREADS = np.array([0.15, 0.3, 2.5])
LOWEST = np.array([-3.0, -3.0, -8.0])
HIGHEST = np.array([4.0, 2.0, 1.5])
STEP_SIZES = np.array([0.1, 0.1, 0.5])
"""The units in which the search moves them, so that all its directions curve about alike."""
MAX_DEVIATIONS = 25.0


@dataclass(frozen=True, slots=True)
class Metric:
    """Stretches and mixing are counted in prior standard deviations, so zeros are the plain metric."""

    columns: Columns
    encoder: TextEncoder | None
    spread: float
    """The typical distance between two events' encoded columns."""
    stretches: Floats
    mixing: Floats
    logs: Floats = field(default_factory=PRIOR_MEANS.copy)

    @classmethod
    def fit(cls, events: Batch, encoder: str, previous: "Metric | None") -> "Metric":
        """Scale the columns by these events, and keep what was learned about those that remain."""
        columns = Columns.fit(events)
        spread = float(np.sqrt(2 * columns.encode(events).var(axis=0).sum())) or 1.0
        text = TextEncoder.fit(encoder, events.texts) if events.texts is not None else None
        width = len(columns.keys)
        mixed = width if width <= MAX_MIXED_COLUMNS else 0
        metric = cls(columns, text, spread, np.zeros(width), np.zeros((mixed, mixed)))
        if previous is None:
            return metric
        new, old = _shared(columns.keys, previous.columns.keys)
        metric.stretches[new] = previous.stretches[old]
        if metric.mixing.size and previous.mixing.size:
            metric.mixing[np.ix_(new, new)] = previous.mixing[np.ix_(old, old)]
        return replace(metric, logs=previous.logs)

    @property
    def ridge(self) -> float:
        return float(np.exp(self.logs[2]))

    @property
    def text_weight(self) -> float:
        return float(np.exp(2 * self.logs[1]))

    @property
    def scales(self) -> Floats:
        scales: Floats = np.exp(self.logs[0] + STRETCH_SPREAD * self.stretches) / self.spread
        return scales

    @property
    def mixing_unit(self) -> float:
        return MIXING_SPREAD / float(np.sqrt(max(len(self.mixing), 1)))

    @property
    def projection(self) -> Floats:
        if not self.mixing.size:
            return self.scales
        return self.scales[:, None] * (np.eye(len(self.mixing)) + self.mixing_unit * self.mixing)

    def space(self) -> Space:
        return Space(self.columns, self.projection.astype(np.float32), self.encoder, self.text_weight)

    def as_vector(self) -> Floats:
        return np.concatenate([self.logs / STEP_SIZES, self.stretches, self.mixing.ravel()])

    def at(self, vector: Floats) -> "Metric":
        logs, stretches, mixing = np.split(vector, [len(self.logs), len(self.logs) + len(self.stretches)])
        return replace(
            self,
            logs=np.clip(logs * STEP_SIZES, LOWEST, HIGHEST),
            stretches=np.clip(stretches, -MAX_DEVIATIONS, MAX_DEVIATIONS),
            mixing=np.clip(mixing, -MAX_DEVIATIONS, MAX_DEVIATIONS).reshape(self.mixing.shape),
        )


def _shared(new: list[Column], old: list[Column]) -> tuple[list[int], list[int]]:
    places = {key: place for place, key in enumerate(old)}
    kept = [place for place, key in enumerate(new) if key in places]
    return kept, [places[new[place]] for place in kept]


class Evidence:
    """How badly a metric explains some labelled events: the negative log posterior, and its gradient."""

    def __init__(self, metric: Metric, events: Batch, targets: Floats, fading: Floats) -> None:
        self._start = metric
        self._targets = targets
        self._numbers = metric.columns.encode(events).astype(float)
        texts = metric.encoder and metric.encoder.encode(events.texts or [""] * len(events))
        self._text_distances = texts.distances(texts).astype(float) if texts else None
        self._fading = fading

    def best(self, steps: int) -> Metric:
        options = {"maxfun": steps, "maxiter": steps, "maxls": 4}
        return self._start.at(
            minimize(self, self._start.as_vector(), jac=True, method="L-BFGS-B", options=options).x
        )

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        metric = self._start.at(vector)
        projection = metric.projection
        placed = project(self._numbers, projection)
        distances = squared_distances(placed, placed)
        if self._text_distances is not None:
            distances += metric.text_weight * self._text_distances
        radii = np.sqrt(np.abs(distances, out=distances), out=distances)
        decay = np.exp(-np.minimum(radii, FORGOTTEN)) * self._fading
        inverse, log_determinant = invert(with_noise((1 + radii) * decay + BIAS, metric.ridge))

        # The targets' own scale has a closed form, and is put in.
        count, outputs = len(self._targets), self._targets.shape[1] - 1
        coefficients = inverse @ self._targets
        misfit = float(np.sum(coefficients * self._targets))
        loss = outputs / 2 * (log_determinant + count * np.log(misfit))
        by_covariance = inverse
        by_covariance -= (count / misfit * coefficients) @ coefficients.T
        by_ridge = outputs / 2 * np.trace(by_covariance) * metric.ridge
        by_distance = by_covariance
        by_distance *= decay
        by_distance *= -outputs / 4

        pulls = 4 * (by_distance.sum(axis=1)[:, None] * placed - by_distance @ placed)
        by_scale = np.sum(self._numbers * project(pulls, projection.T), axis=0)
        by_mixing = metric.mixing
        if metric.mixing.size:
            by_mixing = by_mixing + metric.mixing_unit * metric.scales[:, None] * (self._numbers.T @ pulls)
        by_text = 0.0
        if self._text_distances is not None:
            by_text = 2 * metric.text_weight * float(np.vdot(by_distance, self._text_distances))

        deviations = (metric.logs - PRIOR_MEANS) / PRIOR_SPREADS
        loss += sum(float(np.vdot(part, part)) for part in (deviations, metric.stretches, metric.mixing)) / 2
        by_logs = np.array([by_scale.sum(), by_text, by_ridge]) + deviations / PRIOR_SPREADS
        by_logs[((metric.logs <= LOWEST) & (by_logs > 0)) | ((metric.logs >= HIGHEST) & (by_logs < 0))] = 0
        by_stretches = STRETCH_SPREAD * by_scale + metric.stretches
        return loss, np.concatenate([by_logs * STEP_SIZES, by_stretches, by_mixing.ravel()])
