"""Showing a command's slow steps on the standard error: as bars on a terminal, and else as lines."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from labelsieve.core.progress import Step, listener

DRAW_AFTER_SECONDS, DRAW_EVERY_SECONDS = 1.0, 0.2
LOG_AFTER_SECONDS, LOG_EVERY_SECONDS = 2.0, 10.0
BAR_WIDTH = 30


class ProgressDisplay:
    """Shows the steps that are under way. Its bars are gone before the command prints anything."""

    def __init__(self, console: Console) -> None:
        self.muted = False
        self._console, self._lock, self._started = console, threading.RLock(), time.monotonic()
        self._steps: list[Step] = []
        self._live: Live | None = None
        self._log_at = self._started + LOG_AFTER_SECONDS

    def begin(self, step: Step) -> None:
        with self._lock:
            self._steps.append(step)

    def end(self, step: Step) -> None:
        with self._lock:
            self._steps.remove(step)
            if not self._steps:
                self.clear()

    def clear(self) -> None:
        """Remove the bars. They return a moment later if a step is still under way."""
        with self._lock:
            if self._live:
                self._live.stop()
            self._live = None

    def show(self, now: float) -> None:
        with self._lock:
            if self.muted or not self._steps or now - self._started < DRAW_AFTER_SECONDS:
                return
            # An inner step appears only once it has lasted, or quick ones would flicker.
            steps = self._steps[:1] + [s for s in self._steps[1:] if now - s.started >= DRAW_AFTER_SECONDS]
            if self._console.is_interactive:
                self._draw(steps, now)
            elif now >= self._log_at:
                self._log_at = now + LOG_EVERY_SECONDS
                line = "; ".join(f"{_name(step)}: {_state(step, now)}" for step in steps)
                self._console.out(line, highlight=False)

    def _draw(self, steps: list[Step], now: float) -> None:
        rows = Table.grid(padding=(0, 1))
        for step in steps:
            bar = ProgressBar(step.total, step.done, width=BAR_WIDTH)
            rows.add_row(Text(_name(step)), bar, _state(step, now))
        if self._live is None:
            self._live = Live(
                console=self._console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(rows, refresh=True)


def _name(step: Step) -> str:
    return "".join(char if char.isprintable() else "?" for char in step.name)


def _state(step: Step, now: float) -> str:
    elapsed = str(timedelta(seconds=int(now - step.started)))
    count = f"{step.done:,} of {step.total:,}" if step.total else f"{step.done:,}" * bool(step.done)
    return f"{count} in {elapsed}" if count else elapsed


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the steps of the work within this, unless LABELSIEVE_PROGRESS is "off"."""
    display, ended = ProgressDisplay(Console(stderr=True)), threading.Event()
    display.muted = os.environ.get("LABELSIEVE_PROGRESS") == "off"

    def keep_showing() -> None:
        while not ended.wait(DRAW_EVERY_SECONDS):
            display.show(time.monotonic())

    def before_a_warning(_: logging.LogRecord) -> bool:
        display.clear()
        return True

    token, thread = listener.set(display), threading.Thread(target=keep_showing, daemon=True)
    thread.start()
    # The commands set up no logging, so the library's warnings go through this handler.
    assert logging.lastResort
    logging.lastResort.addFilter(before_a_warning)
    try:
        yield
    finally:
        ended.set()
        thread.join()
        display.clear()
        logging.lastResort.removeFilter(before_a_warning)
        listener.reset(token)


def clear_progress() -> None:
    """Make room for a line that is about to be printed."""
    if isinstance(display := listener.get(), ProgressDisplay):
        display.clear()


def make_way_for_rows() -> None:
    """Show no more progress if the standard output is a terminal, where the rows themselves show it."""
    if sys.stdout.isatty() and isinstance(display := listener.get(), ProgressDisplay):
        display.muted = True
        display.clear()
