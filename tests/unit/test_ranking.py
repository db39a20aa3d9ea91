"""What the learner does for the certificate: honest held-out predictions, and few errors among the surest."""

from dataclasses import replace

import numpy as np
import pytest

from labelsieve.learners.classifiers import classifier_type
from labelsieve.learners.options import Options
from tests.support.learning import events, training_set


def table(numbers):
    return events([{"x": row} for row in numbers.tolist()])


def fitted(name, data):
    classifier = classifier_type(name)(Options())
    classifier.fit(data)
    return classifier


def test_what_an_audit_says_does_not_change_how_other_answers_are_judged():
    numbers = np.random.default_rng(0).normal(size=(200, 2))
    labels, audited, others = (numbers[:, 0] > 0).astype(int), np.arange(40), np.arange(40, 200)
    data = replace(training_set(table(numbers), labels), audited=audited, noise=np.full(200, 0.2))
    process = fitted("gaussian-process", data)
    judged, served = process.logits_for_judging(others), process.logits_as_served(others)
    process.update(replace(data, labels=np.append(1 - labels[:40], labels[40:])), audited)
    assert process.logits_for_judging(others) == pytest.approx(judged, abs=1e-3)
    assert np.abs(process.logits_as_served(others) - served).mean() > 0.5


def test_under_audit_an_extrapolation_keeps_its_label_and_is_not_the_surest():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(300, 6))
    data = training_set(table(numbers), (numbers.sum(axis=1) > 0).astype(int))
    served = fitted("gaussian-process", replace(data, audited=np.arange(40))).predictor
    new = table(rng.normal(size=(500, 6)))
    damped, plain = type(served).load(*served.dump()).logits(new), replace(served, damping=0).logits(new)
    assert (damped.argmax(axis=1) == plain.argmax(axis=1)).all()
    assert np.ptp(damped[np.ptp(plain, axis=1).argmax()]) < np.median(np.ptp(damped, axis=1))


def test_the_additive_model_finds_a_bend_through_noise_and_holds_out_on_the_served_scale():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(1500, 4))
    truths = (np.abs(numbers[:, 0]) > 0.7).astype(int)
    data = training_set(table(numbers), truths ^ (rng.random(1500) < 0.3))
    model = fitted("additive", replace(data, noise=np.full(1500, 0.3)))
    served = model.predictor.logits(data.events)
    assert np.mean(served.argmax(axis=1) == truths) > 0.8
    assert model.logits.std() == pytest.approx(served.std(), rel=0.08)
