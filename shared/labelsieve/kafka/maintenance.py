"""Maintaining a running task: amendments go on a topic of their own, and the trainer confirms each."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from labelsieve.core.errors import StoreError
from labelsieve.core.messages import Amendment
from labelsieve.kafka.admin import KafkaUnavailableError, existing_topics
from labelsieve.kafka.environment import kafka_options, open_store
from labelsieve.kafka.topics import MAX_MESSAGE_BYTES, Topics
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.maintenance.predictor import Predictor
from labelsieve.reporting.ownership import check_owner
from labelsieve.stores.redis import RedisStore
from labelsieve.task import Task

AMENDED = "amended"
"""The inbox that tells the trainer to read the topic, and the ids of the latest amendments that it took."""
IDS_KEPT = 1000
PATIENCE_SECONDS = 120.0
POLL_SECONDS = 0.1
TIMEOUT_MS = 10_000


def latest_amended(store: RedisStore) -> list[str]:
    return (store.get(AMENDED) or b"").decode().split()


@contextmanager
def maintain(task: Task) -> Iterator[Maintenance]:
    """For the task in Redis. Changes need a running learner."""
    with closing(store_of(task)) as store:
        yield Maintenance(task, store, partial(_send, Topics(task).changes, store))


def predictor_for(task: Task) -> Predictor:
    """For the task in Redis."""
    return Predictor(store_of(task))


def store_of(task: Task) -> RedisStore:
    store = open_store(task)
    store.format()
    if store.get("task") is None:
        raise StoreError(f"Redis holds no task {task.name!r}; check its `name` and LABELSIEVE_REDIS")
    check_owner(task, store)
    return store


def _send(topic: str, store: RedisStore, amendments: Sequence[Amendment]) -> Iterator[None]:
    if topic not in existing_topics():
        raise StoreError(f"Kafka has no topic {topic}; start this release's learner, which makes it")
    # So few at a time that no confirmation is gone before it is seen.
    for start in range(0, len(amendments), IDS_KEPT // 10):
        _write(topic, store, some := amendments[start : start + IDS_KEPT // 10])
        for amendment in some:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while amendment.id not in latest_amended(store):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"no learner confirmed this within {PATIENCE_SECONDS:g} seconds. "
                        f"What is on {topic} takes effect when one runs"
                    )
                store.post(AMENDED, b"")
                time.sleep(POLL_SECONDS)
            yield


def _write(topic: str, store: RedisStore, amendments: Sequence[Amendment]) -> None:
    limits = {"request_timeout_ms": TIMEOUT_MS, "delivery_timeout_ms": 2 * TIMEOUT_MS}
    try:
        with closing(
            KafkaProducer(**kafka_options(), **limits, max_request_size=MAX_MESSAGE_BYTES)
        ) as producer:
            for amendment in amendments:
                value = msgspec.json.encode(amendment)
                producer.send(topic, value, partition=0).get(timeout=3 * TIMEOUT_MS / 1000)
                store.post(AMENDED, b"")
    except (KafkaError, OSError) as error:
        raise KafkaUnavailableError(f"cannot write to {topic}: {type(error).__name__}") from None
