"""Deciding when to tune the sentence encoder and on which labels, and waiting for the result."""

import logging
import weakref
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from labelsieve.core.batch import Arrays, Bools, Ints
from labelsieve.core.errors import TaskError
from labelsieve.features import torch_jobs
from labelsieve.features.embeddings import SentenceEncoder, open_sentence_model, sentence_encoder
from labelsieve.features.model_files import Files, digest_of
from labelsieve.features.pretrained import StoredVectors, from_files, in_use, key_of
from labelsieve.learners.classifiers.base import TrainingSet

TUNED = "#tuned-"
"""Separates a frozen encoder's name from the digest of a tuned one's files."""
JOB = "labelsieve.learners.tuning.gradient_descent:tune"
MIN_LABELS = 400
"""With fewer labelled texts, too few could be held out to show that tuning helped."""
HELD_OUT_SHARE, MIN_HELD_OUT, MAX_HELD_OUT = 0.1, 150, 1000
RETUNE_SHARE, FINISH_SHARE = 0.5, 0.1
"""Tuning is due again when this share of its labels has changed: as a rule, and when asked to finish."""
MAX_BYTES = 500_000_000
"""Redis holds no larger value."""
ATTEMPTS = 2
"""A job that fails is started once more, as the system may have killed it."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TunedEncoder:
    """A tuned sentence encoder, and the labels that it was tuned on."""

    encoder: SentenceEncoder
    labels: Mapping[bytes, str] = field(default_factory=dict)
    """By the `key_of` each text. A stored model leaves them out, as it only predicts."""
    vectors: StoredVectors = field(default_factory=StoredVectors)
    """Those of the labelled texts, so that no refit computes them again."""

    @classmethod
    def of(cls, name: str, files: Files, labels: Mapping[bytes, str]) -> "TunedEncoder":
        tuned = cls(from_files(name, files, open_sentence_model), labels)
        tuned.encoder.add_source(tuned.vectors)
        return tuned

    @classmethod
    def load(cls, name: str, arrays: Arrays) -> "TunedEncoder":
        """Rebuild it from its `arrays`. A scorer loads a model for each answer, and copies them only once."""
        return cls(in_use(name) or cls.of(name, {n: a.tobytes() for n, a in arrays.items()}, {}).encoder)

    @cached_property
    def arrays(self) -> Arrays:
        """Its files as arrays of bytes. They are always the same objects, so a store writes them once."""
        return {name: np.frombuffer(data, np.uint8) for name, data in self.encoder.files().items()}

    def has_seen(self, data: TrainingSet, start: int = 0) -> Bools:
        """Mark the rows from `start` on whose very text it was tuned on."""
        texts = data.events.texts or [""] * len(data)
        return np.array([key_of(text) in self.labels for text in texts[start:]], dtype=bool)


@dataclass(frozen=True, slots=True)
class TuningResult:
    """How the tuned and the frozen committee did on the labels that the tuned encoder never saw."""

    tuned_on: int
    compared: int
    tuned: float
    frozen: float
    """The shares of those labels that each predicted."""
    is_better: bool


class Tuner:
    """Tunes a sentence encoder in another process, again whenever the labels have changed enough."""

    def __init__(self, frozen: str) -> None:
        self.tuned: TunedEncoder | None = None
        """The latest result, whether or not it is better than the frozen encoder."""
        self.in_background = True
        """If not, it tunes only in `finish`, so that a seeded run always gives the same result."""
        self.failure = ""
        """Why the latest job failed, if it did."""
        self._frozen = frozen
        self._running: Future[TunedEncoder] | None = None
        self._stop: weakref.finalize[[], Tuner] | None = None
        self._failures = 0
        self._given_up_on: Mapping[bytes, str] = {}
        self._tuning_on: Mapping[bytes, str] = {}

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def consider(self, data: TrainingSet, classes: tuple[str, ...]) -> None:
        """Start tuning on the labels of a new fit, if it is due."""
        if self.in_background and not self.is_running:
            self._start_if_due(data, classes, RETUNE_SHARE)

    def finish(self, data: TrainingSet, classes: tuple[str, ...]) -> None:
        """Tune on these labels unless that was all but done, and wait for the result."""
        for _ in range(ATTEMPTS):
            self._start_if_due(data, classes, FINISH_SHARE)
            self.collect(wait=True)

    def collect(self, *, wait: bool = False) -> bool:
        """Take the result of a job that has ended. Returns whether one had."""
        if self._running is None or not (wait or self._running.done()):
            return False
        try:
            self.tuned, self.failure = self._running.result(), ""
            self._failures, self._given_up_on = 0, {}
        except TaskError as error:
            log.warning("The encoder could not be tuned: %s", error)
            self.failure, self._failures = str(error), self._failures + 1
            if self._failures >= ATTEMPTS:
                self._given_up_on = self._tuning_on
        finally:
            self.stop()
        return True

    def stop(self) -> None:
        """End any job, and forget it."""
        if self._stop:
            self._stop()
        self._running = self._stop = None

    def describe(self, result: TuningResult | None) -> str:
        """Say how tuning stands, given how its latest result did."""
        said = []
        if result:
            fate = "in use" if result.is_better else "set aside"
            said.append(
                f"The encoder tuned on {result.tuned_on:,} labels is {fate}: "
                f"of {result.compared:,} labels that it never saw it predicts {result.tuned:.1%}, "
                f"and the frozen one {result.frozen:.1%}."
            )
        if self.is_running:
            said.append("An encoder is being tuned.")
        elif self.failure:
            said.append(f"The encoder could not be tuned: {self.failure}.")
        return " ".join(said) or f"The encoder will be tuned once {MIN_LABELS} different texts have labels."

    def _start_if_due(self, data: TrainingSet, classes: tuple[str, ...], share: float) -> None:
        texts, weights = data.events.texts or (), data.weights(least=0.0)
        rows = rows_to_tune_on(data).tolist()
        labels = {key_of(texts[row]): classes[data.labels[row]] for row in rows}
        before = (
            self._tuning_on if self.is_running else self._given_up_on or getattr(self.tuned, "labels", {})
        )
        changed = max(len(labels.items() - before.items()), len(before.items() - labels.items()))
        if len(set(labels.values())) < 2 or changed <= share * len(before):
            return
        self.stop()
        self._running, self._tuning_on = Future(), labels
        if not torch_jobs.is_installed():
            self._running.set_exception(TaskError(f"it needs PyTorch; {torch_jobs.INSTALL}"))
            return
        frozen = sentence_encoder(self._frozen)
        log.info("tuning %s on %d labels", frozen.name, len(rows))
        examples = [texts[row] for row in rows], data.labels[rows].tolist(), weights[rows].tolist()
        about = frozen.settings.source, frozen.settings.prompt, *examples, len(data)
        job = torch_jobs.TorchJob(JOB, *about)
        self._stop, running = weakref.finalize(self, job.stop), self._running
        # The job's own thread loads the result, so that no answer waits for that.
        job.result.add_done_callback(lambda done: _load(done, frozen.name, labels, running))


def rows_to_tune_on(data: TrainingSet) -> Ints:
    """The labelled texts, less the audits and a random part that is held out, each with its copies."""
    texts = data.events.texts or [""] * len(data)
    rows = np.flatnonzero((data.confidence > 0) & np.array(list(map(bool, texts)), dtype=bool))
    rows = rows[~np.isin(data.groups[rows], data.groups[data.audited])]
    # A group's place in this order never changes, so successive tunings hold out much the same texts.
    groups = sorted(set(data.groups[rows].tolist()), key=lambda first: key_of(texts[first]))
    if len(groups) < MIN_LABELS:
        return rows[:0]
    held_out = groups[: int(np.clip(HELD_OUT_SHARE * len(groups), MIN_HELD_OUT, MAX_HELD_OUT))]
    rows = rows[~np.isin(data.groups[rows], held_out)]
    # A text that is too common to form a group of copies must not be tuned on through another of its rows.
    kept_back = {texts[row] for row in (*held_out, *data.audited.tolist())}
    return rows[[texts[row] not in kept_back for row in rows.tolist()]]


def _load(
    done: Future[dict[str, bytes]], frozen: str, labels: Mapping[bytes, str], into: Future[TunedEncoder]
) -> None:
    try:
        files = done.result()
        if (size := sum(map(len, files.values()))) > MAX_BYTES:
            raise TaskError(f"it takes {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:,.0f}")
        into.set_result(TunedEncoder.of(frozen + TUNED + digest_of(files.values()), files, labels))
    except TaskError as error:
        into.set_exception(error)
