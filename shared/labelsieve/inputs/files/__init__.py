"""Reading a file of events as a stream of chunks."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from labelsieve.core.batch import Batch, LazyRecords
from labelsieve.core.errors import InputError
from labelsieve.core.messages import Vote
from labelsieve.core.progress import tracked
from labelsieve.core.values import fold
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files.delimited import read_delimited
from labelsieve.inputs.files.images import check_folder, read_folder, with_images
from labelsieve.inputs.files.json_lines import read_json
from labelsieve.inputs.files.label_reader import LabelReader
from labelsieve.inputs.files.parquet import read_frame, read_parquet
from labelsieve.inputs.files.record_reader import RecordReader
from labelsieve.inputs.files.rows import NOT_TEXT, Chunk, Locator, RowError, RowIds, located
from labelsieve.inputs.files.table_reader import TableReader, check_not_empty
from labelsieve.inputs.files.unpacking import text_opener
from labelsieve.inputs.files.workbook import workbook_opener
from labelsieve.inputs.frames import Frame, Records, as_frame, frame_of_records
from labelsieve.inputs.labelled import Labelled, join_labelled
from labelsieve.inputs.schema import Schema

Source = Path | Frame
"""A file, or a table in memory that is read as a file would be."""

_log = logging.getLogger(__name__)

_ROWS_TO_TELL = 20
_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_TABLES = (".csv", ".tsv", ".txt")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xls", ".ods")


def read_file(
    path: Source, fields: Fields, *, blank_rows: bool = False, warn: bool = True
) -> Iterator[Labelled]:
    """The rows of a CSV, TSV, JSON, Parquet or spreadsheet file, or of a folder of images, in parts.

    A flat table's row that has no feature is refused, unless `blank_rows` is set. A caller that reports
    missing columns by itself turns `warn` off.
    """
    schema, rows = fields if isinstance(fields, Schema) else Schema(fields.spec), 0
    try:
        for part in _read_parts(path, schema, blank_rows=blank_rows, warn=warn):
            rows += len(part)
            yield part
    except InputError:
        if isinstance(path, Path) and path.is_dir() and schema.image:
            with naming(path):
                check_folder(path, rows)
        raise


def _read_parts(path: Source, schema: Schema, *, blank_rows: bool, warn: bool) -> Iterator[Labelled]:
    ids = RowIds(path.rows_before if isinstance(path, Frame) else 0)
    records, table = RecordReader(schema, ids), None
    for number, (chunk, labels, answers, locate) in enumerate(read_raw(path, schema, read_images=True)):
        with naming(path), located(locate):
            if isinstance(chunk.rows, list):
                events = records.read(chunk.rows)
            else:
                table = table or TableReader(list(chunk.rows), schema, chunk.delimiter, ids, warn=warn)
                events = table.read(chunk.rows, chunk.size)
                if not blank_rows:
                    check_not_empty(events)
                if chunk.delimiter and events.names and labels[-1] is None:
                    _check_not_totals(chunk.rows)
        if not number and not schema.named and isinstance(path, Path):
            _warn_of_texts(path, events)
        yield Labelled(_without_dropped(events, schema), labels, answers)


def read_raw(
    path: Source, fields: Fields, *, read_images: bool = False
) -> Iterator[tuple[Chunk, list[str | None], list[tuple[Vote, ...]], Locator]]:
    """A file's rows as they are written, with the labels and the recorded answers taken out of them."""
    reader, is_empty = LabelReader(fields.spec), True
    with naming(path):
        chunks = _chunks(path, fields)
        if read_images and fields.image:
            chunks = with_images(chunks, fields.image, folder_of(path))
        for chunk, locate in tracked(f"Reading the rows of {path}", chunks, lambda part: part[0].size):
            with located(locate):
                labels, answers = reader.take_from(chunk)
            yield chunk, labels, answers, locate
            is_empty = False
        if is_empty:
            raise InputError("it has no rows")


@contextmanager
def naming(path: Source) -> Iterator[None]:
    """Turn any fault of the file into an InputError that starts with its path."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{path}: {NOT_TEXT}") from None
    except (InputError, OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from None


def _without_dropped(events: Batch, fields: Fields) -> Batch:
    if not fields.dropped:
        return events
    return replace(
        events, records=LazyRecords(lambda row: fields.kept(events.records[row]), range(len(events)))
    )


def _check_not_totals(columns: dict[str, pa.Array]) -> None:
    """Refuse a spreadsheet's last row of totals, which would pass for an unlabelled event."""
    column = next(iter(columns.values()))
    if fold(word := str(column[-1].as_py())) in _TOTALS:
        raise RowError(len(column) - 1, f"{word!r} looks like a row of totals. Remove it")


def _chunks(path: Source, fields: Fields) -> Iterator[tuple[Chunk, Locator]]:
    """The raw chunks of a file, from the reader that its name's ending selects."""
    if isinstance(path, Frame):
        return read_frame(path, fields)
    if path.is_dir():
        return read_folder(path, fields)
    name = Path(path.name.lower())
    codec = _CODECS.get(name.suffix)
    kind = (name.with_suffix("") if codec else name).suffix
    if not path.is_file():
        raise InputError("this is not a file" if path.exists() else "there is no such file")
    if kind == ".parquet":
        return read_parquet(path, codec, fields)
    if kind in _WORKBOOKS and not codec:
        return read_delimited(workbook_opener(path), fields)
    if kind in _TABLES + _JSON:
        read = read_json if kind in _JSON else read_delimited
        return read(text_opener(path, codec, fields.spec.encoding), fields)
    raise InputError(
        f"the name should end in one of {', '.join((*_TABLES, *_JSON, '.parquet'))}, "
        f"followed by one of {', '.join(_CODECS)} if the file is compressed, or in {', '.join(_WORKBOOKS)}"
    )


def _warn_of_texts(path: Source, events: Batch) -> None:
    """Point out a column of sentences that is being read as categories."""
    if events.texts is not None or len(events) < _ROWS_TO_TELL:
        return
    for name, values in events.categories.items():
        if 2 * len({value for value in values if value and value.count(" ") > 1}) > len(events):
            _log.warning(
                "%s: %r looks like text, but is read as categories "
                "unless it is called 'text' or a task file names it under text, as `labelsieve init` would",
                path,
                name,
            )


def folder_of(path: Source) -> Path | None:
    """The folder under which a source's rows may name images. A data frame has none."""
    return path.folder if isinstance(path, Frame) else path if path.is_dir() else path.parent


def as_source(data: str | Path | Records) -> Source:
    """What to read for a path, a data frame or an iterable of dicts."""
    return Path(data) if isinstance(data, str | os.PathLike) else as_frame(data) or frame_of_records(data)


def load_file(path: Source, fields: Fields, *, blank_rows: bool = False, warn: bool = True) -> Labelled:
    """A whole file, in memory."""
    return join_labelled(list(read_file(path, fields, blank_rows=blank_rows, warn=warn)))
