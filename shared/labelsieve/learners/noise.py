"""The noise model, which estimates each event's true class and each labeller's error rate.

It is the model of Dawid and Skene (1979), with the committee's out-of-sample probabilities as the prior for
each event's class. All labellers share one confusion matrix, which is scaled by each one's error rate.
"""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Arrays, Bools, Floats, Ints
from labelsieve.learners.memory import Answers
from labelsieve.learners.probabilities import TINY, gini_impurity, normalised, softmax

PRIOR_RELIABILITY, PRIOR_ANSWERS = 0.8, 10.0
"""The prior share of right answers among all labellers, and its weight in answers."""
LABELLER_PRIOR = 6.0
"""The weight, in answers, of the prior that a labeller is as reliable as the others."""
MIN_SKILL = 0.1
"""How far the labellers together are assumed to be above chance, on a scale from 0 to 1.

Without this bound, EM could conclude that they are always wrong.
"""
MISTAKE_PRIOR = 2.0
"""The pseudo-count of each kind of mistake."""
CLASS_PRIOR, CLASS_PRIOR_PER_CLASS = 50.0, 5.0
"""The weight, in answers, of the prior that every class has the same error rate."""
NEW_CLASS_PRIOR = 0.1
"""The probability added to an answer's class while few other answers support that class."""
PROBABILITY_FLOOR = 0.002
"""The probability spread over all classes, so that one surprising answer has bounded influence."""
CHANGED_SHARE = 0.5
"""The share of answers that the drift alarm expects a change to affect."""
CLEAR_LEAD = 3.0
"""A class competes with a row's label if the label is less than this many times as likely."""


@dataclass(frozen=True, slots=True)
class Judgement:
    """The noise model's estimates, each with an entry for every labelled row."""

    held_out: Floats
    """The probability of each class, as predicted from the other rows."""
    posterior: Floats
    """The probability of each class given the row's votes too, but not its trusted label."""
    labels: Ints
    """The label to train on: the trusted one, or else the likeliest of those that got a vote."""
    confidence: Floats
    """The probability that this label is right."""
    outliers: Bools
    """Whether the label is plainly wrong: it is improbable, and at least two other classes compete."""
    expected_change: Floats
    """The expected squared change in the row's training target if its true class were known."""
    drift_log_odds: Floats
    """How much likelier the row's labels are if the stream has changed, as a logarithm."""

    def revised(self, rows: Ints, part: "Judgement") -> "Judgement":
        """Return a copy with these rows replaced by `part`. They must include all new rows."""
        columns = []
        for column in fields(self):
            old, new = getattr(self, column.name), getattr(part, column.name)
            columns.append(np.concatenate([old, new[rows >= len(old)]]))
            columns[-1][rows] = new
        return Judgement(*columns)


class NoiseModel:
    """The labellers' error rates and their shared confusion matrix.

    Each call of `fit` is one step of EM. It replaces arrays and changes none in place, so a shallow copy is
    independent.
    """

    def __init__(self, classes: int) -> None:
        self.pooled = PRIOR_RELIABILITY
        self._classes = classes
        self._reliability: Floats = np.empty(0)
        self._mistakes: Floats = normalised(1 - np.eye(classes))
        """The chance of each wrong answer (column) for each true class (row), over the pooled error rate."""
        self._support: Floats = np.zeros(classes)
        """For each class, the sum of the confidences of the rows with that label."""

    def checkpoint(self) -> Arrays:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    def resume(self, arrays: Arrays) -> None:
        for name in vars(self):
            setattr(self, name, arrays[name] if arrays[name].ndim else arrays[name].item())

    def reliability(self, labellers: Ints) -> Floats:
        """The share of right answers of each of these labellers. A new one gets the pooled share."""
        shares: Floats = np.append(self._reliability, self.pooled).take(labellers, mode="clip")
        return shares

    def confusion(self, labellers: Ints, labels: Ints) -> Floats:
        """For each answer and each true class, the probability that its labeller gives that answer."""
        rates = self._mistakes.sum(axis=1) + TINY
        wrong = np.outer(1 - self.reliability(labellers), rates).clip(max=1 - 1 / self._classes)
        chances: Floats = self._mistakes.T[labels] * wrong / rates
        given = np.arange(len(labels)), labels
        chances[given] = 1 - wrong[given]
        return chances

    def likelihoods(self, answers: Answers) -> Floats:
        """For each row and each true class, the probability of the row's votes, up to a factor."""
        pairs, which = np.unique(answers.labellers * self._classes + answers.labels, return_inverse=True)
        logs = np.log(self.confusion(*np.divmod(pairs, self._classes)) + TINY).astype(np.float32)
        return softmax(_tally(answers.rows, which, (len(answers.trusted), len(pairs))) @ logs)

    def judge(self, answers: Answers, held_out: Floats, likelihoods: Floats) -> Judgement:
        """Combine the out-of-sample probabilities with the votes' likelihoods by Bayes' rule (the E step)."""
        every, voted = np.arange(len(held_out)), answers.votes > 0
        joint = (held_out + PROBABILITY_FLOOR / self._classes) * likelihoods
        # The model cannot predict a new class yet, so without this its first answers would look wrong.
        rows, labels = answers.rows, answers.labels
        others = (self._support[labels] - joint[rows, labels] / joint.sum(axis=1)[rows]).clip(0)
        joint[rows, labels] += likelihoods[rows, labels] * NEW_CLASS_PRIOR / (1 + others) ** 2
        posterior = normalised(joint)
        final = answers.with_trusted(posterior)
        labels = np.where(answers.trusted >= 0, answers.trusted, (final * voted).argmax(axis=1))
        confidence = final[every, labels].astype(float).clip(TINY) * answers.labelled
        contenders = np.count_nonzero(held_out * CLEAR_LEAD > held_out[every, labels][:, None], axis=1)
        learned = (1 - confidence[:, None]).astype(np.float32) * held_out
        learned[every, labels] += confidence
        expected_change = gini_impurity(final) + np.einsum("ij,ij->i", final - learned, final - learned)
        evidence = self.evidence(answers, likelihoods)
        ratio = evidence.mean(axis=1) / np.einsum("ij,ij->i", held_out, evidence)
        drift_log_odds = np.log(1 - CHANGED_SHARE + CHANGED_SHARE * ratio)
        outliers = (confidence < 0.5) & (contenders > 2)
        return Judgement(held_out, posterior, labels, confidence, outliers, expected_change, drift_log_odds)

    def evidence(self, answers: Answers, likelihoods: Floats) -> Floats:
        """The likelihoods of each row's labels, including a trusted one, with a small floor."""
        return answers.with_trusted(likelihoods) + np.float32(PROBABILITY_FLOOR / self._classes)

    def fit(self, answers: Answers, judgement: Judgement) -> None:
        """Estimate the error rates and the confusion matrix from this judgement (the M step)."""
        truths, classes = answers.with_trusted(judgement.posterior), self._classes
        self._support = np.bincount(judgement.labels, judgement.confidence, classes).astype(float)
        right = truths[answers.rows, answers.labels]
        pooled = (right.sum() + PRIOR_RELIABILITY * PRIOR_ANSWERS) / (len(right) + PRIOR_ANSWERS)
        chance = 1 / max(classes, 2)
        self.pooled = max(float(pooled), chance + MIN_SKILL * (1 - chance))
        hits = np.bincount(answers.labellers, right) + LABELLER_PRIOR * self.pooled
        self._reliability = hits / (np.bincount(answers.labellers) + LABELLER_PRIOR)
        counts, weight = truths.T @ answers.votes, CLASS_PRIOR + CLASS_PRIOR_PER_CLASS * classes
        mistakes = counts * (others := 1 - np.eye(classes))
        prior = weight * normalised(mistakes + MISTAKE_PRIOR * others)
        self._mistakes = (mistakes / (1 - self.pooled) + prior) / (counts.sum(axis=1)[:, None] + weight)


def _tally(rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.coo_matrix:
    return sparse.coo_matrix((np.ones(len(rows), dtype=np.float32), (rows, columns)), shape=shape)
