"""Reading the features of records one by one, which suits any record, and making a batch of them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Batch, Record
from labelsieve.core.errors import InputError
from labelsieve.core.notation import Notation, WrittenNumber
from labelsieve.core.values import SPREADSHEET_ERRORS
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.images import thumbnail
from labelsieve.inputs.records import (
    DECIMAL_SETTING,
    MAX_BATCH_CELLS,
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_PREFIX_CHARS,
    TOO_DEEP,
    feature_names,
    looks_like_base64,
    lookup,
    vector_names,
)
from labelsieve.inputs.times import PARTS, read_time

Part = tuple[list[int], Batch]
"""The row numbers of some of the records being read, and the batch of those rows."""


@dataclass(slots=True)
class RecordFeatures:
    """The features of one record, by name."""

    numbers: dict[str, float] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)
    text: str | None = None
    image: bytes | None = None

    def __len__(self) -> int:
        return len(self.numbers) + len(self.categories)


def features_of(record: Record, fields: Fields) -> RecordFeatures:
    """Read one record's features. Raises an InputError if it has none, or has a value that is unusable."""
    found = RecordFeatures(text=fields.text_of(record))
    if fields.image:
        found.image = thumbnail(fields.image, fields.image_of(record))
    for path in fields.numeric:
        _add_numbers(found, path, lookup(record, path), fields.notations.get(path))
    found.numbers |= time_features(record, fields)
    for path in fields.categorical:
        _add_categories(found, path, lookup(record, path), fields)
    if not fields.named:
        _add_every_field(found, record, fields, "", 1)
    _check_size(len(found))
    if not found and found.text is None and found.image is None:
        wanted = ", ".join(fields.feature_paths)[:MAX_PREFIX_CHARS]
        raise InputError(f"it has none of the fields {wanted}" if fields.named else "it has no features")
    return found


def time_features(record: Record, fields: Fields) -> dict[str, float]:
    """The numbers that stand for a record's times, such as `created[weekday]`."""
    numbers: dict[str, float] = {}
    for path, parts in fields.time.items():
        try:
            time = read_time(value := lookup(record, path), fields.spec.formats.get(path))
        except ValueError as error:
            problem = f"{path[:MAX_PREFIX_CHARS]} should be a time, and is {str(value)[:40]!r}. {error}"
            raise InputError(problem) from None
        numbers |= {f"{path}[{part}]": PARTS[part](time) for part in parts} if time else {}
    return numbers


def read_number(path: str, value: Any, notation: Notation | None = None) -> float:
    """The value of a numeric field, or NaN if it is missing. Raises an InputError if it is no number."""
    is_text = isinstance(value, str)
    if value is None or (is_text and value.lower() in ("", *SPREADSHEET_ERRORS)):
        return np.nan
    if is_text and "_" in value:  # Python's float() would read "1_2" as 12.
        raise InputError(not_a_number(path, value))
    try:
        number = notation.read(value) if notation and is_text else float(value)
    except OverflowError:
        number = np.inf
    except (TypeError, ValueError) as error:
        raise InputError(
            not_a_number(path, value, str(error) if notation and is_text else formats_hint(value))
        ) from None
    if abs(number) > MAX_MAGNITUDE:
        raise InputError(f"{path[:MAX_PREFIX_CHARS]} is {number}, and the limit is ±{MAX_MAGNITUDE}")
    return number


def formats_hint(value: Any) -> str:
    """How to have a number such as "12,5" or "$3" read. It is empty for any other value."""
    hint = "To read it, list the field under numeric in the task's [input], with an example under formats"
    return hint if isinstance(value, str) and WrittenNumber.of(value) else ""


def not_a_number(path: str, value: Any, fix: str = "") -> str:
    """The message for a value that should have been a number."""
    fix = DECIMAL_SETTING if looks_like_base64(value) else fix
    return f"{path[:MAX_PREFIX_CHARS]} should be a number, and is {str(value)[:40]!r}" + (fix and f". {fix}")


def _add_every_field(found: RecordFeatures, record: Record, fields: Fields, prefix: str, depth: int) -> None:
    """For a task that names no features: each value's JSON type says which kind of feature it is."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    for (key, value), own_name in zip(record.items(), feature_names(tuple(record)), strict=True):
        if fields.is_reserved(prefix + key):
            continue
        name = prefix + own_name
        if isinstance(value, dict):
            _check_size(len(found), name)
            _add_every_field(found, value, fields, f"{name}.", depth + 1)
        elif isinstance(value, str) or (isinstance(value, list) and set(map(type, value)) == {str}):
            _add_categories(found, name, value, fields)
        else:
            _add_numbers(found, name, value)


def _add_numbers(found: RecordFeatures, path: str, value: Any, notation: Notation | None = None) -> None:
    if isinstance(value, list):
        _check_size(len(found) + len(value), path)
        numbers = [read_number(path, element, notation) for element in value]
        found.numbers.update(zip(vector_names(path, len(value)), numbers, strict=True))
    elif value is not None:
        found.numbers[path] = read_number(path, value, notation)


def _add_categories(found: RecordFeatures, path: str, value: Any, fields: Fields) -> None:
    if isinstance(value, list):
        _check_size(len(found) + len(value), path)
        found.categories.update((f"{path}[{tag}]", "yes") for tag in map(fields.category, value) if tag)
    elif category := fields.category(value):
        found.categories[path] = category


def _check_size(features: int, prefix: str = "") -> None:
    """Refuse too many features, or too long a path of the list or object whose features come next."""
    if len(prefix) > MAX_PREFIX_CHARS:
        raise InputError(
            f"the path {prefix[:40]!r}… is longer than the limit of {MAX_PREFIX_CHARS} characters"
        )
    if features > MAX_FEATURES:
        raise InputError(f"it has {features} features or more, and the limit is {MAX_FEATURES}")


def text_column(texts: list[str | None]) -> list[str] | None:
    """The texts as a batch holds them: None if no record has any, and otherwise "" for a missing one."""
    return [text or "" for text in texts] if any(text is not None for text in texts) else None


def image_column(images: list[bytes | None]) -> list[bytes] | None:
    """The images as a batch holds them: None if no record has any, and otherwise b"" for a missing one."""
    return [image or b"" for image in images] if any(images) else None


def assemble(rows: list[RecordFeatures], records: list[Record], ids: list[str]) -> Batch:
    """A batch of records whose features were read one by one."""
    names = tuple(dict.fromkeys(name for row in rows for name in row.numbers))
    column = {name: index for index, name in enumerate(names)}
    numbers = np.full((len(rows), len(names)), np.nan)
    for index, row in enumerate(rows):
        if row.numbers:
            numbers[index, [column[name] for name in row.numbers]] = list(row.numbers.values())
    categorical = dict.fromkeys(name for row in rows for name in row.categories)
    categories = {name: [row.categories.get(name) for row in rows] for name in categorical}
    texts, images = text_column([row.text for row in rows]), image_column([row.image for row in rows])
    return Batch(ids, records, names, numbers, categories, texts, images)


def drop_rare_features(parts: list[Part], found: dict[int, RecordFeatures]) -> list[int]:
    """If one batch of all these rows would take too much memory, remove their rarest features in place.

    Returns the rows that lost a feature.
    """
    uses = Counter(chain.from_iterable(chain(row.numbers, row.categories) for row in found.values()))
    for rows, part in parts:
        uses.update(dict.fromkeys(chain(part.names, part.categories), len(rows)))
    count = len(found) + sum(len(rows) for rows, _ in parts)
    # However many rows there are, a batch may have twice as many cells as it has values.
    limit = min(MAX_FEATURES, max(MAX_BATCH_CELLS, 2 * uses.total()) // count)
    if len(uses) <= limit:
        return []
    common, trimmed = {name for name, _ in uses.most_common(limit)}, []
    for row, own in found.items():
        if not common.issuperset(chain(own.numbers, own.categories)):
            own.numbers = {name: number for name, number in own.numbers.items() if name in common}
            own.categories = {name: word for name, word in own.categories.items() if name in common}
            trimmed.append(row)
    for index, (rows, part) in enumerate(parts):
        if not common.issuperset(chain(part.names, part.categories)):
            kept = tuple(name for name in part.names if name in common)
            words = {name: values for name, values in part.categories.items() if name in common}
            parts[index] = rows, replace(part, names=kept, numbers=part.aligned(kept), categories=words)
            trimmed += rows
    return trimmed
