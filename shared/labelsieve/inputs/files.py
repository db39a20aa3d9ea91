"""Reading a file of events as a stream of chunks."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from labelsieve.errors import InputError
from labelsieve.inputs.delimited import read_delimited
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.labelled import Labelled, join_labelled
from labelsieve.inputs.lines import read_json_lines
from labelsieve.inputs.parquet import read_parquet

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_lines,
    ".parquet": read_parquet,
}


def read_file(path: Path, fields: Fields) -> Iterator[Labelled]:
    """The rows of a CSV, TSV, JSON Lines or Parquet file, in order, a few thousand at a time."""
    name = Path(path.name.lower())
    codec = _CODECS.get(name.suffix)
    reader = _READERS.get((name.with_suffix("") if codec else name).suffix)
    rows = 0
    try:
        if not path.is_file():
            raise InputError("this is not a file" if path.exists() else "there is no such file")
        if reader is None:
            raise InputError(
                f"the name should end in one of {', '.join(_READERS)}, "
                f"followed by one of {', '.join(_CODECS)} if the file is compressed"
            )
        for chunk in reader(lambda: pa.input_stream(path, compression=codec), fields):
            rows += len(chunk)
            yield chunk
        if not rows:
            raise InputError("it has no rows")
    except (InputError, OSError, pa.ArrowException) as error:
        raise InputError(f"{path}: {error}") from None


def load_file(path: Path, fields: Fields) -> Labelled:
    """A whole file, in memory."""
    return join_labelled(list(read_file(path, fields)))
