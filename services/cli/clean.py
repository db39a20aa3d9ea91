"""`labelsieve clean`."""

from collections.abc import Sequence
from pathlib import Path

import click
from msgspec import structs
from threadpoolctl import threadpool_limits

from labelsieve.core.progress import step
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.schema import Schema
from labelsieve.maintenance import cleaning
from labelsieve.maintenance.given import LABELLER_COLUMN, without_labels
from labelsieve.reporting.export import check_target, export_file, format_of
from labelsieve.reporting.sentences import counted
from labelsieve.task import Input

from .options import DATA, FILE, label_columns_option
from .schema import infer, overruled, print_schema, read_table, say, schema_options

_SHOWN = 5


def read_labelled(path: Path, spec: Input, columns: Sequence[str]) -> Input:
    """As `read_table`. With a `labeller` column an id is meant to repeat, so the ids are not checked."""
    if not (spec := overruled(spec)).infer:
        return read_table(path, spec, columns)[0]
    schema, sample = infer(path, spec)
    print_schema(path, schema, sample, columns)
    several = any(LABELLER_COLUMN in record for record in sample.records)
    checked = structs.replace(schema.input, id=" ") if several else schema.input
    for warning in IndexedFile(path, Schema(checked)).warnings():
        say(f"Warning: {path}: {warning}")
    return schema.input


@click.command()
@click.argument("file", type=DATA)
@click.argument("out", type=FILE)
@label_columns_option
@click.option("--encoder", metavar="NAME", help="For text: a sentence model's hub name or folder.")
@click.option(
    "--image-encoder", metavar="NAME", help="For images: pixels, or a vision model's name or folder."
)
@schema_options
def clean(file: Path, out: Path, columns: tuple[str, ...], **encoders: str | None) -> None:
    """Write each row of FILE to OUT with its best label, and the chance that its given label is wrong."""
    kind = format_of(out)
    check_target(out)
    if out.resolve() == file.resolve():
        raise click.UsageError("OUT would replace FILE; choose another name")
    spec = read_labelled(file, without_labels(Input(infer=True), columns), columns)
    with threadpool_limits(1), step("Checking the labels"):
        found = cleaning.clean(
            file, columns=columns, fields=spec, learner={key: name for key, name in encoders.items() if name}
        )
    export_file(found.rows, out, kind)

    given = [row for row in found.rows if row.given]
    changed, wrong = sum(row.label != row.given for row in given), sum(row.suspicion for row in given)
    lines = [
        f"Wrote {counted(len(found.rows), 'row')} to {out}. Sort them by suspicion, and check the first."
    ]
    lines += [
        f"Left out {name!r}: it seems to be derived from the label, and would hide every error."
        for name in found.left_out
    ]
    if found.predictive:
        lines += [f"The model doubts about {wrong:,.0f} of {len(given):,} labels, and changed {changed:,}."]
        lines += ["It cannot see a mistake that is made consistently."]
        doubts = [
            f"  {name}: {doubt:.0%} of {counted(count, 'row')}"
            for name, (doubt, count) in list(found.doubt_by_class().items())[:_SHOWN]
            if round(doubt, 2)
        ]
        lines += ["The most doubted classes:", *doubts] if doubts else []
    else:
        lines += [
            "The other columns do not predict the labels clearly better than chance, so the model changed "
            "none, and its suspicions say little. It needs more rows, or columns that tell the classes apart."
        ]
    if len(found.reliability) > 1:
        worst = sorted(found.reliability.items(), key=lambda item: item[1])[:_SHOWN]
        lines += [
            "The most doubted labellers:",
            *(f"  {name}: {1 - right:.0%} of their labels" for name, right in worst),
        ]
    for line in lines:
        say(line, err=False)
