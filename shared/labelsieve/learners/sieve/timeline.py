"""How much two answers have to do with each other, given when their events came."""

from dataclasses import dataclass

import numpy as np

from labelsieve.batch import Floats

BIAS = 0.1
"""The prior variance of each class's constant offset."""


@dataclass(frozen=True, slots=True)
class Timeline:
    """The default is a stream that never changes. Positions count events."""

    rate: float = 0.0
    """How fast the tie between features and classes fades, for each event."""
    breaks: tuple[tuple[float, float], ...] = ()
    """The position of each sudden change, and how far it made earlier answers fade."""
    swing: float = 0.0
    """The variance of passing swings in how common each class is."""
    swing_length: float = 1.0

    def fading(self, first: Floats, second: Floats) -> Floats:
        """From 1 down to 0, with a row for each of the first positions."""
        if not self.rate and not self.breaks:
            return np.broadcast_to(1.0, (len(first), len(second)))
        return _decay(self._clock(first), self._clock(second))

    def shared(self, first: Floats, second: Floats) -> Floats:
        """The covariance that events have whatever their features."""
        if not self.swing:
            return np.broadcast_to(BIAS, (len(first), len(second)))
        return BIAS + self.swing * _decay(first / self.swing_length, second / self.swing_length)

    def covariance(self, similarities: Floats, first: Floats, second: Floats) -> Floats:
        return similarities * self.fading(first, second) + self.shared(first, second)

    def _clock(self, positions: Floats) -> Floats:
        clock = self.rate * positions
        for position, size in self.breaks:
            clock += size * (positions >= position)
        return clock


_FORGOTTEN = 30.0  # Smaller numbers than exp(-30) add nothing, and their products are slow subnormals.


def _decay(first: Floats, second: Floats) -> Floats:
    gaps = np.abs(first[:, None] - second)
    np.minimum(gaps, _FORGOTTEN, out=gaps)
    decay: Floats = np.exp(np.negative(gaps, out=gaps), out=gaps)
    return decay
