"""Finding the events that an erasure is about, and replacing their entries in the ledger."""

import uuid
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any

import msgspec

from labelsieve.core.entries import Blank, Charge, Condition, Erased, identity
from labelsieve.core.errors import InputError
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Event
from labelsieve.core.values import MAX_EXACT_FLOAT, fold, plain_value
from labelsieve.inputs.blocklist import ErasedEvents
from labelsieve.inputs.format_2_names import as_table_number
from labelsieve.inputs.records import as_category
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.format import FORMAT
from labelsieve.ledger.history import CALLS_PREFIX, TRUSTED_PREFIX, WITHDRAWN_PREFIX, History
from labelsieve.ledger.store import Store
from labelsieve.task import Task

HAS_ERASED = "has_erased"
"""The name of a stored value that is set once anything is erased.

It is OLD_NAMES if some erased event's hashes are from before format 3, and otherwise ONLY_PRESENT_NAMES.
"""
OLD_NAMES, ONLY_PRESENT_NAMES = b"1", b"3"
WAS_ERASED = "that event was erased"


def condition_for(path: str, value: object) -> Condition:
    """The condition that an event has this value at this path."""
    try:
        value = plain_value(value)
    except TypeError:
        value = None
    text, salt = as_category(value), uuid.uuid4().hex
    if not path.strip() or text is None or isinstance(value, list | dict):
        raise InputError("to erase, name a field and one value that is not blank, as in customer=4711")
    rounded = as_category(as_table_number(text))
    return Condition(fold(path), salt, fingerprint(salt, text), fingerprint(salt, rounded))


class Matcher:
    """Collects the events that meet a condition."""

    def __init__(self, condition: Condition, schema: Schema) -> None:
        self.keys: set[str] = set()
        self.contents: set[str] = set()
        """The events' content keys, which recognise them when they come again under another key."""
        self.uncertain: set[str] = set()
        """The keys of the events that hold the value's nearest float, and so may hold a neighbour of it."""
        self.path_found = False
        self._condition, self._schema = condition, schema

    def take(self, event: Event, *, raw: bool = False) -> bool:
        """Collect the event if it matches, and say whether it did.

        A `raw` event still has the fields under `input.drop`.
        """
        condition, schema = self._condition, self._schema
        values = list(_values_at(event.data, condition.path))
        values += [event.id] if condition.path == fold(schema.spec.id) else []
        self.path_found |= bool(values)
        digests = [(value, fingerprint(condition.salt, as_category(value))) for value in values]
        # Format 2 stored a table's numbers as floats, which lost their leading zeros and their last digits.
        floats = [v for v, digest in digests if isinstance(v, float) and digest == condition.rounded_digest]
        exact = any(digest == condition.digest for _, digest in digests)
        if not (exact or any(abs(number) < MAX_EXACT_FLOAT for number in floats)):
            self.uncertain.update([event.key] if floats else [])
            return False
        kept = Event(event.id, schema.kept(event.data)) if raw else event
        self.keys.add(kept.key)
        self.contents.add(schema.content_key(kept))
        return True

    def take_held(self, history: History) -> bool:
        """As `take`, for an event of the ledger. A moved image also matches by its later paths."""
        event = history.event
        moved = (label.event for label in history.imports if label.event.id != event.id)
        return self.take(event) or any(map(self.take, moved))


def erased_among(store: Store, events: Sequence[Event]) -> set[str]:
    """The keys of those of these events that are erased, for a reader that does not hold the ledger."""
    # Redis may be emptied between the two reads, and then it holds no erasures either.
    if not events or not (kind := store.get(HAS_ERASED)) or not (task := store.get("task")):
        return set()
    erased = ErasedEvents(Schema(msgspec.json.decode(task, type=Task).input))
    erased.has_old_names = kind == OLD_NAMES
    names = [erased.names_of(event) for event in events]
    held = store.about(set().union(*names))
    found = {name for name, entries in held.items() if any(isinstance(entry, Erased) for entry in entries)}
    return {event.key for event, own in zip(events, names, strict=True) if own & found}


def remains_of(history: History) -> Erased:
    """The entry that is left of an erased event: its questions stay charged, and its answers do not count."""
    charges, counts = [], Counter[str]()
    for question in history.questions.values():
        reply = history.reply_to(question)
        free_call = reply and reply.usage and not reply.usage.charged
        if not free_call if question.to else history.is_charged(question):
            charges.append(
                Charge(question.purpose, question.asked_at, question.to, bool(question.notes.sampling))
            )
        # A reply to this call would now be refused, so the call must be assumed to have cost money.
        if question.purpose == "call" and not reply:
            counts[f"{CALLS_PREFIX}{question.to}:charged"] += 1
    for name, count in (+history.tally()).items():
        spending = name.endswith(("_questions", "_answered")) and ":" not in name
        if (
            spending
            or name.startswith((CALLS_PREFIX, WITHDRAWN_PREFIX))
            or name in ("second_opinions", "overturned", "corrected")
        ):
            counts[name] += count
        elif not name.startswith(TRUSTED_PREFIX):
            counts[WITHDRAWN_PREFIX + name] += count
    seen = max((question.notes.events_seen for question in history.questions.values()), default=0)
    return Erased(history.key, tuple(charges), dict(counts), seen, 2 if history.has_old_key else FORMAT)


def blank_out(store: Store, erased: Container[str]) -> None:
    """Replace every entry that says anything about these events with a blank."""
    start = 0
    for page in store.pages():
        numbered = enumerate(page, start + 1)
        gone = ((n, e) for n, e in numbered if e.key in erased and not isinstance(e, Erased | Blank))
        if blanks := {number: Blank(identity(entry), entry.key) for number, entry in gone}:
            store.replace(blanks)
        start += len(page)


def _values_at(value: Any, path: str) -> Iterator[Any]:
    """The values at a folded path. As with `input.drop`, a path passes through lists and ignores case."""
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif isinstance(value, dict):
        for key, inner in value.items():
            if path and f"{path}.".startswith(f"{fold(key)}."):
                yield from _values_at(inner, path[len(fold(key)) + 1 :])
    elif not path:
        yield value
