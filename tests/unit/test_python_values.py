"""Labels and values as Python, NumPy and pandas hand them over."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pytest

from labelsieve import Event, InputError
from labelsieve.core.messages import read_reply
from labelsieve.inputs.schema import Schema
from labelsieve.task import Input
from tests.support.files import checked
from tests.support.loops import make_loop


# Stand-ins with the names and the base classes of pandas' types.
class NAType:
    pass


class NaTType(datetime.datetime):
    pass


class Timestamp(datetime.datetime):
    pass


MISSING = [None, float("nan"), np.float32("nan"), NAType(), NaTType(1, 1, 1), " ", []]


def asked(**tables):
    loop = make_loop(**tables)
    loop.classify([{"x": 1}])
    return loop, loop.ask(final=True)[0]


def test_values_get_their_json_types():
    record = {
        "price": Decimal("1.25"),
        "account": Decimal("109007199254740007.00"),
        "at": Timestamp(2024, 1, 2, 3),
        "day": np.datetime64("2024-01-02T03:00:00", "ns"),
        "gaps": [NAType(), NaTType(1, 1, 1), Decimal("NaN"), np.datetime64("NaT")],
    }
    events = Schema(Input(numeric=("price", "gaps"), time={"at": ("hour",)})).batch([record])
    time = "2024-01-02T03:00:00"
    assert events.records == [
        {"price": 1.25, "account": 109007199254740007, "at": time, "day": time, "gaps": [None] * 4}
    ]
    assert events.columns(("price", "at[hour]")).tolist() == [[1.25, 3]]


def test_a_value_with_no_json_form_is_named():
    with pytest.raises(InputError, match="the type complex cannot be stored"):
        Schema(Input()).batch([{"x": 1j}])


def test_a_spreadsheets_error_is_a_missing_number(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,1\n#DIV/0!,2\n#VALUE!,3\n")
    from_python = Schema(Input(numeric=("x", "y"))).batch(
        [{"x": x, "y": 1} for x in (1, "#DIV/0!", "#VALUE!")]
    )
    for events in (checked(path).events, from_python):
        np.testing.assert_equal(events.numbers[:, 0], [1, np.nan, np.nan])


@pytest.mark.parametrize("label", MISSING, ids=lambda value: type(value).__name__)
def test_a_missing_label_is_never_a_class(label):
    loop, question = asked()
    with pytest.raises(InputError, match="has no"):
        loop.add_examples([{"x": 2}], [label])
    with pytest.raises(InputError, match="has no label"):
        loop.add_outcome(Event("1", {"x": 2}), label)
    assert loop.maintenance.import_labels([{"x": 2}], [label], labeller="old").unlabelled == 1
    loop.answer(question, label)
    assert (loop.status().totals.abstentions, list(loop.maintenance.classes())) == (1, ["a", "b", "c"])


@pytest.mark.parametrize("label", [["a", "b"], {"a": 1}, "a#b"], ids=str)
def test_several_labels_are_refused_everywhere(label):
    loop, question = asked()
    answer = json.dumps({"question": question.id, "labeller": "ann", "label": label}).encode()
    for give in (
        lambda: loop.add_examples([{"x": 2}], [label]),
        lambda: loop.add_outcome(Event("1", {"x": 2}), label),
        lambda: loop.maintenance.import_labels([{"x": 2}], [label], labeller="old"),
        lambda: loop.answer(question, label),
        lambda: loop.receive([read_reply(answer)]),
    ):
        with pytest.raises(InputError, match=r"should be one name or number|is 2 labels"):
            give()
    assert not list(loop.labels())


@pytest.mark.parametrize("classes", [["0", "1"], ["0.0", "1.0"]])
@pytest.mark.parametrize(
    "label", [0, 0.0, "0.0", np.float32(0), Decimal("0.0"), [0]], ids=lambda value: type(value).__name__
)
def test_every_spelling_of_zero_is_one_class(classes, label):
    loop, question = asked(classes=classes)
    loop.add_examples([{"x": 2}], [label])
    loop.add_outcome(Event("1", {"x": 3}), label)
    loop.maintenance.import_labels([{"x": 4}], [label], labeller="old")
    loop.answer(question, label)
    assert loop.maintenance.classes() == {classes[0]: 4, classes[1]: 0}


def test_a_files_joined_labels_are_refused_and_a_sharp_is_not(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,label\n1,a#b\n2,a\n3,b\n")
    with pytest.raises(InputError, match="line 2: the label 'a#b' is 2 labels"):
        checked(path)
    assert checked(path, exact_labels=True).labels == ["a#b", "a", "b"]
    path.write_text("x,label\n1,C\n2,C#\n3,bug #1\n")
    assert checked(path).labels == ["C", "C#", "bug #1"]


def test_a_large_amount_keeps_its_cents():
    events = Schema(Input(numeric=("x", "y"))).batch(
        [{"x": Decimal("12345678901234567.89"), "y": Decimal(1) / 3}]
    )
    assert events.records == [{"x": "12345678901234567.89", "y": 1 / 3}]
    assert events.numbers.tolist() == [[12345678901234567.89, 1 / 3]]


def test_true_and_false_are_the_classes_1_and_0():
    loop = make_loop(classes=[0, 1])
    loop.add_examples([{"x": 1}, {"x": 2}], [True, np.False_])
    loop.maintenance.import_labels([{"x": 3}], [True], labeller="old")
    assert loop.maintenance.classes() == {"0": 1, "1": 2}
