"""Learning the metric by leave-one-out likelihood, and then the ridge by marginal likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from labelsieve.core.batch import Floats, Ints
from labelsieve.features.space import Points, kernel, project
from labelsieve.learners.classifiers.base import TrainingSet
from labelsieve.learners.classifiers.gaussian_process.column_statistics import traits
from labelsieve.learners.classifiers.gaussian_process.metric import Metric
from labelsieve.learners.probabilities import softmax
from labelsieve.learners.regression import best_ridge, centred, innovations, invert, losses, with_noise
from labelsieve.learners.timeline import BIAS, MAX_EXPONENT

LOGIT_SCALES = np.geomspace(2, 60, 11)
OUTLIER_SHARE = 0.05
"""The assumed share of wrong labels. It bounds one label's loss, so the metric does not bend to fit it."""


@dataclass(frozen=True, slots=True)
class SearchBlock:
    """A sample of rows, each of which is predicted from the others in the sample."""

    numbers: Floats
    vector_distances: Mapping[str, Floats]
    """The squared distances between the texts and between the images, by the kind of field."""
    targets: Floats
    fading: Floats

    def distances(self, metric: Metric) -> tuple[Floats, Floats]:
        points = Points.of(project(self.numbers, metric.projection))
        distances = points.distances(points)
        for kind, weight in metric.weights.items():
            distances += weight * self.vector_distances[kind]
        return points.dense, distances


class MetricSearch:
    """Minimises the leave-one-out loss of some blocks of rows over the metric's parameters."""

    def __init__(self, metric: Metric, data: TrainingSet, blocks: Sequence[Ints]) -> None:
        self._blocks = []
        targets = centred(data.labels[np.concatenate(blocks)])
        for rows, own in zip(blocks, np.split(targets, np.cumsum(list(map(len, blocks)))[:-1]), strict=True):
            events, space = data.events.pick(rows), metric.plain
            vectors = {kind: Points.of(*space.vectors(kind, events)) for kind in space.encoders}
            distances = {kind: points.distances(points) for kind, points in vectors.items()}
            numbers = metric.plain.columns.encode(events).astype(float)
            fading = data.timeline.fading(data.positions[rows], data.positions[rows])
            self._blocks.append(SearchBlock(numbers, distances, own, fading))
        self._start = replace(metric, traits=traits(np.vstack([b.numbers for b in self._blocks]), targets))

    def best(self, steps: int) -> Metric:
        options = {"maxfun": steps, "maxiter": steps, "maxls": steps // 2}
        found = minimize(self.loss, self._start.as_vector(), jac=True, method="L-BFGS-B", options=options)
        metric = self._start.at(found.x)
        # The ridge barely changes which class leads, so the marginal likelihood is a better guide to it.
        fitted = [(kernel(b.distances(metric)[1]) * b.fading + BIAS, b.targets) for b in self._blocks]

        def loss(ridge: float) -> float:
            log_variances, misfits = np.hstack([innovations(*each, ridge) for each in fitted])
            return float(losses(log_variances, misfits, fitted[0][1].shape[1])[-1])

        return replace(metric, ridge=best_ridge(metric.ridge, loss))

    def loss(self, vector: Floats) -> tuple[float, Floats]:
        """The negative log posterior of a metric, by leave-one-out, and its gradient."""
        metric = self._start.at(vector)
        # Every entry of the vector has a standard normal prior.
        total, gradient = float(vector @ vector) / 2, vector.copy()
        for block in self._blocks:
            placed, distances = block.distances(metric)
            radii = np.sqrt(np.abs(distances, out=distances), out=distances)
            decay = np.exp(-np.minimum(radii, MAX_EXPONENT)) * block.fading
            covariance = with_noise((1 + radii) * decay + BIAS, metric.ridge)
            loss, by_distance = _left_out_loss(covariance, block.targets)
            by_distance *= decay
            by_distance /= -2
            by_placed = 4 * (by_distance.sum(axis=1)[:, None] * placed - by_distance @ placed)
            by_weights = {
                kind: float(np.vdot(by_distance, own)) for kind, own in block.vector_distances.items()
            }
            total += loss
            gradient += metric.gradient(block.numbers, by_placed, by_weights)
        return total, gradient


def _left_out_loss(covariance: Floats, targets: Floats) -> tuple[float, Floats]:
    """The leave-one-out log loss at the best scale of the logits, and its gradient by the covariance."""
    inverse = invert(covariance)
    precisions = inverse.diagonal()[:, None]
    coefficients = inverse @ targets
    means = targets - coefficients / precisions
    named = np.arange(len(means)), targets.argmax(axis=1)
    floor = OUTLIER_SHARE / means.shape[1]
    loss, logit_scale = min(
        (-float(np.log(softmax(logit_scale * means)[named] + floor).sum()), logit_scale)
        for logit_scale in LOGIT_SCALES
    )
    errors = softmax(logit_scale * means)
    responsibility = errors[named] / (errors[named] + floor)
    errors[named] -= 1
    by_means = logit_scale * responsibility[:, None] * errors / precisions
    half = (inverse @ by_means) @ coefficients.T / 2
    by_precisions = np.sum(by_means * coefficients, axis=1) / precisions[:, 0]
    # This is the slowest product, and a gradient needs no more than single precision.
    single = inverse.astype(np.float32)
    return loss, half + half.T - (single * by_precisions.astype(np.float32)) @ single
