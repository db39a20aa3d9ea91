"""Images in files: a folder of them as rows, and the paths in a file's rows as the images that they name."""

import logging
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from labelsieve.core.errors import InputError
from labelsieve.core.image_files import SUFFIXES, image_files, passed_over
from labelsieve.inputs.fields import Fields, with_value
from labelsieve.inputs.files.rows import Chunk, Locator, RowError
from labelsieve.inputs.images import (
    IMAGE,
    MAX_EMBEDDED_CHARACTERS,
    THUMBNAIL_SIDE,
    decode,
    embedded,
    file_of,
    is_inline,
    is_url,
    why_unusable,
)
from labelsieve.inputs.records import lookup

ROWS_WITH_IMAGES = 128
"""The most rows in a chunk once their images are read in, which bounds the memory."""
MAX_FILE_BYTES = 100_000_000
MAX_NAMED = 20
"""The most unusable images that one message names, so that it fits on a screen."""

_log = logging.getLogger(__name__)


def read_folder(folder: Path, fields: Fields) -> Iterator[tuple[Chunk, Locator]]:
    """A row for each image, with its path as its id and the name of the folder that it is in as its label."""
    files, spec = (file.relative_to(folder) for file in image_files(folder)), fields.spec
    if not (part := list(islice(files, ROWS_WITH_IMAGES))):
        raise InputError(f"this folder holds no image whose name ends in {', '.join(SUFFIXES)}")
    if not fields.image and not spec.infer:
        raise InputError(f'this is a folder of images; set image = "{IMAGE}" in the task\'s [input]')
    _warn_of_other_files(folder.absolute())
    while part:
        names = [file.as_posix() for file in part]
        for name in names:
            if not name.isprintable():
                raise InputError(f"the name {name!r} is not plain text; rename that file")
        labels = [file.parent.name or None for file in part]
        columns = {spec.id: names, fields.image or IMAGE: [f"./{name}" for name in names], spec.label: labels}
        table = {header: pa.array(cells, pa.string()) for header, cells in columns.items()}
        yield Chunk(table, len(part)), names.__getitem__
        part = list(islice(files, ROWS_WITH_IMAGES))


def check_folder(folder: Path, start: int) -> None:
    """Refuse a folder with the names of its unusable images. The first `start` are known to be usable."""
    problems = []
    for file in islice(image_files(folder), start, None):
        name = file.relative_to(folder).as_posix()
        try:
            decode(_read(f"./{name}", folder), THUMBNAIL_SIDE)
        except (InputError, OSError) as error:
            problems.append(f"\n  {name if name.isprintable() else repr(name)}: {error}")
            if len(problems) > MAX_NAMED:
                break
    if problems:
        count = f"more than {MAX_NAMED}" if len(problems) > MAX_NAMED else len(problems)
        raise InputError(f"{count} of its images cannot be used:{''.join(problems[:MAX_NAMED])}")


@lru_cache(maxsize=8)
def _warn_of_other_files(folder: Path) -> None:
    """Cached so that it warns once, although a command reads its folder several times."""
    if others := list(passed_over(folder)):
        message = "%s: left out %s of its files, such as %r. Only images are read, and no linked folder"
        _log.warning(message, folder, f"{len(others):,}", others[0].relative_to(folder).as_posix())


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
        return embedded(_read(value, folder))
    except (InputError, OSError) as error:
        raise RowError(row, why_unusable(path, error)) from None


def _read(value: str, folder: Path | None) -> bytes:
    if (file := image_path(value, folder)).stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"its file is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    return file.read_bytes()
