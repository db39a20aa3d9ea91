"""Scaling numbers in any unit into columns of comparable size. A time arrives here as several numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats
from labelsieve.features import EncoderNames
from labelsieve.features.field_encoder import FieldEncoder

LINEAR_DEVIATIONS = 4.0
"""Beyond about this many typical deviations from its median, a number counts by its logarithm."""
RANGE_QUANTILES = (0.002, 0.998)
"""The quantiles between which a column's range is measured."""
MAX_RANGES = 1.25
"""A value further from the median than this many ranges is clipped."""
SENTINEL_GAP, SENTINEL_OTHERS = 3.0, 10
"""A value is a code, such as -999, if it lies this many ranges from at least so many other values."""
SMALLEST_UNIT = 1e-37
"""About the smallest number that single precision holds."""
MIN_BLANKS = 5
"""A field with this many blanks gets a column that marks them."""


@dataclass(frozen=True)
class NumberEncoder(FieldEncoder):
    """Centres and scales each number that varies. A missing one becomes its median."""

    names: tuple[str, ...]
    medians: Floats
    units: Floats
    ranges: Floats
    gaps: tuple[str, ...] = ()
    """The numbers that are often missing. Each has a second column that says so."""

    @classmethod
    def fit(cls, events: Batch, names: EncoderNames) -> Self:
        # Sorted, so that the order of a record's keys changes nothing.
        order = sorted(range(len(events.names)), key=events.names.__getitem__)
        scalings = {events.names[column]: _scaling(events.numbers[:, column]) for column in order}
        varying = {name: scaling for name, scaling in scalings.items() if scaling}
        medians, units, ranges = np.reshape(list(varying.values()), (-1, 3)).T
        blanks = np.isnan(events.numbers).sum(axis=0)
        gaps = tuple(events.names[column] for column in order if MIN_BLANKS <= blanks[column] < len(events))
        return cls(tuple(varying), medians, units, ranges, gaps)

    def encode(self, events: Batch) -> Floats:
        # Centred in double precision, as a timestamp has no digits to spare.
        numbers = np.empty((len(events), len(self.names)), dtype=np.float32)
        with np.errstate(over="ignore"):
            np.subtract(events.columns(self.names), self.medians, out=numbers)
            numbers /= self.units.clip(SMALLEST_UNIT).astype(np.float32)
        np.arcsinh(numbers, out=numbers)
        numbers /= self.ranges.astype(np.float32)
        numbers.clip(-MAX_RANGES, MAX_RANGES, out=numbers)
        numbers[np.isnan(numbers)] = 0
        return np.hstack([numbers, np.isnan(events.columns(self.gaps))]) if self.gaps else numbers

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"medians": self.medians, "units": self.units, "ranges": self.ranges}
        return {"names": self.names, "gaps": self.gaps}, arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        scaling = arrays["medians"], arrays["units"], arrays["ranges"]
        return cls(tuple(settings["names"]), *scaling, tuple(settings["gaps"]))


def _scaling(column: Floats) -> tuple[float, float, float] | None:
    """A column's median, its unit, and its range in those units, or None if it is constant."""
    present = _without_sentinels(np.sort(column[np.isfinite(column)].astype(float)))
    if not len(present) or present[0] == present[-1]:
        return None
    median = present[len(present) // 2]
    deviations = np.sort(np.abs(present[present != median] - median))
    unit = LINEAR_DEVIATIONS * deviations[len(deviations) // 2]
    places = [0, *(round(share * (len(present) - 1)) for share in RANGE_QUANTILES), -1]
    with np.errstate(over="ignore"):
        least, low, high, most = np.arcsinh((present[places] - median) / unit)
    return median, unit, (high - low) or (most - least)


def _without_sentinels(ordered: Floats) -> Floats:
    """Drop codes such as -999, which would stretch the range until the real values all looked alike."""
    values = np.unique(ordered)
    if len(values) < SENTINEL_OTHERS + 2:
        return ordered
    low, high = values[1], values[-2]
    gap = SENTINEL_GAP * (high - low)
    real: Floats = ordered[(ordered >= low - gap) & (ordered <= high + gap)]
    return real
