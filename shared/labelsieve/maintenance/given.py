"""Reading the labels that were given outside labelsieve, and who gave each, for `import` and `clean`."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from msgspec import structs

from labelsieve.core.batch import Record
from labelsieve.core.classes import tidy
from labelsieve.core.errors import InputError
from labelsieve.core.keys import event_key
from labelsieve.core.messages import MAX_NAME, Event, Vote
from labelsieve.core.spool import Spool
from labelsieve.core.values import as_text
from labelsieve.inputs.fields import as_paths
from labelsieve.inputs.files import Source, read_file
from labelsieve.inputs.files.label_reader import LabelReader
from labelsieve.inputs.frames import Records, records_of, values_of
from labelsieve.inputs.replay import COLUMNS_SHOWN, MANY_CLASSES
from labelsieve.inputs.schema import Schema
from labelsieve.reporting.export import VERDICT_COLUMNS
from labelsieve.task import Input

LABELLER_COLUMN = "labeller"
_TO_CORRECT = (
    "To import corrections, put them in a new column, and give --label COLUMN --labeller NAME --trusted"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Given:
    """One row of imported labels: an event, and what each labeller said about it."""

    id: str
    """The row's own id, or else its number."""
    event: Event
    votes: tuple[Vote, ...]

    @property
    def key(self) -> str:
        return self.event.key


def without_labels(spec: Input, columns: Sequence[str]) -> Input:
    """The [input] table for reading these label columns, in which no label or labeller is a feature."""
    wanted = Schema(spec).feature_paths
    for column in set(columns).intersection(wanted):
        raise InputError(f"{column!r} is a feature of the task, so it cannot hold labels")
    others = [*columns[1:], *([spec.label] if columns else []), *({LABELLER_COLUMN} - set(wanted))]
    label = columns[0] if columns else spec.label
    ignored = as_paths([*as_paths(spec.ignore), *(name for name in others if name != label)])
    return structs.replace(spec, label=label, ignore=ignored)


def given_in_file(
    path: Source,
    schema: Schema,
    columns: Sequence[str] = (),
    labeller: str | None = None,
    *,
    nameless: str = "",
) -> Iterator[Given]:
    """The rows of a file with their labels.

    Each of several label `columns` is a labeller of that name. With one, the labeller is the row's own, or
    else `labeller`, or else `nameless`. A file's recorded `answers` are used instead, unless `columns` or
    `labeller` is given. A label that a model put in an export is never taken for a labeller's.
    """
    # An export's own `source` column holds words, even where the events have a number of that name.
    spec, numbers = schema.spec, schema.numbers - {"source"}
    fields = Schema(without_labels(spec, columns), numbers)
    reader = LabelReader(spec)
    ids: list[str] = []
    records, is_export = Spool(Record), True
    votes: list[tuple[Vote, ...]] = []
    answers: list[tuple[Vote, ...]] = []
    shared: dict[tuple[Vote, ...], tuple[Vote, ...]] = {}  # Most rows say the same, and need no copy of it.
    for chunk in read_file(path, fields):
        part = [dict(record) for record in chunk.events.records]
        others = [reader.labels([record.pop(name, None) for record in part]) for name in columns[1:]]
        for record, *labels in zip(part, chunk.labels, *others, strict=True):
            own = (
                None
                if LABELLER_COLUMN in fields.feature_paths
                else as_text(record.pop(LABELLER_COLUMN, None))
            )
            names = columns if others else [tidy(own or labeller or nameless)]
            said = tuple(Vote(name, label) for name, label in zip(names, labels, strict=True) if label)
            votes.append(shared.setdefault(said, said))
            record.pop(spec.label, None)
        ids += chunk.events.ids
        records.extend(part)
        is_export = is_export and all(record.keys() >= set(VERDICT_COLUMNS) for record in part)
        answers += chunk.answers
    if any(answers) and not columns and not labeller:
        votes = answers
        if is_export and not nameless:
            log.warning("%s is an export, so `answers` was read and `label` was not. %s", path, _TO_CORRECT)
    elif is_export and "label" in (columns or [spec.label]):
        total, other_columns = sum(map(len, votes)), set(columns if len(columns) > 1 else ()) - {"label"}
        votes = [
            tuple(v for v in said if v.labeller in other_columns or _may_be_own(v, row["source"], recorded))
            for said, row, recorded in zip(votes, records, answers, strict=True)
        ]
        if left_out := total - sum(map(len, votes)):
            problem = f"left out {left_out:,} of its labels, which came from the model or from somebody else"
            log.warning("%s: %s. %s", path, problem, _TO_CORRECT)
    heard = {vote.labeller for row in votes for vote in row}
    silent = [name for name in columns if name not in heard] if len(columns) > 1 else []
    if silent or not heard:
        raise InputError(
            f"{path}: no row has a {(silent or [fields.spec.label])[0]!r}; name its column with --label. "
            f"The other columns are: {', '.join(list(records[0])[:COLUMNS_SHOWN])}"
        )
    if "" in heard:
        raise InputError(
            f"{path}: say whose labels these are, with --labeller or a {LABELLER_COLUMN!r} column"
        )
    if is_export:
        # An export names each event, even one that has no id of its own.
        exported = [as_text(record.get("id")) for record in records]
        return _rows(ids, (_as_before_export(record, fields) for record in records), votes, fields, exported)
    return _rows(ids, records, votes, fields)


def _may_be_own(vote: Vote, source: object, answers: tuple[Vote, ...]) -> bool:
    """Whether an export's `label` may be this labeller's, and is not the model's or somebody else's."""
    was_answered = vote.label in {answer.label for answer in answers}
    # The model is the source exactly when nobody gave the label. A row that breaks this was changed by hand.
    if source == "model":
        return was_answered
    if source == "labeller" and not was_answered:
        return True
    return all(answer == vote for answer in answers if answer.labeller == vote.labeller)


def _as_before_export(row: Record, fields: Schema) -> Record:
    """The event that a row of an export was written from, without the columns that the export added."""
    added = {"label", "given", *VERDICT_COLUMNS, *(() if fields.spec.id == "id" else ("id",))}
    # The export put "event." before those of the event's own fields whose names it needed.
    renamed = {f"event.{name}": name for name in (*added, "id", "answers")}
    record = {name: value for name, value in row.items() if name not in added or name in fields.feature_paths}
    for column, name in renamed.items():
        if column not in fields.feature_paths and (value := record.pop(column, None)) is not None:
            record[name] = value
    return record


def given_in_records(
    records: Records, labels: Iterable[str | int | None], fields: Schema, labeller: str
) -> Iterator[Given]:
    """Records from Python, each with the label that one labeller gave it."""
    events = fields.batch(records_of(records)[0])
    said = LabelReader(fields.spec).labels(values_of(labels, len(events)))
    return _rows(
        events.ids,
        events.records,
        [(Vote(tidy(labeller), label),) if label else () for label in said],
        fields,
    )


def check_classes(names: Collection[str], labels: int) -> None:
    """Refuse new class names that are nearly as many as the labels, as a column of ids would be."""
    if len(names) > max(MANY_CLASSES, labels / 2):
        raise InputError(f"{labels:,} labels have {len(names):,} new values, so they are no classes")


def _rows(
    ids: Iterable[str],
    records: Iterable[Record],
    votes: Sequence[tuple[Vote, ...]],
    fields: Schema,
    event_ids: Sequence[str | None] = (),
) -> Iterator[Given]:
    """Pair each record with its votes, and name its event. `event_ids` are the names that an export gave."""
    for name in {name for row in votes for vote in row for name in (vote.labeller, vote.label)}:
        if not 0 < len(name) <= MAX_NAME:
            raise InputError(
                f"{name[:40]!r} will not do: a label or a labeller has 1 to {MAX_NAME} characters"
            )
    repeats: Counter[tuple[str, ...]] = Counter()
    for row_id, record, said, event_id in zip_longest(ids, records, votes, event_ids):
        if not (own := event_id or fields.id_of(record)):
            # A row with no id is named by its content. Equal rows are one event if different labellers
            # gave them, and otherwise each repeat is an event of its own.
            alike = event_key("", record), *(vote.labeller for vote in said if len(said) == 1)
            own = f"{alike[0]}-{repeats[alike]}" if repeats[alike] else alike[0]
            repeats[alike] += 1
        yield Given(row_id, Event(own, record), said)
