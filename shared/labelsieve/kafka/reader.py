"""Reading a topic in batches, as one member of a consumer group that commits only what is finished."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import IllegalStateError, KafkaError

from labelsieve.kafka.async_clients import METADATA_MAX_AGE_MS, connect, refusals_named, stop_client
from labelsieve.kafka.client_options import SESSION_TIMEOUT_MS
from labelsieve.kafka.client_patches import Consumer
from labelsieve.kafka.clients import client_settings, new_client, request_seconds
from labelsieve.runtime.health import Health

Records = Mapping[TopicPartition, list[ConsumerRecord]]

IDLE_POLL_MS = 100
PAUSED_POLL_SECONDS = 0.02
MAX_BATCH = 2000
MAX_POLL_INTERVAL_MS = 3_600_000
"""A trainer does not poll while it rebuilds from a long ledger, and must keep its partition."""
WATCH_EVERY_SECONDS = 2.0
LEAVE_SECONDS = 5.0
FAILURES_TO_REJOIN = 2
"""A member is replaced if it fails this often in a row to measure its lag, where a new client succeeds."""

log = logging.getLogger(__name__)


def new_consumer(*topics: str, **options: Any) -> AIOKafkaConsumer:
    """A consumer that never commits by itself, and never sees an aborted transaction."""
    return new_client(
        Consumer,
        *topics,
        enable_auto_commit=False,
        metadata_max_age_ms=METADATA_MAX_AGE_MS,
        isolation_level="read_committed",
        **{"auto_offset_reset": "earliest"} | options,
    )


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    """Reads a topic in batches, and commits the offsets of those that are marked as finished.

    It counts as healthy while it has no lag or keeps finishing batches.
    """

    offset_reset = "earliest"

    def __init__(self, topic: str, group: str, health: Health) -> None:
        self.topic = topic
        self.lag: dict[int, int] = {}
        """Records not yet read, for each partition that this member holds."""
        self.batch_size = MAX_BATCH
        """The most records in a batch. While it is 0, the batches are empty."""
        self._group = group
        self._health = health
        self._timeout = request_seconds()
        self._finished: dict[TopicPartition, int] = {}
        self.settled = False
        """Whether this member has joined its group, and no rebalance is under way."""
        self._moved = False
        self._failures = 0
        health.expect(topic)

    async def __aenter__(self) -> Self:
        self._consumer = await connect(self._new_member, self._health, f"joining {self._group}")
        self._watcher = asyncio.create_task(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        with contextlib.suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(LEAVE_SECONDS):
                await self.commit()
                await self._consumer.stop()

    @property
    def holds_any(self) -> bool:
        return self.settled and bool(self._consumer.assignment())

    async def batches(self) -> AsyncIterator[Records]:
        while True:
            if self._failures >= FAILURES_TO_REJOIN:
                await self._rejoin()
            if not self.batch_size:
                await asyncio.sleep(PAUSED_POLL_SECONDS)
                yield {}
                continue
            with refusals_named(f"reading {self.topic} as the group {self._group}"):
                records = await self._poll()
            yield records

    def finish(self, records: Records) -> None:
        """Mark records as fully handled, so that their offsets may be committed."""
        for partition, batch in records.items():
            self._finished[partition] = batch[-1].offset + 1
            self._moved = True

    def finished(self) -> dict[TopicPartition, int]:
        return dict(self._finished)

    async def commit(self, offsets: Mapping[TopicPartition, int] | None = None) -> bool:
        """Commit the finished offsets, and return whether any were. A failure only causes repeats."""
        held = self._consumer.assignment()
        due = {
            tp: offset
            for tp, offset in (self._finished if offsets is None else offsets).items()
            if tp in held
        }
        try:
            if due:
                async with asyncio.timeout(self._timeout):
                    await self._consumer.commit(due)
        except (KafkaError, IllegalStateError, TimeoutError):
            return False
        self._finished = {tp: at for tp, at in self._finished.items() if tp in held and at != due.get(tp)}
        return bool(due)

    async def confirm(self, partition: TopicPartition) -> int | None:
        """The committed offset, if the broker agrees that this member holds the partition."""
        try:
            async with asyncio.timeout(self._timeout):
                committed: int = await self._consumer.committed(partition) or 0
        except (KafkaError, TimeoutError):
            return None
        # The broker takes a commit only from the group's present members.
        return committed if await self.commit({partition: committed}) else None

    def skip_to(self, partition: TopicPartition, offset: int) -> None:
        """Pass over records that were dealt with another way, if this member still holds the partition."""
        with contextlib.suppress(IllegalStateError):
            self._consumer.seek(partition, offset)
            self._finished[partition] = offset

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        self.settled, self.lag = False, {}
        await self.commit()
        self._finished = {}

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self.settled = True

    async def _poll(self) -> Records:
        try:
            # While the group is changing, getmany waits past its own timeout.
            async with asyncio.timeout(1):
                records: Records = await self._consumer.getmany(
                    timeout_ms=IDLE_POLL_MS, max_records=self.batch_size
                )
        except TimeoutError:
            return {}
        return records

    def _new_member(self) -> AIOKafkaConsumer:
        consumer = new_consumer(
            group_id=self._group,
            auto_offset_reset=self.offset_reset,
            session_timeout_ms=SESSION_TIMEOUT_MS,
            max_poll_interval_ms=MAX_POLL_INTERVAL_MS,
            heartbeat_interval_ms=client_settings().get("session.timeout.ms", SESSION_TIMEOUT_MS) // 8,
            fetch_max_wait_ms=IDLE_POLL_MS,
            partition_assignment_strategy=(StickyPartitionAssignor,),
        )
        consumer.subscribe([self.topic], listener=self)
        return consumer

    async def _watch(self) -> None:
        while True:
            try:
                async with asyncio.timeout(self._timeout):
                    await self._measure_lag()
                self._failures = 0
            except (KafkaError, IllegalStateError, TimeoutError) as error:
                self._health.waiting(self.topic, f"Kafka ({type(error).__name__})")
                self._failures = self._failures + 1 if await self._answers_a_new_client() else 0
            await asyncio.sleep(WATCH_EVERY_SECONDS if self.settled else 0.2)

    async def _answers_a_new_client(self) -> bool:
        """Whether Kafka can tell a client outside the group all that this member needs in order to read."""
        held = list(self._consumer.assignment()) or [TopicPartition(self.topic, 0)]
        client = new_consumer(group_id=self._group)
        try:
            async with asyncio.timeout(WATCH_EVERY_SECONDS):
                await client.start()
                client.assign(held)
                await client.end_offsets(held)
                await asyncio.gather(*map(client.committed, held))
        except Exception:  # An outage fails in many ways, and none of them may end the watch.
            return False
        finally:
            await stop_client(client)
        return True

    async def _rejoin(self) -> None:
        """Replace the client, as aiokafka's can get stuck for good. To the handler it is a rebalance."""
        log.warning("the reader of %s is stuck though Kafka answers; it joins its group again", self.topic)
        await self.on_partitions_revoked(self._consumer.assignment())
        await stop_client(self._consumer)
        self._consumer = await connect(self._new_member, self._health, f"joining {self._group}")
        self._failures = 0

    async def _measure_lag(self) -> None:
        held = list(self._consumer.assignment())
        ends = await self._consumer.end_offsets(held or [TopicPartition(self.topic, 0)])
        self.lag = {tp.partition: max(0, ends[tp] - await self._consumer.position(tp)) for tp in held}
        if self.settled and (self._moved or not any(self.lag.values())):
            self._health.moving(self.topic)
        self._moved = False
