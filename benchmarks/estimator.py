"""`SieveClassifier` beside cleanlab's `CleanLearning`: test errors after learning wrong labels, and the time.

python -m benchmarks.estimator [--rows N] [--seeds N ...] [--only ours|peers] [--results FILE] [SET ...]

Each run is added to the results file, and the table is printed from all that the file holds.
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.classification import CleanLearning
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.answers import answered
from labelsieve import SieveClassifier
from labelsieve.inputs.datasets import load_split

# The last four have recorded answers: those of the labeller named here, or else everyone's.
SETS = {
    "optdigits": None,
    "letter": None,
    "adult": None,
    "covertype": None,
    "music-genre-crowd": None,
    "agnews-crowd": None,
    "banking77-llm": "gpt-4",
    "isear-llm": "gpt-3.5-turbo-1106",
}
NOISE, TEST_ROWS = 0.2, 8000
PEERS = ("logistic", "lightgbm")


def as_frame(events):
    columns = dict(zip(events.names, events.numbers.T, strict=True)) | dict(events.categories)
    return pd.DataFrame(columns | ({"text": events.texts} if events.texts else {}))


def load(name, rows, seed):
    """The training frame, each row's answers, the test frame and its true labels."""
    rng, train, test = np.random.default_rng(seed), load_split(name, "train"), load_split(name, "test")
    train = train.take(rng.permutation(len(train))[:rows])
    test = test.take(np.random.default_rng(0).permutation(len(test))[:TEST_ROWS])
    train, votes = answered(train, SETS[name], NOISE, rng)
    return as_frame(train.events), votes, as_frame(test.events), np.array(test.labels)


def ours(train, votes, test, seed):
    rows = [row for row, said in enumerate(votes) for _ in said]
    labels, labellers = zip(*((vote.label, vote.labeller) for said in votes for vote in said), strict=True)
    started = time.process_time()
    model = SieveClassifier(random_state=seed).fit(train.iloc[rows], labels, labeller=labellers)
    return time.process_time() - started, 0, model.predict(test)


def peer(kind, train, votes, test, seed):
    """CleanLearning with five folds, on each row's commonest answer. Choosing settings is timed apart."""
    leading = [Counter(vote.label for vote in said).most_common(1)[0][0] for said in votes]
    classes, labels = np.unique(leading, return_inverse=True)
    if "text" in train:
        words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
        letters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(3, 4), min_df=3)
        encoder = make_union(words, letters) if kind == "logistic" else words
        train, test = train["text"], test["text"]
    else:
        encoder = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
    started = time.process_time()
    features = encoder.fit_transform(train)
    seconds = time.process_time() - started
    if kind == "logistic":
        choices = [LogisticRegression(C=c, max_iter=300) for c in (0.03, 0.3, 3, 30)]
    else:
        common = {"verbose": -1, "n_jobs": 1, "random_state": seed}
        cautious = {"num_leaves": 8, "min_child_samples": 5, "colsample_bytree": 0.3, "reg_lambda": 1}
        choices = [LGBMClassifier(**common), LGBMClassifier(**common, **cautious)]
    fitted, held, fitted_labels, held_labels = train_test_split(features, labels, random_state=seed)
    choosing = time.process_time()
    best = max(choices, key=lambda model: model.fit(fitted, fitted_labels).score(held, held_labels))
    started = time.process_time()
    model = CleanLearning(best, seed=seed, cv_n_folds=5, find_label_issues_kwargs={"n_jobs": 1})
    model.fit(features, labels)
    seconds += time.process_time() - started
    return seconds, started - choosing, classes[model.predict(encoder.transform(test))]


def print_table(runs):
    """The better peer is the one with fewer test errors, which flatters it."""
    found = defaultdict(dict)
    for run in runs:
        found[run["set"], run["model"]][run["seed"]] = run["error"], run["seconds"], run["choosing"]
    print("| Set | Seeds | Ours (worst) | Logistic | LightGBM | Fewer errors | Our seconds |", end="")
    print(" The better peer's | Both peers', with choosing |")
    gains = []
    for name in SETS:
        seeds = sorted(set.intersection(*(set(found[name, model]) for model in ("ours", *PEERS))))
        if not seeds:
            continue
        own, *others = (np.array([found[name, model][seed] for seed in seeds]) for model in ("ours", *PEERS))
        (error, seconds, _), best = own.mean(axis=0), min((each.mean(axis=0) for each in others), key=tuple)
        both = sum(each[:, 1:].sum(axis=1).mean() for each in others)
        gains.append((1 - error / best[0], seconds / best[1], seconds / both))
        cells = [name, len(seeds), f"{100 * error:.1f} ({100 * own[:, 0].max():.1f})"]
        cells += [f"{100 * each[:, 0].mean():.1f}" for each in others]
        print(
            "|",
            *(
                f"{cell} |"
                for cell in [*cells, f"{gains[-1][0]:.0%}", f"{seconds:.1f}", f"{best[1]:.1f}", f"{both:.1f}"]
            ),
        )
    if gains:
        fewer, *times = np.array(gains).T
        better, both = np.exp(np.log(times).mean(axis=1))
        print(f"{fewer.mean():.1%} fewer errors, in {better:.2f} of the better's time, {both:.2f} of both's")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--only", choices=["ours", "peers"])
    parser.add_argument("--results", type=Path, default=Path("estimator.jsonl"))
    options = parser.parse_args()
    models = {"ours": ["ours"], "peers": PEERS, None: ["ours", *PEERS]}[options.only]
    for name in options.sets:
        for seed in options.seeds:
            *data, truth = load(name, options.rows, seed)
            for model in models:
                seconds, choosing, predicted = (
                    ours(*data, seed) if model == "ours" else peer(model, *data, seed)
                )
                run = {"set": name, "model": model, "seed": seed, "seconds": seconds, "choosing": choosing}
                with options.results.open("a") as file:
                    print(json.dumps(run | {"error": np.mean(predicted != truth)}), file=file)
    print_table(map(json.loads, options.results.read_text().splitlines()))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
