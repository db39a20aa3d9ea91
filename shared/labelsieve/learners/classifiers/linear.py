"""A linear support vector machine (SVM), for sparse features: text, and categories with many values."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from zlib import crc32

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features import EncoderNames
from labelsieve.features.categories import FEW_VALUES
from labelsieve.features.columns import Columns
from labelsieve.features.texts import GRAM_CHARACTERS, TextEncoder
from labelsieve.learners.classifiers.base import FOLDS, Classifier, FittedClassifier, TrainingSet

VALUE_COLUMNS = 1 << 20
MAX_COEFFICIENTS = 5_000_000
"""The bound on the model's size. Above it, the columns that the fewest rows use are dropped."""
NOISE_PENALTY = 8.0
"""Sets the SVM's C, which is 1 for true labels and falls to about 0.3 where 30% are wrong."""
LOGITS_PER_MARGIN = 4.0
PASSES = 20
"""The most passes over the rows. The predictions settle long before the solver converges."""


@dataclass(frozen=True, eq=False)
class LinearPredictor(FittedClassifier):
    columns: Columns
    encoder: TextEncoder | None
    fields: tuple[str, ...]
    kept: Ints
    coefficients: Floats
    """A row for each kept column, and a last one for the offsets."""

    def matrix(self, events: Batch) -> sparse.csr_matrix:
        """Encode events as the numbers, a hashed column for each category's value, and the text's tf-idf."""
        words = [self.encoder.tfidf(events.texts or [""] * len(events))] if self.encoder else []
        if words and not self.fields and not self.columns.keys:
            return words[0]
        cells = [
            (row, crc32(f"{field}={value}".encode(errors="replace")) % VALUE_COLUMNS)
            for field in self.fields
            for row, value in enumerate(events.categories.get(field, ()))
            if value
        ]
        rows, columns = np.array(cells, dtype=np.int32).reshape(-1, 2).T
        ones = np.full(len(rows), 1 / np.sqrt(max(len(self.fields), 4)), dtype=np.float32)
        blocks = [
            sparse.csr_matrix(self.columns.numbers.encode(events)),
            sparse.csr_matrix(
                (ones, (rows, columns)), shape=(len(events), VALUE_COLUMNS if self.fields else 0)
            ),
            *words,
        ]
        return sparse.hstack(blocks, format="csr")

    def logits(self, events: Batch) -> Floats:
        matrix = self.matrix(events)
        # Selecting the kept columns would pass over a million others, however few the events are.
        places = self._places.take(matrix.indices, mode="clip")
        cells = matrix.data * (places < len(self.kept)), places, matrix.indptr
        logits: Floats = sparse.csr_matrix(cells, (len(events), len(self.coefficients))) @ self.coefficients
        logits += self.coefficients[-1]
        return logits

    @cached_property
    def _places(self) -> Ints:
        """Each column's row of `coefficients`, or the last row if the column was not kept."""
        places = np.full(self.kept.max(initial=0) + 2, len(self.kept), dtype=np.int32)
        places[self.kept] = np.arange(len(self.kept))
        return places

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        columns, column_arrays = self.columns.dump()
        text, text_arrays = self.encoder.dump() if self.encoder else (None, {})
        arrays = {"kept": self.kept, "coefficients": self.coefficients, **column_arrays, **text_arrays}
        return {"columns": columns, "text": text, "fields": self.fields}, arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        encoder = TextEncoder.load(settings["text"], arrays) if settings["text"] else None
        columns, fields = Columns.load(settings["columns"], arrays), tuple(settings["fields"])
        return cls(columns, encoder, fields, arrays["kept"], arrays["coefficients"])


class Linear(Classifier):
    predictor_type = LinearPredictor
    resumable = True

    def suits(self, data: TrainingSet) -> bool:
        wide = any(len(set(values)) > FEW_VALUES for values in data.events.categories.values())
        return (wide or data.events.texts is not None) and len(data) >= FOLDS * data.classes

    def fit(self, data: TrainingSet) -> None:
        blank, matrix = features(data)
        weights, folds = data.weights(), data.folds()
        self.predictor = replace(blank, coefficients=train(matrix, data, weights))
        self.logits = np.empty((len(data), data.classes), dtype=np.float32)
        for fold in range(FOLDS):
            coefficients = train(matrix, data, weights * (folds != fold))
            self.logits[folds == fold] = matrix[folds == fold] @ coefficients[:-1] + coefficients[-1]


def features(
    data: TrainingSet, least_uses: int = 1, grams: int = GRAM_CHARACTERS
) -> tuple[LinearPredictor, sparse.csr_matrix]:
    """Fit the encoding. Returns a predictor with no coefficients yet, and the encoded training rows."""
    typical = data.typical()
    encoder = None if typical.texts is None else TextEncoder.fit(typical, EncoderNames(), grams)
    fields = tuple(sorted(data.events.categories))
    blank = LinearPredictor(Columns.fit(typical), encoder, fields, np.empty(0, np.intp), np.empty(0))
    matrix = blank.matrix(data.events)
    uses = matrix.getnnz(axis=0)
    used = np.flatnonzero(uses >= least_uses)
    kept = np.sort(used[np.argsort(-uses[used], kind="stable")[: MAX_COEFFICIENTS // data.classes]])
    return replace(blank, kept=kept), matrix[:, kept]


def train(matrix: sparse.csr_matrix, data: TrainingSet, weights: Floats) -> Floats:
    """Fit the SVM, and return its coefficients in the layout of `LinearPredictor.coefficients`."""
    from sklearn.svm import LinearSVC  # Slow to import, and scorers do not need it.

    rows = np.flatnonzero(weights > 1e-3)
    present = np.unique(data.labels[rows])
    coefficients = np.zeros((matrix.shape[1] + 1, data.classes), dtype=np.float32)
    coefficients[-1] = -2
    coefficients[-1, present] = 1
    if len(present) > 1 and matrix.shape[1]:
        cost = 1 / (1 + NOISE_PENALTY * data.noise.mean())
        machine = LinearSVC(C=cost, dual=True, tol=0.1, max_iter=PASSES, random_state=0)
        # It warns that it has not converged, and that there are few rows for each class. Both are expected.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            machine.fit(matrix[rows], data.labels[rows], weights[rows])
        found = np.vstack([machine.coef_.T, machine.intercept_])
        coefficients[:, present] = np.hstack([-found, found]) if len(present) == 2 else found
    return LOGITS_PER_MARGIN * coefficients
