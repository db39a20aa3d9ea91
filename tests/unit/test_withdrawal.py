"""`sure` is withdrawn when it stops being true or nobody checks it, and only audits bring it back."""

from collections import defaultdict

import numpy as np
import pytest

from labelsieve import Answer, Event, Loop, Outcome
from labelsieve.assurance.alarms import DisagreementTest
from labelsieve.assurance.audit_log import Audit, settled
from labelsieve.core.messages import NO_NOTES
from labelsieve.learners.base import Plan
from labelsieve.reporting.headlines import next_step
from tests.support.loops import learner_of
from tests.support.scenes import HOUR, Scene, stream

BUDGET = {"labeller": {"share": 0.1, "open": 100}, "expert": {"share": 0.05, "open": 100}}


def other(truth):
    return "a" if truth == "b" else "b"


def certified(state=None, **tables):
    scene = Scene(state, **{"routing": {"precision": 0.9}} | tables)
    learner = learner_of(scene.loop)
    # A model that went on learning would soon be right again, and hide how the alarm works.
    learner.learn, learner.plan = lambda *_: None, lambda *_: Plan()
    assert scene.flow(20).certified
    return scene


def test_labellers_alone_suspend_sure_and_it_stays_so_after_a_restart(tmp_path):
    scene = certified(tmp_path, budget=BUDGET)
    assert scene.flow(20).certified

    def drifted(truth, question):
        return ... if question.role == "expert" else other(truth)

    routing = scene.flow(4, drifted)
    assert (routing.withdrawn, routing.withdrawn_by, scene.truly()[0]) == (True, "labellers", 0)
    assert not scene.flow(10, lambda truth, q: ... if q.role == "expert" else truth).certified
    scene.loop.close()
    with Loop(scene.task, tmp_path, clock=scene.clock) as loop:
        assert loop.status().report.routing.withdrawn_by == "labellers"


def test_the_first_drift_checks_come_faster_so_that_an_early_drift_is_found():
    scene = certified(budget=BUDGET)
    early = scene.loop.status().totals.label_questions
    scene.flow(20)
    assert early >= 150 > scene.loop.status().totals.label_questions - early > 0


@pytest.mark.parametrize(("team", "opinions"), [("a", 1), ("ab", 2), ("abcd", 3)])
def test_a_disputed_drift_check_goes_to_other_labellers_until_one_agrees(team, opinions):
    scene = Scene(routing={"precision": 0.9}, budget=BUDGET | {"labeller": {"share": 0.5}})
    loop, said = scene.loop, defaultdict(list)
    learner = learner_of(loop)
    learner.learn, learner.plan = lambda *_: None, lambda *_: Plan()
    for _ in range(20):
        loop.classify(stream(200, scene.rng)[0])
        # Asking twice must not put the same dispute to two people.
        while asked := [*loop.ask(), *loop.ask()]:
            for question in asked:
                name = str(scene.rng.choice([name for name in team if name not in question.exclude]))
                agrees = question.role == "expert" or scene.rng.random() > 0.3
                prediction, scene.clock.now = question.notes.prediction, scene.clock.now + 1
                loop.receive([Answer(question.id, name, prediction if agrees else other(prediction))])
                if question.role == "labeller":
                    said[question.event.id].append(agrees)
    assert all(not any(answers[:-1]) for answers in said.values())
    # The first checks get no other opinion, as too few have answered to tell who is at work.
    assert {len(answers) for answers in list(said.values())[50:] if not answers[-1]} == {opinions}


def alarms(rng, opinions, wrong_shares, error=lambda rng: 0.3):
    """The events at which the test raises an alarm. Each event is wrong with its own share as the chance."""
    test, found = DisagreementTest(), set()
    for at, share in enumerate(wrong_shares):
        is_wrong, chance = rng.random() < share, error(rng)
        for earlier in range(opinions):
            test.add(at, "ann", 2, agreed=(agreed := is_wrong == (rng.random() < chance)), earlier=earlier)
            if agreed:
                break
        found.add(test.alarm_at)
    return found - {None}


def test_other_opinions_find_a_drift_in_far_fewer_events():
    rng, shares = np.random.default_rng(0), [0.02] * 1000 + [0.5] * 300

    def delay(opinions):
        return min((at - 1000 for at in alarms(rng, opinions, shares) if at >= 1000), default=1000)

    one, three = (np.median([delay(n) for _ in range(25)]) for n in (1, 3))
    assert 0 < 1.5 * three < one


def test_labellers_who_all_err_on_the_same_events_raise_no_alarm():
    assert not alarms(np.random.default_rng(0), 3, [0.02] * 7000, lambda rng: rng.choice([0.9, *[0.02] * 4]))


def test_events_from_before_a_suspension_are_not_audited_to_end_it():
    scene, audited = certified(budget=BUDGET, audit={}), []
    scene.flow(20)

    def drifted(truth, question):
        if question.role == "expert":
            audited.append(question.event.id)
        return truth if question.role == "expert" else other(truth)

    while not scene.flow(1, drifted).withdrawn:
        pass
    earlier, audited[:] = set(scene._truths), []
    scene.flow(3, drifted)
    assert audited
    assert earlier.isdisjoint(audited)


def test_audits_end_a_suspension_that_a_bad_labeller_caused():
    scene = certified(budget=BUDGET)
    scene.flow(20)
    while scene.flow(1, lambda truth, q: other(truth) if q.role == "labeller" else truth).certified:
        assert scene.loop.status().totals.events < 10_000
    assert scene.flow(4).certified
    # The suspension is over for good, so a later failure is not blamed on the labellers.
    learner = learner_of(scene.loop)
    del learner.learn
    records, truths = stream(1500, scene.rng)
    scene.loop.add_examples(records, [other(truth) for truth in truths])
    assert scene.loop.status().report.routing.withdrawn_by == "evidence"


def test_sure_lapses_in_unchecked_traffic_but_not_in_silence():
    scene = certified()
    scene.clock.now += 240 * HOUR
    assert scene.flow(70, lambda *_: ..., seconds=HOUR).certified
    routing = scene.flow(3, lambda *_: ..., seconds=HOUR)
    assert (routing.withdrawn_by, routing.audits_missing, scene.truly()[0]) == ("lapse", 20, 0)
    # The expert is back, and first answers a question from before.
    question = scene.loop.unanswered()[-1]
    scene.loop.answer(question, question.notes.prediction)
    scene.clock.now += 25 * HOUR
    assert not scene.loop.status().report.routing.certified
    scene.loop.answer(question, question.notes.prediction)
    assert scene.flow(4).certified


def test_outcomes_that_turn_against_sure_predictions_suspend_it():
    scene = certified()

    def report(change):
        records, truths = stream(300, scene.rng)
        names = scene.rng.integers(2**60, size=300)
        outcomes = zip(names, records, truths, strict=True)
        scene.loop.receive(
            [Outcome(change(truth), Event(str(name), record)) for name, record, truth in outcomes]
        )
        return scene.loop.status().report.routing

    assert report(str).certified
    assert report(other).withdrawn_by == "outcomes"


def test_a_model_that_has_learned_a_change_is_certified_by_the_audits_since():
    scene = Scene(routing={"precision": 0.9})
    assert scene.flow(30).certified
    # The labels are rewritten, so today's model contradicts every audit so far, and raises no alarm.
    records, truths = stream(1500, scene.rng)
    scene.loop.add_examples(records, [other(truth) for truth in truths])
    status = scene.loop.status()
    assert (status.report.routing.withdrawn_by, scene.truly()[0]) == ("evidence", 0)
    assert "pin an earlier one" in next_step(status)
    # The old audits then count neither in today's accuracy nor in the forecast.
    routing = scene.flow(3, lambda truth, _: other(truth))
    assert (routing.certified, routing.within_reach) == (False, True)
    assert scene.loop.status().report.today.low > 0.6
    assert scene.flow(17, lambda truth, _: other(truth)).certified
    assert scene.truly()[1] < 0.1


def test_a_shift_in_confidence_calls_for_audits():
    scene = certified(audit={})
    scene.flow(5)

    def audits_of(scale):
        asked = 0
        for _ in range(3):
            scene.loop.classify([{"x": r["x"] * scale} for r in stream(200, scene.rng)[0]])
            asked += len(scene.loop.ask())
        return asked

    assert 2 * audits_of(1) < audits_of(0.3)


@pytest.mark.parametrize("classes", [2, 10])
def test_labellers_who_differ_in_skill_and_take_turns_raise_no_alarm(classes):
    rng, errors = np.random.default_rng(0), {"day": 0.1, "night": 0.35}
    shifts = [name for _ in range(45) for name in errors for _ in range(50)]
    test = DisagreementTest()
    for at, name in enumerate(shifts):
        test.add(at, name, classes, agreed=rng.random() > errors[name])
    assert test.alarm_at is None
    for at in range(5000, 5060):
        test.add(at, "day", classes, agreed=rng.random() > 0.5)
    assert test.alarm_at > 5000


def test_only_audits_that_the_expert_passed_over_count_against_the_model():
    def audit(asked_at, answered_at=None):
        return Audit(str(asked_at), asked_at, NO_NOTES, asked_at, asked_at + 24, answered_at)

    passed_over, while_away, still_open = audit(1), audit(10), audit(99.9)
    answered = [audit(0, 0.5), audit(2, 2.5), audit(60, 60.5), audit(99.95, 100)]
    audits = sorted([*answered, passed_over, while_away, still_open], key=lambda found: found.asked_at)
    assert settled(audits, 100) == [answered[0], passed_over, *answered[1:3]]


def test_a_rate_is_paced_before_sure_comes_so_that_its_first_drift_checks_need_not_wait():
    budget = {"labeller": {"rate": "96/day", "open": 100}, "expert": {"share": 0.007, "open": 100}}
    scene, checks = Scene(budget=budget), []
    learner_of(scene.loop).plan = lambda pool, allowance: Plan(ask=range(len(pool))[: allowance.labels])

    def answer(truth, question):
        checks.append(question.role == "labeller" and question.notes.sampling)
        return truth

    while not scene.flow(1, answer, seconds=HOUR).certified:
        assert scene.loop.status().totals.events < 100_000
    scene.flow(1, answer, seconds=HOUR)
    assert any(checks)


def test_a_ruinous_import_is_no_lull_however_young_the_certificate():
    scene = Scene(routing={"precision": 0.9})
    while not (routing := scene.flow(1)).certified:
        pass
    assert routing.audits < 90
    records, truths = stream(1500, scene.rng)
    scene.loop.add_examples(records, [other(truth) for truth in truths])
    report = scene.loop.status().report
    assert (report.routing.withdrawn_by, report.today.high < 0.5) == ("evidence", True)


def test_the_disputes_that_ended_a_certificate_are_not_followed_up_under_the_next():
    scene, asked = certified(budget=BUDGET), []
    scene.flow(20)
    while not scene.flow(1, lambda truth, q: other(truth) if q.role == "labeller" else truth).withdrawn:
        pass
    earlier = set(scene._truths)
    # Somebody else comes to work, who could give the second opinions.
    for _ in range(10):
        scene.clock.now += 60
        scene.loop.classify(stream(200, scene.rng)[0])
        asked += (questions := [q for q in scene.loop.ask() if q.role == "labeller"])
        scene.loop.receive([Answer(q.id, "new", q.notes.prediction) for q in questions])
    assert asked
    assert not [q for q in asked if q.exclude and q.event.id in earlier]
