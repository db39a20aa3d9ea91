"""Events that resemble nothing labelled: found, never sure, and grouped for the expert."""

from dataclasses import replace

import numpy as np
import pytest

from labelsieve import Answer, Loop, Outcome, Predictor, Task
from labelsieve.assurance.policy import Policy
from labelsieve.serving.storage import pack, unpack
from tests.support.loops import blobs, make_loop, release_of, with_examples
from tests.support.texts import tickets


def share_unfamiliar(loop, records):
    return np.mean([found.unfamiliar for found in loop.predict(records)])


def test_a_new_cluster_and_a_change_of_units_are_unfamiliar_and_ordinary_events_are_not():
    rng = np.random.default_rng(0)

    def priced(records, unit=1):
        return [{**record, "price": unit * rng.lognormal(4, 0.5)} for record in records]

    loop = make_loop(learner={})
    records = priced(blobs(300))
    loop.add_examples(records, ["b" if r["x"] > 5 else "c" if r["y"] > 5 else "a" for r in records])
    assert share_unfamiliar(loop, priced(blobs(1000, seed=1))) <= 0.05
    for unit in (100, 0.01):
        assert share_unfamiliar(loop, priced(blobs(100, seed=2), unit)) > 0.95
    far = [{"x": record["x"] + 25, "y": record["y"] + 25} for record in blobs(100, seed=3)]
    assert share_unfamiliar(loop, priced(far)) > 0.95


def test_a_column_that_counts_time_does_not_make_the_future_unfamiliar():
    loop = make_loop(learner={}, budget={"labeller": {"share": 0.2}})
    for step in range(20):
        loop.classify([{**record, "clock": 25 * step + row} for row, record in enumerate(blobs(25, step))])
        for question in loop.ask():
            loop.answer(question, "b" if question.event.data["x"] > 5 else "a")
    assert share_unfamiliar(loop, [{**record, "clock": 5000} for record in blobs(200, seed=50)]) <= 0.05


@pytest.fixture
def loop():
    loop = Loop(Task.from_dict({"name": "t", "budget": {"labeller": {"total": 0}, "expert": {"total": 0}}}))
    for seed, topic in enumerate(("billing", "bug")):
        loop.add_examples(tickets(topic, 100, seed), [topic] * 100)
    return loop


def test_off_topic_texts_are_unfamiliar_after_storing_too_and_never_sure(loop):
    assert share_unfamiliar(loop, tickets("billing", 500, seed=5)) <= 0.05
    events = loop.fields.batch(
        tickets("billing", 1, 6) + tickets("cooking", 20, 7), list(map(str, range(21)))
    )
    release = unpack(pack(replace(release_of(loop), policy=Policy(0.0))), loop.store)
    scores = Predictor(release).assess(events)[0]
    assert (scores.unfamiliar, scores.sure) == ([False] + [True] * 20, [True] + [False] * 20)


def test_each_new_kind_gets_a_group_which_outcomes_make_a_class(loop):
    loop.classify(tickets("billing", 50, 3) + tickets("cooking", 25, 4) + tickets("travel", 25, 5))
    kinds = [{event.data["id"].partition("-")[0] for event in group.members} for group in loop.groups()]
    assert all(len(kind) == 1 for kind in kinds)
    assert set().union(*kinds) == {"cooking", "travel"}
    chosen = next(group for group in loop.groups() if group.members[0].id.startswith("cooking"))
    loop.receive([Outcome("Cooking", event, new_class=True) for event in chosen.typical])
    assert {found.label for found in loop.predict(tickets("cooking", 10, 8))} == {"Cooking"}
    assert not {event.key for event in chosen.members} & {
        e.key for group in loop.groups() for e in group.members
    }


def test_events_that_a_labeller_placed_in_no_class_are_grouped_too():
    loop = with_examples(make_loop(budget={"expert": {"total": 0}}))
    loop.classify([{"x": 5 + row / 100, "y": 5.0} for row in range(12)])
    while questions := loop.ask():
        loop.receive([Answer(question.id, "first", None, none_of_these=True) for question in questions])
    assert len(loop.groups()[0].typical) == 5


@pytest.mark.parametrize("decision", ["Cooking", "billing", None], ids=["new", "existing", "dismissed"])
def test_after_one_decision_a_kind_stays_away_even_across_a_restart(tmp_path, decision):
    def kinds():
        return {group.members[0].id.partition("-")[0]: group for group in reversed(loop.groups())}

    task = Task.from_dict({"name": "t", "budget": {"labeller": {"total": 0}, "expert": {"total": 0}}})
    with Loop(task, tmp_path) as loop:
        for seed, topic in enumerate(("billing", "bug")):
            loop.add_examples(tickets(topic, 100, seed), [topic] * 100)
        loop.classify(tickets("cooking", 25, 4) + tickets("travel", 25, 5))
        members = kinds()["cooking"].members
        if decision:
            loop.receive([Outcome(decision, event, new_class=True) for event in members])
            assert share_unfamiliar(loop, tickets("cooking", 100, 9)) < 0.5
        else:
            loop.maintenance.dismiss(members, by="eve")
    with Loop(task, tmp_path) as loop:
        loop.classify(tickets("cooking", 25, 6))
        assert set(kinds()) == {"travel"}
