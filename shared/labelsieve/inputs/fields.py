"""Picking the id, the text and the features out of raw records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from labelsieve.batch import Batch, Record, join
from labelsieve.errors import InputError, TaskError
from labelsieve.inputs.shapes import Shape
from labelsieve.inputs.values import (
    MAX_BATCH_CELLS,
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_MAGNITUDE,
    MAX_PREFIX_CHARS,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    as_text,
    feature_names,
    fold,
    lookup,
    vector_names,
)
from labelsieve.messages import Event
from labelsieve.task import Input

__all__ = [
    "MAX_DEPTH",
    "MAX_FEATURES",
    "MAX_MAGNITUDE",
    "MAX_RECORD_BYTES",
    "Fields",
    "as_paths",
    "lookup",
    "vector_names",
]

_SHAPES_TRIED = 4
_ROWS_SAMPLED = 5


def as_paths(paths: str | tuple[str, ...]) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else tuple(dict.fromkeys(paths))


@dataclass(slots=True)
class _Features:
    numbers: dict[str, float] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)
    text: str | None = None

    def __len__(self) -> int:
        return len(self.numbers) + len(self.categories)


class Fields:
    """Applies a task's [input] table. If it names no features, all fields but the reserved ones are used."""

    def __init__(self, spec: Input) -> None:
        self.spec = spec
        self.numeric = as_paths(spec.numeric)
        self.categorical = as_paths(spec.categorical)
        self.pass_through = as_paths(spec.pass_through)
        self.named = bool(spec.text or self.numeric or self.categorical)
        self.text = as_paths(spec.text) if self.named else ("text",)
        hidden = {spec.id, spec.label, "answers", *self.pass_through, *as_paths(spec.ignore)}
        self._hidden = {fold(path) for path in hidden}
        self.reserved = {*hidden, *self.text}
        self.paths = {*self.reserved, *self.numeric, *self.categorical}
        for path in {spec.label, "answers"}.intersection(self.text + self.numeric + self.categorical):
            raise TaskError(f"[input]: {path!r} holds labels, so it cannot also be a feature")

    def is_reserved(self, path: str) -> bool:
        return path in self.reserved or fold(path) in self._hidden

    def id_of(self, record: Record) -> str | None:
        return as_text(lookup(record, self.spec.id))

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
        """A batch of the usable records, in order, and for each other row the reason."""
        records = records if isinstance(records, list) else list(records)
        parts, pending = self._read_common_shapes(records, ids)
        found: dict[int, _Features] = {}
        problems: dict[int, str] = {}
        for row in pending:
            try:
                found[row] = self._features(records[row])
            except InputError as error:
                problems[row] = str(error)
        if found or len(parts) > 1:
            problems.update(_drop_rare_columns(parts, found))
        if found:
            rows = list(found)
            parts.append((rows, _assemble(found, [records[r] for r in rows], [ids[r] for r in rows])))
        batch = join([part for _, part in parts])
        if len(parts) > 1:
            batch = batch.take(np.argsort(np.concatenate([rows for rows, _ in parts])))
        return batch, dict(sorted(problems.items()))

    def _read_common_shapes(
        self, records: Sequence[Record], ids: Sequence[str]
    ) -> tuple[list[tuple[list[int], Batch]], Sequence[int]]:
        """Batches of the rows that share a shape, and the rows that are left."""
        parts = []
        pending: Sequence[int] = range(len(records))
        for attempt in range(_SHAPES_TRIED):
            sample = [records[row] for row in pending[attempt :: len(pending) // _ROWS_SAMPLED + 1]]
            if not sample:
                break
            shape, names = self._shape(_most_typical(sample))
            if not 0 < shape.width <= MAX_FEATURES - len(shape.categorical):
                continue
            rows, numbers = shape.read(records, pending)
            if not rows:
                continue
            kept = [records[row] for row in rows]
            columns = [names[path] for path in shape.scalars]
            columns += chain.from_iterable(vector_names(names[p], n) for p, n in shape.vectors.items())
            words = {names[p]: [as_text(lookup(record, p)) for record in kept] for p in shape.categorical}
            batch = Batch([ids[row] for row in rows], kept, tuple(columns), numbers, _filled(words))
            if self.text if shape.others is None else "text" in shape.others:
                batch = replace(batch, texts=_texts([self._text(record) for record in kept]))
            parts.append((rows, batch))
            pending = [] if len(rows) == len(pending) else sorted(set(pending).difference(rows))
        return parts, pending

    def _shape(self, record: Record) -> tuple[Shape, dict[str, str]]:
        """This record's shape, and the feature's name for each of its paths."""
        if self.named:
            values = {path: lookup(record, path) for path in self.numeric}
            categorical, others = self.categorical, None
            names = {path: path for path in self.numeric + categorical}
        else:
            names = dict(zip(record, feature_names(tuple(record)), strict=True))
            others = tuple(key for key in record if key in self.reserved or names[key] in self._hidden)
            features = {key: value for key, value in record.items() if key not in others}
            categorical = tuple(key for key, value in features.items() if isinstance(value, str | None))
            values = {key: value for key, value in features.items() if not isinstance(value, str | None)}
        vectors = {
            path: len(value)
            for path, value in values.items()
            if isinstance(value, list) and value and len(path) <= MAX_PREFIX_CHARS
        }
        return Shape(
            tuple(path for path in values if path not in vectors), vectors, categorical, others
        ), names

    def _text(self, record: Record) -> str | None:
        values = [lookup(record, path) for path in self.text]
        parts = chain.from_iterable(value if isinstance(value, list) else (value,) for value in values)
        texts = [str(part) for part in parts if part is not None]
        return "\n".join(texts) if texts else None

    def _features(self, record: Record) -> _Features:
        found = _Features(text=self._text(record))
        for path in self.numeric:
            _add_numbers(found, path, lookup(record, path))
        for path in self.categorical:
            _add_categories(found, path, lookup(record, path))
        if not self.named:
            self._add_all(found, record, "", "", 1)
        _check_count(len(found))
        if not found and found.text is None:
            wanted = ", ".join(self.text + self.numeric + self.categorical)[:MAX_PREFIX_CHARS]
            raise InputError(f"it has none of the fields {wanted}" if self.named else "it has no features")
        return found

    def _add_all(self, found: _Features, record: Record, parent: str, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        for (key, value), own in zip(record.items(), feature_names(tuple(record)), strict=True):
            path, name = parent + key, prefix + own
            if path in self.reserved or name in self._hidden:
                continue
            if isinstance(value, dict):
                _check_prefix(path)
                self._add_all(found, value, f"{path}.", f"{name}.", depth + 1)
            elif isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) == {str}):
                _add_categories(found, name, value)
            else:
                _add_numbers(found, name, value)


def _most_typical(sample: list[Record]) -> Record:
    kinds = [tuple(map(type, record.values())) for record in sample]
    best = max(kinds, key=lambda kind: (kinds.count(kind), -kind.count(type(None))))
    return sample[kinds.index(best)]


def _check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(f"it has {count} features or more, and the limit is {MAX_FEATURES}")


def _check_prefix(path: str) -> None:
    if len(path) > MAX_PREFIX_CHARS:
        raise InputError(f"the path {path[:40]!r}… is longer than the limit of {MAX_PREFIX_CHARS} characters")


def _add_numbers(found: _Features, path: str, value: Any) -> None:
    if isinstance(value, list):
        _check_prefix(path)
        _check_count(len(found) + len(value))
        numbers = [_number(path, element) for element in value]
        found.numbers.update(zip(vector_names(path, len(value)), numbers, strict=True))
    elif value is not None:
        found.numbers[path] = _number(path, value)


def _number(path: str, value: Any) -> float:
    if value is None or value == "":
        return np.nan
    try:
        number = float(value)
    except OverflowError:
        number = np.inf
    except (TypeError, ValueError):
        raise InputError(
            f"{path[:MAX_PREFIX_CHARS]} should be a number, and is {str(value)[:40]!r}"
        ) from None
    if abs(number) > MAX_MAGNITUDE:
        raise InputError(f"{path[:MAX_PREFIX_CHARS]} is {number}, and the limit is ±{MAX_MAGNITUDE}")
    return number


def _add_categories(found: _Features, path: str, value: Any) -> None:
    if isinstance(value, list):
        _check_prefix(path)
        _check_count(len(found) + len(value))
        found.categories.update((f"{path}[{tag}]", "yes") for tag in map(as_text, value) if tag)
    elif category := as_text(value):
        found.categories[path] = category


def _drop_rare_columns(parts: list[tuple[list[int], Batch]], found: dict[int, _Features]) -> dict[int, str]:
    """Bounds a batch's memory, by taking out the rows whose features few other rows share."""
    uses = Counter(chain.from_iterable(chain(row.numbers, row.categories) for row in found.values()))
    for rows, part in parts:
        uses.update(dict.fromkeys(chain(part.names, part.categories), len(rows)))
    count = len(found) + sum(len(rows) for rows, _ in parts)
    # However many rows there are, a batch may be twice as large as the values that it holds.
    limit = min(MAX_FEATURES, max(MAX_BATCH_CELLS, 2 * uses.total()) // count)
    if len(uses) <= limit:
        return {}
    common = {name for name, _ in uses.most_common(limit)}
    dropped = [row for row, own in found.items() if not common.issuperset(chain(own.numbers, own.categories))]
    for row in dropped:
        del found[row]
    fits = [common.issuperset(chain(part.names, part.categories)) for _, part in parts]
    dropped += [row for (rows, _), fit in zip(parts, fits, strict=True) if not fit for row in rows]
    parts[:] = [part for part, fit in zip(parts, fits, strict=True) if fit]
    reason = (
        f"it has rare fields, which would take its batch past the limit of {limit} different features. "
        "Name the features in the task's [input]"
    )
    return dict.fromkeys(dropped, reason)


def _filled(categories: dict[str, list[str | None]]) -> dict[str, list[str | None]]:
    return {name: values for name, values in categories.items() if any(values)}


def _texts(texts: list[str | None]) -> list[str] | None:
    return [text or "" for text in texts] if any(text is not None for text in texts) else None


def _assemble(found: dict[int, _Features], records: list[Record], ids: list[str]) -> Batch:
    rows = list(found.values())
    names = tuple(dict.fromkeys(name for row in rows for name in row.numbers))
    column = {name: index for index, name in enumerate(names)}
    numbers = np.full((len(rows), len(names)), np.nan)
    for index, row in enumerate(rows):
        if row.numbers:
            numbers[index, [column[name] for name in row.numbers]] = list(row.numbers.values())
    categorical = dict.fromkeys(name for row in rows for name in row.categories)
    categories = {name: [row.categories.get(name) for row in rows] for name in categorical}
    return Batch(ids, records, names, numbers, categories, _texts([row.text for row in rows]))
