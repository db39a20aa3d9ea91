"""Novelty in a text or an image: the model is unsure of it, and it matches no class's profile well."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self, TypeVar

import numpy as np
from scipy.special import entr

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints
from labelsieve.features import TFIDF, EncoderNames
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.texts import TextEncoder
from labelsieve.learners.classifiers.base import TrainingSet, nested, under
from labelsieve.learners.novelty.profiles import Centroids, ClassProfiles, Vocabularies

FLAGGED = 0.04
"""The share of labelled events above the limit: the most that kept held-out training texts under 5%."""
WORDS, MEANING, IMAGE = 1.5, 0.5, 2.0
"""The weights of a text's vocabulary, of its embedding and of an image's, where the entropy's is 1.

They are in standard deviations, and those for texts were chosen on held-out training texts.
"""
LEAST_SPREAD = 0.02
"""Where all the labelled events score alike, a slight difference must not count as many deviations."""
MIN_SAMPLE, MAX_SAMPLE = 200, 1000

Profiles = TypeVar("Profiles", bound=ClassProfiles)
Predict = Callable[[Batch], Floats]


@dataclass(frozen=True, eq=False)
class ContentNovelty:
    """Scores how novel a text or an image is. One that scores above `limit` is unfamiliar."""

    vocabularies: Vocabularies | None
    centroids: Centroids | None
    """Only for embeddings. On tf-idf they add nothing to the vocabularies."""
    entropy_weight: float
    limit: float = math.inf

    @classmethod
    def fit(
        cls,
        data: TrainingSet,
        expected: Floats,
        predict: Predict,
        encoder: VectorEncoder,
        unseen: Bools,
        flagged: float,
    ) -> Self:
        """`unseen` marks the rows that the encoder was not tuned on. The limit flags `flagged` of those."""
        entropy, is_text = entr(expected[unseen]).sum(axis=1), isinstance(encoder, TextEncoder)
        terms = [entropy / _spread(entropy)]

        def profiles(kind: type[Profiles], encoder: VectorEncoder, weight: float) -> Profiles:
            fitted, matches = kind.fit(data, expected, encoder)
            weight /= _spread(matches[unseen])
            terms.append(-weight * matches[unseen])
            return replace(fitted, weight=weight)

        vocabularies = centroids = None
        if is_text:
            words = encoder if encoder.name == TFIDF else TextEncoder.fit(data.typical(), EncoderNames(TFIDF))
            vocabularies = profiles(Vocabularies, words, WORDS)
        if encoder.name != TFIDF:
            centroids = profiles(Centroids, encoder, MEANING if is_text else IMAGE)
        found = cls(vocabularies, centroids, 1 / _spread(entropy))
        held_out = np.sum(terms, axis=0)
        limit = _limit(held_out, flagged)
        # Labelled events are the hardest ones, so the random sample of the stream may allow a lower limit.
        labelled, sampled = encoder.items(data.events) or (), encoder.items(data.unlabelled) or ()
        known = {*labelled, b""}
        if (
            len(rows := [row for row, item in enumerate(sampled) if item not in known][-MAX_SAMPLE:])
            >= MIN_SAMPLE
        ):
            # Those of the sample that were labelled count by their held-out scores. A cascade labels all the
            # hard ones, and without them the limit would be far too low.
            scores, sample = (
                dict(zip(compress(labelled, unseen), held_out, strict=True)),
                data.unlabelled.pick(rows),
            )
            hard = [scores[item] for item in sampled[rows[0] :] if item in scores]
            limit = min(limit, _limit(np.append(found.novelty(sample, predict(sample)), hard), flagged))
        return replace(found, limit=limit)

    @property
    def encoder(self) -> VectorEncoder:
        """The field's own encoder."""
        profiles = self.centroids or self.vocabularies
        assert profiles
        return profiles.encoder

    def novelty(self, events: Batch, probabilities: Floats) -> Floats:
        """Score each event: its prediction's weighted entropy, less its matches to the classes' profiles."""
        matches = (part.match(events, probabilities) for part in (self.vocabularies, self.centroids) if part)
        return np.asarray(self.entropy_weight * entr(probabilities).sum(axis=1) - sum(matches))

    def extended(self, events: Batch, labels: Ints) -> Self:
        return replace(self, vocabularies=self.vocabularies and self.vocabularies.extended(events, labels))

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, arrays = self.centroids.dump() if self.centroids else ({}, {})
        if self.vocabularies:
            settings["vocabularies"], own = self.vocabularies.dump()
            arrays = {**arrays, **nested("vocabularies", own)}
        return settings | {"weight": self.entropy_weight, "limit": self.limit}, arrays

    @classmethod
    def load(cls, kind: type[VectorEncoder], settings: dict[str, Any], arrays: Arrays) -> Self:
        """Load what `dump` gave. A model of format 2 has centroids, on any encoder, and no vocabularies."""
        words = settings.get("vocabularies")
        vocabularies = Vocabularies.load(kind, words, under("vocabularies", arrays)) if words else None
        centroids = Centroids.load(kind, settings, arrays) if "encoder" in settings else None
        return cls(vocabularies, centroids, settings["weight"], settings["limit"])


def _spread(values: Floats) -> float:
    return max(float(values.std()), LEAST_SPREAD)


def _limit(novelty: Floats, flagged: float) -> float:
    """The quantile that flags this share of the scores, raised by a standard error to be cautious."""
    above = flagged * len(novelty)
    return float(np.sort(novelty)[-max(1, int(above - math.sqrt(above)))])
