"""The nearest-centroid classifier on a pretrained encoder's vectors, refined by EM over unlabelled events.

With a few labels for each class, a class's mean is a steadier guide than its nearest members, and the
unlabelled events show where that mean lies.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features import TFIDF
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.space import FeatureSpace
from labelsieve.learners.classifiers.base import Classifier, FittedClassifier, TrainingSet, nested, under
from labelsieve.learners.probabilities import softmax

LOGITS_PER_COSINE = 8.0
"""The same scale as the Gaussian process, so that the two start with an equal say."""
EM_STEPS, EM_SHARPNESS = 2, 20.0
"""EM assigns events by a softmax of this multiple of their cosines, the usual one for sentence vectors."""
UNLABELLED = 2000
"""How many of the latest unlabelled events EM uses. Each has to be encoded."""
MAX_ROWS_PER_CLASS = 25
"""With more labels, one mean for each class is too coarse, and would hold back the learning of exceptions."""
SHORTEST = 0.1
"""A sum of vectors that is shorter than this stands for a class with no rows, and is not scaled up."""


@dataclass(frozen=True, eq=False)
class CentroidPredictor(FittedClassifier):
    space: FeatureSpace
    mean: Floats
    sums: Floats
    """For each class, the weighted sum of its events' vectors."""

    def vectors(self, events: Batch) -> Floats:
        """The events as centred vectors of length 1."""
        return _directions(self.space.transform(events).dense - self.mean)

    def logits(self, events: Batch) -> Floats:
        return LOGITS_PER_COSINE * self.vectors(events) @ _directions(self.sums).T

    def encoders(self) -> list[VectorEncoder]:
        return list(self.space.encoders.values())

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, space = self.space.dump()
        return settings, {**nested("space", space), "mean": self.mean, "sums": self.sums}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        return cls(FeatureSpace.load(settings, under("space", arrays)), arrays["mean"], arrays["sums"])


class NearestCentroid(Classifier):
    predictor_type = CentroidPredictor
    predictor: CentroidPredictor
    quick = True

    def suits(self, data: TrainingSet) -> bool:
        has_vectors = self.options.encoder != TFIDF and data.events.texts is not None
        return has_vectors and len(data) <= MAX_ROWS_PER_CLASS * data.classes

    def fit(self, data: TrainingSet) -> None:
        typical, unlabelled = data.typical(), data.unlabelled.pick(range(len(data.unlabelled))[-UNLABELLED:])
        space = FeatureSpace.fit(typical, self.options.encoders)
        self.predictor = CentroidPredictor(space, space.transform(typical).dense.mean(axis=0), np.empty(0))
        self._vectors = self.predictor.vectors(data.events)
        self._others = self.predictor.vectors(unlabelled) if len(unlabelled) else self._vectors[:0]
        self._other_texts = unlabelled.texts or []
        # An audit must not draw its neighbours into its own class, or it would vouch for itself.
        weights = data.weights()
        weights[data.audited] = 0
        known = sums = _summed(data.labels, weights, self._vectors, data.classes)
        for _ in range(EM_STEPS):
            self._shares = softmax(EM_SHARPNESS * self._others @ _directions(sums).T)
            self._shares *= np.bincount(data.labels, weights, data.classes) > 0
            sums = known + self._unlabelled_sums(data)
        self.update(data, np.arange(len(data)))

    def update(self, data: TrainingSet, changed: Ints) -> None:
        if (held := len(self._vectors)) < len(data):
            new = self.predictor.vectors(data.events.span(held, len(data)))
            self._vectors = np.concatenate([self._vectors, new])
        weights = data.weights()
        sums = _summed(data.labels, weights, self._vectors, data.classes) + self._unlabelled_sums(data)
        self.predictor = replace(self.predictor, sums=sums)
        self.logits = LOGITS_PER_COSINE * _left_out_cosines(data, weights, self._vectors, sums)

    def _unlabelled_sums(self, data: TrainingSet) -> Floats:
        """What the unlabelled events add to each class. One that has since been labelled adds nothing."""
        labelled = set(data.events.texts or ())
        is_unlabelled = np.array([text not in labelled for text in self._other_texts], dtype=np.float32)
        return np.asarray((self._shares * is_unlabelled[:, None]).T @ self._others, dtype=np.float32)


def _left_out_cosines(data: TrainingSet, weights: Floats, vectors: Floats, sums: Floats) -> Floats:
    """Each row's cosine to each class's sum, with the row and its copies taken out of the sums."""
    products = vectors @ sums.T
    lengths = np.tile(np.linalg.norm(sums, axis=1), (len(data), 1))
    # A part is what one group of copies adds to one class.
    parts, part_of = np.unique(data.groups * data.classes + data.labels, return_inverse=True)
    groups, classes = np.divmod(parts, data.classes)
    added = _summed(part_of, weights, vectors, len(parts))
    of_group = sparse.csr_matrix((np.ones(len(parts)), (groups, np.arange(len(parts)))))
    rows, own = of_group[data.groups].nonzero()
    products[rows, classes[own]] -= np.einsum("ij,ij->i", vectors[rows], added[own])
    lengths[rows, classes[own]] = np.linalg.norm(sums[classes] - added, axis=1)[own]
    return np.asarray(products / lengths.clip(SHORTEST))


def _summed(targets: Ints, weights: Floats, vectors: Floats, count: int) -> Floats:
    """The weighted sum of the vectors that go to each of `count` targets."""
    cells = weights.astype(np.float32), (targets, np.arange(len(targets)))
    return np.asarray(sparse.csr_matrix(cells, shape=(count, len(targets))) @ vectors)


def _directions(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(SHORTEST))
