"""Gradient-boosted trees, by scikit-learn's histogram method."""

from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from labelsieve.core.batch import Batch, Bools, Floats
from labelsieve.learners.classifiers.base import FOLDS, Classifier, TrainingSet
from labelsieve.learners.classifiers.leaf_masks import LeafMasks
from labelsieve.learners.classifiers.trees import TreeFeatures, Trees, suits_trees, tree

MAX_TREES = 600
"""The most trees in all. Each round of boosting grows one for each class."""
MAX_CLASSES = 12
"""With more classes, too few rounds are left to learn anything that the forest does not."""
MAX_ROUNDS = 300
LEARNING_RATE = 0.12
LEAVES = 20
"""At most 32, as `LeafMasks` has a bit for each."""
BINS = 255
"""The most values that scikit-learn tells apart in a column."""
ABSENT = -10.0
"""The logit of a class with no rows."""


class BoostedTrees(Trees):
    def logits(self, events: Batch) -> Floats:
        return self._masks.sums(self.table.encode(events))

    @cached_property
    def _masks(self) -> LeafMasks:
        return LeafMasks(self.nodes)


class Boosting(Classifier):
    predictor_type = BoostedTrees
    resumable = True

    def suits(self, data: TrainingSet) -> bool:
        return suits_trees(data) and data.classes <= MAX_CLASSES

    def fit(self, data: TrainingSet) -> None:
        self._table, folds = TreeFeatures.fit(data), data.folds()
        rows, rounds = self._table.encode(data.events), min(MAX_ROUNDS, MAX_TREES // data.classes)
        binned = _binned(rows)
        self.logits = np.empty((len(data), data.classes), dtype=np.float32)
        for fold in range(FOLDS):
            # The first fold also finds the number of rounds.
            trees, rounds = self._grow(binned, data, folds == fold, rounds, stop_early=not fold)
            self.logits[folds == fold] = LeafMasks(trees.nodes).sums(rows[folds == fold])
        self.predictor, _ = self._grow(binned, data, folds < 0, rounds, stop_early=False)

    def _grow(
        self, rows: Floats, data: TrainingSet, held: Bools, rounds: int, *, stop_early: bool
    ) -> tuple[BoostedTrees, int]:
        """Fit on the rows that are not `held` out. Returns the trees and the number of rounds used."""
        from sklearn.ensemble import HistGradientBoostingClassifier  # Slow to import.

        weights, offsets = data.weights(), np.full(data.classes, ABSENT)
        seen = ~held & (weights > 1e-3)
        present = np.unique(data.labels[seen])
        offsets[present] = 0
        if len(present) < 2:
            return BoostedTrees.of(self._table, [], offsets), rounds
        held = held & (weights > 1e-3) & np.isin(data.labels, present)
        stop_early &= bool(held.any())
        check = {"X_val": rows[held], "y_val": data.labels[held], "sample_weight_val": weights[held]}
        model = HistGradientBoostingClassifier(
            learning_rate=LEARNING_RATE,
            max_iter=rounds,
            max_leaf_nodes=LEAVES,
            min_samples_leaf=10,
            l2_regularization=1.0,
            early_stopping=stop_early,
            random_state=0,
        )
        with threadpool_limits(1, "openmp"):
            model.fit(rows[seen], data.labels[seen], weights[seen], **(check if stop_early else {}))
        # scikit-learn has no public way to read these trees. A test compares our sums with its own.
        scored = present[1:] if len(present) == 2 else present
        offsets[scored] = model._baseline_prediction.ravel()
        trees = [
            tree(n["feature_idx"], n["num_threshold"], n["left"], n["right"], label, n["value"])
            for grown in model._predictors
            for label, n in zip(scored, (each.nodes for each in grown), strict=True)
        ]
        return BoostedTrees.of(self._table, trees, offsets), model.n_iter_


def _binned(rows: Floats) -> Floats:
    """Round each column to at most `BINS` values: the means of bins that hold equal numbers of rows.

    scikit-learn would find each bin's edge by a weighted percentile of its own, and again for every fold,
    which takes several times as long as growing the trees.
    """
    binned = rows.copy()
    for column in binned.T:
        if len(np.unique(column)) > BINS:
            bins = np.quantile(column, np.arange(1, BINS) / BINS).searchsorted(column)
            column[:] = np.bincount(bins, column)[bins] / np.bincount(bins)[bins]
    return binned
