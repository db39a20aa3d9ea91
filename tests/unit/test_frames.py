"""Data frames and iterables, wherever Python passes records."""

import html
import subprocess
import sys

import narwhals as nw
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import labelsieve
from labelsieve import InputError, Loop, Task
from labelsieve.inputs.frames import as_frame
from labelsieve.reporting.headlines import next_step
from tests.support.command import run_json
from tests.support.tickets import tickets

ROWS, TEAMS = tickets(120)
FIELDS = {"text": "body", "numeric": "amount", "categorical": "plan", "time": "opened"}
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.Table.from_pylist}
FORMS = {**LIBRARIES, "generator": iter, "lazy": pl.LazyFrame}


def new_loop(**fields):
    return Loop(Task.from_dict({"name": "tickets", "classes": sorted(set(TEAMS)), "input": FIELDS | fields}))


@pytest.fixture(scope="module")
def taught():
    with new_loop(pass_through="plan") as loop:
        loop.add_examples(pd.DataFrame(ROWS), pd.Series(TEAMS))
        yield loop


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_predictions_and_the_events_of_a_list(taught, form):
    assert taught.predict(form(ROWS)) == taught.predict(ROWS)
    assert [found.label for found in taught.classify(form(ROWS))] == TEAMS
    with new_loop() as loop:
        assert loop.maintenance.import_labels(ROWS[:9], TEAMS[:9], labeller="old").new == 9
        again = loop.maintenance.import_labels(form(ROWS[:10]), pl.Series(TEAMS[:10]), labeller="old")
        assert (again.held, again.new) == (9, 1)


@pytest.mark.parametrize("name", LIBRARIES)
def test_results_become_a_frame_of_the_same_library(taught, name):
    frame = LIBRARIES[name](ROWS)
    for found in (taught.predict(frame).to_frame(), taught.predict(ROWS).to_frame(name)):
        assert type(found) is type(frame)
        table = nw.from_native(found)
        assert table.columns == ["id", "label", "confidence", "sure", "unfamiliar", "plan"]
        assert table["label"].to_list() == TEAMS
    assert sorted(nw.from_native(taught.labels().to_frame(name))["label"]) == sorted(TEAMS)


def test_results_keep_the_index(taught):
    index = pd.MultiIndex.from_arrays([["a", "b"] * 60, [n // 4 for n in range(120, 0, -1)]])
    frame = pd.DataFrame(ROWS, index).assign(team=TEAMS)
    for results in (taught.predict(frame), taught.classify(frame), labelsieve.clean(frame, columns="team")):
        found = results.to_frame()
        assert found.index.equals(index)
        assert found["label"].tolist() == TEAMS
    assert taught.predict(frame[:0]).to_frame().shape == (0, 5)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_clean_finds_the_wrong_label(form):
    given = ["bug" if TEAMS[0] != "bug" else "fraud", None, *TEAMS[2:]]
    found = labelsieve.clean(form([row | {"label": team} for row, team in zip(ROWS, given, strict=True)]))
    assert [row.label for row in found.rows] == TEAMS
    assert max(found.rows, key=lambda row: row.suspicion) is found.rows[0]


def test_pandas_own_types_are_read(taught):
    frame = pd.DataFrame(ROWS).astype({"plan": "category", "amount": "Float64", "body": "string"})
    frame["mixed"], frame[7] = [1, "a", {"b": 2}] * 40, pd.Period("2024-01")
    assert taught.predict(frame) == taught.predict(ROWS)
    assert [found.label for found in taught.classify(frame)] == TEAMS


def test_a_bad_frame_names_its_fault(taught):
    frame = pd.DataFrame(ROWS[:3])
    for bad, message in [
        (frame.assign(amount=[1, "much", 3]), "row 2: amount should be a number"),
        (frame.rename(columns={"amount": "sum"}), "names 'amount', but the columns are body, sum"),
        (pd.concat([frame, frame[["amount"]]], axis=1), "2 columns are called 'amount'"),
        (ROWS[0], "put a single one in a list"),
    ]:
        with pytest.raises(InputError, match=message):
            taught.predict(bad)


def test_neither_pandas_nor_polars_is_needed():
    program = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in ("pandas", "polars") else find(name, *rest)
import labelsieve
model = labelsieve.SieveClassifier().fit([{"size": size} for size in (1, 2, 11, 12)], list("aabb"))
print(model.explain([{"size": 12}]).to_frame()["label"].to_pylist())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "['b']\n", done.stderr


def test_simulate_gives_what_the_command_gives_and_shows_its_report(tmp_path):
    frame = pd.DataFrame(ROWS).assign(team=TEAMS).rename(columns={"amount": "<b>amount"})
    frame.to_parquet(file := tmp_path / "rows.parquet")
    result = labelsieve.simulate(frame, frame, label="team", labels=30, noise=0.1, seed=3)
    options = "--label", "team", "--labels", 30, "--noise", 0.1, "--seed", 3
    printed = run_json("simulate", file, "--test", file, *options)
    for name in ("labels", "expert_labels", "stream_accuracy", "test_accuracy", "cost"):
        assert getattr(result, name) == printed[name]
    assert result.to_frame()["labels"].iloc[-1] == 30
    assert set(list(result.importances)[:2]) == {"body", "<b>amount"}
    result.write_report(report := tmp_path / "report.html")
    fields = report.read_text().partition("Fields that matter")[2]
    assert "&lt;b&gt;amount" in fields
    assert html.escape(fields) in result._repr_html_()
    for options, message in [
        ({"nois": 0}, "did you mean 'noise'"),
        ({"noise": 2}, "will not do"),
        ({"labels": TEAMS}, "label="),
    ]:
        with pytest.raises(labelsieve.LabelsieveError, match=message):
            labelsieve.simulate(frame, label="team", **options)


def test_a_status_and_its_report_show_themselves_with_names_as_text():
    with new_loop() as loop:
        assert f"<b>Next:</b> {next_step(loop.status())}" in html.unescape(loop.status()._repr_html_())
        loop.maintenance.import_labels(ROWS, TEAMS, labeller="<script>")
        status = loop.status()
    assert "&lt;script&gt;" in status._repr_html_()
    assert status.report.carriers() in status.report._repr_html_()


@pytest.mark.parametrize(
    ("passed", "is_flat"), [("ticket.about.plan", True), ("ticket.about", False), ("ticket.tags", False)]
)
def test_structs_are_read_as_columns_and_predicted_as_their_records_are(passed, is_flat):
    def nested(row):
        about = {"amount": row["amount"], "plan": row["plan"], "opened": str(row["opened"])}
        return {"ticket": {"no": row["body"][:9], "body": row["body"], "about": about, "tags": ["a"]}}

    records = list(map(nested, ROWS))
    records[3]["ticket"]["about"] = records[4]["ticket"]["about"]["amount"] = None
    fields = {kind: f"ticket.about.{name}" for kind, name in FIELDS.items()} | {"text": "ticket.body"}
    loop = new_loop(**fields, id="ticket.no", pass_through=passed)
    loop.add_examples(records[60:], TEAMS[60:])
    table = pa.Table.from_pylist(records[:60])
    assert ("ticket.body" in as_frame(table).flattened(loop.fields).table.column_names) == is_flat
    assert loop.predict(table, explain=2) == loop.predict(records[:60], explain=2)
