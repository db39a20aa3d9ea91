"""Turning the columns of a flat table into batches, without visiting each row."""

import logging
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelsieve.core.batch import Batch, Floats, LazyRecords, Record
from labelsieve.core.errors import InputError
from labelsieve.core.values import as_text, plain_value
from labelsieve.inputs.extraction import image_column, time_features
from labelsieve.inputs.files.number_reader import NumberReader, count_numbers
from labelsieve.inputs.files.rows import RowError, RowIds
from labelsieve.inputs.images import thumbnail
from labelsieve.inputs.records import MAX_FEATURES, MAX_RECORD_BYTES, TOO_LONG, feature_names
from labelsieve.inputs.schema import Schema

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _WordColumn:
    """What has been seen of a column that was taken for categories because its first values were words."""

    first_row: int
    first_word: str
    lead: int
    """How many more words than numbers it has held."""


class TableReader:
    """Reads the successive chunks of one table. A column keeps the kind that its first values had."""

    def __init__(
        self, headers: list[str], schema: Schema, delimiter: str | None, ids: RowIds, *, warn: bool
    ) -> None:
        _check_headers(headers, schema, warn=warn)
        self._schema, self._is_text, self._ids = schema, delimiter is not None, ids
        self._numbers = NumberReader(schema.notations, delimiter)
        unnamed = () if schema.named else tuple(name for name in headers if not schema.is_reserved(name))
        self._feature_names = dict(zip(unnamed, feature_names(unnamed), strict=True))
        self._numeric = {header for header, name in self._feature_names.items() if name in schema.numbers}
        self._words: dict[str, _WordColumn] = {}

    def read(self, columns: dict[str, pa.Array], size: int) -> Batch:
        schema = self._schema
        numeric, categorical = self._kinds(columns)
        numbers, exact = (
            self._numbers.read({n: columns[n] for n in numeric}) if numeric else (np.empty((0, size)), {})
        )
        numbers = np.ascontiguousarray(numbers.T)
        # Records take their numbers from the array, unless a column also serves as something else.
        only_numbers = set(numeric) - {schema.spec.id, *schema.text, *schema.time, *categorical}
        rest = {name: column for name, column in columns.items() if name not in only_numbers}
        _check_sizes(list(rest.values()))
        values = exact | {name: self._values(name, column) for name, column in rest.items()}
        categories = {name: list(map(cache(schema.category), values[name])) for name in categorical}
        for name in () if schema.named else exact:
            # A code such as 01234 stays text in its record, where it is a category, so it is one here too.
            if any(codes := [value if isinstance(value, str) else None for value in exact[name]]):
                categories[name] = codes
                numbers[np.flatnonzero([*map(bool, codes)]), numeric.index(name)] = np.nan
        texts = [values[path] for path in schema.text if path in values]
        return Batch(
            self._ids.next(
                list(map(as_text, values[id_])) if (id_ := schema.spec.id) in values else [None] * size
            ),
            LazyRecords(partial(_record, numeric, numbers, values), range(size)),
            (*(self._feature_names.get(name, name) for name in numeric), *schema.time_names),
            np.hstack([numbers, self._times(values, size)]) if schema.time else numbers,
            {self._feature_names.get(name, name): column for name, column in categories.items()},
            ["\n".join(map(str, parts)) for parts in zip(*texts, strict=True)] if texts else None,
            _images(schema.image, values[schema.image]) if schema.image in values else None,
        )

    def _kinds(self, columns: dict[str, pa.Array]) -> tuple[list[str], list[str]]:
        """The headers of the numeric columns, and those of the categorical ones."""
        if self._schema.named:
            return [*filter(columns.__contains__, self._schema.numeric)], [
                *filter(columns.__contains__, self._schema.categorical)
            ]
        for name in self._feature_names:
            if name not in self._numeric:
                self._settle_kind(name, columns)
        return [n for n in columns if n in self._numeric], [n for n in columns if n in self._words]

    def _settle_kind(self, name: str, columns: dict[str, pa.Array]) -> None:
        """A column is numeric if at least half of its values are. Its other values are then refused."""
        column = columns[name]
        filled = len(column) - column.null_count
        typed = (0, filled) if pa.types.is_string(column.type) else (filled, 0)
        numbers, words = count_numbers(column) if self._is_text else typed
        if seen := self._words.get(name):
            seen.lead += words - numbers
            if seen.lead <= 0:
                raise RowError(
                    seen.first_row - self._ids.rows,
                    f"{name} is {seen.first_word[:40]!r}, but later rows hold mostly numbers there. "
                    "Correct it, or list the column under categorical in the task's [input]",
                )
        elif words > numbers:
            row = pc.index(column.is_valid(), True).as_py()
            self._words[name] = _WordColumn(self._ids.rows + row, column[row].as_py(), words - numbers)
        elif numbers:
            self._numeric.add(name)
        else:
            columns[name] = pa.nulls(len(column))

    def _values(self, name: str, column: pa.Array) -> list[Any]:
        is_text = pa.types.is_string(column.type)
        values: list[Any] = (
            pc.utf8_trim_whitespace(column).to_pylist() if is_text else plain_value(column.to_pylist())
        )
        return ["" if value is None else value for value in values] if name in self._schema.text else values

    def _times(self, values: dict[str, list[Any]], size: int) -> Floats:
        paths, rows = [path for path in self._schema.time if path in values], []
        for row in range(size):
            try:
                found = time_features({path: values[path][row] for path in paths}, self._schema)
            except InputError as error:
                raise RowError(row, str(error)) from None
            rows.append([found.get(name, np.nan) for name in self._schema.time_names])
        return np.array(rows, dtype=float)


def _images(path: str, cells: list[Any]) -> list[bytes] | None:
    images: list[bytes | None] = []
    try:
        for cell in cells:
            images.append(thumbnail(path, cell))
    except InputError as error:
        raise RowError(len(images), str(error)) from None
    return image_column(images)


def _record(numeric: list[str], numbers: Floats, values: dict[str, list[Any]], row: int) -> Record:
    """One row of a chunk as a record. A column that is among `values` is not taken from `numbers`."""
    record = {name: column[row] for name, column in values.items()}
    for name, number in zip(numeric, numbers[row].tolist(), strict=True):
        record.setdefault(name, int(number) if number.is_integer() else number if number == number else None)
    return record


def _check_headers(headers: list[str], schema: Schema, *, warn: bool) -> None:
    wanted = schema.feature_paths if schema.named else ()
    missing = [path for path in wanted if path not in headers]
    if missing and (not schema.spec.infer or len(missing) == len(wanted)):
        raise InputError(
            f"the task's [input] names {missing[0]!r}, but the columns are {', '.join(headers)[:200]}"
        )
    if missing and warn:
        _warn_of_missing(", ".join(map(repr, missing))[:200], tuple(headers))
    if (count := len(wanted) or sum(not schema.is_reserved(name) for name in headers)) > MAX_FEATURES:
        raise InputError(f"it has {count} features, and the limit is {MAX_FEATURES}")


@lru_cache(maxsize=8)
def _warn_of_missing(names: str, headers: tuple[str, ...]) -> None:
    """Cached so that it warns once for each file, although a command reads its file several times."""
    _log.warning("The file has no column %s, so those values count as missing", names)


def _check_sizes(columns: list[pa.Array]) -> None:
    texts = [column for column in columns if pa.types.is_string(column.type)]
    sizes = np.sum([pc.binary_length(column).fill_null(0).to_numpy() for column in texts], axis=0)
    if sizes.max() > MAX_RECORD_BYTES:
        raise RowError(int(sizes.argmax()), TOO_LONG)


def check_not_empty(batch: Batch) -> None:
    if batch.texts is None and (not batch.names or np.isnan(batch.numbers[:, 0]).any()):
        for row in np.flatnonzero(np.isnan(batch.numbers).all(axis=1)).tolist():
            if not any(values[row] for values in (*batch.categories.values(), batch.images) if values):
                raise RowError(row, "it has no features. Fill them in, or remove the row")
