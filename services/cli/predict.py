"""`labelsieve predict`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import click
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from labelsieve.core.messages import Prediction
from labelsieve.core.paths import replacing
from labelsieve.core.progress import tracked
from labelsieve.inputs.schema import Schema
from labelsieve.reporting.sentences import counted
from labelsieve.serving.backfill import PARQUET, InputFiles, Scored, predict_files
from labelsieve.serving.exported_model import ModelFile
from labelsieve.serving.prediction_list import FILE_COLUMN, columns_of, to_table
from labelsieve.serving.predictor import Predictor

from .options import FILE, opened, state_option, task_option
from .progress_display import make_way_for_rows
from .schema import encoding_option, for_later_file, overruled, say

T = TypeVar("T")

ROWS_PER_GROUP = 100_000
"""The rows of one group of the Parquet output, which are held in memory until it is written."""
_MARK = {b"labelsieve": b"predictions"}


@click.command()
@click.argument("source", metavar="FILE_OR_FOLDER")
@click.option("--model", "model_file", type=FILE, help="A file from `models export`, in place of a state.")
@state_option
@task_option
@click.option("--output", type=FILE, help="Write the predictions to this .parquet file.")
@encoding_option
@click.option("--probabilities", "every_class", is_flag=True, help="Add each class's probability.")
@click.option("--explain", is_flag=True, help="Add the fields and words that most moved each prediction.")
@click.option("--workers", type=click.IntRange(min=1), show_default="one for each core", help="For Parquet.")
def predict(
    source: str,
    model_file: Path | None,
    state: Path | None,
    task_file: Path | None,
    output: Path | None,
    every_class: bool,
    explain: bool,
    workers: int | None,
) -> None:
    """Predict each row of a file, or of a folder or glob of Parquet files, in order.

    With no --output, it prints one JSON line for each row: id, label, confidence, sure and unfamiliar.
    """
    files = InputFiles.find(source)
    if output:
        _check_output(output, files)
    model = _load(model_file, state, task_file)
    release = model.release.explaining(explain or None)
    top = len(release.model.classes) if every_class else release.top_classes
    model = replace(model, release=replace(release, top_classes=top))
    if output:
        rows = _write_parquet(model, files, output, workers)
        say(f"Wrote {counted(rows, 'prediction')} to {output}.")
    else:
        make_way_for_rows()
        for scored in _reported(predict_files(model, files, json_lines, workers), files.count_rows()):
            click.echo(scored.encoded, nl=False)


def _write_parquet(model: ModelFile, files: InputFiles, output: Path, workers: int | None) -> int:
    columns = columns_of(model.release)
    written = columns.append(FILE_COLUMN) if files.folder else columns
    rows, group = 0, []
    with (
        replacing(output) as unfinished,
        pq.ParquetWriter(unfinished, written.with_metadata(_MARK)) as writer,
    ):
        blocks = predict_files(model, files, partial(to_table, columns=columns), workers)
        for block in _reported(blocks, files.count_rows()):
            path, table = block.path, block.encoded
            if files.folder:
                table = table.append_column(
                    FILE_COLUMN, pa.repeat(str(path.relative_to(files.folder)), len(table))
                )
            group.append(table)
            rows += len(table)
            if sum(map(len, group)) >= ROWS_PER_GROUP:
                writer.write_table(pa.concat_tables(group))
                group = []
        if group:
            writer.write_table(pa.concat_tables(group))
    return rows


def json_lines(predictions: list[Prediction]) -> bytes:
    lines = msgspec.to_builtins(predictions)
    for line in lines:
        del line["model"]
    return msgspec.json.Encoder().encode_lines(lines)


def _load(model_file: Path | None, state: Path | None, task_file: Path | None) -> ModelFile:
    """The model to predict with, under the [input] table that this command's file is read by."""
    if model_file and (state or task_file):
        raise click.UsageError("a --model holds all that is needed, so give no --state or --task with it")
    if model_file:
        model = ModelFile.read(model_file, model_file)
        model.warn_if_old(model_file)
        spec = for_later_file(model.release.schema.spec)
    elif state or task_file:
        with opened(state, task_file) as (task, store):
            release = Predictor(store).release.explaining(task.routing.explain)
        model = ModelFile.of(replace(release, top_classes=task.routing.top_classes), task)
        spec = task.input if task_file else for_later_file(task.input)
    else:
        raise click.UsageError(
            "give --state DIR for an embedded run, or --task FILE for a task in Redis, or --model FILE"
        )
    schema = Schema(overruled(spec), model.release.schema.numbers)
    return replace(model, release=replace(model.release, schema=schema))


def _check_output(output: Path, files: InputFiles) -> None:
    """Refuse, before the work, an output that would replace someone's data or be read as input."""
    if output.suffix.lower() != PARQUET:
        raise click.UsageError(f"--output should end in {PARQUET}; without it, JSON Lines are printed")
    if output.resolve() in map(Path.resolve, files.paths):
        raise click.UsageError(f"{output} is among the inputs; choose another place for the predictions")
    if output.exists() and output.stat().st_size:
        with suppress(pa.ArrowException, OSError):
            if _MARK.items() <= (pq.read_schema(output).metadata or {}).items():
                return
        raise click.UsageError(f"{output} exists and holds no earlier predictions; choose another name")


def _reported(blocks: Iterator[Scored[T]], total: int | None) -> Iterator[Scored[T]]:
    """Pass the blocks on, and show the first warning and the progress on the standard error."""
    warned = False
    for block in tracked("Predicting rows", blocks, attrgetter("rows"), total):
        if block.warning and not warned:
            say(f"Warning: {block.path}: {block.warning}")
            warned = True
        yield block
