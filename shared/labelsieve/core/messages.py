"""The messages that travel on a task's topics. docs/reference/messages.md describes each one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field, structs

from labelsieve.core.batch import Record
from labelsieve.core.classes import read_label
from labelsieve.core.errors import InputError
from labelsieve.core.keys import event_key, fingerprint

Role = Literal["labeller", "expert"]
ROLES: tuple[Role, ...] = ("labeller", "expert")
Purpose = Literal["label", "review", "audit", "call", "outcome"]
"""Why a question is asked. One for an "outcome" is sent to nobody: it is an audit that waits for one."""
TrustedSource = Literal["outcome", "expert", "example"]
MAX_NAME = 200
Name = Annotated[str, Meta(max_length=MAX_NAME, pattern=r"\S")]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Share = Annotated[float, Meta(ge=0, le=1)]
MODEL = "model"
"""The `source` of a prediction that no labeller decided."""
OUTCOME = "outcome"
"""The `routing.reference` under which outcomes answer the audits."""
MAX_REASONS = 20
MAX_WEIGHT = 1e9
Weight = Annotated[float, Meta(ge=1, le=MAX_WEIGHT)]


class Event(Struct, frozen=True, dict=True):
    """One thing to classify, as it arrived."""

    id: str
    data: Record

    @cached_property
    def key(self) -> str:
        """A hash of the id and the content, since a stream may use an id again for another event."""
        return event_key(self.id, self.data)

    @property
    def format_2_key(self) -> str:
        """The key that this event had before format 3, which depended on how its values were written."""
        return fingerprint(self.id, self.data)


class Position(Struct, frozen=True, gc=False):
    """Where an event stands on the events topic. `row` counts the events inside one Kafka record."""

    partition: Annotated[int, Meta(ge=0, lt=2**31)]
    offset: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    row: Annotated[int, Meta(ge=0)] = 0
    topic_id: Annotated[str, Meta(max_length=40)] = ""
    """The start of Kafka's id for the topic, which changes when the topic is deleted and created again."""


class Reason(Struct, frozen=True, gc=False):
    """A field's value, or a word of a text, that speaks for the predicted label."""

    field: str
    value: str
    weight: float
    """How far the label's log-odds fall when this alone is taken out. A weight of 0.69 halves its odds."""


class Prediction(Struct, omit_defaults=True, gc=False):
    """The label that an event was given, and how far to trust it. With no model yet, the label is None."""

    id: str
    label: str | None
    confidence: float
    model: int
    """The version of the model that made the prediction."""
    position: Position | None = None
    fields: Record | None = None
    """The event's values at the paths under `input.pass_through`."""
    # These two use a factory so that msgspec writes them even when they are false.
    sure: bool = field(default_factory=bool)
    """Whether audits have shown that predictions like this one reach the task's `routing.precision`."""
    unfamiliar: bool = field(default_factory=bool)
    """Whether the event resembles none of the labelled ones."""
    probabilities: dict[str, float] | None = None
    source: str | None = None
    """If the task defers, who decided the label: "model", or a labeller's name."""
    reasons: list[Reason] | None = None
    """If they were asked for, what most moved the model towards the label, strongest first."""
    missed_call: bool = False
    """Whether the event should have gone to the language model, but no answer could be had in time."""


class Sampling(Struct, frozen=True):
    """How the event of an audit or a drift check was predicted and drawn."""

    confidence: Share
    """The model's own confidence, before calibration."""
    sure: bool
    """The prediction was sure, or would have been if `sure` had not been suspended."""
    weight: Weight
    """The event's weight in the draw."""
    mean_weight: Weight = 1.0
    """The mean weight of all the events that it was drawn from."""


class Notes(Struct, frozen=True, omit_defaults=True):
    """What the trainer knew when it asked a question. Showing it first would bias whoever answers."""

    events_seen: Count = 0
    reason: str | None = None
    prediction: str | None = None
    """For an audit, the label that was published for the event."""
    stands_for: Annotated[float, Meta(ge=0, le=2**53)] = 1.0
    """For an audit, how many events there were in the interval from which this one was drawn."""
    drawn_at: Count | None = None
    """How many events had been seen when that interval ended. None for a file, which is scored repeatedly."""
    sampling: Sampling | None = None


NO_NOTES = Notes()


class Question(Struct, frozen=True, omit_defaults=True, tag="question"):
    """A request for a label."""

    id: str
    role: Role
    purpose: Purpose
    event: Event
    classes: tuple[str, ...]
    asked_at: float
    expires_at: float
    exclude: tuple[str, ...] = ()
    """The labellers who should not answer, such as those who already have."""
    notes: Notes = NO_NOTES
    to: str = ""
    """The name of the language model that is asked, or empty for a question to people."""

    @property
    def key(self) -> str:
        return key_of(self.id)


def question_id(key: str, purpose: Purpose, round_number: int) -> str:
    return f"{key}-{purpose}-{round_number}"


def key_of(question: str) -> str:
    """The key of the event that the question with this id is about."""
    return question.partition("-")[0]


class Usage(Struct, frozen=True, omit_defaults=True):
    """How many tokens a call to a language model used, or why it failed."""

    input_tokens: Count = 0
    output_tokens: Count = 0
    problem: Annotated[str, Meta(max_length=1000)] | None = None
    charged: bool = True
    retry: bool = False
    retry_after: Annotated[float, Meta(ge=0, le=86400)] = 0.0


class Answer(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag="answer"):
    """A labeller's or an expert's reply to a question. One with no label is an abstention."""

    question: Name
    labeller: Name
    label: Name | int | None
    id: Annotated[str, Meta(max_length=200)] = ""
    """Defaults to a fingerprint of the answer, so that one delivered twice counts once."""
    answered_at: float | None = None
    none_of_these: bool = False
    supersedes: Name | None = None
    undo: bool = False
    """Takes back the answer named by `supersedes`, and opens its question again."""
    skip: bool = False
    """Leaves the question to others. It stays open, and costs nothing unless one of them answers."""
    usage: Usage | None = None

    @property
    def key(self) -> str:
        return key_of(self.question)

    def with_id(self) -> "Answer":
        return self if self.id else structs.replace(self, id=fingerprint(self))


@dataclass(frozen=True, slots=True)
class Vote:
    """The label that one labeller gives an event, after any undos and corrections."""

    labeller: str
    label: str


class Outcome(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag="outcome"):
    """A true label that became known later. It names the event, or its position on the events topic."""

    label: Name | int
    event: Event | None = None
    position: Position | None = None
    id: Annotated[str, Meta(max_length=200)] = ""
    new_class: bool = False
    """Whether to add the label as a new class if the task does not have it."""
    by: Annotated[str, Meta(max_length=MAX_NAME)] = ""
    """The name of whoever reported the outcome."""
    undo: bool = False
    """Takes back the event's outcome that was sent with this `id`."""


class Label(Struct, frozen=True):
    """The best estimate of an event's true label, from all that was said about it."""

    key: str
    event: Event
    label: str | None
    confidence: float
    source: TrustedSource | Literal["labeller", "model", "none"]
    suspicion: float
    answers: tuple[Record, ...]
    entry: int
    """The ledger's length when this was made. Of two labels for one key, the one with the higher counts."""
    settled: tuple[str, ...] = ()
    """The ids of the questions to people about this event that need no answer any more."""


class CleanedLabel(Label, frozen=True, kw_only=True):
    """The best label for a row of a file. `suspicion` is the chance that the `given` label is wrong."""

    given: str | None


class Rejection(Struct, frozen=True, omit_defaults=True):
    """A record that could not be used, and why."""

    reason: str
    topic: str
    partition: int
    offset: int
    row: int | None = None
    record: str | None = None


def read_reply(value: bytes) -> Answer | Outcome:
    """Decode a record of the answers topic. `type` may be left out of an answer."""
    try:
        fields = msgspec.json.decode(value, type=dict[str, Any])
        if type(fields.get("label", "")) not in (str, int):
            fields["label"] = read_label(fields["label"])
        reply: Answer | Outcome = msgspec.convert({"type": "answer", **fields}, Answer | Outcome)
    except (InputError, ValueError, RecursionError) as error:
        raise InputError(f"not a valid answer or outcome: {error}") from None
    return reply
