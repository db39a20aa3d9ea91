"""One replica's own Prometheus metrics: its predictions, latency and lag. Sum them over the replicas."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from aiokafka import ConsumerRecord
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from labelsieve.core.batch import Floats
from labelsieve.core.messages import Prediction
from labelsieve.kafka.host import Host
from labelsieve.kafka.reader import Reader
from labelsieve.serving.scorer import Scorer
from labelsieve.serving.scores import Scores

from .held_predictions import Origin

CONFIDENCE_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
LATENCY_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 600)


class _Histogram:
    """A histogram that takes a whole batch. prometheus_client's costs more per event than scoring does."""

    def __init__(self, name: str, text: str, bounds: Sequence[float]) -> None:
        self._name, self._text = name, text
        self._bounds = [*bounds, np.inf]
        self._counts = np.zeros(len(self._bounds), dtype=np.int64)
        self._sum = 0.0

    def observe(self, values: Floats) -> None:
        self._counts += np.bincount(np.searchsorted(self._bounds, values), minlength=len(self._bounds))
        self._sum += float(values.sum())

    def metric(self, task: str) -> Metric:
        family = HistogramMetricFamily(self._name, self._text, labels=["task"])
        buckets = zip(map(floatToGoString, self._bounds), self._counts.cumsum().tolist(), strict=True)
        family.add_metric([task], list(buckets), self._sum)
        return family


class ScorerMetrics(Collector):
    def __init__(self, host: Host, reader: Reader, scorer: Scorer) -> None:
        self._task = host.task.name
        self._reader = reader
        self._scorer = scorer
        self._by_class: Counter[str | None] = Counter()
        self._sure = self._missed_calls = 0
        self._confidence = _Histogram(
            "labelsieve_confidence_ratio", "Predictions' confidence.", CONFIDENCE_BOUNDS
        )
        self._latency = _Histogram(
            "labelsieve_latency_seconds",
            "From a record's timestamp to its acknowledged prediction.",
            LATENCY_BOUNDS,
        )
        host.metrics.register(self)

    def observe(self, records: Sequence[ConsumerRecord], origins: Sequence[Origin], scores: Scores) -> None:
        """Count a batch's predictions, except the deferred ones. Those are counted when they go out."""
        labels, confidences, sure = scores.labels, scores.confidences, scores.sure
        if deferred := scores.deferred:
            ready = [row not in deferred for row in range(len(labels))]
            labels, confidences = list(compress(labels, ready)), list(compress(confidences, ready))
            sure, waiting = list(compress(sure, ready)), {id(origins[row][0]) for row in deferred}
            records = [record for record in records if id(record) not in waiting]
        self._count(records, labels, confidences, sum(sure), len(scores.decisions))

    def observe_decided(self, sent: Sequence[tuple[ConsumerRecord, Prediction]]) -> None:
        if sent:
            records, finals = zip(*sent, strict=True)
            labels, confidences = [final.label for final in finals], [final.confidence for final in finals]
            sure, missed = sum(final.sure for final in finals), sum(final.missed_call for final in finals)
            self._count(records, labels, confidences, sure, missed)

    def _count(
        self,
        records: Sequence[ConsumerRecord],
        labels: Sequence[str | None],
        confidences: list[float],
        sure: int,
        missed_calls: int,
    ) -> None:
        self._by_class.update(labels)
        self._sure += sure
        self._missed_calls += missed_calls
        self._confidence.observe(np.array(confidences))
        # A record with no timestamp becomes NaN.
        stamps = np.array([record.timestamp for record in records], dtype=float)
        self._latency.observe(np.maximum(0, time.time() - stamps[stamps > 0] / 1000))

    def collect(self) -> Iterator[Metric]:
        task = self._task
        predictions = CounterMetricFamily(
            "labelsieve_predictions", "Predictions by class.", labels=["task", "class"]
        )
        for label, count in dict(self._by_class).items():
            predictions.add_metric([task, label or "(no model)"], count)
        yield predictions
        sure = CounterMetricFamily("labelsieve_sure_predictions", "Predictions marked sure.", labels=["task"])
        sure.add_metric([task], self._sure)
        yield sure
        if self._scorer.deferrer:
            text = "Predictions that wanted a call to the language model, and got no answer in time."
            missed = CounterMetricFamily("labelsieve_missed_calls", text, labels=["task"])
            missed.add_metric([task], self._missed_calls)
            yield missed
        yield self._confidence.metric(task)
        yield self._latency.metric(task)
        lag = GaugeMetricFamily(
            "labelsieve_lag_records", "Records not yet read.", labels=["task", "partition"]
        )
        for partition, records in self._reader.lag.items():
            lag.add_metric([task, str(partition)], records)
        yield lag
        if release := self._scorer.release:
            made = GaugeMetricFamily(
                "labelsieve_model_timestamp_seconds", "When the model in use was made.", labels=["task"]
            )
            made.add_metric([task], release.made_at)
            yield made
