"""Feeding a file to the loop as a stream, only as fast as its questions are answered."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from labelsieve.core.batch import Batch, join
from labelsieve.core.errors import InputError
from labelsieve.embedded.loop import Loop
from labelsieve.inputs.files import read_file
from labelsieve.maintenance.source_files import source_name

ROWS_PER_QUESTION = 20
MAX_ROWS_AT_A_TIME = 4096
SHUFFLED_ROWS = 50_000
MAX_IMAGES_AT_A_TIME, SHUFFLED_IMAGES = 64, 2000
"""The same for rows with images, each of which takes a twentieth of a second and up to 400 kB."""


class FileSource:
    """Scores a file's rows, and starts again at its end. Each row earns budget only the first time."""

    def __init__(self, loop: Loop, path: Path, rows: int) -> None:
        self.finished = False
        """Whether the labellers' total is spent, or a whole pass has found nothing more to ask them."""
        self._loop = loop
        self._path = path
        self._rows = rows
        self._source = source_name(loop.store, path)
        self._cursor = f"fed:{self._source}"
        self._fed = loop.store.number(self._cursor)
        self._rows_since_question = 0
        self._windows = self._read_windows()
        self._start, self._window = next(self._windows)

    def advance(self, *, answered: bool) -> bool:
        """Score more rows if there is room for questions, and ask. Returns whether to go on at once."""
        role, room = self._loop.trainer.room()
        # If a whole pass led to no question, only a new answer can make the learner want one.
        feeding = room > 0 and (answered or self._rows_since_question < self._rows)
        if feeding:
            most = MAX_IMAGES_AT_A_TIME if self._loop.fields.image else MAX_ROWS_AT_A_TIME
            self._rows_since_question += self._step(
                min(max(room * ROWS_PER_QUESTION, self._rows_since_question), most)
            )
        calls = self._calls_made()
        questions = self._loop.ask(final=self._fed >= self._rows, wait=False)
        if any(question.role == role for question in questions) or self._calls_made() > calls:
            self._rows_since_question = 0
        exhausted = role == "labeller" and room > 0 and self._rows_since_question >= self._rows
        self.finished = exhausted or self._loop.trainer.has_spent_total("labeller")
        return feeding

    def save(self) -> None:
        self._loop.store.put({self._cursor: b"%d" % self._fed})

    def _calls_made(self) -> int:
        return self._loop.store.counters().get("call_questions", 0)

    def _step(self, count: int) -> int:
        offset, wrapped = self._fed % self._rows, False
        while not self._start <= offset < self._start + len(self._window):
            self._start, self._window = next(self._windows)
            if self._start == 0 and wrapped:
                raise InputError(f"{self._path} became shorter while it was in use; run the command again")
            wrapped |= self._start == 0
        stop = min(offset + count, self._rows, self._start + len(self._window))
        self._loop.step(
            self._window.span(offset - self._start, stop - self._start), self._source, offset, published=False
        )
        self._fed += stop - offset
        return stop - offset

    def _read_windows(self) -> Iterator[tuple[int, Batch]]:
        """Yield stretches of the file with their offsets, endlessly.

        Files are often sorted, so each stretch is shuffled, in the same order on every pass.
        """
        while True:
            start, chunks = 0, (chunk.events for chunk in read_file(self._path, self._loop.fields))
            while window := _gather(chunks, SHUFFLED_IMAGES if self._loop.fields.image else SHUFFLED_ROWS):
                order = np.random.default_rng([self._loop.task.seed, start]).permutation(len(window))
                yield start, window.take(order)
                start += len(window)


def _gather(chunks: Iterator[Batch], rows: int) -> Batch:
    parts: list[Batch] = []
    while sum(map(len, parts)) < rows and (chunk := next(chunks, None)) is not None:
        parts.append(chunk)
    return join(parts)
