"""Choosing past answers for the expert, or for a second labeller."""

from collections.abc import Sequence

import numpy as np

from labelsieve.core.batch import Bools
from labelsieve.learners.base import Allowance, Case
from labelsieve.learners.fit import Fit
from labelsieve.learners.policy.gains import leverage

MAX_OPINIONS = 3
MIN_DOUBT = 0.02
"""An answer that is less likely than this to be wrong is reviewed only in a spot check."""
SPOT_SHARE = 0.3
"""The share of the expert's reviews that are spot checks."""
SPOT_CHECKED, MORE_PER_ERROR = 0.05, 10
"""Spot checks stop at this share of the undoubted answers, plus so many for each error that they found."""


def choose(
    fit: Fit, cases: Sequence[Case], allowance: Allowance, rivals: Sequence[float], rng: np.random.Generator
) -> tuple[list[str], list[str]]:
    """Return the keys of the cases for the expert, and of those for a second labeller.

    `rivals` has the gain of each new event that is about to be asked about. A second opinion takes the place
    of such a question if it gains more.
    """
    useful = {name for name, useless in zip(fit.rows.labellers, fit.useless, strict=False) if not useless}
    useful &= allowance.present or useful
    most = len(rivals) if allowance.second_opinions is None else min(len(rivals), allowance.second_opinions)
    to_beat = list(rivals[len(rivals) - most :]) if len(fit.rows.labellers) > 1 else []
    if not allowance.reviews and not to_beat:
        return [], []
    answers, judgement = fit.rows.answers, fit.judgement
    # An answer that was given at random is not worth the expert's time.
    informative = np.zeros(len(fit.rows), dtype=bool)
    informative[answers.rows[~np.isin(answers.labellers, np.flatnonzero(fit.useless))]] = True
    reviews = _spot_checks(fit, cases, informative, allowance.reviews, rng) if allowance.reviews else []
    # A noisy answer carries about skill² times the information of a true label.
    skill = max(0.0, fit.noise.pooled - (1 - fit.noise.pooled) / max(answers.classes - 1, 1))
    expert_first = allowance.labeller_cost > skill**2 * allowance.expert_cost
    gains = (
        (1 - judgement.confidence)
        * judgement.expected_change
        * leverage(fit.geometry.variances, fit.geometry.ridge)
        * fit.timeline.remaining(fit.rows.positions)
    )
    rows = np.flatnonzero(answers.voted & (judgement.confidence < 1 - MIN_DOUBT))
    seconds: list[str] = []
    for row in rows[np.argsort(-gains[rows], kind="stable")]:
        case, expert_free = cases[row], len(reviews) < allowance.reviews
        beats_new_event = bool(to_beat) and gains[row] > to_beat[-1]
        if not expert_free and not beats_new_event:
            break
        if not _is_free(case) or case.key in reviews:
            continue
        another_labeller = case.labeller_rounds < MAX_OPINIONS and useful - {v.labeller for v in case.votes}
        if beats_new_event and another_labeller and not (expert_first and expert_free and informative[row]):
            seconds.append(case.key)
            to_beat.pop()
        elif expert_free and informative[row]:
            reviews.append(case.key)
    return reviews, seconds


def _spot_checks(
    fit: Fit, cases: Sequence[Case], informative: Bools, count: int, rng: np.random.Generator
) -> list[str]:
    """Draw undoubted answers at random. Only these can reveal an error that the model has learned."""
    answers, posterior = fit.rows.answers, fit.judgement.posterior
    sure = informative & (np.einsum("ij,ij->i", posterior, answers.votes > 0) >= 1 - MIN_DOUBT)
    missed = len(fit.unforeseen)
    if not (wanted := rng.binomial(count, SPOT_SHARE)):
        return []
    free = [row for row in np.flatnonzero(sure).tolist() if _is_free(cases[row])]
    wanted = min(wanted, int(SPOT_CHECKED * sure.sum()) + MORE_PER_ERROR * missed - (sure.sum() - len(free)))
    return [cases[row].key for row in rng.permutation(free)[: max(wanted, 0)]]


def _is_free(case: Case) -> bool:
    """Whether a case has votes, and has neither an open question nor been before the expert."""
    return not case.waiting and not case.expert_rounds and case.trusted is None and bool(case.votes)
