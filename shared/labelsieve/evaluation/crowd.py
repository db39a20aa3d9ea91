"""Simulated labellers and experts. An answer depends only on the seed, the event and who is asked."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from labelsieve.core.batch import Batch, Floats
from labelsieve.core.classes import Classes
from labelsieve.core.errors import InputError
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer, Event, Question, Role, Usage
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.task import Simulation

EXPERT = "expert-sim"
_ROWS_FOR_CENTRES = 20_000


def labeller_noise(settings: Simulation) -> dict[str, float]:
    """Each simulated labeller's name and share of wrong answers."""
    if isinstance(settings.labellers, dict):
        return settings.labellers
    return {f"labeller-sim-{number}": settings.noise for number in range(1, settings.labellers + 1)}


def answer_delay(mean: float, rng: np.random.Generator) -> float:
    """Seconds until a simulated answer comes. They vary, so answers come out of order."""
    return mean * rng.uniform(0.5, 1.5)


class Crowd:
    """Answers questions about the events of a labelled set."""

    def __init__(self, data: Labelled | IndexedFile, settings: Simulation, seed: int) -> None:
        self._data = data
        self._settings = settings
        self._seed = seed
        self._noise = labeller_noise(settings)
        self._replays = any(data.answers)
        self.recorded = (
            {vote.labeller for votes in data.answers for vote in votes} if self._replays else set()
        )
        if settings.labeller and settings.labeller not in self.recorded:
            names = ", ".join(sorted(self.recorded)[:10]) or "none"
            raise InputError(
                f"no recorded answer is by {settings.labeller!r}; the data's labellers are: {names}"
            )
        classes = Classes(sorted(filter(None, set(data.labels))))
        self.classes = classes.names
        self._find = classes.find
        self._row_of = (data if isinstance(data, IndexedFile) else _Rows(data.events)).row_of

    def truth(self, event: Event) -> str | None:
        return self._find(self._data.labels[self._row_of(event)])

    def answer(self, question: Question) -> Answer:
        name, label = self._said(self._row_of(question.event), question.role, question.exclude, question.to)
        usage = Usage() if question.to else None
        return Answer(question.id, question.to or name, label, id=f"{question.id}-simulated", usage=usage)

    def would_say(self, language_model: str, row: int) -> str | None:
        """The class that a call to this language model about this row would get."""
        return self._find(self._said(row, "labeller", (), language_model)[1])

    def _said(self, row: int, role: Role, exclude: tuple[str, ...], to: str) -> tuple[str, str | None]:
        """Who answers such a question, and with what label."""
        rng = np.random.default_rng([self._seed, row, int(fingerprint(role, exclude), 16)])
        if role == "expert":
            return EXPERT, self._noisy_label(row, self._settings.expert_noise, rng)
        if self._replays:
            recorded = [vote for vote in self._data.answers[row] if vote.labeller not in exclude]
            if only := to if to in self.recorded else self._settings.labeller:
                recorded = [vote for vote in recorded if vote.labeller == only]
            vote = recorded[rng.integers(len(recorded))] if recorded else None
            return (vote.labeller, vote.label) if vote else ("nobody", None)
        if free := [name for name in self._noise if name not in exclude]:
            name = free[rng.integers(len(free))]
            return name, self._noisy_label(row, self._noise[name], rng)
        return "nobody", None

    def _noisy_label(self, row: int, noise: float, rng: np.random.Generator) -> str | None:
        """The row's true label or, with probability `noise`, a wrong one of the task's kind of noise."""
        truth, kind = self._find(self._data.labels[row]), self._settings.noise_kind
        if truth is None or len(self.classes) < 2:
            return truth
        if kind == "hard":
            # From the easiest event to the hardest the chance rises evenly, and its mean stays `noise`.
            noise += min(noise, 1 - noise) * (2 * self._geometry.hardness[row] - 1)
        if rng.random() >= noise:
            return truth
        if kind == "uniform":
            return str(rng.choice([name for name in self.classes if name != truth]))
        nearest = (
            self._geometry.nearest_wrong_class[row]
            if kind == "hard"
            else self._geometry.nearest_class[self.classes.index(truth)]
        )
        return self.classes[int(nearest)]

    @cached_property
    def _geometry(self) -> "_Geometry":
        column = {name: index for index, name in enumerate(self.classes)}
        labels = np.array([column.get(self._find(label) or "", -1) for label in self._data.labels])
        data = self._data.load() if isinstance(self._data, IndexedFile) else self._data
        return _Geometry(data, labels, len(self.classes))


class SimulatedModels:
    """Stands in for the task's language models. The crowd answers at once, and no endpoint is called."""

    def __init__(self, crowd: Crowd) -> None:
        self._crowd = crowd
        self._replies: list[Answer] = []

    @property
    def busy(self) -> bool:
        return bool(self._replies)

    def send(self, calls: Sequence[Question]) -> None:
        self._replies += map(self._crowd.answer, calls)

    def collect(self, timeout: float | None) -> list[Answer]:
        replies, self._replies = self._replies, []
        return replies

    def close(self) -> None:
        pass


class _Rows:
    """Finds an event's row in the data. Events that share an id are told apart by their content."""

    def __init__(self, events: Batch) -> None:
        self._records = events.records
        self._row = dict(zip(events.ids, range(len(events)), strict=True))
        self._rows_by_id: dict[str, list[int]] = defaultdict(list)
        if len(self._row) < len(events):
            for row, event_id in enumerate(events.ids):
                self._rows_by_id[event_id].append(row)

    def row_of(self, event: Event) -> int:
        if event.id not in self._row:
            raise InputError(f"the simulation's data has no event {event.id!r}")
        rows = self._rows_by_id.get(event.id, ())
        same = (row for row in rows if Event(event.id, self._records[row]).key == event.key)
        return next(same, self._row[event.id])


class _Geometry:
    """Which classes look alike and which events are hard, by distance to each class's centre."""

    def __init__(self, data: Labelled, labels: np.ndarray, count: int) -> None:
        # Imported here, as scikit-learn is slow to load and uniform noise does not need it.
        from labelsieve.learners.paper.features import Vectoriser

        sample = data.events.pick(range(0, len(data), len(data) // _ROWS_FOR_CENTRES + 1))
        rows = Vectoriser(sample).transform(data.events)
        members = (labels == np.arange(count)[:, None]).astype(float)
        centres = sparse.csr_array(members / members.sum(axis=1, keepdims=True)) @ rows
        centres = centres.toarray() if sparse.issparse(centres) else centres

        def distances(points: Floats) -> Floats:
            """The squared distances to the centres, up to a constant for each point."""
            return np.asarray((centres**2).sum(axis=1) - 2 * (points @ centres.T))

        self.nearest_class = (distances(centres) + np.diag(np.full(count, np.inf))).argmin(axis=1)
        to_centres, every = distances(rows), np.arange(len(labels))
        own = to_centres[every, labels]
        to_centres[every, labels] = np.inf
        self.nearest_wrong_class = to_centres.argmin(axis=1)
        self.hardness = ((own - to_centres.min(axis=1)).argsort().argsort() + 0.5) / len(labels)
