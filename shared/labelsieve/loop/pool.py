"""The recent candidates from which a learner chooses its questions."""

from collections.abc import Collection

from labelsieve.batch import EMPTY, Batch, join


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self.events: Batch = EMPTY

    def add(self, candidates: Batch) -> None:
        events = join([self.events, candidates])
        self.events = events.span(max(0, len(events) - self._size), len(events))

    def remove(self, rows: Collection[int]) -> None:
        if gone := set(rows):
            self.events = self.events.take([row for row in range(len(self.events)) if row not in gone])
