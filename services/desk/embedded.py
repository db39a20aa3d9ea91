"""The desk with no Kafka or Redis: the whole loop runs in one worker thread."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from labelsieve.core.errors import InputError
from labelsieve.core.messages import Answer, Outcome
from labelsieve.embedded.loop import Loop
from labelsieve.embedded.transport import POLL_SECONDS
from labelsieve.ledger.store import Store
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.runtime.health import Health
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task

from .accounts import Accounts
from .app import listen, make_app, run_app
from .backend import LabelledFile, Result
from .desk import DeskService
from .file_source import FileSource

IDLE_SECONDS = 5.0
"""How often the loop asks when nobody answers, since questions expire and rates allow more over time."""
SAVE_EVERY_SECONDS = 1.0
IDLE_SAVE_EVERY_SECONDS = 60.0


class EmbeddedBackend:
    """The backend of `labelsieve run`, which feeds a file's rows to a Loop."""

    def __init__(self, loop: Loop, source: FileSource, state: Path) -> None:
        self._loop = loop
        self._source = source
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="loop")
        # Reading has its own connection and thread, so that it never waits for training.
        self._store = SqliteStore(state, create=False)
        self._reader = ThreadPoolExecutor(1, thread_name_prefix="reader")
        self._answered = asyncio.Event()
        self._saved_at = 0.0
        self._unsaved = True

    async def run(self) -> None:
        while True:
            answered = self._answered.is_set()
            self._answered.clear()
            if not await asyncio.wrap_future(self._worker.submit(self._step, answered)):
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause()):
                        await self._answered.wait()

    async def read(self, work: Callable[[Store], Result]) -> Result:
        return await asyncio.wrap_future(self._reader.submit(work, self._store))

    async def maintain(self, job: Callable[[Maintenance], None]) -> None:
        await asyncio.wrap_future(self._worker.submit(job, self._loop.maintenance))
        self._answered.set()

    async def send(self, reply: Answer | Outcome) -> None:
        if isinstance(reply, Outcome) and reply.event is None:
            raise InputError("A file has no topic for a `position` to point into. Send the `event`.")
        await asyncio.wrap_future(self._worker.submit(self._loop.receive, [reply]))
        self._answered.set()

    def close(self) -> None:
        self._worker.shutdown()
        self._reader.shutdown()
        self._store.close()
        self._source.save()

    def _pause(self) -> float:
        if self._loop.calling:
            return POLL_SECONDS
        return SAVE_EVERY_SECONDS if self._unsaved else IDLE_SECONDS

    def _step(self, answered: bool) -> bool:
        length = self._loop.ledger.length
        self._loop.receive([])  # This takes the language models' replies.
        answered |= length != self._loop.ledger.length
        busy = self._source.advance(answered=answered)
        self._unsaved |= answered or busy or length != self._loop.ledger.length
        pause = SAVE_EVERY_SECONDS if self._unsaved else IDLE_SAVE_EVERY_SECONDS
        if time.monotonic() - self._saved_at >= pause:
            self._loop.save()
            self._source.save()
            self._saved_at, self._unsaved = time.monotonic(), False
        return busy


@contextmanager
def embedded_desk(task: Task, file: Path, rows: int, state: Path) -> Iterator[tuple[DeskService, Accounts]]:
    """A desk on a file of `rows` events, which resumes from whatever `state` holds."""
    with (
        threadpool_limits(1),
        Loop(task, state, exclusive=True) as loop,
        closing(EmbeddedBackend(loop, source := FileSource(loop, file, rows), state)) as backend,
    ):
        accounts, labelled = Accounts.of_state(state), LabelledFile(file, state, lambda: source.finished)
        yield DeskService(task, backend, accounts, Health(), labelled), accounts


def serve_embedded(task: Task, file: Path, rows: int, state: Path, address: tuple[str, int]) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s", force=True)
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    with (
        listen(*address, fix="choose another with --port") as listener,
        embedded_desk(task, file, rows, state) as (desk, accounts),
    ):
        run_app(make_app(desk, accounts), listener)
