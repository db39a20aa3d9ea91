"""The features of records read one at a time, and their assembly into a batch of bounded size."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from labelsieve.core.batch import MAX_MAGNITUDE, Batch, Record
from labelsieve.core.errors import InputError
from labelsieve.inputs.notation import Notation
from labelsieve.inputs.times import PARTS, read_time
from labelsieve.inputs.values import (
    DECIMAL_SETTING,
    MAX_BATCH_CELLS,
    MAX_FEATURES,
    MAX_PREFIX_CHARS,
    as_text,
    looks_like_base64,
    vector_names,
)


@dataclass(slots=True)
class Features:
    numbers: dict[str, float] = field(default_factory=dict)
    categories: dict[str, str] = field(default_factory=dict)
    text: str | None = None

    def __len__(self) -> int:
        return len(self.numbers) + len(self.categories)


def check_count(count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(f"it has {count} features or more, and the limit is {MAX_FEATURES}")


def check_prefix(path: str) -> None:
    if len(path) > MAX_PREFIX_CHARS:
        raise InputError(f"the path {path[:40]!r}… is longer than the limit of {MAX_PREFIX_CHARS} characters")


def add_numbers(found: Features, path: str, value: Any, notation: Notation | None = None) -> None:
    if isinstance(value, list):
        check_prefix(path)
        check_count(len(found) + len(value))
        numbers = [_number(path, element, notation) for element in value]
        found.numbers.update(zip(vector_names(path, len(value)), numbers, strict=True))
    elif value is not None:
        found.numbers[path] = _number(path, value, notation)


def add_time(found: Features, path: str, value: Any, parts: tuple[str, ...], order: str | None) -> None:
    try:
        time = read_time(value, order)
    except ValueError as error:
        raise InputError(
            f"{path[:MAX_PREFIX_CHARS]} should be a time, and is {str(value)[:40]!r}. {error}"
        ) from None
    if time:
        found.numbers.update((f"{path}[{part}]", PARTS[part](time)) for part in parts)


def not_a_number(path: str, value: Any, fix: str = "") -> str:
    fix = DECIMAL_SETTING if looks_like_base64(value) else fix
    return f"{path[:MAX_PREFIX_CHARS]} should be a number, and is {str(value)[:40]!r}" + (fix and f". {fix}")


def _number(path: str, value: Any, notation: Notation | None) -> float:
    if value is None or value == "":
        return np.nan
    try:
        number = notation.read(value) if notation and isinstance(value, str) else float(value)
    except OverflowError:
        number = np.inf
    except (TypeError, ValueError) as error:
        fix = str(error) if notation and isinstance(value, str) else ""
        raise InputError(not_a_number(path, value, fix)) from None
    if abs(number) > MAX_MAGNITUDE:
        raise InputError(f"{path[:MAX_PREFIX_CHARS]} is {number}, and the limit is ±{MAX_MAGNITUDE}")
    return number


def add_categories(
    found: Features, path: str, value: Any, spell: Callable[[Any], str | None] = as_text
) -> None:
    if isinstance(value, list):
        check_prefix(path)
        check_count(len(found) + len(value))
        found.categories.update((f"{path}[{tag}]", "yes") for tag in map(spell, value) if tag)
    elif category := spell(value):
        found.categories[path] = category


def text_column(texts: list[str | None]) -> list[str] | None:
    return [text or "" for text in texts] if any(text is not None for text in texts) else None


def filled(categories: dict[str, list[str | None]]) -> dict[str, list[str | None]]:
    return {name: values for name, values in categories.items() if any(values)}


def assemble(found: dict[int, Features], records: list[Record], ids: list[str]) -> Batch:
    rows = list(found.values())
    names = tuple(dict.fromkeys(name for row in rows for name in row.numbers))
    column = {name: index for index, name in enumerate(names)}
    numbers = np.full((len(rows), len(names)), np.nan)
    for index, row in enumerate(rows):
        if row.numbers:
            numbers[index, [column[name] for name in row.numbers]] = list(row.numbers.values())
    categorical = dict.fromkeys(name for row in rows for name in row.categories)
    categories = {name: [row.categories.get(name) for row in rows] for name in categorical}
    return Batch(ids, records, names, numbers, categories, text_column([row.text for row in rows]))


Part = tuple[list[int], Batch]
"""Some rows, and their batch."""


def common_names(parts: list[Part], found: dict[int, Features]) -> set[str] | None:
    """The features that most rows have, if a batch of all the features would take too much memory."""
    uses = Counter(chain.from_iterable(chain(row.numbers, row.categories) for row in found.values()))
    for rows, part in parts:
        uses.update(dict.fromkeys(chain(part.names, part.categories), len(rows)))
    count = len(found) + sum(len(rows) for rows, _ in parts)
    # However many rows there are, a batch may be twice as large as the values that it holds.
    limit = min(MAX_FEATURES, max(MAX_BATCH_CELLS, 2 * uses.total()) // count)
    return {name for name, _ in uses.most_common(limit)} if len(uses) > limit else None


def keep_only(names: set[str], parts: list[Part], found: dict[int, Features]) -> list[int]:
    """Removes every other feature, and gives the rows that had one."""
    trimmed = []
    for row, own in found.items():
        count = len(own)
        own.numbers = {name: number for name, number in own.numbers.items() if name in names}
        own.categories = {name: word for name, word in own.categories.items() if name in names}
        if len(own) < count:
            trimmed.append(row)
    for index, (rows, part) in enumerate(parts):
        if not names.issuperset(chain(part.names, part.categories)):
            kept = tuple(name for name in part.names if name in names)
            words = {name: values for name, values in part.categories.items() if name in names}
            parts[index] = rows, replace(part, names=kept, numbers=part.aligned(kept), categories=words)
            trimmed += rows
    return trimmed
