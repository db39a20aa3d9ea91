"""A network between the services and a server that can be slow, silent or cut: a TCP relay on loopback."""

import asyncio
import random
import threading
from collections import deque
from contextlib import suppress

import uvloop

from deploy.stack import free_port
from deploy.stack.ports import HOST


class Relay:
    """A context manager that passes each connection on to `target`, an address.

    As with a name in DNS, a new target leaves the open connections where they are.
    """

    def __init__(self, target=None):
        self.target, self.port = target, free_port()
        self.address = f"{HOST}:{self.port}"
        self.delay, self.bytes_a_second = 0.0, float("inf")
        """Each way, for each connection. The delay varies by half."""
        self.silent = ()
        """Of "requests" and "replies", those that are held back. TCP loses nothing, so they come late."""
        self.ends = set()
        self.loop = uvloop.new_event_loop()

    def cut(self):
        """Reset every connection, and lose what was on its way."""
        self.loop.call_soon_threadsafe(lambda: [end.transport.abort() for end in list(self.ends)])

    def __enter__(self):
        serving = self.loop.create_server(lambda: _End(self), HOST, self.port, reuse_address=True)
        self._server = self.loop.run_until_complete(serving)
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.cut()
        self.loop.call_soon_threadsafe(self._server.close)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()


class _End(asyncio.Protocol):
    """Passes what it receives to the other end, in order. None stands for the end of the stream."""

    def __init__(self, relay, other=None):
        self.relay, self.other, self.carries = relay, other, "replies" if other else "requests"
        self.queue, self.free_at, self.timer = deque(), 0.0, None

    def connection_made(self, transport):
        self.transport = transport
        self.relay.ends.add(self)
        if self.other:
            self.other.other = self
        else:
            self.connecting = self.relay.loop.create_task(self._connect())

    def data_received(self, data):
        relay, now = self.relay, self.relay.loop.time()
        self.free_at = max(self.free_at, now) + len(data or b"") / relay.bytes_a_second
        self.queue.append((self.free_at + relay.delay * random.uniform(0.5, 1.5), data))
        if not self.timer:
            self._pass_on()

    def connection_lost(self, error):
        self.relay.ends.discard(self)
        self.data_received(None)

    async def _connect(self):
        host, port = self.relay.target.split(":")
        with suppress(OSError):
            await self.relay.loop.create_connection(lambda: _End(self.relay, self), host, int(port))
        if not self.other:
            self.transport.abort()
        elif not self.timer:
            self._pass_on()

    def _pass_on(self):
        self.timer, loop = None, self.relay.loop
        while self.other and self.queue and not self.other.transport.is_closing():
            wait = 0.1 if self.carries in self.relay.silent else self.queue[0][0] - loop.time()
            if wait > 0.001:
                self.timer = loop.call_later(wait, self._pass_on)
                return
            _, data = self.queue.popleft()
            self.other.transport.close() if data is None else self.other.transport.write(data)
