"""`labelsieve run`."""

import re
from contextlib import closing
from pathlib import Path

import click
import msgspec
from msgspec import structs

from labelsieve.ledger.store import stored_task
from labelsieve.ledger.task_classes import known_classes
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Budgets, Input, Task

from .options import DATA, FILE, FOLDER, load_task
from .schema import for_later_file, read_table, schema_options

_COUNT = click.IntRange(min=0)
_NAME_CHARS = 100


@click.command()
@click.argument("file", type=DATA)
@click.option("--state", type=FOLDER, required=True, help="Keeps the answers, the model and the accounts.")
@click.option("--task", "task_file", type=FILE, show_default="the state's own task", help="The task file.")
@click.option("--classes", metavar="A,B,C", help="The classes, in place of the task's.")
@click.option("--labels", type=_COUNT, help="The most questions for labellers, over all runs.")
@click.option("--expert-labels", type=_COUNT, help="The most questions for experts, over all runs.")
@schema_options
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
def run(
    file: Path,
    state: Path,
    task_file: Path | None,
    classes: str | None,
    labels: int | None,
    expert_labels: int | None,
    host: str,
    port: int,
) -> None:
    """Run the loop on FILE, with people answering at the desk. Run it again to go on where it stopped."""
    from ..desk.embedded import serve_embedded
    from ..desk.file_source import ROWS_PER_QUESTION

    task = load_task(task_file) if task_file else stored_or_new_task(state, file)
    if classes is not None:
        names = [name for name in classes.split(",") if name.strip()]
        task = Task.from_dict({**msgspec.to_builtins(task), "classes": names})
    if not task.classes and not task.examples:
        raise click.UsageError("the task has no classes; give --classes a,b,c, or list them in a --task file")
    spec, indexed = read_table(file, task.input)
    task, rows = structs.replace(task, input=spec), len(indexed)
    del indexed

    labeller, expert = task.budget.labeller, task.budget.expert
    if labels is not None:
        labeller = structs.replace(labeller, total=labels)
    if expert_labels is not None:
        # Spread over the labellers' work, or the expert would spend it all on the first few answers.
        span = min(rows, labeller.total * ROWS_PER_QUESTION) if labeller.total else rows
        expert = structs.replace(expert, total=expert_labels, share=min(1.0, expert_labels / span))
    task = structs.replace(task, budget=Budgets(labeller=labeller, expert=expert))
    serve_embedded(task, file, rows, state, (host, port))


def stored_or_new_task(state: Path, file: Path) -> Task:
    with closing(SqliteStore(state)) as store:
        if store.get("task"):
            task = stored_task(store)
            if not task.classes and not task.examples:
                # An import gave it its classes.
                task = structs.replace(task, classes=known_classes(task, store.counters()).names)
            return structs.replace(task, input=for_later_file(task.input))
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", file.name.partition(".")[0]).strip("-_")
    return Task(name=name[:_NAME_CHARS] or "task", input=Input(infer=True))
