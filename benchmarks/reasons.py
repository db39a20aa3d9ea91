"""Whether a prediction's reasons are true, beside SHAP's, and what they cost.

python -m benchmarks.reasons [--rows N] [--events N] [--seeds N ...] [SET ...]

Both explain the same model. Each one's top three are taken out, and the fall in the label's probability is
measured. A word is deleted. A field gets the values of 100 training rows that neither method has used.
"""

import argparse
import re
import time

import numpy as np
import shap
from threadpoolctl import threadpool_limits

from benchmarks.estimator import load
from labelsieve import SieveClassifier

SETS = ("optdigits", "letter", "adult", "covertype", "banking77-llm", "isear-llm", "agnews-crowd")
TOP, BACKGROUND = 3, 100
WORD = re.compile(r"\w+(?:'\w+)*")


def without_words(text, words):
    return " ".join(WORD.sub(lambda word: "" if word[0].lower() in words else word[0], text).split())


def shap_words(model, texts, columns):
    """SHAP's default for text, the partition explainer. A word's values are added up over its places."""
    explainer = shap.Explainer(
        model.predict_proba, shap.maskers.Text(r"[^\w']+", mask_token=" "), silent=True
    )
    for text, column in zip(texts, columns, strict=True):
        found, sums = explainer([text]), {}
        for token, value in zip(found.data[0], found.values[0][:, column], strict=True):
            for word in WORD.findall(token.lower()):
                sums[word] = sums.get(word, 0) + value
        yield sorted(sums, key=sums.get, reverse=True)[:TOP]


def shap_fields(model, train, events, columns):
    """SHAP's default for any model of a table: exact up to ten fields, and by permutations above that."""
    both = np.vstack([train[:BACKGROUND].to_numpy(object), events.to_numpy(object)])
    # SHAP wants numbers, so each value is replaced by its place among the column's values.
    values, codes = zip(*(np.unique(column, return_inverse=True) for column in both.T), strict=True)
    values = [np.array(column.tolist()) for column in values]
    codes = np.array(codes, dtype=float).T

    def predict(rows):
        cells = (column[places] for column, places in zip(values, rows.astype(int).T, strict=True))
        return model.predict_proba(type(train)(dict(zip(train, cells, strict=True))))

    explainer = shap.Explainer(predict, codes[:BACKGROUND], seed=0, silent=True)
    for row, column in zip(codes[BACKGROUND:], columns, strict=True):
        yield list(train.columns[np.argsort(-explainer(row[None], silent=True).values[0][:, column])[:TOP]])


def falls(model, train, events, columns, chosen):
    whole, found = model.predict_proba(events), []
    for row, (column, parts) in enumerate(zip(columns, chosen, strict=True)):
        event = events.iloc[row]
        if "text" in events:
            altered = [without_words(event["text"], parts)]
        else:
            altered = train[-BACKGROUND:].assign(**{name: event[name] for name in train if name not in parts})
        found.append(whole[row, column] - model.predict_proba(altered)[:, column].mean())
    return np.mean(found)


def timed(results):
    started = time.process_time()
    return list(results()), time.process_time() - started


def compare(name, rows, count, seed):
    train, votes, test, _ = load(name, rows, seed)
    model = SieveClassifier(random_state=seed).fit(train, [said[0].label for said in votes])
    events = test.sample(count, random_state=seed)
    columns = model.predict_proba(events).argmax(axis=1)

    def ours():
        for found in model.explain(events, TOP):
            yield [reason.value.lower() if "text" in train else reason.field for reason in found.reasons]

    def theirs(stop=None):
        if "text" in train:
            return shap_words(model, events["text"][:stop], columns[:stop])
        return shap_fields(model, train, events[:stop], columns[:stop])

    list(theirs(1))  # SHAP compiles its code on the first call, which is not timed.
    (own, own_seconds), (other, other_seconds) = timed(ours), timed(theirs)
    own_fall, other_fall = (falls(model, train, events, columns, chosen) for chosen in (own, other))
    return own_fall, other_fall, 1000 * own_seconds / count, 1000 * other_seconds / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--rows", type=int, default=1500)
    parser.add_argument("--events", type=int, default=25)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1])
    options = parser.parse_args()
    print("| Set | Our fall | SHAP's | Ours over SHAP's (worst seed) | Our ms for each event | SHAP's |")
    for name in options.sets:
        runs = np.array([compare(name, options.rows, options.events, seed) for seed in options.seeds])
        own, other, own_time, other_time = runs.mean(axis=0)
        ratio = f"{own / other:.0%} ({min(runs[:, 0] / runs[:, 1]):.0%})"
        print(
            f"| {name} | {own:.3f} | {other:.3f} | {ratio} | {own_time:.1f} | {other_time:.0f} |", flush=True
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
