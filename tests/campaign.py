"""A seeded campaign of faults on real servers, checked as it goes: python -m tests.campaign"""

import random
import sys
import tempfile
import time
from pathlib import Path

import click

from deploy.stack import Kafka, Redis
from tests.support.checker import settled_violations
from tests.support.faults import Faults
from tests.support.rig import Rig

FAULTS_FOR_EACH_TASK = 10
"""Then the checker runs and a new task starts, so that its topics stay quick to read."""


def schedule(names, count, seed):
    """Every fault once, then every fault again, each time in a new order."""
    rng, chosen = random.Random(seed), []
    while len(chosen) < count:
        chosen += rng.sample(names, len(names))
    return chosen[:count]


@click.command(context_settings={"show_default": True})
@click.option("--faults", "count", default=100)
@click.option("--seed", default=0)
@click.option("--outage", default=30, help="Seconds for which a server stays away.")
@click.option("--only", multiple=True, help="Inflict only this fault.")
def main(count, seed, outage, only):
    folder = Path(tempfile.mkdtemp(prefix="labelsieve-campaign-"))
    print(f"Logs are in {folder}", flush=True)
    names = schedule(list(only or Faults(None, outage=0).all()), count, seed)
    with Kafka(folder) as kafka, Redis(folder) as redis:
        for first in range(0, count, FAULTS_FOR_EACH_TASK):
            with Rig(folder / f"from-{first + 1}", kafka, redis) as rig:
                rig.start()
                faults = Faults(rig, outage=outage, seed=seed + first).all()
                for number, name in enumerate(names[first : first + FAULTS_FOR_EACH_TASK], first + 1):
                    started = time.monotonic()
                    faults[name]()
                    rig.wait_for_progress()
                    print(
                        f"{number:4} {name}: working again after {time.monotonic() - started:.0f} s",
                        flush=True,
                    )
                if found := settled_violations(rig):
                    sys.exit(f"Broken promises: {found}")
                totals = rig.status().totals
                answers = totals.labeller_answers + totals.expert_answers
                print(
                    f"     checked: {totals.events:,} events and {answers:,} answers, none lost", flush=True
                )
    print(f"{count} faults, nothing lost.")


if __name__ == "__main__":
    main()
