import os

import numpy as np
import pytest

from labelsieve.assurance.estimates import wilson
from labelsieve.core.messages import Answer
from tests.support.loops import (
    Clock,
    answer_truly,
    blobs,
    learner_of,
    make_loop,
    release_of,
    truth,
    with_examples,
)

HOUR = 3600
RUNS = int(os.environ.get("AUDIT_RUNS", 12))


def audited_loop(clock=None, window="1d", **expert):
    budget = {"labeller": {"total": 0}, "expert": expert}
    return with_examples(make_loop(clock=clock, budget=budget, audit={"share": 0.5, "window": window}))


def test_wilson_matches_a_worked_case():
    assert wilson(0.8, 100) == pytest.approx((0.7112, 0.8666), abs=1e-4)


def test_audits_take_their_share_and_record_the_published_prediction():
    loop, published, audits = audited_loop(share=0.04), {}, []
    for seed in range(10):
        published |= {prediction.id: prediction.label for prediction in loop.classify(blobs(100, seed))}
        audits += answer_truly(loop, loop.ask())
    assert [audit.purpose for audit in audits] == ["audit"] * 20
    assert all(audit.notes.prediction == published[audit.event.id] for audit in audits)
    assert sum({audit.notes.drawn_at: audit.notes.stands_for for audit in audits}.values()) == 1000


def test_every_place_in_a_batch_is_as_likely_to_be_drawn():
    loop, places = audited_loop(share=0.04, open=1000), []
    for seed in range(400):
        loop.classify(blobs(50, seed))
        places += [(int(audit.event.id) - 1) % 50 for audit in loop.ask()]
    counts = np.bincount(np.array(places) // 10)
    assert (len(places), len(counts)) == (400, 5)
    assert counts.min() > 50


def test_the_report_counts_unanswered_audits_and_forgets_those_outside_the_window():
    clock = Clock()
    loop = audited_loop(clock, share=0.1)
    loop.classify(blobs(100))
    right, wrong, abstained, *_ = sorted(loop.ask(), key=lambda audit: audit.key)
    loop.answer(right, right.notes.prediction)
    loop.answer(wrong, "a" if wrong.notes.prediction != "a" else "b")
    loop.answer(abstained, None)
    report = loop.status().report
    assert (report.audited.accuracy, report.audited.audits, report.audited.unanswered) == (0.5, 2, 2)
    assert report.audited.abstained == 1
    assert [confusion.predicted for confusion in report.confusions] == [wrong.notes.prediction]
    clock.now += 25 * HOUR
    assert loop.status().report.audited.accuracy is None


def shifts(kind, rng):
    """For each of 120 hours, whether the expert is at work."""
    hours = np.arange(120)
    start = rng.integers(20, 60)
    return {
        "always": hours >= 0,
        "office hours": hours % 24 >= 20,
        "long absence": (hours < start) | (hours >= 116),
        "leaves": hours < start,
    }[kind]


def audited_run(budget, kind, seed):
    """The real loop, on a stream that is busier by day and drifts away from the model."""
    rng, clock = np.random.default_rng(seed), Clock()
    loop = audited_loop(clock, window="30d", **budget)
    # Only the audits' draws and their sums are under test, so the model need not be fitted again.
    release_of(loop)
    learner_of(loop).learn = lambda *_: None
    loop._scorer._rng = rng
    start, wrong, right, waiting = rng.uniform(0.02, 0.15), set(), [], []
    for hour, at_work in enumerate(shifts(kind, rng)):
        clock.now += HOUR
        predictions = loop.classify(blobs(40 if 8 <= hour % 24 < 18 else 8, hour))
        wrong |= {found.id for found in predictions if rng.random() < start + 0.3 * hour / 120}
        right += [found.id not in wrong for found in predictions]
        waiting += loop.ask()
        for _ in range(6 * at_work):
            if waiting and (audit := waiting.pop(0)) and rng.random() < 0.9:
                said = audit.notes.prediction
                loop.answer(audit, ("a" if said != "a" else "b") if audit.event.id in wrong else said)
                waiting += loop.ask()
    return loop.status().report.audited, np.mean(right)


@pytest.mark.parametrize("kind", ["always", "office hours", "long absence", "leaves"])
@pytest.mark.parametrize("budget", [{"share": 0.06}, {"rate": "30/day"}], ids=["share", "rate"])
def test_the_interval_covers_the_truth_with_an_expert_who_comes_and_goes(budget, kind):
    runs = [audited_run(budget, kind, seed) for seed in range(RUNS)]
    coverage = np.mean([found.low <= truth <= found.high for found, truth in runs])
    width = np.mean(
        [(found.high - found.low) / np.ptp(wilson(found.accuracy, found.audits)) for found, _ in runs]
    )
    error = np.mean([found.accuracy - truth for found, truth in runs])
    print(f"{budget} {kind}: coverage {coverage:.3f}, width {width:.2f}, mean error {error:+.3f}")
    # Two standard errors below 95%.
    assert coverage >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / RUNS)
    assert kind != "always" or width <= 1.2


def test_no_single_audit_decides_the_figure():
    clock = Clock()
    loop = audited_loop(clock, share=0.1, open=12)
    for seed in range(6):
        loop.classify(blobs(20, seed))
        loop.ask()
    loop.classify(blobs(2500))
    for number, audit in enumerate(loop.unanswered()):
        loop.answer(audit, audit.notes.prediction if number < 3 else "new")
    loop.answer(loop.ask()[0], "new")
    audited = loop.status().report.audited
    assert audited.audits == 7
    assert audited.accuracy == pytest.approx(3 / 7, abs=0.05)


def test_audits_keep_pace_with_an_expert_who_works_within_the_default_budget():
    loop = with_examples(make_loop(learner={}, audit={}))
    for seed in range(200):
        loop.classify(blobs(20, seed))
        for question in loop.ask():
            lie = question.role == "labeller" and seed % 3 == 0
            loop.answer(question, "a" if lie else truth(question.event.data))
        if loop.status().totals.expert_answers >= 30:
            break
    assert loop.status().report.audited.audits >= 7


def test_a_drawn_event_that_the_expert_has_answered_is_audited_without_asking_again():
    loop = make_loop(budget={"labeller": {"total": 1}, "expert": {"share": 1}}, audit={"share": 0.5})
    event = {"id": "e", "x": 10.0, "y": 0.0}
    loop.classify([event])
    loop.receive([Answer(loop.ask()[0].id, "first", None, none_of_these=True)])
    (review,) = loop.ask()
    with_examples(loop).classify([event] * 3)
    assert loop.ask() == []
    loop.answer(review, "b")
    status = loop.status()
    assert (status.totals.questions("expert"), status.report.audited.audits) == (1, 3)


def test_an_undone_audit_leaves_the_learning_curve():
    clock = Clock()
    loop = with_examples(make_loop(None, clock, audit={"share": 1.0}, budget={"labeller": {"total": 0}}))
    loop.classify(blobs(100))
    first = loop.ask()[0]
    wrong = "a" if truth(first.event.data) != "a" else "b"
    loop.receive([Answer(first.id, "eve", wrong, "slip")])
    assert [point.accuracy.value for point in loop.status().report.progress.curve] == [0]
    clock.now += 1
    loop.receive([Answer(first.id, "eve", None, "undo", supersedes="slip", undo=True)])
    answer_truly(loop, [first])
    for seed in range(1, 30):
        loop.classify(blobs(20, seed))
        clock.now += 3600
        answer_truly(loop, loop.ask())
    curve = loop.status().report.progress.curve
    assert len(curve) > 1
    assert [point.accuracy.value for point in curve] == pytest.approx([1] * len(curve))
