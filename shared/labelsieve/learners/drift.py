"""Detecting concept drift, and estimating how fast old answers lose their relevance.

A cheap alarm watches every answer. A slower search then compares timelines by the marginal likelihood of a
Gaussian process.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from labelsieve.core.batch import Floats, Ints
from labelsieve.features.space import FeatureSpace, kernel
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.memory import LabelledEvents
from labelsieve.learners.regression import best_ridge, centred, prefix_losses
from labelsieve.learners.timeline import Timeline

SEARCHED, NEWEST = 450, 300
"""A search uses at most `SEARCHED` answers: the `NEWEST`, and a random sample of the older ones."""
MIN_ANSWERS = 64
MIN_SIDE = 30
"""The fewest answers on either side of a break, unless the alarm suggested it."""
ALARM_ODDS = 7.0
FIRST_RIDGE = 0.5
BREAK_SIZES = (0.05, 0.3, 3.0)
"""The sizes to try for a new break. Across one, two answers' covariance falls by exp(-size)."""
PENALTY = 5.0
PENALTY_PER_CLASS = 1.0
"""The log-likelihood that a break or a rate must add, so that noise is not taken for drift."""
FIRST_FADINGS = (0.03, 0.3)
"""The rates to try first, each given as the total fading from the first answer to the last."""
STEP = 2.0
NOISE_RISES = ((2, 1), (2, 0.5), (4, 1))
"""The factors on the ridge after a position and before it, for a noise that has doubled or risen fourfold."""
MIX_CHANGE, NEIGHBOURS_ACROSS = 0.4, 0.8
"""The thresholds of `_only_classes_shifted`.

They are the change in the classes' shares, and how often a row's nearest neighbour lies on the other side of
the position, as a share of what chance gives.
"""


@dataclass(frozen=True, slots=True)
class DriftAlarm:
    """The evidence for a recent sudden change in the stream."""

    odds: float
    """The log odds that the latest answers follow a change."""
    position: float
    """Where that change would be."""

    @property
    def triggered(self) -> bool:
        return self.odds > ALARM_ODDS


def alarm(log_odds: Floats, positions: Floats) -> DriftAlarm:
    """Run Page's cumulative sum test (CUSUM) on each answer's log odds of following a change."""
    newest_first = np.argsort(positions, kind="stable")[::-1]
    sums = np.cumsum(log_odds[newest_first])
    start = int(sums.argmax())
    return DriftAlarm(max(0.0, float(sums[start])), float(positions[newest_first[start]]))


def best_timeline(
    rows: LabelledEvents,
    groups: Ints,
    space: FeatureSpace,
    timeline: Timeline,
    alarm: DriftAlarm,
    rng: np.random.Generator,
) -> Timeline:
    """Search for a timeline that explains a sample of the answers better than the given one."""
    order: Ints = np.argsort(rows.positions, kind="stable")
    order = first_of_each(groups, order[rows.answers.labelled[order]])
    older = rng.permutation(max(0, len(order) - NEWEST))[: SEARCHED - NEWEST]
    chosen = np.concatenate([order[np.sort(older)], order[-NEWEST:]])
    targets = centred(rows.answers.label_shares[chosen].argmax(axis=1))
    if len(chosen) < MIN_ANSWERS or targets.shape[1] < 2 or not np.ptp(rows.positions[chosen]):
        return timeline
    points = space.transform(rows.events.pick(chosen))
    search = TimelineSearch(kernel(points.distances(points)), targets, rows.positions[chosen])
    return search.best(timeline, alarm)


class TimelineSearch:
    """A local search over timelines. It trusts every answer, as after a change the new ones look wrong."""

    def __init__(self, similarities: Floats, targets: Floats, positions: Floats) -> None:
        """The rows must be in the stream's order."""
        self._similarities, self._targets, self._positions = similarities, targets, positions
        self._penalty: float = PENALTY + PENALTY_PER_CLASS * (targets.shape[1] - 1)
        self._ridge = FIRST_RIDGE

    def best(self, timeline: Timeline, alarm: DriftAlarm) -> Timeline:
        """Improve the timeline by trying in turn a new break, another size for the last, and another rate."""
        # With more answers after it, an earlier break may prove to be only a shift of classes.
        breaks = [
            b for b in timeline.breaks if b[0] > self._positions[0] and not self._only_classes_shifted(b[0])
        ]
        timeline = replace(timeline, breaks=tuple(breaks))
        parts = [self._new_breaks, self._sizes]
        # A task's examples share one position, and may be most of the rows.
        if self._only_classes_shifted(float(np.median(np.unique(self._positions)))):
            timeline = replace(timeline, rate=0.0)
        else:
            parts.append(self._rates)
        self._fit_ridge(timeline)
        for changes in parts:
            choices = [timeline, *changes(timeline, alarm)]
            if len(choices) > 1 and (chosen := min(choices, key=self._loss)) is not timeline:
                timeline = chosen
                self._fit_ridge(timeline)
        if timeline.breaks and self._only_noise_rose(timeline):
            return replace(timeline, breaks=timeline.breaks[:-1])
        return timeline

    def _only_noise_rose(self, timeline: Timeline) -> bool:
        """Whether more wrong answers from its position on explain the answers better than the last break.

        That happens when harder questions or worse labellers follow. A break would believe their mistakes.
        """
        *earlier, (position, _) = timeline.breaks
        without, later = (
            self._covariance(replace(timeline, breaks=tuple(earlier))),
            self._positions >= position,
        )
        ridges = (self._ridge * np.where(later, after, before) for after, before in NOISE_RISES)
        with_break = prefix_losses(self._covariance(timeline), self._targets, self._ridge)[-1]
        return any(prefix_losses(without, self._targets, ridge)[-1] < with_break for ridge in ridges)

    def _new_breaks(self, timeline: Timeline, alarm: DriftAlarm) -> Iterator[Timeline]:
        for position in [self._best_split(timeline), *([alarm.position] if alarm.triggered else [])]:
            if self._only_classes_shifted(position):
                continue
            # With more answers after it, the latest break may prove to lie elsewhere.
            for kept in dict.fromkeys([timeline.breaks, timeline.breaks[:-1]]):
                for size in BREAK_SIZES:
                    yield replace(timeline, breaks=tuple(sorted([*kept, (position, size)])))

    def _sizes(self, timeline: Timeline, _: DriftAlarm) -> Iterator[Timeline]:
        if timeline.breaks:
            *earlier, (position, size) = timeline.breaks
            yield replace(timeline, breaks=tuple(earlier))
            for factor in (1 / STEP, STEP):
                yield replace(timeline, breaks=(*earlier, (position, size * factor)))

    def _rates(self, timeline: Timeline, _: DriftAlarm) -> Iterator[Timeline]:
        span = float(np.ptp(self._positions))
        nearby = (0.0, timeline.rate / STEP, timeline.rate * STEP)
        for rate in nearby if timeline.rate else [fading / span for fading in FIRST_FADINGS]:
            yield replace(timeline, rate=rate)

    def _only_classes_shifted(self, position: float) -> bool:
        """Whether the events after this position merely have other classes, with other features.

        That happens in a burst or a sorted file. It is not drift, since the later answers contradict nothing
        and the earlier classes may return.
        """
        later = self._positions >= position
        if later.all() or not later.any():
            return False
        change = np.abs(self._targets[later].mean(axis=0) - self._targets[~later].mean(axis=0)).sum() / 2
        nearest = (self._similarities - 2 * np.eye(len(later))).argmax(axis=1)
        across = np.mean(later != later[nearest])
        return bool(change > MIX_CHANGE and across < NEIGHBOURS_ACROSS * 2 * later.var())

    def _fit_ridge(self, timeline: Timeline) -> None:
        covariance = self._covariance(timeline)
        self._ridge = best_ridge(
            self._ridge, lambda ridge: prefix_losses(covariance, self._targets, ridge)[-1]
        )

    def _best_split(self, timeline: Timeline) -> float:
        """The position at which two separate models, one on each side, explain the answers best."""
        covariance = self._covariance(timeline)
        before = prefix_losses(covariance, self._targets, self._ridge)
        after = prefix_losses(covariance[::-1, ::-1], self._targets[::-1], self._ridge)[::-1]
        apart = (before[:-1] + after[1:])[MIN_SIDE - 1 : -MIN_SIDE]
        return float(self._positions[MIN_SIDE + int(apart.argmin())])

    def _loss(self, timeline: Timeline) -> float:
        parts = bool(timeline.rate) + len(timeline.breaks)
        losses = prefix_losses(self._covariance(timeline), self._targets, self._ridge)
        return float(losses[-1]) + self._penalty * parts

    def _covariance(self, timeline: Timeline) -> Floats:
        return timeline.covariance(self._similarities, self._positions, self._positions)
