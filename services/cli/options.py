"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from labelsieve.core.errors import TaskError
from labelsieve.learners import learner_for
from labelsieve.ledger.store import Store, stored_task
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task

FILE = click.Path(dir_okay=False, path_type=Path)
DATA = click.Path(path_type=Path)
"""A file of rows, or a folder of images."""
FOLDER = click.Path(file_okay=False, path_type=Path)

state_option = click.option("--state", type=FOLDER, help="The folder of an embedded run.")
task_option = click.option(
    "--task", "task_file", type=FILE, help="The task file. Without --state, the task's state is in Redis."
)
label_columns_option = click.option(
    "--label",
    "columns",
    metavar="COLUMN",
    multiple=True,
    help="The labels' column. Repeat it for several labellers.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def load_task(path: Path) -> Task:
    """Read a task file, and check its learner's options too."""
    task = Task.load(path)
    try:
        learner_for(task)
    except TaskError as error:
        raise TaskError(f"{path}: {error}") from None
    return task


@contextmanager
def opened(
    state: Path | None, task_file: Path | None, *, any_owner: bool = False, uses_learner: bool = True
) -> Iterator[tuple[Task, Store]]:
    """Open an existing store. Yields it with the task file's task, or else with the stored task.

    Checking a learner's options imports the learner, so a command that uses none can leave that out.
    """
    store: Store
    task = (load_task if uses_learner else Task.load)(task_file) if task_file else None
    if state is not None:
        store = SqliteStore(state, create=False)
    elif task is not None:
        from labelsieve.runtime.settings import existing_store

        store = existing_store(task, any_owner=any_owner)
    else:
        raise click.UsageError("give --state DIR for an embedded run, or --task FILE for a task in Redis")
    with closing(store):
        stored = stored_task(store)
        if task and task.name != stored.name:
            raise click.UsageError(
                f"{state} holds the task {stored.name!r}, so the task file needs that `name`"
            )
        yield task or stored, store
