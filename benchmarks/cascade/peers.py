"""TRACER and BARGAIN on the same answers, class names and vectors.

TRACER pins an older NumPy than it needs, so install the two without their dependencies:
pip install pandas && pip install --no-deps tracer-llm==0.3.3 bargain==0.1.3
"""

import json
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.cascade.runs import results, rows_of
from labelsieve.features.embeddings import sentence_encoder

WARM_UPS = (0.1, 0.25)
"""The peers call the labeller on this first part of the stream, and learn from it."""
SLOW_MODELS = ("gbt", "xgb", "rf", "et", "dt", "mlp_2h")
"""Left out of TRACER's search."""
RISK = 0.05


def best_runs(route, stream, agreement, seeds):
    """Each seed's calls, accuracy and agreement, at the warm-up that needs the fewest calls in hindsight."""

    def kept(warm_up, seed):
        settings = stream, agreement, warm_up, seed
        return results.get(route.__name__, settings, list[float], partial(_run, route, *settings))

    by_warm_up = [np.array([kept(warm_up, seed) for seed in seeds]) for warm_up in WARM_UPS]
    return min(by_warm_up, key=lambda runs: runs[:, 0].mean())


@cache
def _encoded(stream):
    """Vectors, answers and truths, and how many class names lead them as free examples."""
    data = rows_of(stream.dataset)
    names = sorted(set(data.labels))
    texts = [*(name.replace("_", " ") for name in names), *data.events.texts]
    if stream.encoder == "tfidf":
        terms = TfidfVectorizer(ngram_range=(1, 2), min_df=3, sublinear_tf=True).fit_transform(texts)
        vectors = TruncatedSVD(384, random_state=0).fit_transform(terms)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    else:
        vectors = sentence_encoder(stream.encoder).encode(texts)
    said = [
        next((vote.label for vote in votes if vote.labeller == stream.labeller), "") for votes in data.answers
    ]
    return vectors.astype(np.float32), np.array([*names, *said]), np.array([*names, *data.labels]), len(names)


def _run(route, stream, agreement, warm_up, seed):
    """Where the labeller abstains, a model answers in its place, and that counts as agreement."""
    *columns, free = _encoded(stream)
    events = len(columns[0]) - free
    order = np.concatenate([np.arange(free), free + np.random.default_rng(seed).permutation(events)])
    vectors, answers, truths = (column[order] for column in columns)
    start = free + round(warm_up * events)
    taught = np.flatnonzero(answers[:start] != "")
    proxy = LogisticRegression(C=20, max_iter=300).fit(vectors[taught], answers[taught])
    answers = np.where(answers == "", proxy.predict(vectors), answers)
    # The warm-up agrees throughout, so the rest of the stream may disagree more.
    target = 1 - (1 - agreement) / (1 - warm_up)
    labels, called = route(vectors[taught], answers[taught], vectors[start:], answers[start:], proxy, target)
    finals = np.concatenate([answers[:start], np.where(called, answers[start:], labels)])
    calls = (start - free + np.sum(called)) / events
    return [
        float(calls),
        float(np.mean((finals == truths)[free:])),
        float(np.mean((finals == answers)[free:])),
    ]


def tracer(examples, labels, vectors, answers, proxy, target):
    from tracer import FitConfig, fit, load_router

    with tempfile.TemporaryDirectory() as folder:
        traces = Path(folder, "traces.jsonl")
        lines = (json.dumps({"input": str(row), "teacher": label}) for row, label in enumerate(labels))
        traces.write_text("\n".join(lines))
        config = FitConfig(target, (target,), verbose=False, skip_candidates=SLOW_MODELS)
        if not fit(traces, folder, examples, config).manifest.selected_method:
            return answers, np.ones(len(answers), dtype=bool)
        routed = load_router(folder).predict_batch(vectors)
        return [label or "" for label in routed["labels"]], ~routed["handled"]


def bargain(examples, labels, vectors, answers, proxy, target):
    from BARGAIN import BARGAIN_A, Oracle, Proxy

    guesses, scores = proxy.predict(vectors), proxy.predict_proba(vectors).max(axis=1)
    cheap, costly = Proxy(verbose=False, max_workers=1), Oracle(verbose=False, max_workers=1)
    cheap.proxy_func = lambda row: (guesses[int(row)], scores[int(row)])
    costly.oracle_func = lambda row, guess: (guess == answers[int(row)], answers[int(row)])
    rows = list(map(str, range(len(vectors))))
    return BARGAIN_A(cheap, costly, target, RISK, verbose=False).process(rows, return_oracle_usage=True)
