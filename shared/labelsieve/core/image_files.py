"""Finding the image files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")


def image_files(folder: Path) -> Iterator[Path]:
    """The images in and below a folder, in order of name. Hidden files and linked folders are passed over."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, n) for n in sorted(files) if n.lower().endswith(SUFFIXES) and n[0] != ".")


def holds_images(path: Path) -> bool:
    return any(image_files(path))
