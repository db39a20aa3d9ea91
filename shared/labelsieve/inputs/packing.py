"""The fast way to read records: most of a stream's have one layout, whose numbers are packed in one call."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import nan
from operator import itemgetter
from typing import Any

import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Bools, Floats, Record
from labelsieve.inputs.values import lookup, vector_names

# Unlike numpy, struct refuses text, None and a vector of another length.
_MISFIT = (KeyError, TypeError, OverflowError, struct.error)


@dataclass(frozen=True, slots=True)
class RecordLayout:
    """Where a record keeps its features."""

    scalars: tuple[str, ...]
    vectors: dict[str, int]
    """The length of each."""
    categorical: tuple[str, ...]
    others: tuple[str, ...] | None
    """Where all fields are features, the reserved keys. A record that fits has these and no more."""

    @property
    def width(self) -> int:
        return len(self.scalars) + sum(self.vectors.values())

    def columns(self, names: Mapping[str, str]) -> tuple[str, ...]:
        """The name of each number, given the feature's name for each path."""
        vectors = (vector_names(names[path], length) for path, length in self.vectors.items())
        return (*(names[path] for path in self.scalars), *chain.from_iterable(vectors))

    def read(self, records: Sequence[Record], rows: Sequence[int]) -> tuple[list[int], Floats]:
        """The rows that have this layout and sound numbers, and those numbers."""
        fitting = self._with_these_keys(records, rows)
        pack, pack_with_gaps = self._packer(), self._pack_with_gaps
        kept, packed = [], []
        for row in fitting:
            try:
                packed.append(pack(records[row]))
            except _MISFIT:
                try:
                    packed.append(pack_with_gaps(records[row]))
                except _MISFIT:
                    continue
            kept.append(row)
        numbers = np.frombuffer(bytearray().join(packed)).reshape(len(kept), self.width)
        if not kept or (sound := sound_rows(numbers)).all():
            return kept, numbers
        return np.array(kept)[sound].tolist(), numbers[sound]

    def _with_these_keys(self, records: Sequence[Record], rows: Sequence[int]) -> Sequence[int]:
        if self.others is None:
            for path in self.categorical:
                rows = [row for row in rows if not isinstance(lookup(records[row], path), list)]
            return rows
        size = len(self.scalars) + len(self.vectors) + len(self.categorical) + len(self.others)
        rows = [row for row in rows if len(records[row]) == size]
        for key in self.others:
            rows = [row for row in rows if key in records[row]]
        for key in self.categorical:
            rows = [row for row in rows if isinstance(records[row].get(key, nan), str | None)]
        return rows

    def _packer(self) -> Callable[[Record], bytes]:
        """Packs a record with no gaps. A function made for the layout saves a loop for each record."""
        parts = [_vector_packer(path, length) for path, length in self.vectors.items()]
        if self.scalars:
            parts.insert(0, _scalar_packer(self.scalars))
        return parts[0] if len(parts) == 1 else lambda record: b"".join([part(record) for part in parts])

    def _pack_with_gaps(self, record: Record) -> bytes:
        get: Callable[[Record, str], Any] = lookup if self.others is None else dict.__getitem__
        values = [get(record, path) for path in self.scalars]
        for path, length in self.vectors.items():
            vector = get(record, path)
            if not isinstance(vector, list) or len(vector) != length:
                raise TypeError
            values += vector
        return struct.pack(f"{len(values)}d", *[nan if value is None else value for value in values])


def sound_rows(numbers: Floats) -> Bools:
    """Those with some number, and none that is too large."""
    if numbers.max() <= MAX_MAGNITUDE and numbers.min() >= -MAX_MAGNITUDE:
        return np.ones(len(numbers), dtype=bool)
    return np.asarray(np.fmax.reduce(np.abs(numbers), axis=1) <= MAX_MAGNITUDE)


def _scalar_packer(paths: tuple[str, ...]) -> Callable[[Record], bytes]:
    pack, get = struct.Struct(f"{len(paths)}d").pack, itemgetter(*paths)
    return (lambda record: pack(*get(record))) if len(paths) > 1 else lambda record: pack(get(record))


def _vector_packer(path: str, length: int) -> Callable[[Record], bytes]:
    pack = struct.Struct(f"{length}d").pack
    return lambda record: pack(*record[path])
