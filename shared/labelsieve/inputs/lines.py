"""JSON Lines files, and any other source of whole records."""

import codecs
import io
from collections.abc import Iterator
from typing import Any

import msgspec

from labelsieve.batch import Batch, Record
from labelsieve.errors import InputError
from labelsieve.inputs.fields import MAX_RECORD_BYTES, Fields, lookup
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.rows import CHUNK_ROWS, NOT_UTF8, LabelReader, Opener, RowError, match_headers

_CHUNK_BYTES = 8_000_000
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class RecordReader:
    """Turns the successive chunks of one file's records into labelled batches."""

    def __init__(self, fields: Fields) -> None:
        self.rows = 0
        self._fields = fields
        self._labels = LabelReader()
        self._numeric: set[str] = set()
        self._categorical: set[str] = set()
        self._keys: list[str] = []
        self._matched: list[str] | None = None

    def read(self, raw: list[Record]) -> Labelled:
        records = [self._with_matched_keys(record) for record in raw]
        labels = self._labels.labels([_pop(record, self._fields.spec.label) for record in records])
        answers = [self._labels.votes(row, record.pop("answers", None)) for row, record in enumerate(records)]
        ids = [self._fields.id_of(record) or str(row) for row, record in enumerate(records, self.rows + 1)]
        batch, problems = self._fields.sift(records, ids)
        if problems:
            raise RowError(*min(problems.items()))
        self._check_kinds(batch)
        self.rows += len(records)
        return Labelled(batch, labels, answers)

    def _with_matched_keys(self, record: Record) -> Record:
        if (keys := list(record)) != self._keys:
            matched = match_headers(keys, self._fields)
            self._keys = keys
            self._matched = matched if matched != keys and len(set(matched)) == len(keys) else None
        return dict(zip(self._matched, record.values(), strict=True)) if self._matched else record

    def _check_kinds(self, batch: Batch) -> None:
        """Where the task leaves it open, a field must hold numbers throughout or words throughout."""
        if self._fields.named:
            return
        self._numeric.update(batch.names)
        for name, values in batch.categories.items():
            if name in self._numeric:
                row, value = next((row, value) for row, value in enumerate(values) if value is not None)
                raise RowError(row, _mixed(name, f"the text {value[:40]!r}", "numbers"))
        self._categorical.update(batch.categories)
        for name in self._categorical.intersection(batch.names):
            column = batch.columns((name,))[:, 0]
            row = int((column == column).argmax())
            raise RowError(row, _mixed(name, f"the number {column[row]:g}", "text"))


def _mixed(name: str, value: str, others: str) -> str:
    return (
        f"{name} is {value}, but other rows hold {others} there. "
        "Correct it, or list the field under numeric or categorical in the task's [input]"
    )


def _pop(record: Record, path: str) -> Any:
    if path in record:
        return record.pop(path)
    if lookup(record, path) is None:
        return None
    head, _, rest = path.partition(".")
    return _pop(record[head], rest)


def read_json_lines(open_bytes: Opener, fields: Fields) -> Iterator[Labelled]:
    reader = RecordReader(fields)
    for lines, records in _chunks(open_bytes):
        try:
            yield reader.read(records)
        except RowError as error:
            raise InputError(f"line {lines[error.row]}: {error}") from None


def _chunks(open_bytes: Opener) -> Iterator[tuple[list[int], list[Record]]]:
    lines: list[int] = []
    records: list[Record] = []
    size = 0
    with io.BufferedReader(open_bytes(), _CHUNK_BYTES) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES + 2), b""), 1):
            if len(line) > MAX_RECORD_BYTES + 1:
                raise InputError(f"line {number}: it is longer than the limit of {MAX_RECORD_BYTES:,} bytes")
            if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            lines.append(number)
            records.append(_record(number, line))
            size += len(line)
            if len(records) == CHUNK_ROWS or size > _CHUNK_BYTES:
                yield lines, records
                lines, records, size = [], [], 0
    if records:
        yield lines, records


def _record(number: int, line: bytes) -> Record:
    try:
        return _decode(line)
    except (ValueError, RecursionError) as error:
        try:
            start = line.decode()[:40]
        except UnicodeDecodeError:
            raise InputError(f"line {number}: {NOT_UTF8}") from None
        raise InputError(
            f"line {number}: {start!r} cannot be read ({error}). "
            "Each line should be one JSON object, with null for a missing value"
        ) from None
