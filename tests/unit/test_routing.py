"""`sure`, through the real loop, on a stream whose true chances are known."""

import json
import shutil
import time

import msgspec
import numpy as np
import pytest

from labelsieve import Event, Loop, Outcome, Question, Task, TaskError
from labelsieve.assurance.calibration import Calibration
from labelsieve.assurance.certificate import RISK, certified_threshold
from labelsieve.learners.base import Plan
from labelsieve.reporting.headlines import next_step
from tests.support.command import run, run_json
from tests.support.loops import learner_of
from tests.support.scenes import HOUR, Scene, stream


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    scene = Scene(state)
    early = scene.flow(3), scene.truly()
    routing = scene.flow(37)
    scene.loop.save()
    return scene, state, early, routing


def test_nothing_is_sure_until_audits_certify_it_and_then_it_keeps_its_promise(certified):
    scene, _, (early, truly_early), routing = certified
    assert (early.certified, truly_early[0]) == (False, 0)
    assert 30 <= early.audits_missing < 600
    share, precision = scene.truly()
    assert (routing.certified, routing.audits_missing) == (True, None)
    assert precision >= 0.95
    assert 0.4 < share == pytest.approx(routing.automated, abs=0.05)


def test_the_command_line_gives_the_same_predictions_and_says_what_is_automated(certified, tmp_path):
    scene, state, *_ = certified
    records = stream(50, np.random.default_rng(3))[0]
    (tmp_path / "new.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))
    printed = run("predict", tmp_path / "new.jsonl", "--state", state, "--probabilities").stdout
    lines = list(map(json.loads, printed.splitlines()))
    expected = [(found.label, found.confidence, found.sure) for found in scene.loop.predict(records)]
    assert [(line["label"], line["confidence"], line["sure"]) for line in lines] == expected
    for line in lines:
        assert line["probabilities"][line["label"]] == line["confidence"]
        assert sum(line["probabilities"].values()) == pytest.approx(1, abs=1e-3)
    assert "at least 95% of them are right" in " ".join(run("status", "--state", state).stdout.split())


def reopened(certified, tmp_path, **tables):
    scene, state, *_ = certified
    task = Task.from_dict(msgspec.to_builtins(scene.task) | tables)
    return Loop(task, shutil.copytree(state, tmp_path / "copy"), clock=scene.clock)


def sure_of(loop, x=2.5):
    (found,) = loop.predict([{"x": x}])
    return found.label if found.sure else None


@pytest.mark.parametrize(
    "learner", [{}, {"name": "paper", "classifier": "GaussianNB"}], ids=["sieve", "paper"]
)
def test_the_audits_certify_a_rebuilt_model_at_once_whatever_its_learner(certified, tmp_path, learner):
    with reopened(certified, tmp_path, learner=learner) as loop:
        assert sure_of(loop) == "b"


def test_a_bad_trusted_import_ends_sure_at_once_and_a_pin_brings_it_back(certified, tmp_path):
    records, truths = stream(3000, np.random.default_rng(5))
    with reopened(certified, tmp_path) as loop:
        before = certified[3]
        swapped = ["a" if truth == "b" else "b" for truth in truths]
        loop.maintenance.import_labels(records, swapped, labeller="vendor", trusted=True)
        assert (loop.predict([{"x": 2.5}])[0].label, sure_of(loop)) == ("a", None)
        assert loop.status().report.today.high < 0.3
        first, *_, latest = (model for model in loop.maintenance.models() if model.labels < len(records))
        loop.maintenance.pin(first.version)
        assert sure_of(loop) == "b"
        # The last one before the import has learned every audit, and is judged out of fold.
        loop.maintenance.pin(latest.version)
        routing = loop.status().report.routing
        assert (sure_of(loop), routing.audits) == ("b", before.audits)
        assert routing.threshold == pytest.approx(before.threshold, abs=0.01)
        assert "unpin" in next_step(loop.status())


def test_the_command_that_imports_bad_labels_says_that_the_accuracy_fell(tmp_path):
    scene = Scene(tmp_path / "state")
    scene.clock.now = time.time()
    scene.flow(5)
    scene.loop.close()
    records, truths = stream(1000, np.random.default_rng(5))
    swapped = ("a" if truth == "b" else "b" for truth in truths)
    rows = (f"{record['x']},{label}" for record, label in zip(records, swapped, strict=True))
    (bad := tmp_path / "bad.csv").write_text("\n".join(["x,label", *rows]))
    said = run("import", bad, "--trusted", "--labeller", "vendor", "--state", tmp_path / "state").stderr
    assert "Warning: the model's accuracy fell from " in said


def test_a_change_of_fields_is_judged_at_once(certified, tmp_path):
    with reopened(certified, tmp_path, input={"categorical": "x"}) as loop:
        assert not loop.status().report.routing.certified


def test_an_event_that_lacks_a_field_or_has_a_strange_value_is_never_sure():
    spoilt = {}
    scene = Scene(
        routing={"precision": 0.9},
        extra=lambda rng: {"y": rng.normal(), "kind": "pq"[rng.integers(2)]} | spoilt,
    )
    assert scene.flow(30).certified
    whole = {"x": 2.5, "y": 0.0, "kind": "p"}
    records = [whole, whole | {"y": None}, {"x": 2.5, "y": 0.0}, whole | {"kind": "ERROR"}]
    assert [found.sure for found in scene.loop.predict(records)] == [True, False, False, False]
    # A few audits of such events do not speak for them yet.
    spoilt.update(y=None, kind="ERROR")
    assert scene.flow(10).incomplete > 0.8
    assert [found.sure for found in scene.loop.predict(records)] == [True, False, False, False]
    assert "Look for a field" in next_step(scene.loop.status())


def test_a_class_with_its_own_precision_gets_its_own_threshold():
    scene = Scene(routing={"precision": 0.85, "classes": {"b": 0.97}})
    routing = scene.flow(60)
    records, truths = stream(20_000, np.random.default_rng(7))
    sure = [(p.label, truth) for p, truth in zip(scene.loop.predict(records), truths, strict=True) if p.sure]
    precision = {name: np.mean([truth == name for said, truth in sure if said == name]) for name in "ab"}
    assert precision["b"] >= 0.97 > precision["a"] >= 0.85
    share = sum(said == "b" for said, _ in sure) / len(records)
    assert routing.classes["b"].automated == pytest.approx(share, abs=0.05)
    (of_b,) = (found for found in scene.loop.status().report.quality.classes if found.name == "b")
    assert of_b.wrongly_sure.low <= sure.count(("a", "b")) / truths.count("b") <= of_b.wrongly_sure.high
    with pytest.raises(TaskError, match="'c' is not among the task's classes"):
        Scene(routing={"classes": {"c": 0.99}})


def test_until_something_is_sure_most_of_the_experts_budget_goes_to_audits():
    scene, audits = Scene(audit={}, routing={"precision": 0.9}), [0]
    while not scene.flow(1).certified:
        audits.append(scene.loop.status().totals.audit_questions)
    assert np.diff(audits[1:]).mean() == pytest.approx(8, abs=0.5)
    before = scene.flow(20).audits
    assert scene.flow(10).audits - before == pytest.approx(30, abs=2)


def test_audits_keep_their_early_share_while_a_certificate_could_end_by_chance():
    scene, audits = Scene(audit={}, routing={"precision": 0.9}), iter(range(10_000))

    def seldom_wrong(truth, question):
        said = question.notes.prediction or truth
        return said if next(audits) % 20 else {"a": "b", "b": "a"}[said]

    learner = learner_of(scene.loop)
    learner.learn, learner.plan = lambda *_: None, lambda *_: Plan()
    before = scene.flow(25, seldom_wrong)
    after = scene.flow(5, seldom_wrong)
    assert (before.certified, after.certified) == (True, True)
    assert after.audits - before.audits == pytest.approx(40, abs=2)


def test_a_file_is_certified_on_later_passes_too():
    scene = Scene(
        budget={"labeller": {"total": 0}, "expert": {"rate": "1000/day", "open": 10}},
        routing={"precision": 0.9},
    )
    records, truths = stream(600, scene.rng)
    events = scene.loop.fields.batch(records)
    for _ in range(120):
        scene.loop.step(events, "file", 0, published=False)
        for audit in scene.loop.ask():
            scene.loop.answer(audit, truths[int(audit.event.id) - 1])
    share, precision = scene.truly()
    assert share > 0.5
    assert precision >= 0.9


@pytest.mark.parametrize(("wrong_ones_come", "certified"), [(True, True), (False, False)])
def test_outcomes_answer_the_audits_and_those_that_never_come_do_not_flatter(wrong_ones_come, certified):
    routing = {"reference": "outcome", "precision": 0.95 if certified else 0.995}
    scene, late = Scene(routing=routing, audit={}), []
    for _ in range(20):
        scene.clock.now += 12 * HOUR
        records, truths = stream(200, scene.rng)
        found = scene.loop.classify(records)
        assert scene.loop.ask() == []
        # A tenth of the truth is other than the events suggest, so a high precision is out of reach.
        truths = [t if certified or scene.rng.random() > 0.1 else "a" for t in truths]
        drawn = {entry.event.id for entry in scene.loop.store.read(0, 10_000) if isinstance(entry, Question)}
        late.append(
            [
                Outcome(truth, Event(p.id, record))
                for p, record, truth in zip(found, records, truths, strict=True)
                if p.id in drawn and (wrong_ones_come or p.label == truth)
            ]
        )
        if len(late) > 4:
            scene.loop.receive(late.pop(0))
    status = scene.loop.status()
    assert status.report.routing.audits > 400
    assert (status.report.routing.certified, status.cost["expert"]) == (certified, 0)
    assert next_step(status).startswith("Act on" if certified else "Send every event's outcome")


def test_the_incumbent_is_compared_on_the_same_audits_and_is_no_feature():
    def old_system(rng, record, truth):
        return {"old": truth if truth == "a" or rng.random() < 0.5 else "a"}

    scene = Scene(input={"incumbent": "old"}, decided=old_system)
    scene.flow(1)
    early = scene.loop.status().report.quality.incumbent
    assert (early.verdict, early.audits_missing) == ("undecided", 20)
    scene.flow(30)
    report = scene.loop.status().report
    found, leads = report.quality.incumbent, {c.name: c.lead for c in report.quality.classes}
    assert found.verdict == "better"
    assert found.difference.low < 0.903 - 0.75 < found.difference.high
    assert leads["a"].high < 0 < leads["b"].low
    assert scene.loop.trainer.release.features == {"x"}


@pytest.mark.parametrize("instead", [..., None], ids=["unanswered", "no class"])
def test_an_expert_who_passes_over_the_mistakes_certifies_nothing_false(instead):
    scene = Scene(routing={"precision": 0.9})

    def expert(_, audit):
        return instead if scene.rng.random() < 0.2 else audit.notes.prediction

    assert not scene.flow(25, expert).certified


def test_drift_withdraws_sure_within_a_few_audits():
    scene = Scene(routing={"precision": 0.9})
    assert scene.flow(20).certified
    routing = scene.flow(2, lambda truth, _: "a" if truth == "b" else "b")
    assert (routing.withdrawn, scene.truly()[0]) == (True, 0)


@pytest.mark.parametrize("representative", [False, True])
def test_a_held_out_file_certifies_only_if_the_task_says_that_it_may(tmp_path, representative):
    rows = [
        {**record, "label": truth}
        for record, truth in zip(*stream(1500, np.random.default_rng(5)), strict=True)
    ]
    (tmp_path / "held.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    scene = Scene(
        held_out=str(tmp_path / "held.jsonl"), routing={"held_out_is_representative": representative}
    )
    share, precision = scene.truly()
    assert (share > 0.6 and precision >= 0.95) if representative else share == 0


def test_the_first_audit_comes_with_the_first_predictions_and_a_total_is_never_quite_spent():
    assert Scene(budget={"labeller": {"total": 0}}, audit={}).flow(1).audits == 1
    scene = Scene(budget={"labeller": {"total": 0}, "expert": {"total": 40, "share": 0.05}})
    assert 30 <= scene.flow(12).audits < 40
    assert len(scene.loop.ask(final=True)) + scene.loop.status().totals.expert_answers == 40


def test_simulate_spends_every_audit_and_a_prediction_can_carry_its_top_classes():
    result = run_json("simulate", "digits", "--labels", 0, "--expert-labels", 30, "--audit-share", 1)
    assert result["audited"]["audits"] == 30
    (prediction,) = Scene(routing={"top_classes": 1}).loop.classify([{"x": 3.0}])
    assert prediction.probabilities == {"b": prediction.confidence}
    assert msgspec.to_builtins(prediction).keys() >= {"sure", "unfamiliar"}


@pytest.mark.parametrize(("precision", "audits"), [(0.95, 100), (0.95, 400), (0.8, 300), (0.99, 1500)])
def test_the_risk_is_kept_and_used_where_every_threshold_just_falls_short(precision, audits):
    rng, ranked = np.random.default_rng(0), np.linspace(1, 0.5, audits)
    runs = rng.random((2000, audits)) < precision
    passed = np.mean(
        [certified_threshold(ranked, right, np.ones(audits), precision) is not None for right in runs]
    )
    # The upper bound allows two standard errors.
    assert RISK / 2 < passed <= RISK + 0.01


def test_errors_among_the_highest_confidences_do_not_block_a_wide_threshold():
    confidences = np.linspace(1, 0.5, 400)
    assert certified_threshold(confidences, np.arange(400) >= 5, np.ones(400), 0.95) == 0.5


def test_one_example_makes_no_model_confident_and_labellers_are_still_asked():
    loop = Loop(Task.from_dict({"name": "t", "classes": ["low", "high"]}))
    loop.add_examples([{"x": 1}], ["low"])
    assert max(found.confidence for found in loop.classify([{"x": x} for x in range(9)])) < 0.9
    assert "label" in {question.purpose for question in loop.ask()}


def test_a_frozen_models_threshold_keeps_the_risk():
    rng, short, kept = np.random.default_rng(0), [], []
    for _ in range(200):
        confidences = rng.uniform(0.8, 1, 2000)
        threshold = certified_threshold(confidences, rng.random(2000) < confidences, np.ones(2000), 0.95) or 1
        short.append(threshold < 0.9)
        kept.append((1 - threshold) / 0.1)
    assert np.mean(short) <= RISK
    assert np.mean(kept) > 0.5


def test_calibration_mends_overconfidence_and_keeps_the_likeliest_class():
    rng = np.random.default_rng(0)
    raw = rng.dirichlet([0.2] * 4, 2000)
    top = raw.max(axis=1)
    truly = 1 / (1 + ((1 - top) / top) ** 0.5)
    found = Calibration.fit(top, rng.random(2000) < truly, np.ones(2000))
    mended = found.probabilities(raw)
    assert np.abs(mended.max(axis=1) - truly).mean() < 0.02
    assert np.allclose(mended.sum(axis=1), 1, atol=1e-3)
    assert (mended.argmax(axis=1) == raw.argmax(axis=1)).all()
