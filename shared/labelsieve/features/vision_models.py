"""Image embeddings: one vector for an image, from a pretrained vision model."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from labelsieve.core.errors import TaskError
from labelsieve.features import torch_jobs
from labelsieve.features.dinov2 import BUILT_WITH, dinov2_graph, is_dinov2
from labelsieve.features.model_files import GRAPH, SETTINGS, Files, ModelFolder, content
from labelsieve.features.pretrained import (
    PretrainedEncoder,
    Vectors,
    check_installed,
    open_session,
    shared_encoder,
    unit,
)
from labelsieve.inputs.images import decode

_PREPROCESSOR, _WEIGHTS = "preprocessor_config.json", "model.safetensors"
_OUTPUTS = ("image_embeds", "last_hidden_state", "pooler_output")
"""The outputs that describe an image, the best first."""


class VisionSettings(Struct, frozen=True):
    """How to feed an image model's graph. The defaults are those of models trained on ImageNet."""

    width: int = 224
    height: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)


class VisionEncoder(PretrainedEncoder[bytes]):
    """Runs an image model on ONNX Runtime. It sees the whole image, stretched to the model's size."""

    # A PNG file of one pixel.
    probe = bytes.fromhex(
        "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b55"
        "0000000a49444154789c636000000002000148afa4710000000049454e44ae426082"
    )

    def __init__(self, name: str, files: Files) -> None:
        super().__init__(name, files)
        self.settings = msgspec.json.decode(content(files[SETTINGS]), type=VisionSettings)
        self._session = open_session(files)
        outputs = [item.name for item in self._session.get_outputs()]
        if not (usable := [name for name in _OUTPUTS if name in outputs]):
            raise ValueError(f"it has none of the outputs {', '.join(_OUTPUTS)}")
        self._output = usable[0]
        self.width = len(self._run(self.probe))

    def _embed(self, items: list[bytes]) -> Vectors:
        return np.array(list(self._cores.map(self._run, items)))

    def pixel_values(self, file: bytes) -> Vectors:
        """An image as the graph takes it."""
        settings = self.settings
        image = decode(file).resize((settings.width, settings.height))
        pixels = (np.asarray(image) / 255 - settings.mean) / settings.deviation
        return np.asarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)

    def _run(self, file: bytes) -> Vectors:
        states = self._session.run([self._output], {"pixel_values": self.pixel_values(file)})[0][0]
        if states.ndim == 2:
            # A transformer's first token describes the subject, and the other tokens' mean the whole scene.
            return np.concatenate([unit(states[0]), unit(states[1:].mean(axis=0))])
        return unit(states.reshape(len(states), -1).mean(axis=1))


def vision_encoder(name: str) -> VisionEncoder:
    """Return the process's one encoder for this hub name or folder, loading or downloading it if needed."""
    encoder: VisionEncoder = shared_encoder(name, find_vision_model, VisionEncoder)
    return encoder


def find_vision_model(name: str) -> tuple[str, Files]:
    """A model's pinned name and its files. One with no ONNX export is converted."""
    folder = ModelFolder.find(name, ("config.json", _PREPROCESSOR))
    config = folder.settings("config.json")
    settings = _settings(folder.settings(_PREPROCESSOR), config)
    if graph := folder.graph(GRAPH):
        files: Files = {**graph, SETTINGS: msgspec.json.encode(settings)}
        return folder.pinned_name(files.values()), files
    if not config:
        raise TaskError(f"encoder {name!r} must hold onnx/{GRAPH}, or config.json and its weights")
    pinned = folder.pinned_name(folder.all_files() if folder.is_local else [])

    def build() -> dict[str, bytes]:
        check_installed(name, *BUILT_WITH)
        folder.fetch(_WEIGHTS)
        if not (folder.path / _WEIGHTS).is_file():
            raise TaskError(f"encoder {name!r} must hold {_WEIGHTS}")
        return {GRAPH: dinov2_graph(config, folder.path / _WEIGHTS), SETTINGS: msgspec.json.encode(settings)}

    if is_dinov2(config):
        return pinned, torch_jobs.cached(pinned, build)
    reason = f"it does not hold onnx/{GRAPH}"
    return pinned, torch_jobs.converted(pinned, reason, "vision_model", folder.source, settings)


def _settings(preprocessor: dict[str, Any], config: dict[str, Any]) -> VisionSettings:
    usual, timm = VisionSettings(), config.get("pretrained_cfg", {})
    size = preprocessor.get("do_center_crop") and preprocessor.get("crop_size")
    size = size or preprocessor.get("size") or timm.get("input_size", [usual.width])[-1]
    sides = size if isinstance(size, dict) else {"shortest_edge": size}
    width, height = (sides.get(key) or sides.get("shortest_edge", usual.width) for key in ("width", "height"))
    if not preprocessor.get("do_normalize", True):
        return VisionSettings(width, height, (0.0,), (1.0,))
    mean = preprocessor.get("image_mean") or timm.get("mean") or usual.mean
    deviation = preprocessor.get("image_std") or timm.get("std") or usual.deviation
    return VisionSettings(width, height, tuple(mean), tuple(deviation))
