"""Reading Parquet files, and tables that are already in memory."""

from collections.abc import Container, Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from labelsieve.core.values import plain_value
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files.json_lines import RECORDS_PER_CHUNK
from labelsieve.inputs.files.rows import Chunk, Locator, chunk_of_records, match_headers, named_columns
from labelsieve.inputs.files.unpacking import check_expansion, open_binary
from labelsieve.inputs.frames import Frame

_PANDAS_INDEX = "__index_level_"
_CHUNK_ROWS = 4096
_PROBE_ROWS = 64
_BUFFER_BYTES = 1 << 16
_BYTES_OF_A_NUMBER = 8


def read_parquet(path: Path, codec: str | None, fields: Fields) -> Iterator[tuple[Chunk, Locator]]:
    """The rows of a Parquet file: as columns if it is flat, and as whole records if it is nested."""
    return _chunks(parquet_blocks(path, codec), fields)


def read_frame(frame: Frame, fields: Fields) -> Iterator[tuple[Chunk, Locator]]:
    """The rows of a table in memory, as `read_parquet` would give them."""
    table = frame.table
    parts = (table.slice(start, _CHUNK_ROWS) for start in range(0, len(table), _CHUNK_ROWS))
    blocks = (_plain_table(pa.concat_batches(part.to_batches())) for part in parts)
    return _chunks(blocks, fields, frame.rows_before)


def parquet_blocks(
    path: Path, codec: str | None = None, wanted: Container[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """A Parquet file's rows, a few thousand at a time. Only the `wanted` columns are read, or all."""
    with open_binary(path, codec) as stream:
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        columns = [column for column in file.schema_arrow if not column.name.startswith(_PANDAS_INDEX)]
        columns = [column for column in columns if wanted is None or column.name in wanted]
        names = [column.name for column in columns]
        unbounded = [column.name for column in columns if not pa.types.is_primitive(column.type)]
        _check_size(path, file, unbounded)
        nested = any(pa.types.is_nested(column.type) for column in columns)
        size = 0.0
        for block in file.iter_batches(
            RECORDS_PER_CHUNK if nested else _CHUNK_ROWS, columns=names, use_threads=False
        ):
            table = _plain_table(block)
            check_expansion(path, size := size + _size(table, set(unbounded)))
            yield table


def _chunks(
    blocks: Iterable[pa.RecordBatch], fields: Fields, rows: int = 0
) -> Iterator[tuple[Chunk, Locator]]:
    for table in blocks:
        if any(map(pa.types.is_nested, table.schema.types)):
            chunk = chunk_of_records(plain_value(table.to_pylist(maps_as_pydicts="lossy")), fields)
        else:
            chunk = Chunk(named_columns(match_headers(table.schema.names, fields), table), len(table))
        yield chunk, partial(_place, rows)
        rows += len(table)


def _place(start: int, row: int) -> str:
    return f"row {start + row + 1}"


def _check_size(path: Path, file: pq.ParquetFile, names: list[str]) -> None:
    """Refuse a file that would unpack too far, before it is read.

    Its declared size counts a repeated value only once, so the first rows of these columns are measured too.
    """
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    check_expansion(path, sum(group.total_byte_size for group in groups))
    check_expansion(
        path, sum(group.column(n).num_values for group in groups for n in range(group.num_columns))
    )
    if names and (probe := next(file.iter_batches(_PROBE_ROWS, columns=names, use_threads=False), None)):
        check_expansion(path, _size(_plain_table(probe), set(names)) / len(probe) * file.metadata.num_rows)


def _size(chunk: pa.RecordBatch, names: set[str]) -> float:
    """Roughly the fewest bytes that these columns would take as text, where a number may be one digit."""
    columns = [chunk.column(index) for index, name in enumerate(chunk.schema.names) if name in names]
    return float(sum(c.nbytes / (1 if pa.types.is_string(c.type) else _BYTES_OF_A_NUMBER) for c in columns))


def _plain_table(table: pa.RecordBatch) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(_plain, table.columns)), table.schema.names)


def _plain(column: pa.Array) -> pa.Array:
    """The column as numbers, flags, text, or nested values whose times are text."""
    kind, types = column.type, pa.types
    if types.is_floating(kind):
        return column.cast(pa.float64())
    if types.is_integer(kind) or types.is_decimal(kind) or types.is_boolean(kind) or types.is_null(kind):
        return column
    if types.is_nested(kind):
        return column.cast(_without_times(kind))
    if types.is_dictionary(kind):
        return _plain(column.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
        return pa.array(plain_value(column.to_pylist()), pa.string())
    return column.cast(pa.string())


def _without_times(kind: pa.DataType) -> pa.DataType:
    """The same nested type with text in place of its times, since Python's times cannot hold nanoseconds."""
    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(_without_times(part.type)) for part in kind])
    if pa.types.is_map(kind):
        return pa.map_(_without_times(kind.key_type), _without_times(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_without_times(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind
