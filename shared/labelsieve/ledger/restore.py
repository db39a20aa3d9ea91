"""Restoring entries to a store that has lost them, and rebuilding the counters as they go in."""

from collections import Counter
from collections.abc import Sequence

from labelsieve.core.entries import Change, Entry, Erased, Example, JoinedAudit, SetAside, Withdrawal
from labelsieve.core.messages import Answer, Question
from labelsieve.ledger.changes import counter_of
from labelsieve.ledger.history import History
from labelsieve.ledger.store import PAGE, Store
from labelsieve.ledger.task_classes import note_additions


def restore_entries(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    """Append the entries and their counts. Returns those left out because their question is missing."""
    pages = (entries[start : start + PAGE] for start in range(0, len(entries), PAGE))
    return [stray for page in pages for stray in _restore(store, page)]


def _restore(store: Store, page: Sequence[Entry]) -> list[Entry]:
    length, before = store.length(), Counter(store.counters())
    counters, held = before.copy(), store.about({entry.key for entry in page})
    new: list[Entry] = []
    strays, step = [], length + 1
    for entry in page:
        history = History(entry.key, held[entry.key])
        if _is_stray(entry, history):
            strays.append(entry)
            continue
        new.append(entry)
        # Consecutive examples were one write, and must share its number to keep the classes in order.
        step = step if all(isinstance(last, Example) for last in new[-2:]) else length + len(new)
        if isinstance(entry, Change):
            counters[counter_of(entry)] = step
            continue
        held[entry.key] = [*held[entry.key], entry]
        counts = History(entry.key, held[entry.key]).tally()
        counts.subtract(history.tally())
        counters.update(note_additions(counts, counters, step))
        counters.update(counts)
        counters["events"] = max(counters["events"], _events_seen(entry))
    counters.subtract(before)
    store.append(new, {name: n for name, n in counters.items() if n}, after=length)
    return strays


def _is_stray(entry: Entry, history: History) -> bool:
    if isinstance(entry, Answer):
        return entry.question not in history.questions
    return isinstance(entry, JoinedAudit | SetAside | Withdrawal) and not history.entries


def _events_seen(entry: Entry) -> int:
    if isinstance(entry, Question):
        return entry.notes.events_seen
    return entry.events_seen if isinstance(entry, Example | Erased) else 0
