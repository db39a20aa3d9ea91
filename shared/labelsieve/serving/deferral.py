"""The scorer's side of the cascade: which predictions wait for the language model."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from labelsieve.core.batch import Batch, Floats
from labelsieve.core.messages import MODEL, Event, Prediction

WINDOW = (200, 200_000)
"""The bounds on how many recent events an event's margin is ranked among."""
DEFERRED_IN_WINDOW = 20
_SURE = 2.0
_TIE_BREAK = 1e-9


class Deferral(Struct, frozen=True):
    """An event whose prediction is held back until the language model has answered."""

    event: Event
    margin: float
    """The gap between the probabilities of its two likeliest classes, as a share of their sum."""
    wait: float
    """How many more seconds the prediction may wait."""


class Decision(Struct, frozen=True, array_like=True):
    """The final label of a deferred event. If it has none, the model's own prediction stands."""

    label: str | None = None
    confidence: float = 0.0
    source: str = MODEL

    def applied_to(self, own: Prediction) -> Prediction:
        if self.label is None:
            return own
        return structs.replace(
            own,
            label=self.label,
            confidence=self.confidence,
            source=self.source,
            probabilities=None,
            reasons=None,
        )


class Deferrer:
    """Defers the least sure `share` of the stream, and never an event that is sure."""

    def __init__(self, wait: float, rng: np.random.Generator) -> None:
        self.share = 0.0
        """The share of events to defer, which the trainer works out from the budget."""
        self._wait, self._rng = wait, rng
        self._recent: Floats = np.empty(0)

    def choose(
        self, events: Batch, probabilities: Floats | None, sure: Sequence[bool]
    ) -> dict[int, Deferral]:
        """The events of a batch to defer, by row, the least sure first."""
        margins = _TIE_BREAK * self._rng.random(len(events))
        if probabilities is not None and probabilities.shape[1] > 1:
            second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
            margins += (first - second) / (first + second)
        margins[np.array(sure, dtype=bool)] = _SURE
        size = int(np.clip(DEFERRED_IN_WINDOW / max(self.share, _TIE_BREAK), *WINDOW))
        self._recent = np.concatenate([self._recent[-size:], margins])
        if not self.share:
            return {}
        rows = np.flatnonzero((margins <= np.quantile(self._recent, self.share)) & (margins < _SURE))
        return {
            row: Deferral(Event(events.ids[row], events.records[row]), float(margins[row]), self._wait)
            for row in rows[np.argsort(margins[rows])].tolist()
        }
