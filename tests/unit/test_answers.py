"""Answers come late, out of order, twice or never."""

import json
from collections import Counter
from itertools import permutations

import pytest

from labelsieve import Answer, Event, Outcome
from labelsieve.core.errors import InputError
from labelsieve.reporting.metrics import TaskCollector
from labelsieve.serving.storage import load_model
from tests.support.loops import Clock, answer_truly, blobs, make_loop, release_of, truth, with_examples

EVENT = {"id": "e", "x": 10.0, "y": 0.0}


def asked(loop=None):
    loop = loop or make_loop()
    loop.classify([EVENT])
    (question,) = loop.ask()
    return loop, question


def best(loop):
    return next(label for label in loop.labels() if label.event.id == "e")


def test_an_answer_delivered_twice_counts_once():
    loop, question = asked()
    answer = Answer(question.id, "first", "b")
    loop.receive([answer, answer])
    loop.receive([answer])
    assert loop.status().totals.labeller_answers == 1
    assert len(best(loop).answers) == 1


def test_a_late_answer_is_learned():
    clock = Clock()
    loop, question = asked(make_loop(clock=clock))
    clock.now = question.expires_at + 1
    loop.ask()
    loop.answer(question, "b")
    assert loop.predict([EVENT])[0].label == "b"


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_corrections_give_one_result_in_any_order(order):
    loop, question = asked()
    answers = [
        Answer(question.id, "first", "a", id="1"),
        Answer(question.id, "first", "c", id="2", supersedes="1"),
        Answer(question.id, "first", "b", id="3", supersedes="2"),
    ]
    for index in order:
        loop.receive([answers[index]])
    assert (best(loop).label, loop.predict([EVENT])[0].label) == ("b", "b")


def test_an_undo_takes_the_answer_out_of_the_model_and_opens_the_question():
    loop, question = asked()
    loop.receive([Answer(question.id, "first", "a", id="1")])
    assert loop.classify([EVENT])[0].label == "a", "or there would be no model to take it out of"
    loop.receive([Answer(question.id, "first", None, id="2", supersedes="1", undo=True)])
    assert loop.unanswered() == [question]
    assert loop.classify([EVENT])[0].label is None


def test_nobody_can_supersede_anothers_answer():
    loop, question = asked()
    loop.receive([Answer(question.id, "first", "a", id="1")])
    loop.receive([Answer(question.id, "second", None, id="2", supersedes="1", undo=True)])
    assert best(loop).label == "a"


def test_the_expert_replaces_the_labeller_even_one_who_answers_later():
    loop, question = asked(with_examples(make_loop(learner={"name": "paper"})))
    loop.answer(question, "c")
    (review,) = loop.ask()
    loop.answer(review, "b")
    loop.answer(question, "a", labeller="expert")
    label, totals = best(loop), loop.status().totals
    assert (label.label, label.source, label.confidence) == ("b", "expert", 1)
    assert [answer["role"] for answer in label.answers] == ["labeller", "expert", "labeller"]
    assert (totals.reviews_answered, totals.overturned) == (1, 1)


def test_a_review_that_confirms_is_not_counted_as_overturned():
    loop, question = asked(with_examples(make_loop(learner={"name": "paper"})))
    loop.answer(question, "c")
    loop.answer(loop.ask()[0], "c")
    totals = loop.status().totals
    assert (totals.reviews_answered, totals.overturned) == (1, 0)


def test_labels_match_whatever_their_case_and_spaces():
    loop, question = asked()
    loop.answer(question, " B ")
    assert best(loop).label == "b"


def test_a_labellers_unknown_class_is_an_abstention_until_the_task_declares_it(tmp_path):
    with make_loop(tmp_path) as loop:
        loop.answer(asked(loop)[1], "d")
        assert (best(loop).label, loop.status().report.classes) == (None, ("a", "b", "c"))
    with make_loop(tmp_path, classes=["a", "b", "c", "d"]) as loop:
        assert best(loop).label == "d"


def test_none_of_these_goes_to_the_expert_who_can_add_a_class(tmp_path):
    with make_loop(tmp_path) as loop:
        question = asked(loop)[1]
        loop.receive([Answer(question.id, "first", None, none_of_these=True)])
        (review,) = loop.ask()
        assert (review.role, review.event) == ("expert", question.event)
        loop.answer(review, "New Class")
    with make_loop(tmp_path) as loop:
        assert loop.predict([EVENT])[0].label == "New Class"
        assert loop.ask() == []


def test_a_bad_reply_is_named_and_loses_no_good_one():
    loop, question = asked()
    with pytest.raises(InputError, match="never asked the question 'nope'"):
        loop.receive([Answer("nope", "first", "a"), Answer(question.id, "first", "b")])
    assert best(loop).label == "b"


def test_an_outcome_overrules_and_is_no_audit():
    loop, question = asked()
    loop.answer(question, "a")
    loop.add_outcome(question.event, "b")
    status = loop.status()
    assert (best(loop).label, best(loop).source, loop.predict([EVENT])[0].label) == ("b", "outcome", "b")
    assert (status.totals.outcomes, status.report.audited.audits, status.totals.questions("expert")) == (
        1,
        0,
        0,
    )


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (Outcome("z", Event("e", EVENT)), "'z' is not a class"),
        (Outcome("a"), "needs its `event`"),
        (Outcome("a", Event("e", {})), "no features"),
    ],
)
def test_a_bad_outcome_is_named(outcome, message):
    with pytest.raises(InputError, match=message):
        make_loop().receive([outcome])


def test_a_replayed_event_is_not_asked_again_but_new_content_under_its_id_is():
    loop, question = asked()
    loop.classify([EVENT, {**EVENT, "x": 0.0}])
    assert [new.event.data["x"] for new in loop.ask()] == [0.0]
    assert question.event.data == EVENT


@pytest.mark.parametrize("learner", ["paper", "sieve"])
def test_it_starts_from_nothing_and_gets_past_answers_of_one_class(learner):
    loop = make_loop(learner={"name": learner}, budget={"labeller": {"share": 0.2}})
    one_class = [record for record in blobs(150) if truth(record) == "a"]
    assert {prediction.label for prediction in loop.classify(one_class)} == {None}
    assert answer_truly(loop, loop.ask())
    for seed in range(1, 12):
        loop.classify(blobs(25, seed))
        answer_truly(loop, loop.ask())
    test = blobs(100, seed=50)
    assert sum(p.label == truth(record) for p, record in zip(loop.predict(test), test, strict=True)) > 95


def test_a_renamed_class_keeps_its_answers_and_examples(tmp_path):
    with make_loop(tmp_path) as loop:
        loop.answer(asked(with_examples(loop))[1], "b")
    with make_loop(tmp_path, classes=["a", "bee", "c"], renamed={"b": "bee"}) as loop:
        assert loop.status().report.classes == ("a", "bee", "c")
        assert (best(loop).label, loop.predict([EVENT])[0].label) == ("bee", "bee")


def undo(loop, question, answer_id, name="first"):
    loop.receive([Answer(question.id, name, None, f"undo-{answer_id}", supersedes=answer_id, undo=True)])


def test_the_model_of_an_undone_only_label_is_served_no_more(tmp_path):
    with make_loop(tmp_path, learner={}) as loop:
        question = asked(loop)[1]
        loop.receive([Answer(question.id, "first", "a", id="1")])
        assert loop.classify([EVENT])[0].label == "a"
        loop.save()
        undo(loop, question, "1")
        assert loop.classify([EVENT])[0].label is None
        assert loop.status().report.model_version == 0
        assert load_model(loop.store) is None


def test_totals_count_standing_answers_and_name_whoever_only_abstained():
    loop, question = asked()
    loop.receive([Answer(question.id, "first", "a", id="1")])
    undo(loop, question, "1")
    assert (loop.status().totals.labeller_answers, loop.status().answers_by) == (0, {})
    loop.receive([Answer(question.id, "first", "b", id="2"), Answer(question.id, "first", "c", id="3")])
    loop.answer(question, None, labeller="unsure")
    status = loop.status()
    assert (status.totals.labeller_answers, status.totals.answered("labeller")) == (2, 1)
    assert (status.answers_by, status.abstentions_by) == ({"first": 1}, {"unsure": 1})


def test_prometheus_counters_do_not_fall_with_an_undo():
    def counters():
        families = TaskCollector(loop.task, loop.store).collect()
        return [sample for family in families if family.type == "counter" for sample in family.samples]

    loop, question = asked()
    loop.receive([Answer(question.id, "first", None, id="1")])
    before = counters()
    undo(loop, question, "1")
    assert counters() == before


def with_new_class(spelling):
    loop, question = asked(with_examples(make_loop(learner={})))
    loop.receive([Answer(question.id, "first", None, none_of_these=True)])
    (review,) = [found for found in loop.ask() if found.event == question.event]
    loop.receive([Answer(review.id, "expert", spelling, id="new")])
    assert spelling in release_of(loop).model.classes
    return loop, review


def test_an_undone_new_class_leaves_the_model_and_the_status():
    loop, review = with_new_class("Telecom")
    undo(loop, review, "new", "expert")
    assert set(release_of(loop).model.classes) == set(loop.status().report.classes) == {"a", "b", "c"}


def test_a_new_class_that_is_undone_and_retyped_takes_the_new_spelling_with_its_answers():
    loop, review = with_new_class("tELECOM")
    loop.classify([{"id": "other", "x": 30.0, "y": 30.0}])
    (question,) = [found for found in loop.ask() if found.role == "labeller"]
    loop.answer(question, "tELECOM")
    retyped = Answer(review.id, "expert", "Telecom", id="again")
    loop.receive([Answer(review.id, "expert", None, "undo", supersedes="new", undo=True), retyped])
    assert loop.status().report.classes == ("a", "b", "c", "Telecom")
    assert [label.label for label in loop.labels() if label.event.id in ("e", "other")] == ["Telecom"] * 2
    assert loop.predict([question.event.data])[0].label == "Telecom"


def test_an_answer_that_used_an_undone_class_is_asked_for_again_once():
    loop, review = with_new_class("Telecom")
    loop.classify([{"id": "other", "x": 30.0, "y": 30.0}])
    (question,) = [found for found in loop.ask() if found.role == "labeller"]
    loop.answer(question, "Telecom")
    undo(loop, review, "new", "expert")
    (again,) = [found for found in loop.ask() if found.role == "labeller"]
    assert (again.event, again.exclude) == (question.event, ())
    loop.answer(again, "Telecom")
    assert not [found for found in loop.ask() if found.role == "labeller"]


@pytest.mark.parametrize("by_outcome", [False, True])
def test_a_class_outlasts_the_correction_of_its_last_label(by_outcome):
    loop, review = with_new_class("Telecom")
    if by_outcome:
        loop.receive([Outcome("a", review.event, id="fix", by="eve")])
    else:
        loop.receive([Answer(review.id, "expert", "a", id="fix", supersedes="new")])
    assert loop.maintenance.classes()["Telecom"] == 0
    assert (best(loop).label, loop.status().report.classes) == ("a", ("a", "b", "c", "Telecom"))


def test_an_experts_correction_outside_a_review_is_counted_until_it_is_undone():
    loop, question = asked()
    loop.answer(question, "c")
    for outcome, count in (
        (Outcome("b", question.event, id="from a system"), 0),
        (Outcome("c", question.event, id="confirmed", by="eve"), 0),
        (Outcome("b", question.event, id="fix", by="eve"), 1),
        (Outcome("b", question.event, id="fix", by="eve", undo=True), 0),
    ):
        loop.receive([outcome])
        assert (loop.status().totals.corrected, loop.status().totals.overturned) == (count, 0)


def test_a_question_that_an_expert_settles_unasked_is_refunded_until_that_is_undone():
    loop, question = asked()
    for undone in (False, True):
        loop.receive([Outcome("b", question.event, id="group", by="eve", undo=undone)])
        status = loop.status()
        budget = status.report.budgets["labeller"]
        assert (budget.spent, budget.open, status.cost["labeller"]) == (undone,) * 3


def test_removing_a_class_sets_aside_its_own_answers_and_no_other():
    loop, question = asked(with_examples(make_loop()))
    loop.answer(question, "c", labeller="bob")
    loop.answer(question, "b", labeller="ann")
    loop.maintenance.remove_class("c")
    assert best(loop).label == "b"
    assert {a["labeller"]: a["superseded"] for a in best(loop).answers} == {"bob": True, "ann": False}
    loop.maintenance.add_class("c")
    assert not any(answer["superseded"] for answer in best(loop).answers)


def test_removing_a_class_revives_no_answer_that_it_overruled():
    loop, question = asked(with_examples(make_loop()))
    loop.answer(question, "a")
    loop.receive([Outcome("b", question.event)])
    loop.maintenance.remove_class("b")
    assert best(loop).label is None


def test_the_sizes_of_classes_settle_a_tie_as_the_export_does():
    loop, question = asked(with_examples(make_loop(learner={})))
    loop.answer(question, "c", labeller="bob")
    loop.answer(question, "b", labeller="ann")
    loop.status()
    assert best(loop).label == "b"
    assert loop.maintenance.classes() == Counter(label.label for label in loop.labels())


def test_added_classes_keep_their_order_through_a_restart(tmp_path):
    with make_loop(tmp_path) as loop:
        for name in ("zebra", "ant"):
            loop.add_examples([{"x": len(name), "y": 0}], [name])
    with make_loop(tmp_path) as loop:
        assert loop.status().report.classes == ("a", "b", "c", "zebra", "ant")


def test_none_of_these_may_take_all_of_the_experts_budget_and_the_rest_is_seen_waiting():
    loop = make_loop(budget={"expert": {"total": 4}}, audit={"share": 0.75})
    loop.classify(blobs(6))
    loop.receive([Answer(question.id, "first", None, none_of_these=True) for question in loop.ask()])
    assert len(loop.ask()) == 4
    report = loop.status().report
    assert (report.waiting_for_expert, report.budgets["expert"].available) == (2, 0)
    assert all(label.answers[0]["none_of_these"] for label in loop.labels())


def test_a_skipped_question_stays_open_and_makes_room_for_another():
    loop = make_loop(budget={"labeller": {"open": 1, "total": 5}})
    loop.classify(blobs(6))
    (question,) = loop.ask()
    loop.receive([Answer(question.id, "first", None, skip=True)])
    (other,) = loop.ask()
    assert loop.unanswered() == [question, other]
    assert (loop.status().totals.labeller_answers, list(loop.labels())) == (0, [])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": "x" * 3_999_800}, "limit of 500,000 bytes"),
        ({"text": "x", "id": [1e15] * 30_000}, "limit of 500,000 bytes"),
        ({"text": "x", "id": json.loads("[" * 30 + "]" * 30)}, "levels deep"),
    ],
    ids=["long", "grows", "deep"],
)
def test_an_outcome_past_the_limits_of_an_event_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        make_loop().add_outcome(Event("e", data), "a")


def test_an_outcome_frees_its_events_question_and_a_late_answer_is_kept():
    with make_loop() as loop:
        loop.classify(blobs(5))
        first, *others = loop.ask(final=True)
        loop.add_outcome(first.event, truth(first.event.data))
        assert loop.unanswered() == [first, *others]
        assert loop.status().report.budgets["labeller"].open == len(others)
        loop.answer(first, truth(first.event.data))
        assert loop.status().totals.labeller_answers == 1
