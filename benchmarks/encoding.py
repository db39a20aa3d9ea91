"""Scoring with a student, against encoding every text: python -m benchmarks.encoding [SET ...]"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SENTENCE_MODEL, load
from labelsieve.assurance.quality import accuracy
from labelsieve.evaluation.teaching import taught
from labelsieve.features.embeddings import sentence_encoder
from labelsieve.features.sentence_models import QUANTISED
from labelsieve.learners.memory import SAMPLE_SIZE

LABELS, BATCH, ROUNDS = 3000, 1000, 2
ENCODERS = (SENTENCE_MODEL, SENTENCE_MODEL + QUANTISED)
OFF_TOPIC = "oos"


def cpu_seconds(work: Callable[[], object]) -> float:
    for name in ENCODERS:
        sentence_encoder(name).clear_cache()
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(name: str, encoder: str, folds: bool) -> str:
    data, rng = load(name, folds), np.random.default_rng(0)
    train, test = (
        part.take([row for row in rng.permutation(len(part)) if part.labels[row] != OFF_TOPIC])
        for part in (data.train, data.test)
    )
    labelled, rest = (
        train.take(range(LABELS)),
        train.events.span(LABELS, min(len(train), LABELS + SAMPLE_SIZE)),
    )
    model = taught("sieve", {"encoder": encoder}, labelled, rest).model()
    batches = [test.events.span(start, start + BATCH) for start in range(0, ROUNDS * BATCH, BATCH)]
    encoding = sum(cpu_seconds(partial(sentence_encoder(SENTENCE_MODEL).encode, b.texts)) for b in batches)
    scoring = sum(cpu_seconds(partial(model.assess, batch)) for batch in batches)
    texts, answered = ROUNDS * BATCH, model.student.answers(test.events)[0].mean()
    return (
        f"{name}, {encoder}: {texts / scoring:,.0f} texts a CPU-second against {texts / encoding:,.0f}, "
        f"{encoding / scoring:.1f}×. The student answers {answered:.0%}. "
        f"Accuracy {accuracy(model, test):.2%}; without it {accuracy(replace(model, student=None), test):.2%}"
    )


@click.command()
@click.argument("sets", nargs=-1)
@click.option("--folds", is_flag=True, help="Test on a part of the training rows.")
def main(sets: tuple[str, ...], folds: bool) -> None:
    with threadpool_limits(1):
        for name in sets or ("banking77", "clinc150"):
            for encoder in ENCODERS:
                print(measure(name, encoder, folds), flush=True)


if __name__ == "__main__":
    main()
