"""The nearest-centroid classifier, whose held-out logits the committee and the audits rely on."""

from dataclasses import replace

import numpy as np
import pytest

from labelsieve.core.batch import EMPTY
from labelsieve.learners.classifiers import TrainingSet
from labelsieve.learners.classifiers.centroid import CentroidPredictor, NearestCentroid
from labelsieve.learners.options import Options
from labelsieve.learners.timeline import Timeline
from tests.support.learning import events
from tests.support.texts import WORDS, tickets


def topics(count, seed):
    return events([record for topic in WORDS for record in tickets(topic, count, seed)])


def fitted(labels, groups, unlabelled=EMPTY, confidence=None):
    count, rng = len(labels), np.random.default_rng(0)
    confidence = np.ones(count) if confidence is None else confidence
    zeros = np.zeros(count)
    rest = zeros, zeros > 0, zeros, Timeline(), unlabelled, rng, groups
    data = TrainingSet(topics(count // len(WORDS), 0), labels, len(WORDS), confidence, *rest)
    classifier = NearestCentroid(Options(encoder="Xenova/all-MiniLM-L6-v2"))
    classifier.fit(data)
    return classifier, data


def test_a_row_and_its_copies_are_left_out_whatever_their_labels():
    labels, groups = np.repeat(np.arange(4), 4), np.arange(16)
    groups[[1, 5]] = 0
    classifier, data = fitted(labels, groups)
    for group in (0, 9):
        without, _ = fitted(labels, groups, confidence=(groups != group).astype(float))
        rows = np.flatnonzero(groups == group)
        expected = without.predictor.logits(data.events.pick(rows))
        assert classifier.logits[rows] == pytest.approx(expected, abs=1e-3)


def test_unlabelled_texts_widen_the_lead_of_the_right_class_and_survive_storing():
    new, truths, leads = topics(10, 2), np.repeat(np.arange(4), 10), []
    for unlabelled in (EMPTY, topics(15, 1)):
        classifier, data = fitted(np.arange(4), np.arange(4), unlabelled)
        logits = CentroidPredictor.load(*classifier.predictor.dump()).logits(new)
        leads.append(np.mean(logits[np.arange(40), truths] - logits.mean(axis=1)))
    assert leads[1] > leads[0] + 0.5
    classifier.update(replace(data, labels=np.array([1, 0, 2, 3])), np.arange(2))
    assert classifier.predictor.logits(new)[:10, 1].mean() > logits[:10, 1].mean()
