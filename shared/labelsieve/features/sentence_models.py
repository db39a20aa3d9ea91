"""Reading the settings that come with a sentence model, as the sentence-transformers library reads them."""

import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from labelsieve.core.errors import TaskError
from labelsieve.features import torch_jobs
from labelsieve.features.model_files import GRAPH, SETTINGS, Files, ModelFolder

TOKENIZER = "tokenizer.json"
USUAL_WINDOW, MAX_WINDOW = 256, 512
"""The tokens in a window: for a model that does not say, and at most, as attention costs their square."""
QUANTISED = "#quantised"
"""A suffix for a model's name that selects its 8-bit export, which is faster and less exact."""
PLAIN, FORMAT_2 = "#plain", "#format-2"
"""Suffixes for a model that is read as it was when a model of format 1, or of format 2, was stored."""
POOLINGS = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens"}
POOLINGS |= {mode: f"{mode}_tokens" for mode in ("mean_sqrt_len", "weightedmean")} | {
    "lasttoken": "lasttoken"
}
"""Each way to pool, with the name of its flag in older files, in the order that the library joins them."""
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "Sigmoid")

_QUANTISED_GRAPH = "model_quantized.onnx"
_MODULES, _POOLING, _LENGTH = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_SETTINGS_FILES = (_MODULES, _LENGTH, _PROMPTS, "config.json", "*/config.json", "tokenizer_config.json")
_E5 = r"(?<![a-z0-9])e5-(small|base|large)(?!-instruct)"
_E5_PROMPT = "query: "
"""The e5 models were trained with this prefix, but only their model card says so."""
_POOLED_BY_MEAN = "sentence-transformers/all-"


class Layer(Struct, frozen=True):
    """A step after pooling: a dense layer with its file of weights, or else scaling to length 1."""

    weights: str | None = None
    activation: str = "Identity"


class SentenceSettings(Struct, frozen=True):
    """How to feed a sentence model's graph, and what to do with its output."""

    poolings: tuple[str, ...] = ("mean",)
    prefers_own_pooling: bool = True
    """Whether to take the graph's own `sentence_embedding`, if it has that output."""
    layers: tuple[Layer, ...] = ()
    prompt: str = ""
    pools_prompt: bool = True
    window: int = USUAL_WINDOW
    lower_case: bool = False
    reads_all: bool = True
    """Whether a text that is longer than a window is read to its end."""
    source: str = ""
    """The name or folder from which the library can load this model, in order to tune it."""


class _NeedsLibraryError(Exception):
    """The ONNX files alone would not give the library's vectors. The message says why."""


def find_sentence_model(name: str) -> tuple[str, Files]:
    """A model's pinned name and its files. One with no usable ONNX export is converted by the library."""
    suffix = next((suffix for suffix in (QUANTISED, PLAIN, FORMAT_2) if name.endswith(suffix)), "")
    folder = ModelFolder.find(name.removesuffix(suffix), (TOKENIZER, *_SETTINGS_FILES))
    if suffix in (PLAIN, FORMAT_2):
        return _as_once_read(folder, suffix)
    try:
        graph = {} if suffix else folder.graph(GRAPH)
        if not graph and (graph := folder.graph(_QUANTISED_GRAPH)):
            suffix = QUANTISED
        if suffix and not graph:
            raise TaskError(f"encoder {name!r} has no onnx/{_QUANTISED_GRAPH}; leave out {QUANTISED}")
        if not graph or not (folder.path / TOKENIZER).is_file():
            raise _NeedsLibraryError(f"it does not hold {TOKENIZER} and onnx/{GRAPH}")
        settings, weights = _read_settings(folder)
    except _NeedsLibraryError as reason:
        prompt = _prompt(folder)
        pinned = folder.pinned_name([*folder.all_files(), prompt.encode()] if folder.is_local else [])
        return pinned, torch_jobs.converted(pinned, str(reason), "sentence_model", folder.source, prompt)
    files = {**graph, TOKENIZER: folder.path / TOKENIZER, **weights}
    # The source is left out of the digest, so that a folder can be moved.
    pinned = folder.pinned_name([*files.values(), msgspec.json.encode(structs.replace(settings, source=""))])
    return pinned + suffix, {**files, SETTINGS: msgspec.json.encode(settings)}


def _read_settings(folder: ModelFolder) -> tuple[SentenceSettings, dict[str, Path]]:
    """The settings of an ONNX export, and the weights of its dense layers."""
    original, described = _original(folder), folder
    is_bare = not any((folder.path / file).is_file() for file in (_MODULES, _POOLING))
    if is_bare and original and not original.startswith(_POOLED_BY_MEAN):
        try:
            described = ModelFolder.find(original, _SETTINGS_FILES)
        except TaskError:
            raise TaskError(
                f"encoder {folder.name!r} does not say how it pools, and the hub did not give "
                f"{original!r}, from which it was exported; copy it to a folder and add {_POOLING}"
            ) from None
    pooling, layers, weights = _modules(described)
    reading = described.settings(_LENGTH)
    # Newer releases of the library keep the length with the tokenizer.
    stated = (described.path / _MODULES).is_file() and described.settings("tokenizer_config.json")
    window = reading.get("max_seq_length") or (stated or {}).get("model_max_length") or USUAL_WINDOW
    has_weights = (not folder.is_local and not is_bare) or any(folder.path.glob("*.safetensors"))
    settings = SentenceSettings(
        _poolings(pooling, folder.name),
        not pooling,
        layers,
        _prompt(folder) or _prompt(described),
        pooling.get("include_prompt", True),
        int(min(window, folder.settings("config.json").get("max_position_embeddings") or window, MAX_WINDOW)),
        reading.get("do_lower_case", False),
        source=folder.source if has_weights or not original else original,
    )
    return settings, weights


def _modules(folder: ModelFolder) -> tuple[dict[str, Any], tuple[Layer, ...], dict[str, Path]]:
    """Follow modules.json. Returns the pooling's settings, the layers after it, and their weights."""
    modules = folder.settings(_MODULES, list[dict[str, Any]])
    if not modules:
        return folder.settings(_POOLING), (), {}
    paths, types = [str(m.get("path", "")) for m in modules], [str(m.get("type")) for m in modules]
    kinds = [kind.rpartition(".")[2] if kind.startswith("sentence_transformers.") else kind for kind in types]
    if kinds[:2] != ["Transformer", "Pooling"] or paths[0] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise _NeedsLibraryError(f"its modules are {', '.join(kinds)}")
    if not (pooling := folder.settings(f"{paths[1]}/config.json")):
        raise TaskError(f"encoder {folder.name!r} lacks {paths[1]}/config.json, which says how it pools")
    layers, weights = [], {}
    for kind, path in zip(kinds[2:], paths[2:], strict=True):
        if kind == "Normalize":
            layers.append(Layer())
            continue
        folder.fetch(f"{path}/model.safetensors")
        dense, file = folder.settings(f"{path}/config.json"), folder.path / path / "model.safetensors"
        activation = dense.get("activation_function", "Tanh").rpartition(".")[2]
        on_tokens = dense.get("module_input_name", "sentence_embedding") != "sentence_embedding"
        if activation not in ACTIVATIONS or not file.is_file() or dense.get("use_residual") or on_tokens:
            raise _NeedsLibraryError(f"its layer {path} is not a plain dense layer in safetensors")
        layers.append(Layer(f"dense-{len(layers)}.safetensors", activation))
        weights[f"dense-{len(layers) - 1}.safetensors"] = file
    return pooling, tuple(layers), weights


def _original(folder: ModelFolder) -> str:
    """The hub name of the model from which this one was exported, if it says so."""
    name = str(folder.settings("config.json").get("_name_or_path", ""))
    return name if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) else ""


def _own_prompt(folder: ModelFolder) -> str:
    prompting = folder.settings(_PROMPTS)
    prompts = {key.lower(): prompt for key, prompt in (prompting.get("prompts") or {}).items()}
    default = (prompting.get("default_prompt_name") or "").lower()
    return str(prompts.get("classification") or prompts.get(default) or "")


def _prompt(folder: ModelFolder) -> str:
    """The text that goes before each input: the model's own for classification, or e5's prefix."""
    card = folder.path / "README.md"
    names = [Path(folder.name).name, _original(folder)]
    if folder.is_local and card.is_file():
        header = card.read_text(errors="replace").removeprefix("---").partition("\n---")[0]
        names += re.findall(r"^(?:- name|base_model): *(\S+)", header, re.MULTILINE)
    return _own_prompt(folder) or (_E5_PROMPT if re.search(_E5, " ".join(names).lower()) else "")


def _poolings(settings: dict[str, Any], name: str) -> tuple[str, ...]:
    """Read the pooling modes. Newer models name them, and older ones have a flag for each."""
    flagged = [mode for mode, flag in POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    modes = tuple(mode.removesuffix("_tokens") for mode in modes)
    if unknown := set(modes) - POOLINGS.keys():
        raise TaskError(
            f"encoder {name!r} pools by {unknown.pop()!r}, which is none of {', '.join(POOLINGS)}"
        )
    return modes


def _as_once_read(folder: ModelFolder, suffix: str) -> tuple[str, Files]:
    """A model as an earlier format read it, since the vectors in a stored model must match the new ones."""
    graph = (folder.graph(_QUANTISED_GRAPH) if suffix == FORMAT_2 else {}) or folder.graph(GRAPH)
    if not graph or not (folder.path / TOKENIZER).is_file():
        raise TaskError(f"encoder {folder.name!r} must hold {TOKENIZER} and onnx/{GRAPH}")
    name, settings = folder.name, SentenceSettings(prefers_own_pooling=False, reads_all=False)
    if suffix == FORMAT_2:
        others = (folder.path / file for file in (TOKENIZER, _POOLING, _PROMPTS, _LENGTH))
        name = folder.pinned_name([*graph.values(), *others])
        pooling, reading, prompt = folder.settings(_POOLING), folder.settings(_LENGTH), _own_prompt(folder)
        poolings, pools_prompt = _poolings(pooling, name), pooling.get("include_prompt", True)
        if "pooling_mode" not in pooling:
            poolings = tuple(sorted(poolings, key=lambda mode: {"cls": 0, "mean": 1}.get(mode, 2)))
        window = min(reading.get("max_seq_length") or USUAL_WINDOW, USUAL_WINDOW)
        lower_case, own = reading.get("do_lower_case", False), pools_prompt or not prompt
        settings = SentenceSettings(poolings, own, (), prompt, pools_prompt, window, lower_case, False)
    files: Files = {**graph, TOKENIZER: folder.path / TOKENIZER, SETTINGS: msgspec.json.encode(settings)}
    return name + suffix, files
