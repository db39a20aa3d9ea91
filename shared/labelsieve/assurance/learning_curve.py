"""The learning curve so far, which tells whether more labels are worth paying for."""

import math

import msgspec
import numpy as np
from msgspec import Struct

from labelsieve.assurance.estimates import Estimate, difference, paired_difference
from labelsieve.core.batch import Bools
from labelsieve.ledger.store import Store

STORED_AS = "learning_curve"
GROWTH = math.sqrt(2)
"""A point is kept each time the labels grow by this factor, so one always lies near half of today's count."""


class Point(Struct, frozen=True):
    labels: int
    accuracy: Estimate


class Progress(Struct, frozen=True):
    curve: list[Point]
    """The accuracy at each number of labels, ending with today's model."""
    halfway: int | None
    """The number of labels at the curve's point that is nearest to half of today's."""
    gain: Estimate | None
    """How much accuracy has risen since that point."""


class _Kept(Struct):
    basis: str
    points: list[Point] = []
    right: list[bytes] = []
    """For each point, one bit for each held-out event, which says whether the model got it right."""
    times: list[float] = []
    """When the latest points were measured. Format 2 did not store that."""


class LearningCurve:
    def __init__(self, store: Store, basis: str) -> None:
        """Load the stored curve, unless it has another `basis`, a hash of the learner and the test."""
        stored = store.get(STORED_AS)
        kept = msgspec.json.decode(stored, type=_Kept) if stored else None
        self._kept = kept if kept and kept.basis == basis else _Kept(basis)
        self._unsaved = False

    def wants(self, labels: int) -> bool:
        return labels >= GROWTH * self._kept.points[-1].labels if self._kept.points else labels > 0

    def add(self, today: Point, right: Bools | None, now: float = 0.0) -> Progress:
        """Add today's accuracy.

        `right` says which held-out events were right, if it was measured on those.
        """
        kept = self._kept
        if self.wants(today.labels):
            kept.points.append(today)
            kept.right.append(b"" if right is None else np.packbits(right).tobytes())
            kept.times.append(now)
            self._unsaved = True
        curve = [*(point for point in kept.points if point.labels < today.labels), today]
        distances = [abs(math.log(2 * point.labels / today.labels)) for point in curve[:-1]]
        if min(distances, default=math.inf) > math.log(GROWTH):
            return Progress(curve, None, None)
        half = int(np.argmin(distances))
        if right is None:
            return Progress(curve, curve[half].labels, difference(today.accuracy, curve[half].accuracy))
        earlier = np.unpackbits(np.frombuffer(kept.right[half], np.uint8), count=len(right)).astype(bool)
        return Progress(curve, curve[half].labels, paired_difference(right, earlier, np.ones(len(right))))

    def forget_since(self, time: float) -> None:
        """Drop the points that were measured from this time on, when an audit was answered by mistake."""
        kept = self._kept
        while kept.times and kept.times[-1] >= time:
            del kept.points[-1], kept.right[-1], kept.times[-1]
            self._unsaved = True

    def unsaved(self) -> dict[str, bytes]:
        changed, self._unsaved = self._unsaved, False
        return {STORED_AS: msgspec.json.encode(self._kept)} if changed else {}
