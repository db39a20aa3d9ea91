"""Reading the image in a record: checking it, turning it upright, and making a small copy for models."""

import base64
import binascii
import io
import re
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError
from labelsieve.inputs.fields import with_value
from labelsieve.inputs.records import lookup

IMAGE = "image"
"""The field of a folder's rows that holds the image, unless the task names another."""
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF")
MAX_PIXELS = 50_000_000
MAX_SCANS = 100
"""A progressive JPEG has about ten scans. One with thousands is small, but takes minutes to decode."""
THUMBNAIL_SIDE, THUMBNAIL_BYTES = 256, 50_000
"""A batch holds an image within these bounds as it is, and a smaller copy of any other."""
MAX_EMBEDDED_BYTES, MAX_EMBEDDED_SIDE = 300_000, 2000
"""A larger image from a file or from Python is shrunk, so that its event stays within the limit on size."""
MAX_EMBEDDED_CHARACTERS = MAX_EMBEDDED_BYTES * 4 // 3 + 100

_QUALITY = 90
_NEARLY_WHITE = 230
_REDUCIBLE = ("L", "LA", "RGB", "RGBA")
_INLINE = re.compile(r"\s*(data:|iVBORw0KGgo|[/_]9j[/_]|UklGR|SUkqA|TU0AK)")
"""The start of a data URI, or of each format's file in base64."""
_URL = re.compile(r"\s*[A-Za-z][\w+.-]+://")
_FORMAT_NAMES = "PNG, JPEG, WebP or TIFF"


def is_inline(value: Any) -> bool:
    """Whether a value holds an image itself, as a data URI or in base64."""
    return isinstance(value, str) and bool(_INLINE.match(value))


def is_url(value: str) -> bool:
    return bool(_URL.match(value))


def file_of(value: Any) -> bytes:
    """The image file that a data URI or base64 holds."""
    if not is_inline(value):
        hint = ". No URL is ever fetched" if isinstance(value, str) and is_url(value) else ""
        raise InputError(
            f"it should be a {_FORMAT_NAMES} file in base64 or a data URI, and is {str(value)[:40]!r}{hint}"
        )
    encoded = "".join(value.rpartition(",")[2].split()).rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), altchars=b"-_", validate=True)
    except (binascii.Error, ValueError):
        raise InputError("it is not valid base64") from None


def decode(file: bytes, side: int | None = None) -> Image.Image:
    """An image file as upright RGB pixels. With `side`, a much larger one is made smaller on the way."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(file), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO") and file.count(b"\xff\xda") > MAX_SCANS + len(file) // 20_000:
                raise ValueError(f"it has more than {MAX_SCANS} scans")
            if side:
                image.draft(None, (side, side))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            factor = min(image.size) // (2 * side) if side and image.mode in _REDUCIBLE else 0
            return _in_colour(image.reduce(factor) if factor > 1 else image)
    except Image.DecompressionBombError:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(f"it is not a {_FORMAT_NAMES} file") from None
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file.
        raise InputError(f"it is damaged ({error})") from None


def why_unusable(path: str, error: Exception) -> str:
    """The message that refuses the image in a record's field."""
    return f"the image{'' if path == IMAGE else f' in {path}'} cannot be used: {error}"


def thumbnail(path: str, value: Any) -> bytes | None:
    """The image in a record's field as a small file, or None if blank. Raises InputError if unusable."""
    if value is None or value == "":
        return None
    try:
        image = decode(file := file_of(value), THUMBNAIL_SIDE)
    except InputError as error:
        raise InputError(why_unusable(path, error)) from None
    if max(image.size) < THUMBNAIL_SIDE and len(file) <= THUMBNAIL_BYTES:
        return file
    size = min(image.width, THUMBNAIL_SIDE), min(image.height, THUMBNAIL_SIDE)
    return _saved(image.resize(size, reducing_gap=3), "JPEG")


def embedded(source: bytes | Image.Image) -> str:
    """An image file, or an image of Pillow's, as a data URI that fits in an event."""
    if isinstance(source, bytes):
        file = source
    elif source.width * source.height > MAX_PIXELS:
        raise InputError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    else:
        file = _saved(_in_colour(ImageOps.exif_transpose(source)), "PNG", compress_level=1)
    if len(file) > MAX_EMBEDDED_BYTES:
        file = _shrunk(decode(file, MAX_EMBEDDED_SIDE // 2), MAX_EMBEDDED_SIDE)
    return _data_uri(file)


def with_embedded_image(record: Record, path: str) -> Record:
    """A record from Python with its image as text, if that was bytes, an image of Pillow's, or too large."""
    value = lookup(record, path)
    try:
        if is_inline(value) and len(value) > MAX_EMBEDDED_CHARACTERS:
            value = file_of(value)
        if isinstance(value, bytes | bytearray | Image.Image) and value != b"":
            return with_value(record, path, embedded(bytes(value) if isinstance(value, bytearray) else value))
    except InputError as error:
        raise InputError(why_unusable(path, error)) from None
    return record


def viewable(value: Any, side: int = MAX_EMBEDDED_SIDE) -> str | None:
    """A record's image, upright and opaque, as a data URI of PNG or JPEG. None unless it is a usable one."""
    try:
        image = decode(file_of(value), side)
    except InputError:
        return None
    image.thumbnail((side, side))
    is_small = max(image.size) <= THUMBNAIL_SIDE
    return _data_uri(_saved(image, "PNG" if is_small else "JPEG"))


def _in_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Converting would clip 16-bit and floating-point greys to white, so they are scaled first.
        greys = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0).clip(0)
        image = Image.fromarray((greys / (greys.max() or 1) * 255).round().astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    # A white drawing would vanish on white.
    visible = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    is_white = visible.count[0] and visible.extrema[0][0] >= _NEARLY_WHITE
    background = Image.new("RGBA", image.size, "black" if is_white else "white")
    return Image.alpha_composite(background, image).convert("RGB")


def _shrunk(image: Image.Image, side: int) -> bytes:
    image.thumbnail((side, side))
    file = _saved(image, "JPEG", quality=80)
    return file if len(file) <= MAX_EMBEDDED_BYTES else _shrunk(image, max(image.size) * 3 // 4)


def _saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **{"quality": _QUALITY, "icc_profile": None, "exif": b"", **options})
    return file.getvalue()


def _data_uri(file: bytes) -> str:
    kinds = {b"\x89P": "png", b"\xff\xd8": "jpeg", b"RI": "webp", b"II": "tiff", b"MM": "tiff"}
    if file[:2] not in kinds:
        raise InputError(f"it is not a {_FORMAT_NAMES} file")
    return f"data:image/{kinds[file[:2]]};base64,{base64.b64encode(file).decode()}"
