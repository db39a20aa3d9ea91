import csv
import json
from functools import partial

import pytest
from msgspec import structs
from pyarrow import parquet

from labelsieve.core.errors import InputError
from labelsieve.core.messages import Answer, Event, Vote
from labelsieve.inputs.files import load_file
from labelsieve.inputs.schema import Schema
from labelsieve.reporting import export
from labelsieve.reporting.export import export_file
from labelsieve.task import Input
from tests.support.loops import make_loop
from tests.support.orders import write_rows

TEXTS = ["=1+1", "@SUM(A1)", " +cmd|x", "-2+3", "\tx", 'naïve, "quoted"\nline']


@pytest.fixture
def labels():
    loop = make_loop(classes=["a", "=b"])
    loop.classify([{"text": text, "x": -1.5, "source": "mail", "=key": {"deep": 1}} for text in TEXTS])
    for question in loop.ask():
        loop.answer(question, "=b", labeller="first")
    return sorted(loop.labels(), key=lambda label: label.event.id)


def test_cells_that_a_spreadsheet_would_run_stay_text(labels, tmp_path):
    assert export_file(labels, tmp_path / "out.csv", "csv") == 6
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["text"] for row in rows] == [*(f"'{text}" for text in TEXTS[:-1]), TEXTS[-1]]
    assert (rows[0]["label"], rows[0]["x"], rows[0]["'=key.deep"]) == ("'=b", "-1.5", "1")
    assert (rows[0]["source"], rows[0]["event.source"]) == ("labeller", "mail")
    assert json.loads(rows[0]["answers"])[0]["labeller"] == "first"


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_other_formats_keep_the_text_and_every_answer(labels, tmp_path, kind):
    path = tmp_path / f"out.{kind}"
    export_file(labels, path, kind)
    rows = (
        parquet.read_table(path).to_pylist()
        if kind == "parquet"
        else list(map(json.loads, path.read_text().splitlines()))
    )
    assert [row["text"] for row in rows] == TEXTS
    assert [(answer["labeller"], answer["label"]) for answer in rows[0]["answers"]] == [("first", "=b")]
    assert load_file(path, Schema(Input(text="text"))).labels == ["=b"] * 6


def test_a_failed_export_leaves_the_old_file(labels, tmp_path):
    def failing():
        yield labels[0]
        raise KeyboardInterrupt

    export_file(labels, tmp_path / "out.jsonl", "jsonl")
    old = (tmp_path / "out.jsonl").read_text()
    with pytest.raises(KeyboardInterrupt):
        export_file(failing(), tmp_path / "out.jsonl", "jsonl")
    assert [path.read_text() for path in tmp_path.iterdir()] == [old]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_only_an_earlier_export_is_replaced(labels, tmp_path, kind):
    path = tmp_path / f"out.{kind}"
    assert [export_file(labels[:count], path, kind) for count in (1, 2)] == [1, 2]
    own = write_rows(path, [{"days": 1, "note": "id label confidence source suspicion answers"}]).read_bytes()
    with pytest.raises(InputError, match="is no earlier export"):
        export_file(labels, path, kind)
    assert path.read_bytes() == own


def test_an_export_replays_only_the_labellers_answers_that_stand(tmp_path):
    loop = make_loop()
    loop.classify([{"x": 1.0}])
    (question,) = loop.ask()
    said = partial(Answer, question.id)
    loop.receive([said("first", "a", "1"), said("first", None, "2", supersedes="1", undo=True)])
    loop.receive([said("first", "b", "3"), said("second", None, "4", none_of_these=True)])
    loop.answer(loop.ask()[0], "c")
    export_file(loop.labels(), tmp_path / "out.csv", "csv")
    assert load_file(tmp_path / "out.csv", Schema(Input(numeric="x"))).answers == [(Vote("first", "b"),)]


def test_a_table_written_in_blocks_gets_types_that_fit_every_block(labels, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_PER_GROUP", 1)
    columns = {
        "widens": [1, None, 2.5],
        "too_long": [2**53 + 1, 1, 0.5],
        "mixed": [1, "a", True],
        "lists": [[], [{"a": 1}], [{"b": "x"}]],
    }
    events = [Event(str(row), {name: cells[row] for name, cells in columns.items()}) for row in range(3)]
    events[2].data["late"] = "z"
    given = [structs.replace(labels[0], event=event) for event in events]
    assert export_file(given, tmp_path / "out.parquet", "parquet") == 3
    assert parquet.read_table(tmp_path / "out.parquet", columns=[*columns, "late"]).to_pydict() == {
        "widens": [1.0, None, 2.5],
        "too_long": [str(2**53 + 1), "1", "0.5"],
        "mixed": ["1", "a", "true"],
        "lists": [[], [{"a": 1, "b": None}], [{"a": None, "b": "x"}]],
        "late": [None, None, "z"],
    }
    export_file(given, tmp_path / "out.csv", "csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["late"] for row in csv.DictReader(file)] == ["", "", "z"]
