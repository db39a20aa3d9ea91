"""Unfamiliar events and their groups, against the truth: python -m benchmarks.unfamiliar [SECTION...]"""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from itertools import product

import numpy as np
from labelsieve_services.desk.groups import SHOWN
from threadpoolctl import threadpool_limits

from labelsieve import Answer, Loop, Outcome, Task
from labelsieve.core.batch import in_parts
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.teaching import taught

ENCODERS = ("tfidf", "Xenova/all-MiniLM-L6-v2")

dataset = cache(load_dataset)


def flagged(name: str, encoder: str, untaught: Collection[str]) -> tuple[float, float]:
    """The shares of the test texts that are unfamiliar: of the untaught classes, and of the taught ones."""
    data = dataset(name)
    known = data.train.take(
        [row for row, label in enumerate(data.train.labels) if label not in {*untaught, "oos"}]
    )
    model = taught("sieve", {"encoder": encoder}, known).model()
    found = np.concatenate([model.assess(part).unfamiliar for part in in_parts(data.test.events)])
    return found[np.isin(data.test.labels, [*untaught])].mean(), found[
        np.isin(data.test.labels, known.labels)
    ].mean()


def off_topic() -> None:
    for encoder in ENCODERS:
        hits, false_alarms = flagged("clinc150", encoder, ["oos"])
        print(f"{encoder}: {hits:.1%} of the off-topic requests, {false_alarms:.1%} of the others")


def left_out(names: Sequence[str] = ("banking77", "clinc150")) -> None:
    """Eight classes, chosen at random for each seed, are never taught."""
    for name, encoder in product(names, ENCODERS):
        classes = sorted(set(dataset(name).train.labels) - {"oos"})
        draws = (np.random.default_rng(seed).choice(classes, 8, replace=False) for seed in range(5))
        hits, false_alarms = np.array([flagged(name, encoder, untaught) for untaught in draws]).T
        print(
            f"{name}, {encoder}: {hits.mean():.1%} of the untaught (worst {hits.min():.1%}), "
            f"{false_alarms.mean():.1%} of the others (worst {false_alarms.max():.1%})"
        )


def actions_taken(encoder: str, seed: int) -> list[int]:
    """For each of three new classes of banking77, how many of its groups the expert had to settle.

    The model starts from 3,000 labels of the other classes. After every 1,000 events, the expert settles each
    group whose shown members are two thirds of one new class, and unticks the rest.
    """
    data, rng = dataset("banking77").train, np.random.default_rng(seed)
    actions = dict.fromkeys(rng.choice(sorted(set(data.labels)), 3, replace=False).tolist(), 0)
    order, truths = rng.permutation(len(data)).tolist(), dict(zip(data.events.ids, data.labels, strict=True))
    budget = {"labeller": {"total": 0}, "expert": {"total": 0}}
    loop = Loop(
        Task.from_dict({"name": "groups", "seed": seed, "budget": budget, "learner": {"encoder": encoder}})
    )
    loop.trainer.add_examples(data.take([row for row in order[:3000] if data.labels[row] not in actions]))

    def settle_one() -> bool:
        for group in loop.groups():
            shown = group.members[:SHOWN]
            name, count = Counter(truths[event.id] for event in shown).most_common(1)[0]
            if name in actions and 3 * count >= 2 * len(shown):
                loop.receive([Outcome(name, e, new_class=True) for e in shown if truths[e.id] == name])
                actions[name] += 1
                return True
        return False

    for start in range(3000, len(order), 200):
        loop.step(data.events.take(order[start : start + 200]), "stream", start)
        while start % 1000 == 800 and settle_one():
            pass
    return list(actions.values())


def actions() -> None:
    for encoder in ENCODERS:
        print(
            f"{encoder}: actions for each new class, by seed: {[actions_taken(encoder, s) for s in range(3)]}"
        )


def classes_found(encoder: str, seed: int) -> int:
    """Five of banking77's classes start in mid-stream. Labellers know that these fit no class."""
    data, rng = dataset("banking77").train, np.random.default_rng(seed)
    names = sorted(set(data.labels))
    new = set(rng.choice(names, 5, replace=False))
    order = rng.permutation(len(data))
    order = [row for place, row in enumerate(order) if 2 * place > len(order) or data.labels[row] not in new]
    truths = dict(zip(data.events.ids, data.labels, strict=True))
    tables = {"classes": [name for name in names if name not in new], "learner": {"encoder": encoder}}
    budget = {"labeller": {"share": 0.15, "open": 100}, "expert": {"total": 0}}
    loop = Loop(Task.from_dict({"name": "groups", "seed": seed, "budget": budget, **tables}))
    for start in range(0, len(order), 200):
        loop.step(data.events.take(order[start : start + 200]), "stream", start)
        said = [(question, truths[question.event.id]) for question in loop.ask()]
        loop.receive([Answer(q.id, "one", None if t in new else t, none_of_these=t in new) for q, t in said])
    tallies = [Counter(truths[event.id] for event in group.members) for group in loop.groups()]
    return sum(any(3 * tally[name] >= 2 * tally.total() for tally in tallies) for name in new)


def groups() -> None:
    for encoder in ENCODERS:
        found = [classes_found(encoder, seed) for seed in range(3)]
        print(f"{encoder}: of five new classes, {found} got a group")


if __name__ == "__main__":
    with threadpool_limits(1):
        for section in sys.argv[1:]:
            {task.__name__: task for task in (off_topic, left_out, groups, actions)}[section]()
