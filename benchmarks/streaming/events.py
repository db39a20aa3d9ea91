"""The events: scikit-learn's digits with a little noise, banking77's short texts, or adult's mixed table."""

import io
import json
from types import NoneType

import fastavro
import numpy as np
from sklearn.datasets import load_digits

from labelsieve.evaluation.datasets import load_dataset

DISTINCT = 20_000
_ID_FIELD, _SCHEMA_1 = {"name": "id", "type": "string"}, b"\0\0\0\0\1"


def digits(count, seed=0):
    pixels, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(labels), size=count)
    return (pixels[rows] + rng.normal(size=(count, 64))).round(2).tolist(), labels[rows].astype(str).tolist()


def short_texts():
    data = load_dataset("banking77").train
    rows = np.random.default_rng(1).permutation(len(data.labels))
    return [data.events.texts[row] for row in rows], [data.labels[row] for row in rows]


def _fields_and_labels(kind):
    if kind == "table":
        data = load_dataset("adult").train
        return [data.events.records[row] for row in range(DISTINCT)], data.labels[:DISTINCT]
    values, labels = short_texts() if kind == "texts" else digits(DISTINCT, seed=1)
    return [{"text" if kind == "texts" else "features": value} for value in values], labels


def _nested(fields):
    """A third of the fields in each of two objects, and the rest in an object within the second."""
    first, second, third = (dict(list(fields.items())[start::3]) for start in range(3))
    return {"person": first, "work": {**second, "details": third}}


def _avro_type(values):
    """A column's own type, which allows null if some value is missing."""
    names = {NoneType: "null", int: "long", str: "string", list: {"type": "array", "items": "double"}}
    kinds = [name for kind, name in names.items() if kind in set(map(type, values))]
    return kinds if len(kinds) > 1 else kinds[0]


def _in_avro(schema, value):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, value)
    return written.getvalue()


class Stream:
    """Event n is a function of n alone. It is written as "flat" or "nested" JSON, or in "Avro"."""

    def __init__(self, kind="numbers", form="flat"):
        rows, self._labels = _fields_and_labels(kind)
        self._rows = list(map(_nested, rows)) if form == "nested" else rows
        self.classes, self.avro_schema = sorted(set(self._labels)), None
        if form == "Avro":
            fields = [{"name": name, "type": _avro_type([row[name] for row in rows])} for name in rows[0]]
            rest = fastavro.parse_schema({"type": "record", "name": "Event", "fields": fields})
            self._encoded = [_in_avro(rest, row) for row in rows]
            self.avro_schema = {"type": "record", "name": "Event", "fields": [_ID_FIELD, *fields]}
        else:
            self._encoded = [json.dumps(row, separators=(",", ":")).encode() for row in self._rows]

    def data(self, number):
        return self._rows[number % len(self._rows)]

    def event(self, number):
        name, rest = b"%d" % number, self._encoded[number % len(self._encoded)]
        if self.avro_schema:
            # A short string in Avro is twice its length in one byte, and then its own bytes.
            return b"%s%c%s%s" % (_SCHEMA_1, 2 * len(name), name, rest)
        return b'{"id":"%s",%s' % (name, rest[1:])

    def record(self, first, rows):
        return (
            self.event(first)
            if rows == 1
            else b"[%s]" % b",".join(map(self.event, range(first, first + rows)))
        )

    def label(self, event_id):
        return self._labels[int(event_id) % len(self._labels)]
