"""Picking the id, the text and the features out of raw records."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Batch, Floats, Record, join
from labelsieve.core.errors import InputError, TaskError
from labelsieve.core.messages import Event
from labelsieve.inputs.extraction import (
    Features,
    Part,
    add_categories,
    add_numbers,
    add_time,
    assemble,
    check_count,
    check_prefix,
    common_names,
    filled,
    keep_only,
    text_column,
)
from labelsieve.inputs.notation import Notation
from labelsieve.inputs.packing import RecordLayout
from labelsieve.inputs.times import DAY_FIRST, MONTH_FIRST, PARTS
from labelsieve.inputs.values import (
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_PREFIX_CHARS,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    as_category,
    as_text,
    feature_names,
    fold,
    lookup,
    vector_names,
)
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

_LAYOUTS_TRIED = 4
_ROWS_SAMPLED = 5


def as_paths(paths: str | Iterable[str]) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else tuple(dict.fromkeys(paths))


class Fields:
    """Applies a task's [input] table. If it names no features, all fields but the reserved ones are used."""

    def __init__(self, spec: Input) -> None:
        self.spec = spec
        self.numeric = as_paths(spec.numeric)
        self.categorical = as_paths(spec.categorical)
        self.category = as_category if spec.infer else as_text
        self.pass_through = as_paths(spec.pass_through)
        chosen = spec.time if isinstance(spec.time, dict) else {}
        self.time: dict[str, tuple[str, ...]] = {
            path: chosen.get(path) or tuple(PARTS) for path in as_paths(spec.time)
        }
        self.time_names = tuple(f"{path}[{part}]" for path, parts in self.time.items() for part in parts)
        self.notations = _notations(spec, self.numeric)
        self.named = bool(spec.text or self.numeric or self.categorical or self.time)
        self.text = as_paths(spec.text) if self.named else ("text",)
        labels = {spec.label, spec.outcome or spec.label, "answers"}
        hidden = {
            spec.id,
            *labels,
            *self.pass_through,
            *as_paths(spec.ignore),
            *as_paths(spec.drop),
        }
        self.dropped = frozenset(map(fold, as_paths(spec.drop)))
        self._hidden = {fold(path) for path in hidden}
        self.reserved = {*hidden, *self.text}
        self.paths = {*self.reserved, *self.numeric, *self.categorical, *self.time}
        self.wanted = (*self.text, *self.numeric, *self.categorical, *self.time)
        for path in labels.intersection(self.wanted):
            raise TaskError(f"[input]: {path!r} holds labels, so it cannot also be a feature")

        for path in (spec.id, spec.label, spec.outcome or spec.label, *self.wanted, *self.pass_through):
            if any(f"{fold(path)}.".startswith(f"{dropped}.") for dropped in self.dropped):
                raise TaskError(f"input.drop: the task uses {path!r}, so it cannot be dropped")

    def kept(self, record: Record) -> Record:
        """Without the fields that are never stored."""
        kept: Record = _without(record, self.dropped, "") if self.dropped else record
        return kept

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
        """The usable ones among these events. They were accepted once, so rare fields cost none its place."""
        return self._read([event.data for event in events], [event.id for event in events])[0]

    def sift(self, records: Sequence[Record], ids: Sequence[str]) -> tuple[Batch, dict[int, str]]:
        """A batch of the usable records, in order, and for each other row the reason."""
        batch, problems, trimmed = self._read(list(records), ids)
        if trimmed:
            limit = len(batch.names) + len(batch.categories)
            reason = (
                f"it has rare fields, and its batch is at the limit of {limit} different features. "
                "Name the features in the task's [input]"
            )
            rows = [row for row in range(len(records)) if row not in problems]
            problems |= dict.fromkeys(trimmed, reason)
            batch = batch.take([place for place, row in enumerate(rows) if row not in problems])
        return batch, dict(sorted(problems.items()))

    def _read(self, records: list[Record], ids: Sequence[str]) -> tuple[Batch, dict[int, str], list[int]]:
        """The batch, the problems of the rows left out of it, and the rows that lost a rare feature."""
        if self.dropped:
            records = list(map(self.kept, records))
        parts, pending = self._read_common_layouts(records, ids)
        found: dict[int, Features] = {}
        problems: dict[int, str] = {}
        for row in pending:
            try:
                found[row] = self._features(records[row])
            except InputError as error:
                problems[row] = str(error)
        common = common_names(parts, found) if found or len(parts) > 1 else None
        trimmed = keep_only(common, parts, found) if common else []
        if found:
            rows = list(found)
            parts.append((rows, assemble(found, [records[r] for r in rows], [ids[r] for r in rows])))
        batch = join([part for _, part in parts])
        if len(parts) > 1:
            batch = batch.take(np.argsort(np.concatenate([rows for rows, _ in parts])))
        return batch, problems, trimmed

    def _read_common_layouts(
        self, records: Sequence[Record], ids: Sequence[str]
    ) -> tuple[list[Part], Sequence[int]]:
        """Batches of the rows that share a layout, and the rows that are left."""
        parts = []
        pending: Sequence[int] = range(len(records))
        for attempt in range(_LAYOUTS_TRIED):
            sample = [records[row] for row in pending[attempt :: len(pending) // _ROWS_SAMPLED + 1]]
            if not sample:
                break
            layout, names = self.layout(_most_typical(sample))
            if not 0 < layout.width <= MAX_FEATURES - len(layout.categorical):
                continue
            rows, numbers = layout.read(records, pending)
            rows, numbers = self._with_times(records, rows, numbers)
            if not rows:
                continue
            kept = [records[row] for row in rows]
            columns = layout.columns(names) + self.time_names
            words = {
                names[p]: [self.category(lookup(record, p)) for record in kept] for p in layout.categorical
            }
            batch = Batch([ids[row] for row in rows], kept, columns, numbers, filled(words))
            if self.text if layout.others is None else "text" in layout.others:
                batch = replace(batch, texts=text_column([self._text(record) for record in kept]))
            parts.append((rows, batch))
            pending = [] if len(rows) == len(pending) else sorted(set(pending).difference(rows))
        return parts, pending

    def _with_times(
        self, records: Sequence[Record], rows: list[int], numbers: Floats
    ) -> tuple[list[int], Floats]:
        """Adds the times' columns. A row with an unusable time is left to be read alone."""
        if not self.time:
            return rows, numbers
        times = {}
        for place, row in enumerate(rows):
            with suppress(InputError):
                times[place] = self.times(records[row])
        added = np.reshape(list(times.values()), (len(times), len(self.time_names)))
        return [rows[place] for place in times], np.hstack([numbers[list(times)], added])

    def times(self, record: Record) -> list[float]:
        """The numbers under `time_names`."""
        self._add_times(found := Features(), record)
        return [found.numbers.get(name, np.nan) for name in self.time_names]

    def _add_times(self, found: Features, record: Record) -> None:
        for path, parts in self.time.items():
            add_time(found, path, lookup(record, path), parts, self.spec.formats.get(path))

    def layout(self, record: Record) -> tuple[RecordLayout, dict[str, str]]:
        """This record's layout, and the feature's name for each of its paths."""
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
        return RecordLayout(
            tuple(path for path in values if path not in vectors), vectors, categorical, others
        ), names

    def _text(self, record: Record) -> str | None:
        values = [lookup(record, path) for path in self.text]
        parts = chain.from_iterable(value if isinstance(value, list) else (value,) for value in values)
        texts = [str(part) for part in parts if part is not None]
        return "\n".join(texts) if texts else None

    def _features(self, record: Record) -> Features:
        found = Features(text=self._text(record))
        for path in self.numeric:
            add_numbers(found, path, lookup(record, path), self.notations.get(path))
        self._add_times(found, record)
        for path in self.categorical:
            add_categories(found, path, lookup(record, path), self.category)
        if not self.named:
            self._add_all(found, record, "", "", 1)
        check_count(len(found))
        if not found and found.text is None:
            wanted = ", ".join(self.wanted)[:MAX_PREFIX_CHARS]
            raise InputError(f"it has none of the fields {wanted}" if self.named else "it has no features")
        return found

    def _add_all(self, found: Features, record: Record, parent: str, prefix: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        for (key, value), own in zip(record.items(), feature_names(tuple(record)), strict=True):
            path, name = parent + key, prefix + own
            if path in self.reserved or name in self._hidden:
                continue
            if isinstance(value, dict):
                check_prefix(path)
                self._add_all(found, value, f"{path}.", f"{name}.", depth + 1)
            elif isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) == {str}):
                add_categories(found, name, value)
            else:
                add_numbers(found, name, value)


class RawFields(Fields):
    """Has a file's reader give the records as they are written, and take no features from them."""

    decimal_mark: str | None = None
    """The one that the file's format suggests, once its reader has seen it."""


def _without(value: Any, dropped: frozenset[str], parent: str) -> Any:
    """A path passes through lists, and ignores case."""
    if isinstance(value, list):
        return [_without(item, dropped, parent) for item in value]
    if not isinstance(value, dict) or not any(path.startswith(parent) for path in dropped):
        return value
    paths = {key: f"{parent}{fold(key)}." for key in value}
    return {
        key: _without(value[key], dropped, path)
        for key, path in paths.items()
        if not any(path.startswith(f"{name}.") for name in dropped)
    }


def _notations(spec: Input, numeric: tuple[str, ...]) -> dict[str, Notation]:
    """For the fields whose numbers need not be plain."""
    notations = dict.fromkeys(numeric if spec.infer else (), Notation())
    for path, example in spec.formats.items():
        if path in numeric and (notation := Notation.like(example)):
            notations[path] = notation
        elif path in numeric or (path in as_paths(spec.time) and example not in (DAY_FIRST, MONTH_FIRST)):
            like = '"$1,234.5" or "1.234,5 kg"' if path in numeric else f'"{DAY_FIRST}" or "{MONTH_FIRST}"'
            raise TaskError(f"input.formats.{path}: {example!r} will not do; write it like {like}")
    return notations


def _most_typical(sample: list[Record]) -> Record:
    kinds = [tuple(map(type, record.values())) for record in sample]
    best = max(kinds, key=lambda kind: (kinds.count(kind), -kind.count(type(None))))
    return sample[kinds.index(best)]
