"""One run that buys labels and audits evenly, and judges its model on the test split as it goes."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from msgspec import Struct

from benchmarks.sure.stream import LabelledStream, dataset
from labelsieve import Predictor
from labelsieve.assurance.quality import check
from labelsieve.core.batch import in_parts
from labelsieve.evaluation.reproduce.cache import ResultCache
from labelsieve.evaluation.teaching import taught
from labelsieve.learners.classifiers import Classifier
from labelsieve.learners.classifiers.additive import Additive
from labelsieve.learners.classifiers.gaussian_process import classifier as process
from labelsieve.learners.learner import SieveLearner

ROWS, TEST_ROWS, LABELS, STEP = 6000, 6000, 1000, 100
INCUMBENT_LABELS = 300
BINS = 15
ABLATIONS = {
    "out of fold": ((SieveLearner, "predicts_out_of_sample", False), ["letter", "online-shoppers"]),
    "judging without audits": (
        (process.GaussianProcess, "logits_for_judging", Classifier.logits_for_judging),
        ["letter"],
    ),
    "damping": ((process, "DAMPING", 0.0), ["nursery"]),
    "additive": ((Additive, "suits", lambda *_: False), ["adult", "online-shoppers"]),
}
"""For each mechanism: the patch that takes it out, and the sets on which it should matter."""

results = ResultCache(Path("build/sure"))


class Snapshot(Struct):
    """The served release after some audits, on the test rows."""

    accuracy: float
    sure: float
    precision: float | None
    hindsight: float
    """The share that the best threshold covers at a precision of 0.98."""
    hindsight_asked: float
    """The same, at the precision that the run asked for."""
    calibration_error: float
    accuracy_held: bool
    """Whether the interval that `status` gave for today's model held its true accuracy."""
    difference_held: bool
    """The same, for its difference from the incumbent."""
    automated: float
    """The sure share that `status` gave."""
    audits: tuple[list[float], list[bool], list[float]]
    """Each audit's confidence, whether it was right and its weight, for the peers."""
    test: tuple[list[float], list[bool]]


class Run(Struct):
    snapshots: list[Snapshot]
    """Halfway and at the end."""
    stream_precision: float | None


def kept_run(name, seed, precision=0.95, audits=400, without=None, halves=2):
    settings = name, seed, precision, audits, without, halves
    return results.get("sieve", settings, Run, partial(_run, *settings))


def _run(name, seed, precision, audits, without, halves):
    budget = {
        "labeller": {"share": LABELS / ROWS, "total": LABELS},
        "expert": {"share": audits / ROWS, "open": 100},
    }
    tables = {"budget": budget, "audit": {"share": 1}, "routing": {"precision": precision}}
    with patch.object(*ABLATIONS[without][0]) if without else nullcontext():
        stream = LabelledStream(name, seed, input={"incumbent": "old"}, **tables)
        # The incumbent is a model of a few other rows, so that its mistakes resemble ours.
        old = taught("sieve", {}, stream.data.take(range(len(stream.data))[-INCUMBENT_LABELS:])).model()
        stream.data = data = stream.data.take(range(min(ROWS, len(stream.data) - INCUMBENT_LABELS)))
        decided = zip(data.events.records, check(old, data).predicted, strict=True)
        records = [{**record, "old": label} for record, label in decided]
        stream.data = replace(data, events=replace(data.events, records=records))
        test = dataset(name).test
        test = test.take(stream.rng.permutation(len(test))[:TEST_ROWS])
        old_accuracy, snapshots = check(old, test).right.mean(), []
        for _ in range(halves):
            for _ in range(ROWS // STEP // 2):
                stream.flow(STEP, 60)
            snapshots.append(_snapshot(stream.loop, test, old_accuracy))
    return Run(snapshots, stream.sure_and_right / stream.sure if stream.sure else None)


def _snapshot(loop, test, old_accuracy):
    report, audited = loop.status().report, loop.trainer._certifier.examined
    parts = [Predictor(loop.trainer.release).assess(part) for part in in_parts(test.events)]
    labels, confidences, sure = (
        np.concatenate([getattr(scores, key) for scores, _ in parts])
        for key in ("labels", "confidences", "sure")
    )
    raw, right = np.concatenate([raw.confidences for _, raw in parts]), labels == np.array(test.labels)
    order = np.argsort(-raw, kind="stable")
    ranked = np.cumsum(right[order]) / np.arange(1, len(right) + 1)
    ranked[np.diff(raw[order], append=-1) == 0] = 0  # No threshold cuts between equals.
    gaps = np.bincount((confidences * BINS).astype(int).clip(max=BINS - 1), right - confidences)
    # Just after an alarm no audit counts, so `status` gives no interval. That is scored as a miss.
    accuracy, difference = float(right.mean()), report.quality and report.quality.incumbent.difference
    return Snapshot(
        accuracy,
        float(sure.mean()),
        float(right[sure].mean()) if sure.any() else None,
        *(
            float(np.flatnonzero(ranked >= wanted).max(initial=-1) + 1) / len(right)
            for wanted in (0.98, loop.task.routing.precision)
        ),
        float(np.abs(gaps).sum() / len(right)),
        bool(report.today and report.today.low <= accuracy <= report.today.high),
        bool(difference and difference.low <= accuracy - old_accuracy <= difference.high),
        report.routing.automated,
        (audited.confidences.tolist(), audited.right.tolist(), audited.weights.tolist()),
        (raw.round(7).tolist(), right.tolist()),
    )
