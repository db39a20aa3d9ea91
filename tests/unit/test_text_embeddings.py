from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from labelsieve import Loop, Task
from labelsieve.core.errors import TaskError
from labelsieve.features import embeddings
from labelsieve.features.embeddings import sentence_encoder
from tests.support.texts import tickets

NAME = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["I lost my card", "My card has gone missing", "What is the exchange rate today?", "", "\ud800"]

hub = pytest.importorskip("huggingface_hub", reason="the embeddings extra is not installed")


@pytest.fixture(scope="module")
def folder() -> Path:
    try:
        hub.hf_hub_download(NAME, "onnx/model.onnx")
        return Path(hub.hf_hub_download(NAME, "tokenizer.json")).parent
    except OSError as error:
        pytest.skip(f"{NAME} could not be downloaded: {error}")


@pytest.fixture
def encoder(folder):
    return sentence_encoder(NAME)


def test_rows_are_unit_vectors_that_follow_meaning(encoder):
    rows = encoder.encode(TEXTS)
    assert (rows.shape, rows.dtype) == ((5, 384), np.float32)
    assert np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)
    assert rows[0] @ rows[1] > 0.7 > 0.3 > rows[0] @ rows[2]
    assert encoder.encode([]).shape == (0, 384)


def test_a_folder_gives_the_same_rows_one_by_one_and_from_threads(encoder, folder):
    local = sentence_encoder(str(folder))
    assert local is sentence_encoder(str(folder)) is not encoder
    with ThreadPoolExecutor(4) as pool:
        rows = np.vstack(list(pool.map(local.encode, [[text] for text in TEXTS * 2])))
    assert np.allclose(rows, encoder.encode(TEXTS * 2), atol=1e-5)


def test_a_long_text_is_cut(encoder):
    start = "card " * embeddings.MAX_TOKENS
    first, second = encoder.encode([start, start + "weather " * 100_000])
    assert np.allclose(first, second, atol=1e-5)


def test_the_cache_keeps_only_the_latest_texts(encoder, monkeypatch):
    embedded, embed = [], encoder._embed
    monkeypatch.setattr(encoder, "_embed", lambda texts: embedded.extend(texts) or embed(texts))
    monkeypatch.setattr(embeddings, "CACHED_TEXTS", 2)
    encoder.encode(["one", "two", "two", "three"])[:] = 0
    rows = encoder.encode(["three", "one"])
    assert embedded == ["one", "two", "three", "one"]
    assert rows.any(axis=1).all()


def test_a_new_trainer_does_not_encode_the_ledgers_texts_again(encoder, monkeypatch, tmp_path):
    task = Task.from_dict({"name": "t", "learner": {"encoder": NAME}})
    records = tickets("billing", 10, 0) + tickets("bug", 10, 0)
    with Loop(task, tmp_path) as loop:
        loop.add_examples(records, ["billing"] * 10 + ["bug"] * 10)
    embedded, embed = [], encoder._embed
    monkeypatch.setattr(encoder, "_embed", lambda texts: embedded.extend(texts) or embed(texts))
    encoder._cache.clear()
    encoder._kept.clear()
    with Loop(task, tmp_path) as loop:
        assert loop.predict(records[:1])[0].label == "billing"
        loop.maintenance.erase("id", records[0]["id"])
        stored = loop.store.get("encodings:0")
    assert not {record["text"] for record in records} & set(embedded)
    assert [embeddings.text_key(record["text"]) in stored for record in records[:2]] == [False, True]


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(embeddings, "find_spec", lambda name: None)
    with pytest.raises(TaskError, match=r"\[embeddings\]"):
        sentence_encoder("some/model")


def test_a_missing_or_broken_model_is_named(tmp_path):
    with pytest.raises(TaskError, match="is not a folder"):
        sentence_encoder(str(tmp_path / "absent"))
    with pytest.raises(TaskError, match=r"must hold tokenizer\.json"):
        sentence_encoder(str(tmp_path))
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    with pytest.raises(TaskError, match="not a usable sentence model"):
        sentence_encoder(str(tmp_path))
