"""Run one row of docs/explanation/encoders.md: python -m benchmarks.pretrained ROW [SEED ...]

It needs the `torch` and `benchmarks` extras, `pip install setfit`, and the datasets in LABELSIEVE_DATA.
"""

import argparse
import json
from functools import partial

from threadpoolctl import threadpool_limits

from benchmarks.pretrained import images, texts
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.features import PIXELS
from labelsieve.features.images import DINOV2

SEEDS = (0, 1, 2)


def setfit_on(name: str, count: int | None, encoder: str, seconds: float, seed: int) -> dict[str, float]:
    from benchmarks.pretrained.setfit_peer import setfit

    data = load_dataset(name)
    return setfit(encoder, texts.drawn(data, count, seed), data.test, seconds, seed)


def setfit_on_what_the_loop_asked(seconds: float, seed: int) -> dict[str, float]:
    from benchmarks.pretrained.setfit_peer import setfit

    row, labelled = texts.from_class_names(seed)
    return row | setfit(texts.MPNET, labelled, load_dataset("banking77").test, seconds, seed)


# SetFit's seconds for its steps are set so that its whole training takes at least twice as long as ours.
ROWS = {
    "isear": partial(texts.gold_labels, "isear-llm", 3000, texts.E5, fine_tune=True),
    "isear-setfit": partial(setfit_on, "isear-llm", 3000, texts.E5, 380),
    "banking77": partial(texts.gold_labels, "banking77", None, texts.MPNET, fine_tune=False),
    "banking77-setfit": partial(setfit_on, "banking77", None, texts.MPNET, 220),
    "class-names": lambda seed: texts.from_class_names(seed)[0],
    "class-names-setfit": partial(setfit_on_what_the_loop_asked, 120),
    "tuning-banking77": partial(texts.with_and_without_tuning, "banking77", 1500, None, 0),
    "tuning-agnews": partial(texts.with_and_without_tuning, "agnews-crowd", 1000, "anyone", 0),
    "tuning-isear": partial(texts.with_and_without_tuning, "isear-llm", 2000, "gpt-3.5-turbo-1106", 0),
    "tuning-pace": partial(texts.with_and_without_tuning, "isear-llm", 2000, None, 3700),
    "languages": lambda seed: texts.across_languages(),
    "cifar": partial(images.through_the_loop, DINOV2),
    "cifar-pixels": partial(images.through_the_loop, PIXELS),
    "cifar-clean": images.cleaned,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("seeds", nargs="*", type=int, default=SEEDS)
    options = parser.parse_args()
    with threadpool_limits(1):
        for seed in options.seeds:
            figures = {name: round(float(value), 2) for name, value in ROWS[options.row](seed).items()}
            print(options.row, seed, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
