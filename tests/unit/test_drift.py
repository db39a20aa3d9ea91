"""Telling a change of the classes from more noise, and judging audits after one."""

from dataclasses import replace

import numpy as np
import pytest

from labelsieve.features.space import Points, kernel
from labelsieve.learners.classifiers.gaussian_process.classifier import GaussianProcess
from labelsieve.learners.drift import DriftAlarm, TimelineSearch
from labelsieve.learners.options import Options
from labelsieve.learners.regression import centred
from labelsieve.learners.timeline import Timeline
from tests.support.learning import CLASSES, draw, events, training_set


def breaks_found(seed, spoil):
    """In 450 answers of ten classes, of which a tenth are wrong, and whose last 60 are spoilt further."""
    rng = np.random.default_rng(seed)
    truths = rng.integers(10, size=450)
    points = Points.of(np.eye(10)[truths] + rng.normal(size=(450, 10)) / 6)
    labels = np.where(rng.random(450) < 0.1, rng.integers(10, size=450), truths)
    labels[-60:] = spoil(labels[-60:], rng)
    search = TimelineSearch(kernel(points.distances(points)), centred(labels), np.arange(450.0))
    return [position for position, _ in search.best(Timeline(), DriftAlarm(10, 390)).breaks]


@pytest.mark.parametrize("seed", range(3))
def test_more_wrong_answers_are_no_change_but_other_classes_are(seed):
    assert not breaks_found(seed, lambda y, rng: np.where(rng.random(60) < 0.4, rng.integers(10, size=60), y))
    assert breaks_found(seed, lambda y, _: (y + 1) % 10) == [pytest.approx(390, abs=3)]


def test_an_audit_from_before_a_change_is_judged_as_the_model_would_predict_it_today():
    records, names = draw(200, 0)
    labels = np.array([CLASSES.index(name) for name in names])
    labels[100:] = (labels[100:] + 1) % 5
    data = training_set(events(records), labels, Timeline(breaks=((100.0, 3.0),)))
    classifier, audits = GaussianProcess(Options()), np.arange(30)
    classifier.fit(replace(data, audited=audits))
    assert (classifier.logits[audits].argmax(axis=1) == labels[audits]).all()
    served = classifier.predictor.logits(data.events.pick(audits))
    assert (served.argmax(axis=1) != labels[audits]).all()
    assert classifier.logits_as_served(audits) == pytest.approx(served, abs=0.3)
