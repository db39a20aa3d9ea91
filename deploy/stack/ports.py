"""Ports on loopback."""

import random
import socket
from itertools import chain

from .errors import StackError

HOST = "127.0.0.1"
# Below the range that systems give to outgoing connections, so none takes a restarting server's port.
_CANDIDATES = range(12_000, 32_000)
_handed_out: set[int] = set()


def free_port() -> int:
    """A port that nothing listens on and that this process has not handed out before."""
    # Not the global generator: test runs that seed it alike would pick the same ports.
    start = random.SystemRandom().randrange(len(_CANDIDATES))
    for port in chain(_CANDIDATES[start:], _CANDIDATES[:start]):
        if port not in _handed_out and _bind_error(port) is None:
            _handed_out.add(port)
            return port
    raise StackError(f"no port is free on {HOST}")


def require_free(port: int, name: str) -> None:
    if error := _bind_error(port):
        raise StackError(
            f"{name} cannot listen on {HOST}:{port}: {error.strerror}. Free that port or choose another."
        )


def _bind_error(port: int) -> OSError | None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        return error
    return None
