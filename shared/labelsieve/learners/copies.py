"""Grouping labelled events that are copies or near copies of each other.

Copies usually carry the same label, right or wrong. A classifier that has seen one of them predicts the label
of the others, so every out-of-sample estimate leaves out a row's whole group.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from labelsieve.core.batch import Batch, Bools, Floats, Ints
from labelsieve.features import PIXELS, TFIDF, EncoderNames
from labelsieve.features.space import FeatureSpace, Points
from labelsieve.task import TimePart

MAX_COPIES = 10
"""The size of the largest group. An event that recurs more often is a pattern, which must be learnable."""
NUMBERS_RATIO, TEXT_RATIO = 0.05, 0.35
"""Copies have a squared distance below this share of that to the nearest row outside the largest group.

Unrelated texts are all about equally far apart, so the ratio can be larger for them.
"""
VECTOR_WEIGHT = 100.0
"""So high that the other fields only tell apart events with the same text or image."""
ROUNDING = 1e-4
"""Squared distances below this count as zero."""
BLOCK_ROWS = 4000
"""The most rows that are all compared with each other."""
RECENT_ROWS = 1000
"""Until the next refit, a new row is compared with this many of the latest rows."""
TIME_SUFFIXES = tuple(f"[{part}]" for part in get_args(TimePart))
"""The ends of the names of the numbers that stand for a time."""


@dataclass(frozen=True, slots=True)
class Copies:
    """The groups of copies among the labelled events, and what is needed to add a new event to one."""

    groups: Ints
    """For each row, the first row of its group."""
    space: FeatureSpace
    recent: Points
    ratio: float

    @classmethod
    def find(cls, events: Batch, typical: Batch, groups: Ints | None = None) -> Self:
        """Group these events, unless their `groups` are known. The features are scaled by `typical`."""
        # A copy is often made later. So times are ignored, if the other fields can tell events apart.
        times = [name for name in events.names if name.endswith(TIME_SUFFIXES)]
        if times and (events.texts is not None or not _repeat_by_chance(events.without(times))):
            typical = typical.without(times)
        space = FeatureSpace.fit(typical, EncoderNames(TFIDF, PIXELS))
        space = replace(space, weights=dict.fromkeys(space.encoders, VECTOR_WEIGHT))
        ratio = (
            TEXT_RATIO if "text" in space.encoders else 0.0 if _repeat_by_chance(events) else NUMBERS_RATIO
        )
        if groups is not None:
            return cls(groups, space, space.transform(events.pick(range(len(events))[-RECENT_ROWS:])), ratio)
        points, pairs = space.transform(events), []
        for rows in _blocks(points.dense, np.arange(len(events))):
            block = points.take(rows)
            close = _close(block.indexed().distances(block, np.float32), ratio)
            pairs.append(rows[np.argwhere(close & close.T)])
        first, second = np.concatenate(pairs).T
        links = sparse.coo_matrix((np.ones(len(first)), (first, second)), shape=(len(events), len(events)))
        components = connected_components(links, directed=False)[1]
        groups = np.unique(components, return_index=True)[1][components]
        return cls(groups, space, points.take(np.arange(len(events))[-RECENT_ROWS:]), ratio)

    def extended(self, events: Batch) -> Self:
        """Return the groups of `events`, whose first rows are those that were already grouped."""
        if (known := len(self.groups)) == len(events):
            return self
        new = self.space.transform(events.span(known, len(events)))
        points, groups = self.recent.extended(new), np.append(self.groups, np.arange(known, len(events)))
        offset = len(events) - len(points)
        for row, close in enumerate(_close(points.distances(new, np.float32).T, self.ratio), known):
            groups[row] = groups[offset + np.flatnonzero(close)].min(initial=row)
        return replace(self, groups=groups, recent=points.take(slice(-RECENT_ROWS, None)))


def first_of_each(groups: Ints, rows: Ints) -> Ints:
    """Keep only the first of these rows from each group, in their order."""
    return rows[np.sort(np.unique(groups[rows], return_index=True)[1])]


def _close(distances: Floats, ratio: float) -> Bools:
    """For each row of squared distances, which include the distance to itself, mark those of its copies."""
    place = min(MAX_COPIES, distances.shape[1] - 1)
    outside = np.partition(distances, place, axis=1)[:, [place]]
    close: Bools = distances.clip(ROUNDING) < ratio * outside
    return close


def _blocks(points: Floats, rows: Ints) -> Iterator[Ints]:
    """Split the rows into blocks of similar events, by halving them along their first principal axis."""
    if len(rows) <= BLOCK_ROWS:
        yield rows
        return
    sample = points[rows[:: len(rows) // BLOCK_ROWS]]
    axis = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:1]
    for half in np.array_split(rows[np.argsort((points[rows] @ axis.T).sum(axis=1), kind="stable")], 2):
        yield from _blocks(points, half)


def _repeat_by_chance(events: Batch) -> bool:
    """Whether the fields allow so few different events that equal rows need not be copies."""
    values = [
        *(len(np.unique(column)) for column in events.numbers.T),
        *(len(set(column)) for column in events.categories.values()),
    ]
    return events.images is None and math.prod(values) < len(events)
