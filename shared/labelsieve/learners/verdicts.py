"""The verdict on each answer and the estimates about each labeller, as they are reported to users."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from labelsieve.core.batch import Floats
from labelsieve.learners import reliability
from labelsieve.learners.base import Insight, Verdict
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.fit import Fit
from labelsieve.learners.probabilities import normalised

SUSPECT = 0.5
"""An answer is suspect if the probability that it is wrong is above this."""
OVERRULING_ODDS = 1.5
"""A label that nobody gave must be this many times as likely as the answer to replace it.

Near a boundary the model blames labellers too readily, and closer calls spoilt more labels than they mended.
"""
LEAST_HITS, STANDARD_ERRORS = 20, 3.0
"""To overrule answers, the model must predict this many more of them than chance would, and significantly."""


class Verdicts(Mapping[str, Verdict]):
    """The verdicts of one fit, by key. Each is built on demand, as most callers want only a few."""

    def __init__(self, fit: Fit, row_of: Mapping[str, int]) -> None:
        rows, judgement, self._unforeseen = fit.rows, fit.judgement, fit.unforeseen
        self._rows, self._judgement, self._row_of = rows, judgement, row_of
        leading, posterior = reliability.calibrated(answers := rows.answers, judgement)
        self._judged = answers.voted & ~answers.checked
        self._right = answers.with_trusted(posterior)[answers.rows, answers.labels]
        every, shares = np.arange(len(rows)), judgement.held_out.mean(axis=0)
        # That another class is commoner says nothing about this event, so it must not count against a vote.
        posterior = normalised(posterior * np.minimum(1, shares[leading, None] / shares))
        self._may_overrule = _has_earned_overruling(fit, shares)
        unvoted = 1 / OVERRULING_ODDS if self._may_overrule else 0.0
        self._labels = (posterior * np.where(answers.votes > 0, 1.0, unvoted)).argmax(axis=1)
        self._confidences, self._suspicions = posterior[every, self._labels], 1 - posterior[every, leading]

    def __getitem__(self, key: str) -> Verdict:
        if (row := self._row_of[key]) >= len(self._judged) or not self._judged[row]:
            raise KeyError(key)
        label, suspicion = self._rows.classes[self._labels[row]], float(self._suspicions[row])
        return Verdict(label, float(self._confidences[row]), suspicion, suspicion > SUSPECT)

    def __iter__(self) -> Iterator[str]:
        return (key for key, judged in zip(self._row_of, self._judged.tolist(), strict=False) if judged)

    def __len__(self) -> int:
        return int(self._judged.sum())

    @cached_property
    def labellers(self) -> Insight:
        answers, names = self._rows.answers, self._rows.labellers
        if not len(answers.rows):
            return Insight()
        given, right = (np.bincount(answers.labellers, each, len(names)) for each in (None, self._right))
        ends = reliability.intervals(answers, self._judgement, len(names), self._unforeseen)
        shares, informative = np.clip(right / given.clip(1), *ends.T), np.flatnonzero(given)
        return Insight(
            may_overrule=self._may_overrule,
            noise=1 - float(shares @ given / given.sum()),
            reliability={names[n]: float(shares[n]) for n in informative},
            intervals={names[n]: (float(ends[n, 0]), float(ends[n, 1])) for n in informative},
        )


def _has_earned_overruling(fit: Fit, shares: Floats) -> bool:
    """Test whether the out-of-sample predictions match the given labels clearly more often than by chance.

    The probabilities are divided by the classes' `shares`, so that always predicting a common class earns
    nothing. A group of copies counts once.
    """
    answers = fit.rows.answers
    rows = first_of_each(fit.data.groups, np.flatnonzero(answers.labelled))
    given, predicted = (
        answers.label_shares[rows].argmax(axis=1),
        (fit.judgement.held_out[rows] / shares).argmax(axis=1),
    )
    chances = np.bincount(given, minlength=answers.classes)[predicted] / len(rows)
    excess = np.count_nonzero(given == predicted) - chances.sum()
    return bool(excess >= max(LEAST_HITS, STANDARD_ERRORS * np.sqrt(chances @ (1 - chances))))
