"""The options, the inference and the printed summary that all commands which read a table share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec
from msgspec import structs

from labelsieve.core.errors import InputError
from labelsieve.core.notation import Notation
from labelsieve.core.values import fold, leaves
from labelsieve.inputs.fields import Fields, as_paths
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.inference import InferredFields, Sample
from labelsieve.inputs.records import lookup
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.reporting.export import VERDICT_COLUMNS
from labelsieve.reporting.sentences import counted
from labelsieve.task import Input
from labelsieve.task.settings import parse_table

from .progress_display import clear_progress

Command = TypeVar("Command", bound=Callable[..., Any])

_SHOWN = 8
_KINDS = {
    "text": "A column to read as text.",
    "numeric": "A column of numbers.",
    "categorical": "A column of categories.",
    "time": "A column of dates or times.",
    "ignore": "A column to leave out.",
}
_CHOICES = "labelsieve.input"


def _keep(context: click.Context, option: click.Parameter, value: Any) -> None:
    if value:
        context.meta.setdefault(_CHOICES, {})[option.name] = value


encoding_option = click.option(
    "--encoding",
    show_default="detected",
    expose_value=False,
    callback=_keep,
    help="The file's, such as cp1251.",
)


def schema_options(command: Command) -> Command:
    """Adds the options that `overruled` and `read_table` obey."""
    for kind, meaning in reversed(_KINDS.items()):
        command = click.option(
            f"--{kind}",
            metavar="COLUMN",
            multiple=True,
            expose_value=False,
            callback=_keep,
            help=f"{meaning} Repeatable.",
        )(command)
    image_option = click.option(
        "--image",
        metavar="COLUMN",
        expose_value=False,
        callback=_keep,
        help="The column of images or their paths.",
    )
    return encoding_option(image_option(command))


def _choices() -> dict[str, Any]:
    return dict(click.get_current_context().meta.get(_CHOICES, {}))


def overruled(spec: Input) -> Input:
    """The [input] table with this command's options applied. A column that they name changes its kind."""
    choices, table = _choices(), msgspec.to_builtins(spec)
    image = as_paths(choices.get("image", ()))
    if named := {*map(fold, image), *(fold(path) for kind in _KINDS for path in choices.get(kind, ()))}:
        fields = Fields(spec)
        spelling = {fold(path): path for path in fields.paths}
        for kind in _KINDS:
            kept = [path for path in as_paths(getattr(spec, kind)) if fold(path) not in named]
            table[kind] = kept + [spelling.get(fold(path), path) for path in choices.get(kind, ())]
        table["image"] = choices.get("image") or (None if fold(spec.image or "") in named else spec.image)
        table["time"] = {path: fields.time.get(path, ()) for path in table["time"]}
        # Naming one column would turn off all the unnamed ones, so they are inferred instead.
        table["infer"] = spec.infer or not fields.named
    return parse_table(table | {"encoding": choices.get("encoding", spec.encoding)}, Input, "input")


def infer(path: Path, spec: Input) -> tuple[InferredFields, Sample]:
    """Infer a file's fields, and refuse an option that names a column which the file lacks."""
    schema, sample = infer_file(path, spec, derived=VERDICT_COLUMNS)
    columns = list(dict.fromkeys(name for record in sample.records for name, _ in leaves(record)))
    known = {fold(name.rsplit(".", cut)[0]) for name in columns for cut in range(name.count(".") + 1)}
    choices = _choices()
    for kind in (*_KINDS, "image"):
        for name in as_paths(choices.get(kind, ())):
            if fold(name) not in known:
                raise InputError(f"{path}: --{kind} names {name!r}, but the columns are {_some(columns, 30)}")
    return schema, sample


def read_table(path: Path, spec: Input, labels: Sequence[str] = ()) -> tuple[Input, IndexedFile]:
    """Check a whole file, and print how it is read. Returns the [input] table to store, and the file.

    Where there is no task yet, pass `Input(infer=True)`.
    """
    spec = overruled(spec)
    if spec.infer:
        schema, sample = infer(path, spec)
        print_schema(path, schema, sample, labels)
        spec = schema.input
    file = IndexedFile(path, Schema(spec))
    for warning in file.warnings():
        say(f"Warning: {path}: {warning}")
    return spec, file


def for_later_file(spec: Input) -> Input:
    """A stored [input] table for reading another file, without the first file's encoding."""
    return structs.replace(spec, encoding=None)


def print_schema(
    source: Path | str, schema: InferredFields, sample: Sample, labels: Sequence[str] = ()
) -> None:
    """Print each field's kind. `labels` are the label columns, if the command was given any."""
    spec, fields = schema.input, Fields(schema.input)
    ignored = [
        path
        for path in as_paths(spec.ignore)
        if path not in (*schema.left_out, *labels)
        and any(lookup(r, path) is not None for r in sample.records)
    ]

    plain = Notation().example

    def shown(path: str, *details: str) -> str:
        details += (f"like {spec.formats[path]}",) if spec.formats.get(path, plain) != plain else ()
        return f"{path} ({', '.join(details)})" if details else path

    rows = [
        ("Label", labels or ([spec.label] if any(sample.labels) else [])),
        ("Incumbent", as_paths(spec.incumbent or ())),
        ("Id", [spec.id] if schema.likely_id == spec.id else []),
        ("Text", as_paths(spec.text)),
        ("Image", as_paths(spec.image or ())),
        ("Numbers", [shown(path) for path in fields.numeric]),
        ("Categories", fields.categorical),
        ("Times", [shown(path, *parts) for path, parts in fields.time.items()]),
        ("Left out", ignored),
    ]
    by_reason: dict[str, list[str]] = {}
    for path, reason in schema.left_out.items():
        by_reason.setdefault(reason, []).append(path)
    say(f"{source}: {counted(sample.rows or len(sample.records), 'row')}")
    lines = [(name, _some(paths)) for name, paths in rows if paths]
    lines += [("Left out", f"{_some(paths)}: {reason}") for reason, paths in by_reason.items()]
    for name, text in [*lines, *(("Note", note) for note in schema.notes[:_SHOWN])]:
        say(f"  {name:<12}{text}")


def _some(names: Sequence[str], count: int = _SHOWN) -> str:
    more = f" and {len(names) - count:,} more" if len(names) > count else ""
    return ", ".join(name[:100] for name in names[:count]) + more


def say(line: str, *, err: bool = True) -> None:
    """Print a line, with a question mark for each character that could upset a terminal."""
    clear_progress()
    click.echo("".join(char if char.isprintable() else "?" for char in line), err=err)
