"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from labelsieve.errors import StoreError
from labelsieve.status import stored_task
from labelsieve.stores.base import Store
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

state_option = click.option("--state", type=FOLDER, help="The folder of an embedded run.")
task_option = click.option(
    "--task", "task_file", type=FILE, help="The task file. Without --state, the task's state is in Redis."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


@contextmanager
def opened(state: Path | None, task_file: Path | None) -> Iterator[tuple[Task, Store]]:
    """A task and its existing store."""
    store: Store
    if state is not None:
        store = SqliteStore(state, create=False)
    elif task_file is not None:
        from labelsieve.streaming.environment import open_store

        store = open_store(named := Task.load(task_file))
        store.check()
        if store.get("task") is None:
            raise StoreError(f"Redis holds no task {named.name!r}; check its `name` and LABELSIEVE_REDIS")
    else:
        raise click.UsageError("give --state DIR for an embedded run, or --task FILE for a task in Redis")
    with closing(store):
        task = stored_task(store)
        if task_file is not None:
            owner, task = task.name, Task.load(task_file)
            if owner != task.name:
                raise click.UsageError(
                    f"{state} holds the task {owner!r}, so the task file needs that `name`"
                )
        yield task, store
