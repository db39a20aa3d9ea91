"""Picking the id, the text and the features out of raw records."""

from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from labelsieve.batch import Batch, Floats, Record, join
from labelsieve.errors import InputError
from labelsieve.messages import Event
from labelsieve.task import Input

MAX_FEATURES = 5000
MAX_RECORD_BYTES = 500_000
MAX_DEPTH = 20
MAX_MAGNITUDE = 1e30


def as_paths(paths: str | tuple[str, ...]) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths


def lookup(record: Mapping[str, Any], path: str) -> Any:
    """The value at a dotted path, or None. A key that itself holds dots is found too."""
    if path in record:
        return record[path]
    head, _, rest = path.partition(".")
    inner = record.get(head)
    return lookup(inner, rest) if rest and isinstance(inner, dict) else None


def fold(name: str) -> str:
    return " ".join(name.split()).casefold()


@lru_cache(maxsize=64)
def feature_names(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Keys without case or stray spaces, except where only those tell two of them apart."""
    folded = [fold(key) for key in keys]
    counts = Counter(folded)
    return tuple(name if counts[name] == 1 else key for key, name in zip(keys, folded, strict=True))


@lru_cache(maxsize=256)
def vector_names(path: str, length: int) -> tuple[str, ...]:
    return tuple(f"{path}[{index}]" for index in range(length))


@dataclass(slots=True)
class _Features:
    numbers: dict[str, float] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)
    text: str | None = None


class Fields:
    """Applies a task's [input] table. If it names no features, all fields but the reserved ones are used."""

    def __init__(self, spec: Input) -> None:
        self.spec = spec
        self.numeric = as_paths(spec.numeric)
        self.categorical = as_paths(spec.categorical)
        self.pass_through = as_paths(spec.pass_through)
        self.named = bool(spec.text or self.numeric or self.categorical)
        self.text = as_paths(spec.text) if self.named else ("text",)
        self.reserved = {spec.id, spec.label, "answers", *self.text, *self.pass_through}
        self.reserved.update(as_paths(spec.ignore))
        self.paths = {*self.reserved, *self.numeric, *self.categorical}

    def id_of(self, record: Record) -> str | None:
        found = lookup(record, self.spec.id)
        return None if found is None or found == "" else str(found)

    def passed_through(self, record: Record) -> Record | None:
        return {path: lookup(record, path) for path in self.pass_through} or None

    def batch(self, records: Sequence[Record], ids: Sequence[str]) -> Batch:
        """These records as a batch. One that cannot be used raises an InputError that names it."""
        batch, problems = self.sift(records, ids)
        for row, problem in problems.items():
            raise InputError(f"event {ids[row]!r}: {problem}")
        return batch

    def of_events(self, events: Sequence[Event]) -> Batch:
        """The usable ones among these events, as a batch."""
        return self.sift([event.data for event in events], [event.id for event in events])[0]

    def sift(self, records: Sequence[Record], ids: Sequence[str]) -> tuple[Batch, dict[int, str]]:
        """A batch of the usable records, and for each other row the reason."""
        if records and (uniform := self._uniform_numbers(records, ids)):
            return uniform, {}
        rows: dict[int, _Features] = {}
        problems: dict[int, str] = {}
        for row, record in enumerate(records):
            try:
                rows[row] = self._features(record)
            except InputError as error:
                problems[row] = str(error)
        return _assemble(list(rows.values()), [records[r] for r in rows], [ids[r] for r in rows]), problems

    def _uniform_numbers(self, records: Sequence[Record], ids: Sequence[str]) -> Batch | None:
        """The fast path: flat records of one shape that hold only numbers and vectors."""
        first = records[0]
        keys = self.numeric if self.named else tuple(key for key in first if key not in self.reserved)
        if not keys or self.categorical or (self.named and self.text) or (not self.named and "text" in first):
            return None
        if not self.named and any(record.keys() != first.keys() for record in records):
            return None
        vectors = [key for key in keys if isinstance(first.get(key), list)]
        scalars = [key for key in keys if key not in vectors]
        names = tuple(scalars) + sum((vector_names(key, len(first[key])) for key in vectors), ())
        if not 0 < len(names) <= MAX_FEATURES:
            return None
        try:
            blocks = [_block(records, lambda record: [record[key] for key in scalars])] if scalars else []
            blocks += [_block(records, lambda record, key=key: record[key]) for key in vectors]  # type: ignore[misc]
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        numbers = blocks[0] if len(blocks) == 1 else np.hstack(blocks)
        return Batch(ids, records, names, numbers) if np.abs(numbers).max() <= MAX_MAGNITUDE else None

    def _features(self, record: Record) -> _Features:
        found = _Features()
        texts = [str(text) for path in self.text if (text := lookup(record, path)) is not None]
        if texts:
            found.text = "\n".join(texts)
        for path in self.numeric:
            _add_numbers(found, path, lookup(record, path))
        for path in self.categorical:
            _add_categories(found, path, lookup(record, path))
        if not self.named:
            self._add_all(found, record, "", 0)
        count = len(found.numbers) + len(found.categories)
        if count > MAX_FEATURES:
            raise InputError(f"it has {count} features, and the limit is {MAX_FEATURES}")
        if not count and found.text is None:
            wanted = ", ".join(self.text + self.numeric + self.categorical)
            raise InputError(f"it has none of the fields {wanted}" if self.named else "it has no features")
        return found

    def _add_all(self, found: _Features, record: Record, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")
        for key, value in record.items():
            path = f"{prefix}{key}"
            if path in self.reserved:
                continue
            if isinstance(value, dict):
                self._add_all(found, value, f"{path}.", depth + 1)
            elif isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], str)):
                _add_categories(found, path, value)
            else:
                _add_numbers(found, path, value)


def _block(records: Sequence[Record], values_of: Callable[[Record], list[Any]]) -> Floats:
    # Unlike numpy, array refuses text and None, which need the slow path.
    flat = array("d")
    width = len(values_of(records[0]))
    for record in records:
        values = values_of(record)
        if len(values) != width:
            raise ValueError("ragged")
        flat.fromlist(values)
    return np.frombuffer(flat).reshape(len(records), width)


def _add_numbers(found: _Features, path: str, value: Any) -> None:
    if isinstance(value, list):
        if len(value) > MAX_FEATURES:
            raise InputError(f"{path} holds {len(value)} features, and the limit is {MAX_FEATURES}")
        found.numbers.update(
            zip(vector_names(path, len(value)), (_number(path, v) for v in value), strict=True)
        )
    else:
        found.numbers.update({} if value is None else {path: _number(path, value)})


def _number(path: str, value: Any) -> float:
    if value is None or value == "":
        return np.nan
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{path} should be a number, and is {str(value)[:40]!r}") from None
    if abs(number) > MAX_MAGNITUDE:
        raise InputError(f"{path} is {number}, and the limit is ±{MAX_MAGNITUDE}")
    return number


def _add_categories(found: _Features, path: str, value: Any) -> None:
    if isinstance(value, list):
        found.categories.update((f"{path}[{tag}]", "yes") for tag in value)
    elif value is not None and (category := str(value).strip()):
        found.categories[path] = category


def _assemble(rows: list[_Features], records: list[Record], ids: list[str]) -> Batch:
    if not rows:
        return join([])
    names = tuple(dict.fromkeys(name for row in rows for name in row.numbers))
    column = {name: index for index, name in enumerate(names)}
    numbers = np.full((len(rows), len(names)), np.nan)
    for index, row in enumerate(rows):
        if row.numbers:
            numbers[index, [column[name] for name in row.numbers]] = list(row.numbers.values())
    categorical = dict.fromkeys(name for row in rows for name in row.categories)
    return Batch(
        ids,
        records,
        names,
        numbers,
        {name: [row.categories.get(name) for row in rows] for name in categorical},
        [row.text or "" for row in rows] if any(row.text is not None for row in rows) else None,
    )
