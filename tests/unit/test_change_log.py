"""Who changed what, from Python and from the command line."""

import shutil
from itertools import count

import msgspec
import pytest

from labelsieve import Event, InputError, Loop, Outcome, Task
from labelsieve.core.classes import Classes
from labelsieve.core.entries import Change
from labelsieve.core.messages import Answer, Question, question_id
from labelsieve.reporting.search import Search
from tests.support.command import run, run_json
from tests.support.fixtures import FORMAT_1, FORMAT_2

TASK = Task.from_dict({"name": "sizes", "classes": ["small", "large"], "input": {"numeric": ["height"]}})
ROWS = [{"id": f"row-{n}", "height": n, "owner": f"owner-{n}"} for n in range(12)]
LABELS = ["small"] * 6 + ["large"] * 6


@pytest.fixture
def loop(tmp_path, monkeypatch):
    monkeypatch.setenv("LABELSIEVE_USER", "ann")
    with Loop(TASK, tmp_path, clock=count(1_700_000_000.0, 0.001).__next__) as loop:
        loop.maintenance.import_labels(ROWS, LABELS, labeller="agency")
        yield loop


def event(loop, name):
    return next(label.event for label in loop.labels() if label.event.id == name)


def said(loop, **only):
    return [(one.by, one.what) for one in reversed(loop.maintenance.history(**only))]


def test_each_change_is_listed_with_its_author_and_a_refused_or_empty_one_is_not(loop):
    task, before = loop.maintenance, loop.store.now()
    task.import_labels(ROWS, LABELS, labeller="agency")
    task.import_labels(ROWS[::6], LABELS[::6], labeller="gold", trusted=True)
    task.acting_as("bob").exclude("agency")
    task.include("agency")
    task.pin(version := task.models()[-1].version)
    with pytest.raises(InputError, match="pinned"):
        task.remove_class("large")
    task.unpin()
    task.acting_as("bob").rename_class("large", "big")
    assert said(loop) == [
        ("ann", "Imported 12 labels of agency"),
        ("ann", "Imported 2 trusted labels of gold"),
        ("bob", "Excluded agency"),
        ("ann", "Included agency again"),
        ("ann", f"Pinned model {version}"),
        ("ann", "Unpinned the model"),
        ("bob", "Renamed “large” to “big”"),
    ]
    assert all(before < one.at < loop.store.now() for one in task.history()[:-1])
    assert said(loop, by="bob", kind="class") == [("bob", "Renamed “large” to “big”")]


def test_corrections_and_an_experts_new_class_are_listed_and_plain_answers_are_not(loop):
    first, new = event(loop, "row-0"), Event("new", {"height": 30})
    asked = Question(question_id(new.key, "review", 0), "expert", "review", new, (), 0, 1e12)
    loop.trainer.restore([asked])
    loop.add_outcome(event(loop, "row-1"), "small")
    loop.add_outcome(event(loop, "row-2"), "large")
    loop.add_outcome(event(loop, "row-3"), "small", by="eve")
    for reply in (
        Outcome("large", first, id="1", by="eve"),
        Outcome("large", first, id="1", by="bob", undo=True),
        Answer(asked.id, "eve", "large", "1"),
        Answer(asked.id, "eve", "huge", "2", supersedes="1"),
    ):
        loop.receive([reply])
    assert said(loop, kind="correction") == [
        ("ann", "Changed “small” to “large”"),
        ("eve", "Confirmed “small”"),
        ("eve", "Changed “small” to “large”"),
        ("bob", "Took back “large”"),
        ("eve", "Changed their answer from “large” to “huge”"),
    ]
    assert said(loop, kind="class") == [("eve", "Added the class “huge”")]


def test_an_erasure_is_listed_and_nothing_says_what_it_took(loop):
    loop.receive([Outcome("secret", event(loop, "row-7"), new_class=True, by="eve")])
    assert [one.event for one in loop.maintenance.history(kind="correction")] == ["row-7"]
    loop.maintenance.acting_as("dpo").erase("owner", "owner-7")
    assert said(loop) == [("ann", "Imported 12 labels of agency"), ("dpo", "Erased 1 event")]
    stored = msgspec.json.encode([e for page in loop.store.pages() for e in page if isinstance(e, Change)])
    assert b"owner" not in stored
    assert b"row-7" not in stored


def test_a_command_records_its_user_and_prints_one_row_for_each_change(loop, tmp_path, monkeypatch):
    loop.close()
    monkeypatch.setenv("LABELSIEVE_USER", "bob\n2027 eve")
    run("classes", "add", "tiny", "--state", tmp_path)
    _, added, imported = run("history", "--state", tmp_path).stdout.splitlines()
    assert added.endswith("bob 2027 eve  Added the class “tiny”")
    assert imported == "2023-11-14 22:13:20  ann           Imported 12 labels of agency"


@pytest.mark.parametrize(
    ("folder", "changes"),
    [(FORMAT_1 / "sieve", set()), (FORMAT_2 / "state", {("erasure", None), ("pin", None)})],
)
def test_older_formats_list_their_changes_with_no_author(folder, changes, tmp_path):
    found = run_json("history", "--state", shutil.copytree(folder, tmp_path / "state"))["history"]
    assert {(one["kind"], one["by"]) for one in found if one["kind"] in ("erasure", "pin")} == changes


def test_a_correction_is_told_with_the_class_names_of_its_time(loop):
    loop.maintenance.rename_class("small", "tiny")
    loop.add_outcome(event(loop, "row-0"), "tiny", by="eve#e06637be")
    loop.add_outcome(event(loop, "row-1"), "large", by="eve")
    loop.add_outcome(event(loop, "row-2"), "tiny", by="evelyn")
    loop.maintenance.add_class("huge")
    loop.maintenance.merge_classes("tiny", "large")
    assert said(loop, by="eve") == [
        ("eve#e06637be", "Confirmed “tiny”"),
        ("eve", "Changed “tiny” to “large”"),
    ]


def test_an_expert_finds_an_event_by_the_id_that_the_history_gives(loop):
    search = Search(Classes(TASK.class_names), loop.fields, {}, text="ROW-7")
    assert [match.key for match in search.matches_in(loop.store, 0)] == [event(loop, "row-7").key]
