"""An event as whoever answers sees it: the fields that the model reads, and no others."""

import math

from labelsieve.core.messages import Event
from labelsieve.inputs.images import viewable
from labelsieve.inputs.schema import Schema
from labelsieve.task import Task

from .api_bodies import QuestionShown

LISTED_SIDE = 480
"""The most pixels on a side of an image in a list, where one page holds many."""


class Display:
    def __init__(self, task: Task, image_side: int = LISTED_SIDE) -> None:
        self._image_side = image_side
        self._fields = Schema(task.input)
        self._grid = task.desk.grid

    def show(self, handle: str, event: Event) -> QuestionShown:
        text, table = self._fields.shown(event.data)
        if grid := self._pixels(Event(event.id, self._fields.without_hidden(event.data))):
            numeric = self._fields.numeric
            table = {path: v for path, v in table.items() if isinstance(v, str) and path not in numeric}
        return QuestionShown(
            handle, text, table, grid, viewable(self._fields.image_of(event.data), self._image_side)
        )

    def _pixels(self, event: Event) -> list[list[float | None]] | None:
        """The event's numbers as rows of pixels, or None if they do not fill the task's grid."""
        if self._grid is None:
            return None
        numbers = self._fields.of_events([event]).numbers
        if numbers.size != math.prod(self._grid):
            return None
        rows = numbers.reshape(self._grid).tolist()
        return [[None if math.isnan(number) else number for number in row] for row in rows]
