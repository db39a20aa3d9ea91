"""A child process that logs to a file, can be restarted, and never outlives its parent."""

import os
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Self

from .errors import StackError
from .ports import HOST, free_port, require_free
from .programs import tail

READY_SECONDS = 180.0
STOP_SECONDS = 20.0
_POLL_SECONDS = 0.1

# The guard leads the child's process group and kills it when its input closes, which happens however
# the parent ends. It ignores the hang-up that the system sends to an orphaned group with a paused member.
_GUARD = ("/bin/sh", "-c", "trap '' HUP; read -r _; kill -s KILL 0")


class Process(ABC):
    """A server on a loopback port. Each start reuses the port and the folder, and appends to the log."""

    def __init__(
        self, folder: Path, name: str, port: int | None, env: Mapping[str, str] | None = None
    ) -> None:
        self.folder = Path(folder).resolve()
        self.name = name
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.log_file = self.folder / f"{name}.log"
        self.env = dict(env or {})
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    @abstractmethod
    def _prepare(self) -> Sequence[str | Path]:
        """Write the files that the server needs, and return its command."""

    @abstractmethod
    def _is_ready(self) -> bool:
        """Whether the server takes requests."""

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def exit_code(self) -> int | None:
        """How the last run ended, negative for a signal; None until then."""
        return self._child.poll() if self._child else None

    @property
    def pid(self) -> int:
        return self._started_child().pid

    def start(self, *, wait: bool = True) -> Self:
        """Start the process and, unless told otherwise, wait until it is ready."""
        if self.running:
            raise StackError(f"{self.name} is already running")
        self.kill()
        require_free(self.port, self.name)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._spawn(self._prepare())
            if wait:
                self.wait_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def wait_ready(self, timeout: float = READY_SECONDS) -> None:
        child = self._started_child()
        deadline = time.monotonic() + timeout
        while not self._is_ready():
            if child.poll() is not None:
                raise self._failure(f"exited with code {child.returncode} before it was ready")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:g} s")
            time.sleep(_POLL_SECONDS)

    def wait(self, timeout: float = READY_SECONDS) -> int:
        """Wait for the process to end by itself, and return its exit code."""
        try:
            return self._started_child().wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._failure(f"had not finished after {timeout:g} s") from None

    def stop(self, timeout: float = STOP_SECONDS) -> None:
        """Send SIGTERM, then SIGKILL to whatever is left after `timeout` seconds."""
        if self._child:
            self._child.terminate()
            self.resume()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()

    def kill(self) -> None:
        """Send SIGKILL to the process and to its own children."""
        if self._guard:
            with suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
            self._guard = None
        if self._child:
            self._child.wait()

    def pause(self) -> None:
        self._started_child().send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._started_child().send_signal(signal.SIGCONT)

    def log_text(self) -> str:
        """The output of every run so far."""
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _spawn(self, command: Sequence[str | Path]) -> None:
        with self.log_file.open("ab") as log:
            self._log_start = log.tell()
            self._guard = subprocess.Popen(
                _GUARD, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
            )
            self._child = self._launch(command, log, self._guard.pid)

    def _launch(self, command: Sequence[str | Path], log: IO[bytes], group: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | self.env,
            process_group=group,
        )

    def _started_child(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise StackError(f"{self.name} has not been started")
        return self._child

    def _log_since_start(self) -> str:
        with self.log_file.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def _has_logged(self, text: str) -> bool:
        return self.running and text in self._log_since_start()

    def _failure(self, what: str) -> StackError:
        return StackError(f"{self.name} {what}. The end of {self.log_file}:\n{tail(self._log_since_start())}")
