"""Restoring entries to a store that has lost them, and rebuilding the counters as they go in."""

from collections import Counter
from collections.abc import Mapping, Sequence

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
    counted: dict[str, Mapping[str, int]] = {
        key: History(key, held[key]).tally() for key in held if held[key]
    }
    new: list[Entry] = []
    strays, step, uncounted = [], length + 1, set()

    def count(key: str) -> None:
        tally = History(key, held[key]).tally()
        counts = {name: -n for name, n in counted.get(key, {}).items()}
        counts |= {name: n + counts.get(name, 0) for name, n in tally.items()}
        counted[key] = tally
        for name, n in (note_additions(counts, counters, step) | counts).items():
            counters[name] += n

    for entry in page:
        if _is_stray(entry, earlier := held[entry.key]):
            strays.append(entry)
            continue
        # Consecutive examples were one write, and must share its number to keep the classes in order.
        if not (isinstance(entry, Example) and (not new or isinstance(new[-1], Example))):
            step = length + len(new) + 1
        new.append(entry)
        if isinstance(entry, Change):
            counters[counter_of(entry)] = step
            continue
        earlier.append(entry)
        counters["events"] = max(counters["events"], _events_seen(entry))
        # Counting is slow, so it is done once for each event unless the entry might have added a class.
        if all(map(_concerns_labellers, earlier)):
            uncounted.add(entry.key)
        else:
            uncounted.discard(entry.key)
            count(entry.key)
    for key in uncounted:
        count(key)
    counters.subtract(before)
    store.append(new, {name: n for name, n in counters.items() if n}, after=length)
    return strays


def _concerns_labellers(entry: Entry) -> bool:
    return isinstance(entry, Answer) or (isinstance(entry, Question) and entry.role == "labeller")


def _is_stray(entry: Entry, earlier: Sequence[Entry]) -> bool:
    if isinstance(entry, Answer):
        was_asked = any(isinstance(held, Question) and held.id == entry.question for held in earlier)
        return not was_asked or any(isinstance(held, Erased) for held in earlier)
    return isinstance(entry, JoinedAudit | SetAside | Withdrawal) and not earlier


def _events_seen(entry: Entry) -> int:
    if isinstance(entry, Question):
        return entry.notes.events_seen
    return entry.events_seen if isinstance(entry, Example | Erased) else 0
