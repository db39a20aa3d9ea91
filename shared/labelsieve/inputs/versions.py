"""Recognising the updates of a database row. While its features stay the same, a row is one event."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from labelsieve.core.batch import Record
from labelsieve.core.classes import read_label
from labelsieve.core.entries import Entry, Erased, Example
from labelsieve.core.errors import InputError
from labelsieve.core.messages import MAX_NAME, Event, Question
from labelsieve.inputs.blocklist import ErasedEvents
from labelsieve.inputs.envelopes.connect import Version
from labelsieve.inputs.records import lookup
from labelsieve.inputs.schema import Schema
from labelsieve.task import Input

RECENT_BYTES = 100_000_000
_OVERHEAD_BYTES = 300
"""The memory that Python needs for each remembered row, besides its JSON."""


class Recognised(NamedTuple):
    """One version of a row, with what its earlier versions say about it."""

    row: Record
    """The row, with any long values that Debezium left out filled in."""
    first: Record
    """The version that stands for it: the one with the same features in the ledger, or the first seen."""
    outcome: str | None
    outcome_is_new: bool
    earlier: tuple[Record, ...] = ()
    """The row's versions with other features, which should get this outcome too."""
    erased: bool = False


def _outcome(value: object) -> str | None:
    """An outcome that is not one label stays as text. The trainer rejects it, and the row is still scored."""
    try:
        return read_label(value)
    except InputError:
        return str(value)[:MAX_NAME]


class _SeenRow(NamedTuple):
    """A version of a row as JSON, and the latest outcome that is known for it."""

    packed: bytes
    outcome: str | None


class RowVersions:
    """Remembers the most recent rows, and all that are in the ledger. One other thread may call `follow`."""

    def __init__(self, spec: Input) -> None:
        self._fields = Schema(spec)
        self._recent: OrderedDict[str, _SeenRow] = OrderedDict()
        self._recent_bytes = 0
        self._in_ledger: dict[str, dict[str, _SeenRow]] = {}
        """The ledger's versions of each row, by the row's id and then by the event's key."""
        self._ids: dict[str, str] = {}
        self._erased = ErasedEvents(self._fields)

    def follow(self, entries: Iterable[Entry]) -> None:
        """Take note of the rows, outcomes and erasures in these new ledger entries."""
        for entry in entries:
            if isinstance(entry, Question | Example):
                events = self._in_ledger.get(entry.event.id, {})
                outcome = entry.label if isinstance(entry, Example) and entry.source == "outcome" else None
                if outcome or entry.key not in events:
                    known = _SeenRow(msgspec.json.encode(entry.event.data), outcome)
                    self._in_ledger[entry.event.id] = events | {entry.key: known}
                    self._ids[entry.key] = entry.event.id
            elif isinstance(entry, Erased):
                self._erased.add(entry)
                if (row_id := self._ids.pop(entry.key, None)) is not None:
                    events = self._in_ledger.pop(row_id)
                    if rest := {key: known for key, known in events.items() if key != entry.key}:
                        self._in_ledger[row_id] = rest

    def recognise(self, row_id: str, version: Version) -> Recognised:
        """Compare a row with its earlier versions.

        Raises an InputError if Debezium left out a feature, and no earlier version is known to fill it in.
        """
        recent, in_ledger = self._recent.get(row_id), list(self._in_ledger.get(row_id, {}).values())[::-1]
        if recent and self._is_erased(row_id, recent):
            recent = None
        row = self._fields.kept(dict(version))
        self._complete(row, version.unavailable, recent or next(iter(in_ledger), None))
        if Event(row_id, row) in self._erased:
            return Recognised(row, row, None, outcome_is_new=False, erased=True)
        packed = msgspec.json.encode(row)
        known = self._with_same_features(packed, [*in_ledger, *filter(None, [recent])]) or _SeenRow(
            packed, None
        )
        if recent and recent.packed == known.packed and recent.outcome:
            known = recent  # Its outcome may not have reached the ledger yet.
        outcome = _outcome(lookup(row, path)) if (path := self._fields.spec.outcome) else None
        self._remember(row_id, _SeenRow(known.packed, outcome or known.outcome))
        first = row if known.packed == packed else msgspec.json.decode(known.packed)
        is_new = outcome not in (None, known.outcome) and not self._is_erased(row_id, known)
        # The ledger may not have the last version's outcome yet.
        others = {k.packed: k for k in (*in_ledger, *([recent] if recent and recent.outcome else ()))}
        stale = [k for k in others.values() if is_new and k.packed != known.packed and k.outcome != outcome]
        return Recognised(row, first, outcome, is_new, tuple(msgspec.json.decode(k.packed) for k in stale))

    def _is_erased(self, row_id: str, known: _SeenRow) -> bool:
        return bool(self._erased.names) and Event(row_id, msgspec.json.decode(known.packed)) in self._erased

    def _complete(self, row: Record, unavailable: Iterable[str], latest: _SeenRow | None) -> None:
        """Fill in, from the `latest` version, the long values that Debezium left out of an update."""
        left_out = list(filter(self._is_feature, unavailable))
        if latest:
            for column, value in msgspec.json.decode(latest.packed).items():
                # For an array of floats Debezium has no marker, and writes null.
                is_vector = isinstance(value, list) and float in map(type, value)
                if column in left_out or (is_vector and column in row and row[column] is None):
                    row[column] = value
        elif left_out:
            raise InputError(
                f"Debezium left out {left_out[0]!r}, which is long and did not change, and no earlier "
                "version of the row is known. Give the table REPLICA IDENTITY FULL"
            )

    def _is_feature(self, column: str) -> bool:
        if self._fields.named:
            return any(f"{path}.".startswith(f"{column}.") for path in self._fields.feature_paths)
        return column in self._fields.text or not self._fields.is_reserved(column)

    def _with_same_features(self, packed: bytes, earlier: list[_SeenRow]) -> _SeenRow | None:
        if not earlier:
            return None
        features = self._fields.identity(msgspec.json.decode(packed))
        return next(
            (k for k in earlier if self._fields.identity(msgspec.json.decode(k.packed)) == features), None
        )

    def _remember(self, row_id: str, known: _SeenRow) -> None:
        if row_id in self._recent:
            self._forget(row_id)
        self._recent[row_id] = known
        self._recent_bytes += len(known.packed) + _OVERHEAD_BYTES
        while self._recent_bytes > RECENT_BYTES:
            self._forget(next(iter(self._recent)))

    def _forget(self, row_id: str) -> None:
        self._recent_bytes -= len(self._recent.pop(row_id).packed) + _OVERHEAD_BYTES
