"""Grouping the recent events that fit nothing, so that the expert can spot a new class."""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from labelsieve.core.batch import Bools, Floats
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Event
from labelsieve.features import EncoderNames
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Model
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.store import Store

STORED_AS, SINCE = "groups", "groups_since"
RECENT = 600
MAX_BYTES = 4_000_000
"""The most bytes that the events waiting to be grouped may take together."""
MIN_MEMBERS = 5
TYPICAL = 5
MAX_GROUPS = 20
DECIDED = "decided"
"""The id of a stored group that is never shown. It holds the events that an expert labelled or dismissed."""
FAIRLY_NEAR, FURTHER = 20, 1.3
"""A kind of event may be split into several groups. To reach from one into the next, look at this many
neighbours, up to this many times as far away as an event's nearest few."""
MAX_DECIDED = 300
"""How many of those are remembered, beside the `RECENT` others, so that their like are not shown again."""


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
    return [group for group in _stored(store) if group.id != DECIDED]


def _stored(store: Store) -> list[Group]:
    return msgspec.json.decode(store.get(STORED_AS) or b"[]", type=list[Group])


class UnfamiliarEvents:
    """Holds the latest events that the model found unfamiliar, or that a labeller placed in no class."""

    def __init__(self, store: Store) -> None:
        self._store, self._groups = store, _stored(store)
        self._since: dict[str, float] = {}
        self._events: dict[str, Event] = {}
        self._sizes: dict[str, int] = {}
        self._decided = {
            event.key for group in self._groups if group.id == DECIDED for event in group.members
        }
        self._grouped: tuple[dict[str, str | None], set[str]] | None = None
        """What was last grouped: the undecided events' classes by key, and the decided events' keys."""
        self.add([event for group in self._groups for event in group.members], float(store.get(SINCE) or 0))

    def held(self) -> list[tuple[Event, float]]:
        """Every event that is held, with its time of arrival, or an earlier time if that is unknown."""
        grouped = {event.key: event for group in self._groups for event in group.members}
        oldest = float(self._store.get(SINCE) or self._store.now())
        return [(event, self._since.get(key, oldest)) for key, event in (grouped | self._events).items()]

    def forget(self, gone: Callable[[Event, float], bool]) -> None:
        """Drop the events for which `gone` is true, and the groups, which the next `regroup` makes again."""
        self._drop(*(event.key for event, since in self.held() if gone(event, since)))
        self._groups, self._grouped = [], None
        self._store.put({STORED_AS: b""})

    def add(self, events: list[Event], since: float = 0.0) -> None:
        since = since or (self._store.now() if events else 0.0)
        for event in events:
            self._since.setdefault(key := event.key, since)
            self._events[key], self._sizes[key] = event, len(msgspec.json.encode(event))
        if events:
            self._drop(*[key for key in self._events if key not in self._decided][:-RECENT])
            self._drop(*[key for key in self._events if key in self._decided][:-MAX_DECIDED])
            while sum(self._sizes.values()) > MAX_BYTES:
                self._drop(next(iter(self._events)))

    def regroup(self, ledger: Ledger, model: Model | None, encoders: EncoderNames) -> None:
        """Group the events that still need the expert, if they have changed since the last time."""
        fields = ledger.schema
        raised = ledger.histories(list(ledger.without_class)[-RECENT:]).values()
        self.add([history.event for history in raised if history.event.key not in self._events])
        histories = dict(zip(self._events, ledger.index.find([*self._events.values()]), strict=True))
        trusted = {key: label for key, history in histories.items() if (label := history.trusted())}
        self._decided = {key for key, (_, source) in trusted.items() if source == "outcome"}
        self._decided |= histories.keys() & ledger.changes.dismissed
        self._drop(*(trusted.keys() - self._decided))
        usable = [event for event in self._events.values() if len(fields.of_events([event]))]
        decided = [event for event in usable if event.key in self._decided]
        waiting = [event for event in usable if event.key not in self._decided]
        classes = {key: ledger.classes.find(trusted[key][0]) for key in self._decided & trusted.keys()}
        if model and waiting:
            found = model.assess(fields.of_events(waiting))
            predicted = (model.classes[column] for column in found.probabilities.argmax(axis=1))
            classes |= {event.key: name for event, name in zip(waiting, predicted, strict=True)}
            # The model may have learned their kind since it met them. A labeller's word stands all the same.
            waiting = [
                e
                for e, is_new in zip(waiting, found.unfamiliar, strict=True)
                if is_new or histories[e.key].fits_no_class()
            ]
        grouped = {event.key: classes.get(event.key) for event in waiting}, {event.key for event in decided}
        if grouped == self._grouped or not (self._events or self._groups):
            return
        groups = _groups(waiting, decided, classes, fields, encoders) if len(waiting) >= MIN_MEMBERS else []
        self._groups, self._grouped = [*groups, Group(DECIDED, decided)], grouped
        since = min(self._since.values(), default=self._store.now())
        self._store.put({STORED_AS: msgspec.json.encode(self._groups), SINCE: b"%f" % since})

    def _drop(self, *keys: str) -> None:
        for key in keys:
            self._events.pop(key, None)
            self._sizes.pop(key, None)
            self._since.pop(key, None)


def _groups(
    events: list[Event],
    decided: list[Event],
    classes: Mapping[str, str | None],
    fields: Schema,
    encoders: EncoderNames,
) -> list[Group]:
    """Cluster the events, and leave out each cluster that lies among those that were `decided`.

    `classes` has, by key, the class that each event was given or is predicted to be of.
    """
    # Slow to import.
    from sklearn.cluster import HDBSCAN

    from labelsieve.features.space import FeatureSpace

    batch = fields.of_events([*events, *decided])
    points = FeatureSpace.fit(batch, encoders).transform(batch)
    distances: Floats = np.sqrt(points.distances(points).clip(0))
    distances = (distances + distances.T) / 2
    named = np.array([classes.get(event.key) or "" for event in (*events, *decided)], dtype=object)
    is_like_decided = _like_decided(distances[: len(events)], named)
    distances = distances[: len(events), : len(events)]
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
        if is_like_decided[rows].mean() > 0.5:
            continue
        members = [
            events[row] for row in rows[np.argsort(distances[np.ix_(rows, rows)].sum(axis=1), kind="stable")]
        ]
        groups.append(Group(fingerprint([event.key for event in members[:TYPICAL]]), members))
    return sorted(groups, key=lambda group: -len(group.members))[:MAX_GROUPS]


def _like_decided(distances: Floats, classes: NDArray[np.object_]) -> Bools:
    """Mark the events that have a decided one very near, or fairly near and in the class predicted for them.

    `distances` has a row for each undecided event, and columns for those and then for the decided ones.
    """
    rows = np.arange(len(distances))
    # The nearest of all is the event itself.
    neighbours = np.argsort(distances, axis=1, kind="stable")[:, : FAIRLY_NEAR + 1]
    gaps = np.take_along_axis(distances, neighbours, axis=1)
    reach = gaps[:, : MIN_MEMBERS + 1].max(axis=1, keepdims=True)
    agrees = (classes[neighbours] == classes[rows, None]) & classes[neighbours].astype(bool)
    near = gaps <= np.where(agrees, FURTHER * reach, reach)
    return np.asarray((near & (neighbours >= len(rows))).any(axis=1))
