"""Having Redis write its files anew, since they keep what was overwritten."""

import time
from collections.abc import Callable
from typing import Any

from redis import ResponseError

POLL_SECONDS = 0.05
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


def rewrite_files(client: Any) -> str | None:
    """Returns the reason if Redis refuses or fails, as a managed one may."""
    try:
        state = client.info("persistence")
        if state["aof_enabled"] and _run(client, client.bgrewriteaof)["aof_last_bgrewrite_status"] != "ok":
            return "BGREWRITEAOF failed"
        # Where there is no snapshot, making one would only add a copy.
        snapshots = state.get("rdb_saves") or client.config_get("save").get("save")
        if snapshots and _run(client, client.bgsave)["rdb_last_bgsave_status"] != "ok":
            return "BGSAVE failed"
    except ResponseError as error:
        return str(error)
    return None


def _run(client: Any, command: Callable[[], object]) -> Any:
    """One that began earlier may have the old contents, so it is waited out."""
    while True:
        _when_idle(client)
        try:
            command()
        except ResponseError as error:
            if "in progress" not in str(error):
                raise
        else:
            return _when_idle(client)


def _when_idle(client: Any) -> Any:
    while any(map((state := client.info("persistence")).get, _BUSY)):
        time.sleep(POLL_SECONDS)
    return state
