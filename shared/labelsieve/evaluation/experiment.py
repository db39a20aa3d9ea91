"""`labelsieve.simulate`: what the command of that name does, for a Python program or a notebook."""

import html
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import structs

from labelsieve.core.errors import InputError
from labelsieve.evaluation import simulate as simulation
from labelsieve.evaluation.cascade import trade_offs
from labelsieve.evaluation.options import (
    REPORT_POINTS,
    budgeted,
    check_incumbent,
    open_dataset,
    overruled_task,
)
from labelsieve.evaluation.report import report_html, write_report
from labelsieve.evaluation.results import Result
from labelsieve.inputs.datasets import is_dataset, split_files
from labelsieve.inputs.files import as_source, load_file
from labelsieve.inputs.frames import DataFrame, FrameOrigin, Library, Records
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled, is_sorted_by_class
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.reporting.export import VERDICT_COLUMNS
from labelsieve.task import Input, Task

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class SimulationResult(Result):
    """What `simulate` measured. A notebook shows it as the report."""

    task: Task
    """The task that was simulated, with its inferred fields and its budgets."""
    _trade_offs: Mapping[float, Result] = field(default_factory=dict)

    def to_frame(self, library: Library | None = None) -> DataFrame:
        """Return the learning curve: the spending and the accuracy at 20 points of the stream."""
        return FrameOrigin().frame(pa.Table.from_pylist(msgspec.to_builtins(self.curve)), library)

    def write_report(self, path: str | Path) -> None:
        """Write the report as one HTML page."""
        write_report(self, self.task, Path(path), self._trade_offs)

    def __repr__(self) -> str:
        shown = ("events", "labels", "expert_labels", "stream_accuracy", "test_accuracy", "cost")
        return f"SimulationResult({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's styles cannot reach the notebook.
        page = html.escape(report_html(self, self.task, self._trade_offs))
        style = "width: 100%; height: 900px; border: 0; resize: vertical"
        return f'<iframe title="labelsieve report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def simulate(
    data: str | Path | Records,
    test: str | Path | Records | None = None,
    *,
    task: Task | None = None,
    label: str | None = None,
    labels: int | None = None,
    expert_labels: int | None = None,
    precision: float | None = None,
    incumbent: str | None = None,
    cascade: bool = False,
    agreement: float | None = None,
    learner: str | None = None,
    encoder: str | None = None,
    audit_share: float | None = None,
    seed: int | None = None,
    state: str | Path | None = None,
    **settings: Any,
) -> SimulationResult:
    """Run the loop on labelled data, with a simulated labeller and expert.

    `data` and `test` are frames, iterables of dicts or files, and `data` may be a dataset's name. The other
    arguments are the options of `labelsieve simulate`, with the same defaults. `settings` are keys of a
    task's [simulation] table, such as `noise` and `shuffle`.
    """
    for name, count in (("labels", labels), ("expert_labels", expert_labels)):
        if count is not None and not (isinstance(count, Integral) and count >= 0):
            raise InputError(
                f"{name} is the number of questions to allow; name the labels' column with label="
            )
    chosen = overruled_task(
        task or Task(name="simulation", input=Input(infer=True)),
        learner=learner,
        encoder=encoder,
        audit_share=audit_share,
        precision=precision,
        label_column=label,
        incumbent=incumbent,
        seed=seed,
        agreement=agreement,
        **settings,
    )
    chosen, rows, held_out = _open(data, chosen)
    check_incumbent(data if isinstance(data, str | Path) else "the data", chosen.input, rows)
    held_out = held_out if test is None else load_file(as_source(test), Schema(chosen.input))
    if held_out is not None and not any(held_out.labels):
        raise InputError(f"no row of the test set has a {chosen.input.label!r}")
    if settings.get("shuffle") is None and is_sorted_by_class(rows.labels):
        chosen = structs.replace(chosen, simulation=structs.replace(chosen.simulation, shuffle=True))
    chosen = budgeted(
        chosen,
        len(rows),
        labels if labels is None else int(labels),
        expert_labels if expert_labels is None else int(expert_labels),
        has_budgets=task is not None,
        certifying=bool(precision),
        cascade=cascade,
        agreement=agreement,
    )
    folder = None if state is None else Path(state)
    result = simulation.simulate(
        chosen, rows, held_out, state=folder, curve_points=REPORT_POINTS, explain=True
    )
    others = trade_offs(chosen, rows) if chosen.routing.defer else {}
    measured = {each.name: getattr(result, each.name) for each in fields(result)}
    return SimulationResult(**measured, task=chosen, _trade_offs=others)


def _open(data: str | Path | Records, task: Task) -> tuple[Task, Labelled | IndexedFile, Labelled | None]:
    """Read the data. Returns the task with its fields, the rows, and a dataset's test split."""
    test = None
    if isinstance(data, str) and is_dataset(data):
        if not (files := task.input.infer and split_files(data)):
            return open_dataset(data, task)
        data, test = files
    source, spec = as_source(data), task.input
    if spec.infer:
        inferred = infer_file(source, spec, derived=VERDICT_COLUMNS)[0]
        spec = inferred.input
        for path, reason in inferred.left_out.items():
            log.warning("%s: left out %r, as %s", source, path, reason)
    rows = IndexedFile(source, Schema(spec))
    for warning in rows.warnings():
        log.warning("%s: %s", source, warning)
    return structs.replace(task, input=spec), rows, load_file(test, Schema(spec)) if test else None
