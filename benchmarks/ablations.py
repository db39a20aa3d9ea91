"""What each mechanism of `sieve` earns, on folds of the training data: python -m benchmarks.ablations"""

import time
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import WORKS, load, score, with_error
from benchmarks.robustness import accuracy, drawn, taught, without

KERNEL = "classifiers.gaussian_process"
NEVER = 1e9
PER_STEP = 4


def never(*_: object) -> bool:
    return False


def no_rows(*_: object) -> np.ndarray:
    return np.empty(0, dtype=np.intp)


def uncalibrated(answers, judgement):
    return (answers.votes + judgement.posterior / 2).argmax(axis=1), judgement.posterior


def blank_field(seed: int) -> float:
    """The accuracy less the excess of confidence, where the most telling field has become blank."""
    name, field = (("covertype", "elevation"), ("online-shoppers", "pagevalues"))[seed % 2]
    rows, rest, test = drawn(name, 400, seed, True)
    right, confidence = accuracy(rows, rest, replace(test, events=without(test.events, field)))
    return right - max(0, confidence - right)


def suspicion(seed: int) -> float:
    """The Brier score of the suspicions, negated and in points, on real answers of which 50 were checked."""
    data = load(("banking77-llm", "isear-llm")[seed % 2], True).train
    answered = [row for row in np.random.default_rng(seed).permutation(len(data)) if data.answers[row]]
    rows = data.take(answered[:600])
    said = [votes[0].label for votes in rows.answers]
    verdicts = taught(replace(rows, labels=said), data, trusted=rows.labels[:50]).verdicts()
    errors = [found.suspicion - (said[int(key)] != rows.labels[int(key)]) for key, found in verdicts.items()]
    return -100 * np.mean(np.square(errors))


# The constant, the value that turns its mechanism off, and the works where that should matter.
ABLATIONS = (
    ("noise.NEW_CLASS_PRIOR", 0, [("letter", 100, 0.1), "optdigits-no-examples"]),
    ("noise.PROBABILITY_FLOOR", 1 / NEVER, ["optdigits"]),
    ("noise.CLEAR_LEAD", 0, ["optdigits", "pendigits"]),
    ("fit.MAX_RARE_COST", 1, ["mammography"]),
    (f"{KERNEL}.classifier.MIN_RIDGE_PER_NOISE", 0, ["apart-5", "optdigits"]),
    (f"{KERNEL}.classifier.HALF_WEIGHT_RIDGE", NEVER, [("overlap-5", 300, 0.3), ("covertype", 300, 0.2)]),
    (f"{KERNEL}.metric.TRAIT_WEIGHT_SPREAD", 0, [("overlap-5", 300, 0.3), ("covertype", 300, 0.2)]),
    (f"{KERNEL}.metric.MIXING_SPREAD", 0, [("letter", 1500, 0.1)]),
    (f"{KERNEL}.metric.COLUMN_SCALE_SPREAD", 0, [("letter", 450, 0.1), ("covertype", 300, 0.2)]),
    (f"{KERNEL}.search.OUTLIER_SHARE", 1 / NEVER, ["optdigits", "pendigits"]),
    ("policy.asking.SHORTLIST_PER_LABEL", 1, ["optdigits"]),
    ("policy.asking.RESERVE", 0, ["sudden-change"]),
    ("policy.reviews.SPOT_SHARE", 0, ["optdigits", "confusing"]),
    ("policy.candidates.AUTOCORRELATED_BELOW", 0, ["noaa-weather"]),
    ("policy.reviews.MAX_OPINIONS", 0, ["unequal-labellers", "three-labellers", "overlap-three-labellers"]),
    ("classifiers.boosting.Boosting.suits", never, [("adult", 2000, 0.1), ("online-shoppers", 2000, 0.1)]),
    ("classifiers.forest.Forest.suits", never, [("covertype", 6000, 0.1)]),
    ("classifiers.linear.Linear.suits", never, [("imdb-llm", 3000, 0.1)]),
    (f"{KERNEL}.cells.ONE_CELL", int(NEVER), [("letter", 5000, 0.1)]),
    ("classifiers.naive_bayes.search._EVIDENCE", NEVER, [("20newsgroups", 600, 0.1), ("imdb-llm", 600, 0.1)]),
    ("fit.HotDeckImputer.rows_with_blanks", no_rows, [blank_field]),
    ("reliability.calibrated", uncalibrated, [suspicion]),
)


def one_score(work, seed: int) -> float:
    """Through the loop, or else on so many random rows with such a share wrong, which varies far less."""
    if callable(work):
        return work(seed)
    if isinstance(work, tuple):
        name, labels, noise = work
        return accuracy(*drawn(name, labels, seed, True, noise))[0]
    return score(replace(WORKS[work], per_step=PER_STEP), seed, {}, True)[0]


def scores(work, seeds: int) -> tuple[np.ndarray, float]:
    """Each seed's score, and the CPU seconds that one took."""
    start = time.process_time()
    return np.array([one_score(work, seed) for seed in range(seeds)]), (time.process_time() - start) / seeds


@click.command()
@click.argument("only", nargs=-1)
@click.option("--seeds", default=10)
def main(only: tuple[str, ...], seeds: int) -> None:
    """ONLY are parts of the constants' names."""
    defaults = cache(scores)
    with threadpool_limits(1):
        for constant, off, works in ABLATIONS:
            for work in works if not only or any(part in constant for part in only) else ():
                usual, seconds = defaults(work, seeds)
                with patch(f"labelsieve.learners.{constant}", off):
                    ablated, ablated_seconds = scores(work, seeds)
                print(
                    f"{constant}, {getattr(work, '__name__', work)}: {usual.mean():.2f}, a gain of "
                    f"{with_error(usual - ablated, '+')}; {seconds:.1f} s against {ablated_seconds:.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
