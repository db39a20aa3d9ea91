"""Summaries of each class's texts or images, against which a new one is matched."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features.bags import row_sums
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.products import dense_product
from labelsieve.learners.classifiers.base import TrainingSet

FOLDS = 10
TERMS_PER_CLASS = 4000
"""A class's vocabulary keeps only this many of its heaviest terms, which bounds the model's size."""
ROUNDING = 1e-4


@dataclass(frozen=True, eq=False)
class ClassProfiles(ABC):
    """A matrix with one column that sums up each class, and the weight of an event's match to it."""

    encoder: VectorEncoder
    columns: sparse.csr_matrix
    weight: float = 1.0

    @classmethod
    def fit(cls, data: TrainingSet, expected: Floats, encoder: VectorEncoder) -> tuple[Self, Floats]:
        """Returns the profiles, and each labelled event's match to those of the other folds."""
        vectors, folds = encoder.encode(data.events), data.folds(FOLDS)
        sums = [
            _sums(vectors[folds == f], data.labels[folds == f], data.confidence[folds == f], data.classes)
            for f in range(FOLDS)
        ]
        total, matches = sum(sums[1:], sums[0]), np.empty(len(data))
        for fold, own in enumerate(sums):
            rows = folds == fold
            matches[rows] = cls(encoder, cls._columns(total - own))._match(vectors[rows], expected[rows])
        return cls(encoder, cls._columns(total)), matches

    def match(self, events: Batch, probabilities: Floats) -> Floats:
        return self.weight * self._match(self.encoder.encode(events), probabilities)

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        (encoder, arrays), columns = self.encoder.dump(), self.columns
        settings = {"encoder": encoder, "shape": columns.shape, "scale": self.weight}
        return settings, {
            **arrays,
            "values": columns.data,
            "classes": columns.indices,
            "starts": columns.indptr,
        }

    @classmethod
    def load(cls, kind: type[VectorEncoder], settings: dict[str, Any], arrays: Arrays) -> Self:
        parts = arrays["values"], arrays["classes"], arrays["starts"]
        columns = sparse.csr_matrix(parts, tuple(settings["shape"]))
        columns.check_format()
        return cls(kind.load(settings["encoder"], arrays), columns, settings.get("scale", 1.0))

    @staticmethod
    @abstractmethod
    def _columns(sums: sparse.csr_matrix) -> sparse.csr_matrix:
        """The profiles, from a row for each class that adds up its events' vectors."""

    @abstractmethod
    def _match(self, vectors: Any, probabilities: Floats) -> Floats: ...


class Vocabularies(ClassProfiles):
    """The terms that each class's texts have. A text's match is its share among its predicted class's."""

    def extended(self, events: Batch, labels: Ints) -> Self:
        """The vocabularies with these labelled texts' terms too."""
        added = _sums(self.encoder.encode(events), labels, np.ones(len(labels)), self.columns.shape[1])
        return replace(self, columns=self.columns.maximum(self._columns(added)))

    @staticmethod
    def _columns(sums: sparse.csr_matrix) -> sparse.csr_matrix:
        sums = sums.copy()
        for start, stop in pairwise(sums.indptr):
            if stop - start > TERMS_PER_CLASS:
                row = sums.data[start:stop]
                row[np.argpartition(row, -TERMS_PER_CLASS)[:-TERMS_PER_CLASS]] = 0
        # Taking a fold from the total leaves rounding errors where only that fold had a term.
        return (sums > ROUNDING).T.tocsr().astype(np.float32)

    def _match(self, vectors: Any, probabilities: Floats) -> Floats:
        firsts = probabilities.argmax(axis=1) * self.columns.shape[0]
        places = np.repeat(firsts, np.diff(vectors.indptr)) + vectors.indices
        known = self._bits.take(places >> 3) >> (places.astype(np.uint8) & 7) & 1
        return row_sums(vectors.data**2 * known, vectors.indptr)

    @cached_property
    def _bits(self) -> Ints:
        """A bit for each class and term, so that a text is looked up in its predicted class alone."""
        (terms, classes), (width, count) = self.columns.nonzero(), self.columns.shape
        places, bits = classes.astype(np.intp) * width + terms, np.zeros(width * count // 8 + 1, np.uint8)
        np.add.at(bits, places >> 3, 1 << (places.astype(np.uint8) & 7))
        return bits


class Centroids(ClassProfiles):
    """The mean direction of each class's vectors. An event's match is its cosine to the nearest."""

    @staticmethod
    def _columns(sums: sparse.csr_matrix) -> sparse.csr_matrix:
        rows = sums.toarray()
        # A class with no row has only rounding errors left, which must not be scaled up.
        return sparse.csr_matrix(rows.T / np.linalg.norm(rows, axis=1).clip(0.01))

    def _match(self, vectors: Any, probabilities: Floats) -> Floats:
        columns = self.columns
        cosines = dense_product(vectors, columns) if sparse.issparse(vectors) else vectors @ columns.toarray()
        return np.asarray(cosines.max(axis=1))


def _sums(vectors: Any, labels: Ints, weights: Floats, classes: int) -> sparse.csr_matrix:
    members = sparse.csr_matrix(
        (weights, (labels, np.arange(len(labels)))), (classes, len(labels)), np.float32
    )
    return sparse.csr_matrix(members @ vectors)
