"""Turning events into matrices of features. Nothing in this package uses labels."""

from dataclasses import dataclass

TFIDF = "tfidf"
"""The name of the default text encoder, which needs no download."""
PIXELS = "pixels"
"""The name of the image encoder that needs no download."""


@dataclass(frozen=True, slots=True)
class EncoderNames:
    """Which encoder reads each kind of field that has a choice of them."""

    text: str = TFIDF
    image: str | None = None
    """None is the best image encoder that is installed."""
