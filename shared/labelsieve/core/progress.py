"""Saying which slow work is under way. The library marks its steps, and the command line shows them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Step:
    """A piece of work. Whoever does it counts up `done`, and sets `total` if that is known."""

    name: str
    total: int | None = None
    done: int = 0
    started: float = field(default_factory=time.monotonic)


class StepListener(Protocol):
    def begin(self, step: Step) -> None: ...

    def end(self, step: Step) -> None: ...


listener: ContextVar[StepListener | None] = ContextVar("listener", default=None)
"""Who is told of this thread's steps."""


@contextmanager
def step(name: str, total: int | None = None) -> Iterator[Step]:
    """Mark the work within this as one step."""
    found, told = Step(name, total), listener.get()
    if told:
        told.begin(found)
    try:
        yield found
    finally:
        if told:
            told.end(found)


def tracked(name: str, parts: Iterable[T], size: Callable[[T], int], total: int | None = None) -> Iterator[T]:
    """Pass the parts on as one step, and count each one's `size` once it has been dealt with."""
    with step(name, total) as current:
        for part in parts:
            yield part
            current.done += size(part)
