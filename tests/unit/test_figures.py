"""The same figures in `status`, on the desk's overview and in the metrics, early and once certified."""

import re
from types import SimpleNamespace

import pytest
from labelsieve_services.cli.summary import print_status
from labelsieve_services.desk.accounts import Account
from labelsieve_services.desk.overview import overview
from msgspec.structs import replace

from deploy.grafana.check import NOT_SET
from deploy.grafana.graphs import QUESTIONS
from labelsieve import Estimate
from labelsieve.assurance.estimates import mean
from labelsieve.reporting import sentences
from labelsieve.reporting.headlines import headlines, next_step
from labelsieve.reporting.metrics import TaskCollector
from tests.support.endpoint import Endpoint
from tests.support.loops import answer_truly, blobs, make_loop, truth, with_examples
from tests.support.scenes import Scene
from tests.unit.test_docs import ROOT

EXPERT = Account("boss", "expert", False)


def old_system(rng, record, truth):
    """It is right about every "a", and about half of the others."""
    return {"old": truth if truth == "a" or rng.random() < 0.5 else "a"}


def seen(scene):
    scene.loop.save()
    families = TaskCollector(scene.task, scene.loop.store).collect()
    metrics = {
        (found.name.removeprefix("labelsieve_"), *list(found.labels.values())[1:]): found.value
        for family in families
        for found in family.samples
    }
    return SimpleNamespace(status=scene.loop.status(), metrics=metrics)


@pytest.fixture(scope="module")
def stages():
    """A task with no audit, with three, and with 400."""
    scene = Scene(input={"incumbent": "old"}, routing={"classes": {"b": 0.9}}, decided=old_system)
    scene.loop.maintenance.import_labels([{"x": 3.0}, {"x": -3.0}], ["b", "a"], labeller="ann")
    scene.loop.classify([{"x": 0.0}])
    found, answers = [seen(scene)], iter([True] * 3)
    scene.flow(1, lambda truth, _: truth if next(answers, False) else ...)
    found.append(seen(scene))
    scene = Scene(input={"incumbent": "old"}, routing={"classes": {"b": 0.9}}, decided=old_system)
    scene.flow(40)
    return [*found, seen(scene)]


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def rows(status):
        print_status(status)
        return [
            tuple(re.split(r"\s{2,}", line.strip(), maxsplit=1))
            for line in capsys.readouterr().out.splitlines()
        ]

    return rows


def test_with_no_audit_nothing_is_claimed(stages, printed):
    status, metrics = stages[0].status, stages[0].metrics
    rows = dict(printed(status))
    assert rows["Confidence"].startswith("not yet calibrated")
    assert rows["Against the incumbent"] == "too early to say, as no answered audit has the field 'old'"
    assert rows["ann"] == "2 answers; unchecked by the expert"
    assert "Wrong answers" not in rows
    assert [(one.name, one.reliability) for one in overview(status, EXPERT).people] == [("ann", None)]
    assert not [key for key in metrics if re.search("accuracy|reliability|noise|incumbent", key[0])]
    assert next_step(status).startswith("Answer the expert's questions")


def test_three_audits_give_only_intervals(stages, printed):
    status, metrics = stages[1].status, stages[1].metrics
    rows = dict(printed(status))
    assert re.fullmatch(r"too early to say \(\d+% to \d+%\), on \d audits?", rows["Today's accuracy"])
    assert rows["Audited accuracy"].startswith("too early to say")
    assert rows["Confidence"].startswith("only roughly calibrated")
    assert "By class" not in rows
    assert [found.answer for found in headlines(status)[:2]] == ["Not yet", "Too early to say"]
    assert metrics["incumbent_verdict", "undecided"] == 1
    bare = {"macro_f1_ratio", "precision_at_coverage_ratio", "incumbent_difference_ratio"}
    assert not bare & {key[0] for key in metrics}


def test_every_surface_gives_the_certificates_and_the_comparison(stages, printed):
    status, metrics = stages[2].status, stages[2].metrics
    rows, routing, quality = printed(status), status.report.routing, status.report.quality
    difference, (a, b) = quality.incumbent.difference, sorted(quality.classes, key=lambda own: own.name)
    (said,) = (row[1] for row in rows if row[0] == "Against the incumbent")
    assert said.startswith(f"the model is better: {100 * difference.value:+.1f} points")
    assert ("a", f"the model is behind: {sentences.points(a.lead)}") in rows
    assert ("the model is clearly ahead in 1 of 2 classes, and behind in 1",) in rows
    assert (
        "b",
        f"{routing.classes['b'].automated:.1%} of recent events; at least 90% of them are right",
    ) in rows
    routes, compares, costs = overview(status, EXPERT).headlines
    assert (routes.answer, compares.answer, costs.answer) == (
        f"Yes, for {routing.automated:.1%}",
        "Better",
        "4,000",
    )
    assert compares.detail == said
    assert metrics["incumbent_verdict", "better"] == 1
    assert metrics["incumbent_difference_ratio", "low"] == difference.low > 0
    assert metrics["class_incumbent_difference_ratio", "b", "estimate"] == b.lead.value
    assert metrics["class_certified_ratio", "b"] == 0.9
    assert metrics["class_wrongly_sure_ratio", "b", "high"] == b.wrongly_sure.high
    assert sentences.class_means(quality)[1].value == pytest.approx(quality.macro_f1)


def test_the_metrics_are_documented_and_the_optional_panels_name_real_ones(stages):
    with Endpoint(truth) as endpoint:
        tables = {
            "labellers": {"llm": endpoint.table(cost=1)},
            "routing": {"defer": "llm"},
            "audit": {"share": 1},
        }
        budget = {"labeller": {"total": 0}, "expert": {"share": 0.5, "open": 100}}
        with with_examples(make_loop(budget=budget, **tables)) as loop:
            for seed in range(4):
                loop.classify(blobs(20, seed))
                answer_truly(loop, loop.ask())
            cascade = seen(SimpleNamespace(loop=loop, task=loop.task))
    names = {key[0] for key in (*stages[2].metrics, *cascade.metrics)}
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []
    optional = [graph for graphs in QUESTIONS.values() for graph in graphs if NOT_SET in graph.when_empty]
    queried = set(re.findall(r"labelsieve_(\w+)", str([graph.queries for graph in optional])))
    assert queried
    assert queried <= names


@pytest.mark.parametrize(
    ("cause", "why", "step"),
    [
        ("audits", "audits found too many", "Look for what has changed"),
        ("labellers", "labellers began to disagree", "Look for what has changed"),
        ("outcomes", "outcomes began to disagree", "Look for what has changed"),
        ("lapse", "nobody checked", "Answer the expert's questions"),
    ],
)
def test_a_withdrawal_is_explained(stages, cause, why, step):
    report = stages[2].status.report
    routing = replace(report.routing, certified=False, withdrawn=True, withdrawn_by=cause, audits_missing=20)
    status = replace(stages[2].status, report=replace(report, routing=routing))
    routes = headlines(status)[0]
    assert (routes.answer, routes.is_bad_news) == ("Not now", True)
    assert why in routes.detail
    assert next_step(status).startswith(step)


def test_a_task_with_no_audits_has_no_countdown(stages):
    status = replace(stages[0].status, audited_by=None)
    assert sentences.sure(status) == "nothing, as no audits are drawn"
    assert next_step(status).startswith("Set audit.share")


def test_the_mean_of_four_alike_estimates_has_half_their_margin():
    found = mean([Estimate(0.8, 0.6, 0.9)] * 4)
    assert (found.value, found.low, found.high) == pytest.approx((0.8, 0.7, 0.85))


def test_audits_that_outcomes_answer_are_shown_too(printed):
    budget = {"labeller": {"total": 0}, "expert": {"total": 0}}
    scene = Scene(routing={"reference": "outcome"}, budget=budget, audit={})
    scene.flow(2)
    rows = dict(printed(scene.loop.status()))
    assert re.fullmatch(
        r"unknown; audits in the last 30 days: 0 answered, [1-9]\d* unanswered", rows["Audited accuracy"]
    )
    assert rows["Sure"].endswith("more audits")
    assert rows["Next"].startswith("Send every event's outcome")
