"""The desk on Kafka and Redis: it reads the ledger, and writes to the answers topic."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus

from aiohttp import web

from labelsieve.core.errors import TaskError
from labelsieve.core.messages import Answer, Outcome
from labelsieve.kafka.clients import max_message_bytes
from labelsieve.kafka.host import Host
from labelsieve.kafka.maintenance import maintain
from labelsieve.kafka.records import reply_message
from labelsieve.kafka.topics import ensure_topics, watch_topics
from labelsieve.kafka.writer import Writer
from labelsieve.ledger.store import Store
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.reporting.ownership import check_owner
from labelsieve.runtime.retries import retry_async
from labelsieve.runtime.settings import listen_address, open_store
from labelsieve.task import Task

from .accounts import Accounts
from .app import listen, make_app, run_app
from .backend import RefusedError, Result
from .desk import DeskService

DEFAULT_PORT = 8000


class StreamedBackend:
    """The backend of `labelsieve serve desk`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = open_store(host.task)
        self._writer: Writer | None = None
        host.health.waiting("topics", "Kafka")

    async def run(self) -> None:
        await self._ensure_topics()
        watch_topics(self._host.task, self._host.topics, self._host.health)
        check_name = partial(self.read, partial(check_owner, self._host.task))
        await retry_async(check_name, self._host.health, "store")
        async with Writer(self._host.health) as self._writer:
            await asyncio.Future()

    async def read(self, work: Callable[[Store], Result]) -> Result:
        return await asyncio.to_thread(work, self._store)

    async def maintain(self, job: Callable[[Maintenance], None]) -> None:
        def work() -> None:
            with maintain(self._host.task) as maintenance:
                job(maintenance)

        await asyncio.to_thread(work)

    async def send(self, reply: Answer | Outcome) -> None:
        if self._writer is None:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "The desk has not reached Kafka yet.")
        topic = self._host.topics.answers
        if await self._writer.send(topic, [reply_message(reply)]):
            raise TaskError(f"{topic} needs max.message.bytes={max_message_bytes()} to take this answer")

    async def _ensure_topics(self) -> None:
        ensured: Future[None] = Future()
        ensured.set_running_or_notify_cancel()

        def ensure() -> None:
            try:
                ensure_topics(self._host.task, self._host.health)
                ensured.set_result(None)
            except Exception as error:
                ensured.set_exception(error)

        # A daemon, since it waits for Kafka without end and must not keep the desk from stopping.
        threading.Thread(target=ensure, name="topics", daemon=True).start()
        await asyncio.wrap_future(ensured)


def serve_streamed(task: Task) -> None:
    host = Host.of("desk", task)
    accounts = Accounts.of_task(task)

    async def host_page(request: web.Request) -> web.Response:
        status, content_type, body = await asyncio.to_thread(host.page, request.path)
        return web.Response(status=status, body=body, headers={"Content-Type": content_type})

    with listen(*listen_address(DEFAULT_PORT), fix="set LABELSIEVE_PORT") as socket:
        app = make_app(DeskService(task, StreamedBackend(host), accounts, host.health), accounts)
        app.add_routes(web.get(path, host_page) for path in ("/health", "/live", "/metrics"))
        run_app(app, socket)
