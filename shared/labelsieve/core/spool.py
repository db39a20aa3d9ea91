"""A list for more items than memory should hold."""

import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from typing import Any, TypeVar

import msgspec

from labelsieve.core.errors import InputError

T = TypeVar("T")

BYTES_IN_MEMORY = 2_000_000


class Spool(Sequence[T]):
    """Items that are kept as JSON, in a temporary file with no name once they are many.

    >>> pairs = Spool(tuple[str, int], [("a", 1), ("b", 2)])
    >>> len(pairs), pairs[-1], list(pairs)
    (2, ('b', 2), [('a', 1), ('b', 2)])
    """

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        self._decode = msgspec.json.Decoder(kind).decode
        self._file = SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115 (it lasts as long as the spool)
        weakref.finalize(self, self._file.close)
        self._bounds, self._lock = array("q", [0]), threading.Lock()
        self._is_at_end = True
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        encoded = msgspec.json.encode(item)
        try:
            # Seeking would empty the file's buffer for each item.
            if not self._is_at_end:
                self._file.seek(self._bounds[-1])
            self._file.write(encoded)
        except OSError as error:
            raise InputError(f"cannot write a temporary file ({error.strerror}); set TMPDIR") from None
        self._bounds.append(self._bounds[-1] + len(encoded))
        self._is_at_end = True

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(row := range(len(self))[index], range):
            return [self[each] for each in row]
        with self._lock:
            self._is_at_end = False
            self._file.seek(self._bounds[row])
            return self._decode(self._file.read(self._bounds[row + 1] - self._bounds[row]))

    def blocks(self, most: int, rows: Iterable[int] | None = None) -> Iterator[list[T]]:
        """The items at these `rows`, or all: at `most` so many at a time, and fewer if they are large."""
        block, size = [], 0
        for row in range(len(self)) if rows is None else rows:
            block.append(self[row])
            size += self._bounds[row + 1] - self._bounds[row]
            if len(block) == most or size >= BYTES_IN_MEMORY:
                yield block
                block, size = [], 0
        if block:
            yield block
