"""Data frames of pandas, Polars and Arrow, as input and as results. None of them need be installed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import msgspec
import narwhals as nw
import pyarrow as pa
from PIL.Image import Image

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError
from labelsieve.core.values import as_text, fold, plain_value
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.images import embedded

DataFrame = Any
"""A frame of pandas, Polars or Arrow, or anything else that offers Arrow's stream interface."""
Records = Iterable[Record] | DataFrame
Library = Literal["pandas", "polars", "pyarrow"]
_LIBRARIES: tuple[Library, ...] = ("pandas", "polars", "pyarrow")


@dataclass(frozen=True, eq=False)
class FrameOrigin:
    """Which library a frame came from, and its index, so that results can go back in the same form."""

    library: Library | None = None
    index: Any = None

    def frame(self, table: pa.Table, library: Library | None = None) -> DataFrame:
        """The table as a frame of `library`. By default that is the origin's, or the first one installed."""
        library = library or self.library or next(name for name in _LIBRARIES if find_spec(name))
        if library not in _LIBRARIES or not find_spec(library):
            raise InputError(f"{library!r} is not installed, or is none of {', '.join(_LIBRARIES)}")
        if library != "pandas":
            return nw.from_arrow(table, backend=library).to_native()
        frame = table.to_pandas(maps_as_pydicts="lossy")
        for name in (column.name for column in table.schema if pa.types.is_list(column.type)):
            frame[name] = frame[name].map(list, na_action="ignore")  # Arrow gives NumPy arrays of objects.
        return frame if self.index is None else frame.set_axis(self.index)


@dataclass(frozen=True, eq=False)
class Frame:
    """A table in memory. Whatever reads a file also reads one of these, as if it were a Parquet file."""

    table: pa.Table
    origin: FrameOrigin = FrameOrigin()
    name: str = "the frame"
    """What error messages call it."""
    rows_before: int = 0
    """If it is a part of a larger table, how many rows of that come before it."""
    folder: Path | None = None
    """If it is a part of a file, the folder under which its rows may name images."""

    def __str__(self) -> str:
        return self.name

    def select(self, names: Collection[str]) -> "Frame":
        """Only the columns that have one of these names."""
        places = [place for place, name in enumerate(self.table.column_names) if name in names]
        return replace(self, table=self.table.select(places))

    def flattened(self, fields: Fields) -> "Frame":
        """A column for each path that predicting reads, if each is a plain value in the frame's structs.

        Columns are read many times as fast as records. Any other frame is returned as it is.
        """
        table = self.table
        while fields.named and any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        if table is self.table:
            return self
        names, needed = table.column_names, {*fields.feature_paths, *fields.pass_through}
        needed |= {
            fields.spec.id for name in names if f"{fold(name)}.".startswith(f"{fold(fields.spec.id)}.")
        }
        if any(names.count(path) != 1 or pa.types.is_nested(table[path].type) for path in needed):
            return self
        return replace(self, table=table).select(needed)

    def records(self) -> list[Record]:
        records: list[Record] = self.table.to_pylist(maps_as_pydicts="lossy")
        return records


def as_frame(data: object) -> Frame | None:
    """The Arrow form of a data frame, or None if `data` is something else."""
    if isinstance(data, Frame):
        return data
    if type(data).__module__.startswith("pyspark."):
        raise InputError("a Spark DataFrame may not fit in memory; score it with labelsieve.spark.predict")
    try:
        if nw.dependencies.is_pandas_dataframe(data):
            # Arrow would refuse the whole frame for one column of mixed types, or for a repeated name.
            names, columns = list(map(str, data.columns)), [as_column(column) for _, column in data.items()]
            return Frame(pa.table(columns, names), FrameOrigin("pandas", data.index))
        if nw.dependencies.is_polars_dataframe(data) or nw.dependencies.is_polars_lazyframe(data):
            return Frame(data.lazy().collect().to_arrow(), FrameOrigin("polars"))
        if hasattr(data, "__arrow_c_stream__") and not nw.dependencies.is_into_series(data):
            return Frame(pa.table(data), FrameOrigin("pyarrow"))
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise InputError(f"the frame cannot be read: {error}") from None
    return None


def records_of(data: Records) -> tuple[list[Record], FrameOrigin]:
    """The rows of a frame or the items of any other iterable, and where they came from."""
    if frame := as_frame(data):
        return frame.records(), frame.origin
    if isinstance(data, Mapping | str | bytes) or not isinstance(data, Iterable):
        raise InputError("records should be a data frame or a list of dicts; put a single one in a list")
    return list(data), FrameOrigin()


def values_of(values: Iterable[Any], rows: int, what: str = "labels") -> list[Any]:
    """A column of any library as a list, which must have a value for each of the rows, in their order."""
    if as_frame(values) or isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{what} should be one column or a list, and not a {type(values).__name__}")
    found = list(values.to_pylist() if hasattr(values, "to_pylist") else values)
    if len(found) != rows:
        raise InputError(f"there are {rows} records and {len(found)} {what}")
    return found


def frame_of_records(records: Iterable[Record]) -> Frame:
    """A table of these dicts, with a column for each key that any of them has."""
    rows = records_of(records)[0]
    for row in rows:
        if not isinstance(row, Mapping):
            raise InputError(f"a record must be a dict, and this is {str(row)[:40]!r}")
    keys = dict.fromkeys(key for row in rows for key in row)
    try:
        columns = [as_column([_plain_cell(row.get(key)) for row in rows]) for key in keys]
    except (TypeError, UnicodeError) as error:
        raise InputError(f"a record must be a dict of numbers, text, lists and dicts: {error}") from None
    return Frame(pa.table(columns, list(map(str, keys))), name="the records")


def as_column(values: Any) -> pa.Array:
    """A column in one of Arrow's types. If its values share none, each is written as text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array(map(cell_text, map(_plain_cell, values)), pa.string())


def _plain_cell(value: Any) -> Any:
    return embedded(value) if isinstance(value, Image) else plain_value(value)


def cell_text(value: Any) -> str | None:
    """A plain value as text. A list or an object is written as JSON."""
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else as_text(value)
