"""What must not make `sieve` worse, as paired differences: python -m benchmarks.robustness [CHECK ...]"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

import click
import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SENTENCE_MODEL, load, with_error
from benchmarks.curves import table
from labelsieve import Task
from labelsieve.core.batch import Batch
from labelsieve.core.messages import Vote
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners import make_learner
from labelsieve.learners.base import Case, Learner

NOISE, TESTED, UNLABELLED = 0.2, 1500, 2000


def drawn(name: str, labels: int, seed: int, folds: bool, noise: float = NOISE) -> tuple[Labelled, ...]:
    """Random rows with some labels wrong, other rows to leave unlabelled, and test rows."""
    data, rng = load(name, folds), np.random.default_rng(seed)
    order, classes = rng.permutation(len(data.train)), sorted(set(data.train.labels))
    rows = data.train.take(order[:labels])
    said = [
        str(rng.choice([other for other in classes if other != label])) if rng.random() < noise else label
        for label in rows.labels
    ]
    test = data.test.take(np.random.default_rng(0).permutation(len(data.test))[:TESTED])
    return replace(rows, labels=said), data.train.take(order[labels : labels + UNLABELLED]), test


def taught(rows: Labelled, rest: Labelled, trusted: Sequence[str] = (), **options: str) -> Learner:
    """A learner that has fitted one labeller's answers, and `trusted` labels for the first few rows."""
    learner = make_learner("sieve", options, np.random.default_rng(0))
    learner.observe(rest.events)
    cases = [
        Case(str(row), rows.events.span(row, row + 1), 0, (Vote("ann", label),), truth)
        for row, (label, truth) in enumerate(zip_longest(rows.labels, trusted))
    ]
    learner.learn(cases, tuple(sorted({*rows.labels, *trusted})))
    learner.fit()
    return learner


def accuracy(rows: Labelled, rest: Labelled, test: Labelled, **options: str) -> tuple[float, float]:
    """In percent, with the mean confidence, after one labeller's answers."""
    model = taught(rows, rest, **options).model()
    columns, confidences = model.choose(model.probabilities(test.events))
    return 100 * np.mean(np.array(model.classes)[columns] == test.labels), 100 * confidences.mean()


def paired(what: str, pairs: list[tuple[float, float]]) -> str:
    before, after = np.array(pairs).T
    return f"{what}: {before.mean():.1f} → {after.mean():.1f}, {with_error(after - before, '+')}"


def hard_cases(folds: bool) -> Iterator[str]:
    """From a kernel SVM that trusts every answer, at its best C in hindsight, to `sieve`."""
    for name in ("adult", "online-shoppers", "covertype", "music-genre-crowd"):
        for noise in (0.0, NOISE):
            ours, theirs = [], []
            for seed in range(5):
                rows, rest, test = drawn(name, 400, seed, folds, noise)
                known, unseen = table(rows.events, test.events)
                scaler, numbers = StandardScaler(), slice(len(rows.events.names))
                known[:, numbers] = scaler.fit_transform(known[:, numbers])
                unseen[:, numbers] = scaler.transform(unseen[:, numbers])
                machines = (SVC(C=cost).fit(known, rows.labels) for cost in (1, 3, 10))
                theirs.append([100 * machine.score(unseen, test.labels) for machine in machines])
                ours.append(accuracy(rows, rest, test)[0])
            best = np.array(theirs)[:, np.mean(theirs, axis=0).argmax()]
            yield paired(f"{name}, {noise:.0%} wrong", list(zip(best, ours, strict=True)))


def with_useless_columns(rows: Labelled, rng: np.random.Generator) -> Labelled:
    events, count = rows.events, len(rows)
    numbers = np.column_stack([events.numbers, np.ones(count), rng.normal(size=count)])
    categories = {**events.categories, "lot": rng.integers(8, size=count).astype(str).tolist()}
    names = (*events.names, "constant", "noise")
    return replace(rows, events=replace(events, names=names, numbers=numbers, categories=categories))


def useless_columns(folds: bool) -> Iterator[str]:
    """Adding a constant, a random number and a random category."""
    for name in ("pendigits", "adult", "banking77", "agnews-crowd"):
        pairs = []
        for seed in range(3):
            parts, rng = drawn(name, 800, seed, folds), np.random.default_rng(seed)
            pairs.append((accuracy(*parts)[0], accuracy(*(with_useless_columns(p, rng) for p in parts))[0]))
        yield paired(name, pairs)


def encoder(folds: bool) -> Iterator[str]:
    """Adding a sentence model. Every seed draws from the same rows, which are then encoded only once."""
    for name in ("banking77", "agnews-crowd", "isear-llm", "imdb-llm"):
        pool, rest, test = drawn(name, 900, 0, folds)
        rest, test, pairs = rest.take(range(600)), test.take(range(600)), []
        for part in np.split(np.arange(len(pool)), 3):
            parts = pool.take(part), rest, test
            pairs.append((accuracy(*parts)[0], accuracy(*parts, encoder=SENTENCE_MODEL)[0]))
        yield paired(name, pairs)


def without(events: Batch, field: str) -> Batch:
    names = tuple(name for name in events.names if name != field)
    categories = {name: values for name, values in events.categories.items() if name != field}
    return replace(events, names=names, numbers=events.columns(names), categories=categories)


def blanks(folds: bool) -> Iterator[str]:
    """From a model that never had the most telling field, to one that had it and finds it blank."""
    for name, field in (("covertype", "elevation"), ("nursery", "health"), ("online-shoppers", "pagevalues")):
        pairs, confidences = [], []
        for seed in range(3):
            rows, rest, test = drawn(name, 400, seed, folds)
            lacking = [replace(part, events=without(part.events, field)) for part in (rows, rest, test)]
            right, confidence = accuracy(rows, rest, lacking[2])
            pairs.append((accuracy(*lacking)[0], right))
            confidences.append(confidence)
        yield f"{paired(f'{name}, {field}', pairs)}, at a confidence of {np.mean(confidences):.0f}"


def reliability(folds: bool) -> Iterator[str]:
    """What `status` says of a language model's recorded answers, beside the truth about them."""
    data = load("banking77-llm", folds).train
    for seed, expert_labels in enumerate((0, 50, 200)):
        settings = {"shuffle": True, "labeller": "gpt-4"}
        task = Task.from_dict({"name": "gpt", "seed": seed, "simulation": settings})
        result = simulate(spread(task, len(data), labels=800, expert_labels=expert_labels), data, step=100)
        truth = result.sifting.right / (result.sifting.right + result.sifting.wrong)
        low, high = result.status.report.reliability_intervals["gpt-4"]
        share = result.status.report.reliability["gpt-4"]
        yield f"{expert_labels} expert labels: {share:.0%}, from {low:.0%} to {high:.0%}; truly {truth:.0%}"


CHECKS = {check.__name__: check for check in (hard_cases, useless_columns, encoder, blanks, reliability)}


@click.command()
@click.argument("checks", nargs=-1, type=click.Choice(list(CHECKS)))
@click.option("--folds", is_flag=True, help="Test on a part of the training rows.")
def main(checks: tuple[str, ...], folds: bool) -> None:
    with threadpool_limits(1):
        for name in checks or CHECKS:
            for line in CHECKS[name](folds):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
