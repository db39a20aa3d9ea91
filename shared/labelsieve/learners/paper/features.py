"""Events as plain vectors, for classifiers that know nothing of names, gaps, categories or text."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from labelsieve.core.batch import Batch
from labelsieve.core.errors import TaskError

Matrix = Any
"""A dense array, or a sparse one where there is text."""

MAX_CATEGORIES = 100


class Vectoriser:
    """Numbers scaled by their range, categories one-hot, and text as a tf-idf bag of words."""

    def __init__(self, events: Batch) -> None:
        if events.images is not None:
            raise TaskError("learner.name: 'paper' reads no images; use the learner 'sieve'")
        seen = np.count_nonzero(~np.isnan(events.numbers), axis=0)
        self._names = tuple(sorted(name for name, known in zip(events.names, seen, strict=True) if known))
        numbers = events.columns(self._names)
        self._low = np.nanmin(numbers, axis=0)
        self._mean = np.nanmean(numbers, axis=0)
        span = np.nanmax(numbers, axis=0) - self._low
        # A feature that has never varied says nothing yet.
        self._span = np.where(span > 0, span, np.inf)
        self._categorical = sorted(events.categories)
        self._one_hot = OneHotEncoder(
            handle_unknown="ignore", max_categories=MAX_CATEGORIES, sparse_output=False
        )
        if self._categorical:
            self._one_hot.fit(self._categories(events))
        self._words = TfidfVectorizer(sublinear_tf=True)
        self._has_words = any(map(self._words.build_analyzer(), events.texts or ()))
        if self._has_words:
            self._words.fit(events.texts)

    def transform(self, events: Batch) -> Matrix:
        numbers = events.columns(self._names)
        blocks = [(np.where(np.isnan(numbers), self._mean, numbers) - self._low) / self._span]
        if self._categorical:
            blocks.append(self._one_hot.transform(self._categories(events)))
        if self._has_words:
            return sparse.hstack(
                [*blocks, self._words.transform(events.texts or [""] * len(events))], format="csr"
            )
        dense = np.hstack(blocks)
        return dense if dense.shape[1] else np.zeros((len(events), 1))

    def _categories(self, events: Batch) -> list[list[str]]:
        columns = [events.categories.get(name, [None] * len(events)) for name in self._categorical]
        return [[value or "" for value in row] for row in zip(*columns, strict=True)]
