"""`labelsieve demo` and `labelsieve simulate`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import structs

from labelsieve.core.messages import MODEL, Prediction
from labelsieve.core.progress import step
from labelsieve.evaluation.options import (
    DEFAULT_EXPERT_LABELS,
    EXPERT_LABELS_TO_AUDIT,
    REPORT_POINTS,
    budgeted,
    check_incumbent,
    open_dataset,
    overruled_task,
)
from labelsieve.inputs.files import load_file
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled, is_sorted_by_class
from labelsieve.inputs.schema import Schema
from labelsieve.learners import LEARNERS
from labelsieve.task import Input, Task

from .encoders import choose_encoders, propose_multilingual, try_encoders_option
from .options import DATA, FILE, FOLDER, json_option, load_task
from .schema import overruled, read_table, schema_options
from .summary import print_result

_COUNT = click.IntRange(min=0)


class _Range(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail("nan is not a number.", param, ctx)
        return number


_SHARE = _Range(0, 1)


@click.command()
@click.argument("file")
@click.option("--test", "test_file", type=DATA, help="A labelled file on which to measure the final model.")
@click.option("--task", "task_file", type=FILE, help="A task file. Options overrule it.")
@click.option("--learner", type=click.Choice(list(LEARNERS)), show_default="sieve")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="A key of the [learner] table.")
@click.option("--encoder", help="For sieve on text: tfidf, or a sentence model's name or folder.")
@try_encoders_option
@click.option(
    "--labels", type=_COUNT, show_default="a tenth of the events, at most 2,000", help="Labeller questions."
)
@click.option(
    "--expert-labels",
    type=_COUNT,
    show_default=f"{DEFAULT_EXPERT_LABELS}; with --precision or --incumbent, {EXPERT_LABELS_TO_AUDIT}",
    help="Expert questions.",
)
@click.option("--examples-per-class", type=_COUNT, show_default="3", help="Free, true labels at the start.")
@click.option(
    "--noise",
    type=_SHARE,
    show_default="0.3; with --agreement, 0",
    help="The share of labellers' answers that are wrong.",
)
@click.option("--noise-kind", type=click.Choice(["uniform", "confusing", "hard"]), show_default="uniform")
@click.option(
    "--labellers", type=click.IntRange(min=1), show_default="1", help="How many labellers there are."
)
@click.option("--labeller", metavar="NAME", help="Replay only this labeller's recorded answers.")
@click.option(
    "--cascade",
    is_flag=True,
    help="The least sure events take the labeller's answer, while --labels lasts.",
)
@click.option(
    "--agreement",
    type=_Range(0.5, 1, max_open=True),
    help="A cascade that calls as seldom as keeps this share of its labels equal to the labeller's.",
)
@click.option("--delay", type=_Range(min=0), help="Mean seconds to an answer, at 100 events a second.")
@click.option(
    "--audit-share",
    type=_SHARE,
    show_default="0; with --precision or --incumbent, as in a task",
    help="The part of the expert's budget spent on audits.",
)
@click.option(
    "--precision",
    type=_Range(0.5, 1, max_open=True),
    show_default="0.95",
    help="The share of the sure predictions that must be right.",
)
@click.option("--label", "label_column", show_default="label", help="The column that holds the label.")
@click.option("--incumbent", metavar="COLUMN", help="What your present system decided, to compare with it.")
@schema_options
@click.option(
    "--shuffle/--no-shuffle",
    default=None,
    show_default="if sorted by class",
    help="Stream the rows in a random order.",
)
@click.option("--seed", type=_COUNT, show_default="0")
@click.option("--state", type=FOLDER, help="Keep the ledger and the model in this folder.")
@click.option("--report", type=FILE, help="Write a one-page HTML report.")
@click.option("--predictions", type=FILE, help="Write each event's final prediction as a line of JSON.")
@json_option
def simulate(
    file: str,
    test_file: Path | None,
    task_file: Path | None,
    labels: int | None,
    expert_labels: int | None,
    state: Path | None,
    report: Path | None,
    predictions: Path | None,
    cascade: bool,
    agreement: float | None,
    try_encoders: bool,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Run the loop on a labelled FILE or a named dataset, with a simulated labeller and expert."""
    from labelsieve.evaluation import simulate as simulation
    from labelsieve.evaluation.cascade import COMPARED_AGREEMENTS, trade_offs

    if report:
        _check_writable(report)
    task = load_task(task_file) if task_file else Task(name="simulation", input=Input(infer=True))
    task, data, test = _open(file, overruled_task(task, agreement=agreement, **overrides))
    check_incumbent(file, task.input, data)
    test = load_file(test_file, Schema(task.input)) if test_file else test
    if test is not None and not any(test.labels):
        raise click.ClickException(f"{test_file}: no row has a {task.input.label!r}")
    if overrides["shuffle"] is None and not task.simulation.shuffle and is_sorted_by_class(data.labels):
        click.echo(f"{file} is sorted by class, so it is shuffled. --no-shuffle keeps its order.", err=True)
        task = structs.replace(task, simulation=structs.replace(task.simulation, shuffle=True))
    task = budgeted(
        task,
        len(data),
        labels,
        expert_labels,
        has_budgets=bool(task_file),
        certifying=bool(overrides["precision"]),
        cascade=cascade,
        agreement=agreement,
    )
    if any(data.answers) and overrides["noise"] is not None:
        click.echo(
            f"Warning: the answers that {file} records are replayed, so --noise does nothing.", err=True
        )
    if try_encoders:
        if task.learner.get("name", "sieve") != "sieve":
            raise click.UsageError(f"--try-encoders is for the learner sieve, not {task.learner_name}")
        task = structs.replace(task, learner=task.learner | choose_encoders(data, task.learner))
    elif task.learner_name == "sieve":
        propose_multilingual(data, task.learner.get("encoder"))
    features = (data if isinstance(data, IndexedFile) else data.events).features
    if task.learner_name == "nb-em" and features > {"text"}:
        click.echo("Warning: nb-em reads only the text; sieve would use the other fields too.", err=True)

    with (
        step("Streaming events", len(data)) as streaming,
        _prediction_writer(predictions, [file, test_file, task_file]) as write,
    ):
        result = simulation.simulate(
            task,
            data,
            test,
            state=state,
            curve_points=REPORT_POINTS if report else 0,
            explain=bool(report),
            on_progress=partial(setattr, streaming, "done"),
            on_predictions=write,
        )
    others = {}
    if report and task.routing.defer:
        with step("Trying other agreements", len(COMPARED_AGREEMENTS) * len(data)) as trying:
            others = trade_offs(task, data, partial(setattr, trying, "done"))
    if as_json:
        printed, found = msgspec.to_builtins(result), result.status.report
        del printed["status"], printed["curve"]
        printed |= {key: getattr(found, key, None) for key in ("routing", "quality", "progress", "cascade")}
        printed["audited"] = found.audited if found and task.audit.share else None
        click.echo(msgspec.json.encode(printed))
    else:
        print_result(result, task.learner_name, replayed=any(data.answers))
    if report:
        from labelsieve.evaluation.report import write_report

        with step("Drawing the report"):
            write_report(result, task, report, others)
        click.echo(f"Wrote {report}", err=True)


@click.command()
@click.option("--seed", type=_COUNT, default=0)
@click.option("--state", type=FOLDER, help="Keep the ledger and the model in this folder.")
@json_option
@click.pass_context
def demo(context: click.Context, seed: int, state: Path | None, as_json: bool) -> None:
    """See the loop at work on handwritten digits, with no network and no server."""
    if not as_json:
        click.echo("Handwritten digits, a labeller who is wrong 30% of the time, and a costly expert.\n")
    context.invoke(simulate, file="digits", labels=250, shuffle=True, seed=seed, state=state, as_json=as_json)


def _open(source: str, task: Task) -> tuple[Task, Labelled | IndexedFile, Labelled | None]:
    """Read a file or dataset. Returns the task with its fields, the rows, and any test split."""
    from labelsieve.inputs.datasets import is_dataset, split_files

    files = (Path(source), None) if not is_dataset(source) else task.input.infer and split_files(source)
    if files:
        spec, data = read_table(files[0], task.input)
        test = load_file(files[1], Schema(spec)) if files[1] else None
        return structs.replace(task, input=spec), data, test
    if overruled(task.input) != task.input:
        raise click.UsageError(f"the columns of {source} are fixed; options for them need a file")
    return open_dataset(source, task)


@contextmanager
def _prediction_writer(
    path: Path | None, inputs: Sequence[str | Path | None]
) -> Iterator[Callable[[list[Prediction]], None] | None]:
    if path is None:
        yield None
        return
    if any(source and Path(source).resolve() == path.resolve() for source in inputs):
        raise click.ClickException(f"{path} is an input; choose another file for the predictions")
    try:
        lines = path.open("wb")
    except OSError as error:
        raise click.ClickException(f"cannot write the predictions {path}: {error.strerror}") from None

    def write(predictions: list[Prediction]) -> None:
        keys = ("id", "label", "confidence", "sure")
        rows = [{key: getattr(p, key) for key in keys} | {"source": p.source or MODEL} for p in predictions]
        rows = [
            row | {"missed_call": True} if p.missed_call else row
            for row, p in zip(rows, predictions, strict=True)
        ]
        lines.write(msgspec.json.Encoder().encode_lines(rows))

    with lines:
        yield write


def _check_writable(path: Path) -> None:
    """Check before a long run that the report can be written, leaving any existing file as it is."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise click.ClickException(f"the report's name should end in .html, and is {path}")
    try:
        existed = path.exists()
        path.open("a").close()
        if not existed:
            path.resolve().unlink()
    except OSError as error:
        raise click.ClickException(f"cannot write the report {path}: {error.strerror}") from None
