"""Scoring on one core: adult beside LightGBM's `predict`, and texts with and without the student.

python -m benchmarks.scoring [--seeds N] [--labels N] [SET ...]
"""

import time
from dataclasses import replace

import click
import numpy as np
from lightgbm import LGBMClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import load
from benchmarks.curves import table
from labelsieve.core.batch import in_parts
from labelsieve.evaluation.teaching import taught

ROUNDS = 3


def measured(work, truths):
    """The microseconds for each event, the accuracy, and the area under the ROC curve of the confidence."""
    work()
    start = time.process_time()
    for _ in range(ROUNDS):
        classes, probabilities = work()
    each = 1e6 * (time.process_time() - start) / ROUNDS / len(truths)
    right = np.array(classes)[probabilities.argmax(axis=1)] == truths
    return each, 100 * right.mean(), 100 * roc_auc_score(right, probabilities.max(axis=1))


def ours(model, events):
    """Ours starts from parsed events, so it also encodes them, and it marks the unfamiliar ones."""
    return lambda: (model.classes, np.vstack([model.assess(part).probabilities for part in in_parts(events)]))


def lightgbm(train, events):
    """LightGBM with its defaults gets a ready matrix, with its categories one-hot or as codes."""
    values = [np.array(list(each.categories.values()), dtype=str).T for each in (train.events, events)]
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(values[0])
    names = train.events.names
    coded = [
        np.hstack([codes.transform(v), e.columns(names)])
        for v, e in zip(values, (train.events, events), strict=True)
    ]
    for name, (rows, test), categorical in (
        ("LightGBM, one-hot", table(train.events, events), []),
        ("LightGBM, codes", coded, list(range(values[0].shape[1]))),
    ):
        model = LGBMClassifier(n_jobs=1, verbose=-1).fit(rows, train.labels, categorical_feature=categorical)
        yield name, lambda model=model, test=test: (model.classes_, model.predict_proba(test))


def contenders(name, labels, seed):
    data = load(name)
    rows = np.random.default_rng(seed).permutation(len(data.train))
    count = labels or (1000 if data.train.events.texts else len(rows))
    train, events = data.train.take(rows[:count]), data.test.events
    model = taught("sieve", {}, train, data.train.events.take(rows[count:])).model()
    print(f"{name}, {count:,} labels, seed {seed}: {', '.join(model.predictors)}", flush=True)
    yield "labelsieve", ours(model, events)
    if model.student:
        yield "The same without its student", ours(replace(model, student=None), events)
    if events.categories:
        yield from lightgbm(train, events)


@click.command(help=__doc__)
@click.argument("sets", nargs=-1)
@click.option("--seeds", default=3)
@click.option("--labels", default=0, help="By default 1,000 texts, or all the rows of a table.")
def main(sets, seeds, labels):
    for name in sets or ("adult", "banking77", "clinc150"):
        truths = np.array(load(name).test.labels)
        runs = [
            {who: measured(work, truths) for who, work in contenders(name, labels, seed)}
            for seed in range(seeds)
        ]
        for who in runs[0]:
            own, first = (np.array([run[key] for run in runs]) for key in (who, "labelsieve"))
            (each, accuracy, area), ratios = own.mean(axis=0), own[:, 0] / first[:, 0]
            print(
                f"  {who}: {each:.1f} µs an event, {ratios.mean():.2f}× ours (worst {ratios.min():.2f}); "
                f"accuracy {accuracy:.2f}, AUC {area:.1f}"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
