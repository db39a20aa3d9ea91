"""The commands that change a task that is in use: import, backlog, labellers, classes, models and history."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any, get_args

import click
import msgspec
from msgspec import structs
from threadpoolctl import threadpool_limits

from labelsieve.core.entries import Amendment
from labelsieve.embedded.loop import amend_and_refit
from labelsieve.inputs.replay import task_examples, task_held_out
from labelsieve.ledger import migrations
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.store import Store, stored_task
from labelsieve.maintenance.given import without_labels
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.reporting import sentences
from labelsieve.reporting.change_log import NOT_RECORDED, ChangeKind
from labelsieve.reporting.sentences import counted
from labelsieve.serving.exported_model import day
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task
from labelsieve.training.trainer import Trainer

from .clean import read_labelled
from .options import (
    DATA,
    FILE,
    json_option,
    label_columns_option,
    load_task,
    opened,
    state_option,
    task_option,
)
from .run import stored_or_new_task
from .schema import for_later_file, overruled, say, schema_options
from .trial import try_labeller

_SHOWN = 5


@contextmanager
def _maintained(state: Path | None, task_file: Path | None) -> Iterator[Maintenance]:
    if state is None and task_file is not None:
        from labelsieve.kafka.maintenance import maintain

        with maintain(load_task(task_file)) as maintenance:
            yield maintenance
    else:
        with opened(state, task_file) as (_, store), threadpool_limits(1):
            yield _folder_maintenance(stored_task(store), store)


def _folder_maintenance(task: Task, store: Store) -> Maintenance:
    return Maintenance(task, store, partial(_amend_folder, task, store))


def _amend_folder(task: Task, store: Store, amendments: Iterable[Amendment]) -> Iterator[None]:
    """Take over the folder and apply the amendments. Listings skip this, so they work beside `run`."""
    held_out = task_held_out(task)
    examples = None if store.get("task") else task_examples(task)
    migrations.take_over(store)
    trainer = Trainer(Ledger(task, store), held_out)
    if examples:
        trainer.add_examples(examples)
    store.claim("task", msgspec.json.encode(task))
    return amend_and_refit(trainer, amendments)


def on_task(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --state and --task, and pass it that task's `Maintenance`."""

    @wraps(command)
    def run(state: Path | None, task_file: Path | None, **arguments: Any) -> None:
        with _maintained(state, task_file) as maintenance:
            command(maintenance, **arguments)

    return state_option(task_option(run))


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        say("  ".join(map(str.ljust, row, widths)).rstrip(), err=False)


@click.command("import")
@click.argument("file", type=DATA)
@click.option("--labeller", metavar="NAME", help="Whose labels they are, where no `labeller` column says.")
@label_columns_option
@click.option("--trusted", is_flag=True, help="Believe every label. They may name new classes.")
@state_option
@task_option
@schema_options
def import_labels(
    file: Path,
    labeller: str | None,
    columns: tuple[str, ...],
    trusted: bool,
    state: Path | None,
    task_file: Path | None,
) -> None:
    """Add FILE's labels as answers, at no charge. A new --state folder starts a task from them."""
    if labeller and len(columns) > 1:
        raise click.UsageError("several label columns name their own labellers, so leave out --labeller")

    with _importing(file, columns, labeller, state, task_file) as maintenance:
        found = maintenance.import_file(file, labeller=labeller, columns=columns, trusted=trusted)
    say(
        f"Imported {counted(found.new, 'label')}."
        + f" The ledger had {found.held:,} already." * bool(found.held)
        + f" Left out {counted(found.unlabelled, 'row')} with no label." * bool(found.unlabelled)
        + f" Left out {counted(found.erased, 'erased event')}." * bool(found.erased)
    )
    if found.accuracy_fell:
        before, after = map(sentences.accuracy, found.accuracy_fell)
        say(
            f"Warning: the model's accuracy fell from {before} to {after}. "
            "If these labels are wrong, set them aside with: labelsieve labellers exclude NAME"
        )
    if found.unknown:
        some = ", ".join(
            f"{name!r} ({count:,}" + f", renamed to {latest!r}" * (latest != name) + ")"
            for (name, count), latest in zip(
                list(found.unknown.items())[:_SHOWN], found.to_add.values(), strict=False
            )
        )
        first = shlex.quote(next(iter(found.to_add.values())))
        say(
            f"Warning: {sum(found.unknown.values()):,} labels name no class, such as {some}. "
            f"They count once you add their class, as in: labelsieve classes add {first}"
        )


@contextmanager
def _importing(
    file: Path, columns: Sequence[str], labeller: str | None, state: Path | None, task_file: Path | None
) -> Iterator[Maintenance]:
    if state is not None:
        with closing(SqliteStore(state)) as store, threadpool_limits(1):
            if store.get("task") is None:
                task = load_task(task_file) if task_file else stored_or_new_task(state, file)
                spec = overruled(without_labels(task.input, columns))
                if spec.infer or not task.classes:
                    spec = read_labelled(file, spec, columns)
                say(f"{state} holds no task yet, so this starts one.")
                yield _folder_maintenance(structs.replace(task, input=spec), store)
                return
    with _maintained(state, task_file) as maintenance:
        own = maintenance.task.input
        spec = overruled(own if state is None else for_later_file(own))
        if for_later_file(spec) != for_later_file(own):
            raise click.UsageError("the task has its fields already; `labelsieve rebuild` changes them")
        maintenance.task = structs.replace(maintenance.task, input=spec)
        yield maintenance


@click.command()
@click.option("--task", "task_file", type=FILE, required=True, help="The task file.")
def backlog(task_file: Path) -> None:
    """Predict the events that passed before there was a model, onto the topic NAME.backlog."""
    from labelsieve.kafka.backlog import label_backlog

    with threadpool_limits(1):
        found = label_backlog(load_task(task_file))
    gone = f" {found.gone:,} more events were erased or have left their topic." * bool(found.gone)
    say(f"Wrote {counted(found.labelled, 'prediction')} to {found.topic}.{gone}")


@click.command()
@click.option("--by", metavar="NAME", help="Only this person's changes.")
@click.option("--kind", type=click.Choice(get_args(ChangeKind)), help="Only changes of this kind.")
@json_option
@on_task
def history(task: Maintenance, by: str | None, kind: ChangeKind | None, as_json: bool) -> None:
    """Print who changed what and when, newest first."""
    found = task.history(by=by, kind=kind)
    if as_json:
        click.echo(msgspec.json.encode({"history": found}))
    elif found:
        rows = [
            (one.when, one.by or NOT_RECORDED, one.what + f" on event {one.event}" * bool(one.event))
            for one in found
        ]
        # A name or an id with a line break in it must not pass for a row of its own.
        _table(("When (UTC)", "Who", "What"), [[" ".join(cell.split()) for cell in row] for row in rows])
    else:
        say("No change matches." if by or kind else "Nothing has been changed yet.")


@click.group()
def labellers() -> None:
    """List the labellers, set one's answers aside, or try a language model."""


labellers.add_command(try_labeller)


@labellers.command("list")
@json_option
@on_task
def list_labellers(task: Maintenance, as_json: bool) -> None:
    """Print everyone who has answered, and the share of their answers that are right."""
    if as_json:
        click.echo(msgspec.json.encode({"labellers": task.labellers()}))
        return
    rows = [
        (
            one.name,
            f"{one.answers:,}",
            "excluded" if one.excluded else sentences.reliability(one) * one.judged,
        )
        for one in task.labellers()
    ]
    _table(("Labeller", "Answers", "Right"), rows)


@labellers.command()
@click.argument("name")
@on_task
def exclude(task: Maintenance, name: str) -> None:
    """Learn without NAME's answers, and ask them nothing more."""
    task.exclude(name)
    say(f"{name}'s answers are set aside. `labelsieve labellers include` brings them back.")


@labellers.command()
@click.argument("name")
@on_task
def include(task: Maintenance, name: str) -> None:
    """Take an exclusion back."""
    task.include(name)
    say(f"{name}'s answers count.")


@click.group()
def classes() -> None:
    """List or change the classes, with no restart."""


@classes.command("list")
@json_option
@on_task
def list_classes(task: Maintenance, as_json: bool) -> None:
    """Print each class, and how many events are labelled with it."""
    if as_json:
        click.echo(msgspec.json.encode({"classes": task.classes()}))
    else:
        _table(("Class", "Events"), [(name, f"{count:,}") for name, count in task.classes().items()])


@classes.command()
@click.argument("name")
@on_task
def add(task: Maintenance, name: str) -> None:
    """Add a class. One that was removed comes back with its labels."""
    task.add_class(name)
    say(f"{name!r} is a class.")


@classes.command()
@click.argument("old")
@click.argument("new")
@on_task
def rename(task: Maintenance, old: str, new: str) -> None:
    """Give a class another name. It keeps its labels."""
    task.rename_class(old, new)
    say(f"{old!r} is now {new!r}.")


@classes.command()
@click.argument("a")
@click.argument("b")
@on_task
def merge(task: Maintenance, a: str, b: str) -> None:
    """Make class A part of class B. This cannot be taken back."""
    task.merge_classes(a, b)
    say(f"{a!r} is now part of {b!r}.")


@classes.command()
@click.argument("old")
@click.argument("new", nargs=-1, required=True)
@on_task
def split(task: Maintenance, old: str, new: tuple[str, ...]) -> None:
    """Replace a class by several, and ask again about a few of its events."""
    task.split_class(old, new)
    say(f"The labels of {old!r} are set aside. The new classes are predicted once they have answers.")


@classes.command()
@click.argument("name")
@on_task
def remove(task: Maintenance, name: str) -> None:
    """Remove a class, and set its labels aside."""
    task.remove_class(name)
    say(f"{name!r} is removed. `labelsieve classes add` brings it back, with its labels.")


@click.group()
def models() -> None:
    """List the kept models, serve an earlier one, or export the served one."""


@models.command("list")
@json_option
@on_task
def list_models(task: Maintenance, as_json: bool) -> None:
    """Print the kept models, oldest first, each with its accuracy as it was measured then."""
    kept, pinned = task.models(), task.pinned()
    if as_json:
        click.echo(msgspec.json.encode({"models": kept, "pinned": pinned}))
        return
    rows = [
        (
            str(model.version),
            time.strftime("%Y-%m-%d %H:%M", time.gmtime(model.made_at)),
            f"{model.labels:,}",
            sentences.accuracy(model.accuracy) if model.accuracy else "not measured",
            "pinned" * (model.version == pinned),
        )
        for model in kept
    ]
    _table(("Version", "Made (UTC)", "Labels", "Accuracy", ""), rows)
    if pinned is None:
        say("None is pinned, so the latest model is served. It may be newer than these.")


@models.command("export")
@click.argument("file", type=DATA)
@on_task
def export_model(task: Maintenance, file: Path) -> None:
    """Write the served model to FILE, such as MODEL.labelsieve, for `predict --model` and Python."""
    manifest = task.export_model(file)
    say(f"Wrote model {manifest.version} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")
    if certificate := manifest.certificate:
        checked = day(certificate.checked_at)
        say(f"Its sure predictions are certified at {certificate.precision:g}, by audits up to {checked}.")
    else:
        say("It has no certificate, so none of its predictions is sure.")
    say("It holds values and words of labelled events, and `erase` cannot reach it.")


@models.command()
@click.argument("version", type=int)
@on_task
def pin(task: Maintenance, version: int) -> None:
    """Serve a kept model, while learning goes on."""
    task.pin(version)
    say(f"Model {version} is served. The audits that were drawn since it was made decide what is sure.")


@models.command()
@on_task
def unpin(task: Maintenance) -> None:
    """Serve the latest model again."""
    task.unpin()
    say("The latest model is served.")
