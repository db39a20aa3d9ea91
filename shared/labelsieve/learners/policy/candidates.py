"""A cache of the candidates' scores, so that a plan need not score every candidate again."""

from dataclasses import dataclass
from itertools import repeat

import numpy as np

from labelsieve.core.batch import Batch, Floats, Ints
from labelsieve.features.space import FeatureSpace
from labelsieve.learners.base import Model

BEST_RESCORED, STALEST_RESCORED = 16, 48
"""For each label to spend, how many of the best and of the oldest scores are computed again."""
TEXT_COST = 3
"""Texts and images take longer to score, so this many times fewer are scored again."""
RECENT, RECENT_PER_LABEL = 50, 10
"""How many of the latest candidates count in an autocorrelated stream: at least, and for each label."""
AUTOCORRELATED_BELOW = 0.6
"""A stream is autocorrelated if successive events are this much closer than any two, in squares."""
PAIRS_COMPARED, PLANS_BETWEEN_COMPARISONS = 64, 50
_ARRIVAL, _SCORED, _WORTH = range(3)


@dataclass(frozen=True, slots=True)
class ScoredCandidates:
    """Some rows of the candidates, with their scores under the present model."""

    rows: Ints
    probabilities: Floats
    worth: Floats


class CandidateScores:
    """For each candidate, when it arrived, when it was last scored, and its worth then."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._notes: Floats = np.empty((0, 3))
        self._plans = self._next_comparison = 0
        self._autocorrelated = False

    @property
    def arrivals(self) -> Floats:
        """For each candidate, about where it stood in the stream."""
        return self._notes[:, _ARRIVAL]

    @property
    def worth(self) -> Floats:
        """For each candidate, how close to a tie it was when last scored."""
        return self._notes[:, _WORTH]

    def follow(self, events: Batch, events_seen: int) -> None:
        """Replace the candidates by these events, keeping the scores of those that are still there."""
        fresh = len(self._notes)
        rows = np.fromiter(map(self._rows.get, events.ids, repeat(fresh)), np.intp, len(events))
        self._notes = np.vstack([self._notes, [events_seen, -np.inf, 0]])[rows]
        self._rows = dict(zip(events.ids, range(len(events)), strict=True))

    def representative(self, events: Batch, rows: Ints, space: FeatureSpace, labels: int) -> Ints:
        """Keep the rows that resemble the coming events: all, or the latest in an autocorrelated stream."""
        recent = max(RECENT, RECENT_PER_LABEL * labels)
        if len(rows) > recent and self._plans >= self._next_comparison:
            self._next_comparison = self._plans + PLANS_BETWEEN_COMPARISONS
            firsts = np.linspace(0, len(events) - 2, PAIRS_COMPARED).astype(np.intp)
            distances = space.transform(events.pick(firsts)).distances(
                space.transform(events.pick(firsts + 1))
            )
            self._autocorrelated = bool(distances.diagonal().mean() < AUTOCORRELATED_BELOW * distances.mean())
        return rows[-recent:] if self._autocorrelated else rows

    def score_new(self, events: Batch, rows: Ints, model: Model) -> None:
        """Score those of these rows that have no score yet."""
        if len(new := rows[np.isinf(self._notes[rows, _SCORED])]):
            self._score(events, new, model)

    def rescore(self, events: Batch, rows: Ints, model: Model, labels: int, also: Ints) -> ScoredCandidates:
        """Score the new rows, the best ones, those scored longest ago, and the rows in `also`."""
        self._plans += 1
        effort = labels / (TEXT_COST if events.texts or events.images else 1)
        scored, worth = self._notes[rows, _SCORED], self._notes[rows, _WORTH]
        stalest = np.argsort(scored, kind="stable")[: np.isinf(scored).sum() + int(STALEST_RESCORED * effort)]
        best = np.argsort(-worth, kind="stable")[: int(BEST_RESCORED * effort)]
        return self._score(events, np.union1d(rows[np.union1d(stalest, best)], also), model)

    def _score(self, events: Batch, rows: Ints, model: Model) -> ScoredCandidates:
        probabilities, worth = model.score(events.pick(rows))
        self._notes[rows, _SCORED], self._notes[rows, _WORTH] = self._plans, worth
        return ScoredCandidates(rows, probabilities, worth)
