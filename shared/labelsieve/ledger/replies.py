"""Checking answers and outcomes, and giving them the form that the ledger keeps."""

from collections.abc import Sequence

import msgspec
from msgspec import structs

from labelsieve.core.classes import Classes
from labelsieve.core.entries import Amendment, Entry, Example, Withdrawal
from labelsieve.core.errors import InputError
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer, Event, Outcome
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.records import MAX_RECORD_BYTES, TOO_LONG, check_depth
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.erasure import WAS_ERASED
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger, Update


def record_replies(
    replies: Sequence[Answer | Outcome], ledger: Ledger, schema: Schema
) -> tuple[Update, dict[int, str]]:
    """Write the acceptable replies to the ledger. Also returns why each other one was refused, by index.

    `schema` is the model's, which knows the fields that must hold numbers.
    """
    histories = ledger.histories({reply.key for reply in replies if isinstance(reply, Answer)})
    now, update, refused = ledger.store.now(), Update(), {}
    entries: list[Entry] = []
    for index, reply in enumerate(replies):
        changes_classes = False
        try:
            if isinstance(reply, Answer):
                entries.append(_admit_answer(reply, histories[reply.key], ledger, now))
                changes_classes = histories[reply.key].role_of(reply) == "expert"
            elif reply.undo:
                # The outcome that it takes back may be among the entries that are not written yet.
                update, entries = update + ledger.record(entries), []
                entries.append(_undo_outcome(_as_stored(reply, ledger), ledger))
                changes_classes = True
            else:
                outcome = _as_stored(reply, ledger)
                entry = admit_outcome(outcome, ledger.schema, ledger.classes, ledger.events_seen())
                _check_numbers(entry.event, schema, ledger)
                entries.append(entry)
                changes_classes = reply.new_class
        except InputError as error:
            refused[index] = str(error)
        # An expert's answer may add or take away the class that the next reply names, so it is written first.
        if entries and (changes_classes or index == len(replies) - 1):
            written, entries = ledger.record(entries), []
            histories |= {history.key: history for history in written.histories}
            update += written
    return update, refused


def record_examples(examples: Labelled, ledger: Ledger) -> Update:
    """Write labelled events to the ledger as trusted examples. Their labels may name new classes."""
    events, seen = examples.events, ledger.events_seen()
    if None in examples.labels:
        row = examples.labels.index(None)
        raise InputError(
            f"example {row + 1}, with the id {events.ids[row]!r}, has no {ledger.task.input.label!r}"
        )
    # Every label is checked before any class is added, so that a refusal changes nothing.
    labels = dict.fromkeys(filter(None, examples.labels))
    with_new = Classes([*ledger.classes.names, *labels])
    for label in () if ledger.task.input.exact_labels else labels:
        if not ledger.classes.find(label):
            with_new.check_single(label)
    names = {label: ledger.classes.match(label) or ledger.classes.add(label) for label in labels}
    classes = [names[label] for label in examples.labels if label]
    given = [Event(*event) for event in zip(events.ids, events.records, strict=True)]
    entries = [
        Example(fingerprint("example", name), event, name, "example", seen)
        for event, name, history in zip(given, classes, ledger.index.find(given), strict=True)
        # The ledger may hold the example under a name that its class had before.
        if not any(
            old.source == "example" and ledger.classes.find(old.label) == name for old in history.examples
        )
    ]
    return ledger.record(entries) if entries else Update()


def record_imports(amendment: Amendment, ledger: Ledger) -> Update:
    """Write those of an import's labels that are not already their labeller's latest."""
    histories, seen = ledger.index.find([label.event for label in amendment.labels]), ledger.events_seen()
    entries = [
        # A labeller may go back to an earlier label, so the label itself cannot be the id.
        structs.replace(label, id=f"import-{amendment.id}-{label.labeller}", events_seen=seen)
        for label, history in zip(amendment.labels, histories, strict=True)
        if not history.has_import(label)
    ]
    return ledger.record(entries) if entries else Update()


def _as_stored(outcome: Outcome, ledger: Ledger) -> Outcome:
    """The outcome without the fields that `input.drop` names, unless the ledger holds its event with them."""
    if (event := outcome.event) is None:
        return outcome
    if ledger.schema.dropped and not ledger.history_of(event).entries:
        event = Event(event.id, ledger.schema.kept(event.data))
    if ledger.is_erased(event):
        raise InputError(WAS_ERASED)
    return structs.replace(outcome, event=event)


def _undo_outcome(undo: Outcome, ledger: Ledger) -> Withdrawal:
    if undo.event and (sent := outcome_with_id(ledger.history_of(undo.event), undo.id)):
        return Withdrawal(sent.key, sent.id, undo.by, ledger.store.now())
    raise InputError(f"that event has no outcome with the id {undo.id!r} to undo")


def outcome_with_id(history: History, name: str) -> Example | None:
    """The event's latest outcome that was sent with this id, whether or not it has been undone."""
    sent = (entry for entry in reversed(history.entries) if isinstance(entry, Example))
    return next((entry for entry in sent if entry.id == fingerprint("outcome", name, entry.label)), None)


def _check_numbers(event: Event, schema: Schema, ledger: Ledger) -> None:
    """Refuse a new event that has a word in a field of numbers. One in the ledger may be corrected."""
    if (misfits := schema.misfits(schema.of_events([event]))) and not ledger.history_of(event).entries:
        raise InputError(f"event {event.id!r}: {misfits[0]}")


def _admit_answer(answer: Answer, history: History, ledger: Ledger, now: float) -> Answer:
    if history.erased:
        raise InputError(WAS_ERASED)
    question = history.questions.get(answer.question)
    if question is None:
        raise InputError(f"this task never asked the question {answer.question!r}")
    if answer.undo and answer.supersedes is None:
        raise InputError("an undo must name the answer that it takes back, in `supersedes`")
    if answer.label is not None and (answer.undo or answer.none_of_these):
        raise InputError("with `undo` or `none_of_these`, the label must be null")
    if answer.skip and (answer.label is not None or answer.supersedes or answer.none_of_these):
        raise InputError("with `skip`, the label must be null, and nothing else can be said")
    label = answer.label
    if label is not None:
        if question.role == "expert":
            classes = ledger.classes_without(history)
            label = classes.match(label) or classes.add(label)
        else:
            # An unknown label is kept as it was said: it counts once there is such a class.
            label = ledger.classes.match(label) or str(label)
    return structs.replace(
        answer.with_id(),
        label=label,
        answered_at=now if answer.answered_at is None else min(answer.answered_at, now),
    )


def admit_outcome(outcome: Outcome, fields: Schema, classes: Classes, events_seen: int) -> Example:
    """The ledger entry for an outcome. Raises InputError if its event or its label cannot be used."""
    if outcome.event is None:
        raise InputError("an outcome needs its `event`, or a `position` that is still on the events topic")
    label = classes.match(outcome.label)
    if label is None and outcome.new_class:
        label = Classes(classes.names).add(outcome.label)
    if label is None:
        raise InputError(f"{outcome.label!r} is not a class of this task; use `labelsieve classes add`")
    # Measured as it will be stored, which may be longer than it came.
    stored = msgspec.json.encode(outcome.event.data)
    try:
        if len(stored) > MAX_RECORD_BYTES or len(outcome.event.id) > MAX_RECORD_BYTES:
            raise InputError(TOO_LONG)
        check_depth(outcome.event.data, stored)
    except InputError as error:
        raise InputError(f"the outcome's event cannot be used: {error}") from None
    fields.batch([outcome.event.data], [outcome.event.id])
    name = fingerprint("outcome", outcome.id, label)
    return Example(name, outcome.event, label, "outcome", events_seen, by=outcome.by)
