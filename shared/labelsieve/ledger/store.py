"""The interface of a store. `labelsieve.stores` implements it for SQLite and for Redis."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from labelsieve.core.entries import Entry
from labelsieve.core.errors import StoreError
from labelsieve.core.progress import step
from labelsieve.task import Task

PAGE = 1000


@dataclass(frozen=True, slots=True)
class Span:
    """A range of offsets in one partition or file, with how many events were scored, rejected and so on."""

    source: str
    start: int
    stop: int
    counts: Mapping[str, int]


class Store(ABC):
    """One task's ledger, counters and model.

    Anyone may read and count events. Only the handle that last called `take_over` may write the rest:
    any other gets a FencedError, and changes nothing.
    """

    @abstractmethod
    def now(self) -> float:
        """The time in seconds since the epoch. All budgets and expiry use this one clock."""

    @abstractmethod
    def take_over(self) -> None:
        """Become the store's only writer. Every earlier writer is fenced from now on."""

    @abstractmethod
    def append(self, entries: Sequence[Entry], counts: Mapping[str, int], *, after: int) -> None:
        """Add the entries and the counts in one atomic step, to a ledger that has `after` entries.

        Repeating the latest call changes nothing. A ledger of any other length is a FencedError.
        """

    @abstractmethod
    def replace(self, entries: Mapping[int, Entry]) -> None:
        """Overwrite the entries of these numbers, each with one about the same event."""

    @abstractmethod
    def scrub(self) -> str | None:
        """Remove overwritten data from the store's files. Returns the reason if that cannot be done."""

    @abstractmethod
    def length(self) -> int: ...

    @abstractmethod
    def read(self, after: int, limit: int = PAGE) -> list[Entry]:
        """The entries that follow entry number `after`. The first entry is number 1."""

    @abstractmethod
    def about(self, keys: Collection[str]) -> dict[str, list[Entry]]:
        """The entries about each of these events, in order, by the event's key."""

    @abstractmethod
    def count(self, span: Span) -> None:
        """Add a span's counts to the counters, leaving out the part whose offsets were counted before."""

    @abstractmethod
    def reached(self, source: str) -> int | None:
        """The offset up to which this source has been counted, or None if it never was."""

    @abstractmethod
    def counters(self) -> dict[str, int]: ...

    @abstractmethod
    def put(self, values: Mapping[str, bytes]) -> None:
        """Set several named values in one atomic step."""

    @abstractmethod
    def get(self, name: str) -> bytes | None: ...

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The names of the values that start with this prefix."""

    @abstractmethod
    def claim(self, name: str, value: bytes) -> bytes:
        """Set a named value unless it has one, and return the stored value. It needs no `take_over`."""

    @abstractmethod
    def format(self) -> int:
        """The version of the storage format. Raises StoreError if this release cannot read it."""

    @abstractmethod
    def keep_copy(self, name: str) -> None:
        """Make a complete copy of the store under this name, replacing any earlier copy of that name."""

    @abstractmethod
    def copied(self, copy: str, name: str) -> bytes | None:
        """A named value from a copy: empty if the copy lacks it, and None if there is no such copy."""

    @abstractmethod
    def drop_copy(self, name: str) -> None: ...

    @abstractmethod
    def upgrade(self, counts: Mapping[str, int], version: int) -> None:
        """Add to the counters and set the format, in one atomic step."""

    @abstractmethod
    def close(self) -> None: ...

    def number(self, name: str) -> int:
        """A named value as an integer, or 0 if it is not set."""
        return int(self.get(name) or 0)

    def pages(self, after: int = 0) -> Iterator[list[Entry]]:
        with step("Reading the ledger") as reading:
            while page := self.read(after):
                if len(page) == PAGE and reading.total is None:
                    reading.total = self.length()
                yield page
                reading.done = after = after + len(page)


def stored_task(store: Store) -> Task:
    """The task under which the store was last written."""
    stored = store.get("task")
    if stored is None:
        raise StoreError("the store holds no task yet")
    return msgspec.json.decode(stored, type=Task)
