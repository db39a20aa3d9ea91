"""A cut connection must not end a part of a service unnoticed."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError

from labelsieve.kafka.admin import admin_client, create_topics
from labelsieve.kafka.agents import run_agents
from labelsieve.kafka.async_clients import stop_client
from labelsieve.kafka.reader import Reader, new_consumer
from labelsieve.runtime.health import Health


def test_a_consumer_closes_while_a_failed_fetch_waits_to_retry(kafka_server, monkeypatch):
    async def close_after_a_failure():
        async def fail(*_, **__):
            failed.set()
            raise KafkaConnectionError

        failed = asyncio.Event()
        await (consumer := new_consumer(topic, retry_backoff_ms=5000, fetch_max_wait_ms=10)).start()
        await consumer.position(*consumer.assignment())
        consumer._client.send = fail
        await failed.wait()
        await stop_client(consumer)
        return consumer._client._sync_task

    monkeypatch.setenv("LABELSIEVE_KAFKA", kafka_server.bootstrap)
    with admin_client() as admin:
        create_topics(admin, {(topic := uuid.uuid4().hex): {"num_partitions": 1}})
    assert asyncio.run(close_after_a_failure()) is None


def test_a_reader_whose_client_is_stuck_joins_again_and_misses_nothing(kafka_server, monkeypatch, caplog):
    async def read_past_a_stall():
        async with Reader(topic, topic, Health()) as reader:
            stuck, read = reader._consumer, []
            stuck._fetcher._fetch_task.cancel()
            stuck.position = lambda _: asyncio.Future()
            async with AIOKafkaProducer(bootstrap_servers=kafka_server.bootstrap) as producer:
                await producer.send_and_wait(topic, b"an event")
            async for records in reader.batches():
                if read := [record.value for batch in records.values() for record in batch]:
                    break
            return read

    monkeypatch.setenv("LABELSIEVE_KAFKA", kafka_server.bootstrap)
    monkeypatch.setattr("labelsieve.kafka.reader.request_seconds", lambda: 0.5)
    with admin_client() as admin:
        create_topics(admin, {(topic := uuid.uuid4().hex): {"num_partitions": 1}})
    assert asyncio.run(asyncio.wait_for(read_past_a_stall(), 90)) == [b"an event"]
    assert "joins its group again" in caplog.text


def test_a_service_exits_when_an_agent_is_cancelled(caplog):
    @asynccontextmanager
    async def cancelled():
        await asyncio.sleep(0.1)
        raise asyncio.CancelledError
        yield

    host = SimpleNamespace(task=SimpleNamespace(name="task"), service="learner", health=Health())
    with pytest.raises(SystemExit):
        run_agents(host, train=cancelled)
    assert "the agent train was cancelled" in caplog.text
