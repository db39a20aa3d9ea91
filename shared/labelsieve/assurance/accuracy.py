"""What the audits say about the accuracy of the published predictions."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from labelsieve.assurance.audit_log import Audit, AuditLog
from labelsieve.assurance.estimates import Z_95, Estimate, estimate
from labelsieve.core.batch import Bools, Floats
from labelsieve.learners.base import Learner
from labelsieve.ledger.ledger import Ledger

NEIGHBOURS = 2
"""Where audits got no label, the nearest one may stand in for this many times its own number of events."""


class AuditedAccuracy(Struct, frozen=True):
    """The accuracy of the published predictions, as the audits estimate it."""

    window: float
    """The figures cover the last so many seconds."""
    audits: int
    """How many audits were answered with a label."""
    unanswered: int
    accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    """`low` and `high` bound the 95% interval."""
    abstained: int = 0
    """How many audits were answered with no label."""
    unaudited: float = 0.0
    """The share of the predictions that no audit speaks for. The interval allows for any accuracy there."""


def audited_accuracy(log: AuditLog, ledger: Ledger, learner: Learner) -> AuditedAccuracy:
    """The accuracy of all the predictions that were published within the window, by whichever model."""
    classes, audits = ledger.classes, log.within_window(ledger.store.now())
    labelled, weights, unaudited = stream_weights(audits, ledger.events_seen())
    unanswered = sum(not audit.answered for audit in audits)
    abstained = len(audits) - unanswered - len(labelled)
    if not labelled:
        return AuditedAccuracy(log.window, 0, unanswered, abstained=abstained)
    # Nothing is published of a file's rows, so there an audit judges today's model if it can.
    today = learner.out_of_sample([a.key for a in labelled if a.notes.sampling and not a.notes.drawn_at])
    right = [
        today[a.key][0] == classes.find(a.truth) if a.key in today else a.is_right(classes) for a in labelled
    ]
    found = steady_estimate(np.array(right), weights)
    low = found.value - _widened((found.value - found.low) * (1 - unaudited), found.value * unaudited)
    high = found.value + _widened((found.high - found.value) * (1 - unaudited), (1 - found.value) * unaudited)
    return AuditedAccuracy(
        log.window, len(labelled), unanswered, found.value, low, high, abstained, unaudited
    )


def stream_weights(audits: Sequence[Audit], events_seen: int) -> tuple[list[Audit], Floats, float]:
    """The audits that got a label, how many events each stands for, and the share that none stands for."""
    labelled = [audit for audit in audits if audit.truth is not None]
    by_interval, unaudited = _weights(audits, events_seen)
    # Audits of a file's rows have no interval, and each weighs as the usual one.
    usual = float(np.median(list(by_interval.values()) or 1))
    weights = np.array([by_interval.get(audit.notes.drawn_at or 0, usual) for audit in labelled])
    unaudited = unaudited and unaudited / (unaudited + float(weights.sum()))
    return labelled, weights * [audit.weight for audit in labelled], unaudited


def steady_estimate(right: Bools, weights: Floats, design_effect: float = 1.0) -> Estimate:
    """An estimate that no single heavy audit decides, in an interval that allows for the true weights too."""
    capped, exact = (estimate(right, own, design_effect) for own in (_capped(weights), weights))
    return Estimate(capped.value, min(capped.low, exact.low), max(capped.high, exact.high))


def _widened(margin: float, bias: float) -> float:
    """A 95% margin that allows for this much bias. A bias that is small beside the noise adds little."""
    return min(margin + bias, math.hypot(margin, Z_95 * bias))


def _weights(audits: Sequence[Audit], events_seen: int) -> tuple[dict[int, float], float]:
    """How many events one audit stands for, by the end of its sampling interval, and how many none does."""
    intervals = defaultdict(list)
    for audit in audits:
        if audit.notes.drawn_at:
            intervals[audit.notes.drawn_at].append(audit)
    weights: dict[int, float] = {}
    unaudited, reached = 0.0, None
    for end, drawn in sorted(intervals.items()):
        size = max(1.0, drawn[0].notes.stands_for)
        reached = end - size if reached is None else reached
        if labels := sum(audit.truth is not None for audit in drawn):
            # Events that were replayed are among those drawn from, but do not lengthen the stream.
            spoken_for = min(end - reached, size + NEIGHBOURS * size / labels)
            weights[end] = spoken_for / labels
            unaudited, reached = unaudited + end - reached - spoken_for, end
    if weights and max(audits, key=lambda audit: audit.asked_at).notes.drawn_at:
        last = max(weights)
        unaudited += max(0.0, events_seen - last - NEIGHBOURS * weights[last])
    return weights, unaudited


def _capped(weights: Floats) -> Floats:
    """Cap the weights, so that no audit moves an estimate by more than its standard error."""
    most = 0.5 / math.sqrt(len(weights))
    descending = np.sort(weights)[::-1]
    for capped, rest in enumerate(np.cumsum(descending[::-1])[::-1]):
        if descending[capped] <= (cap := most * rest / (1 - capped * most)):
            return np.asarray(np.minimum(weights, cap))
    return np.ones(len(weights))
