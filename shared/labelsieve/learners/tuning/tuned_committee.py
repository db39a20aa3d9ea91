"""The committee with a tuned encoder in place of the frozen one, and the test of whether it is better.

It only predicts. Labels are always judged by the frozen committee, as a model that was tuned on a label
would vouch for it.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from msgspec import structs

from labelsieve.core.batch import Bools, Floats, Ints
from labelsieve.learners.classifiers.base import TrainingSet
from labelsieve.learners.classifiers.gaussian_process.classifier import GaussianProcess
from labelsieve.learners.committee import STEPS, Committee
from labelsieve.learners.copies import first_of_each
from labelsieve.learners.options import Options
from labelsieve.learners.tuning.tuner import TunedEncoder, TuningResult

READER = "gaussian-process"
"""The classifier that reads the tuned vectors."""
LEAST_RIDGE = 1.0
"""Tuning has fitted the labels already, and a kernel that bent to them again would overfit."""
MIN_COMPARED = 50
STANDARD_ERRORS = 1.0
"""By how much the tuned committee's log-likelihood must lead. It must also be right at least as often."""


class TunedCommittee:
    """Shares the frozen committee's other classifiers, and weighs them on labels that tuning never saw."""

    def __init__(
        self, tuned: TunedEncoder, frozen: Committee, data: TrainingSet, evidence: Floats, options: Options
    ) -> None:
        """`evidence` is as for `Committee.weigh`."""
        self.tuned, self.options = tuned, structs.replace(options, encoder=tuned.encoder.name)
        self._seen = tuned.has_seen(data)
        unseen = self.unseen(data)
        tuned.encoder.keep(data.events.texts or (), tuned.vectors)
        # The texts that were tuned on lie too neatly in their classes to choose the kernel or the weights by.
        self._reader = GaussianProcess(self.options, LEAST_RIDGE)
        self._reader.fit(replace(data, outliers=data.outliers | ~unseen))
        self.committee = copy(frozen)
        # No member may need the frozen encoder, or scorers would have to run both.
        shared = {
            n: m for n, m in frozen.members.items() if not any(e.model() for e in m.predictor.encoders())
        }
        self.committee.members, self.committee.tie_breakers = {**shared, READER: self._reader}, {}
        self.committee.weights = {name: frozen.weights.get(name, 1.0) for name in self.committee.members}
        self.committee.weigh(replace(data, confidence=data.confidence * unseen), evidence, 2 * STEPS)
        # The audits certify whichever model is served, so they must have no part in choosing it.
        rows = np.setdiff1d(np.flatnonzero(unseen & (data.confidence > 0)), data.audited)
        rows = first_of_each(data.groups, rows)
        ours, theirs = (committee.held_out(data, rows) for committee in (self.committee, frozen))
        self.result = compare(ours, theirs, evidence[rows], len(tuned.labels))

    def unseen(self, data: TrainingSet) -> Bools:
        """Mark the rows of which the encoder was tuned on neither the text nor a copy."""
        self._seen = np.concatenate([self._seen, self.tuned.has_seen(data, len(self._seen))])
        return ~np.isin(data.groups, data.groups[self._seen])

    def update(self, data: TrainingSet, changed: Ints) -> None:
        """Learn the changed rows. The frozen committee updates the classifiers that both share."""
        self._reader.update(data, changed)


def compare(tuned: Floats, frozen: Floats, evidence: Floats, tuned_on: int) -> TuningResult:
    """Compare two committees' out-of-sample probabilities on the same rows."""
    count = len(evidence)
    if count < MIN_COMPARED:
        return TuningResult(tuned_on, count, 0.0, 0.0, is_better=False)
    gains = np.log(np.sum(tuned * evidence, axis=1) / np.sum(frozen * evidence, axis=1))
    ours, theirs = (
        float(np.mean(each.argmax(axis=1) == evidence.argmax(axis=1))) for each in (tuned, frozen)
    )
    leads = gains.mean() > STANDARD_ERRORS * gains.std() / np.sqrt(count)
    return TuningResult(tuned_on, count, ours, theirs, bool(leads and ours >= theirs))
