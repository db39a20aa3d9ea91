"""One simulation of the cascade on a language model's recorded answers."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from msgspec import Struct

from labelsieve import Task
from labelsieve.evaluation.cascade import cascading
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.reproduce.cache import ResultCache
from labelsieve.evaluation.simulate import simulate, spread

MINILM = "Xenova/all-MiniLM-L6-v2"

results = ResultCache(Path("build/cascade"))
rows_of = cache(lambda name: load_dataset(name).train)


@dataclass(frozen=True)
class Stream:
    dataset: str
    labeller: str
    encoder: str = MINILM

    def __str__(self):
        return f"{self.dataset}, {self.labeller}"


STREAMS = {
    "gpt-4": Stream("banking77-llm", "gpt-4"),
    "gpt-3.5": Stream("banking77-llm", "gpt-3.5-turbo"),
    "isear": Stream("isear-llm", "llama-2-70b-chat"),
    "imdb": Stream("imdb-llm", "gpt-3.5-turbo-1106", "tfidf"),
}


class Run(Struct):
    """Shares of the whole stream."""

    calls: float
    late_calls: float
    accuracy: float
    agreement: float
    interval_held: bool | None
    """Whether the interval that `status` gave for the agreement held the true one."""
    answers: list[tuple[float, bool]]
    """For each label that the language model decided, its confidence and whether it was right."""
    audited: tuple[bool, bool] | None
    """Whether the audits' intervals held the true accuracies: the cascade's, and the labeller's."""


def kept_run(stream, seed, *, share=None, agreement=None, expert_labels=0):
    """The cascade either spends calls on a `share` of the events, or keeps an `agreement`."""
    settings = stream, seed, share, agreement, expert_labels
    return results.get("labelsieve", settings, Run, partial(_run, *settings))


def _run(stream, seed, share, agreement, expert_labels):
    data = rows_of(stream.dataset)
    calls = share and round(share * len(data))
    tables = {
        "input": {"text": "text"},
        "learner": {"encoder": stream.encoder},
        "audit": {"share": 1 if expert_labels else 0},
        "simulation": {"shuffle": True, "examples_per_class": 0, "labeller": stream.labeller},
    }
    task = Task.from_dict({"name": "cascade", "seed": seed, **tables})
    task = cascading(spread(task, len(data), labels=calls, expert_labels=expert_labels), calls, agreement)
    truths, predictions = dict(zip(data.events.ids, data.labels, strict=True)), []
    result = simulate(task, data, on_predictions=predictions.extend)
    shown = result.status.report.cascade
    audited = shown.accuracy and (
        _holds(shown.accuracy.model, result.stream_accuracy),
        _holds(shown.accuracy.incumbent, result.labeller_accuracy),
    )
    return Run(
        result.calls / len(data),
        result.late_call_share,
        result.stream_accuracy,
        result.agreement,
        shown.agreement and _holds(shown.agreement, result.agreement),
        [(p.confidence, p.label == truths[p.id]) for p in predictions if p.source == stream.labeller],
        audited,
    )


def _holds(estimate, truth):
    return bool(estimate.low <= truth <= estimate.high)


def calibration_error(runs, bins=10):
    """The expected calibration error of the labels that the language model decided."""
    confidences, right = np.array([answer for run in runs for answer in run.answers]).T
    return np.abs(np.bincount((confidences * bins).astype(int), right - confidences)).sum() / len(right)
