"""The scorer's agent on Kafka. It reads events and writes their predictions."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import compress, groupby, islice

import msgspec
import numpy as np
from aiokafka import ConsumerRecord

from labelsieve.core.messages import Position, Prediction
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.versions import RowVersions
from labelsieve.kafka.admin import short_id
from labelsieve.kafka.event_reader import EventReader
from labelsieve.kafka.events import Decoded, EventDecoder, with_registry
from labelsieve.kafka.host import Host
from labelsieve.kafka.reader import Records
from labelsieve.kafka.records import rejection_message, reply_message
from labelsieve.kafka.writer import Message, Writer
from labelsieve.runtime.tracing import span
from labelsieve.serving.deferral import Deferral
from labelsieve.serving.scorer import Scorer
from labelsieve.serving.scores import Scores
from labelsieve.stores.redis import RedisStore

from .headers import PassedHeaders, traces_of
from .held_predictions import HeldPredictions, Origin
from .input_warnings import InputWarnings
from .scorer_metrics import ScorerMetrics
from .store_sync import StoreSync
from .updates import LedgerVersions, new_outcomes

TARGET_BATCH_SECONDS = 0.1
"""The CPU time that a batch should take. Its size adapts, since some events are far slower to score."""
LONGEST_BATCH_SECONDS = 0.5
"""The limit in elapsed time, which covers the encoder's threads. It is higher, as training slows it too."""
FIRST_BATCH, MAX_BATCH = 100, 6000
EXCHANGE_EVERY_SECONDS = 0.1
COMMIT_EVERY_SECONDS = 1.0
LAST_WRITE_SECONDS = 2.0

_encode = msgspec.json.Encoder().encode


def next_batch_size(records: int, cpu_seconds: float, clock_seconds: float) -> int:
    """How many records to read next, given the time that the last batch took.

    >>> next_batch_size(100, 0.02, 0.02), next_batch_size(100, 0.02, 2.0)
    (500, 25)
    """
    excess = max(cpu_seconds / TARGET_BATCH_SECONDS, clock_seconds / LONGEST_BATCH_SECONDS, 1e-6)
    return min(max(round(records / excess), 1), MAX_BATCH)


class ScorerAgent:
    """Scores each batch of events, and lets its offsets be committed once Kafka has the predictions."""

    def __init__(
        self,
        host: Host,
        reader: EventReader,
        writer: Writer,
        sync: StoreSync,
        scorer: Scorer,
        held: HeldPredictions | None,
        versions: RowVersions,
    ) -> None:
        self.reader = reader
        self._host = host
        self._writer = writer
        self._sync = sync
        self._scorer = scorer
        self._held = held
        self._decoder = EventDecoder(Schema(host.task.input), versions, topic=host.topics.events)
        self._metrics = ScorerMetrics(host, reader, scorer)
        self._warnings = InputWarnings(host)
        self._headers = PassedHeaders(host.task.input)
        self._shortlisted_at = 0.0
        self._batch_size = FIRST_BATCH
        self._pace_reading()

    async def handle(self, records: Records) -> None:
        if records:
            batch, topic = [record for part in records.values() for record in part], self._host.topics.events
            with span(f"process {topic}", "CONSUMER", traces_of(batch)) as attributes:
                attributes.update({"messaging.system": "kafka", "messaging.destination.name": topic})
                attributes["messaging.batch.message_count"] = len(batch)
                attributes["labelsieve.model"] = (await self._handle_batch(records, batch)).version
        await self.send_decided()
        self._pace_reading()
        if time.monotonic() - self._shortlisted_at >= EXCHANGE_EVERY_SECONDS and self._sync.wants_shortlist:
            self._sync.shortlist(self._scorer.shortlist())
            self._shortlisted_at = time.monotonic()

    async def _handle_batch(self, records: Records, batch: list[ConsumerRecord]) -> Scores:
        # 1. Score, off the event loop, which must keep up the group's heartbeat.
        decoded, scores, predictions, deferred = await with_registry(
            partial(self._predict, batch), self._host.health
        )
        # 2. Have Kafka acknowledge every prediction, outcome and rejection.
        topics, origins = self._host.topics, decoded.origins
        outcomes = new_outcomes(decoded, self.reader.topic_id)
        if deferred:
            origins = [origin for row, origin in enumerate(origins) if row not in deferred]
        await asyncio.gather(
            self._writer.send(topics.rejected, decoded.rejections),
            self._writer.send(topics.answers, [reply_message(outcome) for outcome in outcomes]),
            *(self._send(number, out, origins) for number, out in predictions.items()),
        )
        # 3. Only then hand the batch to `sync_and_commit`, which counts it and commits its offsets.
        self._sync.count(self.reader.topic_id, records, decoded)
        if self._held:
            self._held.hold(self.reader.topic_id, records, list(deferred.values()))
        else:
            self.reader.finish(records)
        self._metrics.observe(batch, decoded.origins, scores)
        self._warnings.check(decoded)
        return scores

    async def send_decided(self, *, everything: bool = False) -> None:
        """Send the deferred predictions that have their decision, or can wait no longer."""
        if self._held:
            due = self._held.due(everything=everything)
            finals = [(held.origin, decision.applied_to(held.prediction)) for held, decision in due]
            for partition in {record.partition for (record, _), _ in finals}:
                own = [(origin, final) for origin, final in finals if origin[0].partition == partition]
                records, values = [record for (record, _), _ in own], (_encode(final) for _, final in own)
                messages = list(self._headers.messages(records, values))
                await self._send(partition, messages, [origin for origin, _ in own])
            self._held.finish([held for held, _ in due], self.reader)
            self._metrics.observe_decided([(record, final) for (record, _), final in finals])

    async def sync_and_commit(self) -> None:
        """In the background, exchange counts and models with Redis, and then commit the counted offsets."""
        committed_at = 0.0
        while True:
            await asyncio.sleep(EXCHANGE_EVERY_SECONDS)
            counted = self.reader.finished()
            await self._sync.exchange()
            if time.monotonic() - committed_at >= COMMIT_EVERY_SECONDS:
                await self.reader.commit(counted)
                committed_at = time.monotonic()

    def _pace_reading(self) -> None:
        """Read no more events than can be scored in time, nor than the language model can keep up with."""
        self.reader.batch_size = math.ceil(min(self._batch_size, self._held.room if self._held else math.inf))

    async def _send(self, partition: int, predictions: list[Message], origins: Sequence[Origin]) -> None:
        topics = self._host.topics
        if too_large := await self._writer.send(topics.predictions, predictions, partition=partition):
            origins = [origin for origin in origins if origin[0].partition == partition]
            reason = f"its prediction, with its key, is too large for {topics.predictions}"
            refused, quote = (origins[index] for index in too_large), not self._host.task.input.drop
            rejections = [rejection_message(record, reason, row, quote=quote) for record, row in refused]
            await self._writer.send(topics.rejected, rejections)

    def _predict(
        self, batch: list[ConsumerRecord]
    ) -> tuple[Decoded, Scores, dict[int, list[Message]], dict[int, tuple[Origin, Prediction, Deferral]]]:
        cpu, clock = time.thread_time(), time.monotonic()
        release = self._scorer.release
        self._decoder.follow(release.schema.numbers if release else frozenset())
        decoded = self._decoder.decode(batch)
        events, fields = decoded.events, self._decoder.fields
        scores = self._score(decoded) if decoded.versions else self._scorer.score(events)
        topic_id = short_id(self.reader.topic_id)
        positions = [
            Position(record.partition, record.offset, row, topic_id) for record, row in decoded.origins
        ]
        made, sources, deferred = scores.predictions(events, fields, positions), decoded.origins, {}
        if self._held and scores.deferred:
            deferred = {row: (sources[row], made[row], deferral) for row, deferral in scores.deferred.items()}
            ready = [row not in deferred for row in range(len(made))]
            made, sources = list(compress(made, ready)), list(compress(sources, ready))
        predictions: dict[int, list[Message]] = defaultdict(list)
        records = [record for record, _ in sources]
        messages = self._headers.messages(records, map(_encode, made))
        for partition, run in groupby([record.partition for record in records]):
            predictions[partition] += islice(messages, len(list(run)))
        self._batch_size = next_batch_size(len(batch), time.thread_time() - cpu, time.monotonic() - clock)
        return decoded, scores, predictions, deferred

    def _score(self, decoded: Decoded) -> Scores:
        """Score a batch with updated rows. A row that has an outcome or is erased is never shortlisted."""
        events, versions = decoded.events, decoded.versions
        firsts = [versions[row].first if row in versions else data for row, data in enumerate(events.records)]
        events = replace(events, records=firsts)
        rows = [
            row
            for row in range(len(events))
            if row not in versions or not (versions[row].outcome or versions[row].erased)
        ]
        return self._scorer.score(events, rows)


@asynccontextmanager
async def scoring(host: Host, store: RedisStore, *, expect_model: bool) -> AsyncIterator[ScorerAgent]:
    task = host.task
    # Unseeded, since replicas and restarts must not draw the same audits.
    scorer = Scorer(task, np.random.default_rng())
    sync = StoreSync(host, store, scorer)
    reader = EventReader(
        host.topics.events,
        f"{task.name}.scorer",
        host.health,
        sync.note_gap,
        from_end=task.input.start == "latest",
    )
    versions = LedgerVersions(task.input, store)
    held = None
    if scorer.deferrer:
        held = HeldPredictions(store, scorer.deferrer, task.labellers[task.routing.defer or ""])
        await held.wait_for_plan(host.health)
    await sync.wait_for_model(expected=expect_model)
    async with Writer(host.health) as writer, reader, asyncio.TaskGroup() as tasks:
        agent = ScorerAgent(host, reader, writer, sync, scorer, held, versions)
        tasks.create_task(versions.keep_reading())
        if held:
            tasks.create_task(held.keep_exchanging())
        tasks.create_task(agent.sync_and_commit())
        try:
            yield agent
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(LAST_WRITE_SECONDS):
                    await agent.send_decided(everything=True)
            await sync.exchange()
