"""The fitted Gaussian process: a weighted sum of kernels around the labelled events of the nearest cell."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from labelsieve.core.batch import Arrays, Batch, Floats, Ints
from labelsieve.features.field_encoder import VectorEncoder
from labelsieve.features.space import FeatureSpace, Points, kernel
from labelsieve.learners.classifiers.base import FittedClassifier, nested, under

KERNELS_PER_BLOCK = 1 << 16
"""How many kernel values are computed together: few enough for the processor's cache."""
MIN_BLOCK_ROWS = 256
KEPT_BYTES = 40_000_000
"""The bound on the dense parts of the cells' cached points. The rare terms of texts take as much again."""
LOGITS_PER_UNIT = 8.0
"""The factor that turns the regression's means into logits."""


def damped(logits: Floats, damping: float) -> Floats:
    """Shrink the rows in which the regression gives some class a share below zero. No label changes.

    Such a row is an extrapolation. Its leading class overshoots too, so it would seem surest of all.
    """
    deficits = (-logits.min(axis=1, keepdims=True) / LOGITS_PER_UNIT - 1 / logits.shape[1]).clip(0)
    shrunk: Floats = logits / (1 + damping * deficits)
    return shrunk


@dataclass(frozen=True, slots=True)
class KernelExpansion:
    """One cell's logits, as a weighted sum of kernels."""

    rows: Ints
    """The labelled events on which the kernels are centred, in ascending order."""
    coefficients: Floats
    """A row for each kernel and a last row of offsets, with a column for each class."""

    def logits(self, centres: Points, points: Points) -> Floats:
        logits = np.empty((len(points), self.coefficients.shape[1]), dtype=np.float32)
        step = max(MIN_BLOCK_ROWS, KERNELS_PER_BLOCK // len(self.rows))
        for start in range(0, len(points), step):
            block = slice(start, start + step)
            distances = centres.distances(points.take(block) if len(points) > step else points, np.float32)
            np.matmul(kernel(distances).T, self.coefficients[:-1], out=logits[block])
        logits += self.coefficients[-1]
        return logits


@dataclass(frozen=True, eq=False)
class KernelPredictor(FittedClassifier):
    space: FeatureSpace
    fitted: Points
    recent: Points
    """The labelled events that came after the last refit. They are stored apart, as they change often."""
    centroids: Floats
    cells: tuple[KernelExpansion, ...]
    damping: float = 0.0
    _gathered: dict[int, Points] = field(default_factory=dict, init=False)

    def points(self, rows: Ints) -> Points:
        split = int(np.searchsorted(rows, len(self.fitted)))
        fitted = self.fitted if split == len(self.fitted) else self.fitted.take(rows[:split])
        return (
            fitted.extended(self.recent.take(rows[split:] - len(self.fitted)))
            if split < len(rows)
            else fitted
        )

    def _centres(self, number: int) -> Points:
        """A cell's points. They are cached, as gathering them costs more than scoring a few events."""
        if (centres := self._gathered.get(number)) is None:
            centres = self.points(self.cells[number].rows).indexed()
            if len(self._gathered) * centres.table.nbytes < KEPT_BYTES:
                self._gathered[number] = centres
        return centres

    def gaps(self, points: Points) -> Floats:
        """Each point's squared distance to each cell's centroid, less that to its nearest centroid."""
        distances = np.sum(self.centroids**2, axis=1) - 2 * points.dense @ self.centroids.T
        gaps: Floats = distances - distances.min(axis=1, keepdims=True)
        return gaps

    def logits(self, events: Batch) -> Floats:
        return damped(self._undamped(self.space.transform(events)), self.damping)

    def _undamped(self, points: Points) -> Floats:
        if len(self.cells) == 1:
            return self.cells[0].logits(self._centres(0), points)
        nearest = self.gaps(points).argmin(axis=1)
        logits = np.empty((len(points), self.cells[0].coefficients.shape[1]), dtype=np.float32)
        for cell_number in np.unique(nearest):
            rows = np.flatnonzero(nearest == cell_number)
            logits[rows] = self.cells[cell_number].logits(self._centres(cell_number), points.take(rows))
        return logits

    def encoders(self) -> list[VectorEncoder]:
        return list(self.space.encoders.values())

    def dump(self) -> tuple[dict[str, Any], Arrays]:
        settings, space = self.space.dump()
        arrays = {**nested("space", {**space, "centroids": self.centroids})}
        arrays |= {**nested("fitted", self.fitted.dump()), **nested("recent", self.recent.dump())}
        for number, cell in enumerate(self.cells):
            arrays |= {f"{number}/rows": cell.rows, f"{number}/coefficients": cell.coefficients}
        return settings | {"damping": self.damping}, arrays

    @classmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        centroids = arrays["space/centroids"]
        cells = tuple(
            KernelExpansion(arrays[f"{n}/rows"], arrays[f"{n}/coefficients"]) for n in range(len(centroids))
        )
        fitted, recent = (Points.load(under(name, arrays)) for name in ("fitted", "recent"))
        space = FeatureSpace.load(settings, under("space", arrays))
        return cls(space, fitted, recent, centroids, cells, settings.get("damping", 0.0))
