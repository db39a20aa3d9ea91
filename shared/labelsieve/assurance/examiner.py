"""Scoring today's model on the audits, as if it had never learned them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from labelsieve.assurance.audit_log import Audit
from labelsieve.assurance.quality import Checked, check
from labelsieve.core.batch import EMPTY, Batch, join
from labelsieve.core.messages import Event
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.base import Model, OutOfSample
from labelsieve.ledger.ledger import Ledger


class Examiner:
    """Holds the audited events in memory, because every new model is examined on them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.batch: Batch = EMPTY
        """The events of the latest examination, with their keys as ids."""

    def examine(self, model: Model, audits: Sequence[Audit], out_of_sample: OutOfSample) -> Checked:
        """The model's predictions for the audited events, in the order of `batch`.

        `out_of_sample` has the label and the confidence that the model would give each event that it has
        learned, if it had not. An event that was drawn twice counts once.
        """
        ledger, by_key = self._ledger, {audit.key: audit for audit in audits}
        self._hold(by_key.keys())
        audits = [by_key[key] for key in self.batch.ids]
        truths = [audit.truth or "" for audit in audits]
        own = check(model, Labelled(self.batch, truths, [()] * len(truths)), ledger.classes, ledger.schema)
        predicted, confidences = list(own.predicted), own.confidences.astype(float)
        for row, (audit, truth) in enumerate(zip(audits, own.truths, strict=True)):
            if held_out := out_of_sample.get(audit.key):
                # A model that errs even on an event that it has learned must not hide behind its folds.
                label, confidence = held_out
                if predicted[row] == truth or (label != truth and confidence > confidences[row]):
                    predicted[row], confidences[row] = held_out
        weights = np.array([audit.weight for audit in audits])
        return replace(own, predicted=predicted, confidences=confidences, weights=weights)

    def _hold(self, keys: Collection[str]) -> None:
        if (held := set(self.batch.ids)) == set(keys):
            return
        kept = self.batch.take([row for row, key in enumerate(self.batch.ids) if key in keys])
        new = self._ledger.histories([key for key in keys if key not in held])
        events = [Event(key, history.event.data) for key, history in new.items()]
        self.batch = join([kept, self._ledger.schema.of_events(events)])
