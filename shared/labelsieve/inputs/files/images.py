"""Images in files: a folder of them as rows, and the paths in a file's rows as the images that they name."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from labelsieve.core.errors import InputError
from labelsieve.core.image_files import SUFFIXES, image_files
from labelsieve.inputs.fields import Fields, with_value
from labelsieve.inputs.files.rows import Chunk, Locator, RowError
from labelsieve.inputs.images import MAX_EMBEDDED_CHARACTERS, embedded, file_of, is_inline, is_url
from labelsieve.inputs.records import lookup

IMAGE = "image"
"""The field of a folder's rows that holds the image, unless the task names another."""
ROWS_WITH_IMAGES = 128
"""The most rows in a chunk once their images are read in, which bounds the memory."""
MAX_FILE_BYTES = 100_000_000


def read_folder(folder: Path, fields: Fields) -> Iterator[tuple[Chunk, Locator]]:
    """A row for each image, with its path as its id and the name of any folder around it as its label."""
    files, spec = (file.relative_to(folder) for file in image_files(folder)), fields.spec
    if not (part := list(islice(files, ROWS_WITH_IMAGES))):
        raise InputError(f"this folder holds no image whose name ends in {', '.join(SUFFIXES)}")
    if not fields.image and not spec.infer:
        raise InputError(f'this is a folder of images; set image = "{IMAGE}" in the task\'s [input]')
    while part:
        names = [file.as_posix() for file in part]
        for name in names:
            if not name.isprintable():
                raise InputError(f"the name {name!r} is not plain text; rename that file")
        labels = [file.parts[0] if len(file.parts) > 1 else None for file in part]
        columns = {spec.id: names, fields.image or IMAGE: [f"./{name}" for name in names], spec.label: labels}
        table = {header: pa.array(cells, pa.string()) for header, cells in columns.items()}
        yield Chunk(table, len(part)), names.__getitem__
        part = list(islice(files, ROWS_WITH_IMAGES))


def with_images(
    chunks: Iterator[tuple[Chunk, Locator]], path: str, folder: Path | None
) -> Iterator[tuple[Chunk, Locator]]:
    """The same rows in smaller chunks, each holding the image at `path` itself, shrunk if need be."""
    for chunk, locate in chunks:
        for start in range(0, chunk.size, ROWS_WITH_IMAGES):
            rows, size = slice(start, start + ROWS_WITH_IMAGES), min(ROWS_WITH_IMAGES, chunk.size - start)
            place = partial(_shifted, locate, start)
            try:
                yield Chunk(_read_images(chunk, rows, path, folder), size, chunk.delimiter), place
            except RowError as error:
                raise InputError(f"{place(error.row)}: {error}") from None


def image_path(value: str, folder: Path | None) -> Path:
    """The file that a row names. It must lie under `folder`, even after links are followed."""
    if is_url(value):
        raise InputError(f"it is {value[:60]!r}, and no URL is ever fetched")
    if folder is None:
        raise InputError(
            f"it is {value[:60]!r}, and only a file's rows may hold a path; give the image's bytes"
        )
    try:
        file = (folder / value.strip()).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise InputError(f"{value[:200]!r} lies outside the folder {folder.absolute()}")
        if file.is_file():
            return file
    except (OSError, ValueError, RuntimeError):
        pass
    raise InputError(f"{value[:60]!r} is neither base64 of an image nor a file under {folder.absolute()}")


def _shifted(locate: Locator, start: int, row: int) -> str:
    return locate(start + row)


def _read_images(chunk: Chunk, rows: slice, path: str, folder: Path | None) -> Any:
    if isinstance(chunk.rows, list):
        return [
            with_value(record, path, _inline(row, lookup(record, path), path, folder))
            for row, record in enumerate(chunk.rows[rows])
        ]
    columns = {name: column[rows] for name, column in chunk.rows.items()}
    if path in columns and pa.types.is_string(columns[path].type):
        cells = (_inline(row, cell, path, folder) for row, cell in enumerate(columns[path].to_pylist()))
        columns[path] = pa.array(list(cells), pa.string())
    return columns


def _inline(row: int, value: Any, path: str, folder: Path | None) -> Any:
    # This is how Hugging Face's datasets write an image to Parquet.
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        value = value["bytes"] or value["path"]
    if not isinstance(value, str) or not value.strip():
        return value
    try:
        if is_inline(value):
            return embedded(file_of(value)) if len(value) > MAX_EMBEDDED_CHARACTERS else value
        if (file := image_path(value, folder)).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"its file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        return embedded(file.read_bytes())
    except (InputError, OSError) as error:
        raise RowError(row, f"the image in {path} cannot be used: {error}") from None
