"""The interface between the desk and the loop behind it, and the error that refuses a request."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Protocol, TypeVar

from labelsieve.core.errors import LabelsieveError
from labelsieve.core.messages import Answer, Outcome
from labelsieve.ledger.store import Store
from labelsieve.maintenance.jobs import Maintenance

Result = TypeVar("Result")


class RefusedError(LabelsieveError):
    """A request that the desk will not carry out. The message is for whoever made it."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, slots=True)
class LabelledFile:
    """The file that `labelsieve run` asks about."""

    path: Path
    state: Path
    is_finished: Callable[[], bool]
    """Whether the labellers will be asked nothing more about it."""


class Backend(Protocol):
    async def run(self) -> None:
        """Do the backend's own work until cancelled. An error here stops the desk."""

    async def read(self, work: Callable[[Store], Result]) -> Result:
        """Read the task's store, off the event loop."""

    async def maintain(self, job: Callable[[Maintenance], None]) -> None:
        """Change the task, off the event loop."""

    async def send(self, reply: Answer | Outcome) -> None:
        """Save a reply, and return once it cannot be lost. Sending it twice is harmless."""
