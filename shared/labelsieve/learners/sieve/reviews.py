"""Choosing past answers for the expert or for a second labeller, and saying why."""

from collections.abc import Mapping, Sequence

import numpy as np

from labelsieve.learners.base import Allowance, Case
from labelsieve.learners.sieve.fit import Fit
from labelsieve.learners.sieve.gains import impurity, leverage

MAX_OPINIONS = 3
MIN_DOUBT = 0.02
"""A case that is less likely than this to be wrong is not asked about again."""


def choose(
    fit: Fit, cases: Mapping[str, Case], allowance: Allowance, rivals: Sequence[float]
) -> tuple[list[str], list[str]]:
    """The keys for the expert, and the keys for a second labeller.

    `rivals` has, for each label that may be spent, the gain of the new event that would otherwise get it.
    """
    labellers = len(fit.judge.reliability)
    to_beat = list(rivals) if labellers > 1 else []
    if not allowance.reviews and not to_beat:
        return [], []
    # A labeller's answer tells about the square of its skill as much as the expert's.
    skill = max(0.0, fit.judge.pooled - (1 - fit.judge.pooled) / max(len(fit.classes) - 1, 1))
    expert_first = allowance.labeller_cost > skill**2 * allowance.expert_cost
    reviews: list[str] = []
    seconds: list[str] = []
    for key, gain in _doubtful(fit):
        case = cases[key]
        expert_free = len(reviews) < allowance.reviews
        beats_new_event = bool(to_beat) and gain > to_beat[-1]
        if not expert_free and not beats_new_event:
            break
        if case.waiting or case.expert_rounds:
            continue
        another_labeller = case.labeller_rounds < MAX_OPINIONS and len(case.votes) < labellers
        if beats_new_event and another_labeller and not (expert_first and expert_free):
            seconds.append(key)
            to_beat.pop()
        elif expert_free:
            reviews.append(key)
    return reviews, seconds


def _doubtful(fit: Fit) -> list[tuple[str, float]]:
    """Keys and gains, best first. A gain is the squared change in the model that the truth should bring."""
    judgement, weights = fit.judgement, fit.weights[:, None]
    learned = weights * fit.shares + (1 - weights) * judgement.expected
    change = impurity(judgement.believed) + np.sum((judgement.believed - learned) ** 2, axis=1)
    gains = change * leverage(fit.variances, fit.ridge) * fit.fading()
    rows = np.flatnonzero(1 - np.sum(judgement.believed * judgement.targets, axis=1) >= MIN_DOUBT)
    return [(fit.cases[row].key, gains[row]) for row in rows[np.argsort(-gains[rows], kind="stable")]]


def explain(fit: Fit, row: int) -> str:
    said = " and ".join(
        f"{vote.labeller} (right about {fit.judge.reliability.get(vote.labeller, fit.judge.pooled):.0%} "
        f"of the time) said {vote.label!r}"
        for vote in fit.cases[row].votes[-MAX_OPINIONS:]
    )
    expected, nearest = fit.judgement.expected[row], fit.nearest(row)
    if not len(nearest):
        return f"{said}, and there is no other answer to compare it with."
    first, *others = np.argsort(-expected, kind="stable")[:2]
    view = f"{fit.classes[first]!r} ({expected[first]:.0%})"
    view += "".join(f" or {fit.classes[c]!r} ({expected[c]:.0%})" for c in others if expected[c] >= MIN_DOUBT)
    alike = np.count_nonzero(fit.judgement.targets[nearest].argmax(axis=1) == first)
    agreed = all(vote.label == fit.classes[first] for vote in fit.cases[row].votes)
    return (
        f"{said}; the other answers {'agree, but leave room for doubt:' if agreed else 'point to'} {view}, "
        f"and {alike} of the {len(nearest)} most similar events are labelled {fit.classes[first]!r}."
    )
