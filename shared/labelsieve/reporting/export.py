"""Writing the cleaned labels as CSV, JSON Lines or Parquet."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TextIO

import msgspec
import pyarrow as pa
from pyarrow import parquet

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError
from labelsieve.core.messages import CleanedLabel, Label
from labelsieve.core.paths import replacing
from labelsieve.core.progress import tracked
from labelsieve.core.spool import Spool
from labelsieve.inputs.frames import DataFrame, FrameOrigin, Library

Format = Literal["csv", "jsonl", "parquet"]

VERDICT_COLUMNS = ("confidence", "source", "suspicion")
_OWN_COLUMNS = ("id", "label", *VERDICT_COLUMNS, "answers")
_HEADER_BYTES = 10_000_000
_ROWS_PER_GROUP = 10_000
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class Labels(Iterator[Label]):
    """An iterator over each event's best `Label`. To go through them twice, make a list of it."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._labels = iter(labels)

    def __next__(self) -> Label:
        return next(self._labels)

    def to_frame(self, library: Library | None = None) -> DataFrame:
        """Return the labels as a data frame, with the columns of `labelsieve export`."""
        return FrameOrigin().frame(labels_table(self), library)


def labels_table(labels: Iterable[Label]) -> pa.Table:
    """A row for each label, with the event's own fields as further columns."""
    rows = [_flat(_row(label)) for label in labels]
    return _table(rows, _schema(_columns(rows), lambda: [rows]))


def format_of(path: Path) -> Format:
    formats: dict[str, Format] = {".csv": "csv", ".jsonl": "jsonl", ".parquet": "parquet"}
    if path.suffix.lower() not in formats:
        raise InputError(f"{path}: the name should end in {', '.join(formats)}")
    return formats[path.suffix.lower()]


def check_target(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds a file which is not an earlier export."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: No such file or directory")
    if path.exists() and not _is_export(path):
        raise InputError(f"{path} exists and is no earlier export; choose another name")


def export_file(labels: Iterable[Label], path: Path, kind: Format) -> int:
    """Write the labels to a file, and return their number. A failure leaves any earlier file in place."""
    with replacing(path) as partial:
        check_target(path)
        if kind == "parquet":
            count = _write_parquet(_FlatRows(labels), partial)
        else:
            # The byte-order mark tells spreadsheets that the CSV is UTF-8.
            with partial.open("w", encoding="utf-8-sig" if kind == "csv" else "utf-8", newline="") as file:
                count = export_text(labels, file, kind)
    return count


def export_text(labels: Iterable[Label], file: TextIO, kind: Format) -> int:
    """Write the labels as CSV or JSON Lines, and return their number."""
    if kind == "csv":
        return _write_csv(_FlatRows(labels), file)
    return sum(bool(file.write(_json(_row(label)) + "\n")) for label in labels)


class _FlatRows:
    """Rows that wait in a spool, because a table's columns are known only after the last."""

    def __init__(self, labels: Iterable[Label]) -> None:
        self._rows, names = Spool(Record), dict[str, None]()
        for row in map(_flat, map(_row, labels)):
            self._rows.append(row)
            names |= dict.fromkeys(row)
        self.columns, self.count = _columns([names]), len(self._rows)

    def blocks(self) -> Iterator[list[Record]]:
        return tracked("Writing rows", self._rows.blocks(_ROWS_PER_GROUP), len, self.count)


def _is_export(path: Path) -> bool:
    """Whether a file is empty, or has all the columns that an export has."""
    with path.open("rb") as file:
        first = file.readline(_HEADER_BYTES)
    with suppress(ValueError, csv.Error, pa.ArrowException):
        if first.startswith(b"PAR1"):
            columns = parquet.read_schema(path).names
        elif first.startswith(b"{"):
            columns = msgspec.json.decode(first)
        else:
            columns = next(csv.reader([first.decode("utf-8-sig")]))
        return not first or set(columns) >= set(_OWN_COLUMNS)
    return False


def _flat(row: Record, prefix: str = "") -> Record:
    """A row with a column for each field of a nested object, under its dotted path."""
    flat: Record = {}
    for name, value in row.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _row(label: Label) -> Record:
    """A label as a row. The event's own fields are columns too, so that the file can be imported again."""
    row: Record = {name: getattr(label, name) for name in _OWN_COLUMNS[1:-1]}
    if isinstance(label, CleanedLabel):
        row["given"] = label.given
    fields = {
        f"event.{name}" if name in _OWN_COLUMNS or name in row else name: value
        for name, value in label.event.data.items()
        if not (name == "id" and str(value) == label.event.id)
    }
    return {"id": label.event.id, **row, **fields, "answers": label.answers}


def _columns(rows: Sequence[Record]) -> list[str]:
    fields = dict.fromkeys(name for row in rows for name in row if name not in _OWN_COLUMNS)
    return [*_OWN_COLUMNS[:-1], *fields, "answers"]


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _write_csv(rows: _FlatRows, file: TextIO) -> int:
    writer = csv.writer(file)
    writer.writerow(map(_cell, rows.columns))
    for block in rows.blocks():
        writer.writerows([_cell(row.get(name)) for name in rows.columns] for row in block)
    return rows.count


def _write_parquet(rows: _FlatRows, path: Path) -> int:
    schema = _schema(rows.columns, rows.blocks)
    with parquet.ParquetWriter(path, schema) as writer:
        for block in rows.blocks():
            writer.write_table(_table(block, schema))
    return rows.count


def _cell(value: Any) -> Any:
    """A value for a CSV cell. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, list | tuple | bool):
        return _json(value)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _schema(names: Sequence[str], blocks: Callable[[], Iterable[list[Record]]]) -> pa.Schema:
    """For each column, a type that Parquet has and that holds all its values, or else text."""
    types, as_text, has_widened = dict.fromkeys(names, pa.null()), set[str](), True
    # A whole number in an early block may not fit the floats of a later one, so those are tried again.
    while has_widened:
        has_widened = False
        for block in blocks():
            for name in types.keys() - as_text:
                values, known = [row.get(name) for row in block], types[name]
                try:
                    both = [pa.schema({name: kind}) for kind in (known, pa.array(values).type)]
                    types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
                    pa.array(values, types[name])
                except (pa.ArrowException, OverflowError):
                    as_text.add(name)
                has_widened |= known not in (pa.null(), types[name])
    as_text |= {name for name, kind in types.items() if "struct<>" in str(kind)}
    return pa.schema(types | dict.fromkeys(as_text, pa.string()))


def _table(rows: Sequence[Record], schema: pa.Schema) -> pa.Table:
    """In a column of text, any other value is written as JSON."""

    def column(field: pa.Field) -> pa.Array:
        values = [row.get(field.name) for row in rows]
        if field.type == pa.string():
            values = [value if value is None or isinstance(value, str) else _json(value) for value in values]
        return pa.array(values, field.type)

    return pa.table(list(map(column, schema)), schema=schema)
