"""Noticing that sure predictions have got worse. Both tests are Page's cumulative sums (CUSUM)."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

WORSE_BY = np.array([2.0, 8.0])
"""The multiples of the allowed error rate that are watched for: a slight change and a gross one."""
AUDIT_ALARM = math.log(400 * len(WORSE_BY))
"""At exactly the allowed error rate, a false alarm then takes over 400 audits on average."""
CHECK_ALARM = 8.5
"""A false alarm then takes about 60,000 drift checks on average: a year at the default budget."""
POOLED_CHECKS = 20
"""A labeller's usual rate of disagreement starts at everyone's, which counts as this many of their checks."""


class Evidence(NamedTuple):
    """The outcome of a test for a change."""

    alarm_at: float | None
    """When the latest alarm was raised, if any was."""
    log_odds: float
    """How strongly the observations since then point to a change."""


def watch_audits(audits: Iterable[tuple[float, bool]], precision: float) -> Evidence:
    """Test the audits of sure predictions, each a time and whether it was right, against the promise."""
    allowed = 1 - precision
    worse = np.minimum(WORSE_BY * allowed, (1 + allowed) / 2)
    if_wrong, if_right = np.log(worse / allowed).tolist(), np.log((1 - worse) / precision).tolist()
    alarm_at, sums = None, [0.0] * len(worse)
    for at, right in audits:
        sums = [max(0.0, old + new) for old, new in zip(sums, if_right if right else if_wrong, strict=True)]
        if max(sums) > AUDIT_ALARM:
            alarm_at, sums = at, [0.0] * len(worse)
    return Evidence(alarm_at, max(sums))


def watch_checks(checks: Iterable[tuple[float, str, bool]], classes: int) -> Evidence:
    """Test whether fallible labellers have begun to disagree with sure predictions more than they used to.

    Each check is a time, who answered, and whether they agreed. The test is tuned for half of the
    predictions having become wrong.
    """
    alarm_at, log_odds = None, 0.0
    # The key None counts everyone's checks together.
    answers, disagreements = Counter[str | None](), Counter[str | None]()
    suspicious: list[tuple[str, bool]] = []
    for at, labeller, agreed in checks:
        pooled = (disagreements[None] + 1) / (answers[None] + 2)
        usual = (disagreements[labeller] + POOLED_CHECKS * pooled) / (answers[labeller] + POOLED_CHECKS)
        # The usual rate is only an estimate, so it is raised by one standard error.
        usual += math.sqrt(usual * (1 - usual) / (answers[labeller] + 2))
        # A labeller disagrees with a wrong prediction, unless they happen to make the same mistake.
        changed = (usual + 1 - usual / max(1, classes - 1)) / 2
        if usual < changed < 1:
            log_odds += math.log((1 - changed) / (1 - usual) if agreed else changed / usual)
        suspicious.append((labeller, agreed))
        if log_odds > CHECK_ALARM:
            alarm_at, log_odds, suspicious = at, 0.0, []
            answers, disagreements = Counter(), Counter()
        elif log_odds <= 0:
            # Checks join the usual rate only once they are cleared, or a change would raise it and hide.
            for name, cleared in suspicious:
                for whose in (name, None):
                    answers[whose] += 1
                    disagreements[whose] += not cleared
            log_odds, suspicious = 0.0, []
    return Evidence(alarm_at, log_odds)
