"""The role of each field of an event, as a task's [input] table declares it."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from labelsieve.core.batch import Record
from labelsieve.core.errors import TaskError
from labelsieve.core.notation import Notation
from labelsieve.core.values import as_text, fold, leaves
from labelsieve.inputs.records import as_category, lookup
from labelsieve.inputs.times import DAY_FIRST, MONTH_FIRST, PARTS
from labelsieve.task import Input


def as_paths(paths: str | Iterable[str]) -> tuple[str, ...]:
    """A setting that holds one path or several, as a tuple without repeats."""
    return (paths,) if isinstance(paths, str) else tuple(dict.fromkeys(paths))


class Fields:
    """Says which fields of a record are its id, its label, its text and its other features.

    If the [input] table names no features, every field that has no other role is one.
    """

    def __init__(self, spec: Input) -> None:
        self.spec = spec
        self.numeric = as_paths(spec.numeric)
        self.categorical = as_paths(spec.categorical)
        self.category = as_category if spec.infer else as_text
        """Turns a raw value into the name of its category."""
        self.pass_through = as_paths(spec.pass_through)
        chosen = spec.time if isinstance(spec.time, dict) else {}
        self.time: dict[str, tuple[str, ...]] = {
            path: chosen.get(path) or tuple(PARTS) for path in as_paths(spec.time)
        }
        self.time_names = tuple(f"{path}[{part}]" for path, parts in self.time.items() for part in parts)
        self.notations = _notations(spec, self.numeric)
        self.named = bool(spec.text or spec.image or self.numeric or self.categorical or self.time)
        """Whether the task names its features."""
        self.text = as_paths(spec.text) if self.named else ("text",)
        self.image = spec.image
        self.feature_paths = (
            *self.text,
            *as_paths(spec.image or ()),
            *self.numeric,
            *self.categorical,
            *self.time,
        )
        labels = {spec.label, *filter(None, (spec.outcome, spec.incumbent))}
        others = {
            spec.id,
            *labels,
            "answers",
            *self.pass_through,
            *as_paths(spec.ignore),
            *as_paths(spec.drop),
        }
        self.paths = {*others, *self.feature_paths}
        """Every path to which the task gives a role."""
        self.dropped = frozenset(map(fold, as_paths(spec.drop)))
        self._not_features = frozenset(map(fold, others))
        self._hidden = frozenset(map(fold, (*labels, *as_paths(spec.ignore))))
        for path in {*labels, "answers"}.intersection(self.feature_paths):
            raise TaskError(f"[input]: {path!r} holds labels, so it cannot also be a feature")
        for path in (spec.id, *labels, *self.feature_paths, *self.pass_through):
            if self.is_dropped(path):
                raise TaskError(f"input.drop: the task uses {path!r}, so it cannot be dropped")

    def is_reserved(self, path: str) -> bool:
        """Whether a field has a role that keeps it from being read as a number or a category by default."""
        return path in self.text or fold(path) in self._not_features

    def is_dropped(self, path: str) -> bool:
        """Whether `input.drop` names this field or an object around it."""
        return any(f"{fold(path)}.".startswith(f"{dropped}.") for dropped in self.dropped)

    def id_of(self, record: Record) -> str | None:
        return as_text(lookup(record, self.spec.id))

    def incumbent_of(self, record: Record) -> str | None:
        """The label that the old system gave a record, if the task names that field and the record has it."""
        return as_text(lookup(record, self.spec.incumbent)) if self.spec.incumbent else None

    def text_of(self, record: Record) -> str | None:
        """All of a record's text fields as one text, or None if it has none of them."""
        return _joined([lookup(record, path) for path in self.text])

    def image_of(self, record: Record) -> Any:
        """What a record holds in the task's image field, or None."""
        return (lookup(record, self.image) or None) if self.image else None

    def passed_through(self, record: Record) -> Record | None:
        """The fields that are copied into the record's prediction."""
        return {path: lookup(record, path) for path in self.pass_through} or None

    def kept(self, record: Record) -> Record:
        """The record without the fields under `input.drop`, which are never stored."""
        return without_paths(record, self.dropped)

    def without_hidden(self, record: Record) -> Record:
        """The record without its label, its outcome and its ignored fields, which no labeller may see."""
        return without_paths(record, self._hidden)

    def shown(self, record: Record) -> tuple[dict[str, str], Record]:
        """What a labeller sees beside any image: the texts and other values that the model reads."""
        record = self.without_hidden(record)
        texts = {p: _joined([value]) or "" for p in self.text if (value := lookup(record, p)) is not None}
        if self.named:
            table = {path: lookup(record, path) for path in (*self.categorical, *self.numeric, *self.time)}
        else:
            rest = {key: value for key, value in record.items() if key not in self.text}
            table = dict(leaves(without_paths(rest, self._not_features)))
        return texts, {path: value for path, value in table.items() if value is not None}

    def identity(self, record: Record) -> Record:
        """All that the model reads of a record, by path, so that two versions of it can be compared."""
        texts, values = self.shown(record)
        return texts | values | ({self.image: self.image_of(record)} if self.image else {})


def with_value(record: Record, path: str, value: Any) -> Record:
    """A copy of a record with another value at a path where it has one."""
    if path in record:
        return {**record, path: value}
    for key, inner in record.items():
        rest = path.removeprefix(f"{key}.")
        if rest != path and isinstance(inner, dict) and lookup(inner, rest) is not None:
            return {**record, key: with_value(inner, rest, value)}
    return record


def without_paths(record: Record, paths: frozenset[str]) -> Record:
    """A record without the fields at these folded paths. A path also reaches the objects inside a list."""

    def prune(value: Any, parent: str) -> Any:
        if not isinstance(value, list | dict) or not any(path.startswith(parent) for path in paths):
            return value
        if isinstance(value, list):
            return [prune(item, parent) for item in value]
        inner = ((key, f"{parent}{fold(key)}.") for key in value)
        return {key: prune(value[key], path) for key, path in inner if not path.startswith(prefixes)}

    prefixes = tuple(f"{path}." for path in paths)
    pruned: Record = prune(record, "")
    return pruned


def _joined(values: list[Any]) -> str | None:
    parts = chain.from_iterable(value if isinstance(value, list) else (value,) for value in values)
    texts = [str(part) for part in parts if part is not None]
    return "\n".join(texts) if texts else None


def _notations(spec: Input, numeric: tuple[str, ...]) -> dict[str, Notation]:
    """The notation of each numeric field in which text such as "1,234.5" counts as a number."""
    notations = dict.fromkeys(numeric if spec.infer else (), Notation())
    for path, example in spec.formats.items():
        if path in numeric and (notation := Notation.like(example)):
            notations[path] = notation
        elif path in numeric or (path in as_paths(spec.time) and example not in (DAY_FIRST, MONTH_FIRST)):
            like = '"$1,234.5" or "1.234,5 kg"' if path in numeric else f'"{DAY_FIRST}" or "{MONTH_FIRST}"'
            raise TaskError(f"input.formats.{path}: {example!r} will not do; write it like {like}")
    return notations
