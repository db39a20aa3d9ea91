"""Writing a file so that it is either whole or untouched."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labelsieve.core.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only if the block ends without an error."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    finally:
        if partial.is_file():
            partial.unlink()
