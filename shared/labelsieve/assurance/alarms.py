"""Noticing that sure predictions have got worse. Both alarms are Page's cumulative sums (CUSUM)."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from labelsieve.core.batch import Bools

WORSE_BY = np.array([2.0, 8.0])
"""The multiples of the allowed error rate that are watched for: a slight change and a gross one."""
AUDIT_ALARM = math.log(400 * len(WORSE_BY))
"""At exactly the allowed error rate, a false alarm then takes over 400 audits on average."""
CHECK_ALARM = 8.5
"""At the default budget, false alarms are then about three months apart, or more with few classes."""
CHANGED_SHARE = 0.5
"""The share of sure predictions that the drift checks expect a change to make wrong."""
POOLED_CHECKS = 20
"""A labeller's usual rate of disagreement starts at everyone's, which counts as this many of their checks."""
CHECKS_TO_KNOW = 150
"""So many checks give the usual rate with a standard error of at most 4 points."""
MARGIN = 0.5
"""A usual rate is only an estimate, so it is raised by this many standard errors.

With two classes, a whole one finds a drift hours later, and none nearly doubles the false alarms.
"""
REMEMBERED_CHECKS = 2000
"""A usual rate rests on about this many of the latest checks, so that it follows a slow change in skill."""
CLEAR_DIFFERENCE = 3.0
"""In standard errors. It is more than the usual two, because the test is repeated after every audit."""


def differ(before: Bools, after: Bools) -> bool:
    """Whether a model is clearly right more often, or less often, on one of two sets of audits."""
    if not (len(before) and len(after)):
        return False
    pooled = (before.sum() + after.sum()) / (len(before) + len(after))
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(before) + 1 / len(after)))
    return bool(abs(before.mean() - after.mean()) > CLEAR_DIFFERENCE * error)


class Evidence(NamedTuple):
    """The outcome of the test on the audits."""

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
        if right and not any(sums):
            continue  # The sums would stay at zero, as they do for most audits.
        sums = [max(0.0, old + new) for old, new in zip(sums, if_right if right else if_wrong, strict=True)]
        if max(sums) > AUDIT_ALARM:
            alarm_at, sums = at, [0.0] * len(worse)
    return Evidence(alarm_at, max(sums))


class DisagreementTest:
    """Tests whether fallible labellers have begun to disagree with sure predictions more than they used to.

    It takes each answer once, because a test that started again as the window moved would get many chances
    of a false alarm from its first estimates.
    """

    def __init__(self) -> None:
        self.alarm_at: float | None = None
        self._start()

    def _start(self) -> None:
        self.log_odds = 0.0
        """How strongly the answers since the last alarm point to a change."""
        self._rates = defaultdict[tuple[str | None, int], _Rate](_Rate)
        """By labeller, or None for everyone, and by the number of earlier opinions."""
        self._suspicious: list[tuple[str, int, bool]] = []

    @property
    def knows_usual_rate(self) -> bool:
        """Until it does, the test is slow to see a change, and may take the change for what is usual."""
        return self._rates[None, 0].answers >= CHECKS_TO_KNOW

    def add(self, at: float, labeller: str, classes: int, *, agreed: bool, earlier: int = 0) -> None:
        """Take an answer about a prediction, with which `earlier` other labellers have all disagreed."""
        # A labeller disagrees with a wrong prediction, unless they happen to make the same mistake.
        if_wrong = 1 - self._usual(labeller, 0) / max(1, classes - 1)
        newly_wrong = CHANGED_SHARE
        for opinion in range(earlier + 1):
            # Later opinions have usual rates of their own, since labellers tend to err on the same events.
            usual = self._usual(labeller, opinion)
            changed = newly_wrong * if_wrong + (1 - newly_wrong) * usual
            newly_wrong *= if_wrong / changed
        if usual < changed < 1:
            self.log_odds += math.log((1 - changed) / (1 - usual) if agreed else changed / usual)
        self._suspicious.append((labeller, earlier, agreed))
        if self.log_odds > CHECK_ALARM:
            self.alarm_at = at
            self._start()
        elif self.log_odds <= 0:
            # Answers join the usual rate only once they are cleared, or a change would raise it and hide.
            for name, opinion, cleared in self._suspicious:
                self._rates[None, opinion].add(agreed=cleared)
                self._rates[name, opinion].add(agreed=cleared)
            self.log_odds, self._suspicious = 0.0, []

    def _usual(self, labeller: str, earlier: int) -> float:
        everyone, own = self._rates[None, earlier], self._rates[labeller, earlier]
        pooled = (everyone.disagreements + 1) / (everyone.answers + 2)
        usual = (own.disagreements + POOLED_CHECKS * pooled) / (own.answers + POOLED_CHECKS)
        return usual + MARGIN * math.sqrt(usual * (1 - usual) / (own.answers + 2))


class _Rate:
    """Counts of answers and disagreements, in which the old ones fade."""

    def __init__(self) -> None:
        self.answers = self.disagreements = 0.0

    def add(self, *, agreed: bool) -> None:
        kept = 1 - 1 / REMEMBERED_CHECKS
        self.answers, self.disagreements = self.answers * kept + 1, self.disagreements * kept + (not agreed)
