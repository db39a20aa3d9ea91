"""Small images of a few kinds."""

import base64
import io

import numpy as np
from PIL import Image


def stripes(kind, seed, side=32):
    """Noisy stripes that run across, down or slanted, each time with another width and position."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((side, side))
    along = {"across": rows, "down": columns, "slanted": (rows + columns) / 1.4}[kind]
    waves = np.sin(along / rng.uniform(1.2, 2) + rng.uniform(0, 7)) + rng.normal(0, 0.1, (side, side))
    return Image.fromarray((128 + 90 * waves).clip(0, 255).astype(np.uint8)).convert("RGB")


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_uri(image, kind="PNG"):
    return f"data:image/{kind.lower()};base64,{base64.b64encode(saved(image, kind)).decode()}"
