"""The trusted labels that resemble an event, to show a language model how this task is labelled."""

import re
from contextlib import suppress

import numpy as np

from labelsieve.core.batch import Batch
from labelsieve.core.entries import Example
from labelsieve.core.errors import StoreError
from labelsieve.core.messages import Answer, Event, Question
from labelsieve.core.values import keep_latest
from labelsieve.features import PIXELS
from labelsieve.features.images import ImageEncoder
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.ledger import read_histories
from labelsieve.ledger.store import Store
from labelsieve.ledger.task_classes import known_classes
from labelsieve.task import Task

MAX_HELD = 2000
MAX_CHARACTERS = 2000

_PIXELS = ImageEncoder(PIXELS)
_WORD = re.compile(r"\w\w+")


class NearestExamples:
    """Finds the trusted labels nearest to an event, among the latest MAX_HELD in the ledger."""

    def __init__(self, task: Task, store: Store) -> None:
        self._task, self._store, self._fields = task, store, Schema(task.input)
        self._events: dict[str, Event] = {}
        self._read = 0
        self._index: NeighbourIndex | None = None

    def near(self, call: Question, count: int) -> list[tuple[Event, str]]:
        """Up to `count` labelled events, with the nearest last. There are none while the store is away."""
        with suppress(StoreError):
            self._catch_up()
            if self._index and len(event := self._fields.of_events([call.event])):
                keys = [key for key in self._index.nearest(event, count + 1) if key != call.key][:count]
                # Read afresh, since a label may have been changed or taken back.
                classes = known_classes(self._task, self._store.counters())
                return [
                    (history.event, label)
                    for history in read_histories(self._store, keys[::-1])
                    if (trusted := history.trusted()) and (label := classes.find(trusted[0]))
                ]
        return []

    def _catch_up(self) -> None:
        if self._store.length() < self._read:
            self._read = 0
        for page in self._store.pages(self._read):
            keys = [e.key for e in page if isinstance(e, Example) or (isinstance(e, Answer) and not e.usage)]
            for history in read_histories(self._store, dict.fromkeys(keys)):
                if history.trusted() and len(self._fields.of_events([history.event])):
                    self._events[history.key], self._index = history.event, None
            keep_latest(self._events, MAX_HELD)
            self._read += len(page)
        if self._events and self._index is None:
            self._index = NeighbourIndex(
                list(self._events), self._fields.of_events(list(self._events.values()))
            )


class NeighbourIndex:
    """A nearest-neighbour index.

    Words and categories are compared by the cosine of their tf-idf vectors, and numbers in standard
    deviations. Images are compared by their colours and edges, which needs no pretrained model.
    """

    def __init__(self, keys: list[str], events: Batch) -> None:
        # Slow to import, and needed only once there are trusted labels.
        from sklearn.feature_extraction import DictVectorizer
        from sklearn.feature_extraction.text import TfidfTransformer

        self._keys, self._names = keys, events.names
        self._counter, self._weigher = DictVectorizer(), TfidfTransformer()
        self._terms = self._weigher.fit_transform(self._counter.fit_transform(_terms(events)))
        self._numbers = np.ma.masked_invalid(events.numbers)
        self._scale = self._numbers.std(axis=0) if self._names else 1.0
        self._images = None if events.images is None else _PIXELS.encode(events)

    def nearest(self, event: Batch, count: int) -> list[str]:
        terms = self._weigher.transform(self._counter.transform(_terms(event)))
        distances = 2 - 2 * (self._terms @ terms.T).toarray().ravel()
        if self._names:
            gaps = (self._numbers - np.ma.masked_invalid(event.columns(self._names))) / self._scale
            distances += (gaps**2).mean(axis=1).filled(2.0)
        if self._images is not None:
            distances += 2 - 2 * self._images @ _PIXELS.encode(event)[0]
        return [self._keys[row] for row in np.argsort(distances, kind="stable")[:count]]


def _terms(events: Batch) -> list[dict[str, int]]:
    rows: list[dict[str, int]] = [{"": 1} for _ in range(len(events))]
    for row, text in zip(rows, events.texts or (), strict=False):
        row.update(dict.fromkeys(_WORD.findall(text[:MAX_CHARACTERS].lower()), 1))
    for name, values in events.categories.items():
        for row, value in zip(rows, values, strict=True):
            row[f"{name}={value}"] = 1
    return rows
