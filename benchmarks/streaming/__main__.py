import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import mean

import click

from benchmarks.streaming.bench import Bench, Peer, resident_megabytes, wait_until_idle
from benchmarks.streaming.events import Stream
from benchmarks.streaming.latency import latency
from benchmarks.streaming.recovery import recovery
from benchmarks.streaming.restoring import restoring
from deploy.stack import Kafka, Redis
from labelsieve import Task
from labelsieve.reporting.status import read_status

ANSWERS = 1000
EVENTS = 600_000
TEXTS, FIRST_TEXTS = 2_000_000, 300_000
MILLION = 1_000_000
REPLICAS = (1, 2, 4)
# Enough events for each peer to run for several seconds.
PEERS = [("copy", "none", 2 * EVENTS), ("quix", "softmax", 60_000)]
TEXT_PEERS = [("quix", "bayes", 12_000), ("quix", "bayes-batches", 100_000)]
SLOW_PEERS = [("faust", "k-NN", 8000), ("quix", "k-NN", 8000), ("faust", "softmax", 25_000)]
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
    events = bench.scaled(events)
    task, path = bench.taught_task(bench.new_topic(), ANSWERS)
    learners = [bench.service("learner", path, number) for number in range(replicas)]
    with ExitStack() as running:
        for learner in learners:
            running.enter_context(learner)
        wait_until_idle(learners)
        bench.fill(task.input.topic, events, rows)
        tick = on_tick and (lambda done: on_tick(done, learners[0]))
        return bench.events_per_cpu_second(learners, f"{task.name}.predictions", events, tick)


def peer(bench, source, pipeline, classifier, events):
    target = bench.new_topic()
    process = Peer(bench.folder, pipeline, [pipeline, classifier, bench.bootstrap, source, target], {})
    try:
        return bench.events_per_cpu_second([process.start(wait=False)], target, bench.scaled(events))
    finally:
        process.kill()


def peers(bench, kinds):
    """They share a backlog, which none of them finishes."""
    source = bench.fill(bench.new_topic(), bench.scaled(1.5 * max(events for _, _, events in kinds)))
    return {f"{each[0]}, classifier {each[1]}": partial(peer, bench, source, *each) for each in kinds}


def compare(bench, contenders):
    """They take turns, as a shared machine's speed wanders."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(bench.rounds)]
    speeds = list(zip(*rounds, strict=True))
    for name, own in zip(contenders, speeds, strict=True):
        ratios = [first / other for first, other in zip(speeds[0], own, strict=True)]
        print(
            f"{name}: {mean(own):,.0f} events per CPU-second ({min(own):,.0f} to {max(own):,.0f}); "
            f"the first is {mean(ratios):.2f}x that ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def throughput(bench):
    compare(bench, {"labelsieve": partial(ours, bench, EVENTS), **peers(bench, PEERS)})


def texts(bench):
    bench = bench.of(Stream("texts"))
    # The shorter backlog is mostly over before the trainer has distilled a student from it.
    own = {f"labelsieve, {count:,} texts": partial(ours, bench, count) for count in (TEXTS, FIRST_TEXTS)}
    compare(bench, own | peers(bench, TEXT_PEERS))


def formats(bench):
    for kind, forms in (("table", ("flat", "nested", "Avro")), ("numbers", ("flat", "Avro"))):
        compare(bench, {f"{kind}, {f}": partial(ours, bench.of(Stream(kind, f)), EVENTS / 2) for f in forms})


def others(bench):
    packed = {"labelsieve, 100 events in a record": partial(ours, bench, EVENTS, rows=100)}
    compare(bench, {"labelsieve": partial(ours, bench, EVENTS), **packed, **peers(bench, SLOW_PEERS)})


def memory(bench):
    millions = set()

    def note(done, learner):
        # A little early, since the last tick comes before the last event.
        if (million := int(done / MILLION + 0.05)) not in millions:
            millions.add(million)
            redis = bench.redis.info()
            print(
                f"{million}M events: learner {resident_megabytes(learner):.0f} MB, "
                f"Redis {redis['used_memory'] / 1e6:.1f} MB, {redis['total_reads_processed']:,} round trips"
            )

    ours(bench, 10 * MILLION, rows=100, on_tick=note)


def replicas(bench):
    compare(bench, {f"{count} replicas": partial(ours, bench, EVENTS, replicas=count) for count in REPLICAS})
    for count in REPLICAS:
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


PARTS = {
    part.__name__: part
    for part in (throughput, texts, formats, others, latency, memory, replicas, recovery, restoring)
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--scale", type=click.FloatRange(0.1), default=1.0, help="Multiplies the backlogs' sizes.")
@click.option("--rounds", type=click.IntRange(1), default=3, help="Of each comparison.")
@click.option("--earlier", type=click.Path(exists=True), help="A folder with a release to restore with too.")
def main(parts, scale, rounds, earlier):
    """Run these parts, or all of them, on one broker."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Kafka(folder, fast=True) as kafka, Redis(folder) as redis:
            bench = Bench(folder, kafka, redis, scale, rounds, earlier)
            for part in parts or PARTS:
                PARTS[part](bench)


if __name__ == "__main__":
    main()
