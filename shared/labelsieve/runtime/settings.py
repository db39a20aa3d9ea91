"""The services' settings, which come from LABELSIEVE_* environment variables."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from labelsieve.core.errors import StoreError, TaskError
from labelsieve.reporting.ownership import check_owner
from labelsieve.task import Task

if TYPE_CHECKING:
    from labelsieve.stores.redis import RedisStore

PREFIX = "LABELSIEVE_"


def setting(name: str) -> str | None:
    """The variable LABELSIEVE_`name`, or the content of the file that LABELSIEVE_`name`_FILE names."""
    if path := os.environ.get(f"{PREFIX}{name}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except OSError as error:
            raise TaskError(f"{PREFIX}{name}_FILE: {path}: {error.strerror}") from None
    return os.environ.get(PREFIX + name) or None


def choice_setting(name: str, choices: tuple[str, ...], default: str) -> str:
    chosen = (setting(name) or default).upper()
    if chosen not in choices:
        raise TaskError(f"{PREFIX}{name}: choose from {', '.join(choices)}")
    return chosen


def pairs_setting(name: str) -> dict[str, str]:
    """NAME=VALUE, separated by commas or, as in a properties file, by lines."""
    lines = [line for line in (setting(name) or "").splitlines() if not line.lstrip().startswith("#")]
    parts = [part.partition("=") for part in ",".join(lines).split(",") if part.strip()]
    if not all(key.strip() and value.strip() for key, _, value in parts):
        raise TaskError(f"{PREFIX}{name} should look like name=value,other=value")
    return {key.strip(): value.strip() for key, _, value in parts}


def open_store(task: Task) -> "RedisStore":
    # Imported here, as `labelsieve run` reads settings too, and works without the Redis client.
    from labelsieve.stores.redis import RedisStore

    return RedisStore(
        setting("REDIS") or "redis://127.0.0.1:6379/0", task.name, password=setting("REDIS_PASSWORD")
    )


def existing_store(task: Task, *, any_owner: bool = False) -> "RedisStore":
    """The store of a task that Redis already holds. `any_owner` accepts another task of the same name."""
    store = open_store(task)
    store.format()
    if store.get("task") is None:
        raise StoreError(f"Redis holds no task {task.name!r}; check its `name` and LABELSIEVE_REDIS")
    if not any_owner:
        check_owner(task, store)
    return store


def listen_address(default_port: int) -> tuple[str, int]:
    port = setting("PORT") or str(default_port)
    if not port.isdecimal() or int(port) > 65535:
        raise TaskError(f"{PREFIX}PORT: {port!r} is not a port number")
    return setting("HOST") or "127.0.0.1", int(port)
