"""One stream, with the same order, examples and answers for labelsieve and for a peer."""

import math
import time
from dataclasses import dataclass

import numpy as np

from labelsieve.core.batch import Floats, Ints
from labelsieve.core.messages import Event, Question, Role
from labelsieve.evaluation.crowd import Crowd
from labelsieve.evaluation.results import Checkpoint
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.replay import arrange
from labelsieve.learners.learner import SieveLearner
from labelsieve.task import Task

from .models import Setting

EXPERT_LABELS = 20
MAX_REFITS = 200
"""For learners that are fitted anew on all answers."""
SHORTLIST_PER_LABEL = 20
"""The least sure events in a peer's pool are scored again before each question."""


@dataclass(frozen=True, slots=True)
class Work:
    data: Labelled
    test: Labelled | None
    labels: int
    noise: float = 0.3
    drifts: bool = False

    def task(self, learner: str, seed: int) -> Task:
        simulation = {"shuffle": not self.drifts, "noise": self.noise}
        tables = {"learner": {"name": learner}, "simulation": simulation, "audit": {"share": 0}}
        task = Task.from_dict({"name": "peers", "seed": seed, **tables})
        return spread(task, len(self.data), labels=self.labels, expert_labels=EXPERT_LABELS)

    def step(self, *, refits: bool) -> int:
        """Events between questions."""
        return len(self.data) // self.labels * (math.ceil(self.labels / MAX_REFITS) if refits else 1)


def run_labelsieve(work: Work, learner: str, seed: int, points: int) -> list[Checkpoint]:
    step = work.step(refits=True) if learner == "paper" else None
    return simulate(work.task(learner, seed), work.data, work.test, step=step, curve_points=points).curve


class PeerRun:
    """Predicts every event on arrival, and spends both budgets at the pace that `simulate` allows."""

    def __init__(self, work: Work, setting: Setting, seed: int) -> None:
        task = work.task("sieve", seed)
        self._work, self._asking = work, setting.asking
        self._data, examples = arrange(work.data, task)
        self._crowd = Crowd(self._data, task.simulation, seed)
        self._rng = np.random.default_rng(seed)
        numbers = self._data.events.numbers
        # The drift streams mix units. The other sets have one, and scaling each feature would hurt.
        self._mean = numbers.mean(axis=0)
        self._scale = numbers.std(axis=0) if work.drifts else np.sqrt(numbers.var(axis=0).mean())
        self._rows, self._truths = self._arrays(self._data)
        self._predicted = np.zeros(len(numbers), dtype=int)
        self._margins = np.zeros(len(numbers))
        self._counts = np.ones(len(numbers), dtype=bool)
        self._counts[examples] = False
        self._unasked = self._counts.copy()
        self._labels = self._expert_labels = 0
        self._peer = setting.make(len(self._crowd.classes), numbers.shape[1], seed)
        self._peer.learn(self._rows[examples], self._truths[examples])
        self.scoring_seconds = self.learning_seconds = 0.0

    def run(self, points: int) -> list[Checkpoint]:
        events, step = len(self._rows), self._work.step(refits=self._peer.refits)
        curve: list[Checkpoint] = []
        for start in range(0, events, step):
            stop = min(start + step, events)
            before = self._clock()
            self._predicted[start:stop] = self._score(slice(start, stop)).argmax(axis=1)
            scored = self._clock()
            if due := self._work.labels * stop // events - self._labels:
                self._ask(self._choose(start, stop, due), stop)
            self.scoring_seconds += scored - before
            self.learning_seconds += self._clock() - scored
            if stop * points >= events * (len(curve) + 1):
                curve.append(self._point(stop))
        return curve

    def _clock(self) -> float:
        return time.process_time() - self._peer.preparing

    def _arrays(self, data: Labelled) -> tuple[Floats, Ints]:
        rows = (data.events.columns(self._data.events.names) - self._mean) / self._scale
        return rows, np.array([self._crowd.classes.index(label) for label in data.labels])

    def _score(self, events: slice | Ints) -> Floats:
        probabilities = self._peer.probabilities(self._rows[events])
        ranked = np.sort(probabilities, axis=1)
        self._margins[events] = ranked[:, -1] - ranked[:, -2]
        return probabilities

    def _choose(self, start: int, stop: int, due: int) -> Ints:
        if self._asking == "pool":
            start = max(0, stop - SieveLearner.pool_size)
        events = start + np.flatnonzero(self._unasked[start:stop])
        if self._asking == "random":
            return self._rng.permutation(events)[:due]
        if self._asking == "pool" and len(events):
            events = self._least_sure(events, SHORTLIST_PER_LABEL * due)
            self._score(events)
        return self._least_sure(events, due)

    def _least_sure(self, events: Ints, count: int) -> Ints:
        return events[np.argsort(self._margins[events], kind="stable")[:count]]

    def _ask(self, events: Ints, seen: int) -> None:
        """The expert first checks an answer that is not among the model's likeliest classes."""
        if not len(events):
            return
        answers = np.array([self._answer(event, "labeller") for event in events.tolist()])
        if reviews := math.ceil(EXPERT_LABELS * seen / len(self._rows)) - self._expert_labels:
            likeliest = np.argsort(-self._score(events), axis=1)[:, : min(2, len(self._crowd.classes) - 1)]
            for place in np.flatnonzero((likeliest != answers[:, None]).all(axis=1))[:reviews]:
                answers[place] = self._answer(int(events[place]), "expert")
                self._expert_labels += 1
        self._peer.learn(self._rows[events], answers)
        self._unasked[events] = False
        self._labels += len(events)

    def _answer(self, row: int, role: Role) -> int:
        event, classes = Event(self._data.events.ids[row], {}), self._crowd.classes
        question = Question("peer", role, "label" if role == "labeller" else "review", event, classes, 0, 0)
        return classes.index(self._crowd.answer(question).label)

    def _point(self, seen: int) -> Checkpoint:
        in_stream = (self._predicted == self._truths)[:seen][self._counts[:seen]].mean()
        on_test = None
        if self._work.test is not None:
            rows, truths = self._arrays(self._work.test)
            on_test = float((self._peer.probabilities(rows).argmax(axis=1) == truths).mean())
        return Checkpoint(seen, self._labels, self._expert_labels, float(in_stream), on_test)
