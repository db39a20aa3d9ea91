"""The interface between the loop and a learner. docs/guides/learners.md says how to implement it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from msgspec import Struct

from labelsieve.core.batch import EMPTY, Batch, Bools, Floats, Ints
from labelsieve.core.batch import Arrays as Arrays
from labelsieve.core.messages import Role, Vote

if TYPE_CHECKING:
    from labelsieve.features.field_encoder import VectorEncoder
    from labelsieve.learners.tuning.tuner import Tuner, TuningResult

OutOfSample = Mapping[str, tuple[str, float]]
"""By event key, the label and the confidence that a model would give had it not learned that event."""


@dataclass(frozen=True, slots=True)
class Case:
    """One event with all the labels and open questions that the ledger has for it."""

    key: str
    event: Batch
    """The event, as a batch of one."""
    position: int
    """How many events the stream had carried when this one entered the ledger."""
    votes: tuple[Vote, ...] = ()
    """The labellers' answers, oldest first and one for each labeller.

    They stay when an expert overrules them.
    """
    trusted: str | None = None
    """The label from an expert, an example or an outcome. It replaces the votes in the model."""
    waiting: frozenset[Role] = frozenset()
    """The roles that hold an open question about it."""
    labeller_rounds: int = 0
    """Questions put to labellers so far, answered or not."""
    expert_rounds: int = 0
    audited: bool = False
    """The model is certified on this event, so its label must not be used to choose hyperparameters."""


@dataclass(frozen=True, slots=True)
class Allowance:
    """How many questions the budget allows now, for labellers (`labels`) and for the expert (`reviews`)."""

    labels: int
    reviews: int
    events_seen: int
    final: bool = False
    """Whether the stream has ended, so that nothing is gained by saving labels."""
    labeller_cost: float = 1.0
    expert_cost: float = 10.0
    second_opinions: int | None = None
    """How many of the `labels` may be second opinions, if not all."""
    present: frozenset[str] | None = None
    """The labellers who are at work and could give one, if that is known."""


@dataclass(frozen=True, slots=True)
class Plan:
    """The questions that a learner wants to ask, best first. A second opinion counts as a label."""

    ask: Sequence[int] = ()
    """The rows of the candidates to ask a labeller about."""
    second_opinions: Sequence[str] = ()
    """Keys of cases for another labeller."""
    reviews: Sequence[str] = ()
    """Keys of cases for the expert."""
    dismiss: Sequence[int] = ()
    """Rows of the candidates that need not be shown again."""
    exclude: Sequence[str] = ()
    """Labellers who should not get these questions."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A learner's present estimate of the true label of an event that labellers have answered."""

    label: str
    """The best label. It is one that nobody gave only if the model has earned the right to overrule."""
    confidence: float
    """The probability that `label` is right."""
    suspicion: float
    """The probability that the label with the most votes is wrong."""
    suspect: bool


@dataclass(frozen=True, slots=True)
class Insight:
    """A learner's estimates about its labellers and its stream, for `status` and the metrics."""

    noise: float | None = None
    """The estimated share of labellers' answers that are wrong."""
    reliability: Mapping[str, float] = field(default_factory=dict)
    """For each labeller, the estimated share of answers that are right."""
    drift: float = 0.0
    """How strongly the latest answers point to a change in the stream, from 0 to 1."""
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """A 95% interval for each reliability, from trusted labels alone. It is (0, 1) where there are none."""
    excluded: Sequence[str] = ()
    """The labellers who seem to answer at random."""
    classifiers: Mapping[str, float] = field(default_factory=dict)
    """Each classifier's share of the model. The shares sum to 1."""
    may_overrule: bool = True
    """Whether the model has predicted enough answers to replace one with a label that nobody gave."""
    student: float = 0.0
    """The share of texts that the distilled model answers without the sentence encoder."""
    labels: int | None = None
    """How many votes and trusted labels the present model was fitted on, if the learner counts them."""
    tuning: "TuningResult | None" = None
    """How the tuned encoder compares with the frozen one, once there is one."""


@dataclass(frozen=True, slots=True)
class Assessment:
    """A model's output for a batch, with one row or item for each event."""

    probabilities: Floats
    worth: Floats
    """How much a label for the event would teach. Higher is more."""
    unfamiliar: Bools
    """Whether the event resembles nothing that was labelled."""


class Model(ABC):
    """A fitted model, which scores batches of events. It is immutable, so threads may share one."""

    classes: tuple[str, ...]

    @abstractmethod
    def probabilities(self, events: Batch) -> Floats:
        """Predict a row for each event, with a column for each of `classes`. Each row sums to 1."""

    def score(self, events: Batch) -> tuple[Floats, Floats]:
        """Return the probabilities, and how much each event is worth asking about (higher is more)."""
        probabilities = self.probabilities(events)
        return probabilities, 1 - probabilities.max(axis=1)

    def assess(self, events: Batch) -> Assessment:
        """Like `score`, and also mark the unfamiliar events. By default no event is unfamiliar."""
        return Assessment(*self.score(events), np.zeros(len(events), dtype=bool))

    def choose(self, probabilities: Floats) -> tuple[Ints, Floats]:
        """For each row of probabilities, return the column of the class to predict and its probability."""
        columns = self._miss_risks(probabilities).argmax(axis=1)
        return columns, probabilities[np.arange(len(columns)), columns]

    def encoders(self) -> Sequence["VectorEncoder"]:
        """The encoders whose pretrained models it needs beside what `dump` gives."""
        return ()

    def background(self) -> Batch:
        """A few typical events, whose values stand in for a field that is taken out to find the reasons.

        A field that they lack is left blank instead.
        """
        return EMPTY

    def _miss_risks(self, probabilities: Floats) -> Floats:
        """The expected cost of not predicting each class. By default every miss costs the same."""
        return probabilities

    @abstractmethod
    def dump(self) -> tuple[dict[str, Any], Arrays]:
        """Serialise the model as settings that JSON can hold and plain numeric arrays, without pickling.

        Arrays whose names agree up to their last "/" form one part, which is stored and fetched only when it
        has changed.
        """

    @classmethod
    @abstractmethod
    def load(cls, settings: dict[str, Any], arrays: Arrays) -> Self:
        """Rebuild a model from the result of `dump`."""


class Learner(ABC):
    """Turns labelled events into a model, verdicts on the answers, and new questions.

    A learner stores nothing itself. After a restart it is given the whole ledger again.
    """

    options_type: ClassVar[type[Struct]]
    """The struct that defines the keys of the task's [learner] table, other than `name`."""
    model_type: ClassVar[type[Model]]
    sample_size: ClassVar[int] = 0
    """How many unlabelled texts the learner can use. Of events with no text, it gets at most 1,000."""
    predicts_out_of_sample: ClassVar[bool] = False
    """Whether it implements `out_of_sample`. If not, it is never taught an audited event."""
    pool_size: ClassVar[int] = 1000
    """The most candidates that `plan` is shown. When there are more, the oldest are dropped."""
    tuner: "Tuner | None" = None
    """What tunes its encoder, if anything does. The trainer stores the result, as it is slow to make."""
    waits_for_model = True
    """Whether `fit` waits for a background fit when there is no model to go on with. The trainer sets it."""

    @abstractmethod
    def __init__(self, options: Any, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def learn(self, cases: Sequence[Case], classes: tuple[str, ...]) -> None:
        """Take these cases, each replacing all that was known under its key.

        A case comes when it is asked about, and again whenever it changes; an undo may leave it with no
        label. On a rebuild the whole ledger comes in pages. `classes` only ever grows, at its end.
        """

    def observe(self, sample: Batch) -> None:  # noqa: B027
        """Take unlabelled events, drawn uniformly from the latest part of the stream."""

    def fit(self) -> None:  # noqa: B027
        """Fit the model to all that `learn` and `observe` were given. The methods below only read it."""

    @abstractmethod
    def model(self) -> Model | None:
        """Return the model of all that was learned, or None if there are no labels.

        It is the same object for as long as nothing has changed.
        """

    @abstractmethod
    def plan(self, candidates: Batch, allowance: Allowance) -> Plan:
        """Choose questions about recent candidates (oldest first) and past cases. None need be asked.

        A candidate's id is the key that its case would have.
        """

    @abstractmethod
    def verdicts(self) -> Mapping[str, Verdict]:
        """Return a verdict, by key, for each case that has votes and no trusted label."""

    @abstractmethod
    def explain(self, key: str) -> str:
        """Say in a sentence or two, for the expert, why this case is under review."""

    def insight(self) -> Insight:
        return Insight()

    def out_of_sample(self, keys: Sequence[str]) -> OutOfSample:
        """Predict these cases as if neither they nor their copies had been learned.

        The result has a label and its probability for each key that the learner has learned.
        """
        return {}

    def refit_in(self, executor: Executor, standing: Model | None = None) -> None:  # noqa: B027
        """From now on, leave slow work to this executor, and let a later `model` take up its result.

        `model` may return `standing`, which scorers already have, until it has fitted one of its own.
        """

    def checkpoint(self) -> tuple[dict[str, Any], Arrays] | None:
        """What `resume` needs, in the form of `Model.dump`. None if fitting from nothing is quick enough."""
        return None

    def resume(self, settings: dict[str, Any], arrays: Arrays) -> None:  # noqa: B027
        """Take an earlier learner's `checkpoint`, to save time in the first fit.

        The whole ledger is still given afterwards. It is the truth, and may be older or newer than this.
        """

    def is_behind(self) -> bool:
        """Whether the present model lacks some of the cases, because their fit is still in the background."""
        return False

    def finish(self) -> None:
        """Do now whatever fitting was put off, so that the next model is the best of what was learned."""
        self.fit()
