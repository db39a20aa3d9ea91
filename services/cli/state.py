"""The commands that work on a task's stored state: status, export and rebuild."""

import sys
from pathlib import Path

import click
import msgspec
from msgspec import structs
from threadpoolctl import threadpool_limits

from labelsieve.core.errors import ModelError, TaskError
from labelsieve.core.progress import step
from labelsieve.inputs.replay import task_held_out
from labelsieve.learners import LEARNERS
from labelsieve.ledger import migrations
from labelsieve.ledger.ledger import Ledger
from labelsieve.reporting.export import Format, export_file, export_text, format_of
from labelsieve.reporting.sentences import counted
from labelsieve.reporting.status import read_status
from labelsieve.serving.release import Release
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.training.label_listing import reported_labels
from labelsieve.training.trainer import Trainer

from .options import DATA, json_option, opened, state_option, task_option
from .progress_display import make_way_for_rows
from .summary import print_status

_UNUSABLE = "events in the ledger do not have the task's fields"


@click.command()
@state_option
@task_option
@json_option
def status(state: Path | None, task_file: Path | None, as_json: bool) -> None:
    """Show what is sure in a task, its accuracy, its spending and its labellers."""
    with opened(state, task_file, uses_learner=False) as (task, store):
        found = read_status(task, store)
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        print_status(found)


@click.command()
@click.argument("file", type=DATA, required=False)
@state_option
@task_option
@click.option(
    "--format", "kind", type=click.Choice(["csv", "jsonl", "parquet"]), show_default="by FILE's ending"
)
def export(file: Path | None, state: Path | None, task_file: Path | None, kind: Format | None) -> None:
    """Write each labelled event with its best label, its confidence and every answer.

    With no FILE, it prints JSON Lines.
    """
    kind = kind or (format_of(file) if file else "jsonl")
    if file is None and kind == "parquet":
        raise click.UsageError("Parquet needs a FILE to write to")
    with opened(state, task_file) as (task, store), threadpool_limits(1):
        if (labels := reported_labels(ledger := Ledger(task, store))) is None:
            trainer = Trainer(ledger)
            with step("Fitting the model"):
                trainer.fit()
            labels = trainer.labels()
        if file is None:
            make_way_for_rows()
            export_text(labels, sys.stdout, kind)
        else:
            click.echo(f"Wrote {counted(export_file(labels, file, kind), 'event')} to {file}.", err=True)


@click.command()
@state_option
@task_option
@click.option("--learner", type=click.Choice(list(LEARNERS)), help="Use this learner, with its defaults.")
@click.option("--test", "test_file", type=DATA, help="A labelled file on which to measure the new model.")
@click.option(
    "--replace", "replacing", is_flag=True, help="Store the task file, however much it has changed."
)
def rebuild(
    state: Path | None, task_file: Path | None, learner: str | None, test_file: Path | None, replacing: bool
) -> None:
    """Make a new model from the ledger, after a change of learner or fields. Nobody is asked anything."""
    if learner and state is None:
        raise click.UsageError("the learner service follows its task file: set learner.name there")
    with opened(state, task_file, any_owner=replacing) as (task, store), threadpool_limits(1):
        if isinstance(store, SqliteStore):
            store.lock()  # A folder that is in use is refused before the long fit.
        if learner and learner != task.learner_name:
            task = structs.replace(task, learner={"name": learner})
        test = task_held_out(structs.replace(task, held_out=str(test_file))) if test_file else None
        held_out = task_held_out(task) if task.routing.held_out_is_representative or not test else None
        trainer = Trainer(ledger := Ledger(task, store), held_out, test=test, resume=False)
        with step("Fitting the model"):
            trainer.fit()
        if not replacing:
            _check_fit(trainer.certify(), trainer.unusable)
        if trainer.unusable:
            click.echo(f"{trainer.unusable:,} {_UNUSABLE}, and are left out of the model.", err=True)
        migrations.take_over(store)
        # Fails if a running trainer added to the ledger meanwhile, whose model is then the newer.
        store.append([], {}, after=ledger.length)
        with step("Storing the model"):
            if state is not None:
                trainer.purge()
            trainer.certify()
            trainer.store_release(rewrite=True)
            trainer.save()
        print_status(read_status(task, store))


def _check_fit(release: Release | None, unusable: int) -> None:
    """Refuse a new model that lacks the task's fields, so that a mistyped path keeps the old model."""
    if release is None and unusable:
        raise TaskError(f"{unusable:,} {_UNUSABLE}; check the paths in [input]. The old model is kept")
    if release is None:
        raise ModelError("the ledger has no labels to learn from yet")
    learned = release.features | {feature.partition("[")[0] for feature in release.features}
    if missing := {*release.schema.numeric, *release.schema.categorical, *release.schema.time} - learned:
        raise TaskError(f"[input]: no event in the ledger has {min(missing)!r}. The old model is kept")
