"""What the readers of all file formats share: the chunk of raw rows that each of them gives."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from labelsieve.core.batch import Record
from labelsieve.core.classes import tidy
from labelsieve.core.errors import InputError
from labelsieve.core.values import fold, plain_value
from labelsieve.inputs.fields import Fields

Opener = Callable[[], pa.NativeFile]
"""A function that opens a file's decompressed bytes from their start."""

NOT_TEXT = (
    "its bytes are not text in one known encoding. Name the encoding with --encoding, "
    'or save the file as UTF-8 (in a spreadsheet, "CSV UTF-8")'
)


class RowError(InputError):
    """A fault in one row, counted from the start of its chunk."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True, slots=True)
class Chunk:
    """Some consecutive rows of a file, before any of their values is given a meaning."""

    rows: dict[str, pa.Array] | list[Record]
    """The columns of a flat table by their names, or else whole records."""
    size: int
    delimiter: str | None = None
    """For a table whose cells are all text, what separates them."""

    def records(self, rows: list[int]) -> list[Record]:
        """These rows as records."""
        if isinstance(self.rows, list):
            return [self.rows[row] for row in rows]
        columns = {
            name: column.take(pa.array(rows, pa.int64())).to_pylist() for name, column in self.rows.items()
        }
        return [{name: plain_value(cells[at]) for name, cells in columns.items()} for at in range(len(rows))]


Locator = Callable[[int], str]
"""A function that says where a row of a chunk stands in its file, such as "line 12"."""


@contextmanager
def located(locate: Locator) -> Iterator[None]:
    """Turn a RowError into an InputError that says where the row stands in its file."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{locate(error.row)}: {error}") from None


def match_headers(headers: Sequence[str], fields: Fields) -> list[str]:
    """The headers without stray spaces. One that the task names in another case gets the task's spelling."""
    paths = {fold(path): path for path in fields.paths}
    tidied = [header if header in fields.paths else tidy(header) for header in headers]
    present = set(tidied)
    matched = [paths.get(fold(header), header) for header in tidied]
    return [own if path in present else path for own, path in zip(tidied, matched, strict=True)]


def chunk_of_records(records: list[Record], fields: Fields) -> Chunk:
    """A chunk of these records, with their keys matched to the task as a table's headers are."""
    keys: list[str] = []
    matched = keys
    for row, record in enumerate(records):
        if list(record) != keys:
            matched = match_headers(keys := list(record), fields)
        if matched != keys and len(set(matched)) == len(keys):
            records[row] = dict(zip(matched, record.values(), strict=True))
    return Chunk(records, len(records))


def named_columns(headers: Sequence[str], table: pa.RecordBatch) -> dict[str, pa.Array]:
    """A table's columns by their headers, without those that have none."""
    for name, count in Counter(filter(None, headers)).items():
        if count > 1:
            raise InputError(f"{count} columns are called {name!r}. Rename or remove all but one")
    return {name: column for name, column in zip(headers, table.columns, strict=True) if name}


class RowIds:
    """Gives each row of a file its own id, or else its number."""

    def __init__(self, rows_before: int = 0) -> None:
        self.rows = rows_before
        self._has_ids = False

    def next(self, own: Sequence[str | None]) -> list[str]:
        """The ids of the next rows. Among real ids, a row's number is marked so as not to pass for one."""
        self._has_ids = self._has_ids or any(own)
        first, self.rows = self.rows + 1, self.rows + len(own)
        if not self._has_ids:
            return list(map(str, range(first, self.rows + 1)))
        return [given or f"(row {row})" for row, given in enumerate(own, first)]
