"""Reading many records that have the same fields at once, which is many times faster than one by one.

A typical record gives a msgspec type. msgspec checks each record against that type in C, either from a dict
or straight from JSON, and `struct` packs its numbers in one call. Any record that does not fit is left to
`extraction`, which defines the right result.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from math import nan
from operator import attrgetter
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Batch, Bools, Floats, Record
from labelsieve.core.errors import InputError
from labelsieve.core.values import as_text
from labelsieve.inputs.extraction import Part, text_column, time_features
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.records import MAX_FEATURES, MAX_PREFIX_CHARS, feature_names, lookup, vector_names

_LAYOUTS_TRIED, _ROWS_SAMPLED = 4, 5
_ROWS_AT_A_TIME = 32
"""So few that their numbers are packed and freed while they are still in the processor's cache."""
_NUMBER, _SCALAR = float | bool | None, str | int | float | bool | None


class _Layout:
    """The keys under which one record holds its numbers and its categories, and the type of each."""

    def __init__(self, record: Record, fields: Fields) -> None:
        if fields.named:
            numeric = {path: lookup(record, path) for path in fields.numeric}
            self.categorical = {path: path for path in fields.categorical}
            """The name of the feature under each key that holds a category."""
            names = {path: path for path in numeric}
        else:
            names = dict(zip(record, feature_names(tuple(record)), strict=True))
            features = {key: value for key, value in record.items() if not fields.is_reserved(key)}
            self.categorical = {key: names[key] for key, v in features.items() if isinstance(v, str | None)}
            numeric = {key: value for key, value in features.items() if key not in self.categorical}
        vectors = {
            key: len(value)
            for key, value in numeric.items()
            if isinstance(value, list) and value and len(key) <= MAX_PREFIX_CHARS
        }
        scalars = tuple(key for key in numeric if key not in vectors)
        self.numeric = scalars, tuple(vectors.items())
        self.width = len(scalars) + sum(vectors.values())
        self.is_small = self.width + len(self.categorical) <= MAX_FEATURES
        in_vectors = (vector_names(names[key], length) for key, length in vectors.items() if self.is_small)
        self.number_names = (*map(names.__getitem__, scalars), *chain.from_iterable(in_vectors))
        # Where the task names no features, only a string is a category.
        self.category_types = dict.fromkeys(self.categorical, _SCALAR if fields.named else str | None)

    def categories(self, values_at: Callable[[str], Iterable[Any]], fields: Fields) -> dict[str, list[Any]]:
        """A batch's categories, given the raw values under each key. A column with no value is left out."""
        columns = {name: list(map(fields.category, values_at(key))) for key, name in self.categorical.items()}
        return {name: column for name, column in columns.items() if any(column)}


class _RowType:
    """A msgspec type for the records of one layout, and the packing of their numbers."""

    def __init__(
        self,
        numeric: tuple[tuple[str, ...], tuple[tuple[str, int], ...]],
        others: tuple[Any, ...],
        closed: bool,
    ) -> None:
        """`others` are the remaining keys with their types. A `closed` type refuses any further key."""
        scalars, vectors = numeric
        optional = dict(others) | dict.fromkeys(scalars, _NUMBER)
        required = {key: GenericAlias(tuple, (_NUMBER,) * length) for key, length in vectors}
        self.attributes = {key: f"field{number}" for number, key in enumerate(optional | required)}
        members: list[Any] = [(self.attributes[key], kind) for key, kind in required.items()]
        members += [
            (self.attributes[key], kind, None) for key, kind in optional.items() if key not in required
        ]
        keys = {attribute: key for key, attribute in self.attributes.items()}
        self.type = msgspec.defstruct("Row", members, rename=keys, forbid_unknown_fields=closed, gc=False)
        self.decode = msgspec.json.Decoder(self.type).decode
        parts: list[Callable[[Any], Any]] = [attrgetter(self.attributes[key]) for key in required]
        if scalars:
            get = attrgetter(*map(self.attributes.__getitem__, scalars))
            parts.insert(0, get if len(scalars) > 1 else lambda row: (get(row),))
        self._numbers = parts[0] if len(parts) == 1 else lambda row: chain(*[part(row) for part in parts])
        self._pack = struct.Struct(f"{len(scalars) + sum(length for _, length in vectors)}d").pack

    def pack(self, rows: Sequence[Any]) -> bytes:
        pack, numbers_of = self._pack, self._numbers
        try:
            return b"".join([pack(*numbers) for numbers in map(numbers_of, rows)])
        except struct.error:
            return b"".join([pack(*[nan if n is None else n for n in numbers_of(row)]) for row in rows])


_row_type = lru_cache(maxsize=32)(_RowType)


def read_flat(
    fields: Fields,
    values: Sequence[bytes],
    first: Record,
    records: Sequence[Record],
    default_id: Callable[[int], str],
) -> Batch | None:
    """A batch straight from these JSON objects, or None unless all are usable, flat and like the `first`.

    `records` builds any of them in full, for the few that are wanted.
    """
    layout, id_key = _Layout(first, fields), fields.spec.id
    words = (*layout.categorical, *fields.text, id_key)
    used = (*layout.numeric[0], *dict(layout.numeric[1]), *words)
    if (
        not layout.is_small
        or len(set(used)) < len(used)
        or len(fields.text) > 1
        or fields.time
        or fields.image
    ):
        return None
    others = dict.fromkeys((*first, id_key), _SCALAR) | layout.category_types
    columns: dict[str, list[Any]] = {key: [] for key in words}
    packed = []
    try:
        row_type = _row_type(
            layout.numeric, (*(others | dict.fromkeys(fields.text, str | None)).items(),), True
        )
        for start in range(0, len(values), _ROWS_AT_A_TIME):
            rows = list(map(row_type.decode, values[start : start + _ROWS_AT_A_TIME]))
            packed.append(row_type.pack(rows))
            for key, column in columns.items():
                column += map(attrgetter(row_type.attributes[key]), rows)
    except ValueError:
        return None
    numbers = np.frombuffer(bytearray().join(packed)).reshape(len(values), layout.width)
    texts = columns[fields.text[0]] if fields.text else [None]
    # A record with no feature, or with too large a number, must be rejected with its reason.
    if not (_usable_rows(numbers).all() if layout.width else None not in texts):
        return None
    ids = [own or default_id(row) for row, own in enumerate(map(as_text, columns[id_key]))]
    categories = layout.categories(columns.__getitem__, fields)
    return Batch(ids, records, layout.number_names, numbers, categories, text_column(texts))


def read_alike(records: Sequence[Record], ids: Sequence[str], fields: Fields) -> tuple[list[Part], list[int]]:
    """A batch for each of the commonest layouts among some records, and the rows that fit none of them."""
    parts, pending = [], list(range(len(records)))
    for attempt in range(_LAYOUTS_TRIED):
        sample = [records[row] for row in pending[attempt :: len(pending) // _ROWS_SAMPLED + 1]]
        if sample and (part := _read_like(_most_typical(sample), records, pending, ids, fields)):
            parts.append(part)
            pending = [] if len(part[0]) == len(pending) else sorted(set(pending).difference(part[0]))
    return parts, pending


def _read_like(
    typical: Record, records: Sequence[Record], pending: list[int], ids: Sequence[str], fields: Fields
) -> Part | None:
    """Those of the `pending` rows that are usable and have the layout of the `typical` record."""
    layout, rows, packed, times = _Layout(typical, fields), [], [], []
    others = ({} if fields.named else dict.fromkeys(typical, Any)) | layout.category_types
    if not (layout.width and layout.is_small) or fields.image:
        return None
    try:
        row_type = _row_type(layout.numeric, tuple(others.items()), not fields.named)
    except ValueError:  # msgspec takes no key with a quote or a control character in it.
        return None
    nested = fields.named and any("." in path for path in row_type.attributes)
    for row in pending:
        record = (
            {path: lookup(records[row], path) for path in row_type.attributes} if nested else records[row]
        )
        try:
            checked = msgspec.convert(record, row_type.type)
            if fields.time:
                found = time_features(records[row], fields)
                times.append([found.get(name, nan) for name in fields.time_names])
        except (msgspec.ValidationError, InputError):
            continue
        packed.append(row_type.pack([checked]))
        rows.append(row)
    numbers = np.frombuffer(bytearray().join(packed)).reshape(len(rows), layout.width)
    if not rows or not (usable := _usable_rows(numbers)).any():
        return None
    numbers = np.hstack([numbers, times]) if fields.time else numbers
    if not usable.all():
        rows, numbers = np.array(rows)[usable].tolist(), numbers[usable]
    alike = [records[row] for row in rows]
    categories = layout.categories(lambda key: (lookup(record, key) for record in alike), fields)
    has_text = fields.text if fields.named else "text" in typical
    texts = text_column(list(map(fields.text_of, alike))) if has_text else None
    names = layout.number_names + fields.time_names
    return rows, Batch([ids[row] for row in rows], alike, names, numbers, categories, texts)


def _most_typical(sample: list[Record]) -> Record:
    """The record whose values have the commonest types, and then the fewest nulls."""
    kinds = [tuple(map(type, record.values())) for record in sample]
    best = max(kinds, key=lambda kind: (kinds.count(kind), -kind.count(type(None))))
    return sample[kinds.index(best)]


def _usable_rows(numbers: Floats) -> Bools:
    """For each row, whether it has at least one number, and none that is too large."""
    if numbers.max() <= MAX_MAGNITUDE and numbers.min() >= -MAX_MAGNITUDE:
        return np.ones(len(numbers), dtype=bool)
    return np.asarray(np.fmax.reduce(np.abs(numbers), axis=1) <= MAX_MAGNITUDE)
