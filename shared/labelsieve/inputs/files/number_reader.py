"""Reading the numeric columns of a table. Arrow parses the plain ones, and `core.notation` all others."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelsieve.core.batch import MAX_MAGNITUDE, Floats
from labelsieve.core.notation import BLANKS, CODE, Notation, WrittenNumber, mark_shown
from labelsieve.core.values import MAX_EXACT_FLOAT, MISSING, plain_value
from labelsieve.inputs.extraction import not_a_number
from labelsieve.inputs.files.rows import RowError

_FLAGS = {"false": False, "true": True}
_IF_CATEGORIES = (
    "If the column holds categories, list it under categorical in the task's [input], or give --categorical"
)


class NumberReader:
    """Reads the numeric columns of one table, chunk by chunk, and remembers each one's decimal mark.

    A value such as 1.234 follows its own column, or else the task's `formats`, or else the other columns.
    """

    def __init__(self, notations: dict[str, Notation], delimiter: str | None) -> None:
        self._notations = notations
        self._marks: dict[str, str] = {}
        self._commas_likely = delimiter == ";"
        """Programs separate cells with semicolons where the comma is the decimal mark."""

    def read(self, columns: dict[str, pa.Array]) -> tuple[Floats, dict[str, list[Any]]]:
        """Returns a row of floats for each column, and the exact values of any column that floats spoil."""
        texts = {name: column for name, column in columns.items() if pa.types.is_string(column.type)}
        rows = {name: _floats(column) for name, column in columns.items() if name not in texts}
        plain = self._read_plain(texts) if texts else {}
        rows |= plain or self._read_written(texts)
        numbers = np.array([rows[name] for name in columns], dtype=np.float64)
        sizes = dict(zip(columns, np.fmax.reduce(np.abs(numbers), axis=1).tolist(), strict=True))
        exact = {}
        for name, column in columns.items():
            if sizes[name] > MAX_MAGNITUDE:
                row = int(np.nanargmax(np.abs(rows[name])))
                problem = f"{name} is {rows[name][row]}, and the limit is ±{MAX_MAGNITUDE}"
                raise RowError(row, f"{problem}. Correct it, or leave it empty")
            is_long = sizes[name] >= MAX_EXACT_FLOAT
            if name not in texts and (is_long or pa.types.is_boolean(column.type)):
                exact[name] = plain_value(column.to_pylist())
            elif name in texts and (is_long or (not plain and _has_more_than_digits(column))):
                cells = zip(column.to_pylist(), rows[name].tolist(), strict=True)
                exact[name] = [self._exact(name, text, number) for text, number in cells]
        return numbers, exact

    def _read_plain(self, columns: dict[str, pa.Array]) -> dict[str, Floats]:
        """All the columns in one step, if every cell is a number as programs write it. Otherwise none."""
        cells = pa.concat_arrays(list(columns.values()))
        if "," in (*self._marks.values(), *(notation.mark for notation in self._notations.values())):
            return {}
        with suppress(pa.ArrowInvalid):
            numbers = _floats(cells).reshape(len(columns), -1)
            self._commas_likely = self._commas_likely and not holds_byte(cells, b".")
            return {} if _may_hold_codes(cells) else dict(zip(columns, numbers, strict=True))
        return {}

    def _read_written(self, columns: dict[str, pa.Array]) -> dict[str, Floats]:
        tidied = {name: _without_blanks(column) for name, column in columns.items()}
        for name in tidied.keys() - self._marks.keys():
            marked = pc.unique(tidied[name].filter(pc.match_substring_regex(tidied[name], "[.,]")))
            if mark := mark_shown(map(WrittenNumber.of, marked.to_pylist())):
                self._marks[name] = mark
        shown = set(self._marks.values())
        usual = next(iter(shown)) if len(shown) == 1 else None
        numbers = {}
        for name, cells in tidied.items():
            notation = self._notations.get(name, Notation())
            likely = "," if self._commas_likely and not shown and not holds_byte(cells, b".") else None
            mark = self._marks.get(name) or notation.mark or usual or likely
            numbers[name] = _parse(name, cells, replace(notation, mark=mark))
        return numbers

    def _exact(self, name: str, cell: str | None, number: float) -> Any:
        """The value that a record keeps for a cell: its number, unless that would lose something."""
        if cell is None or number != number:
            return None
        if CODE.fullmatch(text := cell.strip()):
            return text
        if text.lower() in _FLAGS:
            return _FLAGS[text.lower()]
        if abs(number) >= MAX_EXACT_FLOAT:
            digits = re.sub(r"\D", "", re.sub(r"[.,]0{0,2}$", "", text))
            return int(np.sign(number)) * int(digits) if float(digits) == abs(number) else number
        # The unit is kept only if the record will be read back to the same number.
        if (notation := self._notations.get(name)) and notation.unit and notation.unit in text:
            with suppress(ValueError):
                if notation.read(text) == number:
                    return text
        return int(number) if number.is_integer() else number


def count_numbers(column: pa.Array) -> tuple[int, int]:
    """How many cells of a text column spell a number, with or without a currency, and how many are words."""
    with suppress(pa.ArrowInvalid):
        return int(np.count_nonzero(~np.isnan(_floats(column)))), 0
    # Until a column is known to be numeric, "none" and "unknown" are words like any other.
    cells = _without_blanks(column, MISSING).drop_null()
    if pc.is_in(pc.ascii_lower(cells), pa.array(_FLAGS)).false_count == 0:
        return len(cells), 0
    # This is wider than what is parsed, so that a column of amounts is refused and not taken for categories.
    numbers = pc.match_substring_regex(
        cells,
        r"(?i)^['(+\-−\p{Sc}\pZ]*(\d+|\d{1,3}([.,'’\pZ]\d{2,3})+)?([.,]\d*)?\d(e[+-]?\d+)?[.)%\-\p{Sc}\pZ]*$"
        r"|^\[[-+\d.e,\s]+\]$",
    ).true_count
    return numbers, len(cells) - numbers


def _parse(name: str, cells: pa.Array, notation: Notation) -> Floats:
    with suppress(pa.ArrowInvalid):
        if notation.mark != ",":
            return _floats(cells)
        if not holds_byte(cells, b"."):
            return _floats(pc.replace_substring(cells, ",", "."))
    texts, numbers = cells.to_pylist(), {}
    for text in filter(None, dict.fromkeys(texts)):
        try:
            numbers[text] = notation.value(written := WrittenNumber.of(text))
        except ValueError as error:
            fix = str(error) if written and written.is_ambiguous else f"{error}. {_IF_CATEGORIES}"
            raise RowError(texts.index(text), not_a_number(name, text, fix)) from None
    return np.array([numbers.get(text, np.nan) for text in texts])


def _floats(column: pa.Array) -> Floats:
    # Arrow's own cast of a decimal may be off in the last digit.
    source = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column
    numbers: Floats = source.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers


def _without_blanks(cells: pa.Array, blanks: Iterable[str] = BLANKS) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(blanks)), None, trimmed)


def _has_more_than_digits(cells: pa.Array) -> bool:
    """Whether some cell is a code, a flag or has a unit."""
    pattern = rf"^(?:{CODE.pattern})$|[^\d\s.,+\-eE]"
    return bool(pc.match_substring_regex(_without_blanks(cells), pattern).true_count)


def _may_hold_codes(cells: pa.Array) -> bool:
    """Whether a cell starts with a zero or a plus, and then a digit. A regular expression is far slower."""
    offsets = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
    # The two added bytes keep the indices of an empty last cell in range.
    memory = np.append(np.frombuffer(cells.buffers()[2] or b"", np.uint8), np.zeros(2, np.uint8))
    first, second = memory.take(starts := offsets[:-1].astype(np.intp)), memory[1:].take(starts)
    is_digit = (np.diff(offsets) > 1) & (second >= ord("0")) & (second <= ord("9"))
    return bool((is_digit & ((first == ord("0")) | (first == ord("+")))).any())


def holds_byte(cells: pa.Array, byte: bytes) -> bool:
    """Whether the memory of a text column holds this byte. That may include cells which were sliced off."""
    memory = cells.buffers()[2]
    return memory is not None and byte in memory.to_pybytes()
