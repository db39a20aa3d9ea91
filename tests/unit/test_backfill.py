"""`predict` on folders of Parquet files, with a model file."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from labelsieve import Loop, Predictor, SieveClassifier, Task
from labelsieve.serving import backfill
from labelsieve.serving.exported_model import ModelFile
from tests.support.command import run
from tests.support.tickets import tickets

ROWS, TEAMS = tickets(90)
TABLE = pa.Table.from_pylist(ROWS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fields = {"text": "body", "numeric": "amount", "categorical": "plan", "pass_through": "plan"}
    with Loop(Task.from_dict({"name": "tickets", "input": fields})) as loop:
        loop.add_examples(ROWS, TEAMS)
        loop.maintenance.export_model(path := tmp_path_factory.mktemp("model") / "tickets.labelsieve")
    return path


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "in/a.parquet", TABLE[:30])
    write(tmp_path / "in/b/empty.parquet", TABLE[:0])
    write(tmp_path / "in/b/rest.parquet", TABLE[30:].append_column("unused", pa.array([[{"a": 1}]] * 60)))
    write(tmp_path / "in/_temporary/part.parquet", TABLE)
    (tmp_path / "in/_SUCCESS").touch()
    return tmp_path / "in"


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*"])
def test_a_folder_or_a_glob_becomes_one_parquet_file(model, folder, tmp_path, pattern):
    output = tmp_path / "out.parquet"
    for _ in range(2):  # Earlier predictions may be replaced.
        done = run(
            "predict", folder / pattern, "--model", model, "--output", output, "--explain", "--probabilities"
        )
    assert "Wrote 90 predictions" in done.stderr
    found, expected = pq.read_table(output).to_pylist(), Predictor(model).predict(ROWS, explain=3)
    assert [row["label"] for row in found] == TEAMS
    assert [(row["file"], row["id"]) for row in found[29:31]] == [
        ("a.parquet", "30"),
        ("b/rest.parquet", "1"),
    ]
    assert [row["plan"] for row in found] == TABLE["plan"].to_pylist()
    assert [row["reasons"][0]["value"] for row in found] == [each.reasons[0].value for each in expected]
    assert dict(found[0]["probabilities"])[TEAMS[0]] == found[0]["confidence"]


def test_a_partitions_value_is_a_column(model, tmp_path):
    for amount in (20, 900):
        write(tmp_path / f"in/amount={amount}/part.parquet", pa.table({"body": ["refund"], "plan": ["pro"]}))
    lines = run("predict", tmp_path / "in", "--model", model).stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["billing", "fraud"]


def test_a_blank_row_does_not_stop_the_job(tmp_path):
    SieveClassifier().fit(TABLE.select(["amount"]), TEAMS).export(model := tmp_path / "amounts.labelsieve")
    for name, amounts in {"a": [900, None], "b": [None]}.items():
        write(tmp_path / f"in/{name}.parquet", pa.table({"amount": pa.array(amounts, pa.float64())}))
    first, *blank = map(json.loads, run("predict", tmp_path / "in", "--model", model).stdout.splitlines())
    assert first["label"] == "fraud"
    assert blank[0]["confidence"] == blank[1]["confidence"] < first["confidence"]


def test_workers_give_the_same_rows_in_order_and_name_a_bad_one(model, tmp_path, monkeypatch):
    monkeypatch.setattr(backfill, "SECONDS_ALONE", -1)
    amounts = [str(row["amount"]) for row in ROWS] * 50
    table = pa.concat_tables([TABLE] * 50).set_column(1, "amount", pa.array(amounts))
    write(tmp_path / "in/a.parquet", table)
    write(tmp_path / "in/b.parquet", table.set_column(1, "amount", pa.array([*amounts[:-1], "much"])))
    files = backfill.InputFiles.find(str(tmp_path / "in"))
    blocks = backfill.predict_files(ModelFile.read(model, model), files, list, workers=2)
    found = [*next(blocks).encoded, *next(blocks).encoded]
    assert [(each.id, each.label) for each in found] == [
        (str(n + 1), team) for n, team in enumerate(TEAMS * 50)
    ]
    with pytest.raises(backfill.InputError, match=r"b\.parquet: row 4500: amount should be a number"):
        list(blocks)


def test_a_failure_leaves_every_file_as_it_was(model, folder, tmp_path):
    def refusal(source, output, code):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        message = run("predict", source, "--model", model, "--output", output, code=code).stderr
        assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
        return message

    output = tmp_path / "out.parquet"
    run("predict", folder, "--model", model, "--output", output)
    assert "is among the inputs" in refusal(folder, folder / "a.parquet", 2)
    assert "holds no earlier predictions" in refusal(folder / "b", folder / "a.parquet", 2)
    assert "no .parquet files" in refusal(folder / "*.csv", output, 1)
    assert "No such file" in refusal(folder, tmp_path / "none/out.parquet", 1)
    write(folder / "c.parquet", TABLE.drop_columns("amount"))
    assert "c.parquet: the task's [input] names 'amount'" in refusal(folder, output, 1)
    (folder / "c.parquet").write_text("cut short")
    assert "c.parquet: " in refusal(folder, output, 1)


@pytest.mark.parametrize("text", ["body", ["body", "subject"]])
def test_missing_columns_get_one_warning_under_their_own_names(text, tmp_path, caplog):
    rows = [row | {"subject": "help", "at": f"2024-01-01T{n % 24:02}:00"} for n, row in enumerate(ROWS)]
    fields = {"text": text, "numeric": "amount", "time": "at", "infer": True}
    with Loop(Task.from_dict({"name": "t", "input": fields})) as loop:
        loop.add_examples(rows, TEAMS)
        loop.maintenance.export_model(path := tmp_path / "model.labelsieve")
    write(file := tmp_path / "in.parquet", pa.Table.from_pylist(rows).select(["subject", "amount"]))
    (warning,) = run("predict", file, "--model", path).stderr.splitlines()
    assert "no event has 'at', 'body', which the model learned from" in warning
    assert not caplog.text
