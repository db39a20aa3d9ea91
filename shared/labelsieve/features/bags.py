"""Texts as bags of hashed words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from labelsieve.core.batch import Floats, Ints
from labelsieve.features.words import JoinedTexts, joined_texts

# Wide enough that words do not collide, and narrow enough to share an int64 with a text's number.
WORD_BITS = 46


@dataclass(frozen=True, slots=True)
class Tokenisation:
    """The options for splitting a text into words."""

    fold_case: bool = True
    punctuation: bool = False


@dataclass(frozen=True, slots=True)
class Bags:
    """The distinct words of several texts and their counts, laid out as in a CSR matrix."""

    words: Ints
    counts: Ints
    starts: Ints

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts)


def _joined(words: list[Ints], counts: list[Ints], sizes: Sequence[int] | Ints) -> Bags:
    nothing = np.empty(0, dtype=np.int64)
    starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return Bags(np.concatenate([nothing, *words]), np.concatenate([nothing, *counts]), starts)


def _word_ids(joined: JoinedTexts, starts: Ints, stops: Ints) -> NDArray[np.int64]:
    return (joined.hashes(starts, stops) >> np.uint64(64 - WORD_BITS)).astype(np.int64)


def read(texts: Sequence[str], tokenisation: Tokenisation) -> Bags:
    """Split the texts into words, and count each text's words by their hashes."""
    words: list[Ints] = []
    counts: list[Ints] = []
    sizes: list[int] = []
    for joined in joined_texts(texts, fold_case=tokenisation.fold_case):
        starts, stops = joined.words(punctuation=tokenisation.punctuation)
        owned = joined.owners()[starts].astype(np.int64) << WORD_BITS | _word_ids(joined, starts, stops)
        cells, repeats = np.unique(owned, return_counts=True)
        words.append(cells & ((1 << WORD_BITS) - 1))
        counts.append(repeats)
        sizes += np.bincount(cells >> WORD_BITS, minlength=joined.size).tolist()
    return _joined(words, counts, sizes)


class Document:
    """A text with its word counts, which are kept until the tokenisation changes."""

    __slots__ = ("counts", "text", "tokenisation", "words")
    words: Ints
    counts: Ints

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokenisation: Tokenisation | None = None


def bags_of(documents: Sequence[Document], tokenisation: Tokenisation) -> Bags:
    """The documents' bags of words. Only those not yet counted with this tokenisation are read."""
    unread = [each for each in documents if each.tokenisation != tokenisation]
    fresh = read([document.text for document in unread], tokenisation)
    for document, (start, stop) in zip(unread, pairwise(fresh.starts.tolist()), strict=True):
        # Copies, so that one surviving document does not keep a whole batch alive.
        document.words = fresh.words[start:stop].copy()
        document.counts = fresh.counts[start:stop].astype(np.int32)
        document.tokenisation = tokenisation
    words = [document.words for document in documents]
    return _joined(words, [document.counts for document in documents], list(map(len, words)))


def row_sums(values: Floats, starts: Ints) -> Floats:
    """The sum of each row's entries, for values laid out as in a CSR matrix."""
    filled = np.flatnonzero(np.diff(starts))
    sums = np.zeros(len(starts) - 1, dtype=values.dtype)
    sums[filled] = np.add.reduceat(values, starts[filled])
    return sums
