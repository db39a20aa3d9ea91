"""Reading many records that have the same fields at once, which is many times faster than one by one.

A typical record gives a msgspec type. msgspec checks each record against that type in C, either from a dict
or straight from JSON, and `struct` packs its numbers in one call. Any record that does not fit is left to
`extraction`, which defines the right result.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import chain, compress
from math import nan
from operator import attrgetter
from types import GenericAlias, NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Batch, Bools, Record
from labelsieve.core.errors import InputError
from labelsieve.core.values import as_text, fold
from labelsieve.inputs.extraction import Part, text_column, time_features
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.records import (
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_PREFIX_CHARS,
    feature_names,
    lookup,
    vector_names,
)

Keys = tuple[str, ...]
"""The keys that lead from a record through its nested objects to one value."""

_LAYOUTS_TRIED, _ROWS_SAMPLED = 4, 5
_MAX_OBJECTS, _MAX_MEMBERS = 200, 2 * MAX_FEATURES
_ROWS_AT_A_TIME = 32
"""So few that their numbers are packed and freed while they are still in the processor's cache."""
_NUMBER, _SCALAR = float | bool | None, str | int | float | bool | None
_WORDS: Any = _SCALAR | GenericAlias(list, _SCALAR)
_UNUSED_DEPTH = 3
_UNUSED: Any = reduce(
    lambda inner, _: _SCALAR | GenericAlias(list, inner) | GenericAlias(dict, (str, inner)),
    range(_UNUSED_DEPTH),
    _SCALAR,
)
"""A value in JSON that is no feature. Bounding its depth spares a check that the record is not too deep."""


class _Member(NamedTuple):
    type: Any
    """The type of one value of a record, or `dict` for an object whose own members are listed too."""
    required: bool = False


class _Layout:
    """Where one record holds its features, and the type of each value. Raises ValueError if it cannot say."""

    def __init__(self, record: Record, fields: Fields, *, from_json: bool) -> None:
        self._fields, self._unused = fields, _Member(_UNUSED if from_json else Any)
        # From JSON a further key could make the record an envelope, and with no named features it is one.
        self._closed = from_json or not fields.named
        self._members: dict[Keys, _Member] = {}
        self._scalars: dict[Keys, str] = {}
        self._vectors: dict[Keys, tuple[str, ...]] = {}
        self._categories: list[tuple[str, Keys]] = []
        self._objects = 0
        self._list_members(record, ())
        if not fields.named:
            self._add_every_field(record, (), "")
        for path in fields.numeric:
            self._add_number(self._find(path, record), path, lookup(record, path))
        for path in fields.categorical:
            self._categories.append((path, self._set(self._find(path, record), _SCALAR)))
        self._texts, self._times, self._ids = (
            {path: self._set(self._find(path, record), _WORDS) for path in paths}
            for paths in (fields.text, fields.time, [fields.spec.id] * from_json)
        )
        self._names = (*self._scalars.values(), *chain.from_iterable(self._vectors.values()))
        features = [*self._names, *(name for name, _ in self._categories)]
        if fields.image or len(features) + len(fields.time_names) > MAX_FEATURES:
            raise ValueError("images and overlong records are read one by one")
        if len(set(features)) < len(features):
            raise ValueError("two values have one name")
        members, vectors = tuple(self._members.items()), tuple(self._vectors)
        self.row_type = _row_type(members, tuple(self._scalars), vectors, len(self._names), self._closed)

    def read(self, rows: Iterable[Sequence[Any]]) -> tuple[Batch, Bools]:
        """A batch of these groups of checked rows, and which of them are usable.

        It has no records, and an id is empty unless the row came from JSON and has one.
        """
        fields, row_type, packed, count = self._fields, self.row_type, [], 0
        wanted = (self._texts.values(), self._times.values(), self._ids.values())
        columns: dict[Keys, list[Any]] = {k: [] for k in chain(*wanted, (k for _, k in self._categories))}
        getters = [(column, row_type.getter(keys)) for keys, column in columns.items()]
        for group in rows:
            count += len(group)
            packed.append(row_type.pack(group))
            for column, get in getters:
                column += map(get, group)
        numbers = np.frombuffer(bytearray().join(packed)).reshape(count, len(self._names))
        usable = np.ones(count, dtype=bool)
        if fields.time:
            times = np.full((count, len(fields.time_names)), nan)
            for row, record in enumerate(_records_of(self._times, columns)):
                try:
                    found = time_features(record, fields)
                    times[row] = [found.get(name, nan) for name in fields.time_names]
                except InputError:
                    usable[row] = False
            numbers = np.hstack([numbers, times])
        categories = {name: _converted(fields.category, columns[keys]) for name, keys in self._categories}
        texts: list[Any] = next((columns[keys] for keys in self._texts.values()), [None] * count)
        if len(self._texts) > 1 or not _is_text(texts):
            texts = list(map(fields.text_of, _records_of(self._texts, columns)))
        # A record with no feature, or with too large a number, must be rejected with its reason.
        if not (numbers.size and numbers.max() <= MAX_MAGNITUDE and numbers.min() >= -MAX_MAGNITUDE):
            largest = np.fmax.reduce(np.abs(numbers), axis=1, initial=-1)
            usable &= largest <= MAX_MAGNITUDE
            for row in np.flatnonzero(largest < 0).tolist() if None in texts else ():
                usable[row] &= texts[row] is not None or any(column[row] for column in categories.values())
        ids: list[Any] = next(
            (list(map(as_text, columns[keys])) for keys in self._ids.values()), [""] * count
        )
        categories = {name: column for name, column in categories.items() if any(column)}
        return Batch(
            ids, [], self._names + fields.time_names, numbers, categories, text_column(texts)
        ), usable

    def _list_members(self, record: Record, keys: Keys) -> None:
        self._objects += 1
        is_large = self._objects > _MAX_OBJECTS or len(self._members) + len(record) > _MAX_MEMBERS
        if len(keys) >= MAX_DEPTH - _UNUSED_DEPTH or (is_large and self._closed):
            raise ValueError("it may be too deep, or its type would take long to make")
        if keys:
            self._set(keys, dict, required=True)
        self._members |= {(*keys, key): self._unused for key in record if self._closed}

    def _add_every_field(self, record: Record, keys: Keys, prefix: str) -> None:
        """For a task that names no features. Only a string is a category."""
        fields = self._fields
        for (key, value), own_name in zip(record.items(), feature_names(tuple(record)), strict=True):
            at, name = (*keys, key), prefix + own_name
            if fields.is_reserved(prefix + key) or fields.is_dropped(name):
                continue
            if isinstance(value, dict) and len(name) <= MAX_PREFIX_CHARS:
                self._list_members(value, at)
                self._add_every_field(value, at, f"{name}.")
            elif isinstance(value, str | None):
                self._categories.append((name, self._set(at, str | None)))
            else:
                self._add_number(at, name, value)
        # Keys that differ only in case keep their own names only while a record has them all.
        if len(set(map(fold, record))) < len(record):
            self._members |= {(*keys, key): _Member(self._members[*keys, key].type, True) for key in record}

    def _add_number(self, keys: Keys, name: str, value: Any) -> None:
        if isinstance(value, list) and 0 < len(value) <= MAX_FEATURES and len(name) <= MAX_PREFIX_CHARS:
            self._set(keys, GenericAlias(tuple, (_NUMBER,) * len(value)), required=True)
            self._vectors[keys] = vector_names(name, len(value))
        else:
            self._scalars[self._set(keys, _NUMBER)] = name

    def _find(self, path: str, record: Record, keys: Keys = ()) -> Keys:
        """Where `lookup` finds this path in every record that has no other keys than this one."""
        outer = [path[:end] for end, letter in enumerate(path) if letter == "." and path[:end] in record]
        if not outer:
            return (*keys, path)
        if len(outer) > 1 or path in record or not isinstance(inner := record[outer[0]], dict):
            raise ValueError("the path could lead to several places")
        if self._members.get(at := (*keys, outer[0]), self._unused).type is not dict:
            self._list_members(inner, at)
        return self._find(path[len(outer[0]) + 1 :], inner, at)

    def _set(self, keys: Keys, kind: Any, *, required: bool = False) -> Keys:
        if (held := self._members.get(keys, self._unused)).type is not self._unused.type:
            raise ValueError("one value has two roles")
        self._members[keys] = _Member(kind, required or held.required)
        return keys


class _RowType:
    """A msgspec type for the records of one layout, and the packing of their numbers."""

    def __init__(
        self,
        members: tuple[tuple[Keys, _Member], ...],
        scalars: tuple[Keys, ...],
        vectors: tuple[Keys, ...],
        width: int,
        closed: bool,
    ) -> None:
        """A `closed` type refuses any further key. msgspec takes no key with a quote or a control in it."""
        self._attributes = {keys: f"field{number}" for number, (keys, _) in enumerate(members)}

        def type_of(outer: Keys) -> Any:
            own = [(self._attributes[keys], keys, member) for keys, member in members if keys[:-1] == outer]
            fields: list[Any] = [
                (name, type_of(keys) if kind is dict else kind, *[None] * (not required))
                for name, keys, (kind, required) in own
            ]
            rename = {name: keys[-1] for name, keys, _ in own}
            return msgspec.defstruct(
                "Row", fields, rename=rename, forbid_unknown_fields=closed, kw_only=True, gc=False
            )

        self.convert = partial(msgspec.convert, type=(row := type_of(())))
        self.decode = msgspec.json.Decoder(row).decode
        parts = list(map(self.getter, vectors))
        if scalars:
            get = self.getter(*scalars)
            parts.insert(0, get if len(scalars) > 1 else lambda row: (get(row),))
        self._numbers = parts[0] if len(parts) == 1 else lambda row: chain(*[part(row) for part in parts])
        self._pack = struct.Struct(f"{width}d").pack if width else None

    def getter(self, *places: Keys) -> Callable[[Any], Any]:
        steps = ([self._attributes[keys[: depth + 1]] for depth in range(len(keys))] for keys in places)
        return attrgetter(*map(".".join, steps))

    def pack(self, rows: Sequence[Any]) -> bytes:
        if (pack := self._pack) is None:
            return b""
        try:
            return b"".join([pack(*numbers) for numbers in map(self._numbers, rows)])
        except struct.error:
            return b"".join([pack(*[nan if n is None else n for n in self._numbers(row)]) for row in rows])


_row_type = lru_cache(maxsize=32)(_RowType)


def sample_of(items: Sequence[Any], start: int = 0) -> Sequence[Any]:
    """A few evenly spaced items, among which to look for a typical one."""
    return items[start :: len(items) // _ROWS_SAMPLED + 1]


def read_json(
    fields: Fields,
    values: Sequence[bytes],
    sample: list[Record],
    records: Sequence[Record],
    default_id: Callable[[int], str],
) -> Batch | None:
    """A batch straight from these JSON objects, or None unless all are usable and like the `sample` of them.

    `records` builds any of them in full, for the few that are wanted.
    """
    try:
        layout = _Layout(_most_typical(sample), fields, from_json=True)
        groups = (values[at : at + _ROWS_AT_A_TIME] for at in range(0, len(values), _ROWS_AT_A_TIME))
        batch, usable = layout.read(list(map(layout.row_type.decode, group)) for group in groups)
    except ValueError:
        return None
    ids = batch.ids if all(batch.ids) else [own or default_id(row) for row, own in enumerate(batch.ids)]
    return replace(batch, ids=ids, records=records) if usable.all() else None


def read_alike(records: Sequence[Record], ids: Sequence[str], fields: Fields) -> tuple[list[Part], list[int]]:
    """A batch for each of the commonest layouts among some records, and the rows that fit none of them."""
    parts, pending, read = [], list(range(len(records))), records
    if fields.named and any("." in path for path in fields.feature_paths):
        read = [{path: lookup(record, path) for path in fields.feature_paths} for record in records]
    for attempt in range(_LAYOUTS_TRIED):
        sample = [read[row] for row in sample_of(pending, attempt)]
        if sample and (part := _read_like(_most_typical(sample), read, pending, fields)):
            rows, batch = part
            parts.append(
                (rows, replace(batch, ids=[ids[r] for r in rows], records=[records[r] for r in rows]))
            )
            pending = [] if len(rows) == len(pending) else sorted(set(pending).difference(rows))
    return parts, pending


def _read_like(typical: Record, records: Sequence[Record], pending: list[int], fields: Fields) -> Part | None:
    """Those of the `pending` rows that are usable and have the layout of the `typical` record."""
    try:
        layout = _Layout(typical, fields, from_json=False)
    except ValueError:
        return None
    checked, convert = {}, layout.row_type.convert
    for row in pending:
        with suppress(msgspec.ValidationError):
            checked[row] = convert(records[row])
    batch, usable = layout.read([list(checked.values())])
    if not usable.all():
        batch, _ = layout.read([list(compress(checked.values(), usable))])
    return (list(compress(checked, usable)), batch) if len(batch) else None


def _most_typical(sample: list[Record]) -> Record:
    """The record whose values have the commonest types, and then the fewest nulls."""
    kinds = list(map(_types_in, sample))
    best = max(kinds, key=lambda kind: (kinds.count(kind), -kind.count(NoneType)))
    return sample[kinds.index(best)]


def _types_in(record: Record, depth: int = 0) -> list[type]:
    inner = [value for value in record.values() if type(value) is dict and depth < MAX_DEPTH]
    return [*map(type, record.values()), *chain.from_iterable(_types_in(each, depth + 1) for each in inner)]


def _records_of(places: dict[str, Keys], columns: dict[Keys, list[Any]]) -> Iterable[Record]:
    """For each row, a record of only the values at these paths."""
    rows = zip(*map(columns.__getitem__, places.values()), strict=True)
    return (dict(zip(places, row, strict=True)) for row in rows)


def _is_text(values: list[Any]) -> bool:
    return {str, NoneType}.issuperset(map(type, values))


def _converted(convert: Callable[[Any], str | None], values: list[Any]) -> list[str | None]:
    """Convert each distinct string once. Other values are not told apart by a set, which takes 1 for True."""
    if _is_text(values):
        convert = {value: convert(value) for value in set(values)}.__getitem__
    return list(map(convert, values))
