"""Novelty detection: finding the unfamiliar events, which resemble nothing that was labelled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints
from labelsieve.features import EncoderNames
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.space import VECTOR_ENCODERS, vector_encoders
from labelsieve.learners.classifiers.base import TrainingSet, nested, under
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.novelty.content import FLAGGED, ContentNovelty, Predict
from labelsieve.learners.novelty.numbers import NumberRanges

MIN_ROWS, MAX_ROWS = 25, 20_000
"""The bounds on the labelled rows to fit on. Fewer could not show what rare but ordinary events are like."""


@dataclass(frozen=True, eq=False)
class NoveltyDetector:
    """Marks an event as unfamiliar by its text, its image or its numbers. The default marks none."""

    contents: Mapping[str, ContentNovelty] = field(default_factory=dict)
    """By the kind of field."""
    numbers: NumberRanges | None = None

    @classmethod
    def fit(
        cls, data: TrainingSet, expected: Floats, predict: Predict, names: EncoderNames, unseen: Bools
    ) -> Self:
        """Fit on the labelled events. `expected` has each row's out-of-sample probabilities.

        `unseen` marks the rows that the encoders were not tuned on.
        """
        rows = first_of_each(data.groups, np.flatnonzero(data.confidence > 0))
        if len(rows) < MIN_ROWS:
            return cls()
        # The sample is counted back from the newest row, so that it always includes the latest events.
        rows = rows[::-1][:: len(rows) // MAX_ROWS + 1][::-1]
        encoders, contents = vector_encoders(data.typical(), names), {}
        for kind, encoder in encoders.items():
            if len(own := _checked(encoder, data.events, rows)) >= MIN_ROWS and unseen[own].any():
                about = encoder, unseen[own], FLAGGED / len(encoders)
                contents[kind] = ContentNovelty.fit(data.take(own), expected[own], predict, *about)
        return cls(contents, NumberRanges.fit(data.events.pick(rows), data.positions[rows]))

    def extended(self, events: Batch, labels: Ints) -> Self:
        """The detector that also knows the words of these labelled events, as it would after a refit."""
        if not len(events):
            return self
        return replace(self, contents={k: own.extended(events, labels) for k, own in self.contents.items()})

    def unfamiliar(self, events: Batch, probabilities: Floats, read: Ints | None = None) -> Bools:
        """Mark the unfamiliar events. If `read` is given, only those rows' texts are checked."""
        found = self.numbers.outside(events) if self.numbers else np.zeros(len(events), dtype=bool)
        rows = np.arange(len(events)) if read is None else read
        for content in self.contents.values():
            if len(own := _checked(content.encoder, events, rows)):
                found[own] |= content.novelty(events.pick(own), probabilities[own]) > content.limit
        return found

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        parts = {f"{kind}s": content.dump() for kind, content in self.contents.items()}
        parts |= {"numbers": self.numbers.dump()} if self.numbers else {}
        arrays = {key: array for name, (_, own) in parts.items() for key, array in nested(name, own).items()}
        return {name: settings for name, (settings, _) in parts.items()}, arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        stored = {name: each for each in VECTOR_ENCODERS if (name := f"{each.kind}s") in settings}
        return cls(
            {
                each.kind: ContentNovelty.load(each, settings[name], under(name, arrays))
                for name, each in stored.items()
            },
            NumberRanges.load(settings["numbers"], under("numbers", arrays))
            if "numbers" in settings
            else None,
        )


def _checked(encoder: VectorEncoder, events: Batch, rows: Ints) -> Ints:
    """The rows to check with this encoder. Those with an empty text are, and those with no image are not."""
    items = encoder.items(events)
    return rows[:0] if items is None else rows[[items[row] != b"" for row in rows.tolist()]]
