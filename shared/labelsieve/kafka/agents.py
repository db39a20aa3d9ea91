"""Running Faust agents over batches of records.

Faust's topic streams acknowledge a record even when its agent fails, and take one record at a time. So each
agent here streams whole batches from a Reader, and commits only what it has finished.
"""

import asyncio
import logging
import signal
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Protocol

import faust
import uvloop
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from mode import CrashingSupervisor

from labelsieve.core.errors import LabelsieveError
from labelsieve.kafka.host import Host
from labelsieve.kafka.reader import Reader, Records

BEAT_EVERY_SECONDS = 5.0

log = logging.getLogger(__name__)


class Handler(Protocol):
    """The work of one agent: a reader, and what to do with each batch that it reads."""

    @property
    def reader(self) -> Reader: ...

    async def handle(self, records: Records) -> None:
        """Deal with a batch, which is empty when the topic is idle."""


class _AgentsOnly(BootStrategy):
    enable_kafka = False
    enable_web = False
    enable_sensors = False


class _App(faust.App):
    BootStrategy = _AgentsOnly
    logger = logging.getLogger("faust")


def run_agents(host: Host, **handlers: Callable[[], AbstractAsyncContextManager[Handler]]) -> None:
    """Run one agent for each handler until a signal comes, or one of them fails."""
    try:
        uvloop.run(_run(host, handlers))
    except LabelsieveError:
        raise
    except Exception:
        log.exception("stopped by an unexpected error")
        raise SystemExit(1) from None


async def _run(host: Host, handlers: dict[str, Callable[[], AbstractAsyncContextManager[Handler]]]) -> None:
    asyncio.get_running_loop().set_exception_handler(_log_stray_error)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        app = _App(f"{host.task.name}.{host.service}", datadir=folder, agent_supervisor=CrashingSupervisor)
        app.flow_control.resume()
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: None if ended.done() else ended.set_result(None)
            )
        for name, opener in handlers.items():
            _add_agent(app, name, opener, ended)
        await app.start()
        stack.push_async_callback(app.stop)
        log.info("started")
        while not ended.done():
            host.health.beat()
            await asyncio.wait([ended], timeout=BEAT_EVERY_SECONDS)
        ended.result()
        log.info("stopping")


def _log_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # aiokafka lets a commit continue after we have stopped waiting for it, and its failure is harmless.
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


def _add_agent(
    app: faust.App,
    name: str,
    opener: Callable[[], AbstractAsyncContextManager[Handler]],
    ended: asyncio.Future[None],
) -> None:
    @app.agent(app.channel(), name=name)
    async def agent(_: faust.StreamT[Any]) -> None:
        try:
            async with opener() as handler:
                async for records in app.stream(handler.reader.batches()):
                    await handler.handle(records)
        except Exception as error:
            if not ended.done():
                ended.set_exception(error.exceptions[0] if isinstance(error, ExceptionGroup) else error)
        finally:
            # A cancellation that escapes from a library would leave the service running without this agent.
            if not ended.done():
                ended.set_exception(RuntimeError(f"the agent {name} was cancelled"))
