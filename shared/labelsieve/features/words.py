"""Finding and hashing the words of many texts at once, in any script."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from labelsieve.core.batch import Ints

Hashes = NDArray[np.uint64]

CHUNK_CHARACTERS = 1 << 16

SPACE, LETTER, UNSPACED, SYMBOL, PUNCTUATION = range(5)
# Scripts that put no spaces between words, or (Hangul) that join endings to them.
_UNSPACED_RANGES = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x9FFF),  # kana and Han
    (0xAC00, 0xD7AF),  # Hangul
    (0xF900, 0xFAFF),  # more Han
    (0x20000, 0x3FFFF),
)
_BASE = 0x9E3779B97F4A7C15
_MIXER = np.uint64(0xD6E8FEB86659FD93)
_BYTE_VALUES = 256
# Tags, and character references that have lost their "&", with the ending that follows one.
_MARKUP = re.compile(r"</?[A-Za-z][^<>]*>|(?:#\d+|\b(?:quot|amp|lt|gt|nbsp));(?:s\b)?")


@lru_cache(maxsize=1 << 15)
def _kind(code: int) -> int:
    category = unicodedata.category(chr(code))[0]
    if category in "LMN":
        return UNSPACED if any(low <= code <= high for low, high in _UNSPACED_RANGES) else LETTER
    return {"S": SYMBOL, "P": PUNCTUATION}.get(category, SPACE)


_BYTE_KINDS = bytes(map(_kind, range(_BYTE_VALUES)))


def _kinds(codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    # Translating bytes is several times faster than indexing. Wide characters are put right below.
    kinds = np.frombuffer(bytearray(codes.astype(np.uint8)).translate(_BYTE_KINDS), dtype=np.uint8)
    wide = np.flatnonzero(codes >= _BYTE_VALUES)
    if len(wide):
        distinct, which = np.unique(codes[wide], return_inverse=True)
        kinds[wide] = np.array([_kind(code) for code in distinct.tolist()], dtype=np.uint8)[which]
    # An apostrophe inside a word is part of it.
    marks = np.flatnonzero(codes == ord("'"))
    kinds[marks[(kinds[marks - 1] == LETTER) & (kinds[marks + 1] == LETTER)]] = LETTER
    return kinds


@lru_cache(maxsize=2)
def _powers(length: int) -> tuple[Hashes, Hashes]:
    """The first powers of the rolling hash's base and of its inverse, modulo 2**64."""
    up, down = (np.full(length, base, dtype=np.uint64).cumprod() for base in (_BASE, pow(_BASE, -1, 2**64)))
    return up, down


def _normal(text: str, fold_case: bool) -> str:
    text = unicodedata.normalize("NFKC", text).replace("’", "'")
    return text.casefold() if fold_case else text


class JoinedTexts:
    """Several texts joined by spaces, so that NumPy can work on all their characters at once."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.size = len(texts)
        self.text = f" {' '.join(texts)} "
        codes = np.frombuffer(self.text.encode("utf-32-le", "surrogatepass"), dtype="<u4")
        self.kinds = _kinds(codes)
        self.bounds = np.cumsum([0, *map(len, texts)]) + np.arange(self.size + 1)
        """Where the space before each text stands, and then the last space."""
        up, self._down = _powers(1 << max(len(codes), CHUNK_CHARACTERS).bit_length())
        self._sums = np.zeros(len(codes) + 1, dtype=np.uint64)
        # In place, as allocating costs more than the sums. Tabs and line breaks hash as spaces.
        terms = np.maximum(codes, ord(" "), out=self._sums[1:])
        terms *= up[: len(codes)]
        np.cumsum(terms, out=terms)

    def owners(self) -> NDArray[np.int32]:
        """Which text each character belongs to. A text owns the space before it."""
        return np.repeat(np.arange(self.size, dtype=np.int32), np.diff(self.bounds))

    def hashes(self, starts: Ints, stops: Ints) -> Hashes:
        """Hash each span of characters. Equal spans get equal hashes, in every position and process."""
        hashes: Hashes = (self._sums[stops] - self._sums[starts]) * self._down[starts]
        for _ in range(2):
            hashes ^= hashes >> np.uint64(32)
            hashes *= _MIXER
        return hashes ^ (hashes >> np.uint64(32))

    def words(self, *, punctuation: bool) -> tuple[Ints, Ints]:
        """Where each word starts and stops. A symbol, such as an emoji, is a word.

        In a script without spaces, each character and each pair of characters counts as a word.
        """
        letters, unspaced = self.kinds == LETTER, self.kinds == UNSPACED
        edges = np.flatnonzero(letters[1:] != letters[:-1]) + 1
        alone = unspaced | (self.kinds == SYMBOL)
        if punctuation:
            alone |= self.kinds == PUNCTUATION
        singles, pairs = np.flatnonzero(alone), np.flatnonzero(unspaced[:-1] & unspaced[1:])
        return (
            np.concatenate([edges[::2], singles, pairs]),
            np.concatenate([edges[1::2], singles + 1, pairs + 2]),
        )


def joined_texts(texts: Sequence[str], *, fold_case: bool = True) -> Iterator[JoinedTexts]:
    """Normalise the texts, and join them in order into pieces that fit the processor's cache."""
    chunk: list[str] = []
    length = 0
    for text in texts:
        if not text.isascii():
            text = _normal(text, fold_case)
        elif fold_case:
            text = text.lower()
        chunk.append(text)
        length += len(text) + 1
        if length >= CHUNK_CHARACTERS:
            yield JoinedTexts(chunk)
            chunk, length = [], 0
    if chunk:
        yield JoinedTexts(chunk)


def content_words(text: str) -> list[str]:
    """The words that would tell a person something: no stop words, and nothing of HTML's own.

    >>> content_words("The &lt;b&gt;Striker&lt;/b&gt; and #39;s goal")
    ['striker', 'goal']
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # Slow to import.

    joined = next(joined_texts([_MARKUP.sub(" ", html.unescape(text))]))
    spans = zip(*joined.words(punctuation=False), strict=True)
    words = (joined.text[start:stop] for start, stop in spans)
    return [word for word in words if word.partition("'")[0] not in ENGLISH_STOP_WORDS]
