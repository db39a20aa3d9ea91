"""`labelsieve serve`."""

from importlib import import_module
from pathlib import Path

import click

from labelsieve.core.messages import ROLES
from labelsieve.task import Task

from .options import FILE, load_task

SERVICES = ("learner", "desk", "producer", "llm-labeller", "label-studio")
SIMULATORS = {f"{role}-sim": role for role in ROLES}
CHECKING_LEARNER = ("learner", "desk", "topics")
"""The other services hold no model, so they start without importing the learner to check its options."""
KEY_FILES = ("desk.env", "llm.env", "label-studio.env")


@click.command()
@click.argument("service", type=click.Choice([*SERVICES, *SIMULATORS, "topics"]))
@click.option(
    "--task", "task_file", type=FILE, required=True, envvar="LABELSIEVE_TASK", help="The task file."
)
@click.option("--refuse-keys", is_flag=True, help="Stop if a file of keys lies beside the task file.")
def serve(service: str, task_file: Path, refuse_keys: bool) -> None:
    """Run one service, on Kafka and Redis. `topics` only creates the task's topics.

    LABELSIEVE_KAFKA and LABELSIEVE_REDIS say where they are; the docs list the other settings.
    """
    for name in KEY_FILES if refuse_keys else ():
        if (task_file.parent / name).exists():
            raise click.ClickException(
                f"{name} is in the task's folder, where every container could read it. "
                "Move it beside the compose file, or to another folder that KEYS_FOLDER names"
            )
    task = load_task(task_file) if service in CHECKING_LEARNER else Task.load(task_file)
    if service in SERVICES:
        import_module(f"..{service.replace('-', '_')}", __package__).serve(task)
    elif service in SIMULATORS:
        import_module("..simulator", __package__).serve(task, SIMULATORS[service])
    else:
        from labelsieve.kafka.host import Host
        from labelsieve.kafka.topics import ensure_topics

        ensure_topics(task, Host.of(service, task).health)
