import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.streaming.bench import Bench, Peer, resident_megabytes
from benchmarks.streaming.latency import latency
from benchmarks.streaming.recovery import recovery
from deploy.stack import Kafka, Redis
from labelsieve import Task
from labelsieve.status import read_status

ANSWERS = 1000
EVENTS = 600_000
MILLION = 1_000_000
# Enough events for each peer to run for several seconds.
PEERS = [
    ("copy", "none", EVENTS),
    ("faust", "k-NN", 8000),
    ("quix", "k-NN", 8000),
    ("faust", "softmax", 25_000),
    ("quix", "softmax", 25_000),
]
OPTDIGITS_TASK = """
name = "replicas-{count}"
examples = "optdigits"
held_out = "optdigits"
budget.labeller = {{ total = 364, share = 0.1 }}
budget.expert = {{ total = 20, share = 0.0055 }}
audit.share = 0
simulation = {{ data = "optdigits", shuffle = true, rate = 100, delay = 0.2 }}
"""


def ours(bench, events, *, rows=1, replicas=1, on_tick=None):
    """Events per CPU-second of the learner's processes, the trainer included."""
    task, path = bench.taught_task(bench.new_topic(), ANSWERS)
    learners = [bench.service("learner", path, number) for number in range(replicas)]
    with ExitStack() as running:
        for learner in learners:
            running.enter_context(learner)
        bench.fill(task.input.topic, events, rows)
        commands = bench.redis.info("stats")["total_reads_processed"]
        tick = on_tick and (lambda done: on_tick(done, learners[0]))
        speed = bench.events_per_cpu_second(learners, f"{task.name}.predictions", events, tick)
        return speed, events / (bench.redis.info("stats")["total_reads_processed"] - commands)


def throughput(bench):
    single, per_trip = ours(bench, EVENTS)
    print(f"labelsieve: {single:,.0f} events per CPU-second; {per_trip:,.0f} for each Redis round trip")
    packed, _ = ours(bench, 2 * EVENTS, rows=100)
    print(f"labelsieve, 100 events in a record: {packed:,.0f}, which is {packed / single:.2f} times as many")
    source = bench.fill(bench.new_topic(), 2 * EVENTS)
    for pipeline, classifier, events in PEERS:
        target = bench.new_topic()
        peer = Peer(bench.folder, pipeline, [pipeline, classifier, bench.bootstrap, source, target], {})
        try:
            speed = bench.events_per_cpu_second([peer.start(wait=False)], target, events)
        finally:
            peer.kill()
        print(f"{pipeline}, classifier {classifier}: {speed:,.0f}; ours is {single / speed:.2f} times that")


def memory(bench):
    millions = set()

    def note(done, learner):
        # A little early, since the last tick comes before the last event.
        if (million := int(done / MILLION + 0.05)) not in millions:
            millions.add(million)
            stored = bench.redis.info("memory")["used_memory"] / 1e6
            print(f"{million}M events: learner {resident_megabytes(learner):.0f} MB, Redis {stored:.1f} MB")

    ours(bench, 10 * MILLION, rows=100, on_tick=note)


def replicas(bench):
    for count in (1, 2, 4):
        print(
            f"{count} replicas: {1e6 / ours(bench, EVENTS, replicas=count)[0]:.1f} µs of CPU for each event"
        )
    for count in (1, 2, 4):
        path = bench.folder / f"replicas-{count}.toml"
        path.write_text(OPTDIGITS_TASK.format(count=count))
        task = Task.load(path)
        with ExitStack() as running:
            for number, kind in enumerate(["learner"] * count + ["labeller-sim", "expert-sim"]):
                running.enter_context(bench.service(kind, path, number))
            bench.service("producer", path).run()
            time.sleep(10)
            status = read_status(task, bench.store(task))
        asked = f"{status.totals.label_questions} + {status.totals.review_questions} of 364 + 20 labels"
        print(f"{count} replicas on optdigits: {status.report.held_out_accuracy:.2%} with {asked}")


PARTS = {part.__name__: part for part in (throughput, latency, memory, replicas, recovery)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    """Run these parts, or all of them, on one broker."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Kafka(folder, fast=True) as kafka, Redis(folder) as redis:
            bench = Bench(folder, kafka, redis)
            for part in parts or PARTS:
                PARTS[part](bench)


main()
