"""Estimating how often each labeller is right, with the help of trusted labels.

The model cannot see an error that it has learned, so its own estimate is only the starting point.
"""

import numpy as np
from scipy.special import expit, logit

from labelsieve.core.batch import Bools, Floats, Ints
from labelsieve.learners.memory import Answers
from labelsieve.learners.noise import Judgement
from labelsieve.learners.probabilities import TINY, normalised

PRIOR_WIDTHS = np.array([0.3, 0.7])
"""The prior standard deviations of the slope and the offset that `calibrated` fits."""
MIN_PROBABILITY = 1e-4
STRATA = (0.5, 0.95)
"""Bounds that group answers by the probability that they are right.

The expert sees doubted answers more often than others, so a check counts only within its own group.
"""
DRAWS = 1000
USELESS = 1 / 3
"""A labeller is useless if their Cohen's kappa with the model is below this share of the best one's."""
MIN_ANSWERS = 20


def calibrated(answers: Answers, judgement: Judgement) -> tuple[Ints, Floats]:
    """Return each row's leading vote, and the posteriors after Platt scaling on the checked rows."""
    posterior, every = judgement.posterior, np.arange(len(judgement.posterior))
    leading = (answers.votes + posterior / 2).argmax(axis=1)
    odds = np.column_stack(
        [logit(posterior[every, leading].clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)), np.ones(len(every))]
    )
    checked, start = answers.checked, np.array([1.0, 0.0])
    inputs, right, fitted = odds[checked], (leading == answers.trusted)[checked], start
    # A bound on the curvature, so that no step overshoots.
    curvature = inputs.T @ inputs / 4 + np.diag(PRIOR_WIDTHS**-2)
    for _ in range(100 if checked.any() else 0):
        slope = inputs.T @ (right - expit(inputs @ fitted)) - (fitted - start) / PRIOR_WIDTHS**2
        fitted = fitted + (step := np.linalg.solve(curvature, slope))
        if np.abs(step).max() < MIN_PROBABILITY:
            break
    chances = expit(odds @ fitted) if answers.classes > 1 else np.ones(len(every))
    rest = posterior.astype(float) + TINY**0.5
    rest[every, leading] = 0
    rest = normalised(rest) * (1 - chances)[:, None]
    rest[every, leading] = chances
    return leading, rest


def intervals(answers: Answers, judgement: Judgement, labellers: int, unforeseen: Ints) -> Floats:
    """For each labeller, the two ends of a 95% interval for the share of their answers that are right.

    In each stratum, the checked answers give Clopper-Pearson bounds on the unchecked ones. The `unforeseen`
    errors were in the top stratum until they were checked, so they lower its bound too.
    """
    strata = np.digitize(judgement.posterior[answers.rows, answers.labels], STRATA)
    truths = answers.trusted[answers.rows]
    counts = np.zeros((3, labellers, len(STRATA) + 1), dtype=np.intp)
    np.add.at(counts, (np.where(truths < 0, 2, truths == answers.labels), answers.labellers, strata), 1)
    wrong, right, unchecked = counts[..., None]
    hidden = np.zeros_like(wrong)
    missed = np.isin(answers.rows, unforeseen) & (truths >= 0) & (truths != answers.labels)
    np.add.at(hidden[:, -1, 0], answers.labellers[missed & (strata < len(STRATA))], 1)
    rng, shape, ends = np.random.default_rng(0), (*counts.shape[1:], DRAWS), []
    for share, (hits, misses) in {
        0.025: (right + TINY, wrong + hidden + 1),
        0.975: (right + 1, wrong + TINY),
    }.items():
        totals = np.sum(right + rng.binomial(unchecked, rng.beta(hits, misses, shape)), axis=1)
        ends.append(np.quantile(totals, share, axis=1))
    found: Floats = np.column_stack(ends) / counts.sum(axis=(0, 2)).clip(1)[:, None]
    return found


def useless(answers: Answers, judgement: Judgement, labellers: int) -> Bools:
    """Mark the labellers who answer about at random. The best is never marked, so somebody is left to ask."""
    guesses = np.where(answers.trusted >= 0, answers.trusted, judgement.held_out.argmax(axis=1))[answers.rows]
    said, guessed = (np.zeros((labellers, answers.classes)) for _ in range(2))
    np.add.at(said, (answers.labellers, answers.labels), 1)
    np.add.at(guessed, (answers.labellers, guesses), 1)
    given = said.sum(axis=1)
    chance = np.sum(normalised(said) * normalised(guessed), axis=1).clip(max=0.99)
    agreement = (np.bincount(answers.labellers, guesses == answers.labels, labellers) + 1) / (given + 2)
    # Cohen's kappa, and its standard error.
    kappa = (agreement - chance) / (1 - chance)
    error = np.sqrt(agreement * (1 - agreement) / (given + 2)) / (1 - chance)
    best = np.max(kappa - error, where=given >= MIN_ANSWERS, initial=0)
    found: Bools = (given >= MIN_ANSWERS) & (kappa + 2 * error < USELESS * best) & (best > 0)
    return found
