"""The accuracy of `sieve` with its defaults, through `simulate`. docs/explanation/sieve.md holds the figures.

python benchmarks/accuracy.py [WORK ...] [--seeds N] [--set KEY=JSON ...]
"""

import argparse
import json
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from labelsieve.assurance.quality import check
from labelsieve.evaluation.datasets import Dataset, load_dataset
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.serving.storage import load_model
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Input, Task

PROTOCOL = {"shuffle": True, "noise": 0.3, "examples_per_class": 3}
IN_ORDER = {"shuffle": False, "noise": 0.2}
SPACINGS = {"overlap": 1.0, "apart": 4.0}
SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Work:
    dataset: str
    labels: int
    expert_labels: int = 20
    simulation: dict[str, Any] = field(default_factory=dict)
    """Where it departs from the protocol."""
    encoder: str = "tfidf"
    seeds: int = 10
    paired: bool = False
    """Also run with every answer trusted, on the same seeds."""
    per_step: int = 1
    """Labels earned between two models. More is quicker."""
    rare: str | None = None
    """The class whose F1 stands in for the accuracy."""


OPTDIGITS, PENDIGITS, LETTER = Work("optdigits", 364), Work("pendigits", 363), Work("letter", 1344, seeds=3)
WORKS = {
    **{work.dataset: work for work in (OPTDIGITS, PENDIGITS, LETTER)},
    **{
        f"{work.dataset}-no-examples": replace(work, simulation={"examples_per_class": 0})
        for work in (OPTDIGITS, PENDIGITS, LETTER)
    },
    **{
        f"noise-{percent}": replace(OPTDIGITS, simulation={"noise": percent / 100}) for percent in (0, 10, 50)
    },
    "confusing": replace(OPTDIGITS, simulation={"noise_kind": "confusing"}, paired=True),
    **{f"overlap-{classes}": Work(f"overlap-{classes}", 300, seeds=40, paired=True) for classes in (2, 5)},
    "three-labellers": replace(OPTDIGITS, simulation={"labellers": 3, "noise_kind": "confusing"}),
    "unequal-labellers": replace(
        OPTDIGITS, labels=200, simulation={"labellers": {"good": 0.05, "poor": 0.6}}
    ),
    "overlap-three-labellers": Work("overlap-2", 300, simulation={"labellers": 3}),
    "sudden-change": Work("pendigits-swapped", 400, simulation=IN_ORDER),
    "apart-5": Work("apart-5", 200),
    "music-genre-crowd": Work("music-genre-crowd", 700),
    "electricity": Work("electricity", 2265, simulation=IN_ORDER, seeds=3),
    "noaa-weather": Work("noaa-weather", 907, simulation=IN_ORDER, seeds=5),
    "mammography": Work("mammography", 400, simulation={"noise": 0.1}, rare="calcification"),
    "letter-6000": Work("letter", 6000, 100, seeds=3, per_step=10),
    "covertype": Work("covertype", 10_000, 100, {"noise": 0.2}, seeds=3, per_step=10),
    "banking77": Work("banking77", 1500, 50, seeds=3, per_step=10),
    "banking77-embeddings": Work("banking77", 1500, 50, encoder=SENTENCE_MODEL, seeds=3, per_step=10),
    "20newsgroups": Work("20newsgroups", 600, seeds=3, per_step=10),
    "agnews-crowd": Work("agnews-crowd", 1000, 50, seeds=3, per_step=10),
}


def clouds(classes: int, spacing: float) -> Dataset:
    """Two Gaussian clouds for each class, in six features. Four more are noise."""
    rng = np.random.default_rng(1000 + classes)
    centres = np.pad(spacing * rng.normal(size=(2 * classes, 6)), ((0, 0), (0, 4)))

    def draw(count: int) -> Labelled:
        drawn = rng.integers(len(centres), size=count)
        records = [{"x": row} for row in rng.normal(centres[drawn]).tolist()]
        events = Schema(Input()).batch(records, [str(row) for row in range(count)])
        return Labelled(events, [str(cloud % classes) for cloud in drawn], [()] * count)

    return Dataset(draw(3000), draw(5000))


def swapped(rows: Labelled) -> Dataset:
    """A stream in which, from the middle on, each digit has the next one's label."""
    labels = [str((int(label) + (2 * row > len(rows))) % 10) for row, label in enumerate(rows.labels)]
    return Dataset(replace(rows, labels=labels), None)


@cache
def load(name: str, folds: bool = False) -> Dataset:
    """With `folds`, a fifth of the training rows stands in for the test split, which is for no choosing."""
    if name == "pendigits-swapped":
        return swapped(load_dataset("pendigits").train)
    kind, _, classes = name.partition("-")
    data = clouds(int(classes), SPACINGS[kind]) if kind in SPACINGS else load_dataset(name)
    if not folds or data.test is None:
        return data
    held, rest = np.split(np.random.default_rng(7).permutation(len(data.train)), [len(data.train) // 5])
    return Dataset(data.train.take(np.sort(rest)), data.train.take(held))


def score(work: Work, seed: int, options: dict[str, Any], folds: bool = False) -> tuple[float, int, int]:
    """In percent, on the test split or else in the stream. Then the labels that were wrong, and still are."""
    data = load(work.dataset, folds)
    tables = {"learner": {"encoder": work.encoder, **options}, "simulation": PROTOCOL | work.simulation}
    task = Task.from_dict({"name": "accuracy", "seed": seed, "audit": {"share": 0}, **tables})
    task = spread(task, len(data.train), labels=work.labels, expert_labels=work.expert_labels)
    step = None if work.per_step == 1 else work.per_step * len(data.train) // work.labels
    with tempfile.TemporaryDirectory() as state:
        result = simulate(task, data.train, state=Path(state), step=step)
        with closing(SqliteStore(Path(state))) as store:
            model = load_model(store).model
    share, sifting = result.stream_accuracy, result.sifting
    if data.test:
        checked = check(model, data.test)
        share = checked.right.mean()
        if work.rare:
            said, true = np.array([checked.predicted, checked.truths]) == work.rare
            share = 2 * np.sum(said & true) / (said.sum() + true.sum())
    return 100 * share, sifting.wrong, sifting.wrong + sifting.right - sifting.clean


def with_error(values: np.ndarray, sign: str = "") -> str:
    error = f" ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}" if len(values) > 1 else ""
    return f"{values.mean():{sign}.2f}{error}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--seeds", type=int, help="by default each work's own")
    parser.add_argument(
        "--set", action="append", default=[], help="an option of the learner, for an ablation"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"there is no work {', '.join(sorted(unknown))}")
    options = {key: json.loads(value) for key, _, value in (each.partition("=") for each in arguments.set)}
    print("| Work | Seeds | Accuracy, % | Worst | Gain over `trust` | Wrong labels | CPU seconds a run |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.works or WORKS:
        work = WORKS[name]
        seeds = range(arguments.seeds or work.seeds)
        load(work.dataset, False)
        start = time.process_time()
        judged, wrong, left = np.array([score(work, seed, options) for seed in seeds]).T
        seconds = (time.process_time() - start) / len(seeds)
        trusting = [score(work, seed, options | {"trust": True})[0] for seed in seeds if work.paired]
        gain = with_error(judged - trusting, "+") if trusting else ""
        cleaned = f"{wrong.mean():,.0f} → {left.mean():,.0f}"
        cells = [name, len(seeds), with_error(judged), f"{judged.min():.2f}", gain, cleaned, f"{seconds:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
