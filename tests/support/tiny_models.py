"""A sentence model and an image model that are small enough to make in a test, and a tuner for the first."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

from labelsieve.features.sentence_models import find_sentence_model

WORDS = ["[UNK]", "[CLS]", "[SEP]", *(f"w{number}" for number in range(3000))]
WIDTH = 8
CLASSES = ("a", "b", "c")
_HEADER = '<ir_version: 9, opset_import: ["": 17]>'


def word_vectors():
    return np.random.default_rng(0).normal(size=(len(WORDS), WIDTH)).astype(np.float32)


def word_graph(vectors):
    """A graph that gives each token its own vector, whatever stands around it."""
    model = parser.parse_model(
        f"{_HEADER} words (int64[texts, tokens] input_ids) => (float[texts, tokens, {WIDTH}] states)"
        "{ states = Gather(vectors, input_ids) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(vectors, "vectors"))
    return model.SerializeToString()


def sentence_folder(folder):
    """Write a model whose words are w0, w1 and so on, each with a random vector."""
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": None,
        "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": {w: n for n, w in enumerate(WORDS)}},
    }
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "model.onnx").write_bytes(word_graph(word_vectors()))
    return folder


def texts(count, seed, *, telling=True):
    """Each class has 40 words of its own, too many for the frozen model's random vectors to tell apart."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=count)
    words = rng.integers(40, size=(count, 5)) + 40 * labels[:, None]
    if not telling:
        words = rng.integers(3000, size=(count, 5))
    records = [{"id": f"{seed}-{n}", "text": " ".join(f"w{w}" for w in row)} for n, row in enumerate(words)]
    return records, [CLASSES[label] for label in labels]


def vision_folder(folder):
    """Write a model whose vector is an image's mean colour."""
    model = parser.parse_model(
        f"{_HEADER} colour (float[1, 3, 8, 8] pixel_values) => (float[1, 3, 1, 1] pooler_output)"
        "{ pooler_output = GlobalAveragePool(pixel_values) }"
    )
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "preprocessor_config.json").write_text('{"size": 8, "image_mean": [0.5], "image_std": [0.5]}')
    return folder


def tune(source, prompt, texts, labels, weights, seed):
    """Tune that sentence model as a job would: each word moves to the classes of the texts that have it.

    It leaves its process's id and its examples in the model's parent folder, and waits while `hold` is there.
    """
    notes = Path(source).parent
    (notes / "examples.json").write_text(json.dumps([texts, labels, weights]))
    with (notes / "jobs").open("a") as jobs:
        print(os.getpid(), file=jobs)
    while (notes / "hold").exists():
        time.sleep(0.02)
    numbers, vectors = {word: n for n, word in enumerate(WORDS)}, np.zeros_like(word_vectors())
    for text, label, weight in zip(texts, labels, weights, strict=True):
        vectors[[numbers.get(word, 0) for word in text.split()], label] += weight
    vectors /= vectors.sum(axis=1, keepdims=True).clip(1e-9)
    files = {
        n: f if isinstance(f, bytes) else f.read_bytes() for n, f in find_sentence_model(source)[1].items()
    }
    return files | {"model.onnx": word_graph(vectors + word_vectors() / 100)}


def jobs(folder):
    """The ids of the processes that have run `tune`."""
    return list(map(int, (folder / "jobs").read_text().split())) if (folder / "jobs").exists() else []


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")
