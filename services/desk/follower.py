"""Following the ledger as it grows."""

from collections.abc import Collection
from dataclasses import dataclass

from labelsieve.core.entries import Entry
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import read_histories
from labelsieve.ledger.store import Store

ENTRIES_AT_A_TIME = 200


@dataclass(frozen=True, slots=True)
class LedgerCursor:
    """The number of the last entry read, and that entry, by which a replaced ledger is recognised."""

    number: int = 0
    entry: Entry | None = None


@dataclass(frozen=True, slots=True)
class LedgerUpdate:
    """The histories that one read of the ledger found changed, and whether there is more to read."""

    cursor: LedgerCursor
    histories: list[History]
    counters: dict[str, int] | None
    """The store's counters, or None if nothing changed."""
    more: bool


def read_changes(store: Store, cursor: LedgerCursor, also: Collection[str]) -> LedgerUpdate | None:
    """Read the events that changed after `cursor`, and those in `also`.

    It returns None if the ledger has been replaced, as after a restore.
    """
    page = store.read(max(0, cursor.number - 1), ENTRIES_AT_A_TIME)
    more = len(page) == ENTRIES_AT_A_TIME
    if cursor.number and (not page or page.pop(0) != cursor.entry):
        return None
    keys = dict.fromkeys([*(entry.key for entry in page), *also])
    if not keys:
        return LedgerUpdate(cursor, [], None, more=False)
    reached = LedgerCursor(cursor.number + len(page), page[-1]) if page else cursor
    return LedgerUpdate(reached, read_histories(store, keys), store.counters(), more)
