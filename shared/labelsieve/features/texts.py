"""Texts as vectors of length 1: hashed tf-idf, or a sentence model's embeddings."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features import TFIDF, EncoderNames
from labelsieve.features.embeddings import SentenceEncoder, open_sentence_model, sentence_encoder
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.hashing import TERMS, WIDTH, hashed_counts
from labelsieve.features.model_files import DIGEST, Files
from labelsieve.features.pretrained import check_carried, from_files
from labelsieve.features.sentence_models import FORMAT_2, PLAIN

GRAM_CHARACTERS = 300
"""N-grams are taken from only this many characters. They help short texts, and slow down long ones."""
COMMON_TERMS = 512
"""How many of the commonest terms are held densely, as they cause most of a sparse product's work."""


# Several parts of a model read the same batch in turn. None may change its counts.
term_counts = lru_cache(maxsize=2)(hashed_counts)


class TextEncoder(VectorEncoder):
    """Encodes texts with the named sentence model, or as tf-idf with the frequencies that `fit` counts."""

    kind = "text"

    def __init__(
        self, name: str, terms: Ints, frequencies: Ints, documents: int, grams: int = GRAM_CHARACTERS
    ) -> None:
        self.name = name
        self._terms, self._frequencies, self._documents, self._grams = terms, frequencies, documents, grams
        self._rarity = np.full(TERMS, 1 + np.log(1 + documents), dtype=np.float32)
        self._rarity[terms] -= np.log1p(frequencies, dtype=np.float32)
        # The square root is taken, since the full idf gives too much weight to very rare terms.
        np.sqrt(self._rarity, out=self._rarity)
        common = terms[np.argsort(-frequencies, kind="stable")[:COMMON_TERMS]]
        self._dense_width = len(common)
        self._dense_column = np.full(TERMS, -1, dtype=np.int16)
        self._dense_column[common] = np.arange(len(common))

    @staticmethod
    def items(events: Batch) -> Sequence[str] | None:
        return events.texts

    @classmethod
    def pretrained(cls, names: EncoderNames) -> SentenceEncoder | None:
        return None if names.text == TFIDF else sentence_encoder(names.text)

    @classmethod
    def fit(cls, events: Batch, names: EncoderNames, grams: int = GRAM_CHARACTERS) -> Self:
        """N-grams come from the first `grams` characters of each text."""
        model = cls.pretrained(names)
        counted = () if model else tuple(events.texts or ())
        frequencies = np.bincount(term_counts(counted, grams).indices).astype(np.int32)
        terms = np.flatnonzero(frequencies).astype(np.int32)
        return cls(model.name if model else TFIDF, terms, frequencies[terms], len(counted), grams)

    @staticmethod
    def open_pretrained(name: str, files: Files) -> SentenceEncoder:
        return from_files(name, files, open_sentence_model)

    def model(self) -> SentenceEncoder | None:
        return self.pretrained(EncoderNames(text=self.name))

    def tfidf(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Rows of `TERMS` columns. An empty text is all zeros."""
        counts = term_counts(tuple(texts), self._grams)
        weights = (1 + np.log(counts.data)) * self._rarity.take(counts.indices)
        # The stems and the other terms each get half of the squared length.
        halves = 2 * np.repeat(np.arange(len(texts)), np.diff(counts.indptr)) + (counts.indices >= WIDTH)
        weights /= np.sqrt(2 * np.bincount(halves, weights**2))[halves]
        return sparse.csr_matrix((weights, counts.indices.copy(), counts.indptr.copy()), shape=counts.shape)

    def encode(self, events: Batch) -> Any:
        """Under tf-idf, the rows are a sparse matrix."""
        texts = events.texts or [""] * len(events)
        return model.encode(texts) if (model := self.model()) else self.tfidf(texts)

    def encode_in_parts(self, events: Batch) -> tuple[Floats, sparse.csr_matrix | None]:
        if self.name != TFIDF:
            return self.encode(events), None
        rare = self.encode(events)
        rows = np.repeat(np.arange(len(events), dtype=np.int32), np.diff(rare.indptr))
        columns = self._dense_column.take(rare.indices)
        common = np.flatnonzero(columns >= 0)
        dense = np.zeros((len(events), self._dense_width), dtype=np.float32)
        dense[rows[common], columns[common]] = rare.data[common]
        rare.data[common] = 0
        rare.eliminate_zeros()
        return dense, rare

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings = {
            "encoder": self.name,
            "documents": self._documents,
            "grams": self._grams,
            "reads_all": True,
        }
        return settings, {"terms": self._terms, "frequencies": self._frequencies}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        name = settings["encoder"]
        if name != TFIDF and not name.endswith(PLAIN) and not settings.get("reads_all"):
            name += FORMAT_2
        if name != TFIDF:
            check_carried(name)
        if DIGEST in name:
            # A folder may have changed. The model is then refused as it loads, and the trainer makes another.
            sentence_encoder(name)
        counts = arrays["terms"], arrays["frequencies"], settings["documents"]
        return cls(name, *counts, settings["grams"])
