"""Maintaining a running task: amendments go on a topic of their own, and the trainer confirms each."""

import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice

import msgspec
from kafka.errors import KafkaError
from msgspec import structs

from labelsieve.core.entries import Amendment
from labelsieve.core.errors import InputError, StoreError
from labelsieve.kafka.admin import KafkaUnavailableError, existing_topics
from labelsieve.kafka.changelog import ANSWERS_READ
from labelsieve.kafka.clients import new_producer, request_seconds
from labelsieve.kafka.matching import match_topics
from labelsieve.kafka.retention import expire_topics, remaining_copies
from labelsieve.kafka.topics import Topics
from labelsieve.ledger.erasure import condition_for
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.runtime.settings import existing_store
from labelsieve.serving.predictor import Predictor
from labelsieve.stores.redis import RedisStore
from labelsieve.task import Task
from labelsieve.training.purge import NOT_SCRUBBED, Erasure, Remaining, receipts

AMENDED = "amended"
"""The inbox that tells the trainer to read the topic, and the ids of the latest amendments that it took."""
IDS_KEPT = 1000
AT_A_TIME = 10
"""So few amendments are sent together that they take little memory, and no confirmation goes unseen."""
PATIENCE_SECONDS = 120.0
"""Without a sign of the learner. An erasure takes a fit from nothing, so it is given longer."""
ERASURE_PATIENCE_SECONDS = 1800.0
MAX_ERASED = 70_000
"""So many events' hashes fit one record."""
POLL_SECONDS, SILENCE_SECONDS = 0.1, 10.0

log = logging.getLogger(__name__)


def latest_amended(store: RedisStore) -> list[str]:
    return (store.get(AMENDED) or b"").decode().split()


class KafkaMaintenance(Maintenance):
    def erase(self, path: str, value: object) -> Erasure:
        _require(Topics(self.task).changes)
        condition = condition_for(path, value)
        found = match_topics(self.task, condition, self._store.number(ANSWERS_READ))
        if len(found.keys) > MAX_ERASED:
            raise InputError(
                f"{len(found.keys):,} events on the topics match, and the limit is {MAX_ERASED:,}"
            )
        erasure = self._erase(
            Amendment(uuid.uuid4().hex, erase=condition, keys=(*found.keys,), contents=(*found.contents,))
        )
        remaining = remaining_copies(self.task, self._store.now())
        if problem := self._store.get(NOT_SCRUBBED):
            remaining += [
                Remaining("Redis's files", None, f"have Redis rewrite them; it said: {problem.decode()}")
            ]
        path_found = erasure.path_found or found.path_found
        return structs.replace(erasure, path_found=path_found, remaining=tuple(remaining))

    def expire_topics(self) -> list[Remaining]:
        return expire_topics(self.task, self._store)


@contextmanager
def maintain(task: Task) -> Iterator[Maintenance]:
    """The `Maintenance` of a task on Kafka, for a `with` block. Changes need a running learner."""
    with closing(existing_store(task)) as store:
        yield KafkaMaintenance(task, store, partial(_send, Topics(task).changes, store))


def predictor_for(task: Task) -> Predictor:
    """A `Predictor` that follows the latest model of a task on Kafka."""
    return Predictor(existing_store(task))


def _require(topic: str) -> None:
    if topic not in existing_topics():
        raise StoreError(f"Kafka has no topic {topic}; start this release's learner, which makes it")


def _send(topic: str, store: RedisStore, amendments: Iterable[Amendment]) -> Iterator[None]:
    _require(topic)
    unsent = iter(amendments)
    while some := list(islice(unsent, AT_A_TIME)):
        _write(topic, store, some)
        for amendment in some:
            started, warned = time.monotonic(), False
            while amendment.id not in latest_amended(store):
                begun = amendment.erase and amendment.id in receipts(store)
                patience = ERASURE_PATIENCE_SECONDS if begun else PATIENCE_SECONDS
                if time.monotonic() - started > patience:
                    raise StoreError(
                        f"no learner confirmed this within {patience:g} seconds. "
                        f"What is on {topic} takes effect when one runs"
                    )
                if not (warned or begun) and (warned := time.monotonic() - started > SILENCE_SECONDS):
                    log.warning(
                        "Waiting for a learner. This is on %s, and takes effect even if you stop", topic
                    )
                store.post(AMENDED, b"")
                time.sleep(POLL_SECONDS)
            yield


def _write(topic: str, store: RedisStore, amendments: Sequence[Amendment]) -> None:
    try:
        with closing(new_producer()) as producer:
            for amendment in amendments:
                value = msgspec.json.encode(amendment)
                producer.send(topic, value, partition=0).get(timeout=3 * request_seconds())
                store.post(AMENDED, b"")
    except (KafkaError, OSError) as error:
        raise KafkaUnavailableError(f"cannot write to {topic}: {type(error).__name__}") from None
