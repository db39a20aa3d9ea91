"""`labelsieve clean` beside cleanlab, at finding the wrong labels of a file.

python -m benchmarks.cleaning [--rows N] [--seed N] [SET ...]
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from cleanlab.rank import get_label_quality_scores
from scipy.special import softmax
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.answers import answered
from labelsieve import clean
from labelsieve.inputs.datasets import load_split

# Each set, and the one labeller whose answers are the file's labels. None takes them all.
SETS = {
    "agnews-crowd": None,
    "music-genre-crowd": None,
    "banking77-llm": "gpt-4",
    "isear-llm": "gpt-3.5-turbo-1106",
    "letter": None,
}
NOISE = 0.2


def given_labels(name, rows, rng):
    data = load_split(name, "train")
    data = data.take(rng.permutation(len(data))[:rows])
    return answered(data, SETS[name], NOISE, rng)


def ours(data, votes):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "labels.jsonl"
        with path.open("w") as file:
            for record, said in zip(data.events.records, votes, strict=True):
                answers = [{"labeller": vote.labeller, "label": vote.label} for vote in said]
                # An id may give the class away.
                features = {key: value for key, value in record.items() if key != "id"}
                print(json.dumps({**features, "answers": answers}), file=file)
        rows = clean(path).rows
    return [np.array([getattr(row, name) for row in rows]) for name in ("given", "suspicion", "label")]


def timed(work, *arguments, **options):
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def out_of_fold(events, labels):
    """Of several models, the one whose probabilities fit the given labels best, and that one's seconds."""
    predict = partial(timed, cross_val_predict, y=labels, cv=KFold(5, shuffle=True, random_state=0))
    if events.texts:
        words = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2), min_df=2)
        letters = TfidfVectorizer(sublinear_tf=True, analyzer="char_wb", ngram_range=(3, 5), min_df=3)
        features, reading = timed(make_union(words, letters).fit_transform, events.texts)
        margins, seconds = predict(LinearSVC(C=0.1), features, method="decision_function")
        found = [(softmax(margins * scale, axis=1), seconds) for scale in (1, 1.5, 2, 3, 4, 6, 8)]
        # With many classes it takes minutes, and the SVM stands in.
        models = [LogisticRegression(C=c, max_iter=200) for c in (1, 4) if labels.max() < 20]
    else:
        features, reading, found = events.numbers, 0.0, []
        models = [ExtraTreesClassifier(200, min_samples_leaf=leaf, random_state=0) for leaf in (1, 3)]
        models += [make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=200)) for c in (0.03, 1)]
    found += [predict(model, features, method="predict_proba") for model in models]
    found = [(0.999 * chances + 0.001 / chances.shape[1], reading + seconds) for chances, seconds in found]
    return min(found, key=lambda result: log_loss(labels, result[0]))


def cleanlab(data, votes):
    """Its labels and suspicions, and the seconds that they take once the model has been chosen."""
    leading = [Counter(vote.label for vote in said).most_common(1)[0][0] for said in votes]
    classes, labels = np.unique(leading, return_inverse=True)
    chances, fitting = out_of_fold(data.events, labels)
    found, scoring = timed(label_scores, classes, labels, votes, chances)
    return *found, fitting + scoring


def label_scores(classes, labels, votes, chances):
    """cleanlab's default score, or CROWDLAB's where a row has several labels."""
    if max(map(len, votes)) == 1:
        return classes[labels], 1 - get_label_quality_scores(labels, chances)
    number = {name: n for n, name in enumerate(classes)}
    table = pd.DataFrame([{vote.labeller: number[vote.label] for vote in said} for said in votes])
    found = get_label_quality_multiannotator(table, chances, consensus_method="majority_vote", verbose=False)
    quality = found["label_quality"]
    scores = quality["consensus_quality_score"].to_numpy()
    return classes[quality["consensus_label"].to_numpy(int)], 1 - scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Set | Rows | labelsieve | cleanlab | Right as given | Right after `clean` | Seconds | Its |")
    for name in options.sets:
        data, votes = given_labels(name, options.rows, np.random.default_rng(options.seed))
        truth = np.array(data.labels)
        (given, suspicion, best), seconds = timed(ours, data, votes)
        their_given, their_suspicion, their_seconds = cleanlab(data, votes)
        # The two break ties between labellers differently, so they are compared where they judge one label.
        same = given == their_given
        figures = [
            average_precision_score((given != truth)[same], s[same]) for s in (suspicion, their_suspicion)
        ]
        figures += [np.mean(given == truth), np.mean(best == truth)]
        cells = [name, f"{len(data):,}", *(f"{100 * figure:.1f}" for figure in figures)]
        cells += [f"{seconds:.1f}", f"{their_seconds:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
