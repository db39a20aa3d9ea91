"""The trainer's agent on Kafka. It reads answers and changes, and runs the trainer's cycle."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from labelsieve.core.entries import Amendment
from labelsieve.core.errors import FencedError, StoreUnavailableError
from labelsieve.inputs.labelled import Labelled
from labelsieve.kafka.answering import read_questions
from labelsieve.kafka.changelog import ANSWERS_READ, CHANGES_READ, Changelog, LedgerDifference
from labelsieve.kafka.host import Host
from labelsieve.kafka.maintenance import AMENDED
from labelsieve.kafka.reader import Reader, Records
from labelsieve.kafka.records import rejection_message
from labelsieve.kafka.retention import FILLER_KEY, count_lost
from labelsieve.kafka.scan import scanner
from labelsieve.kafka.writer import Writer
from labelsieve.ledger import migrations
from labelsieve.ledger.ledger import Ledger
from labelsieve.reporting.ownership import check_owner
from labelsieve.runtime.settings import open_store
from labelsieve.stores.redis import RedisStore
from labelsieve.training import cycle
from labelsieve.training.trainer import Trainer

from .answer_records import read_replies
from .transport import KafkaTransport

Result = TypeVar("Result")

PAUSE_SECONDS = 0.5

log = logging.getLogger(__name__)


class TrainerAgent:
    """Runs the trainer while this replica holds the only partition of the answers topic."""

    def __init__(
        self, host: Host, reader: Reader, writer: Writer, examples: Labelled | None, held_out: Labelled | None
    ) -> None:
        self.reader = reader
        self._host = host
        self._writer = writer
        self._examples, self._held_out = examples, held_out
        self._transport: KafkaTransport | None = None
        """It is None unless this replica is the trainer."""
        self._answers = TopicPartition(host.topics.answers, 0)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="trainer")

    async def handle(self, records: Records) -> None:
        health = self._host.health
        try:
            if self._transport and (records or self.reader.holds_any):
                await self._turn(self._transport, records)
            elif self.reader.holds_any:
                await self._take_over()
            else:
                # Stay the trainer during a rebalance, which most often hands the partition back.
                if self.reader.settled:
                    self._resign()
                health.done("trainer")
        except FencedError as error:
            log.warning("no longer the trainer: %s", error)
            self._resign()
        except StoreUnavailableError as error:
            # A failed write may or may not have happened, so there is no retry: a later batch takes over.
            health.waiting("trainer", str(error))
            self._resign()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _turn(self, transport: KafkaTransport, records: Records) -> None:
        await self._reconcile_if_due(transport)
        if await self._run(transport.store.collect, AMENDED):
            await self._take_amendments(transport)
        await self._deliver(records.get(self._answers, []), transport, cycle.turn)
        # Only now that the answers are in the ledger is their offset committed.
        self.reader.finish(records)
        await self.reader.commit()
        await self._run(transport.report)
        self._host.health.moving("trainer")

    async def _deliver(
        self,
        records: Sequence[ConsumerRecord],
        transport: KafkaTransport,
        step: Callable[[Trainer, KafkaTransport], object],
        committed: int = 0,
    ) -> None:
        """Read these records of the answers topic, run `step` on them, and then move the stored cursor."""
        transport.arrived, rejections = await read_replies(
            records,
            self._host,
            self._writer,
            transport.store,
            transport.ledger.is_erased,
            committed=committed,
        )
        await self._writer.send(self._host.topics.rejected, rejections)
        await self._run(step, transport.trainer, transport)
        if records:
            await self._run(transport.advance, {ANSWERS_READ: records[-1].offset + 1})

    async def _take_over(self) -> None:
        # A replica that was paused may only think that it holds the partition. The broker knows.
        if (committed := await self.reader.confirm(self._answers)) is None:
            return
        self._host.health.expect("trainer")
        # 1. Fence the other trainers, and migrate.
        store = await self._run(self._fence)
        stored = await self._run(store.length)
        log.info("rebuilding the model from %d ledger entries", stored)
        # 2. Give the store and the changelog each what only the other has.
        changelog = Changelog(store, partial(self._writer.send_from_thread, self._host.topics.ledger))
        difference = await self._compare(store)
        await self._run(changelog.restore, difference)
        transport = await self._run(self._rebuild, store, changelog)
        await self._run(changelog.reconcile, difference)
        # 3. Nothing is asked until the ledger has all that the other topics have.
        transport.already_sent, transport.scanned = await self._restore_questions(transport)
        await self._take_amendments(transport)
        async with scanner(self._answers.topic, self._host.health) as answers:
            first, end = (await answers.bounds())[0]
            read = await self._run(transport.cursor, ANSWERS_READ)
            await self._run(count_lost, transport.store, self._answers.topic, read, first)
            # Start at the earliest cursor: the store may have been restored, or the topic created again.
            async for page in answers.pages(0, max(first, min(read, committed, end)), end):
                await self._deliver(page, transport, cycle.record_answers, committed)
        await self._run(cycle.turn, transport.trainer, transport)
        await self._run(transport.advance, {ANSWERS_READ: end})
        self.reader.skip_to(self._answers, end)
        self._transport = transport
        added = transport.ledger.length - stored
        log.info(
            "took over as trainer: %d ledger entries were in Redis, and %d more on the topics", stored, added
        )

    async def _reconcile_if_due(self, transport: KafkaTransport) -> None:
        """Repair the changelog if it still has erased entries, or if its topic was deleted."""
        erasure = transport.ledger.changes.erasure
        if erasure != transport.last_reconciled_erasure or self._host.topics.made_anew.is_set():
            await self._run(transport.changelog.reconcile, await self._compare(transport.store))
            transport.last_reconciled_erasure = erasure

    async def _compare(self, store: RedisStore) -> LedgerDifference:
        self._host.topics.made_anew.clear()
        found = await self._run(LedgerDifference, store)
        async with scanner(self._host.topics.ledger, self._host.health) as records:
            async for page in records.all_pages():
                await self._run(found.take, page)
                self._host.health.moving("trainer")
        return found

    async def _take_amendments(self, transport: KafkaTransport) -> None:
        async with scanner(self._host.topics.changes, self._host.health) as changes:
            first, end = (await changes.bounds())[0]
            read = await self._run(transport.cursor, CHANGES_READ)
            if await self._run(count_lost, transport.store, self._host.topics.changes, read, first):
                await self._run(transport.advance, {CHANGES_READ: first})
            async for page in changes.pages(0, read if first <= read <= end else first, end):
                for record in page:
                    try:
                        amendment = msgspec.json.decode(record.value or b"", type=Amendment)
                    except (ValueError, RecursionError) as error:
                        if record.key != FILLER_KEY:
                            rejection = rejection_message(record, f"not a valid change: {error}")
                            await self._writer.send(self._host.topics.rejected, [rejection])
                        await self._run(transport.advance, {CHANGES_READ: record.offset + 1})
                        continue
                    await self._run(transport.trainer.amend, amendment)
                    await self._reconcile_if_due(transport)
                    await self._run(transport.confirm, amendment, record.offset)
                    self._host.health.moving("trainer")

    def _fence(self) -> RedisStore:
        store = open_store(self._host.task)
        check_owner(self._host.task, store, self._examples.labels if self._examples else ())
        migrations.take_over(store)
        return store

    def _rebuild(self, store: RedisStore, changelog: Changelog) -> KafkaTransport:
        ledger = Ledger(self._host.task, store)
        trainer = Trainer(ledger, self._held_out, continuous=True)
        if self._examples:
            trainer.add_examples(self._examples)
        trainer.purge()
        return KafkaTransport(trainer, ledger, store, self._writer.send_from_thread, changelog)

    async def _restore_questions(self, transport: KafkaTransport) -> tuple[set[str], dict[str, int]]:
        """Record the sent questions that the ledger lacks. Returns the ids that it read, and new cursors."""
        sent: set[str] = set()
        scanned = {}
        for topic in self._host.topics.asked:
            async with scanner(topic, self._host.health) as questions:
                for partition, (first, end) in (await questions.bounds()).items():
                    cursor = f"scanned:{topic}:{partition}"
                    read = await self._run(transport.store.number, cursor)
                    start = read if first <= read <= end else first
                    async for page in questions.pages(partition, start, end):
                        found = await read_questions(page, self._host, self._writer)
                        await self._run(transport.trainer.restore, found)
                        sent.update(question.id for question in found)
                    scanned[cursor] = end
        return sent, scanned

    def _resign(self) -> None:
        if self._transport:
            self._transport.store.close()
        self._transport = None

    async def _run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


@asynccontextmanager
async def training(
    host: Host, examples: Labelled | None, held_out: Labelled | None
) -> AsyncIterator[TrainerAgent]:
    reader = Reader(host.topics.answers, f"{host.task.name}.trainer", host.health)
    async with Writer(host.health) as writer, reader:
        yield TrainerAgent(host, reader, writer, examples, held_out)
