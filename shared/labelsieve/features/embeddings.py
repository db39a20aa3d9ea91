"""Sentence embeddings: one vector for a text of any length, from a pretrained transformer."""

import math
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from labelsieve.core.errors import TaskError
from labelsieve.features.model_files import GRAPH, SETTINGS, Files, content
from labelsieve.features.pretrained import PretrainedEncoder, Vectors, open_session, shared_encoder, unit
from labelsieve.features.sentence_models import MAX_WINDOW, TOKENIZER, SentenceSettings, find_sentence_model

TOKENS_PER_RUN = 1024
POOLED = "sentence_embedding"
"""The name of the output of a graph that does its own pooling."""

_ACTIVATIONS: dict[str, Any] = {
    "Identity": np.asarray,
    "Tanh": np.tanh,
    "ReLU": lambda values: values.clip(0),
    "Sigmoid": expit,
}
_PROBES = ["I lost my card", "Which trains leave?"]


def sentence_encoder(name: str) -> "SentenceEncoder":
    """Return the process's one encoder for this hub name or folder, loading or downloading it if needed."""
    encoder: SentenceEncoder = shared_encoder(name, find_sentence_model, open_sentence_model)
    return encoder


def open_sentence_model(name: str, files: Files) -> "SentenceEncoder":
    return (OnnxSentenceEncoder if GRAPH in files else LibrarySentenceEncoder)(name, files)


class SentenceEncoder(PretrainedEncoder[str]):
    """A pretrained encoder of texts. A long text's vector is the mean of those of its windows of tokens."""

    # It is long, so that a model that reads only the start of a text gives another vector.
    probe = "labelsieve " * 100 + "sorts a stream " * 20

    def __init__(self, name: str, files: Files) -> None:
        super().__init__(name, files)
        self.settings = msgspec.json.decode(content(files[SETTINGS]), type=SentenceSettings)


class TokenWindows:
    """Cuts a text into windows of tokens, each with the model's special tokens and its prompt."""

    def __init__(self, tokenizer_json: bytes, settings: SentenceSettings) -> None:
        from tokenizers import Tokenizer

        described = msgspec.json.decode(tokenizer_json, type=dict[str, msgspec.Raw])
        uncut = msgspec.json.encode({**described, "padding": None, "truncation": None})
        tokenizer: Any = Tokenizer.from_str(uncut.decode())
        # From its release 1.0 on, a tokenizer must be compiled before it encodes.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        self._settings = settings
        wrapped, bare = self._ids("a"), self._ids("a", add_special_tokens=False)
        self._tail = len(wrapped) - wrapped.index(bare[0]) - len(bare)
        self.head = len(self._ids(settings.prompt.rstrip())) - self._tail
        """How many tokens come before the text's own."""

    def of(self, text: str) -> list[list[int]]:
        # A lone surrogate, which JSON allows, is not UTF-8, and the tokenizer would refuse it.
        ids = self._ids(self._settings.prompt + text.encode(errors="replace").decode()) or [0]
        if len(ids) <= self._settings.window:
            return [ids]
        end, room = len(ids) - self._tail, max(1, self._settings.window - self.head - self._tail)
        head, body, tail = ids[: self.head], ids[self.head : end], ids[end:]
        if not self._settings.reads_all:
            return [head + body[:room] + tail]
        # The windows are equally long, so that the last is not a scrap with no context.
        size = math.ceil(len(body) / math.ceil(len(body) / room))
        return [head + body[start : start + size] + tail for start in range(0, len(body), size)]

    def _ids(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        text = text.lower() if self._settings.lower_case else text
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


class OnnxSentenceEncoder(SentenceEncoder):
    """Runs a sentence model on ONNX Runtime, with the pooling and the dense layers that its settings give."""

    def __init__(self, name: str, files: Files) -> None:
        super().__init__(name, files)
        settings = self.settings
        self.windows = TokenWindows(content(files[TOKENIZER]), settings)
        self._skipped = 0 if settings.pools_prompt or not settings.prompt else self.windows.head
        self._session = open_session(files)
        self._inputs = [item.name for item in self._session.get_inputs()]
        outputs = [item.name for item in self._session.get_outputs()]
        self._output = POOLED if POOLED in outputs and settings.prefers_own_pooling else outputs[0]
        self._weights = {
            layer.weights: _tensors(content(files[layer.weights]))
            for layer in settings.layers
            if layer.weights
        }
        # A quantised graph scales its numbers for a whole run, so each text must then have a run to itself.
        pair = [window for text in _PROBES for window in self.windows.of(text)]
        pair = [window[: min(map(len, pair))] for window in pair]
        alone = np.vstack([self._run([window]) for window in pair])
        self._shares_runs = np.allclose(self._run(pair), alone, rtol=0, atol=1e-6)
        self.width = alone.shape[1]

    def _embed(self, items: list[str]) -> Vectors:
        # Windows of one length run together, so that no work goes on padding.
        by_length = defaultdict(list)
        for row, text in enumerate(items):
            for window in self.windows.of(text):
                by_length[len(window)].append((row, window))
        runs = []
        for length, windows in sorted(by_length.items(), reverse=True):
            size = TOKENS_PER_RUN // length if self._shares_runs else 1
            runs += [windows[start : start + size] for start in range(0, len(windows), size)]
        vectors = np.zeros((len(items), self.width), dtype=np.float32)
        found = self._cores.map(self._run, ([window for _, window in run] for run in runs))
        for run, part in zip(runs, found, strict=True):
            np.add.at(vectors, [row for row, _ in run], part)
        return vectors

    def _run(self, windows: list[list[int]]) -> Vectors:
        ids = np.array(windows, dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape, dtype=np.int64)[1],
        }
        (states,) = self._session.run([self._output], {name: offered[name] for name in self._inputs})
        if self._output == POOLED:
            return unit(states)
        if states.ndim != 3:
            raise ValueError("its first output is not a vector for each token")
        skipped = min(self._skipped, ids.shape[1] - 1)
        vectors = np.hstack([_pool(states, mode, skipped) for mode in self.settings.poolings])
        for layer in self.settings.layers:
            if layer.weights is None:
                vectors = unit(vectors)
                continue
            weights = self._weights[layer.weights]
            # Row by row, because one product of matrices would round differently for each size of batch.
            products = np.array([weights["linear.weight"] @ vector for vector in vectors])
            vectors = _ACTIVATIONS[layer.activation](products + weights.get("linear.bias", 0))
        return unit(vectors)


class LibrarySentenceEncoder(SentenceEncoder):
    """Runs a model on PyTorch through the sentence-transformers library, as it cannot be made into ONNX."""

    def __init__(self, name: str, files: Files) -> None:
        from labelsieve.features.conversion import library_model

        super().__init__(name, files)
        self._model = library_model(self.settings.source)
        self.width = self._embed(_PROBES).shape[1]

    def files(self) -> dict[str, bytes]:
        raise TaskError(f"encoder {self.name!r} cannot be converted to ONNX, so only its library can run it")

    def _embed(self, items: list[str]) -> Vectors:
        options = {"prompt": self.settings.prompt, "batch_size": 1, "show_progress_bar": False}
        parts = (self._parts(text.encode(errors="replace").decode()) for text in items)
        return np.array([unit(self._model.encode(part, **options)).sum(axis=0) for part in parts])

    def _parts(self, text: str) -> list[str]:
        """Halve a text until the library would cut none of its parts."""
        tokens = self._model.preprocess([self.settings.prompt + text]).get("attention_mask")
        if len(text) < 2 or tokens is None or tokens.shape[-1] < min(self._model.max_seq_length, MAX_WINDOW):
            return [text]
        middle = text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2
        return self._parts(text[:middle]) + self._parts(text[middle:])


def _tensors(file: bytes) -> dict[str, Vectors]:
    from safetensors.numpy import load

    return {name: tensor.astype(np.float32) for name, tensor in load(file).items()}


def _pool(states: Vectors, mode: str, skipped: int) -> Vectors:
    """Each window's vector from those of its tokens, of which the first `skipped` do not count."""
    counted, places = states[:, skipped:], np.arange(skipped, states.shape[1]) + 1
    if mode in ("cls", "lasttoken"):
        return counted[:, 0 if mode == "cls" else -1]
    if mode == "max":
        return np.asarray(counted.max(axis=1))
    weights = places / places.sum() if mode == "weightedmean" else np.full(len(places), 1 / len(places))
    return np.asarray(
        weights.astype(np.float32) @ counted * (len(places) ** 0.5 if mode == "mean_sqrt_len" else 1)
    )
