"""Annotations as answers, through the real ledger's rules. tests/interop has the real server."""

from datetime import datetime

import msgspec
import pytest
from labelsieve_services.label_studio.rest_api import Annotation, AnnotationResult, StudioTask
from labelsieve_services.label_studio.settled import SettledQuestions
from labelsieve_services.label_studio.translation import State, new_answers

from labelsieve.core.errors import TaskError
from labelsieve.core.messages import Answer, Event, Question
from labelsieve.ledger.history import History
from labelsieve.task import Task
from tests.support.loops import blobs, make_loop

USERS = {1: "one@example.org", 2: "two@example.org"}
QUESTION = Question("k-label-0", "labeller", "label", Event("e", {}), ("a", "b"), 0, 1)


def said(number, second, label, by=1, edited_by=None):
    result = [AnnotationResult("label", {"choices": [label]})]
    return Annotation(
        number, datetime.fromtimestamp(second), by, edited_by, result, was_cancelled=label is None
    )


def standing(*moments, allowed=None):
    """Who says what, after a poll at each of these states of one task."""
    state, entries = State(QUESTION.id), [QUESTION]
    for annotations in moments:
        task = StudioTask(1, None, True, annotations)
        answers, state, _ = new_answers(task, state, USERS, allowed)
        assert not new_answers(task, state, USERS, allowed).answers
        entries += [answer for answer in answers if not History("k", entries).holds(answer)]
    return {answer.labeller: answer.label for answer in History("k", entries).said_by("labeller")}


def test_an_update_corrects_and_a_deletion_or_a_skip_takes_back():
    first, second = said(1, 10, "a"), said(2, 20, "b")
    assert standing([first], [said(1, 20, "b")]) == {USERS[1]: "b"}
    assert standing([first], [first, second], [first]) == {USERS[1]: "a"}
    assert standing([first], []) == standing([first], [said(1, 20, None)]) == {}


def test_an_edit_is_the_editors_word_and_counts_only_if_they_may_answer():
    moments = [said(1, 10, "a")], [said(1, 20, "b", edited_by=2)]
    assert standing(*moments) == {USERS[1]: "a", USERS[2]: "b"}
    assert standing(*moments, allowed={USERS[1]}) == {USERS[1]: "a"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"url": "studio:8080"}, "label_studio.url: write it like"),
        ({"url": "http://studio", "experts": ["ann"]}, "not an e-mail address"),
        ({"url": "http://studio", "expert": []}, "did you mean 'experts'"),
    ],
)
def test_a_faulty_table_names_its_key(table, message):
    with pytest.raises(TaskError, match=message):
        Task.from_dict({"name": "t", "label_studio": table})


@pytest.mark.parametrize(("ticked", "label"), [("a", "a"), ("(None of these)", "typed")])
def test_typed_text_is_a_class_only_if_none_is_ticked(ticked, label):
    annotation = said(1, 1, ticked)
    annotation.result.append(AnnotationResult("new_class", {"text": ["typed"]}))
    (answer,), _, _ = new_answers(StudioTask(1, None, True, [annotation]), State(QUESTION.id), USERS, None)
    assert answer.label == label


def test_a_question_is_settled_by_its_label_and_open_again_after_an_undo():
    loop, settled = make_loop(budget={"labeller": {"total": 1}}), SettledQuestions()
    loop.classify(blobs(5))
    (question,) = loop.ask()

    def after(answer):
        loop.receive([answer])
        return settled.take(msgspec.json.encode(next(loop.labels()))), question in settled

    assert after(Answer(question.id, "one", "a", "1")) == ({question.id}, True)
    assert after(Answer(question.id, "one", "b", "2", supersedes="1")) == (set(), True)
    assert after(Answer(question.id, "one", None, "3", supersedes="2", undo=True)) == (set(), False)
