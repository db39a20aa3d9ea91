"""Reading a table of settings into a typed struct, with errors that name the key and the fix."""

import difflib
import re
from collections.abc import Mapping
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from labelsieve.core.errors import TaskError

Table = TypeVar("Table", bound=msgspec.Struct)

_WORDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SECONDS = {name: length for word, length in _WORDS.items() for name in (word, f"{word}s", word[0])} | {
    "min": 60
}


def parse_table(values: Mapping[str, Any], kind: type[Table], path: str = "") -> Table:
    """Check `values` against `kind`. `path` is the table's dotted name in the task file."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    prefix = f"{path}." if path else ""
    parsed = {}
    for key, value in values.items():
        if key not in fields:
            close = difflib.get_close_matches(key, fields, n=1)
            fix = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(fields)}"
            raise TaskError(f"{prefix}{key}: unknown key; {fix}")
        parsed[key] = _parse_value(value, fields[key].type, prefix + key)
    for key, field in fields.items():
        if field.required and key not in parsed:
            raise TaskError(f"{prefix}{key}: this key is missing; add it")
    try:
        return kind(**parsed)
    except ValueError as error:
        raise TaskError(f"{prefix}{error}") from None


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _parse_value(value: Any, kind: Any, path: str) -> Any:
    table = next(filter(_is_table, get_args(kind) if isinstance(kind, UnionType) else [kind]), None)
    if table and isinstance(value, Mapping):
        return parse_table(value, table, path)
    if get_origin(kind) is dict and _is_table(table := get_args(kind)[1]) and isinstance(value, Mapping):
        return {name: _parse_value(keys, table, f"{path}.{name}") for name, keys in value.items()}
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        members = (kind, *get_args(kind))
        choices = [choice for part in members if get_origin(part) is Literal for choice in get_args(part)]
        fix = f"choose from {', '.join(map(str, choices))}" if choices else str(error)
        raise TaskError(f"{path}: {value!r} will not do; {fix[0].lower()}{fix[1:]}") from None


def seconds(duration: str) -> float:
    """The length of a duration such as "90s", "15 minutes", "2h" or "day"."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)?\s*([a-z]+)\s*", duration.lower())
    if not match or match[2] not in _SECONDS or float(match[1] or 1) == 0:
        raise ValueError(f'{duration!r} is not a duration; write it like "90s", "15m", "2h" or "7d"')
    return float(match[1] or 1) * _SECONDS[match[2]]


def count_per_period(rate: str) -> tuple[int, float]:
    """The count and the period in seconds of a rate such as "100/hour" or "20 per day"."""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*(?:/|per )(.+)", rate)
    if not match:
        raise ValueError(f'{rate!r} is not a rate; write it like "100/hour" or "20/day"')
    return int(match[1]), seconds(match[2])
