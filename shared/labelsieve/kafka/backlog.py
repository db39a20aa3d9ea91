"""Scoring again the events that passed before there was a model."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import closing, suppress
from functools import cache

import msgspec
from aiokafka import ConsumerRecord
from msgspec import Struct, structs

from labelsieve.core.messages import Position, Prediction
from labelsieve.core.progress import Step, step
from labelsieve.inputs.schema import Schema
from labelsieve.kafka.admin import current_topic_id, short_id
from labelsieve.kafka.events import EventDecoder
from labelsieve.kafka.scan import scanner
from labelsieve.kafka.topics import Topics, ensure_backlog
from labelsieve.kafka.writer import Message, Writer
from labelsieve.ledger.erasure import erased_among
from labelsieve.ledger.store import Span, Store
from labelsieve.runtime.health import Health
from labelsieve.runtime.settings import existing_store
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.shortlist import events_of
from labelsieve.task import Task

_decode = msgspec.json.Decoder(Prediction).decode


class Backlog(Struct, frozen=True):
    """What `label_backlog` did: the topic that it wrote to, and how many events it labelled."""

    topic: str
    labelled: int
    gone: int
    """Events that were erased, or that the events topic no longer has."""


def label_backlog(task: Task) -> Backlog:
    """Write a prediction for each event that passed before there was a model. No call repeats another's."""
    with closing(existing_store(task)) as store, store.locked("backlog") as keep_lock:
        model = Predictor(Predictor(store).release)
        ensure_backlog(task)
        with step("Predicting the backlog") as predicting:
            return asyncio.run(_BacklogRun(task, model, store, keep_lock).run(predicting))


class _BacklogRun:
    """One call of `label_backlog`."""

    def __init__(self, task: Task, model: Predictor, store: Store, keep_lock: Callable[[], None]) -> None:
        self._model, self._store, self._keep_lock = model, store, keep_lock
        self._topics, self._health = Topics(task), Health()
        self._topic_id = short_id(current_topic_id(self._topics.events))
        self._decoder = EventDecoder(
            Schema(task.input, model.release.schema.numbers), topic=self._topics.events
        )

    async def run(self, predicting: Step) -> Backlog:
        due, labelled = await self._unlabelled(), 0
        predicting.total = len(due)
        async with Writer(self._health) as writer, scanner(self._topics.events, self._health) as events:
            for partition, (first, end) in (await events.bounds()).items():
                offsets = {
                    at.offset for at, _ in due if at.partition == partition and first <= at.offset < end
                }
                if not offsets:
                    continue
                async for page in events.pages(partition, min(offsets), max(offsets) + 1):
                    messages = self._messages([record for record in page if record.offset in offsets], due)
                    self._keep_lock()
                    labelled += len(messages) - len(await writer.send(self._topics.backlog, messages))
                    predicting.done = labelled
                    self._store.count(Span(self._source(partition), 0, page[-1].offset + 1, {}))
        return Backlog(self._topics.backlog, labelled, len(due) - labelled)

    def _source(self, partition: int) -> str:
        """The name under which the store remembers how far earlier calls came, since their records expire."""
        return f"backlog/{self._topic_id}/{partition}"

    async def _unlabelled(self) -> set[tuple[Position, str]]:
        """The position and id of each event whose predictions all lack a label."""
        done = cache(lambda partition: self._store.reached(self._source(partition)) or 0)
        due = {
            (at, prediction.id)
            async for at, prediction in self._predictions(self._topics.predictions)
            if prediction.label is None and at.offset >= done(at.partition)
        }
        # A second pass is needed, since restarted scorers may write an event's predictions in any order.
        for topic in (self._topics.predictions, self._topics.backlog) if due else ():
            async for at, prediction in self._predictions(topic):
                if prediction.label is not None:
                    due.discard((at, prediction.id))
        return due

    async def _predictions(self, topic: str) -> AsyncIterator[tuple[Position, Prediction]]:
        async with scanner(topic, self._health) as records:
            async for page in records.all_pages():
                self._keep_lock()
                for record in page:
                    with suppress(ValueError):
                        if at := (prediction := _decode(record.value or b"")).position:
                            # Earlier releases wrote no topic id. The event's id must still match.
                            yield structs.replace(at, topic_id=at.topic_id or self._topic_id), prediction

    def _messages(self, records: list[ConsumerRecord], due: set[tuple[Position, str]]) -> list[Message]:
        decoded = self._decoder.decode(records)
        events = events_of(decoded.events)
        erased = erased_among(self._store, events)
        messages: list[Message] = []
        predictions = self._model.predict_batch(decoded.events)
        for event, prediction, (record, row) in zip(events, predictions, decoded.origins, strict=True):
            at = Position(record.partition, record.offset, row, self._topic_id)
            if (at, event.id) in due and not (erased and event.key in erased):
                messages.append(
                    (record.key, msgspec.json.encode(structs.replace(prediction, position=at)), [])
                )
        return messages
