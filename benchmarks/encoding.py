"""Scoring with a student, against encoding every text: python -m benchmarks.encoding [SET ...]"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import SENTENCE_MODEL, load
from labelsieve import Predictor, Task
from labelsieve.assurance.quality import accuracy
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.evaluation.teaching import taught
from labelsieve.features.embeddings import sentence_encoder
from labelsieve.features.sentence_models import QUANTISED
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.base import Model
from labelsieve.learners.memory import SAMPLE_SIZE

LABELS, STREAMED, BATCH, ROUNDS = 3000, 5000, 1000, 2
ENCODERS = (SENTENCE_MODEL, SENTENCE_MODEL + QUANTISED)
OFF_TOPIC = "oos"


def cpu_seconds(work: Callable[[], object]) -> float:
    for name in ENCODERS:
        sentence_encoder(name).clear_cache()
    start = time.process_time()
    work()
    return time.process_time() - start


def shuffled(data: Labelled, seed: int) -> Labelled:
    rows = np.random.default_rng(seed).permutation(len(data))
    return data.take([row for row in rows if data.labels[row] != OFF_TOPIC])


def trained(train: Labelled, encoder: str, seed: int) -> Model:
    rest = train.events.span(LABELS, min(len(train), LABELS + SAMPLE_SIZE))
    return taught("sieve", {"encoder": encoder}, train.take(range(LABELS)), rest).model()


def simulated(train: Labelled, encoder: str, seed: int) -> Model:
    """The model that `simulate` leaves, with its default budgets."""
    task = Task.from_dict(
        {"name": "texts", "seed": seed, "learner": {"encoder": encoder}, "audit": {"share": 0}}
    )
    train = train.take(range(min(STREAMED, len(train))))
    with tempfile.TemporaryDirectory() as state:
        simulate(
            spread(task, len(train), labels=len(train) // 10, expert_labels=20), train, state=Path(state)
        )
        with Predictor(state) as predictor:
            return predictor.release.model


def measure(name: str, fit: Callable[..., Model], seeds: int, folds: bool) -> None:
    data = load(name, folds)
    test = shuffled(data.test, 0)
    test = test.take(range(min(len(test), ROUNDS * BATCH)))
    batches = [test.events.span(start, start + BATCH) for start in range(0, len(test), BATCH)]
    # All the fits come first, as they share the encoders' caches, which timing empties.
    models = {
        each: [fit(shuffled(data.train, seed), each, seed) for seed in range(seeds)] for each in ENCODERS
    }
    scores = {
        each: np.mean([[accuracy(m, test), accuracy(replace(m, student=None), test)] for m in own], axis=0)
        for each, own in models.items()
    }
    encoding = sum(cpu_seconds(partial(sentence_encoder(SENTENCE_MODEL).encode, b.texts)) for b in batches)
    for each, own in models.items():
        scoring = np.array([sum(cpu_seconds(partial(model.assess, b)) for b in batches) for model in own])
        answered = np.mean([m.student.answers(test.events)[0].mean() if m.student else 0 for m in own])
        ratios, (served, alone) = encoding / scoring, scores[each]
        print(
            f"{name}, {each}: {np.mean(len(test) / scoring):,.0f} texts a CPU-second against "
            f"{len(test) / encoding:,.0f}, {ratios.mean():.1f}× (worst {ratios.min():.1f}). "
            f"The student answers {answered:.0%}. Accuracy {served:.2%}; without it {alone:.2%}",
            flush=True,
        )


@click.command()
@click.argument("sets", nargs=-1)
@click.option("--seeds", default=3)
@click.option("--simulate", "streams", is_flag=True, help="Learn by a simulation of 5,000 texts.")
@click.option("--folds", is_flag=True, help="Test on a part of the training rows.")
def main(sets: tuple[str, ...], seeds: int, streams: bool, folds: bool) -> None:
    with threadpool_limits(1):
        for name in sets or ("banking77", "clinc150"):
            measure(name, simulated if streams else trained, seeds, folds)


if __name__ == "__main__":
    main()
