"""The producer: replays a labelled file or a dataset as a stream, without its labels."""

import itertools
import logging
import time
from contextlib import closing

import msgspec
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import AuthorizationError, KafkaError

from labelsieve.core.batch import Batch
from labelsieve.core.errors import TaskError, UnavailableError
from labelsieve.inputs.replay import replayed
from labelsieve.kafka.clients import new_client, new_producer, request_seconds
from labelsieve.kafka.host import Host, start_host
from labelsieve.runtime.retries import retry
from labelsieve.task import Task

DEFAULT_PORT = 8004
MAX_IN_FLIGHT = 2000
"""The most events that are sent before waiting for their delivery. kafka-python sets no limit itself."""
TICK_SECONDS = 0.02

log = logging.getLogger(__name__)


def serve(task: Task) -> None:
    events = replayed(task.simulation.data, task)[0].events
    host = start_host("producer", task, DEFAULT_PORT)

    def replay() -> None:
        try:
            _replay(host, events, _already_sent(host.topics.events))
        except AuthorizationError as error:
            raise TaskError(f"{host.topics.events}: Kafka refused: {type(error).__name__}") from None
        except (KafkaError, OSError) as error:
            raise UnavailableError(f"Kafka ({type(error).__name__})") from None

    retry(replay, host.health, "replay")
    log.info("all %d events are on %s", len(events), host.topics.events)


def _already_sent(topic: str) -> list[int]:
    """The length of each partition."""
    with closing(new_client(KafkaConsumer)) as consumer:
        partitions = [
            TopicPartition(topic, number) for number in sorted(consumer.partitions_for_topic(topic))
        ]
        ends = consumer.end_offsets(partitions)
    if not partitions:
        raise KafkaError(f"{topic} has no partitions yet")
    return [ends[partition] for partition in partitions]


def _replay(host: Host, events: Batch, sent: list[int]) -> None:
    """Send the events that the topic lacks.

    Row n goes to partition n modulo the number of partitions, so the lengths in `sent` tell where to resume.
    """
    settings, width = host.task.simulation, len(sent)
    first = min(sent) * width
    turns = itertools.count(first) if settings.repeat else range(first, len(events))
    due = (turn for turn in turns if turn // width >= sent[turn % width])
    producer = new_producer()
    timeout = 3 * request_seconds()
    try:
        started, count = time.monotonic(), 0
        while True:
            earned = int((time.monotonic() - started) * settings.rate) + 1 - count
            chunk = list(itertools.islice(due, min(earned, MAX_IN_FLIGHT)))
            if earned and not chunk:
                return
            deliveries = [
                producer.send(
                    host.topics.events,
                    key=events.ids[turn % len(events)].encode(),
                    value=msgspec.json.encode(events.records[turn % len(events)]),
                    partition=turn % width,
                )
                for turn in chunk
            ]
            # flush() does not raise when a send fails.
            for delivery in deliveries:
                delivery.get(timeout=timeout)
            count += len(chunk)
            host.health.moving("replay")
            if earned < MAX_IN_FLIGHT:
                time.sleep(max(TICK_SECONDS, min(1.0, started + count / settings.rate - time.monotonic())))
    finally:
        producer.close(timeout=1)
