"""A scorer's side of deferring on Kafka: it asks the trainer through Redis, and waits for its decisions.

A scorer holds a deferred prediction in memory, and commits no offset past it. So it does no harm if Redis
loses a message: the request is repeated, and the model's own label goes out when the time is up.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from aiokafka import ConsumerRecord
from msgspec import structs

from labelsieve.core.errors import StoreUnavailableError, UnavailableError
from labelsieve.core.messages import Prediction
from labelsieve.kafka.event_reader import EventReader
from labelsieve.kafka.reader import Records
from labelsieve.ledger.erasure import erased_among
from labelsieve.runtime.health import Health
from labelsieve.runtime.retries import retry_async
from labelsieve.serving.call_window import CallWindow
from labelsieve.serving.deferral import Decision, Deferral, DeferralPlan, Deferrer
from labelsieve.stores.redis import DEFERRALS, RedisStore
from labelsieve.task import LabellerSettings

DECISIONS, PLAN = "decisions", "deferral_plan"
EXCHANGE_EVERY_SECONDS = 0.05
REPEAT_EVERY_SECONDS = 3.0
"""How often an unanswered request is repeated, and how long a decision stays in Redis."""

Origin = tuple[ConsumerRecord, int]


@dataclass(slots=True)
class Held:
    """A prediction that waits for the trainer's decision."""

    origin: Origin
    prediction: Prediction
    ask_at: float = 0.0
    sent: bool = False


class HeldPredictions:
    """A scorer's deferred predictions, and the batches that cannot be committed until those are sent."""

    def __init__(self, store: RedisStore, deferrer: Deferrer, labeller: LabellerSettings) -> None:
        self._store, self._deferrer = store, deferrer
        self._window: CallWindow[Held] = CallWindow(deferrer, labeller)
        self._decided: list[tuple[Held, Decision]] = []
        self._batches: deque[tuple[str, Records, list[Held]]] = deque()

    @property
    def room(self) -> float:
        """About how many more events may be read now."""
        return self._window.room

    async def wait_for_plan(self, health: Health) -> None:
        """Wait until the trainer says what to defer, or a backlog would pass with none deferred."""

        async def fetch() -> None:
            if not await asyncio.to_thread(self._store.get, PLAN):
                raise UnavailableError("the trainer")
            await self._exchange()

        await retry_async(fetch, health, "scorer")

    def hold(
        self, topic_id: str, records: Records, deferred: Sequence[tuple[Origin, Prediction, Deferral]]
    ) -> None:
        """Hold a batch's deferred predictions. Call it for every batch, so that they finish in order."""
        held = [Held(origin, own) for origin, own, _ in deferred]
        for item, (_, _, deferral) in zip(held, deferred, strict=True):
            self._window.add(item, deferral)
        self._batches.append(
            (topic_id, {partition: batch[-1:] for partition, batch in records.items()}, held)
        )

    def due(self, *, everything: bool = False) -> list[tuple[Held, Decision]]:
        """The predictions that have their decision, or can wait no longer."""
        self._settle({}, everything=everything)
        return list(self._decided)

    def finish(self, sent: Sequence[Held], reader: EventReader) -> None:
        """Drop the predictions that Kafka has acknowledged, and mark the completed batches as finished."""
        for held in sent:
            held.sent = True
        self._decided = [(held, decision) for held, decision in self._decided if not held.sent]
        while self._batches and all(held.sent for held in self._batches[0][2]):
            topic_id, records, _ = self._batches.popleft()
            if topic_id == reader.topic_id:
                reader.finish(records)

    async def keep_exchanging(self) -> None:
        while True:
            await asyncio.sleep(EXCHANGE_EVERY_SECONDS)
            try:
                await self._exchange()
            except StoreUnavailableError:
                self._deferrer.plan = structs.replace(self._deferrer.plan, away=True)

    def _settle(self, decisions: Mapping[str, Decision], *, everything: bool = False) -> None:
        now = time.monotonic()
        self._decided += self._window.settle(decisions, now, everything=everything)
        self._window.admit(now)

    async def _exchange(self) -> None:
        now, requests, admitted = time.monotonic(), [], self._window.admitted
        for waiting in admitted:
            if waiting.item.ask_at <= now < waiting.deadline:
                waiting.item.ask_at = now + REPEAT_EVERY_SECONDS
                requests.append(structs.replace(waiting.deferral, wait=waiting.deadline - now))
        self._deferrer.plan, decisions = await asyncio.to_thread(self._round_trip, requests, bool(admitted))
        self._settle(decisions)

    def _round_trip(
        self, requests: list[Deferral], waiting: bool
    ) -> tuple[DeferralPlan, dict[str, Decision]]:
        erased = erased_among(self._store, [request.event for request in requests])
        if requests := [request for request in requests if not erased or request.event.key not in erased]:
            self._store.post(DEFERRALS, msgspec.json.encode(requests))
        stored = self._store.get(DECISIONS) if waiting else None
        decisions = msgspec.json.decode(stored or b"{}", type=dict[str, Decision])
        plan = msgspec.json.decode(self._store.get(PLAN) or b"{}", type=DeferralPlan)
        return plan, decisions | dict.fromkeys(erased, Decision())
