import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labelsieve.features.hashing import TERMS, hashed_counts
from labelsieve.features.words import CHUNK_CHARACTERS, joined_texts


def words_of(text, *, punctuation=False, fold_case=True):
    (passage,) = joined_texts([text], fold_case=fold_case)
    spans = sorted(zip(*passage.words(punctuation=punctuation), strict=True))
    return [passage.text[start:stop] for start, stop in spans]


def same(left, right):
    return left.shape == right.shape and (left != right).nnz == 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t charge 'me' £20!", ["don't", "charge", "me", "£", "20"]),
        ("Straße ＣＡＦÉ cafe\u0301", ["strasse", "café", "café"]),
        ("Где моя\tкарта?", ["где", "моя", "карта"]),
        ("मेरा कार्ड", ["मेरा", "कार्ड"]),
        ("卡丢了 visa", ["卡", "卡丢", "丢", "丢了", "了", "visa"]),
        ("บัตร", ["บ", "บั", "ั", "ัต", "ต", "ตร", "ร"]),
        ("ok👍", ["ok", "👍"]),
        (" \n\x00\ud800 ...", []),
    ],
)
def test_words_are_found_in_any_script(text, words):
    assert words_of(text) == words


def test_case_and_punctuation_can_be_kept():
    assert words_of("No, NO!", punctuation=True, fold_case=False) == ["No", ",", "NO", "!"]


def test_counts_are_of_words_stems_and_3_and_4_grams():
    padded = " ab cd "
    assert hashed_counts(["ab cd"]).sum() == 2 + 2 + (len(padded) - 2) + (len(padded) - 3)
    assert same(hashed_counts(["AB\ncd"]), hashed_counts(["ab cd"]))


def test_a_misspelling_stays_close():
    rows = hashed_counts(["withdrawal declined", "withdrawl decliend", "exchange rates"])
    overlap = (rows @ rows.T).toarray()[0]
    assert overlap[1] > 0.4 * overlap[0]
    assert overlap[2] == 0


@settings(max_examples=60)
@given(st.lists(st.text(max_size=12), min_size=1, max_size=5))
def test_a_row_does_not_depend_on_its_neighbours(texts):
    together = hashed_counts(texts)
    assert all(same(together[row], hashed_counts([text])) for row, text in enumerate(texts))


def test_rows_are_the_same_across_passages():
    texts = ["lost card " * 500, "", "stolen"] * (CHUNK_CHARACTERS // 2000)
    assert same(hashed_counts(texts)[-3:], hashed_counts(texts[:3]))


def test_no_texts_and_empty_texts():
    assert hashed_counts([]).shape == (0, TERMS)
    assert hashed_counts(["", "  "]).nnz == 0


def test_the_whole_of_a_long_text_is_read():
    counts = hashed_counts(["word " * 99_000 + "tail", "short", "\ufdfa" * 20_000 + " tail"], 0)
    tail = hashed_counts(["tail"], -1).indices
    assert counts[:, tail].toarray().tolist() == [[1, 1], [0, 0], [1, 1]]
    assert counts[0].max() == 99_000


def test_another_process_gives_the_same_columns():
    code = "from labelsieve.features.hashing import *; print(*hashed_counts(['lost card']).indices)"
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert np.array_equal(np.array(printed.split(), dtype=int), hashed_counts(["lost card"]).indices)
