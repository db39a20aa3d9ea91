"""The closed forms behind `sieve`, against the long way round."""

import numpy as np
import pytest

from labelsieve.core.batch import Batch
from labelsieve.features import EncoderNames
from labelsieve.features.columns import Columns
from labelsieve.features.hashing import WIDTH
from labelsieve.features.space import FeatureSpace, Points, kernel
from labelsieve.features.texts import GRAM_CHARACTERS, TextEncoder, term_counts
from labelsieve.learners.classifiers.gaussian_process.metric import Metric
from labelsieve.learners.classifiers.gaussian_process.search import MetricSearch
from labelsieve.learners.regression import BLOCK, Regression, invert
from labelsieve.learners.timeline import Timeline
from tests.support.learning import training_set


def batch(numbers, **more):
    names = tuple(f"f{column}" for column in range(numbers.shape[1]))
    return Batch([""] * len(numbers), [{}] * len(numbers), names, numbers, **more)


def sentences(rng, count):
    words = ["".join(rng.choice(list("abcdefghij"), 6)) for _ in range(150)]
    return [" ".join(rng.choice(words, 5)) for _ in range(count)]


def test_a_matrix_that_is_inverted_by_halves_gives_its_inverse():
    points = Points.of(np.random.default_rng(0).normal(size=(2 * BLOCK + 3, 3)))
    covariance = kernel(points.distances(points)) + 0.002 * np.eye(len(points))
    assert np.abs(invert(covariance.copy()) @ covariance - np.eye(len(points))).max() < 1e-8


def test_updates_give_the_same_leave_one_out_as_refitting_without_each_row():
    rng = np.random.default_rng(0)
    points, targets, noise = rng.normal(size=(160, 3)), rng.normal(size=(160, 4)), rng.uniform(0.01, 1, 160)
    covariance = kernel(Points.of(points).distances(Points.of(points)))
    regression = Regression(covariance[:10, :10], noise[:10], targets[:10])
    for start in range(10, 160, 3):
        new = slice(start, start + 3)
        regression.append(covariance[:start, new], covariance[new, new], noise[new], targets[new])
        rows = rng.choice(start, 4, replace=False)
        noise[rows], targets[rows] = rng.uniform(0.01, 20, 4), rng.normal(size=(4, 4))
        regression.revise(rows, noise[rows], targets[rows])

    groups = np.minimum(np.arange(160), np.arange(160) % 70 + 30)
    means, variances = regression.left_out(groups)
    for row in range(0, 160, 13):
        rest = groups != groups[row]
        weights = np.linalg.solve((covariance + np.diag(noise))[rest][:, rest], covariance[rest, row])
        assert means[row] == pytest.approx(weights @ targets[rest])
        assert variances[row] == pytest.approx(1 - weights @ covariance[rest, row], abs=1e-6)

    hidden = groups % 3 == 0
    means, _ = regression.left_out(groups, np.flatnonzero(hidden))
    for row in range(0, 160, 13):
        rest = (groups != groups[row]) & (hidden[row] | ~hidden)
        weights = np.linalg.solve((covariance + np.diag(noise))[rest][:, rest], covariance[rest, row])
        assert means[row] == pytest.approx(weights @ targets[rest])


@pytest.mark.parametrize("width", [4, 200], ids=["mixed", "stretched"])
def test_the_gradient_of_the_search_matches_its_differences(width):
    rng = np.random.default_rng(1)
    events = batch(rng.normal(size=(30, width)), texts=sentences(rng, 30))
    metric = Metric.of(FeatureSpace.fit(events, EncoderNames()), None)
    data = training_set(events, rng.integers(3, size=30), Timeline(rate=1 / 50))
    search = MetricSearch(metric, data, [np.arange(18), np.arange(10, 30)])
    start = metric.as_vector() + rng.normal(scale=0.5, size=len(metric.as_vector()))
    gradient = search.loss(start)[1]
    for step in 1e-5 * np.eye(len(start))[[0, 1, 2, 3, 5, -2, -1]]:
        difference = (search.loss(start + step)[0] - search.loss(start - step)[0]) / 2
        assert difference == pytest.approx(gradient @ step, rel=1e-3, abs=1e-9)


def test_units_and_offsets_do_not_change_the_columns():
    numbers = np.random.default_rng(2).normal(size=(200, 3))
    plain, odd = batch(numbers), batch(numbers * [1e-12, 1e20, 60] + [0, 0, 1.7e9])
    assert Columns.fit(odd).encode(odd) == pytest.approx(Columns.fit(plain).encode(plain), abs=1e-5)


def test_one_wild_value_does_not_squash_the_others():
    numbers = np.random.default_rng(3).normal(size=(500, 2))
    numbers[0, 0] = 1e30
    spreads = Columns.fit(batch(numbers)).encode(batch(numbers))[1:].std(axis=0)
    assert spreads[0] == pytest.approx(spreads[1], rel=0.3)


def test_constants_and_ids_get_no_column():
    categories = {"order": [f"#{row}" for row in range(40)], "shop": ["n", "s"] * 20, "app": ["v1"] * 40}
    events = batch(np.c_[np.ones(40), np.full(40, np.nan), np.arange(40.0)], categories=categories)
    assert Columns.fit(events).keys == [("f2", None), ("shop", "n"), ("shop", "s")]


def test_text_distances_are_those_of_whole_tfidf_vectors():
    texts = sentences(np.random.default_rng(4), 40)
    counts = term_counts(tuple(texts), GRAM_CHARACTERS)
    terms = np.unique(counts.indices)
    counts = counts[:, terms].toarray()
    rarity = np.sqrt(1 + np.log(41 / (1 + (counts > 0).sum(axis=0))))
    whole = np.where(counts > 0, 1 + np.log(counts.clip(1)), 0) * rarity
    for half in (terms < WIDTH, terms >= WIDTH):
        whole[:, half] /= np.sqrt(2) * np.linalg.norm(whole[:, half], axis=1, keepdims=True)
    events = batch(np.empty((40, 0)), texts=texts)
    vectors = Points.of(*TextEncoder.fit(events, EncoderNames()).encode_in_parts(events))
    assert vectors.rare.nnz
    assert vectors.distances(vectors) == pytest.approx(2 - 2 * whole @ whole.T, abs=1e-5)
