"""`labelsieve serve`."""

from importlib import import_module
from pathlib import Path

import click

from labelsieve.task import Task

from .options import FILE

SERVICES = ("learner", "desk", "producer", "labeller-sim", "expert-sim")


@click.command()
@click.argument("service", type=click.Choice([*SERVICES, "topics"]))
@click.option(
    "--task", "task_file", type=FILE, required=True, envvar="LABELSIEVE_TASK", help="The task file."
)
def serve(service: str, task_file: Path) -> None:
    """Run one service, on Kafka and Redis. `topics` only creates the task's topics.

    LABELSIEVE_KAFKA and LABELSIEVE_REDIS say where they are; docs/services.md has the other settings.
    """
    task = Task.load(task_file)
    if service in SERVICES:
        import_module(f"..{service.replace('-', '_')}", __package__).serve(task)
        return
    from labelsieve.streaming.host import Host
    from labelsieve.streaming.topics import ensure_topics

    ensure_topics(task, Host.of(service, task).health)
