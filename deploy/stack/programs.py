"""The outside programs that the stack needs."""

import shutil
import subprocess
from pathlib import Path

from .errors import StackError

_TO_INSTALL = {
    "java": "Java 17 or later",
    "mvn": "Maven",
    "openssl": "OpenSSL",
    "prometheus": "Prometheus",
    "promtool": "Prometheus's promtool",
    "redis-server": "Redis 7 or later",
}
_TAIL_LINES = 30


def find_program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        how = (
            f" Install {_TO_INSTALL[name]}, or run deploy/install-servers.sh." if name in _TO_INSTALL else ""
        )
        raise StackError(f"{name} is not on the PATH.{how}")
    return path


def run_program(name: str, *args: str | Path, purpose: str) -> None:
    """Run a program to its end, in silence unless it fails."""
    result = subprocess.run(
        [find_program(name), *args],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if result.returncode:
        raise StackError(f"{name} could not {purpose}:\n{tail(result.stdout)}")


def tail(output: str) -> str:
    return "\n".join(output.splitlines()[-_TAIL_LINES:])
