"""The schema: how a task's records become batches of features."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Self

import msgspec
import numpy as np

from labelsieve.core.batch import Batch, Record, join
from labelsieve.core.errors import InputError
from labelsieve.core.image_files import is_image_name
from labelsieve.core.keys import event_key, fingerprint
from labelsieve.core.messages import Event
from labelsieve.core.values import fold, plain_value
from labelsieve.inputs.extraction import (
    RecordFeatures,
    assemble,
    drop_rare_features,
    features_of,
    formats_hint,
    not_a_number,
    read_number,
)
from labelsieve.inputs.fields import Fields, as_paths, without_paths
from labelsieve.inputs.images import with_embedded_image
from labelsieve.inputs.layouts import read_alike
from labelsieve.inputs.records import STRAY_SHARE, TOO_DEEP, lookup
from labelsieve.task import Input

_NAME_IT = "If the field holds categories, list it under categorical in the task's [input]"


class Schema(Fields):
    """A task's fields with their kinds resolved. It parses records, and never changes once it is made.

    The kinds come from the [input] table. Where that names no features, the events that the model has
    learned from settle which fields are numbers.

    >>> schema = Schema(Input())
    >>> schema = schema.learned(schema.batch([{"size": 3}]))
    >>> schema.sift([{"size": "4"}, {"size": "large"}], ["a", "b"])[0].ids
    ['a']
    """

    def __init__(self, spec: Input, numbers: frozenset[str] = frozenset()) -> None:
        super().__init__(spec)
        self.numbers = numbers.difference(self.categorical)
        """The features that the model knows as numbers."""
        self._numbers_seen, self._words_seen = Counter(numbers), Counter[str]()

    @property
    def fingerprint(self) -> str:
        """A hash of every setting that decides which features a record has, and what their values are."""
        if not self.named:
            return fingerprint(sorted(self._not_features), self.spec.infer)
        kinds = [self.text, sorted(self.numeric), sorted(self.categorical), sorted(self.time_names)]
        kinds += [[self.image]] if self.image else []
        return fingerprint(
            kinds, sorted(map(fold, as_paths(self.spec.ignore))), self.spec.formats, self.spec.infer
        )

    def to_json(self) -> bytes:
        return msgspec.json.encode((self.spec, sorted(self.numbers)))

    @classmethod
    def from_json(cls, stored: bytes) -> Self:
        return cls(*msgspec.json.decode(stored, type=tuple[Input, frozenset[str]]))

    def key(self, event: Event) -> str:
        """The key of an event, whether or not it arrived with its label in it.

        An image of a folder has the same key wherever it lies, although its id is its path.
        """
        return self.other_key(event) or event.key

    def other_key(self, event: Event) -> str | None:
        """What `key` gives, or None if that is simply the event's own key."""
        if self._is_image_file(event):
            return self.key_without_id(event)
        data = self._without_labels(event.data)
        return None if data == event.data else event_key(event.id, data)

    def content_key(self, event: Event) -> str:
        """A key that an event also keeps when it comes again in a way that changes `key`.

        An event with no id of its own is numbered anew each time, so only its content counts. One with an
        id may be a row that is updated, so only the id and the features count.
        """
        if self.id_of(event.data) is None or self._is_image_file(event):
            return self.key_without_id(event)
        return event_key(event.id, self.identity(event.data))

    def key_without_id(self, event: Event) -> str:
        """The content key that an event would have if it came without its id."""
        return event_key("", without_paths(self._without_labels(event.data), frozenset({fold(self.spec.id)})))

    def _is_image_file(self, event: Event) -> bool:
        """Whether an event is nothing but an image, with the name of its file as its id."""
        if not self.image_of(event.data) or not is_image_name(event.id):
            return False
        return self._without_labels(event.data).keys() <= {self.spec.id, self.image}

    def learned(self, events: Batch) -> Self:
        """The schema of a model that has learned these events too. It knows which fields are numbers."""
        schema, present = copy.copy(self), np.count_nonzero(~np.isnan(events.numbers), axis=0).tolist()
        words = {name: len(_words(name, values)) for name, values in events.categories.items()}
        schema._numbers_seen = self._numbers_seen + Counter(dict(zip(events.names, present, strict=True)))
        schema._words_seen = self._words_seen + Counter(words)
        schema.numbers = frozenset(
            name for name, n in schema._numbers_seen.items() if schema._words_seen[name] <= STRAY_SHARE * n
        )
        return schema

    def plain(self, record: object) -> Record:
        """A record from Python as the ledger will hold it: in JSON's types, and without its label."""
        if self.image and isinstance(record, dict):
            record = with_embedded_image(record, self.image)
        try:
            if not isinstance(plain := plain_value(record), dict):
                raise TypeError(f"this is {str(record)[:40]!r}")
            msgspec.json.encode(plain)  # Refuses text that is not valid Unicode.
        except (TypeError, ValueError) as error:
            raise InputError(f"a record must be a dict of numbers, text, lists and dicts: {error}") from None
        except RecursionError:
            raise InputError(f"a record cannot be used: {TOO_DEEP}") from None
        if self.spec.label not in self.pass_through:
            plain.pop(self.spec.label, None)
        return plain

    def batch(self, records: Sequence[Record], ids: Sequence[str] | None = None, *, start: int = 1) -> Batch:
        """Parse records from Python. One that cannot be used raises an InputError that names it.

        Unless `ids` are given, a record with no id of its own takes its number, counted from `start`.
        """
        plain = list(map(self.plain, records))
        ids = ids or [self.id_of(record) or str(number) for number, record in enumerate(plain, start)]
        batch, problems = self.sift(plain, ids)
        for row, problem in problems.items():
            raise InputError(f"event {ids[row]!r}: {problem}")
        return batch

    def sift(self, records: Sequence[Record], ids: Sequence[str]) -> tuple[Batch, dict[int, str]]:
        """Parse decoded JSON. Returns a batch of the usable records in order, and each other row's fault."""
        batch, problems, trimmed = self._parse(list(records), ids)
        if (misfits := self.misfits(batch)) or trimmed:
            rows = [row for row in range(len(records)) if row not in problems]
            limit = len(batch.names) + len(batch.categories)
            too_rare = (
                f"it has rare fields, and its batch is at the limit of {limit} different features. "
                "Name the features in the task's [input]"
            )
            problems |= dict.fromkeys(trimmed, too_rare) | {rows[at]: why for at, why in misfits.items()}
            batch = batch.take([at for at, row in enumerate(rows) if row not in problems])
        return batch, dict(sorted(problems.items()))

    def of_events(self, events: Sequence[Event]) -> Batch:
        """Parse events that were accepted earlier. Only those that lack the present fields are left out."""
        return self._parse([event.data for event in events], [event.id for event in events])[0]

    def used_columns(self, names: list[str]) -> list[str]:
        """Those of a table's columns that predicting needs. A warehouse's table may have many more.

        If a feature is missing they are all kept, so that the error can list them.
        """
        if not self.named or self.missing_columns(names):
            return names
        used = set[str]().union(*map(_holders, (*self.feature_paths, self.spec.id, *self.pass_through)))
        return [name for name in names if fold(name) in used]

    def lacks(self, events: Batch, known: Collection[str]) -> str | None:
        """A warning about `known` features that no event has. Raises InputError if all are missing."""
        present = events.features
        absent, unknown = set(known) - present, present.difference(known)
        missing = {path for feature in absent for path in self._fields_of(feature)}
        if len(self.text) > 1 and "text" in known:
            missing.update(
                p for p in self.text if all(lookup(record, p) is None for record in events.records)
            )
        if not missing or not len(events):
            return None
        problem = f"no event has {_some(missing)}, which the model learned from"
        if new := {path for feature in unknown for path in self._fields_of(feature)}:
            problem += f"; the model does not know {_some(new)}"
        if len(absent) == len(known):
            raise InputError(problem)
        return problem

    def _fields_of(self, feature: str) -> Sequence[str]:
        """The user's own names for one of a batch's `features`."""
        if feature == "text" and self.text:
            return self.text
        if feature == "image" and self.image:
            return (self.image,)
        return (feature.rpartition("[")[0] if feature in self.time_names else feature,)

    def missing_columns(self, names: list[str]) -> list[str]:
        """The features that the task names and that a table with these columns lacks."""
        present = set(map(fold, names))
        return [path for path in self.feature_paths if self.named and present.isdisjoint(_holders(path))]

    def misfits(self, events: Batch) -> dict[int, str]:
        """The rows that hold a word, a list or an object where the model knows a number, with the reason."""
        found: dict[int, str] = {}
        if not self.numbers or (self.numbers.issuperset(events.names) and not events.categories):
            return found
        fix = "" if self.named else _NAME_IT
        for name in chain(events.names, events.categories):
            words = events.categories.get(name, ())
            if name in self.numbers or f"{name}[0]" in self.numbers:
                found |= {
                    row: not_a_number(name, words[row], formats_hint(words[row]) or fix)
                    for row in _words(name, words)
                }
            elif outer := next((path for path in _outer_paths(name) if path in self.numbers), None):
                rows = np.flatnonzero([*map(bool, words)] or ~np.isnan(events.aligned((name,))[:, 0]))
                for row in rows.tolist():
                    value = lookup(events.records[row], outer)
                    # A key that merely holds a dot, such as "pm2.5" beside "pm2", is a field of its own.
                    if isinstance(value, list | dict):
                        found[row] = not_a_number(outer, value, fix)
        return found

    def _without_labels(self, record: Record) -> Record:
        return without_paths(record, frozenset({fold(self.spec.label), "answers"}))

    def _parse(self, records: list[Record], ids: Sequence[str]) -> tuple[Batch, dict[int, str], list[int]]:
        """Returns the batch, the fault of each row that it lacks, and the rows that lost a rare feature."""
        if self.dropped:
            records = list(map(self.kept, records))
        parts, other_rows = read_alike(records, ids, self)
        found: dict[int, RecordFeatures] = {}
        problems: dict[int, str] = {}
        for row in other_rows:
            try:
                found[row] = features_of(records[row], self)
            except InputError as error:
                problems[row] = str(error)
        trimmed = drop_rare_features(parts, found) if found or len(parts) > 1 else []
        if rows := list(found):
            parts.append(
                (rows, assemble([*found.values()], [records[r] for r in rows], [ids[r] for r in rows]))
            )
        batch = join([part for _, part in parts])
        if len(parts) > 1:
            batch = batch.take(np.argsort(np.concatenate([rows for rows, _ in parts])))
        return batch, problems, trimmed


def _words(name: str, values: Sequence[str | None]) -> list[int]:
    """The rows of a column of categories whose values a numeric field would refuse."""
    refused = set()
    for value in set(values):
        try:
            read_number(name, value)
        except InputError:
            refused.add(value)
    return [row for row, value in enumerate(values) if value in refused]


def _holders(path: str) -> set[str]:
    """The folded names of the columns that could hold a path: its own, and those of the objects around it."""
    return {fold(path), *_outer_paths(fold(path))}


def _outer_paths(name: str) -> Iterator[str]:
    """The paths of the lists and objects that hold a feature: "a" and "a.b" for "a.b[0]"."""
    return (name[:end] for end, character in enumerate(name) if character in ".[")


def _some(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)[:5])) + (" and others" if len(names) > 5 else "")
