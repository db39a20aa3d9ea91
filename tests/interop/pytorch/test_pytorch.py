"""Real models against their own libraries, and real fine-tuning. `make pytorch` runs this file."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sklearn.datasets import load_sample_images
from transformers import AutoModel

from labelsieve import Loop, Task
from labelsieve.features.embeddings import LibrarySentenceEncoder, OnnxSentenceEncoder, sentence_encoder
from labelsieve.features.pretrained import unit
from labelsieve.features.vision_models import vision_encoder
from tests.support.pictures import saved

ROOT = Path(__file__).parents[3]
MINILM, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS = [
    "I lost my card",
    "  WHY was I charged €5.20 twice?\n",
    "Mi tarjeta no funciona 😀",
    "カードをなくしました",
    "",
    "The parcel came late, and the box was wet. " * 10,
]


def assert_equal_vectors(ours, theirs):
    # Ours are rounded to half precision.
    assert np.abs(ours - unit(theirs)).max() < 5e-4


@pytest.mark.parametrize(
    ("name", "original", "prompt"),
    [
        (EXPORT, MINILM, ""),
        ("intfloat/e5-small-v2", None, "query: "),
        ("sentence-transformers/all-mpnet-base-v2", None, ""),
        (MULTILINGUAL, None, ""),
    ],
)
def test_the_vectors_are_the_librarys_in_any_batch(name, original, prompt):
    encoder = sentence_encoder(name)
    assert isinstance(encoder, OnnxSentenceEncoder)
    together = encoder.encode(TEXTS)
    assert_equal_vectors(together, SentenceTransformer(original or name).encode(TEXTS, prompt=prompt))
    encoder.clear_cache()
    assert np.array_equal(together, np.vstack([encoder.encode([text]) for text in TEXTS]))


@pytest.mark.parametrize("pooling", [("cls", "max"), ("mean",), ("weightedmean", "mean_sqrt_len_tokens")])
def test_an_export_is_run_with_its_modules_as_the_library_runs_them(tmp_path, pooling):
    torch.manual_seed(0)
    pooled = modules.Pooling(384, pooling_mode=pooling, include_prompt=False)
    layers = [modules.Transformer(MINILM), pooled, modules.Dense(384 * len(pooling), 32), modules.Normalize()]
    model = SentenceTransformer(modules=layers, prompts={"classification": "Sort this: "})
    model.save(str(tmp_path))
    (tmp_path / "onnx").symlink_to(Path(snapshot_download(EXPORT, allow_patterns="onnx/model.onnx")) / "onnx")
    encoder = sentence_encoder(str(tmp_path))
    assert len(encoder.settings.layers) == 2
    assert_equal_vectors(encoder.encode(TEXTS), model.encode(TEXTS, prompt_name="classification"))


def test_a_model_with_other_modules_is_converted_whole(tmp_path):
    torch.manual_seed(0)
    layers = [
        modules.Transformer(MINILM),
        modules.Pooling(384),
        modules.LayerNorm(384),
        modules.Dense(384, 8),
    ]
    (model := SentenceTransformer(modules=layers)).save(str(tmp_path))
    encoder = sentence_encoder(str(tmp_path))
    assert isinstance(encoder, OnnxSentenceEncoder)
    assert_equal_vectors(encoder.encode(TEXTS), model.encode(TEXTS))


def test_a_model_that_is_no_transformer_runs_in_its_library(tmp_path):
    (model := SentenceTransformer(modules=[modules.BoW(["card", "lost", "parcel"])])).save(str(tmp_path))
    encoder = sentence_encoder(str(tmp_path))
    assert isinstance(encoder, LibrarySentenceEncoder)
    assert_equal_vectors(encoder.encode(TEXTS), model.encode(TEXTS))


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_an_image_models_vectors_are_those_of_transformers(name):
    encoder, file = vision_encoder(name), saved(Image.fromarray(load_sample_images().images[0]))
    with torch.no_grad():
        found = AutoModel.from_pretrained(name)(torch.tensor(encoder.pixel_values(file)))
    states = found.last_hidden_state[0].numpy()
    parts = [states[0], states[1:].mean(axis=0)] if states.ndim == 2 else [states.mean(axis=(1, 2))]
    assert_equal_vectors(encoder.encode([file])[0], np.concatenate(list(map(unit, parts))))


def test_english_labels_carry_over_to_other_languages():
    english = {
        "card": ["I lost my card", "My card was stolen", "I cannot find my bank card"],
        "parcel": ["Where is my parcel?", "The package has not arrived", "My delivery is late"],
        "login": ["I forgot my password", "I cannot sign in", "The app rejects my login"],
    }
    others = {
        "card": ["Mir wurde die Karte gestohlen", "He perdido mi tarjeta", "カードをなくしました"],
        "parcel": ["Mein Paket ist nicht angekommen", "Ma livraison est en retard", "我的包裹在哪里？"],
        "login": ["Ich habe mein Passwort vergessen", "No puedo iniciar sesión", "Я забыл пароль"],
    }
    labels = [label for label in english for _ in range(3)]
    with Loop(Task.from_dict({"name": "t", "learner": {"encoder": MULTILINGUAL}})) as loop:
        loop.add_examples([{"text": text} for texts in english.values() for text in texts], labels)
        found = loop.predict([{"text": text} for texts in others.values() for text in texts])
    assert [prediction.label for prediction in found] == labels


def test_a_tuned_encoder_learns_word_order_and_is_scored_without_pytorch(tmp_path):
    """The class depends only on a list's first item, which a frozen model's mean of tokens barely shows."""
    rng = np.random.default_rng(0)
    things = ["rent", "tea", "books", "fuel", "shoes", "lunch", "tickets", "paint", "wood", "rice"]

    def lists(count):
        for order in (rng.permutation(len(things))[:8] for _ in range(count)):
            yield {"text": " ".join(things[n] for n in order)}, "odd" if order[0] % 2 else "even"

    train, test = list(lists(450)), list(lists(100))
    learner = {"encoder": EXPORT, "fine_tune": True, "classifiers": ["gaussian-process"]}
    with Loop(Task.from_dict({"name": "t", "learner": learner}), tmp_path / "state") as loop:
        loop.add_examples(*zip(*train, strict=True))
        loop.finish()
        assert "is in use" in loop.status().report.tuning
    (file := tmp_path / "new.jsonl").write_text("\n".join(json.dumps(record) for record, _ in test))
    python = ROOT / ".venv/bin/python"
    assert subprocess.run([python, "-c", "import torch"], capture_output=True).returncode
    command = [python.with_name("labelsieve"), "predict", file, "--state", tmp_path / "state"]
    found = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line)["label"] for line in found] == [label for _, label in test]
