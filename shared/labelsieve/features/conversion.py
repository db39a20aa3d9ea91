"""Converting PyTorch models to ONNX. This module needs the `torch` extra, and `torch_jobs` runs it."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from labelsieve.features.embeddings import POOLED, OnnxSentenceEncoder, TokenWindows
from labelsieve.features.model_files import GRAPH, SETTINGS
from labelsieve.features.pretrained import unit
from labelsieve.features.sentence_models import MAX_WINDOW, TOKENIZER, SentenceSettings

LEAST_COSINE = 0.9999
"""How closely a converted model must reproduce the library's vectors."""
_CHECKS = [
    "Hello",
    " Wo ist meine Karte?  Ça coûte 5 €.\n",
    "カードをなくした",
    "It rained all day, so we left. " * 6,
]
_OPSET = 17


class _Graph(torch.nn.Module):  # type: ignore[misc]
    """A function of one tensor as a module, which is what the exporter takes."""

    def __init__(self, model: Any, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, tensor: Any) -> Any:
        return self.function(tensor)


def library_model(source: str, device: str | None = None) -> Any:
    """Load a folder, or a hub name with any @revision, with the library. It runs no code from the model."""
    name, _, revision = (source, "", "") if Path(source).is_dir() else source.partition("@")
    return SentenceTransformer(name, revision=revision or None, device=device).float()


def sentence_model(source: str, prompt: str) -> dict[str, bytes]:
    """A sentence model's files. If it cannot be converted, they only say where the library finds it."""
    model = library_model(source, "cpu")
    try:
        return sentence_files(model, source, prompt)
    except Exception:
        return {SETTINGS: msgspec.json.encode(SentenceSettings(prompt=prompt, source=source))}


def token_windows(model: Any, source: str, prompt: str) -> tuple[TokenWindows, dict[str, bytes]]:
    """How the converted model will cut texts into tokens, and the files that say so."""
    window, lower_case = min(model.max_seq_length, MAX_WINDOW), getattr(model[0], "do_lower_case", False)
    settings = SentenceSettings(prompt=prompt, window=window, lower_case=lower_case, source=source)
    tokenizer = model.tokenizer.backend_tokenizer.to_str().encode()
    return TokenWindows(tokenizer, settings), {TOKENIZER: tokenizer, SETTINGS: msgspec.json.encode(settings)}


def embed(model: Any, ids: Any, mask: Any, prompt_length: int) -> Any:
    """Run all of a sentence model's modules on these tokens."""
    prompt = {"prompt_length": prompt_length} if prompt_length else {}
    return model({"input_ids": ids, "attention_mask": mask, **prompt})[POOLED]


def sentence_files(model: Any, source: str, prompt: str) -> dict[str, bytes]:
    """Export all of a model's modules as one graph, and check that it gives the library's vectors."""
    expected = unit(model.encode(_CHECKS, prompt=prompt, show_progress_bar=False))
    windows, files = token_windows(model, source, prompt)
    model[0].auto_model.set_attn_implementation("eager")
    files[GRAPH] = _export(
        _Graph(model, lambda ids: embed(model, ids, torch.ones_like(ids), windows.head if prompt else 0)),
        torch.tensor(windows.of("An example to trace")[:1] * 2),
        ("input_ids", POOLED),
        {0: "texts", 1: "tokens"},
    )
    cosines = np.sum(unit(OnnxSentenceEncoder(source, files).encode(_CHECKS)) * expected, axis=1)
    if not cosines.min() >= LEAST_COSINE:
        raise ValueError(f"its ONNX export gives other vectors, at a cosine of {cosines.min():.4f}")
    return files


def vision_model(source: str, settings: dict[str, Any]) -> dict[str, bytes]:
    """The files of an image model of the transformers library, without its head."""
    from transformers import AutoModel

    name, _, revision = (source, "", "") if Path(source).is_dir() else source.partition("@")
    whole = AutoModel.from_pretrained(name, revision=revision or None).float()
    model = getattr(whole, "vision_model", whole)
    graph = _export(
        _Graph(model, lambda pixels: model(pixel_values=pixels).last_hidden_state),
        torch.zeros(1, 3, settings["height"], settings["width"]),
        ("pixel_values", "last_hidden_state"),
        {},
    )
    return {GRAPH: graph, SETTINGS: msgspec.json.encode(settings)}


def _export(module: _Graph, example: Any, names: tuple[str, str], varying: dict[int, str]) -> bytes:
    graph = io.BytesIO()
    # The tracing exporter takes seconds where the newer one takes a minute and needs another package.
    torch.onnx.export(
        module.eval(),
        (example,),
        graph,
        input_names=names[:1],
        output_names=names[1:],
        dynamic_axes={names[0]: varying},
        opset_version=_OPSET,
        dynamo=False,
    )
    return graph.getvalue()
