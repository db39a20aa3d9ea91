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
from pathlib import Path
from typing import NamedTuple

import click
from kafka import KafkaAdminClient

from tests.support.amending import amendments
from tests.support.checker import settled_violations
from tests.support.deployments import NetworkFaults, ReplicatedFaults, replicated, single

DEPLOYMENTS = {"replicated": (replicated, ReplicatedFaults), "single": (single, NetworkFaults)}
FAULTS_FOR_EACH_TASK = 15
"""Then the checker runs and a new task starts, so that its topics stay quick to read."""
FAULTS_FOR_EACH_CHANGE = 2
LONG_POLLS = {"LABELSIEVE_KAFKA_OPTIONS": "fetch.max.wait.ms=500"}
"""On so slow a stream, empty fetches would be most of the work."""


class Block(NamedTuple):
    """One task's life."""

    name: str
    text: bool
    faults: list[str]


def schedule(names, count, seed):
    """Every fault once, then every fault again, each time in a new order."""
    rng, chosen = random.Random(seed), []
    while len(chosen) < count:
        chosen += rng.sample(names, len(names))
    return chosen[:count]


def plan(kind, count, seed, only):
    """The faults that only a replicated deployment can have come twice as often."""
    names = [name for name in DEPLOYMENTS[kind][1](None, outage=0).all() if name in only or not only]
    names += [name for name in names if name in vars(ReplicatedFaults) and kind == "replicated"]
    faults = schedule(names, count, f"{kind} {seed}")
    return [
        Block(f"{kind}-{number}", number % 2 == 0, faults[first : first + FAULTS_FOR_EACH_TASK])
        for number, first in enumerate(range(0, count, FAULTS_FOR_EACH_TASK), 1)
    ]


def inflict(block, deployment, folder, outage):
    """Run one task through its faults, and return what it did and the promises that it broke."""
    with deployment.rig(folder, env=LONG_POLLS, text=block.text, cascade=True) as rig:
        rig.start()
        faults = deployment.faults(rig, outage=outage, seed=str(block)).all()
        changes = amendments(rig, random.Random(str(block)))
        due = schedule(list(changes), len(block.faults), str(block))[
            : len(block.faults) // FAULTS_FOR_EACH_CHANGE
        ]
        for number, name in enumerate(block.faults):
            # Just before a fault, which may then lose what the trainer has confirmed.
            if number % FAULTS_FOR_EACH_CHANGE == 1 and due:
                print(f"{block.name}: first {due[0]}", flush=True)
                changes[due.pop(0)]()
            started = time.monotonic()
            faults[name]()
            rig.wait_for_progress()
            print(f"{block.name}: {name}: working again after {time.monotonic() - started:.0f} s", flush=True)
        broken, totals = settled_violations(rig), rig.status().totals
    with closing(KafkaAdminClient(bootstrap_servers=deployment.kafka.bootstrap.split(","))) as admin:
        if not broken:
            admin.delete_topics([name for name in admin.list_topics() if name.startswith(rig.task.name)])
    return {
        "broken": broken,
        "events": totals.events,
        "answers": totals.labeller_answers + totals.expert_answers,
    }


def result_of(block, folder):
    """None unless this very block has run."""
    path = folder / f"{block.name}.json"
    found = json.loads(path.read_text()) if path.exists() else {}
    return found if (found.get("faults"), found.get("text")) == (block.faults, block.text) else None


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
@click.option("--store", default="redis-server", help="The single deployment's, such as valkey-server.")
@click.option("--jobs", default=1, help="Tasks at a time for each deployment. Most of a fault is waiting.")
@click.option(
    "--folder", type=Path, help="For logs and results. The blocks that passed there are not run again."
)
def main(count, seed, outage, only, kinds, store, jobs, folder):
    folder = (folder or Path(tempfile.mkdtemp(prefix="labelsieve-campaign-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Logs are in {folder}", flush=True)
    known = {kind: DEPLOYMENTS[kind][1](None, outage=0).all() for kind in kinds}
    if unknown := set(only).difference(*known.values()):
        raise click.BadParameter(f"no such fault: {', '.join(unknown)}")
    kinds = [kind for kind in kinds if not only or known[kind].keys() & only]
    plans = {kind: plan(kind, len(range(n, count, len(kinds))), seed, only) for n, kind in enumerate(kinds)}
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
    events, answers = (sum(result[name] for result in results) for name in ("events", "answers"))
    print(f"{count} faults, {events:,} events and {answers:,} answers: nothing lost.")


if __name__ == "__main__":
    main()
