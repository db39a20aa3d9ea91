"""How long a learner takes to restore a lost Redis from the ledger's topic."""

import time

from confluent_kafka import Producer

from benchmarks.streaming.bench import cpu_seconds
from labelsieve.kafka.changelog import Changelog

ENTRIES = 100_000


def restoring(bench):
    releases = {"This release": bench} | (
        {"The earlier one": bench.running(bench.earlier)} if bench.earlier else {}
    )
    for _ in range(bench.rounds):
        for name, release in releases.items():
            restored, recording = _cpu_seconds(release)
            print(f"{name}: restored after {restored:.1f} s of CPU, taking answers after {recording:.1f} s")


def _cpu_seconds(bench):
    """The time of the learner and of Redis, until Redis has the whole ledger and until the take-over ends."""
    entries = bench.scaled(ENTRIES)
    task, path = bench.taught_task(bench.new_topic(), entries // 2)
    producer, store = Producer(bench.servers), bench.store(task)

    def write(messages):
        for key, value, headers in messages:
            producer.produce(f"{task.name}.ledger", value, key, headers=headers)
        producer.flush()

    Changelog(store, write).follow(entries)
    bench.redis.flushall()
    learner = bench.service("learner", path)

    def cpu_when(happened):
        while not happened():
            assert learner.running, learner.log_text()
            time.sleep(0.02)
        return cpu_seconds([learner, bench.redis_server])

    try:
        learner.start(wait=False)
        start = cpu_when(lambda: "rebuilding the model" in learner.log_text())
        restored = cpu_when(lambda: store.length() >= entries) - start
        return restored, cpu_when(lambda: "took over as trainer" in learner.log_text()) - start
    finally:
        learner.kill()
