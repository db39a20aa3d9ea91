"""A forest of extremely randomised trees (Geurts et al., 2006)."""

import numpy as np

from labelsieve.core.batch import Batch, Floats
from labelsieve.learners.classifiers.base import Classifier, TrainingSet
from labelsieve.learners.classifiers.trees import TreeFeatures, Trees, suits_trees, tree

TREES, FOLDS = 100, 5
"""Each tree leaves out one fold, and gives that fold's out-of-sample votes.

It draws the other rows with their weights as probabilities, since a tree with pure leaves would ignore
weights.
"""
COLUMNS_TRIED = 0.5
MAX_LEAVES = 20_000
FLOOR = 0.02
"""Added to each class's share of the votes, so that a class with no vote keeps some probability."""


class ForestPredictor(Trees):
    def logits(self, events: Batch) -> Floats:
        logits: Floats = np.log(super().logits(events) + np.float32(FLOOR))
        return logits


class Forest(Classifier):
    predictor_type = ForestPredictor
    resumable = True

    def suits(self, data: TrainingSet) -> bool:
        return suits_trees(data)

    def fit(self, data: TrainingSet) -> None:
        from sklearn.tree import ExtraTreeClassifier  # Slow to import, and scorers do not need it.

        table, chances, folds = TreeFeatures.fit(data), data.weights(), data.folds(FOLDS)
        rows, trees = table.encode(data.events), []
        votes = np.zeros((len(data), data.classes), dtype=np.float32)
        tried = max(2, min(round(COLUMNS_TRIED * rows.shape[1]), round(2 * np.sqrt(rows.shape[1]))))
        for number, seed in enumerate(data.rng.integers(1 << 31, size=TREES)):
            held = folds == number % FOLDS
            seen = ~held & (data.rng.random(len(data)) < chances)
            seen[chances.argmax()] |= not seen.any()
            grown = ExtraTreeClassifier(max_features=tried, max_leaf_nodes=MAX_LEAVES, random_state=seed)
            nodes = grown.fit(rows[seen], data.labels[seen]).tree_
            labels = grown.classes_[nodes.value[:, 0].argmax(axis=1)]
            votes[held, labels[nodes.apply(rows[held])]] += FOLDS / TREES
            shape = nodes.feature, nodes.threshold, nodes.children_left, nodes.children_right
            trees.append(tree(*shape, labels, 1 / TREES))
        self.predictor = ForestPredictor.of(table, trees, np.zeros(data.classes))
        self.logits = np.log(votes + np.float32(FLOOR))
