"""A cascade with `routing.agreement`: its calls, its figures and its bill, against the known truth."""

import json

import numpy as np
import pytest

from labelsieve.assurance.agreement import AgreementTest
from labelsieve.core.messages import Event
from labelsieve.reporting import sentences
from labelsieve.reporting.headlines import headlines, next_step
from labelsieve.reporting.metrics import TaskCollector
from labelsieve.serving.call_window import CallWindow
from labelsieve.serving.deferral import Decision, Deferral, Deferrer
from labelsieve.task import LabellerSettings
from tests.support.command import run, run_json
from tests.support.endpoint import Endpoint, error
from tests.support.loops import answer_truly, blobs, make_loop, truth, with_examples


@pytest.fixture
def endpoint():
    with Endpoint(truth) as endpoint:
        yield endpoint


def cascade(endpoint, state=None, routing=(), audit=0, **keys):
    return make_loop(
        state,
        labellers={"llm": endpoint.table(examples=0, **keys)},
        routing={"defer": "llm", **dict(routing)},
        budget={"labeller": {"total": 0}, "expert": {"share": 0.2 * audit, "open": 100}},
        audit={"share": audit},
        learner={},
    )


def metrics_of(loop):
    families = TaskCollector(loop.task, loop.store).collect()
    samples = (sample for family in families for sample in family.samples)
    return {(s.name.removeprefix("labelsieve_"), *list(s.labels.values())[1:]): s.value for s in samples}


def chequered(record):
    """A rule that a model cannot learn from a few labels."""
    return "abc"[int(abs(record["x"]) * 1000) % 3]


def test_simulate_keeps_the_agreement_with_ever_fewer_calls(tmp_path):
    rng = np.random.default_rng(0)
    rows = [{"id": f"e{row}", "x": x, "y": y} for row, (x, y) in enumerate(rng.uniform(0, 10, (500, 2)))]
    for row in rows:
        said = truth({"x": row["x"] + rng.normal(0, 0.5), "y": row["y"]})
        row |= {"label": truth(row), "answers": [{"labeller": "llm", "label": said}]}
    (file := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = "--agreement", 0.9, "--labeller", "llm", "--expert-labels", 0, "--examples-per-class", 0
    result = run_json("simulate", file, *options, "--predictions", tmp_path / "out.jsonl")
    finals = [json.loads(line)["label"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    answers = np.array([row["answers"][0]["label"] for row in rows])
    assert result["agreement"] == pytest.approx(np.mean(answers == finals))
    assert result["labeller_accuracy"] == pytest.approx(np.mean(answers == [row["label"] for row in rows]))
    shown = result["cascade"]["agreement"]
    assert shown["low"] <= result["agreement"] <= shown["high"]
    assert result["agreement"] >= 0.9
    assert result["late_call_share"] < result["calls"] / len(rows) < 0.6

    file.write_text("\n".join(map(json.dumps, rows[:60])))
    output = run("simulate", file, *options, "--report", tmp_path / "report.html").output
    assert "within the target of 90%" in " ".join(output.split())
    page = (tmp_path / "report.html").read_text()
    assert all(f"<tr><td>{target}</td>" in page for target in (0.8, 0.9, 0.95, 0.98))


def test_the_interval_holds_the_true_agreement_with_uneven_weights():
    rng, held = np.random.default_rng(0), 0
    for _ in range(60):
        test, agreed, called = AgreementTest(), rng.random(1500) > 0.1, np.zeros(1500, dtype=bool)
        for row, share in enumerate(np.geomspace(1, 0.05, 1500)):
            if rng.random() < share:
                called[row] = True
                test.add(None, bool(agreed[row]), 1 / share)
        held += test.estimate().low <= np.mean(agreed | called) <= test.estimate().high
    assert held >= 56


def test_a_target_is_kept_even_where_the_model_knows_better_than_the_labeller(endpoint):
    endpoint.rule = lambda event: chequered(event) if int(abs(event["y"]) * 1000) % 2 else truth(event)
    with with_examples(cascade(endpoint, routing={"agreement": 0.9}), 90) as loop:
        found = loop.classify(records := blobs(150))
    assert np.mean([p.label == endpoint.rule(r) for p, r in zip(found, records, strict=True)]) >= 0.9


def test_with_no_answer_yet_no_agreement_is_claimed(endpoint):
    endpoint.failing = error(401)
    with with_examples(cascade(endpoint)) as loop:
        loop.classify(blobs(20))
        status = loop.status()
    assert (status.report.cascade.agreement, status.report.cascade.broken_by) == (None, "outage")
    assert sentences.agreement(status.report.cascade).startswith("unknown until llm has answered")
    assert next_step(status) == "Find out why the calls to llm fail."


def test_a_model_that_cannot_learn_the_labeller_saves_no_call(endpoint):
    endpoint.rule = chequered
    with cascade(endpoint) as loop:
        records = blobs(120)
        found = loop.classify(records)
    assert [p.label for p in found] == list(map(chequered, records))


@pytest.mark.parametrize("cause", ["cap", "outage"])
def test_a_cap_or_an_outage_that_breaks_the_target_is_said_everywhere(endpoint, cause):
    endpoint.rule = chequered
    with cascade(endpoint, total=40 if cause == "cap" else 1000) as loop:
        assert not any(p.missed_call for p in loop.classify(blobs(40)))
        assert loop.status().report.cascade.broken_by is None
        endpoint.failing = error(401) if cause == "outage" else None
        found = loop.classify(later := blobs(60, seed=1))
        status, metrics = loop.status(), metrics_of(loop)
    shown = status.report.cascade
    assert {(p.source, p.missed_call) for p in found} == {("model", True)}
    assert (shown.broken_by, shown.missed_total) == (cause, 60)
    true_agreement = (40 + sum(p.label == chequered(r) for p, r in zip(found, later, strict=True))) / 100
    assert shown.agreement.value == pytest.approx(true_agreement, abs=0.15)
    assert "below the target of 95%" in sentences.agreement(shown)
    assert ("Raise the rate" if cause == "cap" else "calls to llm fail") in next_step(status)
    assert metrics["agreement_broken_by", cause] == 1


def test_identical_events_share_one_call_even_after_a_restart(endpoint, tmp_path):
    for start in (0, 10):
        with cascade(endpoint, tmp_path) as loop:
            found = loop.classify([{"id": start + row, "x": 10 * (row % 2), "y": 0} for row in range(10)])
        assert [(p.label, p.source) for p in found] == [("a", "llm"), ("b", "llm")] * 5
    assert len(endpoint.requests) == 2


def test_the_bill_is_in_money_and_apart_from_the_peoples_questions(endpoint):
    with cascade(endpoint, routing={"agreement": 0.6}, input_price=2, output_price=10, cost=0.001) as loop:
        loop.classify(blobs(150))
        status, metrics = loop.status(), metrics_of(loop)
    calls, price = len(endpoint.requests), 0.001 + 50 * 2e-6 + 5 * 10e-6
    used = status.language_models["llm"]
    assert calls < 100
    assert (used.cost, used.saved) == pytest.approx((calls * price, (150 - calls) * price))
    assert (metrics["llm_cost_total", "llm"], metrics["llm_saved", "llm"]) == (used.cost, used.saved)
    assert status.cost == {"labeller": 0, "expert": 0}
    assert (
        headlines(status)[2].answer == f"{sentences.money(used.cost)}, saving {sentences.money(used.saved)}"
    )


def test_audits_judge_the_final_labels_beside_the_labellers_own(endpoint):
    endpoint.rule = lambda event: chequered(event) if int(abs(event["y"]) * 1000) % 2 else truth(event)
    with with_examples(cascade(endpoint, routing={"agreement": 1}, audit=1, total=160)) as loop:
        finals, audited = {}, []
        for seed in range(12):
            finals |= {p.id: p.label for p in loop.classify(blobs(20, seed))}
            audited += [question.event for question in answer_truly(loop, loop.ask())]
        found = loop.status().report.cascade.accuracy
    assert 30 <= found.checked <= len(audited)
    for shown, labels in (
        (found.model, [finals[event.id] for event in audited]),
        (found.incumbent, [endpoint.rule(event.data) for event in audited]),
    ):
        right = np.mean([label == truth(event.data) for label, event in zip(labels, audited, strict=True)])
        assert shown.value == pytest.approx(right, abs=0.1)
    assert found.difference.value > 0


def burst(count, seconds_a_call, *, answering=lambda now: True):
    """Put a burst through a window, to an endpoint that takes four calls at once. Time is simulated."""
    deferrer = Deferrer(30, np.random.default_rng(0))
    window = CallWindow(deferrer, LabellerSettings(url="http://127.0.0.1/v1", model="m", total=1))
    free_at, due, done, now, read = [0.0] * 4, {}, {}, 0.0, 0
    while len(done) < count:
        for number in range(read, read := int(min(count, read + min(window.room, 10)))):
            window.add(number, Deferral(Event(str(number), {}), 0.5, 30))
        for waiting in window.admit(now):
            if answering(now):
                free_at = sorted([max(now, free_at[0]) + seconds_a_call, *free_at[1:]])
                due[waiting.deferral.event.key] = free_at[-1]
        now += 0.5
        decisions = {key: Decision("a", answered=True) for key, at in due.items() if at <= now}
        done |= {number: (decision.answered, now) for number, decision in window.settle(decisions, now)}
    return [done[number] for number in range(count)]


@pytest.mark.parametrize("seconds_a_call", [1, 7, 12])
def test_a_burst_is_slowed_to_the_endpoints_pace_and_loses_no_call(seconds_a_call):
    answered, times = zip(*burst(200, seconds_a_call), strict=True)
    assert all(answered)
    assert max(times) <= 1.1 * 200 * seconds_a_call / 4


def test_an_endpoint_that_never_answers_holds_up_the_stream_only_once():
    answered, times = zip(*burst(200, 1, answering=lambda now: False), strict=True)
    assert not any(answered)
    assert np.quantile(times, 0.99) < 45
