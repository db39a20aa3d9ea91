"""The keys of the task's [learner] table."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from labelsieve.features import PIXELS, TFIDF, EncoderNames

Count = Annotated[int, Meta(ge=0)]
Weighting = Literal["tfidf", "counts"]
StopWords = Literal["english"] | tuple[str, ...]


class Options(Struct, frozen=True, kw_only=True):
    """The options of `sieve` and `nb-em`. One that is None is chosen from the data."""

    trust: bool = False
    """Give every answer its full weight. Answers are still judged, and the expert is still asked."""
    encoder: Annotated[str, Meta(min_length=1)] = TFIDF
    """For text: "tfidf", or a sentence model's hub name or folder."""
    image_encoder: Annotated[str, Meta(min_length=1)] | None = None
    """For images: "pixels", or a vision model's hub name or folder."""
    fine_tune: bool = False
    """Tune the sentence model on the labels, and serve the result if it is better."""
    classifiers: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    """The names of the classifiers that the committee may use. By default it may use all."""
    miss_costs: dict[str, Annotated[float, Meta(ge=1e-6, le=1e6)]] = {}
    """What it costs to miss an event of each class. The other classes cost 1."""

    # The rest are for Naive Bayes.
    fold_case: bool | None = None
    punctuation: bool | None = None
    """Count each punctuation mark as a word."""
    drop_frequent: Count | None = None
    drop_singletons: bool | None = None
    stop_words: StopWords | None = None
    tied_words: Count | None = None
    """Keep only this many words, those most tied to some class. 0 keeps all."""
    weighting: Weighting | None = None
    smoothing: Annotated[float, Meta(ge=1e-6, le=1e6)] | None = None
    """Added to the count of every word in every class."""
    unlabelled_weight: Annotated[float, Meta(ge=0, le=1)] | None = None
    """What an unlabelled event counts for beside a labelled one. 0 turns EM off."""

    def __post_init__(self) -> None:
        if self.encoder == PIXELS:
            raise ValueError(
                f"encoder is for text, and {PIXELS!r} reads images. "
                f"Set image_encoder instead, as in simulate's --set image_encoder={PIXELS}"
            )
        if self.image_encoder == TFIDF:
            raise ValueError(f"image_encoder is for images, and {TFIDF!r} reads text. Set encoder instead")

    @property
    def encoders(self) -> EncoderNames:
        return EncoderNames(self.encoder, self.image_encoder)
