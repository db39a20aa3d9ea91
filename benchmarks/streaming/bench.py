"""Servers, topics and processes, and how they are measured. It reads /proc, so it needs Linux."""

import copy
import json
import os
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import redis
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.streaming.events import Stream
from deploy.stack import Service
from labelsieve import Answer, Event, Question, Task
from labelsieve.core.messages import Notes, question_id
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.store import PAGE
from labelsieve.stores.redis import RedisStore

PARTITIONS = 4
NOISE = 0.3
IDLE_SHARE, MOST_STARTING_SECONDS = 0.05, 60
TASK = """
name = "{name}"
classes = {classes}
input.topic = "{topic}"
budget.labeller = {labeller}
budget.expert = {{ total = 0 }}
"""


class Peer(Service):
    def _prepare(self):
        return [sys.executable, "-m", "benchmarks.streaming.peers", *self._args]


def serve_schema(schema):
    """Start a stand-in for a Schema Registry that has one schema, and return its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": json.dumps(schema)}).encode())

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def cpu_seconds(processes):
    fields = [
        Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes
    ]
    return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")


def wait_until_idle(processes):
    """For the first fit, which is part of starting up."""
    for _ in range(MOST_STARTING_SECONDS):
        before = cpu_seconds(processes)
        time.sleep(1)
        if cpu_seconds(processes) - before <= IDLE_SHARE * len(processes):
            return


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Bench:
    def __init__(self, folder, kafka, redis_server, scale=1.0, rounds=3, earlier=None):
        self.folder, self.scale, self.rounds, self.earlier = folder, scale, rounds, earlier
        self.kafka, self.redis_server = kafka, redis_server
        self.bootstrap = kafka.bootstrap
        self.servers = {"bootstrap.servers": kafka.bootstrap}
        self.env = {"LABELSIEVE_KAFKA": kafka.bootstrap, "LABELSIEVE_REDIS": redis_server.url}
        self.redis = redis.from_url(redis_server.url)
        self.stream = Stream()
        self._admin = AdminClient(self.servers)
        self._watcher = Consumer({**self.servers, "group.id": "watcher"})

    def of(self, stream):
        """The same servers, with other events."""
        other = copy.copy(self)
        other.stream = stream
        if stream.avro_schema:
            other.env = self.env | {"LABELSIEVE_REGISTRY": serve_schema(stream.avro_schema)}
        return other

    def running(self, folder):
        """The same servers, with services that run the release of labelsieve that is installed there."""
        other = copy.copy(self)
        other.env = self.env | {"PYTHONPATH": str(Path(folder).resolve())}
        return other

    def scaled(self, events):
        """In whole hundreds, which is the most in a record."""
        return max(100, int(round(events * self.scale, -2)))

    def new_topic(self):
        name = f"bench-{uuid.uuid4().hex[:8]}"
        self._admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
        while True:
            # A new topic has no leader for a moment.
            with suppress(KafkaException):
                self.length(name)
                return name
            time.sleep(0.1)

    def fill(self, topic, events, rows=1):
        """In one transaction, so that readers who are already waiting find the whole backlog at once."""
        settings = {"transactional.id": topic, "transaction.timeout.ms": 900_000, "linger.ms": 50}
        producer = Producer({**self.servers, **settings})
        producer.init_transactions()
        producer.begin_transaction()
        for number, first in enumerate(range(0, events, rows)):
            producer.produce(
                topic, self.stream.record(first, rows), b"%d" % first, partition=number % PARTITIONS
            )
            if first % 50_000 == 0:
                producer.flush()
        producer.commit_transaction()
        return topic

    def length(self, topic):
        ends = (
            self._watcher.get_watermark_offsets(TopicPartition(topic, p), timeout=60)
            for p in range(PARTITIONS)
        )
        return sum(end for _, end in ends)

    def taught_task(self, topic, answers, labeller=None):
        """A task whose ledger holds this many noisy answers and, without a budget, can ask no more."""
        name = f"task-{uuid.uuid4().hex[:8]}"
        path = self.folder / f"{name}.toml"
        labeller, classes = labeller or f"{{ total = {answers} }}", json.dumps(self.stream.classes)
        path.write_text(TASK.format(name=name, classes=classes, topic=topic, labeller=labeller))
        task, rng, entries = Task.load(path), np.random.default_rng(0), []
        for number in range(answers):
            event = Event(f"past-{number}", self.stream.data(number))
            asked = Question(
                question_id(event.key, "label", 0), "labeller", "label", event, (), 0, 0, (), Notes(0)
            )
            entries += [asked, Answer(asked.id, "labeller", self.noisy_label(number, rng), "past", 0.0)]
        store = self.store(task)
        store.take_over()
        ledger = Ledger(task, store)
        for start in range(0, len(entries), 2 * PAGE):
            ledger.record(entries[start : start + 2 * PAGE])
        store.put({"sent_through": b"%d" % len(entries)})
        self.service("topics", path).run()
        return task, path

    def noisy_label(self, event_id, rng):
        classes = self.stream.classes
        shift = rng.integers(1, len(classes)) if rng.random() < NOISE else 0
        return classes[(classes.index(self.stream.label(event_id)) + shift) % len(classes)]

    def store(self, task):
        return RedisStore(self.env["LABELSIEVE_REDIS"], task.name)

    def service(self, kind, task_file, number=0):
        return Service(
            self.folder, f"{task_file.stem}-{kind}-{number}", ["serve", kind, "--task", task_file], self.env
        )

    def events_per_cpu_second(self, processes, output, events, on_tick=None):
        """From the first tenth of the events to the last, so that starting up is left out."""
        start = None
        while (done := self.length(output)) < events:
            assert all(process.running for process in processes), processes[0].log_text()
            if start is None and done >= events / 10:
                start = done, cpu_seconds(processes)
            if on_tick:
                on_tick(done)
            time.sleep(0.1)
        return (done - start[0]) / (cpu_seconds(processes) - start[1])
