"""A dataset as an endless stream through a `Loop`, with a clock, fallible labellers and an expert."""

from dataclasses import replace
from functools import cache

import numpy as np

from labelsieve import Answer, Loop, Task
from labelsieve.evaluation.datasets import load_dataset

NOISE = 0.3
dataset = cache(load_dataset)


class LabelledStream:
    def __init__(self, name, seed, rows=None, **tables):
        self.rng, self.now = np.random.default_rng(seed), 1_000_000.0
        train = dataset(name).train
        self.data = train.take(self.rng.permutation(len(train))[:rows])
        self.classes = sorted(set(train.labels))
        task = Task.from_dict({"name": "sure", "seed": seed, "classes": self.classes, **tables})
        self.loop = Loop(task, clock=lambda: self.now)
        self.truths = []
        self.changed = 0.0
        """The share of new events whose true class is another one than the dataset says."""
        self.present = {"labeller", "expert"}
        self.sure = self.sure_and_right = 0

    def flow(self, events, seconds):
        """Classify the next events, and answer what is asked. Returns the share of them that was sure."""
        start, self.now = len(self.truths), self.now + seconds
        numbers = range(start, start + events)
        part = self.data.take([number % len(self.data) for number in numbers])
        self.truths += [self._spoilt(label, self.changed) for label in part.labels]
        scores = self.loop.step(replace(part.events, ids=list(map(str, numbers))), "stream", start)
        said = zip(scores.labels, self.truths[start:], scores.sure, strict=True)
        right = [label == truth for label, truth, sure in said if sure]
        self.sure, self.sure_and_right = self.sure + len(right), self.sure_and_right + sum(right)
        while questions := [question for question in self.loop.ask() if question.role in self.present]:
            self.loop.receive(list(map(self._answer, questions)))
        return len(right) / events

    def _answer(self, question):
        number = int(question.event.id)
        truth, row = self.truths[number], number % len(self.data)
        if question.role == "expert":
            return Answer(question.id, "expert", truth)
        if any(self.data.answers[:10]):
            vote = next((v for v in self.data.answers[row] if v.labeller not in question.exclude), None)
            if vote is None:
                return Answer(question.id, "nobody", None)
            # If the event's class has changed, whoever named the old one names the new one.
            swapped = {self.data.labels[row]: truth, truth: self.data.labels[row]}
            return Answer(question.id, vote.labeller, swapped.get(vote.label, vote.label))
        free = [name for name in ("ann", "bo", "cy") if name not in question.exclude] or ["di"]
        return Answer(question.id, free[self.rng.integers(len(free))], self._spoilt(truth, NOISE))

    def _spoilt(self, label, share):
        if self.rng.random() >= share:
            return label
        others = [name for name in self.classes if name != label]
        return others[self.rng.integers(len(others))]
