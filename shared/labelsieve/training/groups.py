"""Grouping the recent events that fit nothing, so that the expert can spot a new class."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec import Struct

from labelsieve.core.batch import Floats
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Event
from labelsieve.features import EncoderNames
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.store import Store

STORED_AS, SINCE = "groups", "groups_since"
RECENT = 600
MAX_BYTES = 4_000_000
"""The most bytes that the events waiting to be grouped may take together."""
MIN_MEMBERS = 5
TYPICAL = 5
MAX_GROUPS = 20


class Group(Struct, frozen=True):
    """Events that resemble each other but fit no class, and so may be a new class."""

    id: str
    members: list[Event]
    """The group's events, the most typical first."""

    @property
    def typical(self) -> list[Event]:
        return self.members[:TYPICAL]


def read_groups(store: Store) -> list[Group]:
    """The stored groups, the largest first."""
    return msgspec.json.decode(store.get(STORED_AS) or b"[]", type=list[Group])


class UnfamiliarEvents:
    def __init__(self, store: Store) -> None:
        self._store, self._groups = store, read_groups(store)
        self._since: dict[str, float] = {}
        self._events: dict[str, Event] = {}
        self._sizes: dict[str, int] = {}
        self._grouped: set[str] = set()
        self.add([event for group in self._groups for event in group.members], float(store.get(SINCE) or 0))

    def held(self) -> list[tuple[Event, float]]:
        """Every event that is held, with its time of arrival, or an earlier time if that is unknown."""
        grouped = {event.key: event for group in self._groups for event in group.members}
        oldest = float(self._store.get(SINCE) or self._store.now())
        return [(event, self._since.get(key, oldest)) for key, event in (grouped | self._events).items()]

    def forget(self, gone: Callable[[Event, float], bool]) -> None:
        """Drop the events for which `gone` is true, and the groups, which the next `regroup` makes again."""
        self._drop(*(event.key for event, since in self.held() if gone(event, since)))
        self._groups, self._grouped = [], set()
        self._store.put({STORED_AS: b""})

    def add(self, events: list[Event], since: float = 0.0) -> None:
        since = since or (self._store.now() if events else 0.0)
        for event in events:
            self._since.setdefault(key := event.key, since)
            self._events[key], self._sizes[key] = event, len(msgspec.json.encode(event))
        while events and (len(self._events) > RECENT or sum(self._sizes.values()) > MAX_BYTES):
            self._drop(next(iter(self._events)))

    def regroup(self, ledger: Ledger, encoders: EncoderNames) -> None:
        """Group the events anew if they changed. A group is settled once a typical member has an outcome."""
        fields = ledger.schema
        raised = [key for key in list(ledger.without_class)[-RECENT:] if key not in self._events]
        histories = dict(zip(self._events, ledger.index.find([*self._events.values()]), strict=True))
        histories |= {history.event.key: history for history in ledger.histories(raised).values()}
        self.add([history.event for key, history in histories.items() if key not in self._events])
        for group in self._groups:
            shown = (histories.get(event.key) for event in group.typical)
            if any(history and (found := history.trusted()) and found[1] == "outcome" for history in shown):
                self._drop(*(event.key for event in group.members))
        self._drop(*(key for key in self._events if histories[key].trusted()))
        if self._events.keys() == self._grouped and (self._grouped or not self._groups):
            return
        self._grouped = set(self._events)
        usable = {key: event for key, event in self._events.items() if len(fields.of_events([event]))}
        self._groups = _groups(list(usable.values()), fields, encoders) if len(usable) >= MIN_MEMBERS else []
        since = min(self._since.values(), default=self._store.now())
        self._store.put({STORED_AS: msgspec.json.encode(self._groups), SINCE: b"%f" % since})

    def _drop(self, *keys: str) -> None:
        for key in keys:
            self._events.pop(key, None)
            self._sizes.pop(key, None)
            self._since.pop(key, None)


def _groups(events: list[Event], fields: Schema, encoders: EncoderNames) -> list[Group]:
    # Slow to import.
    from sklearn.cluster import HDBSCAN

    from labelsieve.features.space import FeatureSpace

    batch = fields.of_events(events)
    points = FeatureSpace.fit(batch, encoders).transform(batch)
    distances: Floats = np.sqrt(points.distances(points).clip(0))
    distances = (distances + distances.T) / 2
    # Leaves, since two kinds in one group are worse than one kind in two.
    clusterer = HDBSCAN(MIN_MEMBERS, metric="precomputed", cluster_selection_method="leaf", copy=True)
    labels = clusterer.fit_predict(distances)
    if labels.max() < 0:
        # It never makes a single group of all, which is what one new kind of event gives.
        labels = clusterer.set_params(cluster_selection_method="eom", allow_single_cluster=True).fit_predict(
            distances
        )
    groups = []
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        members = [
            events[row] for row in rows[np.argsort(distances[np.ix_(rows, rows)].sum(axis=1), kind="stable")]
        ]
        groups.append(Group(fingerprint([event.key for event in members[:TYPICAL]]), members))
    return sorted(groups, key=lambda group: -len(group.members))[:MAX_GROUPS]
