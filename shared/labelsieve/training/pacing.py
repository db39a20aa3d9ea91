"""Limiting how much of the trainer's time a recurring job takes."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Pacer:
    """Lets a job run at most once in so many seconds, and for at most a `share` of the time."""

    def __init__(self, seconds: float, share: float = 1.0) -> None:
        self._seconds, self._share = seconds, share
        self._next = 0.0
        self._started: float | None = None

    def start(self) -> bool:
        """Whether the job is due. If it is, its time is counted until `stop`."""
        now = time.monotonic()
        self._started = now if now >= self._next else None
        return self._started is not None

    def stop(self) -> None:
        if (started := self._started) is not None:
            self._next = started + max(self._seconds, (time.monotonic() - started) / self._share)
            self._started = None

    def run(self, job: Callable[[], object], *, now: bool = False) -> bool:
        """Run the job if it is due, or `now` in any case. Returns whether it ran."""
        if due := self.start() or now:
            job()
            self.stop()
        return due


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cyclic garbage collector. Left on, it takes a third of the time to read a long ledger."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
