"""Trying several encoders on a labelled sample, for their accuracy and their speed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labelsieve.core.batch import Bools
from labelsieve.core.errors import InputError, TaskError
from labelsieve.evaluation.teaching import taught
from labelsieve.features import PIXELS, TFIDF
from labelsieve.features.images import DINOV2
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.language import is_english
from labelsieve.inputs.template import ENGLISH_MODEL, MULTILINGUAL_MODEL

FOR_ENGLISH = (TFIDF, ENGLISH_MODEL, "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2")
FOR_OTHER_LANGUAGES = (TFIDF, ENGLISH_MODEL, MULTILINGUAL_MODEL)
FOR_IMAGES = (PIXELS, DINOV2)
MIN_ROWS, MAX_ROWS, MAX_ROWS_WITH_IMAGES = 30, 1000, 400
MAX_CHARACTERS = 200_000
"""The sample has at most this much text, unless that leaves too few rows, so that a trial takes minutes."""
TIMED_SHARE = 0.1
"""The share of the sample that is scored again to measure the speed."""


@dataclass(frozen=True, slots=True)
class EncoderTrial:
    """How the default learner did with one encoder."""

    name: str
    right: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))
    """For each row of the sample, whether it was predicted from the other rows."""
    events_per_second: float = 0.0
    """On one core, with every event going through the encoder."""
    problem: str = ""
    """Why the encoder could not be tried."""

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def standard_error(self) -> float:
        return float(self.right.std() / np.sqrt(len(self.right)))


def trial_sample(data: Labelled | IndexedFile) -> Labelled:
    """A random sample of the labelled rows, small enough for the slowest encoder."""
    rng, rows = np.random.default_rng(0), [row for row, label in enumerate(data.labels) if label]
    if len(rows) < MIN_ROWS or len({data.labels[row] for row in rows}) < 2:
        raise InputError(f"trying encoders needs {MIN_ROWS} labelled rows or more, in at least two classes")
    sample = data.take(sorted(rng.permutation(rows)[:MAX_ROWS].tolist()))
    if sample.events.texts is None and sample.events.images is None:
        raise InputError("there are no encoders to try, as the rows have no text and no image")
    characters = sum(map(len, sample.events.texts or ())) / len(sample)
    most = min(MAX_ROWS_WITH_IMAGES if sample.events.images else MAX_ROWS, MAX_CHARACTERS / (characters + 1))
    return sample.take(rng.permutation(len(sample))[: max(int(most), 3 * MIN_ROWS)])


def candidates(sample: Labelled, options: Mapping[str, Any]) -> dict[str, list[str]]:
    """The encoders that suit a sample, by their key of the [learner] table. They include any in `options`."""
    found: dict[str, Sequence[str]] = {"image_encoder": FOR_IMAGES} if sample.events.images else {}
    if sample.events.texts:
        found["encoder"] = FOR_ENGLISH if is_english(sample.events.texts) else FOR_OTHER_LANGUAGES
    return {key: list(dict.fromkeys([*names, options.get(key, names[0])])) for key, names in found.items()}


def try_encoder(sample: Labelled, options: Mapping[str, Any], key: str, name: str) -> EncoderTrial:
    """Fit the default learner to the sample with these options, and the named encoder under `key`."""
    others = {option: value for option, value in options.items() if option not in ("name", "fine_tune")}
    try:
        learner = taught("sieve", {**others, key: name}, sample)
    except TaskError as error:
        return EncoderTrial(name, problem=str(error))
    predicted, model = learner.out_of_sample(list(map(str, range(len(sample))))), learner.model()
    assert model
    for pretrained in filter(None, (encoder.model() for encoder in model.encoders())):
        pretrained.clear_cache()
    timed, started = sample.events.span(0, max(MIN_ROWS, int(TIMED_SHARE * len(sample)))), time.process_time()
    model.assess(timed)
    speed = len(timed) / max(time.process_time() - started, time.get_clock_info("process_time").resolution)
    right = np.array([predicted[str(row)][0] == label for row, label in enumerate(sample.labels)])
    return EncoderTrial(name, right, speed)


def best_of(trials: Sequence[EncoderTrial]) -> EncoderTrial:
    """The fastest of the encoders that are within a standard error of the most accurate, row for row."""
    if not (usable := [trial for trial in trials if not trial.problem]):
        raise TaskError(trials[0].problem)
    leader = max(usable, key=lambda trial: trial.accuracy)

    def is_close(trial: EncoderTrial) -> bool:
        gaps = leader.right.astype(float) - trial.right
        return bool(gaps.mean() <= gaps.std() / np.sqrt(len(gaps)))

    return max(filter(is_close, usable), key=lambda trial: trial.events_per_second)
