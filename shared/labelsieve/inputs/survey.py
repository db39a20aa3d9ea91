"""Sampling a whole file in one pass, in order to infer its fields."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError
from labelsieve.core.values import leaves
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.files import Source, folder_of, read_raw
from labelsieve.inputs.files.label_reader import LabelReader, labels_would_merge
from labelsieve.inputs.files.rows import Chunk
from labelsieve.inputs.inference import InferredFields, Sample, infer_schema
from labelsieve.inputs.labelled import is_sorted_by_class
from labelsieve.inputs.records import MAX_FEATURES
from labelsieve.task import Input

SAMPLE_ROWS = 2000
_SAMPLE_CELLS = 200_000
_LEAST_ROWS = 100
_ODD_VALUES = 12
"""How many values of each field that are not plain numbers join the sample, however rare they are."""
_PLAIN = re.compile(r"\s*(-?\d+(\.\d*)?([eE][-+]?\d+)?)?\s*")


def infer_file(path: Source, given: Input, *, derived: Collection[str] = ()) -> tuple[InferredFields, Sample]:
    """Infer the fields of a file that `given` does not name. Also returns the sample that was used."""
    given = structs.replace(given, infer=True)
    sample, classes = _survey(path, given)
    if labels_would_merge(classes):
        given = structs.replace(given, exact_labels=True)
    if not given.exact_labels:
        sample = replace(sample, labels=LabelReader(given).labels(sample.labels))
    schema = infer_schema(sample, given, derived=derived)
    if not Fields(schema.input).named:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(schema.left_out.items())[:5])
        raise InputError(f"{path}: no column can be learned from. {reasons or 'It has only labels and ids'}")
    return schema, sample


def _survey(path: Source, given: Input) -> tuple[Sample, set[str]]:
    """A random sample of a file, and its classes.

    The sample also has the first row of each class, and the rows that hold a rare kind of value.
    """
    rng, rows, size = np.random.default_rng(0), 0, 0
    drawn: dict[int, tuple[float, Record, str | None]] = {}
    kept: dict[int, tuple[float, Record, str | None]] = {}
    odd: dict[str, set[str]] = defaultdict(set)
    classes: set[str] = set()
    cutoff, delimiter = 1.0, None
    for chunk, labels, *_ in read_raw(path, Fields(structs.replace(given, exact_labels=True))):
        delimiter = chunk.delimiter
        size = size or max(_LEAST_ROWS, min(SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(chunk.records([0])[0]))))
        new = {label for label in labels if label} - classes
        special = {*map(labels.index, new), *_odd_rows(chunk, odd)}
        # Each row draws a random number, and those with the lowest draws are the sample.
        draws = rng.random(chunk.size)
        lowest = [row for row in np.argsort(draws)[:size].tolist() if draws[row] < cutoff]
        for into, chosen in ((drawn, lowest), (kept, sorted(special)[: max(0, MAX_FEATURES - len(kept))])):
            taken = chunk.records(chosen)
            into |= {rows + r: (draws[r], record, labels[r]) for r, record in zip(chosen, taken, strict=True)}
        if len(drawn) > size:
            drawn = dict(sorted(drawn.items(), key=lambda item: item[1][0])[:size])
            cutoff = max(draw for draw, *_ in drawn.values())
        classes |= new
        rows += chunk.size
    ordered = [entry for _, entry in sorted((drawn | kept).items())]
    runs = [label for *_, label in ordered]
    sample = Sample(
        [record for _, record, _ in ordered],
        runs,
        rows,
        is_sorted_by_class(runs),
        "," if delimiter == ";" else None,
        folder_of(path),
    )
    return sample, classes


def _odd_rows(chunk: Chunk, seen: dict[str, set[str]]) -> Iterator[int]:
    """The rows that hold a field's first value, or one of its first few values that are not plain numbers."""
    if isinstance(chunk.rows, list):
        for row, record in enumerate(chunk.rows):
            for path, value in leaves(record):
                if value is not None and len(seen) <= 2 * MAX_FEATURES and len(seen[path]) < _ODD_VALUES:
                    kind = value if isinstance(value, str) and not _PLAIN.fullmatch(value) else ""
                    if kind not in seen[path] and value != "":
                        seen[path].add(kind)
                        yield row
        return
    for path, column in chunk.rows.items():
        if len(seen[path]) >= _ODD_VALUES or column.null_count == len(column):
            continue
        if not seen[path]:
            seen[path].add("")
            yield pc.index(column.is_valid(), True).as_py()
        with suppress(pa.ArrowInvalid):
            column.cast(pa.float64(), safe=False)
            continue
        values = pc.unique(column.filter(pc.invert(pc.match_substring_regex(column, f"^{_PLAIN.pattern}$"))))
        for value in values[: 2 * _ODD_VALUES].to_pylist():
            if value not in seen[path] and len(seen[path]) < _ODD_VALUES:
                seen[path].add(value)
                yield pc.index(column, value).as_py()
