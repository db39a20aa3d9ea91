"""State of format 2 must open whole in every release. Commit ee627a7 made the fixture from `orders`.

It imported orders 0 to 47 in groups of eight: from CSV, JSON Lines and Parquet with their ids, and then from
the same three without. It erased the first of each group, and order 99, which was only in the sample. Then
it answered questions and audits about orders 100 to 399, imported 48 and 49, and pinned a kept model.
"""

import json
import shutil
from collections import Counter

import pytest
from msgspec import structs

from deploy.stack import Redis
from labelsieve import Event, InputError, Loop, Predictor, Task
from labelsieve.core.entries import identity
from labelsieve.core.keys import fingerprint
from labelsieve.ledger import migrations
from labelsieve.ledger.erasure import erased_among
from labelsieve.ledger.ledger import all_histories
from labelsieve.stores.redis import RedisStore
from labelsieve.stores.sqlite import SqliteStore
from tests.support.command import run, run_json
from tests.support.fixtures import FORMAT_2
from tests.support.orders import FORMATS, label_of, order, write_rows

EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text())
TASK = Task.load(FORMAT_2 / "task.toml")
NEW = [order(number) for number in range(60, 66)]


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FORMAT_2 / "state", tmp_path / "state")


def notes(loop):
    return {label.event.data["note"]: label.key for label in loop.labels()}


def check(expected, store, *where, env=None):
    names = [identity(entry) for page in store.pages() for entry in page]
    assert fingerprint(names) == expected["identities"], "the compacted topic's keys must not change"
    assert run_json("status", *where, env=env)["totals"].items() >= expected["totals"].items()
    exported = [json.loads(line)["note"] for line in run("export", *where, env=env).stdout.splitlines()]
    assert exported == list(expected["keys"])
    found = [
        {"id": p.id, "label": p.label, "confidence": p.confidence} for p in Predictor(store).predict(NEW)
    ]
    assert found == [pytest.approx(prediction, abs=1e-3) for prediction in expected["predictions"]]
    with pytest.raises(InputError, match="days should be a number"):
        Predictor(store).predict([order(60) | {"days": "many"}])
    gone = [Event(f"e{number}", order(number)) for number in (0, 8, 16, 99)]
    assert erased_among(store, [*gone, Event("e1", order(1))]) == {event.key for event in gone}


def test_a_state_folder_opens_and_goes_on(state):
    expected = EXPECTED["sqlite"]
    check(expected, SqliteStore(state), "--state", state)
    with Loop(TASK, state) as loop:
        assert (loop.store.format(), notes(loop)) == (3, expected["keys"])
        assert [model.version for model in loop.maintenance.models()] == expected["models"]
        assert loop.maintenance.pinned() == expected["pinned"]
        assert [question.id for question in loop.unanswered()] == expected["unanswered"]
        loop.answer(question := loop.unanswered()[0], "late")
        assert notes(loop) == expected["keys"] | {question.event.data["note"]: question.key}


def test_a_redis_backup_opens_before_and_after_its_migration(tmp_path):
    redis = Redis(tmp_path)
    redis.data_folder.mkdir()
    shutil.copy(FORMAT_2 / "redis.rdb", redis.data_folder / "appendonly.aof")
    with redis:
        store = RedisStore(redis.url, TASK.name)
        for version in (2, 3):
            assert store.format() == version
            check(
                EXPECTED["redis"],
                store,
                "--task",
                FORMAT_2 / "task.toml",
                env={"LABELSIEVE_REDIS": redis.url},
            )
            migrations.take_over(store)


@pytest.mark.parametrize("kind", FORMATS)
def test_held_and_erased_events_are_recognised_in_every_format(state, tmp_path, kind):
    with Loop(TASK, state) as loop:
        for name, numbers in (("ids", range(24)), ("none", range(24, 48))):
            path = write_rows(tmp_path / f"{name}.{kind}", [order(n, with_id=name == "ids") for n in numbers])
            found = loop.maintenance.import_file(path, labeller="old")
            assert (found.new, found.held, found.erased) == (0, 21, 3)
            assert loop.maintenance.import_file(path, labeller="new").new == 21
        assert notes(loop) == EXPECTED["sqlite"]["keys"]


def test_events_that_stream_in_again_are_not_asked_about_again(state):
    with Loop(structs.replace(TASK, budget=Task(name="x").budget), state) as loop:
        loop.classify([order(number) for number in (*range(24), 99, 60)])
        assert [q.event.id for q in loop.ask(final=True) if q.purpose == "label" and not q.exclude] == ["e60"]
        loop.add_outcome(Event("e1", order(1)), label_of(order(1)))
        assert notes(loop) == EXPECTED["sqlite"]["keys"]
        with pytest.raises(InputError, match="was erased"):
            loop.add_outcome(Event("e0", order(0)), "late")


def test_erase_finds_a_lost_zero_and_the_event_stays_out(state, tmp_path):
    with Loop(TASK, state) as loop:
        before = set(notes(loop))
        loop.maintenance.erase("zip", "01001")
        assert before - set(notes(loop)) == {note for note in before if int(note.split()[1]) % 7 == 1}
        for kind in FORMATS:
            again = write_rows(tmp_path / f"again.{kind}", [order(1), order(15), order(22)])
            assert loop.maintenance.import_file(again, labeller="new").erased == 3


def test_erase_says_that_it_cannot_tell_rounded_numbers_apart(state):
    account = order(2)["account"]
    output = run("erase", "--where", f"account={account}", "--state", state, code=1).output
    assert "2 events may match" in output
    rounded = output.split()[-1]
    assert run_json("erase", "--where", rounded, "--state", state)["in_ledger"] == 2


@pytest.mark.parametrize(
    ("changed", "sure"), [({}, True), ({"text": (), "numeric": "account", "categorical": ()}, False)]
)
def test_the_old_audits_judge_the_model_of_the_present_fields(state, changed, sure):
    with Loop(TASK, state) as loop:
        loop.maintenance.unpin()
    with Loop(structs.replace(TASK, input=structs.replace(TASK.input, **changed)), state) as loop:
        assert any(prediction.sure for prediction in loop.predict(NEW)) == sure


def test_the_migration_counts_what_format_2_did_not(state):
    with Loop(TASK, state) as loop:
        histories = [history for page in all_histories(loop.store) for history in page]
        recounted, stored = sum((history.tally() for history in histories), Counter()), loop.store.counters()
    new = {name: n for name, n in recounted.items() if name == "corrected" or name.startswith("trusted:")}
    assert new
    assert new.items() <= stored.items()
