"""Reading histories from the ledger, and the one class that appends to it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from msgspec import structs

from labelsieve.core.classes import Classes
from labelsieve.core.entries import Blank, Change, Entry, Erased, Example
from labelsieve.core.messages import Event, Question
from labelsieve.inputs.schema import Schema
from labelsieve.ledger import set_aside
from labelsieve.ledger.changes import Changes, counter_of
from labelsieve.ledger.erasure import remains_of
from labelsieve.ledger.history import TRUSTED_PREFIX, History
from labelsieve.ledger.lookup import EventIndex
from labelsieve.ledger.store import Store
from labelsieve.ledger.task_classes import UnknownLabels, known_classes, note_additions
from labelsieve.task import Task


def read_histories(store: Store, keys: Collection[str]) -> list[History]:
    return [History(key, entries) for key, entries in store.about(keys).items()]


def all_histories(store: Store) -> Iterator[list[History]]:
    """Every event in the ledger once, in the order in which they entered it, a page at a time."""
    return (first_seen_in(page, store) for page in store.pages())


def histories_until(store: Store, entry: int) -> list[History]:
    """Each event's history as it stood at this ledger entry, without the events that were erased since."""
    by_key: dict[str, list[Entry]] = {}
    for found in islice(chain.from_iterable(store.pages()), entry):
        if not isinstance(found, Change | Erased | Blank):
            by_key.setdefault(found.key, []).append(found)
    return [History(key, entries) for key, entries in by_key.items()]


def first_seen_in(page: Sequence[Entry], store: Store) -> list[History]:
    """The whole histories of the events that entered the ledger with one of these entries."""
    opened = {(entry.key, entry.id): None for entry in page if isinstance(entry, Example | Question)}
    histories = read_histories(store, dict.fromkeys(key for key, _ in opened))
    return [
        history for history in histories if not history.erased and (history.key, history.first.id) in opened
    ]


def read_index(task: Task, store: Store) -> EventIndex:
    """The index of a whole stored ledger, for a reader that has no `Ledger`."""
    index = EventIndex(Schema(task.input), store)
    for page in store.pages():
        index.add(page, first_seen_in(page, store))
    return index


@dataclass(frozen=True, slots=True)
class Update:
    """Entries that were just written or replayed, with the histories of the events that they affect."""

    entries: Sequence[Entry] = ()
    histories: Sequence[History] = ()

    def __add__(self, later: "Update") -> "Update":
        histories = {history.key: history for history in (*self.histories, *later.histories)}
        return Update([*self.entries, *later.entries], list(histories.values()))


class Ledger:
    """A task's ledger in a store. It appends entries, and keeps the few facts that follow from all of them.

    The entries themselves stay in the store. Call `replay` once to bring the sets of keys below up to date.
    """

    def __init__(self, task: Task, store: Store) -> None:
        self.task, self.store, self.schema = task, store, Schema(task.input)
        self.length = store.length()
        self._counters = Counter(store.counters())
        self.classes = known_classes(task, self._counters)
        """The present classes. The object is replaced if a class goes or is renamed, not if one is added."""
        self.changes = Changes(self._counters)
        self.index = EventIndex(self.schema, store)
        self.erased = self.index.erased.names
        """The hashes by which erased events are recognised."""
        self.orphans = UnknownLabels()
        self.split_off: dict[str, None] = {}
        """The keys of the events that are to be asked about again, because their class was split."""
        self.for_expert: dict[str, None] = {}
        """The keys of the events that a labeller said fit no class, until the expert is asked."""
        self.without_class: dict[str, None] = {}
        """The keys of all the events that a labeller said fit no class, until one has a trusted label."""

    def replay(self) -> Iterator[Update]:
        """Read the stored ledger a page at a time. Each event's whole history is yielded once."""
        for page in self.store.pages():
            histories = first_seen_in(page, self.store)
            self.index.add(page, histories)
            for history in histories:
                self._track(history)
            yield Update(page, histories)

    def events_seen(self) -> int:
        """How many events the scorers have counted."""
        return self.store.counters().get("events", 0)

    def histories(self, keys: Collection[str]) -> dict[str, History]:
        return {history.key: history for history in read_histories(self.store, keys)}

    def history_of(self, event: Event) -> History:
        """An event's history, under whichever key and spelling the ledger has it. A new event's is empty."""
        return self.index.find([event])[0]

    def record(self, entries: Sequence[Entry], *, events: int = 0, change: Change | None = None) -> Update:
        """Append those entries that the ledger lacks, and update the counters, in one atomic write."""
        new, now = [], self.store.now()
        held = iter(self.index.find([entry.event for entry in entries if isinstance(entry, Example)]))
        entries = [
            structs.replace(entry, at=now, stored_key=next(held).key) if isinstance(entry, Example) else entry
            for entry in entries
        ]
        before = self.histories(dict.fromkeys(entry.key for entry in entries))
        after: dict[str, History] = {}
        for entry in entries:
            history = after.get(key := entry.key, before[key])
            if not history.entries and isinstance(entry, Example | Question) and self.is_erased(entry.event):
                continue
            if not history.holds(entry):
                after[key] = History(key, [*history.entries, entry])
                new.append(entry)
        for key, history in after.items():
            if not change and (asides := list(set_aside.for_late_labels(history, self.changes))):
                after[key] = History(key, [*history.entries, *asides])
                new += asides
        counts = Counter(events=events)
        for key, history in after.items():
            counts.update(history.tally())
            counts.subtract(before[key].tally())
        changes = {name: n for name, n in counts.items() if n}
        changes |= note_additions(changes, self._counters, self.length + 1)
        if change:
            changes[counter_of(change)] = self.length + len(new) + 1
        self.store.append([*new, change] if change else new, changes, after=self.length)
        self.length += len(new) + bool(change)
        self._counters.update(changes)
        self.index.add(new, (history for key, history in after.items() if not before[key].entries))
        if change:
            self._apply_change(change)
        elif any(name.startswith(TRUSTED_PREFIX) for name in changes):
            after = self.histories(self._update_classes()) | after

        for history in after.values():
            self._track(history)
        return Update(new, list(after.values()))

    def change(self, change: Change) -> Update:
        """Record a change to the task, in one write with the entries that set labels aside."""
        if change.refused:
            return self.record([], change=change)
        histories = (history for page in all_histories(self.store) for history in page)
        return self.record(set_aside.for_change(change, histories, self.classes, self.changes), change=change)

    def erase(self, keys: Collection[str], change: Change) -> None:
        """Mark these events as erased, in one write. The caller must then blank their earlier entries."""
        found = self.histories(keys)
        found |= self.histories(sorted(key for h in found.values() for key in self.index.other_keys(h)))
        histories = [history for history in found.values() if not history.erased]
        counters = self._counters.copy()
        for history in histories:
            counters.subtract(history.tally())
        # A class stays even if its last label is erased, so the change lists it.
        left = known_classes(self.task, counters)
        change = structs.replace(
            change, into=tuple(name for name in self.classes.names if not left.find(name))
        )
        self.record(list(map(remains_of, histories)), change=change)

    def is_erased(self, event: Event) -> bool:
        return event in self.index.erased

    @property
    def labels(self) -> int:
        """How many labels the ledger holds: answers that were not undone, imports, examples and outcomes."""
        counted = ("labeller_answers", "expert_answers", "examples", "outcomes", "imports")
        return sum(self._counters[name] for name in counted) - self._counters["abstentions"]

    def classes_without(self, history: History) -> Classes:
        """The classes that there would be without this event's label."""
        return known_classes(self.task, self._counters - history.tally())

    def _apply_change(self, change: Change) -> None:
        self.changes = Changes(self._counters)
        if change.action not in ("pin", "unpin", "dismiss", "import") and not change.refused:
            self.classes, self.orphans = known_classes(self.task, self._counters), UnknownLabels()

    def _update_classes(self) -> list[str]:
        """Bring `classes` up to date, and return the keys of the events whose answers name a new class."""
        now = known_classes(self.task, self._counters)
        if set(now.names).issuperset(self.classes.names):
            for name in now.names:
                self.classes.add(name)
        else:
            self.classes = now
        return [key for name in now.names for key in self.orphans.take_keys(name)]

    def _track(self, history: History) -> None:
        self.orphans.track(history, self.classes)
        for keys, belongs in (
            (self.for_expert, history.needs_expert()),
            (self.without_class, history.fits_no_class()),
            (self.split_off, any(aside.ask_again for aside in history.asides) and history.lost_its_label()),
        ):
            if belongs:
                keys[history.key] = None
            else:
                keys.pop(history.key, None)
