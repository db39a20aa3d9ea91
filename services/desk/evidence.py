"""What speaks against a doubted label: the model's reasons for another class, and similar labelled events."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from labelsieve.core.batch import Batch, Ints
from labelsieve.core.classes import Classes
from labelsieve.core.errors import LabelsieveError
from labelsieve.core.messages import Event, Reason
from labelsieve.learners.base import Verdict
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import first_seen_in
from labelsieve.ledger.store import PAGE, Store
from labelsieve.serving.explanations import reasons
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.release import DEFAULT_REASONS, Release
from labelsieve.serving.storage import StoredRelease

from .api_bodies import QuestionShown
from .desk import DeskService
from .display import Display

NEAREST = 3
MAX_COMPARED = 5000
"""The nearest events are looked for among about this many of the latest labelled ones."""
REASONS_SECONDS = 2.0
"""After this long, a page goes out with the reasons that it has. A long text may take seconds to explain."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Grounds:
    """The case against one doubted label."""

    rival: str
    """The class that the model finds likeliest, apart from the doubted one."""
    reasons: Sequence[Reason]
    nearest: Sequence[tuple[QuestionShown, str]]
    """Similar events whose labels are not doubted, each with its label."""


class EvidenceFinder:
    """Finds the evidence for a page's doubted labels. It loads the model only once a page has any."""

    def __init__(self, desk: DeskService) -> None:
        self._desk, self._display, self._stored = desk, Display(desk.task), StoredRelease()
        self._one_at_a_time = asyncio.Lock()

    async def find(self, histories: Sequence[History], verdicts: Mapping[str, Verdict]) -> dict[str, Grounds]:
        """By key, the evidence for those of these events whose labels are doubted.

        An event with an open question gets none, and is nobody's neighbour, so that no answer is swayed.
        """
        classes, read = self._desk.classes(), self._desk.backend.read

        def is_doubted(history: History) -> bool:
            return bool((verdict := verdicts.get(history.key)) and verdict.suspect and not history.trusted())

        def may_show(history: History) -> bool:
            return not history.erased and not history.unanswered() and bool(history.given_label(classes))

        if not (doubted := [history for history in histories if is_doubted(history) and may_show(history)]):
            return {}
        async with self._one_at_a_time:
            try:
                await read(self._stored.refresh)
                others: list[History] = []
                for after in reversed(range(0, await read(lambda store: store.length()), PAGE)):
                    page = await read(partial(_entered, after=after))
                    others += (history for history in page if may_show(history) and not is_doubted(history))
                    if len(others) >= MAX_COMPARED:
                        break
                if release := self._stored.release:
                    return await asyncio.to_thread(self._weigh, release, classes, doubted, others)
            except LabelsieveError as error:
                log.warning("the Labels page has no reasons, as the model cannot be used: %s", error)
        return {}

    def _weigh(
        self, release: Release, classes: Classes, doubted: list[History], others: list[History]
    ) -> dict[str, Grounds]:
        from labelsieve.labellers.examples import NeighbourIndex  # scikit-learn is slow to import.

        (doubted, events), (others, compared) = _usable(release, doubted), _usable(release, others)
        names = [classes.find(name) or name for name in release.model.classes]
        if not doubted or len(names) < 2:
            return {}
        # The model has learned the doubted label too, if only a little, so that label may be its likeliest.
        is_given = np.array([[name == history.given_label(classes) for name in names] for history in doubted])
        probabilities = Predictor(release).assess(events)[1].assessment.probabilities
        rivals = np.where(is_given, -1, probabilities).argmax(axis=1)
        found = _reasons_in_time(release.explaining(DEFAULT_REASONS), events, rivals)
        by_key = {history.key: history for history in others}
        index = NeighbourIndex(list(by_key), compared) if others else None
        evidence = {}
        for row, history in enumerate(doubted):
            nearest = (
                [by_key[key] for key in index.nearest(events.span(row, row + 1), NEAREST)] if index else []
            )
            shown = [
                (self._display.show("", near.event), near.given_label(classes) or "") for near in nearest
            ]
            evidence[history.key] = Grounds(names[rivals[row]], found[row], shown)
        return evidence


def _reasons_in_time(release: Release, events: Batch, columns: Ints) -> list[list[Reason]]:
    """The reasons for as many of the first events as there is time for, in batches that double in size."""
    found: list[list[Reason]] = []
    deadline = time.monotonic() + REASONS_SECONDS
    while len(found) < len(events) and time.monotonic() < deadline:
        start, stop = len(found), 2 * len(found) + 1
        found += reasons(release, events.span(start, stop), columns[start:stop])
    return found + [[]] * (len(events) - len(found))


def _entered(store: Store, after: int) -> list[History]:
    return first_seen_in(store.read(after), store)


def _usable(release: Release, histories: list[History]) -> tuple[list[History], Batch]:
    """Those of the events that have the model's fields, and their batch."""
    events = release.schema.of_events([Event(history.key, history.event.data) for history in histories])
    usable = set(events.ids)
    return [history for history in histories if history.key in usable], events
