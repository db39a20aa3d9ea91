"""A batch: several events in columns, which is the form in which learners and models see them."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = dict[str, Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Arrays = Mapping[str, NDArray[Any]]

MAX_MAGNITUDE = 1e30
"""The largest number that a feature may be. A model's single-precision arithmetic overflows soon after."""
ROWS_AT_A_TIME = 4096


class LazyRecords(Sequence[Record]):
    """A sequence that builds each record only when it is asked for, since most of a file's never are."""

    def __init__(self, build: Callable[[int], Record], rows: Sequence[int]) -> None:
        self._build = build
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return LazyRecords(self._build, self._rows[index])
        return self._build(self._rows[index])


@dataclass(frozen=True, slots=True)
class Batch:
    """Several events, with their features in columns. Two batches of a stream may have different columns."""

    ids: Sequence[str]
    records: Sequence[Record]
    """The raw events, which the ledger keeps. A reader may build each one on demand."""
    names: tuple[str, ...]
    """The name of each column of `numbers`."""
    numbers: Floats
    """One row for each event and one column for each name. NaN is a missing value."""
    categories: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    texts: Sequence[str] | None = None
    images: Sequence[bytes] | None = None
    """Each event's image as a small file, which is empty if it has none."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def features(self) -> set[str]:
        """The names of the numbers and categories that some event has, and "text" and "image" likewise."""
        numbers = compress(self.names, np.count_nonzero(~np.isnan(self.numbers), axis=0).tolist())
        categories = (name for name, values in self.categories.items() if any(values))
        wholes = (kind for kind, items in (("text", self.texts), ("image", self.images)) if items is not None)
        return {*numbers, *categories, *wholes}

    def columns(self, names: tuple[str, ...]) -> Floats:
        """Like `aligned`, but a quoted number such as "55.5", which arrived as a category, counts too."""
        numbers = self.aligned(names)
        if self.categories and not self.categories.keys().isdisjoint(names):
            numbers = numbers.copy()
            for name, column in zip(names, numbers.T, strict=True):
                if name in self.categories:
                    np.copyto(column, list(map(_quoted, self.categories[name])), where=np.isnan(column))
        return numbers

    def aligned(self, names: tuple[str, ...]) -> Floats:
        """The numbers under these names, in this order, with NaN for a name that is absent."""
        if names == self.names:
            return self.numbers
        index = {name: column for column, name in enumerate(self.names)}
        present = [column for column, name in enumerate(names) if name in index]
        if len(present) == len(names):
            return self.numbers.take(np.array([index[name] for name in names], dtype=np.intp), axis=1)
        aligned = np.full((len(self), len(names)), np.nan)
        aligned[:, present] = self.numbers[:, [index[names[column]] for column in present]]
        return aligned

    def without(self, features: Collection[str]) -> "Batch":
        """The same events, less the numbers and categories with these names."""
        names = tuple(name for name in self.names if name not in features)
        categories = {name: values for name, values in self.categories.items() if name not in features}
        return replace(self, names=names, numbers=self.aligned(names), categories=categories)

    def span(self, start: int, stop: int) -> "Batch":
        """A view of consecutive rows."""
        return Batch(
            self.ids[start:stop],
            self.records[start:stop],
            self.names,
            self.numbers[start:stop],
            {name: values[start:stop] for name, values in self.categories.items()},
            None if self.texts is None else self.texts[start:stop],
            None if self.images is None else self.images[start:stop],
        )

    def take(self, rows: Sequence[int] | Ints) -> "Batch":
        """A copy of these rows, which keeps nothing else of this batch alive."""
        taken = self.pick(rows)
        return replace(taken, records=list(taken.records))

    def pick(self, rows: Sequence[int] | Ints) -> "Batch":
        """These rows. Unlike `take`, it leaves their records in this batch until they are wanted."""
        chosen: list[int] = np.asarray(rows, dtype=np.intp).tolist()
        return Batch(
            [self.ids[row] for row in chosen],
            LazyRecords(self.records.__getitem__, chosen),
            self.names,
            self.numbers[chosen],
            {name: [values[row] for row in chosen] for name, values in self.categories.items()},
            None if self.texts is None else [self.texts[row] for row in chosen],
            None if self.images is None else [self.images[row] for row in chosen],
        )


def _quoted(value: str | None) -> float:
    """The number that a category spells, or NaN."""
    try:
        number = float(value or "nan")
    except ValueError:
        return np.nan
    return number if abs(number) <= MAX_MAGNITUDE else np.nan


EMPTY = Batch([], [], (), np.empty((0, 0)))


def in_parts(events: Batch) -> Iterator[Batch]:
    """Cut a batch into consecutive parts, so that any number of events can be scored in bounded memory."""
    return (events.span(start, start + ROWS_AT_A_TIME) for start in range(0, len(events), ROWS_AT_A_TIME))


def join(batches: Sequence[Batch]) -> Batch:
    """The rows of all these batches, under the union of their columns."""
    parts = [batch for batch in batches if len(batch)]
    if len(parts) < 2:
        return parts[0] if parts else EMPTY
    names = tuple(dict.fromkeys(chain.from_iterable(dict.fromkeys(part.names for part in parts))))
    categorical = dict.fromkeys(name for part in parts for name in part.categories)
    has_text = any(part.texts is not None for part in parts)
    has_image = any(part.images is not None for part in parts)
    return Batch(
        list(chain.from_iterable(part.ids for part in parts)),
        _join_records([part.records for part in parts]),
        names,
        np.concatenate([part.aligned(names) for part in parts]),
        {
            name: list(chain.from_iterable(part.categories.get(name, [None] * len(part)) for part in parts))
            for name in categorical
        },
        list(chain.from_iterable(part.texts or [""] * len(part) for part in parts)) if has_text else None,
        list(chain.from_iterable(part.images or [b""] * len(part) for part in parts)) if has_image else None,
    )


def _join_records(parts: list[Sequence[Record]]) -> Sequence[Record]:
    if all(isinstance(part, list) for part in parts):
        return list(chain.from_iterable(parts))
    starts = [0, *accumulate(map(len, parts))]

    def build(row: int) -> Record:
        part = bisect_right(starts, row) - 1
        return parts[part][row - starts[part]]

    return LazyRecords(build, range(starts[-1]))
