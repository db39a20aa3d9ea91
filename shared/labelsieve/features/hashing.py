"""Text as hashed counts of words, character n-grams and stems. It needs no vocabulary and no download."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Ints
from labelsieve.features.words import SPACE, JoinedTexts, joined_texts

BITS = 18
WIDTH = 1 << BITS
"""The number of columns for words and n-grams. The columns for stems follow them."""
GRAM_LENGTHS = (3, 4)
STEM_LETTERS, STEM_BITS = 4, 16
"""A stem is a word's first letters. Stems count each word once, whereas n-grams favour long words."""
TERMS = WIDTH + (1 << STEM_BITS)


def hashed_counts(texts: Sequence[str], gram_characters: float = math.inf) -> sparse.csr_matrix:
    """One float32 row of `TERMS` columns for each text, whatever its case and whatever else is in the batch.

    N-grams come from only the first `gram_characters` of a text.

    >>> hashed_counts(["Card lost", "", "カードをなくした"]).getnnz(axis=1) > 0
    array([ True, False,  True])
    """
    blocks = [_counts(joined, gram_characters) for joined in joined_texts(texts)]
    if not blocks:
        return sparse.csr_matrix((0, TERMS), dtype=np.float32)
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


def _counts(joined: JoinedTexts, gram_characters: float) -> sparse.csr_matrix:
    owners = joined.owners()
    starts, stops = joined.words(punctuation=False)
    stems = joined.hashes(starts, np.minimum(stops, starts + STEM_LETTERS)) & np.uint64(TERMS - WIDTH - 1)
    # Inverted, so that a short word is not mistaken for the n-gram with the same letters.
    hashes, places = [~joined.hashes(starts, stops)], [starts, starts]
    for length in GRAM_LENGTHS if gram_characters else ():
        starts = _gram_starts(joined, owners, length)
        if np.diff(joined.bounds).max() > gram_characters:
            starts = starts[starts - joined.bounds[owners[starts]] <= gram_characters]
        hashes.append(joined.hashes(starts, starts + length))
        places.append(starts)
    # Narrow numbers sort twice as fast.
    kind = np.int32 if (joined.size + 1) * TERMS < 2**31 else np.int64
    columns = [WIDTH + stems, *(each >> np.uint64(64 - BITS) for each in hashes)]
    cells = owners[np.concatenate(places)].astype(kind) * TERMS
    cells += np.concatenate(columns, dtype=kind, casting="unsafe")
    cells, counts = np.unique(cells, return_counts=True)
    row_starts = np.searchsorted(cells, np.arange(joined.size + 1, dtype=kind) * TERMS)
    return sparse.csr_matrix(
        (counts.astype(np.float32), cells % TERMS, row_starts), shape=(joined.size, TERMS)
    )


def _gram_starts(joined: JoinedTexts, owners: Ints, length: int) -> Ints:
    """Where the n-grams of this length start. One may span a single space, but never two texts."""
    spaces = joined.kinds == SPACE
    gaps = spaces[:-1] & spaces[1:]
    count = max(len(spaces) - length + 1, 0)
    usable = owners[:count] == owners[length - 2 :][:count]
    for offset in range(length - 1):
        usable &= ~gaps[offset : offset + count]
    return np.flatnonzero(usable)
