"""Teaching a learner what the ledger says, and fitting its model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from labelsieve.core.batch import Batch
from labelsieve.core.messages import Vote
from labelsieve.core.values import keep_latest
from labelsieve.features import TFIDF
from labelsieve.inputs.records import MAX_FEATURES
from labelsieve.learners import learner_for
from labelsieve.learners.base import Case, Model
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.task_classes import under_present_names
from labelsieve.serving.release import Release
from labelsieve.task import Task
from labelsieve.training.background import Background

if TYPE_CHECKING:
    from labelsieve.training.encodings import KeptEncodings

CASES_COMPARED = 5000
"""On how many of the latest events the language models are compared with people."""
_WORD = re.compile(r"[^\W\d]{2}")
"""A name with no two letters together, such as "3" or "P1", says nothing about its class."""


class Fitter:
    """One learner, and what it has been taught.

    A learner can neither drop a class nor forget an event, so the trainer makes a new fitter for those.
    """

    def __init__(self, ledger: Ledger, sample: Batch, encodings: "KeptEncodings") -> None:
        """Start a learner that knows only the unlabelled `sample` and the names of the classes."""
        task = under_present_names(ledger.task, ledger.classes)
        self.learner, self.classes = learner_for(task), ledger.classes
        self.model: Model | None = None
        self.entry = 0
        """`model` has learned the ledger up to the entry with this number."""
        self.schema = ledger.schema
        """The task's schema, which also knows which of the learned features are numbers."""
        self.stored: Release | None = None
        """An earlier trainer's release, whose model stands in until the first fit has ended."""
        self.features: frozenset[str] = frozenset()
        self.unusable = 0
        """How many events were left out because they lack the task's present fields."""
        self.latest: dict[str, tuple[tuple[Vote, ...], str | None]] = {}
        """By key, the votes and the trusted label of the latest events, if the task has language models."""
        self._ledger, self._encodings = ledger, encodings
        if self.learner.tuner:
            self.learner.tuner.tuned = encodings.tuned
        self._taught = 0
        """The ledger's length when the learner was last given cases."""
        self.observe(sample)
        self._class_examples = _class_names_as_examples(task, self.classes.names)
        if self._class_examples:
            self.learner.learn(self._class_examples, self.classes.names)

    def refit_in_background(self, stored: Release | None = None) -> None:
        """Leave slow fits to another thread. The `stored` release's model stands until the first one ends."""
        usable = stored if stored and stored.learner == self._ledger.task.learner_name else None
        self.learner.refit_in(Background(), usable.model if usable else None)
        self.entry, self.stored = usable.entry if usable else 0, usable

    def observe(self, sample: Batch) -> None:
        if len(sample):
            self.learner.observe(sample)

    def learn(self, histories: Sequence[History]) -> None:
        """Hand the learner these events' present labels. The model changes only at the next `fit`."""
        if cases := self._cases(histories):
            self.learner.learn(cases, self.classes.names)
        self._taught = self._ledger.length
        if self._ledger.task.labellers:
            self.latest |= {case.key: (case.votes, case.trusted) for case in cases}
            keep_latest(self.latest, CASES_COMPARED)

    def fit(self, *, thoroughly: bool = False) -> None:
        """Bring `model` up to date. With `thoroughly`, also do the slow fitting that was put off."""
        if thoroughly:
            self.learner.finish()
        else:
            self.learner.fit()
        self.model = self.learner.model()
        if self.learner.tuner:
            self._encodings.tuned = self.learner.tuner.tuned
        if self.stored and self.stored.model is not self.model:
            self.stored = None
        if not self.learner.is_behind():
            self.entry = self._taught

    def close(self) -> None:
        """Stop any tuning, which would otherwise go on in its own process."""
        if self.learner.tuner:
            self.learner.tuner.stop()

    def tuning(self) -> str | None:
        """A sentence or two on how fine-tuning stands, if the task asks for it."""
        tuner = self.learner.tuner
        return tuner.describe(self.learner.insight().tuning) if tuner else None

    def labels_learned(self) -> int | None:
        """How many of the ledger's labels are in the model, by the learner's own count."""
        labels = self.learner.insight().labels
        return None if labels is None else labels - len(self._class_examples)

    def _cases(self, histories: Sequence[History]) -> list[Case]:
        if not histories:
            return []
        schema, now, cases = self._ledger.schema, self._ledger.store.now(), []
        events = schema.of_events([history.event for history in histories])
        if len(self.features) < MAX_FEATURES and not self.features >= (features := events.features):
            self.features |= features
        self.schema = self.schema.learned(events)
        all_usable = len(events) == len(histories)
        for row, history in enumerate(histories):
            if len(event := events.span(row, row + 1) if all_usable else schema.of_events([history.event])):
                case = history.case(event, self.classes, now)
                held_out = case.audited and not self.learner.predicts_out_of_sample
                cases.append(replace(case, votes=(), trusted=None) if held_out else case)
            else:
                self.unusable += 1
        self._encodings.add(events)
        return cases


def _class_names_as_examples(task: Task, names: Sequence[str]) -> list[Case]:
    """Each class's name and description as its first example, if events are text and a model reads meaning.

    That is a sentence model, or a language model whose answers follow the names.
    """
    if not task.input.is_only_text or not (task.labellers or task.learner.get("encoder", TFIDF) != TFIDF):
        return []
    descriptions, cases = task.descriptions, []
    for name in names:
        text = f"{name.replace('_', ' ')} {descriptions.get(name, '')}".strip()
        if not task.labellers and not _WORD.search(text):
            continue
        event = Batch([f"class:{name}"], [{}], (), np.empty((1, 0)), texts=[text])
        cases.append(Case(event.ids[0], event, 0, trusted=name))
    return cases
