"""A new trainer resumes from a checkpoint, which may only ever save time."""

import shutil
import threading
from collections import Counter
from functools import partial

import numpy as np
import pytest
from labelsieve_services.learner.transport import KafkaTransport

from labelsieve import Answer, Event, Loop, Question, Task
from labelsieve.core.errors import StoreUnavailableError
from labelsieve.core.messages import Notes, question_id
from labelsieve.kafka.changelog import Changelog
from labelsieve.learners import learner as sieve
from labelsieve.learners.classifiers.gaussian_process import cells
from labelsieve.learners.fit import Fit
from labelsieve.ledger.ledger import Ledger
from labelsieve.serving.parts import unarchive
from labelsieve.serving.storage import load_model
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.training import cycle
from labelsieve.training.trainer import Trainer
from tests.support.loops import CLASSES, blobs, truth
from tests.support.texts import tickets
from tests.support.waiting import until

ROWS, MOST_CHANGES = 240, 60
SETTINGS = {"name": "test", "classes": CLASSES, "learner": {"classifiers": ["gaussian-process", "forest"]}}
TASK = Task.from_dict(SETTINGS)
NEW = blobs(200, seed=5)


def shrink(patch):
    """Lowers the limits, so that a small ledger gets a checkpoint and several cells."""
    patch.setattr(sieve, "REFIT_AT_MOST", MOST_CHANGES)
    patch.setattr(cells, "OWN_ROWS", 60)
    for name in ("ONE_CELL", "HELD_ROWS"):
        patch.setattr(cells, name, 120)
    patch.setattr("labelsieve.learners.classifiers.gaussian_process.classifier.SEARCH_ROWS", 50)


@pytest.fixture(autouse=True)
def full_fits(monkeypatch):
    """The sizes of the fits that started from nothing."""
    shrink(monkeypatch)
    sizes, run = [], Fit.run
    monkeypatch.setattr(Fit, "run", lambda fit: sizes.append(len(fit.rows)) or run(fit))
    return sizes


def asked(records, prefix):
    events = (Event(f"{prefix}{number}", record) for number, record in enumerate(records))
    return [
        Question(question_id(e.key, "label", 0), "labeller", "label", e, (), 0, 0, (), Notes(number))
        for number, e in enumerate(events)
    ]


def teach(trainer, questions, labels):
    """The answers come in reverse, so the learner's rows are not in the ledger's order."""
    trainer.restore(questions)
    pairs = enumerate(zip(questions, labels, strict=True))
    trainer.record([Answer(q.id, ("ann", "bo")[n % 2], label, q.id) for n, (q, label) in pairs][::-1])


def opened(folder, task=TASK, **options):
    store = SqliteStore(folder, exclusive=False)
    store.take_over()
    return Trainer(Ledger(task, store), **options)


def fitted(trainer):
    trainer.fit()
    trainer.certify()
    return trainer


def chances(trainer, records=NEW):
    return trainer.release.model.probabilities(trainer.schema.batch(records))


def suspects(trainer):
    return {key for key, verdict in trainer.verdicts().items() if verdict.suspect}


QUESTIONS = asked(blobs(ROWS), "first")
WRONG = {question.key for question in QUESTIONS[::12]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    labels = [CLASSES[CLASSES.index(truth(q.event.data)) - (q.key in WRONG)] for q in QUESTIONS]
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        teach(trainer := opened(folder), QUESTIONS, labels)
        fitted(trainer).store_release()
        trainer.save()
    return folder, trainer


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "state")


def test_a_resumed_trainer_predicts_and_judges_as_the_last_one_did(original, folder, full_fits):
    trainer, before = fitted(opened(folder)), original[1]
    assert full_fits == []
    assert np.allclose(chances(trainer), chances(before), atol=0.01)
    assert suspects(trainer) == suspects(before) == WRONG


@pytest.mark.parametrize("continuous", [False, True])
def test_it_learns_what_the_ledger_gained_and_lost_since(folder, full_fits, continuous):
    far = [{"x": 20 + x / 10, "y": 20} for x in range(12)]
    teach(earlier := opened(folder), asked(far, "far"), ["a"] * len(far))
    undone, corrected = QUESTIONS[2], QUESTIONS[12]
    earlier.record(
        [
            Answer(undone.id, "ann", None, supersedes=undone.id, undo=True),
            Answer(corrected.id, "ann", truth(corrected.event.data), supersedes=corrected.id),
        ]
    )
    trainer = fitted(opened(folder, continuous=continuous))
    assert full_fits == []
    assert chances(trainer, far).argmax(axis=1).tolist() == [0] * len(far)
    assert suspects(trainer) == WRONG - {corrected.key}
    assert len(trainer.verdicts()) == ROWS + len(far) - 1
    assert undone.key not in trainer.verdicts()


def damage(name, change):
    return lambda folder: (store := opened(folder)._ledger.store).put({name: change(store.get(name))})


def fall_behind(folder):
    records = blobs(MOST_CHANGES + 1, seed=3)
    teach(opened(folder), asked(records, "later"), list(map(truth, records)))


@pytest.mark.parametrize(
    ("spoil", "options"),
    [
        (damage("checkpoint", lambda packed: packed[: len(packed) // 2]), {}),
        (damage("checkpoint:data", lambda packed: b""), {}),
        (damage("checkpoint:rows", lambda packed: packed[:900] + b"\x01" * 8 + packed[908:]), {}),
        (fall_behind, {}),
        (id, {"resume": False}),
        (id, {"task": Task.from_dict(SETTINGS | {"input": {"numeric": ["y", "x"]}})}),
    ],
)
def test_one_that_cannot_be_used_costs_only_a_fit(folder, full_fits, spoil, options):
    spoil(folder)
    trainer = fitted(opened(folder, **options))
    assert len(full_fits) == 1
    trainer.save()
    fitted(opened(folder, task := options.get("task", TASK)))
    assert len(full_fits) == 1
    # After too many changes the rows keep the checkpoint's order, so the two fits are not the same.
    expected = chances(fitted(opened(folder, task, resume=False)))
    assert np.mean(chances(trainer).argmax(axis=1) == expected.argmax(axis=1)) >= 0.98
    assert spoil is fall_behind or np.array_equal(chances(trainer), expected)


def test_a_classifier_that_cannot_resume_costs_only_a_fit(folder, full_fits, monkeypatch):
    monkeypatch.setattr("labelsieve.learners.committee.Committee.resume", None)
    labels = np.take(CLASSES, chances(fitted(opened(folder))).argmax(axis=1))
    assert full_fits == [ROWS]
    assert np.mean(labels == list(map(truth, NEW))) >= 0.98


def test_a_store_that_refuses_it_does_not_stop_the_trainer(folder, monkeypatch, caplog):
    trainer, put = fitted(opened(folder)), SqliteStore.put

    def refuse(store, values):
        if "checkpoint" in values:
            raise StoreUnavailableError("too large")
        put(store, values)

    monkeypatch.setattr(SqliteStore, "put", refuse)
    assert trainer.save()
    assert "too large" in caplog.text


def test_an_erasure_leaves_nothing_of_the_event_even_under_a_damaged_header(folder):
    store = opened(folder)._ledger.store
    store.put({"checkpoint": b"damaged", "checkpoint:model/gone": b"a word of the erased event"})
    store.close()
    with Loop(TASK, folder) as loop:
        assert loop.maintenance.erase("x", QUESTIONS[0].event.data["x"]).events == 1
    store = SqliteStore(folder)
    assert not store.get("checkpoint:model/gone")
    assert QUESTIONS[1].key.encode() in (kept := store.get("checkpoint"))
    assert QUESTIONS[0].key.encode() not in kept
    assert len(unarchive(store.get("checkpoint:data"))["data/labels"]) == ROWS - 1


def test_texts_resume_and_go_on_learning(tmp_path, full_fits):
    topics = ["billing", "bug", "travel"]
    task = Task.from_dict({"name": "texts", "classes": topics})
    records, new = ([record for topic in topics for record in tickets(topic, n, n)] for n in (30, 2))
    teach(
        before := opened(tmp_path, task), asked(records, ""), [topic for topic in topics for _ in range(30)]
    )
    fitted(before).save()
    trainer = fitted(opened(tmp_path, task))
    assert np.allclose(chances(trainer, new), chances(before, new), atol=0.02)
    teach(trainer, asked(new, "new"), [topic for topic in topics for _ in range(2)])
    assert chances(fitted(trainer), new).argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2]
    assert full_fits == [90]
    assert len(trainer.verdicts()) == 96


def test_with_no_model_or_checkpoint_it_records_answers_while_it_fits(folder, monkeypatch):
    """As after Redis is lost. Scorers must keep their model, and no label may go out unjudged."""
    store, may_fit, run, written = opened(folder)._ledger.store, threading.Event(), Fit.run, Counter()
    store.put({"checkpoint": b"", "model": b"damaged"})
    store.collect = lambda inbox: []
    monkeypatch.setattr(sieve, "BACKGROUND_ROWS", 0)
    monkeypatch.setattr(Fit, "run", lambda fit: may_fit.wait(60) and run(fit))

    def write(topic, messages):
        written[topic] += len(messages)

    trainer = Trainer(ledger := Ledger(TASK, store), continuous=True)
    transport = KafkaTransport(trainer, ledger, store, write, Changelog(store, partial(write, "ledger")))
    transport.already_sent = {question.id for question in QUESTIONS}
    transport.arrived = [(None, Answer(QUESTIONS[0].id, "cy", "a"))]
    cycle.turn(trainer, transport)
    assert +written == {"ledger": 2 * ROWS + 2}
    assert store.get("model") == b"damaged"
    may_fit.set()
    until(lambda: cycle.turn(trainer, transport) or trainer.release, "the first fit")
    assert written["test.labels"] == ROWS
    assert load_model(store).entry == 2 * ROWS + 1
