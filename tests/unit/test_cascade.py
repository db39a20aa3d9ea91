"""Deferring to a language model, in `Loop` and in `simulate`."""

import json

import numpy as np
import pytest

from labelsieve import Loop
from labelsieve.reporting import sentences
from labelsieve.reporting.metrics import TaskCollector
from tests.support.command import run, run_json
from tests.support.endpoint import Endpoint, completion, error
from tests.support.loops import blobs, learner_of, make_loop, make_task, truth, with_examples


@pytest.fixture
def endpoint():
    with Endpoint(truth) as endpoint:
        yield endpoint


def cascade(endpoint, state=None, routing=(), audit=0, **keys):
    return make_loop(
        state,
        labellers={"llm": endpoint.table(**keys)},
        routing={"defer": "llm", **dict(routing)},
        budget={"labeller": {"total": 0}},
        audit={"share": audit},
        learner={},
    )


def sometimes_wrong(event):
    luck = int(abs(event["x"]) * 1e6) % 8
    return "abc"[("abc".index(truth(event)) + (luck if luck < 3 else 0)) % 3]


def test_the_answer_is_the_prediction_and_is_paid_for_once(endpoint, tmp_path):
    records = [{"id": str(row), **record} for row, record in enumerate(blobs(40))]
    for _ in range(2):
        with cascade(endpoint, tmp_path) as loop:
            found = loop.classify(records)
            assert [(p.label, p.source, p.sure) for p in found] == [(truth(r), "llm", False) for r in records]
            assert [p.label for p in loop.predict(records)] == list(map(truth, records))
    assert len(endpoint.requests) == 40


def test_a_short_budget_goes_to_the_least_sure(endpoint):
    between = [{"x": 5 + step / 50, "y": 0} for step in range(-5, 5)]
    with with_examples(cascade(endpoint, routing={"agreement": 1}, total=10)) as loop:
        found = loop.classify([*blobs(90), *between])
    assert [p.source for p in found[:90]] == ["model"] * 90
    assert sorted(endpoint.events, key=lambda event: event["x"]) == between


@pytest.mark.parametrize("trouble", ["slow", "refused", "chatty", "spent"])
def test_the_models_own_label_stands_in(endpoint, trouble):
    endpoint.delay = 1 if trouble == "slow" else 0
    endpoint.failing = {"refused": error(401), "chatty": completion("Well, maybe a.")}.get(trouble)
    records, total = blobs(3), 0 if trouble == "spent" else 100
    # Only a slow labeller is waited for: the others would outlast the test.
    with with_examples(
        cascade(endpoint, routing={"wait": "0.2s" if trouble == "slow" else "50s"}, total=total)
    ) as loop:
        found = loop.classify(records)
        assert [(p.label, p.source, p.sure) for p in found] == [(truth(r), "model", False) for r in records]
        if trouble == "slow":
            loop.ask()
            assert loop.status().answers_by == {"llm": 3}


def test_an_answer_that_the_examples_contradict_is_overruled(endpoint):
    with with_examples(cascade(endpoint, routing={"agreement": 1}, concurrency=1), 90) as loop:
        endpoint.rule = sometimes_wrong
        loop.classify(blobs(90))
        endpoint.rule = lambda event: "c"
        (found,) = loop.classify([{"x": 10, "y": 0}])
    assert endpoint.events[-1] == {"x": 10, "y": 0}
    assert (found.label, found.source) == ("b", "model")


def test_with_no_trusted_label_no_answer_is_overruled(endpoint):
    with cascade(endpoint, concurrency=1) as loop:
        endpoint.rule = sometimes_wrong
        loop.classify(blobs(90, seed=1))
        found = loop.classify(blobs(60))
        assert any(verdict.suspect for verdict in learner_of(loop).verdicts().values())
    assert {p.source for p in found} == {"llm"}


def test_class_names_are_enough_to_start(endpoint):
    classes = {"billing": "Charges, invoices and refunds", "bug": "Crashes and errors"}
    tables = {"labellers": {"llm": endpoint.table(total=0)}, "routing": {"defer": "llm"}}
    with Loop(make_task(classes=classes, input={"text": "text"}, learner={}, **tables)) as loop:
        found = loop.classify([{"text": "my invoice is wrong"}, {"text": "it crashes at once"}])
        assert [p.label for p in found] == ["billing", "bug"]
        assert list(loop.labels()) == []


def test_agreement_is_certified_with_no_expert_and_then_ends_the_deferring(endpoint):
    with cascade(
        endpoint, routing={"reference": "llm", "precision": 0.8}, audit=0.3, total=5000, examples=0
    ) as loop:
        for seed in range(40):
            found = loop.classify(blobs(10, seed))
            assert not [question for question in loop.ask() if question.purpose == "audit"]
        report = loop.status().report
        metrics = {m.name for m in TaskCollector(loop.task, loop.store).collect() if m.samples}
    assert any(p.sure for p in found)
    assert all(p.source == "model" for p in found if p.sure)
    assert "at least 80% of them agree with llm" in sentences.routing(report.routing)
    assert report.audited.accuracy is None
    assert {name for name in metrics if "certified" in name} == {"labelsieve_certified_agreement_ratio"}


def test_a_rate_is_spread_over_its_period(endpoint):
    with with_examples(cascade(endpoint, total=None, rate="40/hour", examples=0)) as loop:
        calls = []
        for seed in range(36):
            loop.store._clock.now += 300
            points = np.random.default_rng(seed).uniform(0, 10, (50, 2))
            loop.classify([{"x": x, "y": y} for x, y in points])
            calls.append(len(endpoint.requests))
    assert max(np.subtract(calls[12:], calls[:-12])) <= 40
    assert min(np.diff(calls[23::6])) >= 10


def test_simulate_replays_one_labeller_in_a_cascade(tmp_path):
    rows = [
        {"id": f"e{row}", **record, "label": truth(record), "answers": [{"labeller": "bad", "label": "a"}]}
        for row, record in enumerate(blobs(300))
    ]
    for row in rows[1::2] + rows[2::4]:
        row["answers"].append({"labeller": "good", "label": row["label"]})
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--cascade", "--labels", 60, "--examples-per-class", 0, "--expert-labels", 0)
    result = run_json(
        "simulate", file, *options, "--labeller", "good", "--predictions", tmp_path / "out.jsonl"
    )
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [p["id"] for p in found] == [row["id"] for row in rows]
    assert list(found[0]) == ["id", "label", "confidence", "sure", "source"]
    assert {p["source"] for p in found} == {"model", "good"}
    assert {p["source"] for p in found[::4]} == {"model"}
    right = np.array([p["label"] == row["label"] for p, row in zip(found, rows, strict=True)])
    assert result["stream_accuracy"] == pytest.approx(right.mean())
    assert right[[p["source"] == "good" for p in found]].all()
    # The first events come before the model has met every class. After them it must have learned the answers.
    assert right.mean() > 0.9
    assert right[75:].mean() > 0.98
    assert 50 <= result["calls"] == result["labels"] <= 60
    assert "are: bad, good" in run("simulate", file, "--labeller", "god", code=1).output
    assert "is an input" in run("simulate", file, "--predictions", file, code=1).output


def test_a_call_that_is_out_when_its_event_is_erased_stays_counted(endpoint):
    endpoint.delay = 1
    with with_examples(cascade(endpoint, routing={"wait": "0.1s"})) as loop:
        loop.classify([{"id": "gone", "x": 5, "y": 0}])
        loop.maintenance.erase("id", "gone")
        assert loop.status().language_models["llm"].calls == len(endpoint.requests) == 1
