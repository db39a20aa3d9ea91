"""Finding the history of an event that the ledger may already hold in another spelling."""

from collections.abc import Iterable, Sequence

from labelsieve.core.entries import Entry, Erased
from labelsieve.core.messages import Event
from labelsieve.inputs.blocklist import ErasedEvents
from labelsieve.inputs.format_2_names import old_spellings, with_present_id
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.history import History
from labelsieve.ledger.store import Store


class EventIndex:
    """Knows the erased events, and the events that the ledger holds under another key than the schema's.

    An event keeps the key with which it entered the ledger, since its questions' ids and its records in
    Kafka contain that key. It differs from the schema's key if the event entered before format 3, or
    arrived with its label in it.
    """

    def __init__(self, schema: Schema, store: Store) -> None:
        self.erased = ErasedEvents(schema)
        self._schema, self._store = schema, store
        self._ledger_keys: dict[str, str] = {}
        self._has_old_keys = False

    def add(self, entries: Iterable[Entry], histories: Iterable[History]) -> None:
        """Take note of some entries of the ledger, and of the events that they are about."""
        for entry in entries:
            if isinstance(entry, Erased):
                self.erased.add(entry)
        for history in histories:
            self._has_old_keys = self._has_old_keys or history.has_old_key
            for key in self.other_keys(history):
                self._ledger_keys.setdefault(key, history.key)

    def other_keys(self, history: History) -> set[str]:
        """The keys that an event of the ledger would get if it arrived now, apart from the one it has."""
        if history.erased or not history.entries:
            return set()
        event = history.event
        if history.has_old_key:
            return set(map(self._schema.key, (event, with_present_id(event)))) - {history.key}
        # It has its own key, which is slow to compute.
        return {self._schema.other_key(event) or history.key} - {history.key}

    def find(self, events: Sequence[Event]) -> list[History]:
        """Each event's history. One that is new to the ledger gets an empty history under its own key."""
        candidates = [[self._ledger_keys.get(key, key) for key in self._keys_of(event)] for event in events]
        held = self._store.about({key for keys in candidates for key in keys})
        found = (next((key for key in keys if held[key]), None) for keys in candidates)
        return [
            History(key or event.key, held[key] if key else [], event)
            for key, event in zip(found, events, strict=True)
        ]

    def _keys_of(self, event: Event) -> list[str]:
        keys = [event.key, self._schema.key(event)]
        if not self._has_old_keys:
            return keys
        # An older ledger may hold one event under two spellings, so the same spelling comes first.
        return [event.format_2_key, *keys, *(old.key for old in old_spellings(event, self._schema))]
