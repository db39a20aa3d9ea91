"""Bringing what an earlier release stored up to the present format.

docs/reference/storage.md lists the formats. Only a writer migrates.
A reader works out in memory whatever the earlier format lacks.
"""

from collections import Counter

from labelsieve.inputs.schema import Schema
from labelsieve.ledger.format import FORMAT
from labelsieve.ledger.history import TRUSTED_PREFIX
from labelsieve.ledger.ledger import all_histories
from labelsieve.ledger.store import Store, stored_task

COPIES = {number: f"format-{number}" for number in range(1, FORMAT)}
_OLD_FIELDS = "fields_before_format_3"
_STREAM_COUNTERS = ("events", "rejected", "skipped", "missed", "lost")
"""The counters that the scorers keep. All others can be worked out from the ledger."""


def take_over(store: Store) -> None:
    """Become the store's one writer. If this is stopped at any step, the next writer starts it again."""
    # 1. Fence the older trainers, so that nothing changes under the copy.
    store.take_over()
    if (found := store.format()) < FORMAT:
        # 2. Keep a copy, with which the earlier release can go on.
        store.keep_copy(COPIES[found])
        # 3. Note the fields under which the learning curve was measured.
        store.put({_OLD_FIELDS: _stored_fields(store)})
        # 4. Change the contents and the format's number in one write.
        store.upgrade(_corrections(store), FORMAT)


def read_counters(store: Store) -> Counter[str]:
    """The counters as the present format defines them."""
    counters = Counter(store.counters())
    if store.format() < FORMAT:
        counters.update(_corrections(store))
    return counters


def fields_in_curve(schema: Schema, store: Store) -> tuple[object, ...]:
    """What stands for the task's fields in the hash that ties the learning curve to them.

    That is the schema's fingerprint. Older formats hashed only three of the settings, and a task keeps
    that hash for as long as its fields stay as they were at the migration, so that it keeps its curve.
    """
    old = store.get(_OLD_FIELDS) if store.format() == FORMAT else _stored_fields(store)
    if old == schema.fingerprint.encode():
        return schema.text, schema.numeric, schema.categorical
    return (schema.fingerprint,)


def _stored_fields(store: Store) -> bytes:
    return Schema(stored_task(store).input).fingerprint.encode() if store.get("task") else b""


def _corrections(store: Store) -> dict[str, int]:
    """What to add to an earlier format's counters.

    Format 1 included undone answers and left out answered questions. Format 2 did not count the labels that
    experts corrected outside a review, or the classes of corrected labels.
    """
    changes: Counter[str] = Counter()
    for histories in all_histories(store):
        for history in histories:
            changes.update(history.tally())
    changes.subtract(store.counters())
    found = {name: n for name, n in changes.items() if n and name not in _STREAM_COUNTERS}
    if store.format() == 1:
        return found
    return {name: n for name, n in found.items() if name == "corrected" or name.startswith(TRUSTED_PREFIX)}
