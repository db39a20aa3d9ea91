"""Small operations on tables with a row for each event and a column for each class."""

import numpy as np

from labelsieve.core.batch import Floats

LOWEST_LOGIT = -60.0
"""Logits are cut here, because smaller probabilities are slow to compute with in single precision."""
TINY = 1e-30


def softmax(logits: Floats) -> Floats:
    # With a row for each class, numpy reduces along the long axis, which is several times faster.
    by_class = np.array(logits.T, order="C")
    by_class -= by_class.max(axis=0)
    np.exp(np.maximum(by_class, LOWEST_LOGIT, out=by_class), out=by_class)
    by_class /= by_class.sum(axis=0)
    return by_class.T


def normalised(table: Floats) -> Floats:
    """Scale each row to sum to 1. A row of zeros stays as it is."""
    shares: Floats = table / (table @ np.ones(table.shape[1], dtype=table.dtype) + TINY)[:, None]
    return shares


def runner_up_ratio(probabilities: Floats) -> Floats:
    """The second class's probability over the first's: 1 for a tie, and near 0 when the model is sure."""
    by_class = probabilities.T.copy()
    first = by_class.max(axis=0)
    by_class[probabilities.argmax(axis=1), np.arange(len(probabilities))] = 0
    ratios: Floats = by_class.max(axis=0) / first
    return ratios


def top_margins(logits: Floats) -> Floats:
    """How far each row's highest logit is above the next."""
    by_class = logits.T.copy()
    best, every = logits.argmax(axis=1), np.arange(len(logits))
    by_class[best, every] = -np.inf
    leads: Floats = logits[every, best] - by_class.max(axis=0)
    return leads


def gini_impurity(chances: Floats) -> Floats:
    """For each row, the probability that two labels drawn by these probabilities differ."""
    variances: Floats = 1 - np.einsum("ij,ij->i", chances, chances, dtype=float)
    return variances.clip(1e-9)
