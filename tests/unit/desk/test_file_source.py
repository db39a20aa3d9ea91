"""A static file keeps people supplied with questions."""

import json

import pytest
from labelsieve_services.desk import file_source
from labelsieve_services.desk.file_source import FileSource
from msgspec import structs

from labelsieve.core.errors import InputError
from labelsieve.embedded.loop import Loop
from labelsieve.task import Input, Task
from tests.support.desk import write_rows


def sorted_file(folder, rows):
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps({"x": row / rows, "y": row * 7 % 11}) + "\n" for row in range(rows)))
    return path


def task(**labeller):
    budget = {"labeller": {"open": 5, **labeller}, "expert": {"total": 0}}
    return Task.from_dict({"name": "t", "classes": ["low", "high"], "budget": budget})


def work(loop, source, limit=1000):
    """Answer until the source rests with nothing open. Returns the events that were asked about."""
    asked = []
    while len(asked) < limit:
        answered = True
        while source.advance(answered=answered):
            answered = False
        if not (questions := loop.unanswered()):
            break
        for question in questions:
            loop.answer(question, "low" if question.event.data["x"] < 0.5 else "high")
        asked += [question.event for question in questions]
    return asked


def test_rows_are_fed_as_questions_are_used_and_a_sorted_file_is_mixed(tmp_path):
    with Loop(task()) as loop:
        first = work(loop, FileSource(loop, sorted_file(tmp_path, 5000), 5000), limit=10)
        assert loop.ledger.events_seen() < 1000
        assert max(event.data["x"] for event in first) > 0.3


def test_a_small_file_goes_round_until_the_budget_is_spent(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "ROWS_PER_QUESTION", 3)
    with Loop(task(total=40)) as loop:
        asked = work(loop, FileSource(loop, sorted_file(tmp_path, 100), 100))
        assert len({event.id for event in asked}) == len(asked) == 40
        assert loop.ledger.events_seen() == 100


def test_going_round_and_resuming_earn_no_more_share(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "SHUFFLED_ROWS", 1000)
    path, asked = sorted_file(tmp_path, 5000), []
    for limit in (5, 1000, 1000):
        with Loop(task(share=0.004), tmp_path / "state") as loop:
            source = FileSource(loop, path, 5000)
            asked += work(loop, source, limit)
            source.save()
            seen = loop.ledger.events_seen()
    assert (len(asked), seen) == (20, 5000)


def test_a_file_that_shrinks_is_an_error(tmp_path):
    with Loop(task(total=40)) as loop, pytest.raises(InputError, match="became shorter"):
        work(loop, FileSource(loop, sorted_file(tmp_path, 50), 60))


def test_files_are_told_apart_by_content_and_not_by_name(tmp_path):
    def events_after(folder, rows):
        (tmp_path / folder).mkdir(exist_ok=True)
        path = tmp_path / folder / "rows.csv"
        path.write_text("x\n" + "".join(f"{row / 100}\n" for row in rows))
        with Loop(task(share=0.1), tmp_path / "state") as loop:
            source = FileSource(loop, path, len(rows))
            work(loop, source)
            source.save()
            return loop.ledger.events_seen()

    assert events_after("may", range(50)) == 50
    assert events_after("june", range(50, 80)) == 80
    assert events_after("moved", range(50)) == 80
    assert events_after("grown", range(60)) == 90


@pytest.mark.parametrize("dropped", [(), ("customer",)])
def test_an_erasure_takes_the_rows_that_were_not_read_yet(tmp_path, dropped):
    rows = [{"x": row / 150, "customer": "ann" if row % 5 == 0 else "bob"} for row in range(150)]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    with Loop(structs.replace(task(total=150), input=Input(numeric="x", drop=dropped))) as loop:
        source = FileSource(loop, path, 150)
        source.advance(answered=True)
        assert loop.ledger.events_seen() < 150
        assert loop.maintenance.erase("customer", "ann").events == 30
        asked = {event.data["x"] for event in work(loop, source, limit=60)}
        assert len(asked) >= 60
        assert asked.isdisjoint(row["x"] for row in rows if row["customer"] == "ann")

        path.unlink()
        assert [place.where for place in loop.maintenance.erase("customer", "cy").remaining] == [str(path)]
