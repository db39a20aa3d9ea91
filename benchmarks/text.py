"""The figures of the docs, with River beside nb-em. Run: python benchmarks/text.py [SECTION ...]

It needs the `benchmarks` extra, and LABELSIEVE_DATA naming a folder with the text datasets.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from typing import Any

import numpy as np
import pyarrow as pa
from river.feature_extraction import BagOfWords
from river.naive_bayes import MultinomialNB
from threadpoolctl import threadpool_limits

from labelsieve.assurance.quality import accuracy
from labelsieve.embedded.loop import Loop
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.results import Result
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.evaluation.teaching import taught
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.replay import arrange
from labelsieve.task import Task

FIRST_SEED = 100
"""Lower seeds were used while the learner's constants were chosen."""
BATCH_ROWS = 1000
EM_LABEL_COUNTS = {
    "20newsgroups": (40, 300, 2000, 8000),
    "agnews-crowd": (20, 300, 2000, 8000),
    "banking77": (50, 300, 2000, 8000),
    "switchboard": (30, 100, 300, 700),
    "weather-sentiment-crowd": (20, 50, 150, 400),
}
# Labels and expert labels.
BUDGETS = {
    "20newsgroups": (600, 20),
    "agnews-crowd": (1000, 50),
    "banking77": (1500, 50),
    "switchboard": (300, 20),
    "weather-sentiment-crowd": (200, 20),
}

dataset = cache(load_dataset)


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def mean(shares: Sequence[float | None] | np.ndarray, sign: str = "") -> str:
    """In %, with its standard error."""
    values = 100 * np.array(shares, dtype=float)
    return f"{values.mean():{sign}.1f} ± {values.std(ddof=1) / np.sqrt(len(values)):.1f}"


def split(name: str, seed: int) -> tuple[Labelled, Labelled]:
    """The shuffled training set and the test set: the official one, or else a random fifth."""
    data = dataset(name)
    order = np.random.default_rng(seed).permutation(len(data.train))
    if data.test is not None:
        return data.train.take(order), data.test
    return data.train.take(order[len(order) // 5 :]), data.train.take(order[: len(order) // 5])


def task_for(name: str, seed: int, events: int, options: dict[str, Any], *, expert: bool = True) -> Task:
    settings = {"learner": {"name": "nb-em", **options}, "audit": {"share": 0}}
    task = Task.from_dict({"name": "text", "seed": seed, "simulation": {"examples_per_class": 3}, **settings})
    return spread(task, events, labels=BUDGETS[name][0], expert_labels=BUDGETS[name][1] * expert)


def in_the_loop(
    name: str, seed: int, options: dict[str, Any], *, expert: bool = True, per_step: int = 1
) -> Result:
    train, test = split(name, seed)
    task = task_for(name, seed, len(train), options, expert=expert)
    return simulate(task, train, test, step=per_step * (len(train) // BUDGETS[name][0]))


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def switchboard() -> Iterator[str]:
    splits = (split("switchboard", seed) for seed in seeds(10))
    yield mean([accuracy(taught("nb-em", {}, train).model(), test) for train, test in splits])


def em(only: int | None = None) -> Iterator[str]:
    for name, counts in EM_LABEL_COUNTS.items():
        # The smallest set is quick, and its test set is noisy.
        splits = [split(name, seed) for seed in seeds(40 if name == "weather-sentiment-crowd" else 5)]
        for count in (count for count in counts if only in (None, count)):
            pairs = []
            for train, test in splits:
                labelled, rest = train.take(range(count)), train.events.span(count, len(train))
                learners = (taught("nb-em", each, labelled, rest) for each in ({"unlabelled_weight": 0}, {}))
                pairs.append([accuracy(learner.model(), test) for learner in learners])
            off, on = np.array(pairs).T
            yield f"{name}, {count} labels: off {mean(off)}, on {mean(on)}, gain {mean(on - off, '+')}"


def em_300() -> Iterator[str]:
    return em(300)


def river_on_crowd(seed: int, *, alpha: float, by_margin: bool) -> float:
    """The same stream, examples and answers. Its expert budget buys true labels for further events."""
    train, test = split("agnews-crowd", seed)
    stream, examples = arrange(train, task_for("agnews-crowd", seed, len(train), {}))
    labels, true_labels = BUDGETS["agnews-crowd"]
    model, texts = BagOfWords() | MultinomialNB(alpha=alpha), stream.events.texts or []
    for row in examples:
        model.learn_one(texts[row], stream.labels[row])
    share, asked, margins = (labels + true_labels) / len(stream), 0, []
    for row, text in enumerate(texts):
        behind = share * (row + 1) - asked
        wanted = behind >= 1
        if by_margin:
            second, first = sorted(model.predict_proba_one(text).values())[-2:]
            margins.append(first - second)
            rank = np.mean(np.array(margins[-200:]) < margins[-1])
            wanted = behind > -5 and rank < share * (1 + behind / 10)
        if wanted and asked < labels + true_labels:
            asked += 1
            from_expert = asked % (labels // true_labels + 1) == 0
            model.learn_one(text, stream.labels[row] if from_expert else stream.answers[row][0].label)
    predicted = [model.predict_one(text) for text in test.events.texts or []]
    return float(np.mean(np.array(predicted) == np.array(test.labels)))


def crowd() -> Iterator[str]:
    def ours(options: dict[str, Any], *, expert: bool) -> np.ndarray:
        return np.array(
            [in_the_loop("agnews-crowd", s, options, expert=expert).test_accuracy for s in seeds(5)]
        )

    defaults = ours({}, expert=True)
    yield f"nb-em: {mean(defaults)}"
    for expert in (False, True):
        trusting = ours({"trust": True}, expert=expert)
        yield f"trusting, expert={expert}: {mean(trusting)}; nb-em leads by {mean(defaults - trusting, '+')}"
    for alpha, by_margin in ((1.0, False), (0.3, False), (1.0, True)):
        river = np.array([river_on_crowd(seed, alpha=alpha, by_margin=by_margin) for seed in seeds(5)])
        yield f"River, {alpha=}, {by_margin=}: {mean(river)}; nb-em leads by {mean(defaults - river, '+')}"


def speed() -> Iterator[str]:
    """Scoring raw text, by models that were trained on the whole training set."""
    train, test = split("banking77", FIRST_SEED)
    ours, river = taught("nb-em", {}, train).model(), BagOfWords() | MultinomialNB()
    assert ours is not None
    for text, label in zip(train.events.texts or [], train.labels, strict=True):
        river.learn_one(text, label)
    batches = [test.events.span(start, start + BATCH_ROWS) for start in range(0, 3 * BATCH_ROWS, BATCH_ROWS)]
    singles = [test.events.span(row, row + 1) for row in range(BATCH_ROWS)]
    ways: dict[str, tuple[int, Callable[[], object]]] = {
        "nb-em, in batches": (3 * BATCH_ROWS, lambda: [ours.score(batch) for batch in batches]),
        "River, in batches": (
            3 * BATCH_ROWS,
            lambda: [river.predict_proba_many(pa.chunked_array([batch.texts])) for batch in batches],
        ),
        "nb-em, one by one": (BATCH_ROWS, lambda: [ours.score(single) for single in singles]),
        "River, one by one": (
            BATCH_ROWS,
            lambda: [river.predict_proba_one(t) for t in batches[0].texts or []],
        ),
    }
    # In turns, so that a busy spell on the machine falls on all of them.
    rounds = [[events / cpu_seconds(work) for events, work in ways.values()] for _ in range(7)]
    for way, rate in zip(ways, np.median(rounds, axis=0), strict=True):
        yield f"{way}: {rate:,.0f} events/s"


def stream_with_links() -> list[str]:
    """A million events through the loop, each with a link of its own, and 2,000 labels on the first fifth."""
    data, rng, lines = dataset("banking77").train, np.random.default_rng(FIRST_SEED), []
    task = Task.from_dict(
        {"name": "links", "classes": sorted(map(str, set(data.labels))), "learner": {"name": "nb-em"}}
    )
    texts = data.events.texts or []
    with threadpool_limits(1), Loop(spread(task, 200_000, labels=2000, expert_labels=0)) as loop:
        for start in range(0, 10**6, BATCH_ROWS):
            rows = rng.integers(len(data), size=BATCH_ROWS).tolist()
            ids = [f"{row}:{start + offset}" for offset, row in enumerate(rows)]
            records = [
                {"text": f"{texts[row]} https://example.com/t/{start + offset:08x}"}
                for offset, row in enumerate(rows)
            ]
            loop.step(loop.fields.batch(records, ids), "links", start)
            for question in loop.ask():
                loop.answer(question, data.labels[int(question.event.id.partition(":")[0])])
            if (start + BATCH_ROWS) % 200_000 == 0:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                lines.append(f"{start + BATCH_ROWS:,} events: peak {peak:.0f} MB")
    return lines


def memory() -> Iterator[str]:
    """In a fresh process, whose peak owes nothing to the other sections. The unit is Linux's."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        yield from pool.submit(stream_with_links).result()


def learners() -> Iterator[str]:
    """With ten labels to a step, for speed."""
    for name in BUDGETS:
        for learner in ("nb-em", "sieve"):
            start = time.process_time()
            results = [in_the_loop(name, seed, {"name": learner}, per_step=10) for seed in seeds(3)]
            seconds = (time.process_time() - start) / len(results)
            score = mean([each.test_accuracy for each in results])
            yield f"{name}, {learner}: {score}, {seconds:.0f} CPU-seconds a run"


SECTIONS = {each.__name__: each for each in (memory, speed, switchboard, em, em_300, crowd, learners)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections or SECTIONS
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    with threadpool_limits(1):
        for name in chosen:
            for line in SECTIONS[name]():
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
