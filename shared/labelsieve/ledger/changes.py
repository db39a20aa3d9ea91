"""The combined effect of a task's changes: its excluded labellers, its class names and its pinned model."""

import math
from collections.abc import Iterable, Mapping

import msgspec

from labelsieve.core.classes import fold_label
from labelsieve.core.entries import Change

CHANGE_PREFIX = "change:"
"""Each change is also a counter, so nobody has to scan the ledger for it. Its value is the entry's number."""


def counter_of(change: Change) -> str:
    return CHANGE_PREFIX + msgspec.json.encode(change).decode()


class Changes:
    """The state that results from applying, in order, every change that the store's counters list."""

    def __init__(self, counters: Mapping[str, int], *, until: float = math.inf) -> None:
        """The changes that were made after the time `until` are left out."""
        self.ids: set[str] = set()
        self.refusals: dict[str, str] = {}
        """The reason for each change that the trainer refused, by the change's id."""
        self.excluded: dict[str, float] = {}
        """The time at which each excluded labeller was excluded."""
        self.pinned: int | None = None
        self.pinned_entry = 0
        self.latest_at = 0.0
        self.erasure = ""
        """The id of the latest erasure."""
        self.names: dict[str, str] = {}
        """The present name of each class that a change has touched, by every folded name that it has had."""
        self.removed: dict[str, float] = {}
        """The time at which each removed class was removed, by its folded name."""
        self.applied: list[Change] = []
        """Every change that was not refused, oldest first."""
        self.dismissals: list[Change] = []
        self.dismissed: set[str] = set()
        """The keys of the unfamiliar events that an expert has dismissed."""
        stored = (name for name in counters if name.startswith(CHANGE_PREFIX))
        for name in sorted(stored, key=counters.__getitem__):
            if (change := msgspec.json.decode(name.removeprefix(CHANGE_PREFIX), type=Change)).at <= until:
                self._apply(change)

    def present_name(self, name: str) -> str:
        return self.names.get(fold_label(name), name)

    def rename(self, old: str, new: str) -> None:
        old = fold_label(self.present_name(old))
        former = [name for name, now in self.names.items() if fold_label(now) == old]
        self.names |= dict.fromkeys([*former, old, fold_label(new)], new)

    def _apply(self, change: Change) -> None:
        self.ids.add(change.id)
        if change.refused:
            self.refusals[change.id] = change.refused
            return
        self.applied.append(change)
        if change.action == "import":
            return
        if change.action == "dismiss":
            self.dismissals.append(change)
            self.dismissed.update(change.into)
            return
        self.latest_at = change.at
        match change.action:
            case "exclude":
                self.excluded[change.name] = change.at
            case "include":
                self.excluded.pop(change.name, None)
            case "rename" | "merge":
                self.rename(change.name, change.into[0])
            case "remove" | "split":
                self.removed[fold_label(change.name)] = change.at
                self._add(change.into)
            case "add":
                self._add(change.into)
            case "pin" | "unpin":
                self.pinned, self.pinned_entry = change.version, change.entry
            case "erase":
                self.erasure, self.pinned, self.pinned_entry = change.id, change.version, change.entry
                self._add(change.into)

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            self.names.setdefault(fold_label(name), name)
            self.removed.pop(fold_label(name), None)
