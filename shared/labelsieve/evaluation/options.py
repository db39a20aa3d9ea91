"""Turning the options of `simulate`, on the command line or in Python, into the task that is simulated."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from labelsieve.core.classes import Classes
from labelsieve.core.errors import InputError, OptionError
from labelsieve.core.values import fold, leaves
from labelsieve.evaluation.cascade import cascading
from labelsieve.evaluation.datasets import load_dataset
from labelsieve.evaluation.simulate import spread
from labelsieve.features import TFIDF
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.change_checks import listed
from labelsieve.task import Input, Simulation, Task

DEFAULT_LABEL_SHARE = 0.1
MAX_DEFAULT_LABELS = 2000
DEFAULT_EXPERT_LABELS = 20
EXPERT_LABELS_TO_AUDIT = 300
"""Certifying a precision, or telling two systems apart, takes a few hundred audits."""
REPORT_POINTS = 20


def overruled_task(
    task: Task,
    *,
    learner: str | None,
    settings: Sequence[str] | None = None,
    encoder: str | None,
    audit_share: float | None,
    precision: float | None,
    label_column: str | None,
    incumbent: str | None,
    seed: int | None,
    agreement: float | None,
    **simulation: Any,
) -> Task:
    """The task with these options in place of its own settings. One that is None changes nothing."""
    # Another learner's options would not fit.
    options = dict(task.learner) if learner in (None, task.learner_name) else {}
    options |= {"name": learner} if learner else {}
    if encoder:
        if options.get("name", "sieve") != "sieve":
            raise OptionError(f"--encoder is for the learner sieve, not {options['name']}")
        # A folder's path is made absolute, because the state may be opened from another directory.
        is_folder = encoder != TFIDF and Path(encoder.partition("#")[0]).is_dir()
        options["encoder"] = str(Path(encoder).absolute()) if is_folder else encoder
    for setting in settings or ():
        key, _, value = setting.partition("=")
        try:
            options |= tomllib.loads(setting)
        except tomllib.TOMLDecodeError:
            options[key.strip()] = value.strip()
    incumbent = incumbent or task.input.incumbent
    if audit_share is None:
        audit_share = task.audit.share if precision or incumbent else 0.0
    given = {key: value for key, value in simulation.items() if value is not None}
    given = {"expert_delay": given["delay"], **given} if "delay" in given else given
    if agreement and task.simulation.noise == Simulation().noise:
        # Nothing can agree with answers that are wrong at random, so the file's labels are the labeller's.
        given = {"noise": 0.0, **given}
    changed = structs.replace(
        task,
        seed=task.seed if seed is None else seed,
        learner=options,
        input=structs.replace(task.input, label=label_column or task.input.label, incumbent=incumbent),
        audit=structs.replace(task.audit, share=audit_share),
        routing=structs.replace(task.routing, precision=precision or task.routing.precision),
    )
    # Reading it again checks every value, since nothing else has if they came from Python.
    tables = structs.asdict(changed) | {"simulation": structs.asdict(task.simulation) | given}
    return Task.from_dict(tables)


def budgeted(
    task: Task,
    events: int,
    labels: int | None,
    expert_labels: int | None,
    *,
    has_budgets: bool,
    certifying: bool,
    cascade: bool,
    agreement: float | None,
) -> Task:
    """The task with its budgets for this many events. Unless it `has_budgets`, None takes a default."""
    if not has_budgets:
        if labels is None and not agreement:
            labels = min(MAX_DEFAULT_LABELS, round(DEFAULT_LABEL_SHARE * events))
        needs_audits = task.audit.share and (certifying or task.input.incumbent)
        default = EXPERT_LABELS_TO_AUDIT if needs_audits else DEFAULT_EXPERT_LABELS
        expert_labels = default if expert_labels is None else expert_labels
    task = spread(task, events, labels=labels, expert_labels=expert_labels)
    if cascade or agreement or task.routing.defer:
        task = cascading(task, labels, agreement)
    return task


def open_dataset(source: str, task: Task) -> tuple[Task, Labelled, Labelled | None]:
    """Load a dataset whose columns are fixed. Returns the task, the rows and any test split."""
    dataset = load_dataset(source)
    if task.input.infer and dataset.train.events.features == {"text"}:
        task = structs.replace(task, input=structs.replace(task.input, text="text"))
    return task, dataset.train, dataset.test


def check_incumbent(source: str | Path, spec: Input, data: Labelled | IndexedFile) -> None:
    """Refuse an incumbent's column that the comparison could not use."""
    if (column := spec.incumbent) is None:
        return
    if fold(column) == fold(spec.label):
        raise OptionError(f"{column!r} holds the true labels, so it cannot also be the incumbent's")
    fields, classes = Schema(spec), Classes(filter(None, set(data.labels)))
    chunks = data.chunks() if isinstance(data, IndexedFile) else [data.events]
    said, columns = set[str](), dict[str, None]()
    for events in chunks:
        said.update(filter(None, map(fields.incumbent_of, events.records)))
        columns = columns or dict.fromkeys(
            name for record in events.records[:1] for name, _ in leaves(record)
        )
        if any(map(classes.find, said)):
            return
    if said:
        problem = (
            f"holds {listed(sorted(said))}, and none is among the classes {listed(sorted(classes.names))}"
        )
    else:
        problem = f"is missing or empty; the columns are {listed(sorted(columns))}"
    raise InputError(f"{source}: the incumbent's column {column!r} {problem}")
