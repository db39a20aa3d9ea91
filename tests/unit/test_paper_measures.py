"""The paper's formulas, on cases worked out here."""

import math

import numpy as np
import pytest

from labelsieve.learners.paper import measures
from labelsieve.learners.paper.measures import Disagreement


@pytest.mark.parametrize(("predicted", "given", "expected"), [(0.6, 0.3, 0.5), (0.5, 0.5, 0), (0.9, 0, 1)])
def test_d1_is_one_less_the_ratio_of_probabilities(predicted, given, expected):
    assert measures.d1(predicted, given) == pytest.approx(expected)


def test_each_feature_has_its_own_nearest_neighbours():
    members = np.array([[0.1, 0.9], [0.3, 0.5], [0.9, 0.5]])
    # Feature 0: the two nearest are 0.1 and 0.3 away. Feature 1: both are at distance zero.
    floor = measures.DISTANCE_FLOOR
    assert measures.pulls(np.array([0.0, 0.5]), members, 2) == pytest.approx([1 / (0.2 + floor), 1 / floor])


def test_a_class_with_fewer_members_than_k_uses_them_all():
    pull = measures.pulls(np.array([0.0]), np.array([[0.4]]), 3)
    assert pull == pytest.approx([1 / (0.4 + measures.DISTANCE_FLOOR)])


def test_d2_and_informativeness_of_a_worked_case():
    # The leads are +3, +5, -2 and 0, so q_p = 8 and q_g = 2.
    q = measures.evidence(np.array([4.0, 6, 1, 2]), np.array([1.0, 1, 3, 2]))
    assert q == (8, 2)
    assert measures.d2(*q) == (6 / 8 + 1) / 2
    assert measures.d2(2, 8) == (-6 / 8 + 1) / 2
    assert measures.informativeness(*q) == 4


def test_strong_and_weak_conflict_tie_on_d2_but_not_on_informativeness():
    assert measures.d2(9, 9) == measures.d2(1, 1) == measures.d2(0, 0) == 0.5
    assert (measures.informativeness(9, 9), measures.informativeness(1, 1)) == (9, 1)


def test_entropy_baseline():
    assert measures.certainty(np.array([1.0, 0, 0, 0])) == 1
    assert measures.certainty(np.full(4, 0.25)) == pytest.approx(0)
    assert measures.certainty(np.array([0.5, 0.5, 0, 0])) == pytest.approx(1 - math.log(2) / math.log(4))


@pytest.mark.parametrize(
    ("measure", "expected"),
    [("d1", 0.2), ("d2", 0.8), ("max", 0.8), ("min", 0.2), ("mean", 0.5), ("entropy", 0.3)],
)
def test_the_measures_combine(measure, expected):
    assert Disagreement("a", d1=0.2, d2=0.8, entropy=0.3, informativeness=1).score(measure) == expected
