"""Decision trees as plain arrays, for the forest and for boosting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features.columns import Columns
from labelsieve.learners.classifiers.base import FittedClassifier, TrainingSet

MIN_ROWS = 500
"""With fewer labels, trees are no better than the Gaussian process, and are slower to score."""
WALKS_AT_ONCE = 1 << 15
"""How many pairs of an event and a tree are scored together: few enough for the processor's cache."""
LEVELS_AT_ONCE = 4
PRIOR_ROWS = 10
"""The weight, in rows, of the prior that a category's value has the overall mix of classes."""
NODE = np.dtype(
    [("column", "i4"), ("threshold", "f4"), ("children", "i4", 2), ("label", "i2"), ("value", "f4")]
)
"""One node of a tree. A leaf has itself as both children, and adds `value` to the score of class `label`."""


@dataclass(frozen=True, slots=True)
class TreeFeatures:
    """Encodes events with one column for each field. A category becomes the rank of its value."""

    columns: Columns
    ranks: Floats

    @classmethod
    def fit(cls, data: TrainingSet) -> Self:
        """Rank a category's values by the first principal component of their classes (Coppersmith, 1999)."""
        columns = Columns.fit(data.typical())
        ranks = np.zeros(len(columns.categories.values) + 1, dtype=np.float32)
        overall = np.bincount(data.labels, minlength=data.classes) / len(data)
        for codes in columns.categories.codes(data.events).T:
            values, places = np.unique(codes, return_inverse=True)
            counts = np.zeros((len(values), data.classes))
            np.add.at(counts, (places, data.labels), 1)
            totals = counts.sum(axis=1, keepdims=True)
            deviations = (counts - totals * overall) / (totals + PRIOR_ROWS)
            along = deviations @ np.linalg.svd(deviations * np.sqrt(totals), full_matrices=False)[2][0]
            ranks[values] = along.argsort().argsort() - np.count_nonzero(along < 0)
        ranks[-1] = -0.5
        return cls(columns, ranks)

    def encode(self, events: Batch) -> Floats:
        # The last column keeps a table with no fields from being empty.
        parts = (
            self.columns.numbers.encode(events),
            self.ranks[self.columns.categories.codes(events)],
            np.zeros((len(events), 1)),
        )
        return np.hstack(parts, dtype=np.float32)


def suits_trees(data: TrainingSet) -> bool:
    return len(data) >= MIN_ROWS and bool(data.events.names or data.events.categories)


def tree(
    columns: Ints, thresholds: Floats, left: Ints, right: Ints, labels: Ints | int, values: Floats | float
) -> Any:
    """Pack one tree as an array of `NODE`, root first. A node is a leaf if its `left` is not above 0."""
    nodes, leaves = np.zeros(len(left), NODE), left <= 0
    nodes["column"], nodes["label"], nodes["value"] = np.where(leaves, 0, columns), labels, values
    # Thresholds are rounded down, so that single precision splits the rows as double precision did.
    rounded = thresholds.astype(np.float32)
    nodes["threshold"] = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
    nodes["children"] = np.where(leaves, np.arange(len(left)), [left, right]).T
    return nodes


@dataclass(frozen=True, eq=False)
class Trees(FittedClassifier):
    """An ensemble of decision trees, whose leaves' values add up to the logits."""

    table: TreeFeatures
    nodes: Arrays
    """The fields of `NODE` for all the trees, their `roots`, and each class's `offsets`."""

    @classmethod
    def of(cls, table: TreeFeatures, trees: Sequence[Any], offsets: Floats) -> Self:
        sizes = np.array([len(each) for each in trees], dtype=np.int32)
        joined, roots = np.concatenate([np.zeros(0, NODE), *trees]), np.cumsum(sizes) - sizes
        joined["children"] += np.repeat(roots, sizes)[:, None]
        nodes = {name: joined[name].ravel().copy() for name in NODE.names or ()}
        return cls(table, {**nodes, "roots": roots, "offsets": offsets.astype(np.float32)})

    def logits(self, events: Batch) -> Floats:
        return self.sums(self.table.encode(events))

    def sums(self, rows: Floats) -> Floats:
        """Add up the leaves that each row reaches.

        All rows descend many trees at once, a few levels at a time.
        """
        column, threshold, children = (self.nodes[name] for name in ("column", "threshold", "children"))
        roots, classes, cells = self.nodes["roots"], len(self.nodes["offsets"]), rows.ravel()
        sums = np.zeros(len(rows) * classes)
        step = WALKS_AT_ONCE // max(len(rows), 1) + 1
        for first in range(0, len(roots), step):
            some = roots[first : first + step]
            at, starts = np.repeat(some, len(rows)), np.tile(np.arange(len(rows)) * rows.shape[1], len(some))
            leaves, owners = [at[:0]], [at[:0]]
            while len(at):
                for _ in range(LEVELS_AT_ONCE):
                    right = cells.take(starts + column.take(at)) > threshold.take(at)
                    at = children.take(2 * at + right).astype(np.intp)
                arrived = children.take(2 * at) == at
                done, going = np.flatnonzero(arrived), np.flatnonzero(~arrived)
                leaves.append(at.take(done))
                owners.append(starts.take(done))
                at, starts = at.take(going), starts.take(going)
            at = np.concatenate(leaves)
            places = np.concatenate(owners) // rows.shape[1] * classes + self.nodes["label"].take(at)
            sums += np.bincount(places, self.nodes["value"].take(at), len(sums))
        total: Floats = sums.reshape(-1, classes).astype(np.float32) + self.nodes["offsets"]
        return total

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.table.columns.dump()
        return settings, {**arrays, **self.nodes, "ranks": self.table.ranks}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(TreeFeatures(Columns.load(settings, arrays), arrays["ranks"]), arrays)
