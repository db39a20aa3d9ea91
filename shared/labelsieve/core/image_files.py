"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")
_OTHER_SUFFIXES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pgm", ".ppm", ".svg")
"""Files with these endings are meant as images too, so they are read or refused, and never passed over."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + _OTHER_SUFFIXES)


def image_files(folder: Path) -> Iterator[Path]:
    """The images in and below a folder, in order of name. Hidden files and linked folders are passed over."""
    return (path for path in _contents(folder) if _is_image(path))


def passed_over(folder: Path) -> Iterator[Path]:
    """The other files and the linked folders in and below a folder, apart from hidden ones."""
    return (path for path in _contents(folder) if not _is_image(path))


def holds_images(path: Path) -> bool:
    return any(file.suffix.lower() in SUFFIXES for file in image_files(path))


def _is_image(path: Path) -> bool:
    return is_image_name(path.name) and not path.is_dir()


def _contents(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted(files + links) if not name.startswith("."))
