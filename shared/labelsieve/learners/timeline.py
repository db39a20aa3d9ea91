"""The model of drift: how the covariance of two answers fades with the time between their events."""

from dataclasses import dataclass

import numpy as np

from labelsieve.core.batch import Floats

BIAS = 0.1
"""The prior variance of each class's constant offset."""
MAX_EXPONENT = 30.0
"""Exponents are cut here, because numbers below exp(-30) add nothing and are slow to multiply."""


@dataclass(frozen=True, slots=True)
class Timeline:
    """Steady and sudden drift, over positions that count events. The default is no drift."""

    rate: float = 0.0
    """The steady drift. With each event between two answers, their covariance falls by exp(-rate)."""
    breaks: tuple[tuple[float, float], ...] = ()
    """The position and the size of each sudden change. Across one, the covariance falls by exp(-size)."""

    def fading(self, first: Floats, second: Floats) -> Floats:
        """The factor on the covariance, from 1 down to 0, for each pair of a first and a second position."""
        if not self.rate and not self.breaks:
            return np.broadcast_to(1.0, (len(first), len(second)))
        gaps = np.abs(self._clock(first)[:, None] - self._clock(second))
        np.minimum(gaps, MAX_EXPONENT, out=gaps)
        fading: Floats = np.exp(np.negative(gaps, out=gaps), out=gaps)
        return fading

    def remaining(self, positions: Floats) -> Floats:
        """The weight that an answer at each position still has, as seen from the latest position."""
        return self.fading(positions, positions.max(initial=0, keepdims=True))[:, 0]

    def covariance(self, similarities: Floats, first: Floats, second: Floats) -> Floats:
        faded = similarities * self.fading(first, second) if self.rate or self.breaks else similarities
        return faded + BIAS

    def _clock(self, positions: Floats) -> Floats:
        clock = self.rate * positions
        for position, size in self.breaks:
            clock += size * (positions >= position)
        return clock
