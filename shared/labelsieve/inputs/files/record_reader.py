"""Turning the whole records of a JSON file, or of a nested Parquet file, into batches."""

import numpy as np

from labelsieve.core.batch import Batch, Record
from labelsieve.core.errors import InputError
from labelsieve.core.notation import CODE
from labelsieve.inputs.files.rows import RowError, RowIds
from labelsieve.inputs.records import MAX_FEATURES
from labelsieve.inputs.schema import Schema


class RecordReader:
    """Reads the successive chunks of one file's records."""

    def __init__(self, schema: Schema, ids: RowIds) -> None:
        self._schema, self._ids = schema, ids
        self._numeric: set[str] = set()
        self._categorical: set[str] = set()

    def read(self, records: list[Record]) -> Batch:
        for path in self._schema.text:
            for record in records:
                if record.get(path, "") is None:
                    record[path] = ""  # A null text counts as an empty one, as in a table.
        batch, problems = self._schema.sift(records, self._ids.next(list(map(self._schema.id_of, records))))
        if problems:
            raise RowError(*min(problems.items()))
        self._check_kinds(batch)
        if len(self._numeric) + len(self._categorical) > MAX_FEATURES:
            raise InputError(f"its rows have more than {MAX_FEATURES} different features, which is the limit")
        return batch

    def _check_kinds(self, batch: Batch) -> None:
        """Unless the task names its features, a field must hold numbers throughout or words throughout."""
        # A code such as "01234" is written as text even among numbers, to keep its zero.
        words_of = {
            name: {row: word for row, word in enumerate(values) if word and not CODE.fullmatch(word)}
            for name, values in batch.categories.items()
        }
        self._numeric.update(batch.names)
        self._categorical.update(name for name, words in words_of.items() if words)
        for name in () if self._schema.named else sorted(self._numeric & self._categorical):
            column, words = batch.aligned((name,))[:, 0], words_of.get(name)
            numbers = np.flatnonzero(~np.isnan(column)).tolist()
            # The stray value is of the rarer kind, or of the only kind that this chunk has.
            if words and (not numbers or len(words) <= len(numbers)):
                raise RowError(min(words), _mixed(name, f"the text {words[min(words)][:40]!r}", "numbers"))
            if numbers:
                raise RowError(numbers[0], _mixed(name, f"the number {column[numbers[0]]:g}", "text"))


def _mixed(name: str, value: str, others: str) -> str:
    return (
        f"{name} is {value}, but other rows hold {others} there. "
        "Correct it, or list the field under numeric or categorical in the task's [input]"
    )
