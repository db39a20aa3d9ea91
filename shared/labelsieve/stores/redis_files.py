"""Having Redis write its files anew, since they keep what was overwritten."""

import time
from collections.abc import Callable
from typing import Any

from redis import RedisError, ResponseError

POLL_SECONDS = 0.05
WAIT_MS = 2000
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")


def rewrite_files(client: Any) -> str | None:
    """On the replicas too. Returns the reason if Redis refuses or fails, as a managed one may."""
    if problem := _rewrite(client):
        return problem
    replicas = client.replicas()
    try:
        linked = client.info("replication")["connected_slaves"]
        # WAIT covers only what its own connection wrote, and a message is passed on like a write.
        waiting = client.pipeline(transaction=False).publish("labelsieve", "").wait(len(replicas), WAIT_MS)
        if replicas and waiting.execute()[-1] < len(replicas):
            return "a replica is away or behind"
    except ResponseError as error:
        return str(error)
    for replica in replicas:
        try:
            with replica:
                problem = problem or _rewrite(replica)
        except RedisError as error:
            problem = str(error)
    if problem:
        return f"on a replica: {problem}"
    return "it has replicas, which only Sentinel can name" if linked > len(replicas) else None


def _rewrite(client: Any) -> str | None:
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
