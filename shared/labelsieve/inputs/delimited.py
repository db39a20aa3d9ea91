"""CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from labelsieve.classes import tidy
from labelsieve.errors import InputError
from labelsieve.inputs.cells import TextCells
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.rows import NOT_UTF8, Opener, RowError, match_headers
from labelsieve.inputs.tables import TableReader
from labelsieve.inputs.values import MAX_RECORD_BYTES, TOO_LONG, fold

_DELIMITERS = "\t;,|"
_HEAD_ROWS = 50
_BLOCK_BYTES = 1 << 20
_ROW_INDEX = re.compile(r"(Unnamed: 0)?")
_NUMBER = re.compile(r"\s*-?\d+([.,]\d+)?\s*")
_TOO_LONG = f"{TOO_LONG}, or a quote is not closed"


@dataclass(frozen=True, slots=True)
class _Layout:
    delimiter: str
    header: list[str]
    header_line: int
    """The line on which the header ends."""


def read_delimited(open_bytes: Opener, fields: Fields) -> Iterator[Labelled]:
    layout = _find_layout(open_bytes, fields)
    headers = match_headers(layout.header, fields)
    if _ROW_INDEX.fullmatch(headers[0]) and headers[0] not in fields.paths:
        headers[0] = ""
    reader = TableReader(headers, fields, TextCells(layout.delimiter))
    start = 0
    try:
        for chunk in _chunks(open_bytes, layout):
            start = reader.rows
            if (filled := _without_filler(chunk, layout.header)).num_rows:
                _check_unnamed(filled, headers)
                yield reader.read(filled)
    except RowError as error:
        line, _ = next(islice(_data_rows(open_bytes, layout), start + error.row, None))
        raise InputError(f"line {line}: {error}") from None
    except pa.ArrowInvalid:
        _explain(open_bytes, layout)
        if reader.rows or any(_data_rows(open_bytes, layout)):
            raise


def _chunks(open_bytes: Opener, layout: _Layout) -> Iterator[pa.RecordBatch]:
    names = [str(index) for index in range(len(layout.header))]
    with open_bytes() as stream:
        yield from arrow_csv.open_csv(
            stream,
            arrow_csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=layout.header_line, column_names=names
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.replace(layout.delimiter, "").strip() else "skip"
                ),
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )


def _without_filler(chunk: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    """Drops blank rows, and the header where files were joined end to end."""
    for filler in ([""] * len(header), header):
        matches = pa.scalar(True)
        for column, cell in zip(chunk.columns, filler, strict=True):
            matches = pc.and_(matches, pc.equal(pc.utf8_trim_whitespace(column), cell.strip()))
            if not matches.true_count:
                break
        else:
            chunk = chunk.filter(pc.invert(matches))
    return chunk


def _check_unnamed(chunk: pa.RecordBatch, headers: list[str]) -> None:
    """A first column with no name is a row index. Any other must be empty."""
    for index in range(1, len(headers)):
        if not headers[index]:
            cells = pc.utf8_trim_whitespace(chunk.column(index))
            if (row := pc.index(pc.not_equal(cells, ""), True).as_py()) >= 0:
                value = cells[row].as_py()[:40]
                raise RowError(
                    row, f"column {index + 1} holds {value!r} but has no header. Name or remove it"
                )


def _rows(
    open_bytes: Opener, delimiter: str, *, strict: bool = False
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row that is not blank, with its first and last line. Arrow does not count lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    with io.TextIOWrapper(open_bytes(), encoding="utf-8-sig", newline="") as text:
        reader = csv.reader(
            iter(lambda: text.readline(2 * _BLOCK_BYTES), ""), delimiter=delimiter, strict=strict
        )
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, reader.line_num, cells
                line = reader.line_num + 1
        except UnicodeDecodeError:
            raise InputError(NOT_UTF8) from None
        except csv.Error:
            raise InputError(f"line {line}: {_TOO_LONG}") from None


def _data_rows(open_bytes: Opener, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    header = [cell.strip() for cell in layout.header]
    for line, _, cells in _rows(open_bytes, layout.delimiter):
        if line > layout.header_line and [cell.strip() for cell in cells] != header:
            yield line, cells


def _explain(open_bytes: Opener, layout: _Layout) -> None:
    """Finds the line that Arrow could not read."""
    for line, cells in _data_rows(open_bytes, layout):
        if sum(len(cell.encode()) for cell in cells) > MAX_RECORD_BYTES:
            raise InputError(f"line {line}: {_TOO_LONG}")
        if len(cells) != len(layout.header):
            raise InputError(
                f"line {line}: {layout.delimiter.join(cells)[:40]!r} has {len(cells)} cells, "
                f"and the header on line {layout.header_line} has {len(layout.header)}. Remove the line, "
                f"add the missing cells, or put quotes around a value that holds {layout.delimiter!r}"
            )


def _find_layout(open_bytes: Opener, fields: Fields) -> _Layout:
    """The delimiter and header that name most of the task's fields, and then fit most of the first rows."""
    paths = {fold(path) for path in fields.paths}
    candidates = []
    problem = InputError("it has no rows")
    for delimiter in _DELIMITERS:
        try:
            head = list(islice(_rows(open_bytes, delimiter), _HEAD_ROWS))
        except InputError as error:
            if delimiter == ",":
                raise
            problem = error
            continue
        if not head:
            continue
        width, fitting = Counter(len(cells) for *_, cells in reversed(head)).most_common(1)[0]
        _, line, header = _header_row(head, width, paths)
        known = len(paths.intersection(map(fold, header)))
        fit = (known, len(header) == width > 1, fitting, width, delimiter == ",")
        candidates.append((fit, _Layout(delimiter, header, line)))
    if not candidates:
        raise problem
    (known, *_), layout = max(candidates, key=lambda candidate: candidate[0])
    numbers = [tidy(cell) for cell in layout.header if _NUMBER.fullmatch(cell)]
    counts_columns = numbers == [str(index) for index in range(len(numbers))]
    if not known and 2 * len(numbers) >= len(layout.header) and not counts_columns:
        raise InputError(f"line {layout.header_line} holds numbers. Add a header row that names the columns")
    return layout


def _header_row(
    head: list[tuple[int, int, list[str]]], width: int, paths: set[str]
) -> tuple[int, int, list[str]]:
    """The first row that is not a title. A title leaves most columns empty."""
    used = len({index for *_, cells in head for index, cell in enumerate(cells[:width]) if cell.strip()})
    for row in head:
        filled = [fold(cell) for cell in row[2] if cell.strip()]
        names_a_field = not paths.isdisjoint(filled)
        if names_a_field or len(filled) >= max(used - 1, min(used, 2)):
            return row
    return head[0]
