"""Running a command or a desk so that its processor time and its memory can be measured."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path
from types import SimpleNamespace

from aiohttp.test_utils import TestClient, TestServer
from labelsieve_services.desk.accounts import Accounts
from labelsieve_services.desk.app import make_app
from labelsieve_services.desk.desk import DeskService

from labelsieve.ledger.store import stored_task
from labelsieve.runtime.health import Health
from labelsieve.stores.sqlite import SqliteStore

# A child's peak starts at its parent's size, so a small process stands between the two.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1e3)
"""


def command(*arguments):
    """The processor seconds and the peak MB of `labelsieve ARGUMENTS`, its start included."""
    program = [sys.executable, "-c", _MEASURE, Path(sys.executable).with_name("labelsieve"), *arguments]
    done = subprocess.run(program, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    return tuple(map(float, done.stdout.split()))


def write_lines(path, rows):
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


@asynccontextmanager
async def desk_client(state, role):
    """A client of a desk in this process. As on Kafka, it reads the store and holds no learner."""
    accounts = Accounts.of_state(state)
    headers = {"Authorization": f"Bearer {accounts.add_script(f'{role}-{os.getpid()}', role)}"}
    with closing(SqliteStore(state, create=False)) as store:
        backend = SimpleNamespace(read=lambda work: asyncio.to_thread(work, store))
        desk = DeskService(stored_task(store), backend, accounts, Health())
        async with TestClient(TestServer(make_app(desk, accounts)), headers=headers) as client:
            await desk.catch_up()
            yield client
