"""Limiting how many deferred events wait for the language model at once, so that each is answered in time."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from labelsieve.serving.deferral import Decision, Deferral, Deferrer
from labelsieve.task import LabellerSettings

PLANNED_WAIT = 0.6
"""The window is sized for this part of `routing.wait`. The rest is a margin for slow replies."""

Item = TypeVar("Item")


@dataclass(slots=True)
class Waiting(Generic[Item]):
    """A deferred event, with whatever its host needs to finish it."""

    item: Item
    deferral: Deferral
    deadline: float = math.inf
    """When it stops waiting. Its time starts only once it is admitted to the window."""
    place: int = 0
    """How many events were in the window when it was admitted, counting itself."""


class CallWindow(Generic[Item]):
    """Admits only as many events as the language model has lately answered in time. The others queue.

    Hosts read no more events while there is no `room`, so a burst is slowed and loses no call. If a whole
    wait passes with no answer, that would stall the stream. Until the next answer, one event at a time is
    then admitted, and the others miss their calls at once.
    """

    def __init__(self, deferrer: Deferrer, labeller: LabellerSettings) -> None:
        self.admitted: list[Waiting[Item]] = []
        self._deferrer, self._concurrency, self._most = deferrer, labeller.concurrency, labeller.budget.open
        self._size = float(labeller.concurrency)
        self._queue: deque[Waiting[Item]] = deque()
        self._answered_at = -math.inf
        self._silent = False

    @property
    def waiting(self) -> int:
        return len(self.admitted) + len(self._queue)

    @property
    def room(self) -> float:
        """About how many more events may be scored before their deferrals would have to queue."""
        return math.inf if self._silent else self._deferrer.events_for(max(0, int(self._size) - self.waiting))

    def add(self, item: Item, deferral: Deferral) -> None:
        self._queue.append(Waiting(item, deferral))

    def admit(self, now: float) -> list[Waiting[Item]]:
        """Start the wait of as many queued events as fit, and return them."""
        start = len(self.admitted)
        while self._queue and len(self.admitted) < (1 if self._silent else int(self._size)):
            self.admitted.append(waiting := self._queue.popleft())
            waiting.deadline, waiting.place = now + waiting.deferral.wait, len(self.admitted)
        return self.admitted[start:]

    def settle(
        self, decisions: Mapping[str, Decision], now: float, *, everything: bool = False
    ) -> list[tuple[Item, Decision]]:
        """Remove and return the events that have a decision under their key, or can wait no longer."""
        done, rest = [], []
        for waiting in self.admitted:
            decision = decisions.get(waiting.deferral.event.key)
            if decision or everything or waiting.deadline <= now:
                done.append((waiting, decision or Decision()))
            else:
                rest.append(waiting)
        self.admitted = rest
        self._resize(done, now)
        if everything or self._deferrer.plan.away or (self._silent and (rest or done)):
            done += [(waiting, Decision()) for waiting in self._queue]
            self._queue.clear()
        missed = [waiting.deferral.margin for waiting, decision in done if not decision.answered]
        self._deferrer.count_missed(np.array(missed))
        return [(waiting.item, decision) for waiting, decision in done]

    def _resize(self, done: list[tuple[Waiting[Item], Decision]], now: float) -> None:
        for waiting, decision in done:
            wait = waiting.deferral.wait
            started = waiting.deadline - wait
            if decision.answered:
                # The endpoint answers `concurrency` calls at a time, which gives its pace.
                ahead = math.ceil(waiting.place / self._concurrency) * self._concurrency
                fitting = ahead * PLANNED_WAIT * wait / max(now - started, 1e-6)
                self._size = max(1.0, min(self._size + 1, fitting, self._most))
                self._answered_at, self._silent = now, False
            elif waiting.deadline <= now:
                self._size, self._silent = max(1.0, self._size / 2), self._answered_at < started
