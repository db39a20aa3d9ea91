"""One-hot encoding the common values of categorical fields."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features import EncoderNames
from labelsieve.features.field_encoder import FieldEncoder

MAX_VALUES_PER_FIELD = 128
MAX_VALUES = 512
FEW_VALUES = 16
"""In a field with more values than this, one that was seen only once is taken for an id."""


@dataclass(frozen=True)
class CategoryEncoder(FieldEncoder):
    """Gives each common value a column. Any other value is ignored."""

    values: tuple[tuple[str, str], ...]
    """The field and the value of each column."""

    @classmethod
    def fit(cls, events: Batch, names: EncoderNames) -> Self:
        return cls(_common_values(events))

    def encode(self, events: Batch) -> Floats:
        one_hot = np.zeros((len(events), len(self.values) + 1), dtype=np.float32)
        one_hot[np.arange(len(events))[:, None], self.codes(events)] = 1
        return one_hot[:, :-1]

    def codes(self, events: Batch) -> Ints:
        """For each event and categorical field, its place in `values`, or -1."""
        codes = np.full((len(events), len(self._places)), -1)
        for column, (field, places) in enumerate(self._places.items()):
            if field in events.categories:
                codes[:, column] = list(map(places.get, events.categories[field], repeat(-1)))
        return codes

    @cached_property
    def _places(self) -> dict[str, dict[str | None, int]]:
        places: dict[str, dict[str | None, int]] = {}
        for place, (field, value) in enumerate(self.values):
            places.setdefault(field, {})[value] = place
        return places

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        return {"values": self.values}, {}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(tuple((field, value) for field, value in settings["values"]))


def _common_values(events: Batch) -> tuple[tuple[str, str], ...]:
    common: list[tuple[int, str, str]] = []
    for field, values in events.categories.items():
        counts = Counter(value for value in values if value)
        least = 2 if len(counts) > FEW_VALUES else 1
        ranked = sorted((-count, field, value) for value, count in counts.items() if count >= least)
        common += [entry for entry in ranked[:MAX_VALUES_PER_FIELD] if -entry[0] < len(events)]
    return tuple(sorted((field, value) for _, field, value in sorted(common)[:MAX_VALUES]))
