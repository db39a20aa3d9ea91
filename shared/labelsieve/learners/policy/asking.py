"""Choosing which new events to ask about."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelsieve.core.batch import Batch, Bools, Floats, Ints, join
from labelsieve.features import EncoderNames
from labelsieve.features.space import FeatureSpace, kernel
from labelsieve.learners.base import Allowance
from labelsieve.learners.classifiers.base import Geometry
from labelsieve.learners.fit import Fit
from labelsieve.learners.policy.candidates import CandidateScores
from labelsieve.learners.policy.gains import pick_greedily
from labelsieve.learners.probabilities import gini_impurity

MAX_ASKED, MAX_ASKED_AT_END = 200, 8
"""The most questions in one plan: as a rule, and once the stream has ended.

The rest of the budget is better spent after these are answered.
"""
SHORTLIST, SHORTLIST_PER_LABEL = 12, 4
"""How many of the most uncertain candidates are compared: a base, and so many for each label."""
NEAR_COPY = 0.005
"""The squared distance within which the kernel cannot tell two events apart."""
RANDOM_SHARE = 0.04
"""The share of questions about random recent events, which reveal where the model is sure but wrong."""
MAX_RANDOM_SHARE = 0.6
"""What that share rises to during drift."""
RANDOM_WINDOW = 40
"""How many of the latest candidates those are drawn from."""
SURE = 0.05
"""The model is sure of an event if its second class is less than this share as likely as its first."""
RESERVE = 50
"""While the model is sure of every candidate, up to this many labels are saved for a later change."""
DRIFTING = 0.5
"""The level of drift at which the saved labels are spent."""
FRESH = 0.9
"""A candidate is dismissed once drift would leave its answer less than this weight."""


@dataclass(frozen=True, slots=True)
class Selection:
    """The rows of the candidates to ask about, best first, and the `outdated` rows to dismiss."""

    rows: list[int]
    gains: list[float]
    """The gain of each label that is worth spending now. It is 0 where no event is left to ask about."""
    outdated: list[int]


class QueryStrategy:
    """Uncertainty sampling, with the questions spread out so that each teaches something different."""

    def __init__(self, encoders: EncoderNames, rng: np.random.Generator) -> None:
        self.candidates = CandidateScores()
        self._encoders, self._rng = encoders, rng

    def first_picks(self, events: Batch, opened: Batch, labels: int) -> list[int]:
        """With no labels yet, spread the questions over a random few of the candidates."""
        labels = min(labels, MAX_ASKED)
        rows = self._rng.permutation(np.flatnonzero(~_empty(events)))[
            : SHORTLIST + SHORTLIST_PER_LABEL * labels
        ]
        if not len(rows) or not labels:
            return []
        compared = join([events.take(rows), opened])
        picks = _spread(
            Geometry(FeatureSpace.fit(compared, self._encoders)), compared, np.ones(len(rows)), labels
        )
        return [int(rows[place]) for place, _ in picks]

    def picks(self, fit: Fit, events: Batch, opened: Batch, allowance: Allowance, drift: float) -> Selection:
        """Choose among the candidate `events`. `opened` has the events of the unanswered questions."""
        labels = min(allowance.labels, MAX_ASKED_AT_END if allowance.final else MAX_ASKED)
        arrivals = self.candidates.arrivals
        fresh = (fit.timeline.remaining(arrivals) >= FRESH) & ~_empty(events)
        every_class_met = np.bincount(fit.data.labels, fit.data.confidence, fit.data.classes).all()
        may_save = every_class_met and not allowance.final and drift < DRIFTING
        least = max(1, allowance.labels - RESERVE) if may_save else labels
        rows: list[int] = []
        gains: list[float] = []
        if labels and fresh.any():
            eligible: Ints = np.flatnonzero(fresh)
            if not allowance.final:
                eligible = self.candidates.representative(events, eligible, fit.geometry.space, labels)
            if labels > max(least, self._unsure(eligible)):
                # The effort grows with the labels, so those that will be saved anyway must not count.
                self.candidates.score_new(events, eligible, fit.model)
                labels = min(labels, max(least, self._unsure(eligible)))
            rows, gains = self._best(fit, events, eligible, opened, labels, drift)
        if not rows and not every_class_met:
            # With very few labels, the learned metric may make every event a copy of an open question.
            rows = self.first_picks(events, opened, labels)
        labels = min(labels, max(least, self._unsure(rows)))
        return Selection(rows[:labels], [*gains, *[0.0] * labels][:labels], np.flatnonzero(~fresh).tolist())

    def _unsure(self, rows: Ints | list[int]) -> int:
        return int(np.count_nonzero(self.candidates.worth[rows] >= SURE))

    def _best(
        self, fit: Fit, events: Batch, rows: Ints, opened: Batch, labels: int, drift: float
    ) -> tuple[list[int], list[float]]:
        geometry = fit.geometry
        random_count = self._rng.binomial(labels, max(RANDOM_SHARE, MAX_RANDOM_SHARE * drift**2))
        latest = rows[-RANDOM_WINDOW:] if random_count else rows[:0]
        scored = self.candidates.rescore(events, rows, fit.model, labels, latest)
        # Scorers pass on mostly unsure events, so a sure one among the latest is a random draw.
        drawn = self._rng.permutation(np.searchsorted(scored.rows, latest))
        at_random = drawn[np.argsort(scored.worth[drawn] >= SURE, kind="stable")[:random_count]]
        ranked = np.lexsort((-scored.rows, -scored.worth))
        ranked = np.concatenate([at_random, ranked[~np.isin(ranked, at_random)]])
        shortlist = ranked[: SHORTLIST + SHORTLIST_PER_LABEL * labels + len(opened)]
        compared = join([events.pick(scored.rows[shortlist]), opened])
        first = np.flatnonzero(np.isin(shortlist, at_random)).tolist()
        picks = _spread(geometry, compared, gini_impurity(scored.probabilities[shortlist]), labels, first)
        return [int(scored.rows[shortlist[place]]) for place, _ in picks], [gain for _, gain in picks]


def _spread(
    geometry: Geometry, events: Batch, impurities: Floats, count: int, first: Sequence[int] = ()
) -> list[tuple[int, float]]:
    """Pick `count` different events.

    Those with `impurities` are the choices, and the rest are open questions.
    """
    points = geometry.space.transform(events)
    distances = points.distances(points)
    copies, covariance = distances <= NEAR_COPY, kernel(distances)
    if geometry.explained:
        covariance -= geometry.explained(points)
    return pick_greedily(covariance, geometry.ridge, impurities, copies, count, first)


def _empty(events: Batch) -> Bools:
    """Mark the events whose only field is an empty text."""
    if events.texts is None or events.names or events.categories or events.images or "" not in events.texts:
        return np.zeros(len(events), dtype=bool)
    return np.array([not text for text in events.texts])
