"""Inferring the kind of each field from a sample of a file or a topic."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError
from labelsieve.core.image_files import SUFFIXES
from labelsieve.core.notation import Notation, mark_implied, mark_shown
from labelsieve.core.values import fold, leaves
from labelsieve.inputs.columns import Column, is_ordered
from labelsieve.inputs.fields import Fields, as_paths
from labelsieve.inputs.files.images import image_path
from labelsieve.inputs.images import is_inline
from labelsieve.inputs.records import DECIMAL_SETTING, MAX_FEATURES
from labelsieve.inputs.times import DAY_FIRST, MONTH_FIRST, PARTS, order_shown
from labelsieve.task import Input

_LABEL_WORDS = {"label", "labels", "class", "target", "answers", "intent", "category", "team", "outcome"}
_LABEL_WORDS |= {"resolution", "sentiment", "topic", "prediction"}
_LABEL_STUDIO = ("annotation_id", "annotator", "lead_time", "created_at", "updated_at", "agreement")
_VALUES_SHOWN = 5
_IMAGES_TRIED = 20
_PLAIN = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")
# How many days a file must span for each part of a time to be useful: two weeks, two days, or most of a year.
_DAYS_TO_LEARN = {"days": 0, "month": 300, "weekday": 14, "hour": 2}

_COPY = "it gives the label away"
_COUNTER = "it only counts the rows"
_OWN_VALUES = "most events have a value of their own, which teaches nothing"


@dataclass(frozen=True, slots=True)
class Sample:
    """Some records of a file or a topic, in their original order."""

    records: Sequence[Record]
    labels: Sequence[str | None] = ()
    """The label of each record, or empty if there are none."""
    rows: int | None = None
    """How many rows the whole file has, or None for a topic."""
    sorted_by_class: bool = False
    decimal_mark: str | None = None
    """The decimal mark that the file's format suggests, as semicolons suggest a comma."""
    folder: Path | None = None
    """The folder under which a row may name an image by its path."""


@dataclass(slots=True)
class InferredFields:
    """An inferred [input] table, with what the user should be told about it."""

    input: Input
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason why each of these paths is not a feature."""
    likely_id: str | None = None
    notes: list[str] = field(default_factory=list)


def infer_schema(sample: Sample, given: Input, *, derived: Collection[str] = ()) -> InferredFields:
    """Complete the [input] table `given` with a kind for every field of the sample that it does not name.

    If the sample has all the fields in `derived`, it is an export, and they are left out.

    >>> infer_schema(Sample([{"price": "$1,200.50", "size": "S"}]), Input()).input.formats
    {'price': '$1,234.5'}
    """
    by_path: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(sample.records):
        for path, value in leaves(record):
            values = by_path[path]
            if value not in (None, []) and not (isinstance(value, str) and not value.strip()):
                values[row] = value
    columns = {path: Column(path, by_row) for path, by_row in by_path.items()}
    inference = _Inference(sample, given, columns)
    if by_path.keys() >= set(derived):
        inference.left_out |= {
            path: "an export derived it from the labels"
            for path in (*derived, *["given"] * bool(derived))
            if path in inference.undecided
        }
    if by_path.keys() >= {"annotation_id", "annotator", "lead_time"}:
        inference.left_out |= {
            path: "Label Studio added it" for path in _LABEL_STUDIO if path in inference.undecided
        }
    return inference.result()


class _Inference:
    def __init__(self, sample: Sample, given: Input, columns: dict[str, Column]) -> None:
        self._sample, self._given, self._columns = sample, given, columns
        self._labels = sample.labels if any(sample.labels) else ()
        fields = Fields(given)
        taken = {fold(path) for path in fields.paths - (set() if fields.named else {"text"})}
        self.undecided = [
            path
            for path in columns
            if not any(fold(path.rsplit(".", cut)[0]) in taken for cut in range(path.count(".") + 1))
        ]
        self.left_out: dict[str, str] = {}
        self._kinds = {
            kind: list(as_paths(getattr(given, kind))) for kind in ("text", "numeric", "categorical")
        }
        self._image = given.image
        self._times = dict(fields.time)
        self._formats = dict(given.formats)
        self._notes: list[str] = []
        self._width = sum(columns[p].width for p in fields.numeric + fields.categorical if p in columns)

    def result(self) -> InferredFields:
        for path in self.undecided:
            if path not in self.left_out and (reason := self._why_left_out(path) or self._place(path)):
                self.left_out[path] = reason
        if not self._times and not self._image and not any(self._kinds.values()):
            self._use_what_there_is()
        self._settle_formats()
        # An empty field is not put under `ignore`, since a later file may have values in it.
        ignored = [path for path in self.left_out if self._columns[path].elements]
        spec = structs.replace(
            self._given,
            **{kind: tuple(paths) for kind, paths in self._kinds.items()},
            image=self._image,
            time=self._times,
            formats=self._formats,
            ignore=(*as_paths(self._given.ignore), *ignored),
        )
        return InferredFields(spec, self.left_out, self._likely_id(), self._notes)

    def _why_left_out(self, path: str) -> str | None:
        column = self._columns[path]
        if not column.elements:
            return "it is empty"
        if path == "text":
            return None
        if column.is_nested:
            return "it holds a list of objects or lists"
        if self._labels and column.matches_one_to_one(self._labels):
            if column.repeats(self._labels) or not _LABEL_WORDS.isdisjoint(column.words):
                return _COPY
            self._notes.append(f"{path!r} alone decides the class. If new events will lack it, ignore it")
        if column.words in (["label"], ["answers"]) or (
            column.words[-1] in _LABEL_WORDS and not self._labels
        ):
            shown = ", ".join(repr(value[:30]) for value in column.distinct[:_VALUES_SHOWN])
            return f"it may be the label itself, with values such as {shown}"
        if column.is_base64_decimal() and not self._holds_images(column):
            return f"it is base64. {DECIMAL_SETTING}"
        if (
            column.strings
            and all(text[0] + text[-1] in ("[]", "{}") for text in column.strings)
            and column.near_unique
        ):
            return "it holds JSON as text. Save the file as JSON Lines or Parquet"
        return None

    def _place(self, path: str) -> str | None:
        """Give a field its kind. Returns the reason instead, if it cannot be a feature."""
        column = self._columns[path]
        if self._holds_images(column):
            if self._image:
                return f"a task has one image, which is {self._image!r}"
            self._image = path
            return None
        if path == "text":
            kind = "text"
        elif column.is_time():
            return self._place_time(path)
        elif column.is_numeric() and not (column.is_identifier or column.is_code):
            if column.counts_rows(self._sample.rows or len(self._sample.records)):
                return _COUNTER
            kind = "numeric"
        elif column.has_several_units():
            return "its numbers have different units. Convert them to one"
        elif column.is_text():
            kind = "text"
        elif column.near_unique and not column.is_list:
            return _OWN_VALUES
        else:
            kind = "categorical"
        if kind != "text":
            if self._width + column.width > MAX_FEATURES:
                return f"it would pass the limit of {MAX_FEATURES} features"
            self._width += column.width
        self._kinds[kind].append(path)
        return None

    def _holds_images(self, column: Column) -> bool:
        """Whether most values are images, or the paths of images. The reader reports the others."""

        def is_image(value: Any) -> bool:
            if not isinstance(value, str) or not value.strip().lower().endswith(SUFFIXES):
                return (is_inline(value) and not value.startswith("data:")) or str(value)[
                    :11
                ] == "data:image/"
            try:
                return bool(image_path(value, self._sample.folder))
            except InputError:
                return False

        values = column.values[:_IMAGES_TRIED]
        return 2 * sum(map(is_image, values)) > len(values)

    def _place_time(self, path: str) -> str | None:
        column = self._columns[path]
        order = self._formats.get(path) or _date_order(column)
        if order is None and None in map(order_shown, column.strings):
            return (
                f'its days and months may be either way round. Give it "{DAY_FIRST}" or "{MONTH_FIRST}" '
                "under formats in a task's [input]"
            )
        times = column.times(order)
        parts = {name: [part(time) for time in times] for name, part in PARTS.items()}
        if self._sample.rows is None:
            # A topic's sample covers too short a time to judge by, so it gets the two parts that recur soon.
            self._times[path] = ("weekday", "hour")
            return None
        span = max(parts["days"], default=0) - min(parts["days"], default=0)
        is_clock = all(0 <= day < 1 for day in parts["days"])
        kept = [name for name in parts if len(set(parts[name])) > 1 and span >= _DAYS_TO_LEARN[name]]
        # If the rows are in order of time, every new event would have a later date than any the model knows.
        may_decide = self._sample.sorted_by_class or self.undecided == [path]
        if "days" in kept and is_ordered(parts["days"]) and not may_decide:
            kept.remove("days")
        if not kept and not is_clock:
            return _COUNTER if span else "it never changes"
        self._times[path] = ("hour",) if is_clock else tuple(kept)
        return None

    def _use_what_there_is(self) -> None:
        """Take back the fields that were left out as doubtful, since the task would have no features."""
        for path, reason in list(self.left_out.items()):
            column = self._columns[path]
            if reason in (_COUNTER, _OWN_VALUES, _COPY) and not column.is_identifier:
                del self.left_out[path]
                if column.is_time():
                    self._times[path] = ("days",)
                else:
                    self._kinds["numeric" if column.is_numeric() else "text"].append(path)

    def _settle_formats(self) -> None:
        """Record how each field's numbers or dates are written, unless they are plain."""
        numeric = {path: self._columns[path] for path in self._kinds["numeric"] if path in self._columns}
        marks = {path: mark_shown(column.written.values()) for path, column in numeric.items()}
        shown = set(filter(None, marks.values()))
        usual = next(iter(shown)) if len(shown) == 1 else None
        suggested = None if shown else self._sample.decimal_mark
        for path, column in numeric.items():
            mark = marks[path] or ("." if column.unit in ("$", "£", "¥", "₹") else usual)
            mark = mark or mark_implied(column.written) or suggested
            if all(map(str.isalpha, column.strings)) and column.strings:  # True and false.
                mark = None
            is_plain = all(_PLAIN.fullmatch(value) for value in column.values if isinstance(value, str))
            if not is_plain or (mark == "," and any("." in text for text in column.written)):
                self._formats.setdefault(path, Notation(mark, column.unit).example)
        for path in self._times.keys() & self._columns.keys():
            if order := _date_order(self._columns[path]):
                self._formats.setdefault(path, order)

    def _likely_id(self) -> str | None:
        if self._given.id in self._columns:
            return self._given.id
        named = [
            path
            for path, column in self._columns.items()
            if column.is_identifier
            and column.unique
            and len(column.values) == len(self._sample.records)
            and not column.is_list
        ]
        return min(named, key=lambda path: path.count("."), default=None)


def _date_order(column: Column) -> str | None:
    orders = [order for order in map(order_shown, column.strings) if order]
    return max(orders, key=orders.count) if len(set(orders)) > 1 else next(iter(orders), None)
