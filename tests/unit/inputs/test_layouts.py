"""Reading a batch of like records at once changes nothing but the speed."""

import json
from unittest.mock import patch

import numpy as np
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve.core.batch import LazyRecords
from labelsieve.inputs.records import MAX_DEPTH, MAX_RECORD_BYTES
from labelsieve.inputs.schema import Schema
from labelsieve.kafka.events import EventDecoder
from labelsieve.task import Input

ROW = {"id": "t1", "x": 1, "v": [1, 2.5], "y": "red", "text": "Hello"}
VALUES = st.sampled_from(
    [
        0,
        1.5,
        2**70,
        True,
        None,
        "a",
        " ",
        "2.0",
        1e31,
        [],
        [1, 2],
        [None, 3],
        [None, None],
        ["a"],
        {"y": 1},
        {},
        "2024-01-02",
    ]
)
KEYS = st.sampled_from([*ROW, "X", "label", "op", "y.y", "at"])
SPECS = [
    {},
    {"id": "x"},
    {"ignore": "y", "drop": "v"},
    {"text": "text"},
    {"text": ("text", "y")},
    {"categorical": ("x", "y"), "infer": True},
    {"numeric": ("x", "v", "y.y"), "pass_through": "y"},
    {"numeric": "x", "categorical": "y", "text": "text"},
    {"numeric": "x", "categorical": "x"},
    {"numeric": "x", "categorical": "op"},
    {"id": "y.id", "drop": "y.y"},
    {"drop": "y"},
    {"id": "y.id", "numeric": ("y.x", "y.v"), "categorical": "y.y", "text": ("y.text", "text")},
    {"categorical": "y.y", "time": "at"},
]


CHANGES = st.tuples(st.sets(KEYS, max_size=1), st.dictionaries(KEYS, VALUES, max_size=1))


def changed(row, gone, new):
    return {key: row[key] for key in row if key not in gone} | new


def encoded(row):
    return json.dumps(row).encode()


def decode(values, headers=(), **spec):
    """Whether the values were read at once, having checked that one by one gives the same."""
    records = [ConsumerRecord("t", 0, n, 0, 0, None, v, None, 0, 0, headers) for n, v in enumerate(values)]
    fast = EventDecoder(Schema(Input(**spec))).decode(records)
    with patch("labelsieve.kafka.events.read_json", return_value=None):
        from_dicts = EventDecoder(Schema(Input(**spec))).decode(records)
        with patch("labelsieve.inputs.layouts._LAYOUTS_TRIED", 0):
            slow = EventDecoder(Schema(Input(**spec))).decode(records)
    for found in (fast, from_dicts):
        assert (found.origins, found.rejections, found.counts) == (slow.origins, slow.rejections, slow.counts)
        assert contents(found.events) == contents(slow.events)
    return isinstance(fast.events.records, LazyRecords)


def contents(events):
    return [
        (
            events.ids[row],
            events.records[row],
            {name: n for name, n in zip(events.names, events.numbers[row], strict=True) if not np.isnan(n)},
            {name: values[row] for name, values in events.categories.items() if values[row]},
            events.texts and events.texts[row],
        )
        for row in range(len(events))
    ]


@settings(derandomize=True, max_examples=600)
@given(
    st.sets(KEYS),
    st.lists(CHANGES, max_size=3),
    st.sampled_from(SPECS),
)
def test_any_records_are_read_as_they_would_be_one_by_one(absent, changes, spec):
    decode([encoded(changed(ROW, absent | gone, new)) for gone, new in changes], **spec)


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.tuples(CHANGES, CHANGES), max_size=3), st.sampled_from(SPECS))
def test_so_are_nested_ones(changes, spec):
    decode([encoded(changed(ROW | {"y": changed(ROW, *inner)}, *outer)) for outer, inner in changes], **spec)


@pytest.mark.parametrize("spec", [{"ignore": "log"}, {"id": "y.id", "ignore": "log"}, *SPECS[-2:]])
def test_nested_objects_times_and_unused_lists_are_read_at_once(spec):
    row = {"y": ROW | {"deep": {"er": 2}}, "at": "2024-01-02T03:04:05", "log": [{"a": [1]}]}
    assert decode([encoded(row), encoded(row | {"at": None, "log": None})], **spec)


@pytest.mark.parametrize(
    ("value", "at_once"),
    [
        (encoded(dict(reversed(ROW.items()))), True),
        (encoded(ROW | {"id": 7, "x": None, "v": [None, 1], "y": None}), True),
        (encoded({"v": [1, 2]}), True),
        (encoded(ROW | {"text": "x" * MAX_RECORD_BYTES}), False),
        (encoded(ROW | {"y": "__debezium_unavailable_value"}), False),
        (encoded(ROW | {"v": [1, 2, 3]}), False),
        (encoded(ROW | {"x": 1e31}), False),
        (b'{"id": %s}' % (b"[" * MAX_DEPTH + b"]" * MAX_DEPTH), False),
        (b'{"schema": null, "payload": {"x": 1}}', False),
        *((value, False) for value in (None, b"", b"{", b"{}", b"{}{}", b'{"y": "\xff"}', b"[" * 5000)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_batch_is_read_at_once_if_all_its_records_are_like_the_first(value, at_once):
    assert decode([encoded(ROW)] * 39 + [value]) == at_once
    decode([value, encoded(ROW)])


def test_a_cloud_event_or_a_row_that_may_be_updated_is_not():
    assert decode([encoded(ROW)], [("traceparent", b"1")])
    assert not decode([encoded(ROW)], [("ce_specversion", b"1.0"), ("ce_id", b"e1")])
    assert not decode([encoded(ROW)], [("__value_schema_id", b"1")])
    assert not decode([encoded(ROW)], updates=True)


def test_a_path_into_text_that_later_holds_an_object_is_followed():
    assert not decode([encoded(ROW), encoded(ROW | {"y": {"y": 1}})], numeric=("x", "y.y"))


def test_keys_may_hold_any_character():
    row = {'a"b': 1, "c\\d": 2, "line\nbreak": 3, "größe": 4, "": 5}
    decode([encoded(row), encoded(row)])
