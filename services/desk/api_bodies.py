"""The bodies of the HTTP API. docs/reference/desk.md is the reference."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from labelsieve.core.entries import Hash
from labelsieve.core.messages import Name, Purpose, Role

MAX_HELD = 100
MAX_CORRECTIONS = 100

BudgetState = Literal["available", "used_for_now", "spent"]
"""`used_for_now` means that a rate or a share will allow more later, and `spent` that the total is gone."""


class NextRequest(Struct, frozen=True, forbid_unknown_fields=True):
    queue: Role | None = None
    besides: Annotated[frozenset[Name], Meta(max_length=MAX_HELD)] = frozenset()
    """Questions that the caller holds, and does not want again."""
    unskip: bool = False


class AnswerRequest(Struct, frozen=True, forbid_unknown_fields=True):
    question: Name
    label: Name | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None
    id: Name | None = None
    none_of_these: bool = False
    new_class: bool = False


class QuestionRequest(Struct, frozen=True, forbid_unknown_fields=True):
    question: Name


class UndoRequest(Struct, frozen=True, forbid_unknown_fields=True):
    question: Name
    answer: Name


class QuestionShown(Struct, frozen=True, omit_defaults=True):
    """All that anybody learns of a question before answering it."""

    id: str
    text: dict[str, str]
    fields: dict[str, Any]
    grid: list[list[float | None]] | None
    image: str | None = None
    """The event's image, if it has one, as a data URI of PNG or JPEG."""


class ClassShown(Struct, frozen=True):
    name: str
    description: str


class Turn(Struct, frozen=True):
    """The next question for the caller, if there is one, and the state of the caller's queue."""

    question: QuestionShown | None
    classes: list[ClassShown]
    lease_seconds: float
    waiting: int
    """The questions that the caller could answer now, this one included."""
    skipped: int
    held: int
    """The questions that the caller could answer if others did not hold them."""
    budgets: dict[Role, BudgetState]
    """Empty until the trainer has reported."""
    waiting_for_expert: int
    finished: bool
    """Whether `labelsieve run` has nothing more to ask this queue about its file."""


class Skipped(Struct, frozen=True):
    """The reply to a skip: the id by which to undo it."""

    id: str


class Saved(Struct, frozen=True):
    """The reply to an answer: its id and label, and why the question was asked."""

    id: str
    label: str | None
    purpose: Purpose
    reason: str | None


class Correction(Struct, frozen=True, forbid_unknown_fields=True):
    """A label for the event that has this key in the ledger."""

    key: Hash
    label: Name


class CorrectionsRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Corrections that were made together. Sent again with `undo`, the same request takes them back."""

    id: Annotated[str, Meta(min_length=1, max_length=100)]
    corrections: Annotated[list[Correction], Meta(min_length=1, max_length=MAX_CORRECTIONS)]
    undo: bool = False


class Corrected(Struct, frozen=True):
    """The reply to corrections: by event key, the reason for each one that was refused."""

    refused: dict[str, str]


class Done(Struct, frozen=True):
    """The reply to a request that has nothing to report."""


class Problem(Struct, frozen=True):
    """The reply to a request that failed."""

    error: str
