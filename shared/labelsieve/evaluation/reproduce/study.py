"""The runs behind the paper's tables and figures, on one dataset. Each is made once and kept."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec import structs

from labelsieve.core.errors import InputError
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.reproduce import ranking
from labelsieve.evaluation.reproduce.cache import ResultCache
from labelsieve.evaluation.reproduce.published import (
    DOCUMENTS,
    EXPERT_BUDGET,
    HYBRID,
    NOISE,
    STRATEGIES,
    TABLE_2,
    Ending,
    Errors,
)
from labelsieve.evaluation.results import Checkpoint
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.task import Input, Task

SIEVE = "sieve"
STEPS = {"optdigits": 20, "pendigits": 32, "letter": 64, DOCUMENTS: 64}
"""Events between refits of the SVM. A scorer offers at least 64 at a time, so none is passed over."""
QUICK_SETS = ("optdigits", "pendigits")
NOISE_LEVELS = (0.0, 0.1, 0.2, NOISE)
EXPERT_BUDGETS = (0, 10, EXPERT_BUDGET, 50, 100)
CURVE_POINTS = 10
POSTS = (1300, 1000)
"""How many newsgroup posts are used for training, and for testing."""
POST_CHARACTERS = 1000
GROUP_STRIDE = 4
CALIBRATION_SEED = 1000
CALIBRATION_ROUNDS = 7
CLOSE_ENOUGH = 0.05
CALIBRATION_CAP = 1.2
"""A run that tries a δ stops at this multiple of the wanted labels, since that δ is then too low."""

Curve = list[Checkpoint]


@dataclass(frozen=True, slots=True)
class Job:
    learner: str
    description: str
    run: Callable[[], object]


@dataclass(frozen=True, slots=True)
class Setup:
    """What one run uses: a strategy of the `paper` learner or `sieve`, the noise and the expert's budget."""

    strategy: str
    noise: float = NOISE
    expert_budget: int = EXPERT_BUDGET

    @property
    def learner(self) -> str:
        return SIEVE if self.strategy == SIEVE else "paper"


def with_expert_budget(strategy: str, budget: int) -> Setup:
    """The setup for a strategy with this expert budget. With no expert, the hybrid is plain weighting."""
    return Setup("weight") if (strategy, budget) == (HYBRID, 0) else Setup(strategy, expert_budget=budget)


class Study:
    """All the runs on one dataset, with their results cached on disk."""

    def __init__(self, name: str, seeds: int, cache: ResultCache) -> None:
        self.name = name
        self.seeds = range(seeds if name in QUICK_SETS else math.ceil(seeds / 2))
        self.labels = TABLE_2[name][HYBRID].labels
        self._cache = cache
        dataset = load_dataset(name)
        if dataset.test is None:
            raise InputError(f"{name} has no test split: its folder needs {name}-train and {name}-test")
        self.train, self.test = dataset.train, dataset.test
        if name == DOCUMENTS:
            self.train, self.test = map(_some_posts, (dataset.train, dataset.test), POSTS)

    def jobs(self, *, in_detail: bool) -> Iterator[Job]:
        """Every run that the page will want. Figures 1 and 4 show one dataset in detail."""
        setups = [Setup(strategy) for strategy in (*STRATEGIES, SIEVE)]
        if in_detail:
            setups += [Setup("self-label"), *(Setup("trust", noise) for noise in NOISE_LEVELS)]
        if self.name in QUICK_SETS:
            setups += [with_expert_budget(s, budget) for s in (HYBRID, SIEVE) for budget in EXPERT_BUDGETS]
        yield Job("paper", f"{self.name}: choosing δ", lambda: self.delta)
        for seed in self.seeds:
            yield Job("paper", f"{self.name}: Table 1", partial(self.corruption, seed))
            yield Job(SIEVE, f"{self.name}: Table 1", partial(self._scores, SIEVE, seed))
            for setup in dict.fromkeys(setups):
                yield Job(setup.learner, f"{self.name}: {setup.strategy}", partial(self._curve, setup, seed))

    @cached_property
    def delta(self) -> float:
        """The δ at which the hybrid asks about as often as in the paper. No test row is read."""
        low, high = 0.0, 1.0
        for _ in range(CALIBRATION_ROUNDS):
            delta = round((low + high) / 2, 3)
            asked = self._cache.get("paper", (self.name, "δ", delta), int, partial(self._asked, delta))
            if abs(asked / self.labels - 1) < CLOSE_ENOUGH:
                break
            low, high = (delta, high) if asked > self.labels else (low, delta)
        return delta

    def curves(self, setup: Setup) -> list[Curve]:
        return [self._curve(setup, seed) for seed in self.seeds]

    def endings(self, setup: Setup) -> list[Ending]:
        ends = [curve[-1] for curve in self.curves(setup)]
        return [Ending(percent(end), end.labels, end.expert_labels) for end in ends]

    def corruption(self, seed: int) -> ranking.Corruption:
        compute = partial(ranking.corrupt_and_score, self.train, seed)
        return self._cache.get("paper", (self.name, "ranking", seed), ranking.Corruption, compute)

    def errors(self, measure: str) -> list[Errors]:
        return [ranking.errors(self._scores(measure, s), self.corruption(s).wrong) for s in self.seeds]

    def _scores(self, measure: str, seed: int) -> list[float]:
        corruption = self.corruption(seed)
        if measure != SIEVE:
            return corruption.scores[measure]
        compute = partial(ranking.sieve_scores, self.train, seed, corruption.given)
        return self._cache.get(SIEVE, (self.name, "ranking", seed, corruption.given), list[float], compute)

    def _asked(self, delta: float) -> int:
        options = {"name": "paper", "strategy": HYBRID, "delta": delta}
        task = self._task(options, Setup(HYBRID), CALIBRATION_SEED, len(self.train))
        labeller = structs.replace(task.budget.labeller, total=math.ceil(CALIBRATION_CAP * self.labels))
        capped = structs.replace(task, budget=structs.replace(task.budget, labeller=labeller))
        return simulate(capped, self.train, step=STEPS[self.name]).labels

    def _curve(self, setup: Setup, seed: int) -> Curve:
        options: dict[str, Any] = {"name": setup.learner}
        labels, step = self.labels, None
        if setup.learner != SIEVE:
            options |= {"strategy": setup.strategy, "delta": self.delta}
            labels, step = len(self.train), STEPS[self.name]

        def run() -> Curve:
            task = self._task(options, setup, seed, labels)
            return simulate(task, self.train, self.test, step=step, curve_points=CURVE_POINTS).curve

        return self._cache.get(setup.learner, (self.name, options, setup, seed), Curve, run)

    def _task(self, options: dict[str, Any], setup: Setup, seed: int, labels: int) -> Task:
        simulation = {"shuffle": True, "noise": setup.noise}
        tables = {"learner": options, "simulation": simulation, "audit": {"share": 0}}
        task = Task.from_dict({"name": "reproduction", "seed": seed, **tables})
        reviews = len(self.train) if setup.strategy == "relabel" else setup.expert_budget
        return spread(task, len(self.train), labels=labels, expert_labels=reviews)


def percent(point: Checkpoint) -> float:
    return 100 * (point.test_accuracy or 0.0)


def _some_posts(posts: Labelled, count: int) -> Labelled:
    """A few short posts from some of the groups.

    The SVM is refitted often, and among all 20 groups it would be unsure of every post.
    """
    groups = sorted(set(map(str, posts.labels)))[::GROUP_STRIDE]
    rows = np.flatnonzero(np.isin(np.array(posts.labels), groups))
    posts = posts.take(np.random.default_rng(0).permutation(rows)[:count])
    records = [{**record, "text": record["text"][:POST_CHARACTERS]} for record in posts.events.records]
    return Labelled(Schema(Input()).batch(records, posts.events.ids), posts.labels, posts.answers)
