"""The columns of a table: its scaled numbers, followed by its categories one-hot."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats
from labelsieve.features import EncoderNames
from labelsieve.features.categories import CategoryEncoder
from labelsieve.features.numbers import NumberEncoder

Column = tuple[str, str | None]


@dataclass(frozen=True)
class Columns:
    """The encoders whose every column has a meaning of its own, so that a model can weigh each one."""

    numbers: NumberEncoder
    categories: CategoryEncoder

    @classmethod
    def fit(cls, events: Batch) -> Self:
        return cls(NumberEncoder.fit(events, EncoderNames()), CategoryEncoder.fit(events, EncoderNames()))

    @property
    def keys(self) -> list[Column]:
        names, gaps = self.numbers.names, self.numbers.gaps
        return [*((name, None) for name in names), *((name, "") for name in gaps), *self.categories.values]

    def encode(self, events: Batch) -> Floats:
        numbers = self.numbers.encode(events)
        return np.hstack([numbers, self.categories.encode(events)]) if self.categories.values else numbers

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.numbers.dump()
        return settings | self.categories.dump()[0], arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(NumberEncoder.load(settings, arrays), CategoryEncoder.load(settings, arrays))
