"""Novelty in a text or an image: it is far from every class's centroid, and the model is unsure of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import entr

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.products import dense_product
from labelsieve.learners.classifiers.base import TrainingSet

FLAGGED = 0.03
"""The share of labelled texts above the limit. New texts score a little higher, and must stay under 5%."""
ENTROPY = 0.5
"""The weight of the prediction's entropy beside the distance, chosen on held-out training texts."""
FOLDS = 10
TERMS_PER_CLASS = 4000
"""A centroid keeps only this many of its heaviest terms, which bounds the model's size."""
MIN_SAMPLE, MAX_SAMPLE = 200, 1000

Predict = Callable[[Batch], Floats]


@dataclass(frozen=True, eq=False)
class ClassCentres:
    """Each class's centroid, and the `limit` of novelty above which a text or an image is unfamiliar."""

    encoder: VectorEncoder
    centres: sparse.csr_matrix
    """A column of length 1 for each class."""
    entropy_weight: float = 0.0
    limit: float = math.inf

    @classmethod
    def fit(
        cls,
        data: TrainingSet,
        expected: Floats,
        predict: Predict,
        encoder: VectorEncoder,
        unseen: Bools,
        flagged: float,
    ) -> Self:
        """`unseen` marks the rows that the encoder was not tuned on. The limit flags `flagged` of those."""
        items, vectors, folds = (
            encoder.items(data.events) or (),
            encoder.encode(data.events),
            data.folds(FOLDS),
        )
        sums = [
            _sums(vectors[folds == f], data.labels[folds == f], data.confidence[folds == f], data.classes)
            for f in range(FOLDS)
        ]
        total, nearness = sum(sums[1:], sums[0]), np.empty(len(data))
        for fold, own in enumerate(sums):
            nearness[folds == fold] = _nearness(vectors[folds == fold], _centres(total - own))
        entropy, nearness = entr(expected[unseen]).sum(axis=1), nearness[unseen]
        weight = float(ENTROPY * nearness.std() / max(entropy.std(), np.finfo(np.float32).eps))
        found = cls(encoder, _centres(total), weight)
        limit = _limit(weight * entropy - nearness, flagged)
        # Labelled texts are the hardest ones, so the unlabelled sample may allow a lower limit.
        known, others = {*items, b""}, encoder.items(data.unlabelled) or ()
        rows = [row for row, item in enumerate(others) if item not in known][-MAX_SAMPLE:]
        if len(rows) >= MIN_SAMPLE:
            sample = data.unlabelled.pick(rows)
            limit = min(limit, _limit(found.novelty(sample, predict(sample)), flagged))
        return replace(found, limit=limit)

    def novelty(self, events: Batch, probabilities: Floats) -> Floats:
        """Score each event: its prediction's weighted entropy, less its cosine to the nearest centroid."""
        nearness = _nearness(self.encoder.encode(events), self.centres)
        return np.asarray(self.entropy_weight * entr(probabilities).sum(axis=1) - nearness)

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        (encoder, arrays), centres = self.encoder.dump(), self.centres
        settings = {
            "encoder": encoder,
            "shape": centres.shape,
            "weight": self.entropy_weight,
            "limit": self.limit,
        }
        return settings, {
            **arrays,
            "values": centres.data,
            "classes": centres.indices,
            "starts": centres.indptr,
        }

    @classmethod
    def load(cls, kind: type[VectorEncoder], settings: dict[str, Any], arrays: Arrays) -> Self:
        centres = sparse.csr_matrix(
            (arrays["values"], arrays["classes"], arrays["starts"]), tuple(settings["shape"])
        )
        centres.check_format()
        return cls(kind.load(settings["encoder"], arrays), centres, settings["weight"], settings["limit"])


def _sums(vectors: Any, labels: Ints, weights: Floats, classes: int) -> sparse.csr_matrix:
    members = sparse.csr_matrix(
        (weights, (labels, np.arange(len(labels)))), (classes, len(labels)), np.float32
    )
    return sparse.csr_matrix(members @ vectors)


def _centres(sums: sparse.csr_matrix) -> sparse.csr_matrix:
    sums = sums.copy()
    for start, stop in zip(sums.indptr, sums.indptr[1:], strict=False):
        row = sums.data[start:stop]
        if len(row) > TERMS_PER_CLASS:
            row[np.argpartition(np.abs(row), -TERMS_PER_CLASS)[:-TERMS_PER_CLASS]] = 0
        # A class with no row has only rounding errors left, which must not be scaled up.
        row /= max(float(np.linalg.norm(row)), 0.01)
    sums.eliminate_zeros()
    return sums.T.tocsr()


def _nearness(vectors: Any, centres: sparse.csr_matrix) -> Floats:
    """The cosine to the nearest centre."""
    cosines = dense_product(vectors, centres) if sparse.issparse(vectors) else vectors @ centres.toarray()
    return np.asarray(cosines.max(axis=1))


def _limit(novelty: Floats, flagged: float) -> float:
    """The quantile that flags this share of the scores, raised by a standard error to be cautious."""
    above = flagged * len(novelty)
    return float(np.sort(novelty)[-max(1, int(above - math.sqrt(above)))])
