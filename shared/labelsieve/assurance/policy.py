"""The rules that go with a model: which predictions are sure, and which events to draw for audits."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec import Struct

from labelsieve.assurance.calibration import LEAST_DOUBT, Calibration
from labelsieve.core.batch import Batch, Bools, Floats, Ints

BIN_FLOORS = 1 - np.geomspace(LEAST_DOUBT, 1, 160)
"""The least confidence in each bin of a histogram, surest first. Each allows 7% more doubt than the last."""
OTHER_CLASSES = ""
"""The name of the group of all the classes that have no precision of their own."""
USUALLY_PRESENT = 0.9
"""A field is required if this share of the audited events have it. A rarer one is optional by nature."""


def bins_of(confidences: Floats) -> Ints:
    return np.searchsorted(-BIN_FLOORS, -confidences)


class RequiredFields(Struct, frozen=True):
    """What the audited events nearly all had. Their audits say nothing about an event that lacks it."""

    numbers: tuple[str, ...] = ()
    categories: dict[str, frozenset[str] | None] = {}
    """Each with all of its values, if the audits seem to have met them all."""
    text: bool = False
    image: bool = False

    @classmethod
    def of(cls, events: Batch) -> Self:
        enough = USUALLY_PRESENT * len(events)
        present = np.count_nonzero(~np.isnan(events.numbers), axis=0)
        categories: dict[str, frozenset[str] | None] = {}
        for name, values in events.categories.items():
            counts = Counter(filter(None, values))
            if counts.total() >= enough:
                # By Good and Turing's estimate, values that were seen only once mean that there are more.
                categories[name] = None if 1 in counts.values() else frozenset(counts)
        numbers = tuple(name for name, count in zip(events.names, present, strict=True) if count >= enough)
        texts, images = (sum(map(bool, items or ())) for items in (events.texts, events.images))
        return cls(numbers, categories, texts >= enough, 0 < images >= enough)

    def met_by(self, events: Batch) -> Bools:
        blanks = np.isnan(events.columns(self.numbers))
        met = np.asarray(~blanks.any(axis=1)) if blanks.any() else np.ones(len(events), dtype=bool)
        for name, known in self.categories.items():
            values = events.categories.get(name, [None] * len(events))
            met &= np.fromiter(map(known.__contains__ if known else bool, values), bool, len(events))
        if self.text:
            met &= np.array([bool(text.strip()) for text in events.texts or [""] * len(events)], dtype=bool)
        if self.image:
            met &= np.array(list(map(bool, events.images or [b""] * len(events))), dtype=bool)
        return met


class Policy(Struct, frozen=True):
    """A release's certificate, and how scorers draw audits. Confidences here are before calibration."""

    threshold: float | None = None
    """The least confidence that is certified, for a class with no precision of its own."""
    calibration: Calibration = Calibration()
    class_thresholds: dict[str, float | None] = {}
    required: RequiredFields = RequiredFields()
    suspended: bool = False
    """Nothing is sure for now, whatever the thresholds. Predictions that clear them are still checked."""
    checked_at: float = 0.0
    """When an audit or a drift check was last answered, to the hour."""
    draw_weights: tuple[float, ...] = (1.0,) * len(BIN_FLOORS)
    """For each bin of confidence, an event's relative chance of being drawn for an audit."""
    class_weights: dict[str, float] = {}
    """The least such weight for a prediction of a class with its own precision."""

    @property
    def has_threshold(self) -> bool:
        return any(found is not None for found in (self.threshold, *self.class_thresholds.values()))

    def thresholds(self, classes: Sequence[str]) -> Floats:
        """The threshold of each of these classes, which is infinite where none is certified."""
        found = (self.class_thresholds.get(name, self.threshold) for name in classes)
        return np.array([np.inf if threshold is None else threshold for threshold in found])

    def weights(self, bins: Ints, columns: Ints, classes: Sequence[str]) -> Floats:
        """The weight in the draw of predictions in these bins of confidence, of these columns' classes."""
        by_class = np.array([self.class_weights.get(name, 1.0) for name in classes])
        return np.asarray(np.maximum(np.array(self.draw_weights)[bins], by_class[columns]))
