"""One of labelsieve's own services."""

import sys
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path

from .process import Process
from .web import http_get


class Service(Process):
    """`labelsieve ARGS`, with `env` added to this process's environment and a port of its own.

    It is ready once it is healthy or, like a producer at the end of its file, has finished without error.
    """

    def __init__(self, folder: Path, name: str, args: Sequence[str | Path], env: Mapping[str, str]) -> None:
        super().__init__(folder, name, None, env)
        self.env |= {"LABELSIEVE_PORT": str(self.port), "PYTHONUNBUFFERED": "1"}
        self.url = f"http://{self.address}"
        self._args = args

    @property
    def healthy(self) -> bool:
        try:
            return self.running and http_get(self.port, "/health")[0] == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def run(self) -> None:
        """Run to the end, and raise with the log's tail unless that is a success."""
        self.start(wait=False)
        try:
            if code := self.wait():
                raise self._failure(f"exited with code {code}")
        finally:
            self.kill()

    def _prepare(self) -> Sequence[str | Path]:
        return [sys.executable, "-m", "labelsieve_services", *self._args]

    def _is_ready(self) -> bool:
        return self.exit_code == 0 or self.healthy
