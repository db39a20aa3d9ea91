"""The learned metric: how much each column, the text and the image count, and how the columns mix."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from labelsieve.core.batch import Floats
from labelsieve.features.columns import Column
from labelsieve.features.space import VECTOR_ENCODERS, FeatureSpace, project
from labelsieve.learners.classifiers.gaussian_process.column_statistics import TRAITS

MAX_MIXED_COLUMNS = 160
PRIOR_RIDGE = 0.14
SCALE_SPREAD = 0.3
COLUMN_SCALE_SPREAD = 0.25
"""The prior standard deviations of the log scales: of each kind of field, and of each column."""
TRAIT_WEIGHT_SPREAD = 0.5
"""The prior standard deviation of the log scale that one unit of a trait adds to a column."""
MIXING_SPREAD = 0.25
"""The prior length of each row of the matrix that mixes the columns."""
MAX_DEVIATIONS = 15.0
_KINDS = tuple(encoder.kind for encoder in VECTOR_ENCODERS)


@dataclass(frozen=True, slots=True)
class Metric:
    """The parameters of the distance between events.

    With all of them at 0, the distance is that of the `plain` space, where every column counts alike. They
    are scaled so that 1 is a typical departure from it, which lets one penalty hold them all back.
    """

    plain: FeatureSpace
    column_scales: Floats
    mixing: Floats
    traits: Floats
    trait_weights: Floats = field(default_factory=lambda: np.zeros(TRAITS))
    """How much a column is scaled up for each of its traits (see column_statistics.py)."""
    scales: Floats = field(default_factory=lambda: np.zeros(1 + len(VECTOR_ENCODERS)))
    """The log scales of all the columns together, and of each kind of vector."""
    ridge: float = PRIOR_RIDGE

    @classmethod
    def of(cls, plain: FeatureSpace, previous: "Metric | None") -> "Metric":
        """Start from this space, and keep what was learned about the columns that remain."""
        width = len(plain.projection)
        mixed = width if width <= MAX_MIXED_COLUMNS else 0
        metric = cls(plain, np.zeros(width), np.zeros((mixed, mixed)), np.zeros((TRAITS, width)))
        if previous is None:
            return metric
        new, old = _shared(plain.columns.keys, previous.plain.columns.keys)
        metric.column_scales[new] = previous.column_scales[old]
        metric.traits[:, new] = previous.traits[:, old]
        if metric.mixing.size and previous.mixing.size:
            metric.mixing[np.ix_(new, new)] = previous.mixing[np.ix_(old, old)]
        return replace(
            metric, trait_weights=previous.trait_weights, scales=previous.scales, ridge=previous.ridge
        )

    @property
    def weights(self) -> dict[str, float]:
        """The squared length of each kind of vector that the events have."""
        factors = dict(zip(_KINDS, np.exp(2 * SCALE_SPREAD * self.scales[1:]).tolist(), strict=True))
        return {kind: weight * factors[kind] for kind, weight in self.plain.weights.items()}

    @property
    def projection(self) -> Floats:
        if not self.mixing.size:
            return self._factors
        return self._factors[:, None] * (np.eye(len(self.mixing)) + self._mixing_unit * self.mixing)

    def space(self) -> FeatureSpace:
        return replace(self.plain, projection=self.projection.astype(np.float32), weights=self.weights)

    def as_vector(self) -> Floats:
        return np.concatenate([self.scales, self.trait_weights, self.column_scales, self.mixing.ravel()])

    def at(self, vector: Floats) -> "Metric":
        """Return the metric with the parameters in this vector, laid out as by `as_vector`."""
        ends = np.cumsum([len(self.scales), TRAITS, len(self.column_scales)])
        scales, trait_weights, column_scales, mixing = np.split(
            vector.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS), ends
        )
        mixing = mixing.reshape(self.mixing.shape)
        return replace(
            self, scales=scales, trait_weights=trait_weights, column_scales=column_scales, mixing=mixing
        )

    def gradient(self, numbers: Floats, by_placed: Floats, by_weights: Mapping[str, float]) -> Floats:
        """Apply the chain rule, from the gradients by the projected numbers and by the vectors' weights."""
        by_factors = np.sum(numbers * project(by_placed, self.projection.T), axis=0)
        by_vectors = {kind: 2 * weight * by_weights[kind] for kind, weight in self.weights.items()}
        by_scales = np.array([by_factors.sum(), *(by_vectors.get(kind, 0.0) for kind in _KINDS)])
        by_logs = _centred(by_factors)
        parts = [
            SCALE_SPREAD * by_scales,
            TRAIT_WEIGHT_SPREAD * self.traits @ by_logs,
            COLUMN_SCALE_SPREAD * by_logs,
        ]
        if self.mixing.size:
            parts.append((self._mixing_unit * self._factors[:, None] * (numbers.T @ by_placed)).ravel())
        return np.concatenate(parts)

    @property
    def _factors(self) -> Floats:
        # The columns' scales are centred, so that only `scales` sets the overall width of the kernel.
        column_scales = (
            COLUMN_SCALE_SPREAD * self.column_scales + TRAIT_WEIGHT_SPREAD * self.trait_weights @ self.traits
        )
        logs = SCALE_SPREAD * self.scales[0] + _centred(column_scales)
        factors: Floats = self.plain.projection * np.exp(logs)
        return factors

    @property
    def _mixing_unit(self) -> float:
        return MIXING_SPREAD / float(np.sqrt(len(self.mixing)))


def _centred(values: Floats) -> Floats:
    return values - values.mean() if len(values) else values


def _shared(new: list[Column], old: list[Column]) -> tuple[list[int], list[int]]:
    places = {key: place for place, key in enumerate(old)}
    kept = [place for place, key in enumerate(new) if key in places]
    return kept, [places[new[place]] for place in kept]
