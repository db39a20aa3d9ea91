"""Choosing the questions whose answers should move the model most."""

from collections.abc import Sequence

import numpy as np

from labelsieve.batch import Batch, Floats, Ints, join
from labelsieve.learners.base import Allowance, Case, Plan
from labelsieve.learners.sieve.candidates import Candidates
from labelsieve.learners.sieve.fit import Fit
from labelsieve.learners.sieve.metric import Metric
from labelsieve.learners.sieve.model import SieveModel, softmax
from labelsieve.learners.sieve.space import Points, Space, kernel

MAX_ASKED = 200
"""In one plan. A larger allowance is better spent once these are answered."""
MAX_ASKED_AT_END = 8
SHORTLIST, SHORTLIST_PER_LABEL = 12, 4
MAX_OPEN_COMPARED = 500
NEAR_COPY = 0.002
"""As a share of the usual squared distance between events."""
PROBE_SHARE, PROBE_SHARE_IN_DRIFT = 0.04, 0.5
"""Questions about events of which the model is sure, so that one that is confidently wrong finds out."""
PROBED_CANDIDATES = 72
SURE = 0.05
"""The second class's probability over the first's, below which the model counts as sure."""
RESERVE = 50
"""Labels that are saved for a change, rather than spent on events of which the model is sure."""
DRIFTING = 0.5
FRESH = 0.9
"""A candidate is dismissed once its answer would have faded below this."""
MAX_OPINIONS = 3
MIN_DOUBT = 0.02
"""A case that is less likely than this to be wrong is not asked about again."""
VAR_POWER = 1.0
SECOND = 1.0
SUSP = 0.0
OVERLAP = 0.6
IMP = 1.0


class Asker:
    def __init__(self, encoder: str, rng: np.random.Generator) -> None:
        self.candidates = Candidates()
        self._encoder, self._rng = encoder, rng

    def first_plan(self, events: Batch, waiting: Sequence[Case], labels: int) -> Plan:
        """With no labels yet, spread the questions over a random few of the candidates."""
        labels = min(labels, MAX_ASKED)
        rows = self._rng.permutation(len(events))[: SHORTLIST + SHORTLIST_PER_LABEL * labels]
        if not len(rows) or not labels:
            return Plan()
        compared = join([events.take(rows), *(case.event for case in waiting[-MAX_OPEN_COMPARED:])])
        space = Metric.fit(compared, self._encoder, None).space()
        points = space.place(compared)
        distances = space.distances(points, points)
        copies = distances <= NEAR_COPY * distances.mean()
        picks = _greedy(kernel(distances), 0.1, np.ones(len(rows)), copies, labels, [])
        return Plan(ask=[int(rows[place]) for place, _ in picks])

    def plan(
        self,
        fit: Fit,
        model: SieveModel,
        events: Batch,
        waiting: Sequence[Case],
        cases: Sequence[Case],
        allowance: Allowance,
        drift: float,
    ) -> Plan:
        labels = min(allowance.labels, MAX_ASKED_AT_END if allowance.final else MAX_ASKED)
        fresh = _freshness(fit, self.candidates.arrivals) >= FRESH
        picks = self._new_events(fit, model, events, np.flatnonzero(fresh), waiting, labels, drift)
        if not allowance.final and drift < DRIFTING:
            unsure = sum(not sure for _, _, sure in picks)
            labels = min(labels, max(unsure, 1, allowance.labels - RESERVE))
        reviews, seconds = _past_cases(fit, cases, allowance, labels, [gain for _, gain, _ in picks])
        return Plan(
            ask=[row for row, _, _ in picks[: labels - len(seconds)]],
            second_opinions=seconds,
            reviews=reviews,
            dismiss=np.flatnonzero(~fresh).tolist(),
        )

    def _new_events(
        self,
        fit: Fit,
        model: SieveModel,
        events: Batch,
        rows: Ints,
        waiting: Sequence[Case],
        labels: int,
        drift: float,
    ) -> list[tuple[int, float, bool]]:
        """The row, the gain and whether the model is sure, best first."""
        if not labels or not len(rows):
            return []
        overlap = OVERLAP * fit.ridge**2 / (fit.ridge**2 + 1)
        probes = self._rng.binomial(labels, max(PROBE_SHARE, overlap, PROBE_SHARE_IN_DRIFT * drift**2))
        latest = rows[-PROBED_CANDIDATES:] if probes else rows[:0]
        scored = self.candidates.rescore(events, rows, model, labels, latest)
        places = self._rng.permutation(np.searchsorted(scored.rows, latest))
        probed = places[np.argsort(scored.worth[places] >= SURE, kind="stable")[:probes]]
        ranked = np.lexsort((-scored.rows, -scored.worth))
        ranked = np.concatenate([probed, ranked[~np.isin(ranked, probed)]])

        copy_distance = NEAR_COPY * _usual_distance(fit.points, fit.space)
        opened = None
        if waiting:
            opened = fit.space.place(join([case.event for case in waiting[-MAX_OPEN_COMPARED:]]))
            ranked = ranked[fit.space.distances(scored.points, opened).min(axis=1)[ranked] > copy_distance]
        shortlist = ranked[: SHORTLIST + SHORTLIST_PER_LABEL * labels]
        if not len(shortlist):
            return []
        points = scored.points.take(shortlist)
        points = points.extended(opened) if opened else points
        covariance = fit.uncertainty(points)
        impurity = _impurity(softmax(scored.logits[shortlist])) ** IMP
        copies = fit.space.distances(points, points) <= copy_distance
        first = np.flatnonzero(np.isin(shortlist, probed)).tolist()
        picks = _greedy(covariance, fit.ridge, impurity, copies, labels, first)
        unmet = fit.judgement.targets.max(axis=0).min() == 0
        return [
            (int(scored.rows[shortlist[place]]), gain, not unmet and scored.worth[shortlist[place]] < SURE)
            for place, gain in picks
        ]


def _freshness(fit: Fit, arrivals: Floats) -> Floats:
    latest = arrivals.max(initial=0, keepdims=True)
    return fit.timeline.fading(arrivals, latest)[:, 0]


def _usual_distance(points: Points, space: Space) -> float:
    return 2 * float(points.numbers.var(axis=0).sum()) + (2 * space.text_weight if points.texts else 0) + 1e-6


def _impurity(chances: Floats) -> Floats:
    impurity: Floats = 1 - np.sum(chances.astype(float) ** 2, axis=1)
    return impurity.clip(1e-9)


def _leverage(variances: Floats, ridge: float) -> Floats:
    """How much of the variance at a point one label there would remove."""
    variances = np.maximum(variances, 1e-9)
    return (variances**2 / (variances + ridge)) ** VAR_POWER


def _greedy(
    covariance: Floats, ridge: float, impurity: Floats, copies: np.ndarray, count: int, first: list[int]
) -> list[tuple[int, float]]:
    """Pick one by one, counting each pick and each open question as answered. Open ones are the last rows."""
    choices = len(impurity)
    free = np.ones(choices, dtype=bool)
    variances = covariance.diagonal().copy()
    factors = np.zeros((len(covariance) - choices + count, len(covariance)))
    opened = list(range(choices, len(covariance)))
    picks: list[tuple[int, float]] = []
    for step in range(len(factors)):
        if opened:
            place = opened.pop()
        elif not free.any():
            break
        else:
            gains = np.where(free, impurity * _leverage(variances[:choices], ridge), -1)
            gains[[place for place in first if free[place]]] = np.inf
            place = int(gains.argmax())
            picks.append((place, float(gains[place])))
            free[place] = False
        free &= ~copies[place, :choices]
        column = covariance[place] - factors[:step, place] @ factors[:step]
        factors[step] = column / np.sqrt(max(column[place], 0) + ridge)
        variances -= factors[step] ** 2
    return picks


def _past_cases(
    fit: Fit, cases: Sequence[Case], allowance: Allowance, labels: int, rivals: list[float]
) -> tuple[list[str], list[str]]:
    """The keys for the expert, and the keys for a second labeller."""
    judgement, labellers = fit.judgement, len(fit.judge.reliability)
    if not allowance.reviews and labellers < 2:
        return [], []
    weights = fit.weights[:, None]
    learned = weights * (fit.regression.targets + 1 / len(fit.classes)) + (1 - weights) * judgement.expected
    change = _impurity(judgement.believed) + np.sum((judgement.believed - learned) ** 2, axis=1)
    gains = (change + SUSP * (1 - judgement.credence)) * _leverage(fit.variances, fit.ridge) * fit.fading()
    doubts = 1 - np.sum(judgement.believed * judgement.targets, axis=1)
    ranked = [
        row
        for row in np.argsort(-gains, kind="stable").tolist()
        if doubts[row] >= MIN_DOUBT and not cases[row].waiting and not cases[row].expert_rounds
    ]
    reviews = ranked[: allowance.reviews]
    seconds: list[int] = []
    rivals = rivals[:labels] + [0.0] * (labels - len(rivals))
    for row in ranked[allowance.reviews :]:
        if not rivals or SECOND * gains[row] <= rivals[-1]:
            break
        if cases[row].labeller_rounds < MAX_OPINIONS and len(cases[row].votes) < labellers:
            seconds.append(row)
            rivals.pop()
    return [cases[row].key for row in reviews], [cases[row].key for row in seconds]
