"""Following the ledger as it grows."""

from collections.abc import Collection
from dataclasses import dataclass

from labelsieve.loop.history import History
from labelsieve.loop.ledger import read_histories
from labelsieve.messages import Entry
from labelsieve.stores.base import Store

ENTRIES_AT_A_TIME = 200


@dataclass(frozen=True, slots=True)
class Place:
    """How far the ledger has been read, and the entry that stood there."""

    number: int = 0
    entry: Entry | None = None


@dataclass(frozen=True, slots=True)
class News:
    place: Place
    histories: list[History]
    counters: dict[str, int] | None
    """None if nothing was read."""
    more: bool


def read_news(store: Store, place: Place, also: Collection[str]) -> News | None:
    """The events that changed after `place`, and those in `also`. None if the ledger is not the one read."""
    page = store.read(max(0, place.number - 1), ENTRIES_AT_A_TIME)
    more = len(page) == ENTRIES_AT_A_TIME
    if place.number and (not page or page.pop(0) != place.entry):
        return None
    keys = dict.fromkeys([*(entry.key for entry in page), *also])
    if not keys:
        return News(place, [], None, more=False)
    reached = Place(place.number + len(page), page[-1]) if page else place
    return News(reached, read_histories(store, keys), store.counters(), more)
