"""Work that a busy stream must not repeat: scoring a row, publishing a model and refitting for new texts."""

from concurrent.futures import Executor
from types import SimpleNamespace

import numpy as np
from labelsieve_services.learner.transport import KafkaTransport

from labelsieve import Task
from labelsieve.core.messages import Vote
from labelsieve.inputs.schema import Schema
from labelsieve.kafka.changelog import Cursors
from labelsieve.learners import learner_for
from labelsieve.learners.base import Case
from labelsieve.learners.fit import Fit
from labelsieve.serving.scorer import Scorer
from tests.support.loops import Clock, blobs, make_loop, release_of, truth, with_examples
from tests.support.texts import tickets


def test_settled_rows_are_predicted_in_the_same_pass_and_never_shortlisted(monkeypatch):
    loop, records, sizes = with_examples(make_loop()), blobs(10), []
    scorer = Scorer(loop.task, np.random.default_rng(0))
    scorer.release = release = release_of(loop)
    assess = type(release.model).assess
    monkeypatch.setattr(type(release.model), "assess", lambda m, e: sizes.append(len(e)) or assess(m, e))
    assert scorer.score(release.schema.batch(records), [1, 4]).labels == list(map(truth, records))
    shortlist = scorer.shortlist()
    assert (sizes, shortlist.candidates.ids, shortlist.draws.predicted) == ([10], ["2", "5"], 2)


def test_a_release_is_published_at_once_after_a_pause_and_otherwise_twice_a_second(monkeypatch):
    monkeypatch.setattr("labelsieve.training.pacing.time", SimpleNamespace(monotonic=(clock := Clock())))
    loop, stored = make_loop(), []
    trainer = SimpleNamespace(cascade=None, store_release=lambda rewrite: stored.append(turn))
    store = SimpleNamespace(number=lambda name: 0, collect=lambda inbox: [])
    transport = KafkaTransport(trainer, loop.ledger, store, None, SimpleNamespace(cursors=Cursors()))
    for turn, version in enumerate([1, 2, 3, 4, 5, 6, *[7] * 9, 8]):  # noqa: B007
        transport.publish(SimpleNamespace(version=version))
        clock.now += 0.125
    assert stored == [0, 4, 8, 15]


def test_refits_for_new_texts_alone_take_a_small_share_of_a_services_time(monkeypatch):
    clock, run, refits = Clock(), Fit.run, []
    monkeypatch.setattr(
        "labelsieve.learners.learner.time", SimpleNamespace(monotonic=clock, thread_time=clock)
    )

    def run_for_a_second(fit):
        refits.append(clock.now - Clock().now)
        clock.now += 1
        return run(fit)

    monkeypatch.setattr(Fit, "run", run_for_a_second)
    task = Task.from_dict({"name": "t", "classes": ["bug", "travel"], "learner": {"classifiers": ["linear"]}})
    learner, read = learner_for(task), Schema(task.input).batch
    learner.refit_in(Executor())
    labelled = [(topic, record) for topic in task.class_names for record in tickets(topic, 4, 0)]
    cases = [Case(record["id"], read([record]), 0, (Vote("ann", topic),)) for topic, record in labelled]
    learner.learn(cases, task.class_names)
    learner.fit()
    monkeypatch.setattr("labelsieve.learners.learner.LONG_STREAM", 700)
    for _ in range(9):
        learner.observe(read(tickets("bug", 100, 1)))
        learner.fit()
        clock.now += 5
    # The second waits for twenty times as long as the first took. The third comes with the 700th text.
    assert refits == [0, 21, 32]
