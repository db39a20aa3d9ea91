from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace
from zlib import crc32

import numpy as np
import pytest

from labelsieve.core.batch import join
from labelsieve.core.messages import Vote
from labelsieve.features.embeddings import sentence_encoder
from labelsieve.learners import fit, make_learner, student
from labelsieve.learners.base import Case
from labelsieve.learners.model import CommitteeModel
from tests.support.learning import events
from tests.support.texts import tickets

NAME = "Xenova/all-MiniLM-L6-v2"
KINDS = ("billing", "bug")


def mixed(count, seed):
    return events([record for kind in KINDS for record in tickets(kind, count, seed)])


@pytest.fixture
def unfitted(monkeypatch):
    monkeypatch.setattr(student, "HELD_OUT", 60)
    monkeypatch.setattr(fit, "BACKGROUND_ROWS", 10)
    learner, labelled = make_learner("sieve", {"encoder": NAME}, np.random.default_rng(0)), mixed(40, 0)
    learner.observe(mixed(100, 1))
    learner.learn([Case(str(n), labelled.take([n]), n, trusted=KINDS[n // 40]) for n in range(80)], KINDS)
    return learner


@pytest.fixture
def learner(unfitted):
    unfitted.fit()
    return unfitted


def test_the_encoder_reads_only_what_the_student_leaves(learner, monkeypatch):
    model, encoder, read = CommitteeModel.load(*learner.model().dump()), sentence_encoder(NAME), []
    monkeypatch.setattr(
        encoder, "_embed", lambda texts, embed=encoder._embed: read.extend(texts) or embed(texts)
    )
    found = model.assess(mixed(50, 2))
    assert found.probabilities.argmax(axis=1).tolist() == [0] * 50 + [1] * 50
    left = np.array(mixed(50, 2).texts)[~model.student.answers(mixed(50, 2))[0]]
    assert set(read) <= set(left)
    assert len(left) < 50
    assert learner.insight().student == pytest.approx(1 - len(left) / 100, abs=0.15)
    assert model.assess(events([{"text": "Which trains leave for Lisbon tonight?"}])).unfamiliar.all()


def test_an_answer_is_in_use_at_once_where_the_student_was_sure(learner):
    probes, before = events(tickets("billing", 20, 3)), learner.model()
    probe = probes.take(np.flatnonzero(before.student.answers(probes)[0])[:1])
    learner.learn(
        [Case(f"new{n}", probe, 80, (Vote("ann", "bug"),), trusted="bug") for n in range(12)], KINDS
    )
    learner.fit()
    after = learner.model()
    assert after.student.predictor is before.student.predictor
    assert (before.probabilities(probe).argmax(), after.probabilities(probe).argmax()) == (0, 1)


def words_learner(monkeypatch, texts=100, audits=0, **options):
    monkeypatch.setattr(student, "HELD_OUT", 60)
    monkeypatch.setattr(student, "LONG_STREAM", 200)
    # These texts are so alike that chance decides which few count as unfamiliar.
    monkeypatch.setattr(student, "MAX_OVERLOOKED", 0.05)
    monkeypatch.setattr(fit, "BACKGROUND_ROWS", 10)
    learner, labelled = make_learner("sieve", options, np.random.default_rng(0)), mixed(40, 0)
    learner.observe(mixed(texts, 1))
    given = [
        Case(str(n), labelled.take([n]), 0, trusted=KINDS[n // 40], audited=n < audits) for n in range(80)
    ]
    learner.learn(given, KINDS)
    learner.fit()
    return learner


def test_a_student_answers_first_for_a_committee_on_words(monkeypatch):
    model = CommitteeModel.load(*words_learner(monkeypatch).model().dump())
    texts = join([mixed(50, 2), events([{"text": "Which trains leave for Lisbon tonight?"}])])
    found, answered = model.assess(texts), model.student.answers(texts)[0]
    assert found.probabilities[:100].argmax(axis=1).tolist() == [0] * 50 + [1] * 50
    assert answered.mean() > 0.7
    assert (answered[-1], found.unfamiliar[-1]) == (False, True)


@pytest.mark.parametrize("task", [{"texts": 90}, {"audits": 30}, {"classifiers": ["linear"]}])
def test_words_get_no_student_on_a_short_stream_under_audit_or_among_named_classifiers(monkeypatch, task):
    assert words_learner(monkeypatch, **task).model().student is None


def test_an_audit_does_not_hide_the_students_mistake(monkeypatch):
    learner, probes = words_learner(monkeypatch), mixed(20, 3)
    probe = probes.take(np.flatnonzero(learner.model().student.answers(probes)[0])[:1])
    learner.learn([Case(f"new{n}", probe, 0, trusted="bug", audited=True) for n in range(12)], KINDS)
    learner.fit()
    assert replace(learner.model(), student=None).probabilities(probe).argmax() == 1
    assert learner.model().probabilities(probe).argmax() == 0


def test_there_is_no_student_where_it_would_cost_accuracy(learner):
    class Erratic(CommitteeModel):
        """Sure of classes that no word tells."""

        def logits(self, events):
            return 20 * np.eye(2, dtype=np.float32)[[crc32(text.encode()) % 2 for text in events.texts]]

    found = learner._fit
    assert student.Student.fit(found.data, found.model, reads_meaning=True)
    assert (
        student.Student.fit(found.data, Erratic(KINDS, {}, {}, found.model.imputer), reads_meaning=True)
        is None
    )


def test_the_stored_model_stands_while_a_first_fit_is_slow(unfitted, monkeypatch):
    monkeypatch.setattr("labelsieve.learners.learner.BACKGROUND_ROWS", 10)
    monkeypatch.setattr("labelsieve.learners.learner.FIRST_FIT_SECONDS", 0)
    stored, learner = object(), unfitted
    learner.refit_in(SimpleNamespace(submit=lambda *work: Future()), stored)
    learner.fit()
    assert learner.model() is stored
