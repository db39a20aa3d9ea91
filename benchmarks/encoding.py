"""Scoring with a sentence model, against encoding every text in fp32: python -m benchmarks.encoding"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SENTENCE_MODEL, load
from labelsieve.core.batch import Batch
from labelsieve.evaluation.teaching import taught
from labelsieve.features.embeddings import sentence_encoder
from labelsieve.features.sentence_models import PLAIN
from labelsieve.learners.base import Model
from labelsieve.learners.memory import SAMPLE_SIZE
from labelsieve.learners.student import Student

LABELS, BATCH, ROUNDS = 3000, 1000, 2
FULL = SENTENCE_MODEL + PLAIN
OFF_TOPIC = "oos"


def cpu_seconds(work: Callable[[], object]) -> float:
    for name in (SENTENCE_MODEL, FULL):
        sentence_encoder(name)._cache.clear()
    start = time.process_time()
    work()
    return time.process_time() - start


def accuracy(model: Model, events: Batch, labels: list[str]) -> float:
    return 100 * np.mean(np.array(model.classes)[model.choose(model.probabilities(events))[0]] == labels)


def measure(name: str, folds: bool) -> str:
    data, rng = load(name, folds), np.random.default_rng(0)
    train, test = (
        part.take([row for row in rng.permutation(len(part)) if part.labels[row] != OFF_TOPIC])
        for part in (data.train, data.test)
    )
    labelled, rest = (
        train.take(range(LABELS)),
        train.events.span(LABELS, min(len(train), LABELS + SAMPLE_SIZE)),
    )
    ours = taught("sieve", {"encoder": SENTENCE_MODEL}, labelled, rest).model()
    with patch.object(Student, "fit", return_value=None):
        full = taught("sieve", {"encoder": FULL}, labelled, rest).model()
    batches = [test.events.span(start, start + BATCH) for start in range(0, ROUNDS * BATCH, BATCH)]
    encoding, scoring = np.sum(
        [
            (
                cpu_seconds(partial(sentence_encoder(FULL).encode, b.texts)),
                cpu_seconds(partial(ours.assess, b)),
            )
            for b in batches
        ],
        axis=0,
    )
    right = [accuracy(model, test.events, test.labels) for model in (ours, replace(ours, student=None), full)]
    texts, answered = ROUNDS * BATCH, ours.student.answers(test.events)[0].mean()
    return (
        f"{name}: {texts / scoring:,.0f} texts a CPU-second against {texts / encoding:,.0f}, "
        f"{encoding / scoring:.1f}×. The student answers {answered:.0%}. "
        f"Accuracy {right[0]:.2f}; without the student {right[1]:.2f}; and in fp32 {right[2]:.2f}"
    )


@click.command()
@click.option("--folds", is_flag=True, help="Test on a part of the training rows.")
def main(folds: bool) -> None:
    with threadpool_limits(1):
        for name in ("banking77", "clinc150"):
            print(measure(name, folds), flush=True)


if __name__ == "__main__":
    main()
