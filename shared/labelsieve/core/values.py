"""The raw values in a record: their JSON form, their text, and the ways to write that one is missing."""

import base64
import math
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np

MAX_EXACT_FLOAT = 2**53
"""From this size on, a float cannot hold every whole number."""
SPREADSHEET_ERRORS = ("#div/0!", "#n/a", "#name?", "#null!", "#num!", "#ref!", "#value!")
MISSING = ("", "na", "n/a", "nan", "null", "?", "-", *SPREADSHEET_ERRORS)
"""What a table's cell may hold in place of a number, in lower case."""

_LOSES_CENTS = 10**13
"""From this size on, the 15 digits that a float is sure to keep do not reach the second decimal."""
_JSON_SCALARS = frozenset({str, int, bool, type(None)})


def plain_value(value: Any) -> Any:
    """A copy in JSON's types of a value from Python, NumPy, pandas or Arrow. Raises TypeError if it has none.

    >>> plain_value([Decimal("1.25"), Decimal("109007199254740007"), np.float32("nan"), date(2024, 1, 2)])
    [1.25, 109007199254740007, None, '2024-01-02']
    """
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_plain_key(key): plain_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    if isinstance(value, Decimal):
        return _plain_decimal(value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    # pandas is not a dependency, so its missing values are known by the names of their types.
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return plain_value(value.astype("datetime64[us]").tolist())
    if isinstance(value, np.longdouble):
        return plain_value(float(value))
    if hasattr(value, "tolist"):
        return plain_value(value.tolist())
    return msgspec.to_builtins(value, enc_hook=_plain_time)


def _plain_decimal(value: Decimal) -> int | float | str | None:
    """A decimal as a number, or as text if it is a large amount that a float would round."""
    if not value.is_finite() or not math.isfinite(number := float(value)):
        return None
    if value == int(value):
        return int(value)
    return str(value) if abs(number) >= _LOSES_CENTS and Decimal(repr(number)) != value else number


def _plain_key(key: Any) -> str:
    return key if type(key) is str else str(plain_value(key))


def _plain_time(value: Any) -> Any:
    """Converts pandas' Timestamp and Timedelta, as msgspec takes no subclass of Python's own times."""
    if isinstance(value, timedelta):
        return timedelta(seconds=value.total_seconds())
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a value of the type {type(value).__name__} cannot be stored")


def as_text(value: Any) -> str | None:
    """An id, a label or a category as text, the same whichever type a format gave it. None if it is blank."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or value != value:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@lru_cache(maxsize=10_000)
def fold(name: str) -> str:
    """A field's name without case or stray spaces, for comparing it with another."""
    return " ".join(name.split()).casefold()


def leaves(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a record that is not itself an object, with its dotted path."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def keep_latest(items: dict[Any, Any], count: int) -> None:
    """Delete the oldest items of a dictionary, until it has at most `count`."""
    for key in list(islice(items, max(0, len(items) - count))):
        del items[key]
