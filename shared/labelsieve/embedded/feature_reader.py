"""Reading scikit-learn's `X`, which may be an array, texts, dicts or a data frame, as a batch of events."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import structs
from scipy import sparse
from sklearn.utils import check_array

from labelsieve.core.batch import MAX_MAGNITUDE, Batch
from labelsieve.core.errors import InputError
from labelsieve.core.values import plain_value
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files import load_file
from labelsieve.inputs.frames import Frame, FrameOrigin, as_column, as_frame, frame_of_records, values_of
from labelsieve.inputs.records import MAX_FEATURES
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.task import Input
from labelsieve.task.settings import parse_table

_LABEL = "labelsieve label"
"""The column in which the labels join a frame while its kinds are inferred. No frame is likely to have it."""


class FeatureReader:
    """Settles the kind of each column of the first `X`, and reads any later one in the same way."""

    def __init__(self, X: Any, labels: Sequence[str | None], fields: Mapping[str, Any] | None) -> None:
        data, self.names, _ = _parse(X)
        """The columns' own names, or None if they have none."""
        self.width: int = data.table.num_columns if isinstance(data, Frame) else data.shape[1]
        self.left_out: dict[str, str] = {}
        given = parse_table(dict(fields or {}), Input, "fields")
        if isinstance(data, np.ndarray) and not fields:
            self.schema = Schema(Input(numeric=tuple(_numbered(self.width))))
            return
        frame = data if isinstance(data, Frame) else _frame_of_array(data, _numbered(self.width))
        for path in Fields(given).feature_paths if Fields(given).named else ():
            if not any(f"{path}.".startswith(f"{name}.") for name in frame.table.column_names):
                raise InputError(f"fields names {path!r}, which is not a column of X")
        codes = {label: f"class {code}" for code, label in enumerate(dict.fromkeys(filter(None, labels)))}
        column = as_column([codes.get(label) for label in values_of(labels, len(frame.table))])
        labelled = replace(frame, table=frame.table.append_column(_LABEL, column))
        inferred = infer_file(labelled, structs.replace(given, label=_LABEL))[0]
        label = _LABEL if given.label in Fields(inferred.input).feature_paths else given.label
        self.schema, self.left_out = Schema(structs.replace(inferred.input, label=label)), inferred.left_out
        self._columns = frame.table.column_names

    def read(self, X: Any) -> Batch:
        data, names, is_open = _parse(X)
        if names is None or self.names is None:
            width = data.table.num_columns if isinstance(data, Frame) else data.shape[1]
            if width != self.width:
                raise InputError(
                    f"X has {width} features, but SieveClassifier is expecting {self.width} features as input"
                )
            if not self.schema.spec.infer:
                return _batch_of_array(data, self.schema.numeric)
            if isinstance(data, np.ndarray):
                data = _frame_of_array(data, self._columns)
            data = replace(data, table=data.table.rename_columns(self._columns))
        assert isinstance(data, Frame)
        used, present = self.schema.used_columns(self._columns), set(data.table.column_names)
        # A key may be absent from dicts, but a frame that lacks a column is the wrong frame.
        missing = [name for name in used if name not in present and name != self.schema.spec.id]
        if missing and not is_open:
            raise InputError(f"X lacks the column {missing[0]!r}, which the model learned from")
        table = data.select(set(used)).table
        for name in missing:
            table = table.append_column(name, pa.nulls(len(data.table)))
        return load_file(
            replace(data, table=table).flattened(self.schema), self.schema, blank_rows=True
        ).events

    @staticmethod
    def origin_of(X: Any) -> FrameOrigin:
        frame = as_frame(X.to_frame() if hasattr(X, "to_frame") else X)
        return frame.origin if frame else FrameOrigin()


def _parse(X: Any) -> tuple[Frame | np.ndarray, list[str] | None, bool]:
    """`X` as a table or an array of numbers, its columns' names, and whether it was a list of dicts."""
    # As in scikit-learn, pandas' own numbering of the columns does not count as names.
    is_named = all(isinstance(name, str) for name in getattr(X, "column_names", getattr(X, "columns", ())))
    if is_named and (frame := as_frame(X)):
        return replace(frame, name="X"), frame.table.column_names, False
    if isinstance(X, Iterator):
        X = list(X)
    if sparse.issparse(X):
        _check_width(X.shape[-1])
        X = X.toarray()
    cells = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if cells.ndim == 1 and cells.dtype.kind in "OUT":
        values = plain_value(cells.tolist())
        if any(isinstance(value, dict) for value in values):
            frame = frame_of_records(values)
            return replace(frame, name="X"), frame.table.column_names, True
        if any(isinstance(value, str) for value in values):
            return Frame(pa.table({"text": as_column(values)}), name="X"), None, False
    if cells.ndim == 2 and cells.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in cells.flat):
        return _frame_of_array(cells, _numbered(cells.shape[1])), None, False
    numbers = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan", input_name="X")
    _check_width(numbers.shape[1])
    return numbers, None, False


def _numbered(count: int) -> list[str]:
    return [f"x{column}" for column in range(count)]


def _check_width(width: int) -> None:
    if width > MAX_FEATURES:
        raise InputError(
            f"X has {width:,} features, and the limit is {MAX_FEATURES:,}. "
            "If they were made from texts or categories, pass those as they are"
        )


def _frame_of_array(cells: np.ndarray, names: list[str]) -> Frame:
    return Frame(pa.table([as_column(column.tolist()) for column in cells.T], names), name="X")


def _batch_of_array(numbers: Frame | np.ndarray, names: tuple[str, ...]) -> Batch:
    if isinstance(numbers, Frame):
        numbers = np.column_stack([column.to_numpy() for column in numbers.table.columns]).astype(float)
    if np.any(np.abs(numbers) > MAX_MAGNITUDE):
        raise InputError(f"X holds a number beyond the limit of ±{MAX_MAGNITUDE}")
    rows = len(numbers)
    return Batch(list(map(str, range(1, rows + 1))), [{}] * rows, names, numbers)
