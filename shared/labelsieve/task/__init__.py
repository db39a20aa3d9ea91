"""A task: one classification problem, described by one TOML file."""

import codecs
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
import numpy as np
from msgspec import Meta, Struct, field, structs

from labelsieve.core.classes import Classes, tidy
from labelsieve.core.errors import InputError, TaskError
from labelsieve.core.image_files import holds_images
from labelsieve.core.messages import MAX_REASONS, MODEL, OUTCOME, Role, Share
from labelsieve.task.settings import count_per_period, parse_table, seconds

Positive = Annotated[int, Meta(ge=1)]
Precision = Annotated[float, Meta(ge=0.5, lt=1)]
Paths = tuple[str, ...]
TimePart = Literal["days", "month", "weekday", "hour"]


def _check(key: str, value: str | None, parse: Callable[[str], object]) -> None:
    try:
        if value is not None:
            parse(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _check_url(value: str, example: str) -> None:
    """Check an endpoint's URL. No message quotes it, as it may hold a key by mistake."""
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc or url.query:
        raise ValueError(f'url: write it like "{example}", with no login or query in it')
    _check("url", value, lambda _: url.port)


def _builtin(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, range) else str(value)


class Input(Struct, frozen=True, kw_only=True):
    """The [input] table: where events come from, and which field has which role. Paths are dotted keys."""

    topic: str | None = None
    partitions: Positive = 4
    start: Literal["earliest", "latest"] = "earliest"
    id: str = "id"
    label: str = "label"
    outcome: str | None = None
    """The field that is filled in later with the true label."""
    incumbent: str | None = None
    """The field that holds what the old system decided, with which the model is compared."""
    updates: bool = False
    """Whether records with one id are versions of one row. Debezium's envelope and `outcome` imply it."""
    text: str | Paths = ()
    image: str | None = None
    """The field that holds an image: base64 or a data URI, or in a file also a path under its folder."""
    numeric: str | Paths = ()
    categorical: str | Paths = ()
    time: str | Paths | dict[str, tuple[TimePart, ...]] = ()
    """The paths of times, or a table that gives each path the parts of its time that are features."""
    formats: dict[str, str] = field(default_factory=dict)
    """For each path, an example of how its numbers or dates are written."""
    pass_through: str | Paths = ()
    headers: tuple[str, ...] = ()
    """The Kafka headers that pass from an event to its prediction, as well as those of its trace."""
    ignore: str | Paths = ()
    drop: str | Paths = ()
    """Fields that are never stored."""
    erase_after: str | None = None
    """The age at which events are erased."""
    infer: bool = False
    """Whether commands infer the fields that are not named, and a file may lack some that are."""
    exact_labels: bool = False
    """Whether labels are taken exactly as written, so that 250.0 and 250.00 are two classes."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        _check("erase_after", self.erase_after, seconds)
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(f"encoding: {self.encoding!r} is unknown; write it like cp1252") from None

    @property
    def is_only_text(self) -> bool:
        return bool(self.text and not (self.numeric or self.categorical or self.time or self.image))


class Budget(Struct, frozen=True, kw_only=True):
    """The limits on how many questions one role is asked. All that are set hold at once."""

    total: Annotated[int, Meta(ge=0)] | None = None
    rate: str | None = None
    share: Share | None = None
    open: Positive = 20
    expiry: str = "1d"
    cost: Annotated[float, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        _check("rate", self.rate, count_per_period)
        _check("expiry", self.expiry, seconds)


# A role that sets no total, rate or share gets one of these rates, so that its cost is still bounded.
_DEFAULT_RATE = {"labeller": "500/day", "expert": "50/day"}
_AUDIT_SHARE, _EARLY_AUDIT_SHARE = 0.3, 0.8
_DEFAULT_COST = {"labeller": 1.0, "expert": 10.0}


class Budgets(Struct, frozen=True, kw_only=True):
    """The [budget.labeller] and [budget.expert] tables."""

    labeller: Budget = Budget()
    expert: Budget = Budget()

    def of(self, role: Role) -> Budget:
        """A role's budget, with the default rate if it sets no limit."""
        budget = self.labeller if role == "labeller" else self.expert
        if budget.total is None and budget.rate is None and budget.share is None:
            return structs.replace(budget, rate=_DEFAULT_RATE[role])
        return budget

    def cost(self, role: Role) -> float:
        cost = self.of(role).cost
        return _DEFAULT_COST[role] if cost is None else cost


class LabellerSettings(Struct, frozen=True, kw_only=True):
    """A [labellers.NAME] table: a language model behind an OpenAI-compatible endpoint.

    Its limits count calls, retries included.
    """

    url: str
    model: str
    key_env: str | None = None
    cost: Annotated[float, Meta(ge=0)] = 0.0
    """The price of one call."""
    input_price: Annotated[float, Meta(ge=0)] = 0.0
    output_price: Annotated[float, Meta(ge=0)] = 0.0
    """The prices of a million tokens that the model reads, and of a million that it writes."""
    total: Annotated[int, Meta(ge=0)] | None = None
    rate: str | None = None
    share: Share | None = None
    concurrency: Annotated[int, Meta(ge=1, le=256)] = 4
    timeout: str = "20s"
    examples: Annotated[int, Meta(ge=0, le=100)] = 4
    instructions: str = ""
    options: dict[str, Any] | None = None
    """Keys for the body of each request, in place of the default temperature and limit on tokens."""

    def __post_init__(self) -> None:
        _check_url(self.url, "http://127.0.0.1:8080/v1")
        # The message does not quote it, as it may hold a key by mistake.
        if self.key_env is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.key_env):
            raise ValueError(
                "key_env: give the name of an environment variable, in capitals, and not the key"
            )
        if self.total is None and self.rate is None:
            raise ValueError('rate: set a rate, such as "5000/day", or a total; at first nothing is sure')
        _check("rate", self.rate, count_per_period)
        _check("timeout", self.timeout, seconds)

    def bill(self, calls: int, input_tokens: int, output_tokens: int) -> float:
        """The money that these calls cost."""
        return calls * self.cost + (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6

    @property
    def budget(self) -> Budget:
        # More calls may be open than run at once, so that the next is ready when a reply comes.
        return Budget(total=self.total, rate=self.rate, share=self.share, open=4 * self.concurrency)


class AuditSettings(Struct, frozen=True, kw_only=True):
    """The [audit] table: how much of the expert's budget measures the model, and for how long that counts."""

    share: Share = _AUDIT_SHARE
    until_sure: Share | None = None
    """The share while nothing is certified. It is 0.8 by default, and `share` if that is set."""
    window: str = "30d"

    def __post_init__(self) -> None:
        _check("window", self.window, seconds)

    @property
    def early_share(self) -> float:
        default = _EARLY_AUDIT_SHARE if self.share == _AUDIT_SHARE else self.share
        return self.share and max(self.share, default if self.until_sure is None else self.until_sure)


class Routing(Struct, frozen=True, kw_only=True):
    """The [routing] table: which predictions are marked sure, and who decides the others."""

    precision: Precision = 0.95
    classes: dict[str, Precision] = field(default_factory=dict)
    """The classes whose sure predictions are certified by themselves, each with its precision."""
    held_out_is_representative: bool = False
    """Whether the held-out file is a random sample of the stream, and so may count as audits."""
    top_classes: Annotated[int, Meta(ge=0)] = 0
    explain: Annotated[int, Meta(ge=0, le=MAX_REASONS)] = 0
    """How many reasons each prediction carries."""
    reference: str = "expert"
    """Who answers the audits: "expert", "outcome", or a labeller's name."""
    lapse: str = "3d"
    """After this much traffic with no audit or drift check answered, nothing is sure."""
    defer: str | None = None
    """The labeller who decides the events that the model is least sure of."""
    agreement: Annotated[float, Meta(ge=0.5, le=1)] = 0.95
    """The share of final labels that must equal that labeller's. At 1, the cascade spends all its budget."""
    wait: str = "30s"
    """The longest that a prediction waits for that labeller."""

    def __post_init__(self) -> None:
        _check("wait", self.wait, seconds)
        _check("lapse", self.lapse, seconds)
        if self.held_out_is_representative and self.reference not in ("expert", OUTCOME):
            raise ValueError(
                "held_out_is_representative: a file's labels say nothing of agreement with a labeller"
            )

    @property
    def agreement_target(self) -> float | None:
        """The agreement that the cascade certifies, or None if it promises none."""
        return self.agreement if self.defer and self.agreement < 1 else None


class Desk(Struct, frozen=True, kw_only=True):
    """How the desk shows events and shares out questions."""

    lease: str = "5m"
    grid: tuple[Positive, Positive] | None = None
    """Rows and columns, to show the numbers as pixels."""

    def __post_init__(self) -> None:
        _check("lease", self.lease, seconds)


class LabelStudio(Struct, frozen=True, kw_only=True):
    """Where `serve label-studio` sends the questions, and whose answers to reviews and audits count."""

    url: str
    experts: tuple[str, ...] = ()
    """E-mail addresses. With none, the expert's questions are not sent."""
    poll: str = "5s"

    def __post_init__(self) -> None:
        _check_url(self.url, "http://127.0.0.1:8080")
        _check("poll", self.poll, seconds)
        for name in self.experts:
            if "@" not in name:
                raise ValueError(f"experts: {name!r} is not an e-mail address, by which users sign in")


class Simulation(Struct, frozen=True, kw_only=True):
    """The [simulation] table, which only `simulate`, the producer and the simulated labellers read."""

    data: str | None = None
    """A labelled file, or the name of a dataset."""
    rate: Annotated[float, Meta(gt=0)] = 100.0
    shuffle: bool = False
    repeat: bool = False
    examples_per_class: Annotated[int, Meta(ge=0)] = 3
    noise: Share = 0.3
    noise_kind: Literal["uniform", "confusing", "hard"] = "uniform"
    labellers: Positive | dict[str, Share] = 1
    """How many labellers there are, or each one's name with its share of wrong answers."""
    labeller: str | None = None
    """If it is set, only this labeller's recorded answers are replayed."""
    delay: Annotated[float, Meta(ge=0)] = 0.0
    expert_noise: Share = 0.0
    expert_delay: Annotated[float, Meta(ge=0)] = 0.0


class Task(Struct, frozen=True, kw_only=True):
    """One classification problem: its classes, its fields, its budgets and its other settings.

    >>> Task.from_dict({"name": "tickets", "classes": ["billing", "bug"]}).class_names
    ('billing', 'bug')
    """

    name: str
    classes: tuple[str | int, ...] | dict[str, str] = ()
    """The names of the classes, or a table of their names and descriptions."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Former class names, each with the class that its labels now mean."""
    examples: str | None = None
    held_out: str | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    input: Input = Input()
    learner: dict[str, Any] = field(default_factory=dict)
    budget: Budgets = Budgets()
    labellers: dict[str, LabellerSettings] = field(default_factory=dict)
    audit: AuditSettings = AuditSettings()
    routing: Routing = Routing()
    desk: Desk = Desk()
    label_studio: LabelStudio | None = None
    simulation: Simulation = Simulation()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", self.name):
            raise ValueError(f"name: {self.name!r} names topics, so use only letters, digits, '-' and '_'")
        try:
            declared = Classes(map(str, self.classes))
        except InputError as error:
            raise ValueError(f"classes: {error}") from None
        if self.routing.held_out_is_representative and not self.held_out:
            raise ValueError("routing.held_out_is_representative: name the file, as `held_out`")
        for name in self.labellers:
            if name in (MODEL, OUTCOME, "expert", "people") or not re.fullmatch(r"\S{1,100}", name):
                raise ValueError(f"labellers: {name!r} is taken or has spaces; choose another name")
        for key, others in (("defer", (None,)), ("reference", ("expert", OUTCOME))):
            if (named := getattr(self.routing, key)) not in (*others, *self.labellers):
                raise ValueError(f"routing.{key}: the task has no table [labellers.{named}]")
        for name in self.routing.classes if declared.names else ():
            if not declared.find(name):
                raise ValueError(f"routing.classes: {name!r} is not among the task's classes")
        for old, new in self.renamed.items():
            if declared.find(old) or not declared.find(new):
                raise ValueError(f"renamed.{old}: `classes` should list {new!r}, and no longer {old!r}")

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Task":
        """A task from the tables and keys of a task file."""
        return parse_table(msgspec.to_builtins(values, enc_hook=_builtin), cls)

    @classmethod
    def load(cls, path: str | Path) -> "Task":
        """Read a task file. The files that it names are relative to it."""
        path = Path(path)
        try:
            task = cls.from_dict(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, TaskError) as error:
            raise TaskError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

        def beside(name: str | None) -> str | None:
            # A bare word is the name of a dataset, unless it is a folder of images.
            is_path = name and (Path(name).suffix or holds_images(path.parent / name))
            return str(path.resolve().parent / name) if name and is_path else name

        def is_folder(name: object) -> bool:
            is_model = isinstance(name, str) and name not in ("", "tfidf", "pixels")
            return is_model and (path.parent / str(name).partition("#")[0]).is_dir()

        keys = (key for key in ("encoder", "image_encoder") if is_folder(task.learner.get(key)))
        return structs.replace(
            task,
            learner=task.learner | {key: str(path.resolve().parent / task.learner[key]) for key in keys},
            examples=beside(task.examples),
            held_out=beside(task.held_out),
            simulation=structs.replace(task.simulation, data=beside(task.simulation.data)),
        )

    @property
    def events_topic(self) -> str:
        return self.input.topic or f"{self.name}.events"

    @property
    def class_names(self) -> tuple[str, ...]:
        return Classes(map(str, self.classes)).names

    @property
    def descriptions(self) -> dict[str, str]:
        described = self.classes if isinstance(self.classes, dict) else {}
        return {tidy(name): text for name, text in described.items()}

    @property
    def learner_name(self) -> str:
        """The learner to use. The default is sieve, or nb-em if a text-only task sets options of nb-em's."""
        about_words = self.learner.keys() - {"trust", "miss_costs"}
        for_sieve = about_words & {"encoder", "image_encoder", "fine_tune", "classifiers"}
        default = "nb-em" if self.input.is_only_text and about_words and not for_sieve else "sieve"
        return str(self.learner.get("name", default))
