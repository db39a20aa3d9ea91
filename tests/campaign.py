"""A seeded campaign of faults on real servers, checked as it goes: python -m tests.campaign"""

import json
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import click
from kafka import KafkaAdminClient

from tests.support import tiny_models
from tests.support.amending import amendments
from tests.support.checker import settled_violations
from tests.support.deployments import NetworkFaults, ReplicatedFaults, replicated, single
from tests.support.stream_faults import STREAM_FAULTS
from tests.support.streams import STREAMS
from tests.support.topics import read_values
from tests.support.waiting import until

DEPLOYMENTS = {"replicated": (replicated, ReplicatedFaults), "single": (single, NetworkFaults)}
FAULTS_FOR_EACH_CHANGE = 2
CLIENTS = {"LABELSIEVE_KAFKA_OPTIONS": "fetch.max.wait.ms=1000,session.timeout.ms=3000"}
"""Empty fetches would be most of the work, and waiting for a dead member's session most of the time."""
CERTIFYING = {"expert_share": 0.15, "reviews": 60, "events": 2000}
"""Audits come often enough to certify the low precision below early in a task's life."""
CASCADES = {
    "capped": {"routing": "precision = 0.6"},
    "agreeing": {"routing": "precision = 0.6\nagreement = 0.7", "call_pace": "30/3s"},
}
"""One always wants more calls than its rate allows. The other soon proves its agreement, and calls less."""
COUNTS = ("events", "answers", "calls", "sure", "uncalled", "tunings", "faults_while_certified")


class Block(NamedTuple):
    """One task's life."""

    name: str
    stream: str
    cascade: str
    faults: list[str]


def schedule(names, count, seed):
    """Every fault once, then every fault again, each time in a new order."""
    rng, chosen = random.Random(seed), []
    while len(chosen) < count:
        chosen += rng.sample(names, len(names))
    return chosen[:count]


def plan(kind, count, seed, only, size, streams):
    """The faults that only a replicated deployment can have come twice as often.

    Each task also gets the faults that only its kind of stream can have.
    """
    names = [name for name in DEPLOYMENTS[kind][1](None, outage=0).all() if name in only or not only]
    names += [name for name in names if name in vars(ReplicatedFaults) and kind == "replicated"]
    faults, blocks = iter(schedule(names, count, f"{kind} {seed}")), []
    for number, first in enumerate(range(0, count, size)):
        # The deployments start at different places, so that a short campaign has every kind of task.
        turn, length = number + 2 * list(DEPLOYMENTS).index(kind), min(size, count - first)
        stream, cascade = streams[turn % len(streams)], list(CASCADES)[sum(divmod(turn, len(streams))) % 2]
        own = [] if only else list(STREAM_FAULTS.get(stream, ()))[:length]
        chosen = random.Random(f"{seed} {turn}").sample([*own, *islice(faults, length - len(own))], length)
        blocks.append(Block(f"{kind}-{number + 1}", stream, cascade, chosen))
    return blocks


def inflict(block, deployment, folder, outage):
    """Run one task through its faults, and return what it did and the promises that it broke."""
    options, certified = CERTIFYING | CASCADES[block.cascade], 0
    with deployment.rig(folder, env=CLIENTS, stream=block.stream, cascade=True, **options) as rig:
        rig.start()
        faults = deployment.faults(rig, outage=outage, seed=str(block)).all()
        changes = amendments(rig, random.Random(str(block)))
        for name, fault in STREAM_FAULTS.get(block.stream, {}).items():
            faults[name] = partial(fault, rig)
        due = schedule(list(changes), len(block.faults), str(block))[
            : len(block.faults) // FAULTS_FOR_EACH_CHANGE
        ]
        for number, name in enumerate(block.faults):
            # Just before a fault, which may then lose what the trainer has confirmed.
            if number % FAULTS_FOR_EACH_CHANGE == 1 and due:
                print(f"{block.name}: first {due[0]}", flush=True)
                changes[due.pop(0)]()
            started, report = time.monotonic(), until(rig.status, "Redis").report
            certified += bool(report and report.routing and report.routing.certified)
            faults[name]()
            rig.wait_for_progress()
            print(f"{block.name}: {name}: working again after {time.monotonic() - started:.0f} s", flush=True)
        broken, totals = settled_violations(rig), rig.status().totals
        predictions = read_values(rig.kafka.bootstrap, rig.topic("predictions"))
    with closing(KafkaAdminClient(bootstrap_servers=deployment.kafka.bootstrap.split(","))) as admin:
        if not broken:
            admin.delete_topics([name for name in admin.list_topics() if name.startswith(rig.task.name)])
    return {
        "broken": broken,
        "events": totals.events,
        "answers": totals.labeller_answers + totals.expert_answers,
        "calls": len(rig.paid),
        "sure": sum(p["sure"] for p in predictions),
        "uncalled": sum(p["source"] == "model" and not p.get("missed_call") for p in predictions),
        "tunings": len(tiny_models.jobs(folder)),
        "faults_while_certified": certified,
    }


def result_of(block, folder):
    """None unless this very block has run."""
    path = folder / f"{block.name}.json"
    found = json.loads(path.read_text()) if path.exists() else {}
    return found if tuple(map(found.get, block._fields)) == block else None


def run_blocks(folder, outage, kind, program, blocks):
    """On servers that last until a block fails, which may leave them in any state."""
    deployment = None
    with ExitStack() as servers:
        for block in blocks:
            if (earlier := result_of(block, folder)) and not earlier["broken"]:
                continue
            own = Path(tempfile.mkdtemp(prefix=f"{block.name}-", dir=folder))
            try:
                deployment = deployment or servers.enter_context(
                    DEPLOYMENTS[kind][0](own / "servers", program)
                )
                result = inflict(block, deployment, own, outage)
            except Exception:
                result = {"broken": {"the task did not recover": traceback.format_exc()[-3000:]}}
            if result["broken"]:
                servers.close()
                deployment = None
            print(f"{block.name}: checked: {result}", flush=True)
            (folder / f"{block.name}.json").write_text(json.dumps(block._asdict() | result))


@click.command(context_settings={"show_default": True})
@click.option("--faults", "count", default=300, help="Shared between the deployments.")
@click.option("--seed", default=0)
@click.option("--outage", default=12, help="Seconds for which a server stays away. A request may take 10.")
@click.option("--only", multiple=True, help="Inflict only this fault.")
@click.option("--deployment", "kinds", type=click.Choice(DEPLOYMENTS), multiple=True, default=[*DEPLOYMENTS])
@click.option("--stream", "streams", type=click.Choice(STREAMS), multiple=True, default=[*STREAMS])
@click.option("--faults-per-task", "size", default=15, help="Then the checker runs, and a new task starts.")
@click.option("--store", default="redis-server", help="The single deployment's, such as valkey-server.")
@click.option("--jobs", default=1, help="Tasks at a time for each deployment. Most of a fault is waiting.")
@click.option(
    "--folder", type=Path, help="For logs and results. The blocks that passed there are not run again."
)
def main(count, seed, outage, only, kinds, streams, size, store, jobs, folder):
    folder = (folder or Path(tempfile.mkdtemp(prefix="labelsieve-campaign-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Logs are in {folder}", flush=True)
    known = {kind: DEPLOYMENTS[kind][1](None, outage=0).all() for kind in kinds}
    if unknown := set(only).difference(*known.values()):
        raise click.BadParameter(f"no such fault: {', '.join(unknown)}")
    kinds = [kind for kind in kinds if not only or known[kind].keys() & only]
    plans = {
        kind: plan(kind, len(range(n, count, len(kinds))), seed, only, size, streams)
        for n, kind in enumerate(kinds)
    }
    lanes = [
        (kind, store if kind == "single" else "redis-server", blocks[job::jobs])
        for kind, blocks in plans.items()
        for job in range(jobs)
    ]
    with ProcessPoolExecutor(len(lanes)) as pool:
        list(pool.map(partial(run_blocks, folder, outage), *zip(*lanes, strict=True)))
    results = [result_of(block, folder) for blocks in plans.values() for block in blocks]
    if failed := [result["name"] for result in results if result["broken"]]:
        sys.exit(f"A promise was broken in {', '.join(failed)}. To run those again: --folder {folder}")
    counts = (f"{sum(result[name] for result in results):,} {name.replace('_', ' ')}" for name in COUNTS)
    print(f"Nothing was lost in {count} faults: {', '.join(counts)}.")


if __name__ == "__main__":
    main()
