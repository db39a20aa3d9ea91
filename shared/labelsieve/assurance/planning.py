"""Planning the audits to come: where to draw them, and how many more a certificate will take."""

import numpy as np
from msgspec import structs

from labelsieve.assurance.certificate import fewest_audits, passes
from labelsieve.assurance.policy import BIN_FLOORS, OTHER_CLASSES, Policy, bins_of
from labelsieve.assurance.quality import Checked
from labelsieve.assurance.traffic import Histogram
from labelsieve.core.batch import Floats
from labelsieve.core.classes import MAX_CLASSES
from labelsieve.learners.probabilities import TINY

FOCUS_RISK, LEAST_FOCUS = 0.4, 0.2
"""Audits favour the surest events that should err at this part of the allowed rate, or the surest fifth."""
LEAST_CLASS_SHARE = 0.02
"""A class with its own precision is drawn as if it were at least this common."""
FORECASTS = (5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000)
"""The numbers of further audits that `status` may name. A finer forecast would only seem exact."""
FORECAST_PRIOR = 20
"""In a forecast, the model's own confidence counts as much as this many audits."""

_BIN_MIDDLES = (BIN_FLOORS + np.concatenate([[1.0], BIN_FLOORS[:-1]])) / 2


def with_draw_weights(policy: Policy, recent: Histogram, precision: float) -> Policy:
    """Favour the events that may become sure, but only mildly, as the next model will rank them differently.

    Outside the favoured events, an event's weight falls in inverse proportion to its rank by confidence.
    """
    if not (shares := recent.shares()).any():
        return policy
    ranks, expected_errors = np.cumsum(shares), np.cumsum(shares * _error_rates(policy))
    focus = ranks[expected_errors <= FOCUS_RISK * (1 - precision) * ranks].max(initial=LEAST_FOCUS)
    by_class = {
        name: round(1 / max(float(recent.shares(name).sum()), LEAST_CLASS_SHARE), 1)
        for name in policy.class_thresholds
    }
    weights = np.maximum(1, 1 / np.maximum(ranks, focus)).round(1)
    return structs.replace(policy, draw_weights=tuple(weights.tolist()), class_weights=by_class)


def audits_missing(
    group: str, so_far: Checked, policy: Policy, recent: Histogram, precision: float, risk: float
) -> int | None:
    """About how many more audits would certify a group of classes. None if even very many would not."""
    bins, weights = bins_of(so_far.confidences), so_far.weights
    counts, totals, squares, wrong = (
        np.cumsum(np.bincount(bins, values, len(BIN_FLOORS))).clip(TINY)
        for values in (None, weights, weights**2, weights * ~so_far.right)
    )
    # As in the test, weighted audits count as fewer equal ones. So will those to come.
    sizes = totals**2 / squares
    errors, efficiency = sizes * wrong / totals * (counts >= 1), sizes / counts

    def drawn(name: str) -> Floats:
        return recent.shares(name) * np.maximum(policy.draw_weights, policy.class_weights.get(name, 1.0))

    # For each threshold: the share of new audits that will reach it, and how often those will be wrong.
    reached, error_rates = np.ones(len(BIN_FLOORS)), np.zeros(len(BIN_FLOORS))
    if drawn(group).any():
        # Events that can never be sure are drawn too, with a weight of 1.
        all_draws = sum(drawn(name).sum() for name in (OTHER_CLASSES, *policy.class_thresholds))
        all_draws += 1 - recent.shares().sum()
        reached = np.cumsum(drawn(group)) / all_draws
        expected = np.cumsum(drawn(group) * _error_rates(policy)) / all_draws / np.maximum(reached, 1e-9)
        error_rates = (errors + FORECAST_PRIOR * expected) / (sizes + FORECAST_PRIOR)
    # So few audits cannot show a model to be too weak, so until then the forecast is a hopeful one.
    if len(so_far) < fewest_audits(precision, risk):
        error_rates = np.minimum(error_rates, FOCUS_RISK * (1 - precision))
    for more in FORECASTS:
        added = more * reached * efficiency
        if passes(errors + added * error_rates, sizes + added, precision, risk).any():
            return more
    return None


def _error_rates(policy: Policy) -> Floats:
    """The error rate that the calibrated model expects in each bin of confidence."""
    return 1 - policy.calibration.confidences(_BIN_MIDDLES, MAX_CLASSES)
