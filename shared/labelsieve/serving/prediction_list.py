"""A list of predictions that can become a table."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from labelsieve.core.messages import Prediction
from labelsieve.inputs.frames import DataFrame, FrameOrigin, Library, as_column, cell_text
from labelsieve.serving.release import Release

_ALWAYS = pa.schema(
    {
        "id": pa.string(),
        "label": pa.string(),
        "confidence": pa.float64(),
        "sure": pa.bool_(),
        "unfamiliar": pa.bool_(),
    }
)
_REASON = pa.struct({"field": pa.string(), "value": pa.string(), "weight": pa.float64()})
_OPTIONAL = pa.schema(
    {"source": pa.string(), "probabilities": pa.map_(pa.string(), pa.float64()), "reasons": pa.list_(_REASON)}
)
FILE_COLUMN = pa.field("file", pa.string())
"""The column in which a backfill of several files says where each row came from."""
_OWN = {*_ALWAYS.names, *_OPTIONAL.names, FILE_COLUMN.name}


class Predictions(list[Prediction]):
    """A list with one `Prediction` for each record, in their order."""

    def __init__(self, predictions: Iterable[Prediction] = (), origin: FrameOrigin = FrameOrigin()) -> None:  # noqa: B008
        super().__init__(predictions)
        self._origin = origin

    def to_frame(self, library: Library | None = None) -> DataFrame:
        """Return a data frame with a row for each prediction.

        If the records came as a frame, it is of the same library and has the same index. Otherwise it is of
        `library`, or else of the first that is installed of pandas, Polars and Arrow.
        """
        return self._origin.frame(to_table(self, self._columns()), library)

    def _columns(self) -> pa.Schema:
        """The columns that these predictions fill. A field that was passed through keeps its own type."""
        columns = [*_ALWAYS, *(c for c in _OPTIONAL if any(getattr(p, c.name) is not None for p in self))]
        for path in (self[0].fields if self else None) or ():
            columns.append(_passed_column(path, as_column(_passed(self, path)).type))
        return pa.schema(columns)


def columns_of(release: Release) -> pa.Schema:
    """The columns of a release's predictions, known before any is made. So a field passes through as text."""
    wanted = {"probabilities": release.top_classes, "reasons": release.explain}
    passed = (_passed_column(path, pa.string()) for path in release.schema.pass_through)
    return pa.schema([*_ALWAYS, *(column for column in _OPTIONAL if wanted.get(column.name)), *passed])


def to_table(predictions: Sequence[Prediction], columns: pa.Schema) -> pa.Table:
    """Predictions as an Arrow table with these columns."""
    return pa.table([_cells(predictions, column) for column in columns], schema=columns)


def _cells(predictions: Sequence[Prediction], column: pa.Field) -> pa.Array:
    if column.name not in _OWN:
        values = _passed(predictions, column.metadata[b"path"].decode())
        return (
            pa.array(map(cell_text, values), column.type) if column.type == pa.string() else as_column(values)
        )
    values = list(map(attrgetter(column.name), predictions))
    return pa.array(msgspec.to_builtins(values) if column.name == "reasons" else values, column.type)


def _passed_column(path: str, kind: pa.DataType) -> pa.Field:
    return pa.field(f"event.{path}" if path in _OWN else path, kind, metadata={"path": path})


def _passed(predictions: Sequence[Prediction], path: str) -> list[Any]:
    return [(prediction.fields or {}).get(path) for prediction in predictions]
