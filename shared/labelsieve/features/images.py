"""Images as vectors of length 1: a vision model's embeddings, or their colours and edges."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats
from labelsieve.features import PIXELS, EncoderNames
from labelsieve.features.dinov2 import BUILT_WITH
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.model_files import DIGEST, Files
from labelsieve.features.pretrained import check_carried, from_files, is_installed, unit
from labelsieve.features.vision_models import VisionEncoder, vision_encoder
from labelsieve.inputs.images import decode

DINOV2 = "facebook/dinov2-small"
CELLS, CELL_PIXELS, DIRECTIONS = 6, 8, 8
"""`pixels` cuts an image into `CELLS` by `CELLS` squares, and counts the edges in each by their direction."""
PIXELS_WIDTH = CELLS**2 * (3 + DIRECTIONS)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageEncoder(VectorEncoder):
    """Encodes images with the named vision model, or by their pixels. A missing image is all zeros."""

    kind = "image"
    name: str

    @staticmethod
    def items(events: Batch) -> Sequence[bytes] | None:
        return events.images

    @classmethod
    def pretrained(cls, names: EncoderNames) -> VisionEncoder | None:
        name = names.image or _best_installed()
        return None if name == PIXELS else vision_encoder(name)

    @classmethod
    def fit(cls, events: Batch, names: EncoderNames) -> Self:
        return cls(model.name if (model := cls.pretrained(names)) else PIXELS)

    @staticmethod
    def open_pretrained(name: str, files: Files) -> VisionEncoder:
        return from_files(name, files, VisionEncoder)

    def model(self) -> VisionEncoder | None:
        return self.pretrained(EncoderNames(image=self.name))

    def encode(self, events: Batch) -> Floats:
        present = {row: image for row, image in enumerate(events.images or ()) if image}
        if model := self.model():
            found: Floats = model.encode(list(present.values()))
        else:
            found = np.reshape(list(map(_colours_and_edges, present.values())), (len(present), PIXELS_WIDTH))
        vectors = np.zeros((len(events), found.shape[1]), dtype=np.float32)
        vectors[list(present)] = found
        return vectors

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        return {"encoder": self.name}, {}

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        if settings["encoder"] != PIXELS:
            check_carried(settings["encoder"])
        if DIGEST in settings["encoder"]:
            # A folder may have changed. The model is then refused as it loads, and the trainer makes another.
            vision_encoder(settings["encoder"])
        return cls(settings["encoder"])


@cache
def _best_installed() -> str:
    if is_installed(*BUILT_WITH):
        return DINOV2
    log.warning(
        "Images are compared by their colours and edges, which tell layouts apart but not subjects. "
        'For a pretrained model, run in a clone: pip install ".[embeddings]"'
    )
    return PIXELS


# Each refit reads the labelled images several times.
@lru_cache(maxsize=4096)
def _colours_and_edges(file: bytes) -> Floats:
    """Each cell's mean colour, and its histogram of oriented gradients (Dalal and Triggs, 2005)."""
    side = CELLS * CELL_PIXELS
    pixels = np.asarray(decode(file).resize((side, side)), dtype=np.float32) / 255
    colours = pixels.reshape(CELLS, CELL_PIXELS, CELLS, CELL_PIXELS, 3).mean(axis=(1, 3)).ravel()
    down, across = np.gradient(pixels.mean(axis=2))
    directions = np.round(np.arctan2(down, across) * DIRECTIONS / np.pi).astype(np.intp) % DIRECTIONS
    lines = np.arange(side) // CELL_PIXELS
    bins = (lines[:, None] * CELLS + lines) * DIRECTIONS + directions
    edges = np.bincount(bins.ravel(), np.hypot(down, across).ravel(), CELLS**2 * DIRECTIONS)
    # The root keeps one strong edge from drowning the rest. Colours vary more, so they count for less.
    return unit(np.concatenate([unit(np.sqrt(edges)), (colours - 0.5) / np.sqrt(len(colours))]))
