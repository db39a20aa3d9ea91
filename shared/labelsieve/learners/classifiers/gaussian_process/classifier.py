"""The Gaussian process classifier, which regresses onto one-hot labels."""

from dataclasses import replace

import numpy as np

from labelsieve.core.batch import Arrays, Floats, Ints
from labelsieve.features import TFIDF
from labelsieve.features.space import FeatureSpace, Points, kernel
from labelsieve.learners.classifiers.base import Classifier, Geometry, TrainingSet
from labelsieve.learners.classifiers.gaussian_process import cells
from labelsieve.learners.classifiers.gaussian_process.metric import Metric
from labelsieve.learners.classifiers.gaussian_process.predictor import (
    LOGITS_PER_UNIT,
    KernelExpansion,
    KernelPredictor,
    damped,
)
from labelsieve.learners.classifiers.gaussian_process.search import MetricSearch
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.options import Options
from labelsieve.learners.regression import Regression
from labelsieve.learners.timeline import BIAS

DAMPING = 4.0
"""In an audited task, a share of -0.25 halves an event's logits. With less, errors are among the surest.

Answers are judged without it, as a wrong answer makes its neighbours overshoot and would then hide.
"""
AT_OWN_TIME, AS_SERVED, WITHOUT_AUDITS = KINDS_OF_MEAN = range(3)
"""Each row has three held-out means. The first two differ only after drift, and the third judges answers."""
MAX_CHARACTERS = 3_000_000
"""With tf-idf the model stores every text's terms, so it is not used on more text than this."""
MIN_UNLABELLED, MAX_UNLABELLED = 500, 2000
"""How many unlabelled events smooth the vectors. Among fewer, a neighbour is often of another class."""
SEARCH_ROWS, MAX_BLOCKS = 600, 6
SEARCH_STEPS = 8
MIN_SEARCH_ROWS, MIN_ROWS_PER_CLASS = 20, 2.5
MIN_RIDGE_PER_NOISE = 0.15
"""The least ridge, as a multiple of the labellers' error rate.

Some wrong answers go unnoticed, and with less ridge the fit would bend to pass through them.
"""
MIN_WEIGHT, WITHDRAWN = 0.005, 1e-6
"""The least weight of a doubted label, and the weight of a withdrawn one."""
HALF_WEIGHT_RIDGE = 0.7
"""The ridge at which even a label that is surely wrong keeps half its weight."""
TOLERANCE = 0.05
"""A row is not learned again if its weight has changed by less than this."""
KEPT_REGRESSIONS = 24
"""The most regressions in memory, at about 15 MB each.

With more cells than this, the same cell is seldom used twice in a row, so only a sixth as many are kept.
"""


class GaussianProcess(Classifier):
    """`fit` learns the metric and lays out the cells. `update` then changes only an answer's own cell."""

    predictor_type = KernelPredictor
    predictor: KernelPredictor
    quick = follows_time = resumable = True

    def __init__(self, options: Options, least_ridge: float = 0.0) -> None:
        super().__init__(options)
        self._least_ridge = least_ridge
        self._metric: Metric | None = None
        self._variances: Floats = np.empty(0)
        self._searched = self._fitted = 0
        """The number of rows at the last search, and at the last fit."""

    def suits(self, data: TrainingSet) -> bool:
        if self.options.encoder != TFIDF or data.events.images is not None:
            return True  # No other classifier reads embeddings.
        return sum(map(len, data.events.texts or ())) <= MAX_CHARACTERS

    def fit(self, data: TrainingSet) -> None:
        plain = FeatureSpace.fit(data.typical(), self.options.encoders)
        if data.has_few_labels and len(data.unlabelled) >= MIN_UNLABELLED:
            plain = plain.smoothed_by(data.unlabelled.pick(range(len(data.unlabelled))[-MAX_UNLABELLED:]))
        metric = Metric.of(plain, self._metric)
        # Once the search has all the rows that it can use, the metric moves so little that it skips a refit.
        if not SEARCH_ROWS < self._searched == self._fitted < len(data) < 2 * self._searched:
            metric = self._search(metric, data)
        self._metric, self._fitted = metric, len(data)
        self._ridge, space = max(metric.ridge, self._least_ridge), metric.space()
        points = space.transform(data.events)
        centroids = cells.centroids(points, data.rng)
        damping = DAMPING if data.is_audited else 0.0
        self.predictor = KernelPredictor(space, points, points.take(slice(0)), centroids, (), damping)
        gaps = self.predictor.gaps(points)
        self._cell_of = gaps.argmin(axis=1)
        self._cells = [cells.cell_around(column, len(centroids)) for column in gaps.T]
        self._recently_used: list[int] = []
        self._means = np.zeros((len(KINDS_OF_MEAN), len(data), data.classes), dtype=np.float32)
        self._variances = self._padded_variances(len(data))
        self._learn(data, list(range(len(centroids))))

    def _search(self, metric: Metric, data: TrainingSet) -> Metric:
        """Learn the metric and the ridge on a sample of the rows, leaving out copies, outliers and audits."""
        usable = np.setdiff1d(np.flatnonzero(~data.outliers & (data.confidence > 0)), data.audited)
        usable = data.rng.permutation(usable)
        usable = first_of_each(data.groups, usable)
        blocks = [usable[:SEARCH_ROWS]]
        if len(usable) > cells.ONE_CELL:
            # A random sample is sparser than the data and would favour too wide a kernel, so the search uses
            # the neighbourhoods of a few random rows.
            points = metric.space().transform(data.events.pick(usable))
            anchors = points.take(slice(min(MAX_BLOCKS, len(usable) // cells.ONE_CELL + 1)))
            distances = points.distances(anchors, np.float32).T
            blocks = list(usable[np.argpartition(distances, SEARCH_ROWS)[:, :SEARCH_ROWS]])
        classes = len(np.unique(data.labels[np.concatenate(blocks)]))
        # With so few rows for each class, the search would conclude that the labels are all noise.
        if classes < 2 or len(usable) < max(MIN_SEARCH_ROWS, MIN_ROWS_PER_CLASS * classes):
            return metric
        # A first search, or one on much more data than the last, gets more steps.
        steps, self._searched = SEARCH_STEPS * (2 if len(data) > 2 * self._searched else 1), len(data)
        found = MetricSearch(metric, data, blocks).best(steps)
        return replace(found, ridge=max(found.ridge, MIN_RIDGE_PER_NOISE * float(data.noise.mean())))

    def update(self, data: TrainingSet, changed: Ints) -> None:
        if (held := len(self._cell_of)) < len(data):
            points = self.predictor.space.transform(data.events.span(held, len(data)))
            self.predictor = replace(self.predictor, recent=self.predictor.recent.extended(points))
            gaps = self.predictor.gaps(points)
            self._cell_of = np.concatenate([self._cell_of, gaps.argmin(axis=1)])
            self._means = np.pad(self._means, ((0, 0), (0, len(points)), (0, 0)))
            self._variances = self._padded_variances(len(data))
            for cell, column in zip(self._cells, gaps.T, strict=True):
                cell.rows = np.concatenate([cell.rows, held + np.flatnonzero(column <= cell.max_gap)])
        # Neighbouring cells learn these rows when they are next updated.
        nearest = set(self._cell_of[changed].tolist())
        self._learn(data, sorted(nearest, key=lambda cell_number: cell_number not in self._recently_used))

    def checkpoint(self) -> Arrays:
        return {
            "held_out": self._means.copy(),
            "variances": self._variances.copy(),
            "ridge": np.array(self._ridge),
            "cell_of": self._cell_of,
            "cell_rows": np.concatenate([cell.rows for cell in self._cells], dtype=np.int32),
            "cell_ends": np.cumsum([len(cell.rows) for cell in self._cells]),
            "max_gaps": np.array([cell.max_gap for cell in self._cells]),
        }

    def resume(self, data: TrainingSet, predictor: KernelPredictor, arrays: Arrays) -> None:
        self.predictor, self._ridge, self._cell_of = predictor, float(arrays["ridge"]), arrays["cell_of"]
        self._means, self._variances = arrays["held_out"].copy(), arrays["variances"].copy()
        rows = np.split(arrays["cell_rows"].astype(np.intp), arrays["cell_ends"][:-1])
        self._cells, self._recently_used = list(map(cells.Cell, rows, arrays["max_gaps"].tolist())), []
        # A cell's regression is computed when an answer next falls in it. `geometry` needs a lone one now.
        self._learn(data, [0] if len(rows) == 1 else [])

    def logits_as_served(self, rows: Ints) -> Floats:
        return damped(LOGITS_PER_UNIT * self._means[AS_SERVED, rows], self.predictor.damping)

    def logits_for_judging(self, rows: Ints | slice) -> Floats:
        return self._cautious_logits(WITHOUT_AUDITS, rows)

    def _cautious_logits(self, kind: int, rows: Ints | slice) -> Floats:
        """Held-out logits, which are less confident where the variance is high."""
        usual = self._variances.mean()
        scales = LOGITS_PER_UNIT * np.sqrt(2 * usual / (self._variances[rows, None] + usual))
        logits: Floats = self._means[kind, rows] * scales.astype(np.float32)
        return logits

    def geometry(self) -> Geometry:
        explained = self._explained if len(self._cells) == 1 else None
        return Geometry(self.predictor.space, self._ridge, self._variances, explained)

    def _explained(self, points: Points) -> Floats:
        (cell,) = self._cells
        assert cell.regression is not None
        cross = self._covariance_now(cell, points)
        return cross.T @ cell.regression.solve(cross) - BIAS

    def _covariance_now(self, cell: cells.Cell, points: Points) -> Floats:
        """The covariance of a cell's rows with these points at the present time."""
        similarities = kernel(self.predictor.points(cell.rows).distances(points))
        return similarities * self._data.timeline.remaining(self._data.positions)[cell.rows, None] + BIAS

    def _padded_variances(self, count: int) -> Floats:
        usual = self._variances.mean() if len(self._variances) else 0.5
        return np.concatenate([self._variances, np.full(count, usual)])[:count]

    def _weights(self, data: TrainingSet) -> Floats:
        # A large ridge means that classes overlap. A wrong answer then looks like a hard case, so doubted
        # labels keep more weight.
        least = max(MIN_WEIGHT, self._ridge**2 / (self._ridge**2 + HALF_WEIGHT_RIDGE**2))
        return np.where(data.confidence > 0, least + (1 - least) * data.confidence, WITHDRAWN)

    def _learn(self, data: TrainingSet, numbers: list[int]) -> None:
        """Bring these cells up to date, with their part of the predictor and their rows' held-out logits."""
        self._data, weights, remaining = data, self._weights(data), data.timeline.remaining(data.positions)
        expansions = dict(enumerate(self.predictor.cells))
        for number in numbers:
            cell = self._cells[number]
            if (regression := self._regress(cell, data, weights)) is None:
                continue
            self._recently_used = [*(each for each in self._recently_used if each != number), number]
            if len(self._recently_used) > KEPT_REGRESSIONS // (
                1 if len(self._cells) <= KEPT_REGRESSIONS else 6
            ):
                self._cells[self._recently_used.pop(0)].regression = None
            coefficients = LOGITS_PER_UNIT * regression.coefficients
            stacked = [coefficients * remaining[cell.rows, None], BIAS * coefficients.sum(axis=0)]
            expansions[number] = KernelExpansion(cell.rows, np.vstack(stacked, dtype=np.float32))
            self._hold_out(number, regression, expansions[number], remaining)
        self.predictor = replace(self.predictor, cells=tuple(expansions.values()))
        self.logits = self._cautious_logits(AT_OWN_TIME, slice(None))

    def _hold_out(
        self, number: int, regression: Regression, expansion: KernelExpansion, remaining: Floats
    ) -> None:
        """Work out the held-out means of a cell's own rows."""
        data, cell = self._data, self._cells[number]
        rows, groups, own = cell.rows, data.groups[cell.rows], self._cell_of[cell.rows] == number
        means, variances = regression.left_out(groups)
        self._means[:, rows[own]], self._variances[rows[own]] = means[own], variances[own]
        # A crowded cell may not train on all of its own rows. It predicts the others directly.
        if own.sum() < np.count_nonzero(self._cell_of == number):
            rest = np.setdiff1d(np.flatnonzero(self._cell_of == number), rows)
            logits = expansion.logits(*map(self.predictor.points, (rows, rest)))
            self._means[:, rest] = logits / LOGITS_PER_UNIT
        audited = np.isin(groups, data.groups[data.audited])
        if audited.any() and data.noise[rows[own & ~audited]].any():
            unaided, _ = regression.left_out(groups, np.flatnonzero(audited))
            self._means[WITHOUT_AUDITS, rows[own]] = unaided[own]
        # An audit from before a drift is easy at its own time, which would flatter today's model.
        if len(old := np.flatnonzero(own & audited & (remaining[rows] < 1))):
            cross = self._covariance_now(cell, self.predictor.points(rows[old]))
            self._means[AS_SERVED, rows[old]] = regression.left_out_at(cross, old, groups, means)

    def _regress(self, cell: cells.Cell, data: TrainingSet, weights: Floats) -> Regression | None:
        """Update the cell's regression and return it, or return None if nothing has changed."""
        if len(cell.rows) > cells.MAX_ROWS:
            cell.rows, cell.regression, cell.labels = cell.rows[-cells.ONE_CELL :], None, None
        rows, held, stale = cell.rows, 0, np.empty(0, dtype=np.intp)
        labels, weights, positions = data.labels[rows], weights[rows], data.positions[rows]
        if cell.labels is not None and cell.weights is not None:
            held = len(cell.labels)
            off = (labels[:held] != cell.labels) | (np.abs(weights[:held] - cell.weights) > TOLERANCE)
            stale = np.flatnonzero(off)
            if held == len(rows) and not len(stale):
                return None
            weights[:held][~off] = cell.weights[~off]
        cell.labels, cell.weights = labels, weights
        # A row's influence goes as 1 / (variance + noise), so this noise scales it by the row's weight.
        noise = (self._variances[rows] + self._ridge) / weights - self._variances[rows]
        targets = (labels[:, None] == np.arange(data.classes)) - 1 / data.classes
        if cell.regression is None or 4 * (len(rows) - held + len(stale)) > len(rows):
            held, cell.regression = 0, None
        if held < len(rows):
            points = self.predictor.points(rows)
            similarities = kernel(points.distances(points.take(slice(held, None))))
            covariance = data.timeline.covariance(similarities, positions, positions[held:])
            if cell.regression is None:
                cell.regression = Regression(covariance, noise, targets)
            else:
                cell.regression.append(covariance[:held], covariance[held:], noise[held:], targets[held:])
        if cell.regression is not None and held and len(stale):
            cell.regression.revise(stale, noise[stale], targets[stale])
        return cell.regression
