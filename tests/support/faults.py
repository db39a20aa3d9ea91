"""Faults to inflict on a running Rig. Each lifts what it did, and none helps the recovery."""

import random
import shutil
import subprocess
import time
from contextlib import closing
from functools import partial

from kafka import KafkaConsumer, TopicPartition
from kafka.structs import OffsetAndMetadata

from labelsieve.stores.redis_client import connect
from tests.support.endpoint import error
from tests.support.sabotage import KILL_POINTS
from tests.support.topics import read_topic, write_topic
from tests.support.waiting import until

MALFORMED = (
    b"",
    b"{",
    b"\xff\xfe",
    b"[1, 2]",
    b'"text"',
    b"[" * 5000,
    b"\x00\x00\x00\x00\x07x",
    b'{"type": 3, "x": [[]]}',
)


class Faults:
    def __init__(self, rig, *, outage, seed=0):
        """`outage` is how many seconds a server stays away."""
        self.rig = rig
        self.outage = outage
        self.random = random.Random(seed)

    def all(self):
        """A subclass sets to None those that its servers cannot have."""
        names = (
            name for name in dir(type(self)) if not name.startswith("_") and name not in ("all", "kill_at")
        )
        named = {name: fault for name in names if (fault := getattr(self, name))}
        return named | {f"kill_at {p}": partial(self.kill_at, p) for p in KILL_POINTS}

    def kill_at(self, point):
        """The next service to pass this point of its commit order kills itself."""
        order = self.rig.task_file.with_name(point)
        order.touch()
        # While a model is pinned, only a new trainer is sure to publish.
        if point == "taking-over" or (
            point == "model-published" and until(self.rig.status, "Redis").report.pinned
        ):
            (trainer := self.rig.trainer()).stop()
            trainer.start(wait=False)
        until(lambda: any(service.exit_code == -9 for service in self.rig.services), f"a death at {point}")
        assert not order.exists()
        self.rig.start(wait=False)

    def kill_any_service(self):
        victim = self.random.choice(self.rig.services)
        victim.kill()
        victim.start(wait=False)

    def kill_producer(self):
        self.rig.producer.kill()
        self.rig.producer.start(wait=False)

    def pause_trainer_until_replaced(self):
        paused = self.rig.trainer()
        paused.pause()
        until(lambda: self.rig.trainer() is not paused, "the other replica to take over")
        paused.resume()

    def replica_joins_and_leaves(self):
        third = self.rig.service("learner", "learner-3")
        try:
            third.start()
        finally:
            third.stop()
        assert third.exit_code == 0, third.log_text()

    def stop_everything_cleanly(self):
        for service in self.rig.services:
            service.stop()
            assert service.exit_code == 0, service.log_text()
        self.rig.start(wait=False)

    def restart_kafka(self):
        self.random.choice([self.rig.kafka.stop, self.rig.kafka.kill])()
        self._wait_out("Kafka")
        self.rig.kafka.start()

    def kill_redis(self):
        self.rig.redis.kill()
        self._wait_out("Redis")
        self.rig.redis.start()

    def start_without_kafka(self):
        self._start_without(self.rig.kafka, "Kafka")

    def start_without_redis(self):
        self._start_without(self.rig.redis, "Redis")

    def fill_redis(self):
        with connect(self.rig.redis.url, None) as client:
            client.config_set("maxmemory", 1)
            self._wait_out("maxmemory")
            client.config_set("maxmemory", 0)

    def empty_redis(self):
        self.rig.redis.wipe()

    def restore_old_backup(self):
        """By the steps in docs/guides/back-up-and-upgrade.md."""
        server, backup = self.rig.redis, self.rig.folder / "backup.rdb"
        length = self.rig.store.length()
        subprocess.run(["redis-cli", "-u", server.url, "--rdb", backup], check=True, capture_output=True)
        self.rig.wait_for_progress()
        server.stop()
        shutil.rmtree(server.data_folder / "appendonlydir")
        shutil.copy(backup, server.data_folder / "appendonly.aof")
        server.start()
        assert self.rig.store.length() >= length

    def labellers_stay_away(self):
        """For many times the questions' expiry, until the trainer gives up asking."""
        for simulator in self.rig.simulators:
            simulator.stop()
        until(lambda: self.rig.status().report.budgets["labeller"].silent, "the labeller role to fall silent")
        self.rig.start(wait=False)

    def language_model_stays_away(self):
        """For longer than a prediction may wait."""
        self.rig.llm_labellers[0].kill()
        time.sleep(4 + self.outage)
        self.rig.start(wait=False)

    def endpoint_fails(self):
        endpoint = self.rig.endpoint
        endpoint.script += [error(429, Retry_After="1"), error(500), error(400), (200, b"{", {})]
        until(lambda: not endpoint.script, "the failures to be used")

    def deliver_every_answer_twice(self):
        bootstrap, topic = self.rig.kafka.bootstrap, self.rig.topic("answers")
        write_topic(bootstrap, topic, dict.fromkeys(record.value for record in read_topic(bootstrap, topic)))

    def replay_events(self):
        for learner in self.rig.learners:
            learner.stop()
        topic, group = self.rig.topic("events"), self.rig.topic("scorer")
        with closing(KafkaConsumer(bootstrap_servers=self.rig.kafka.bootstrap, group_id=group)) as consumer:
            partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.commit(dict.fromkeys(partitions, OffsetAndMetadata(0, "", -1)))
        self.rig.start(wait=False)

    def spoil_model(self):
        """While the labellers are away, so that no new answer replaces it anyway."""
        for simulator in self.rig.simulators:
            simulator.stop()
        scorer = next(learner for learner in self.rig.learners if learner is not self.rig.trainer())
        scorer.stop()
        with connect(self.rig.redis.url, None) as client:
            client.hset(f"labelsieve:{{{self.rig.task.name}}}:named", "model", b"not a model")
        scorer.start()
        self.rig.start(wait=False)

    def send_malformed_records(self, count=1000):
        for topic in ("events", "answers", "questions", "reviews"):
            write_topic(
                self.rig.kafka.bootstrap, self.rig.topic(topic), self.random.choices(MALFORMED, k=count)
            )

    def _start_without(self, server, name):
        for service in self.rig.services:
            service.stop()
        server.stop()
        self.rig.start(wait=False)
        self._wait_out(name)
        server.start()

    def _wait_out(self, cause):
        """Every learner must stay up, be unhealthy, and say why."""
        ends = time.monotonic() + self.outage
        for learner in self.rig.learners:
            until(lambda learner=learner: cause in learner.problems(), f"{learner.name} to name {cause}")
        time.sleep(max(0, ends - time.monotonic()))
        assert all(service.running for service in self.rig.services)
