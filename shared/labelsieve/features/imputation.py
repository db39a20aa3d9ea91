"""Multiple hot-deck imputation: filling an event's blanks with values from similar labelled events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints
from labelsieve.features.numbers import MIN_BLANKS

POOL, DONORS = 512, 16
"""How many labelled events are kept, and how many of the nearest lend their values to one event."""
GOLDEN_RATIO = (1 + 5**0.5) / 2
RARE_BLANK_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class HotDeckImputer:
    """Holds labelled events, the donors, for the fields that were almost never blank in training.

    A field that was often blank is not imputed, as the classifiers have learned what its blanks mean.
    """

    names: tuple[str, ...]
    numbers: Floats
    categories: Mapping[str, Sequence[str | None]]

    @classmethod
    def fit(cls, events: Batch, order: Ints) -> Self:
        """Pick donors that are spread evenly along `order`, which lists rows sorted by class."""
        few = min(max(MIN_BLANKS, RARE_BLANK_SHARE * len(events)), len(events) / 2)
        places = (np.arange(POOL) * GOLDEN_RATIO % 1 * len(order)).astype(np.intp)
        donors = events.pick(order[list(dict.fromkeys(places.tolist()))])
        blanks = np.isnan(events.numbers).sum(axis=0)
        names = tuple(name for name, count in zip(events.names, blanks, strict=True) if count < few)
        fields = [field for field, values in events.categories.items() if values.count(None) < few]
        return cls(names, donors.columns(names), {field: donors.categories[field] for field in fields})

    def rows_with_blanks(self, events: Batch) -> Ints:
        blank = np.isnan(events.columns(self.names))
        rows: Bools = (
            np.count_nonzero(blank, axis=1) > 0 if blank.any() else np.zeros(len(events), dtype=bool)
        )
        for field in self.categories:
            if None in (values := events.categories.get(field, [None] * len(events))):
                rows |= np.array([value is None for value in values])
        return np.flatnonzero(rows)

    def imputations(self, events: Batch) -> Iterator[Batch]:
        """Yield the events once for each of their nearest donors, whose values fill the blanks."""
        names = tuple(dict.fromkeys([*self.names, *events.names]))
        numbers, absent = events.columns(names), [None] * len(events)
        offered = np.pad(self.numbers, ((0, 0), (0, len(names) - len(self.names))), constant_values=np.nan)
        for donors in self._nearest(events).T:
            categories = {
                field: [
                    given[donor] if value is None else value
                    for donor, value in zip(
                        donors.tolist(), events.categories.get(field, absent), strict=True
                    )
                ]
                for field, given in self.categories.items()
            }
            filled = np.where(np.isnan(numbers), offered[donors], numbers)
            yield replace(events, names=names, numbers=filled, categories={**events.categories, **categories})

    def _nearest(self, events: Batch) -> Ints:
        """Each event's nearest donors, by the fields that it has.

        Numbers count by rank, so units do not matter.
        """
        distances = np.zeros((len(events), len(self.numbers)), dtype=np.float32)
        for theirs, ours in zip(self.numbers.T, events.columns(self.names).T, strict=True):
            ordered = np.sort(theirs)
            donors, own = (
                ordered.searchsorted(each).astype(np.float32) / len(ordered) for each in (theirs, ours)
            )
            distances += np.abs(own[:, None] - donors) * ~np.isnan(ours)[:, None]
        for field, given in self.categories.items():
            codes = {value: code for code, value in enumerate(given) if value is not None}
            own = np.array(
                [codes.get(value or "", -1) for value in events.categories.get(field, [None] * len(events))]
            )
            # An equal category counts a third, which is the mean difference between two numbers' ranks.
            distances -= (own[:, None] == [codes.get(value or "", -2) for value in given]) / np.float32(3)
        nearest: Ints = distances.argsort(axis=1, kind="stable")[:, :DONORS]
        return nearest

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        return {"names": self.names, "categories": self.categories}, {"donors": self.numbers}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(tuple(settings["names"]), arrays["donors"], settings["categories"])
