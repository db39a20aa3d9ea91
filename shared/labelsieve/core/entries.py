"""The entries of the ledger besides questions and answers, and the requests that lead to some of them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from labelsieve.core.classes import MAX_CLASSES
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer, Count, Event, Name, Notes, Purpose, Question

Action = Literal[
    "exclude",
    "include",
    "add",
    "rename",
    "merge",
    "remove",
    "split",
    "pin",
    "unpin",
    "erase",
    "dismiss",
    "import",
]
Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{24}$")]


class Example(Struct, frozen=True, omit_defaults=True, tag="example"):
    """A label that came without a question: an example, an outcome or an import.

    Examples and outcomes are trusted. An import counts as its labeller's answer.
    """

    id: str
    event: Event
    label: str
    source: Literal["example", "outcome", "import"]
    events_seen: int
    labeller: str = ""
    """For an imported label, the name of the labeller who gave it."""
    by: str = ""
    """For an outcome, the name of whoever reported it."""
    at: float = 0.0
    """When it entered the ledger, or 0 in format 1, which did not record that."""
    stored_key: str = field(default="", name="key")
    """The key of its event, which the ledger fills in. Formats 1 and 2 did not store it."""

    @property
    def key(self) -> str:
        return self.stored_key or self.event.format_2_key


class JoinedAudit(Struct, frozen=True, omit_defaults=True, tag="audit"):
    """An audit of an event that the expert was already asked about. It shares that answer, and is free."""

    id: str
    key: str
    asked_at: float
    notes: Notes
    to: str = ""
    """The name of the language model that answers audits, if the task uses one in place of the expert."""


class SetAside(Struct, frozen=True, omit_defaults=True, tag="aside"):
    """Says that some labels of an event do not count.

    With a `labeller`, those are all of that labeller's. With a `label`, they are all that the event had when
    that class was removed or split, or those of them that `only` lists.
    """

    id: str
    key: str
    at: float
    labeller: str = ""
    label: str = ""
    ask_again: bool = False
    lifted: bool = False
    """Whether this takes an earlier entry back, so that the labels count again."""
    only: tuple[str | int, ...] = ()
    """The labels that name the class, as they were given. Formats 1 and 2 did not store it."""


class Withdrawal(Struct, frozen=True, omit_defaults=True, tag="withdrawal"):
    """Takes back a question that nobody has answered, or an outcome that was sent by mistake."""

    key: str
    of: str
    """The id of that question or outcome."""
    by: str = ""
    at: float = 0.0
    """For an outcome, who took it back and when."""

    @property
    def id(self) -> str:
        return f"withdrawal-{self.of}"


class Change(Struct, frozen=True, omit_defaults=True, tag="change"):
    """A change to the task itself."""

    id: str
    action: Action
    at: float
    name: str = ""
    """The labeller or the class that the change is about, or the expert who dismissed some events."""
    into: Annotated[tuple[Name, ...], Meta(max_length=MAX_CLASSES)] = ()
    """The classes that it adds, or that the class is renamed, merged or split into. For a dismissal, the
    keys of the unfamiliar events that need no decision."""
    version: int | None = None
    entry: Count = 0
    """For a pin, the last ledger entry that the model with this `version` had learned."""
    refused: str = ""
    """Why the trainer did not apply this change. It is in the ledger so that no replay applies it later."""
    by: str = ""
    """Who made the change. Formats 1 and 2 did not record that."""
    count: Count = 0
    """How many labels an import brings, or how many events an erasure took."""
    trusted: bool = False
    """Whether an import's labels are trusted."""

    def __post_init__(self) -> None:
        if self.action in ("rename", "merge") and len(self.into) != 1:
            raise ValueError("`into` should name one class")
        if self.action not in ("add", "pin", "unpin", "erase", "import") and not self.name.strip():
            raise ValueError("`name` is missing")

    @property
    def key(self) -> str:
        return "task"


class Charge(Struct, frozen=True, array_like=True):
    """The record that a question was charged to a budget, which outlasts the erasure of its event."""

    purpose: Purpose
    asked_at: float
    to: str
    audit: bool


class Erased(Struct, frozen=True, omit_defaults=True, tag="erased"):
    """All that is left of an erased event: a hash by which to recognise it, and what it cost."""

    key: str
    charges: tuple[Charge, ...] = ()
    counts: dict[str, int] = {}
    """What the event still adds to the store's counters."""
    events_seen: Count = 0
    format: int = 2
    """The storage format whose rules made the key."""

    @property
    def id(self) -> str:
        return "erased"


class Blank(Struct, frozen=True, tag="blank"):
    """Stands in the place of an erased entry, so that the others keep their numbers."""

    id: str
    """The `identity` of the entry that it replaced."""
    key: str


Entry = Example | Question | Answer | JoinedAudit | SetAside | Withdrawal | Change | Erased | Blank
"""One line of the ledger."""


def identity(entry: Entry) -> str:
    """A name for an entry that no other entry of its ledger has. It is the entry's key in Kafka."""
    name = (entry.question, entry.labeller, entry.id) if isinstance(entry, Answer) else entry.id
    return f"{entry.key}/{entry.__struct_config__.tag}/{fingerprint(name)}"


class Condition(Struct, frozen=True):
    """Selects the events that have a certain value at a path. It holds only a salted hash of the value."""

    path: str
    salt: str
    digest: str
    rounded_digest: str = ""
    """The digest of the float that the value became if format 2 read it from a table."""


class Amendment(Struct, frozen=True, omit_defaults=True):
    """A change, an erasure or a part of an import, on its way to the trainer."""

    id: Name
    change: Change | None = None
    labels: tuple[Example, ...] = ()
    keep_model: bool = False
    """Whether to keep the present model first, so that the task can go back to it."""
    erase: Condition | None = None
    keys: tuple[Hash, ...] = ()
    contents: tuple[Hash, ...] = ()
    """The keys and the content keys of the matching events that the sender found on the topics."""
    by: str = ""
    """Who asked for the erasure."""
