import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve.core.errors import InputError, TaskError
from labelsieve.core.messages import Event
from labelsieve.inputs.extraction import features_of
from labelsieve.inputs.records import MAX_BATCH_CELLS, MAX_FEATURES, lookup
from labelsieve.inputs.schema import Schema
from labelsieve.task import Input


def sift(records, **spec):
    return Schema(Input(**spec)).sift(records, [str(row) for row in range(len(records))])


def features(batch, row):
    numbers = {name: x for name, x in zip(batch.names, batch.numbers[row].tolist(), strict=True) if x == x}
    words = {name: values[row] for name, values in batch.categories.items() if values[row]}
    return numbers, words, batch.texts[row] if batch.texts else ""


def test_with_no_paths_all_but_the_reserved_fields_are_features():
    record = {"id": 1, "Label": "a", "answers": [], "text": "Hi", "Age": 3, "v": [1, 2], "tags": ["a"]}
    record |= {"user": {"plan": " gold ", "secret": 1}, "trace": 5}
    batch, _ = sift([record], ignore="user.secret", pass_through="trace")
    assert features(batch, 0) == (
        {"age": 3, "v[0]": 1, "v[1]": 2},
        {"tags[a]": "yes", "user.plan": "gold"},
        "Hi",
    )


def test_named_paths_are_the_only_features():
    record = {
        "a": {"subject": "Hi", "n": "2.5"},
        "body": ["one", "two"],
        "zip": 1234.0,
        "vip": True,
        "other": 1,
    }
    batch, _ = sift([record], text=("a.subject", "body"), numeric="a.n", categorical=("zip", "vip"))
    assert features(batch, 0) == ({"a.n": 2.5}, {"zip": "1234", "vip": "true"}, "Hi\none\ntwo")


def test_paths_reach_keys_that_hold_dots():
    assert lookup({"a.b": {"c.d": 1}}, "a.b.c.d") == 1
    assert lookup({"a": 1}, "a.b") is None


def test_ids_and_passed_fields():
    fields = Schema(Input(id="t.id", pass_through="t.from"))
    assert [fields.id_of({"t": {"id": value}}) for value in (0, 7.0, "007", "", None)] == [
        "0",
        "7",
        "007",
        None,
        None,
    ]
    assert fields.passed_through({"t": {"from": "x"}}) == {"t.from": "x"}


def test_the_label_cannot_be_a_feature():
    with pytest.raises(TaskError, match="'label' holds labels"):
        Schema(Input(categorical="label"))


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"x": "many"}, "x should be a number, and is 'many'"),
        ({"x": [1, {}]}, "x should be a number"),
        ({"x": 1e31}, "the limit is ±1e+30"),
        ({"x": 10**400}, "the limit is ±1e+30"),
        ({"x": [0] * (MAX_FEATURES + 1)}, "the limit is 5000"),
        ({"x": None}, "it has none of the fields x"),
    ],
)
def test_a_bad_record_is_set_aside_and_the_rest_keep_their_order(record, problem):
    records = [{"x": 0}, record, {"x": "2"}, {"x": 3}]
    batch, problems = sift(records, numeric="x")
    assert list(problems) == [1]
    assert problem in problems[1]
    assert batch.ids == ["0", "2", "3"]
    assert batch.numbers.tolist() == [[0], [2], [3]]
    fields = Schema(Input(numeric="x"))
    assert fields.of_events([Event(str(row), data) for row, data in enumerate(records)]).ids == batch.ids
    with pytest.raises(InputError, match="event 'b'"):
        fields.batch(records, "abcd")


def test_odd_records_do_not_send_the_others_down_the_slow_path(monkeypatch):
    records = [
        {"id": row, "x": row, "y": None if row % 7 == 0 else 1, "v": [1, 2], "plan": "a"}
        for row in range(200)
    ]
    odd = {0: {"junk": {}}, 41: {**records[41], "x": 1e99}, 90: {**records[90], "more": {"z": 1}}}
    visited = []
    monkeypatch.setattr(
        "labelsieve.inputs.schema.features_of",
        lambda record, fields: visited.append(record) or features_of(record, fields),
    )
    batch, problems = sift([odd.get(row, record) for row, record in enumerate(records)])
    assert visited == [odd[0], odd[41]]
    assert list(problems) == [0, 41]
    assert batch.columns(("x",))[:, 0].tolist() == [int(name) for name in batch.ids]


def test_many_distinct_keys_cost_only_the_records_that_have_them():
    junk = [{f"k{row}-{key}": 1 for key in range(500)} for row in range(40)]
    batch, problems = sift(junk + [{"x": 1}] * 6000)
    assert batch.numbers.size <= MAX_BATCH_CELLS
    assert np.nansum(batch.columns(("x",))) == 6000
    assert len(batch) + len(problems) == 6040
    assert "Name the features" in problems[39]


def test_events_that_were_accepted_lose_rare_features_and_not_their_place():
    events = [Event(str(row), {"x": row, **{f"k{row}-{key}": 1 for key in range(500)}}) for row in range(12)]
    batch = Schema(Input()).of_events(events)
    assert len(batch.names) == MAX_FEATURES
    assert batch.columns(("x",))[:, 0].tolist() == list(range(12))


VALUES = st.sampled_from(
    [0, 1.5, True, None, "a", "", "2", 1e31, [], [1, 2], [None, 3], ["a"], [1], {"y": 1}, {}]
)
KEYS = st.sampled_from(["x", "X", "y", "v", "id", "label", "text"])
SPECS = [{}, {"numeric": ("x", "v", "y.y")}, {"numeric": "x", "categorical": "y", "text": "text"}]


@settings(derandomize=True, max_examples=400)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2), max_size=8), st.sampled_from(SPECS))
def test_the_fast_path_agrees_with_the_slow_one(changes, spec):
    records = [{"id": 1, "x": 1, "v": [1, 2], **change} for change in changes] + changes
    fast, fast_problems = sift(records, **spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("labelsieve.inputs.layouts._LAYOUTS_TRIED", 0)
        slow, slow_problems = sift(records, **spec)
    assert (fast.ids, fast.records, fast_problems) == (slow.ids, slow.records, slow_problems)
    assert [features(fast, row) for row in range(len(fast))] == [
        features(slow, row) for row in range(len(slow))
    ]
