"""`labelsieve labellers try`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from labelsieve.core.errors import InputError, LabelsieveError, TaskError
from labelsieve.core.messages import Answer, Event, Question, Usage, question_id
from labelsieve.core.progress import step
from labelsieve.inputs.files import read_file
from labelsieve.inputs.replay import task_examples
from labelsieve.inputs.schema import Schema
from labelsieve.ledger import migrations
from labelsieve.ledger.ledger import Ledger
from labelsieve.ledger.store import Store
from labelsieve.ledger.task_classes import known_classes
from labelsieve.reporting.sentences import counted, money
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task
from labelsieve.training.trainer import Trainer

from .options import DATA, FILE, load_task, opened, state_option
from .schema import encoding_option, for_later_file, overruled, say


@click.command("try")
@click.argument("name")
@click.argument("file", type=DATA)
@click.option("--task", "task_file", type=FILE, help="The task file.")
@state_option
@click.option("--rows", type=click.IntRange(min=1), default=3, help="How many of the first rows to send.")
@encoding_option
def try_labeller(name: str, file: Path, task_file: Path | None, state: Path | None, rows: int) -> None:
    """Ask the language model NAME about FILE's first rows. Show each prompt, reply, label and cost.

    The provider charges for these calls. They are not stored, and no budget counts them.
    """
    with _task_and_examples(state, task_file) as (task, store):
        if name not in task.labellers:
            raise TaskError(f"the task has no table [labellers.{name}]")
        if not (classes := known_classes(task, store.counters()).names):
            raise TaskError("classes: name some, so that the language model has a choice")
        fields = Schema(overruled(task.input if task_file else for_later_file(task.input)))
        if not (events := list(islice(_events(file, fields), rows))):
            raise InputError(f"{file} has no rows")
        from labelsieve.labellers.panel import Panel

        spent, charged, fixed = 0.0, 0, None
        with closing(Panel(structs.replace(task, labellers={name: task.labellers[name]}), store)) as panel:
            for event in events:
                call_id = question_id(event.key, "label", 1)
                call = Question(call_id, "labeller", "label", event, classes, 0, 0, to=name)
                with step(f"Waiting for {name}"):
                    messages, reply, answer = panel.exchange(call)
                say(f"Event {event.id}", err=False)
                for message in messages:
                    # The system message is the same for every row, so it is shown once.
                    _show(message["role"], "(as above)" if message == fixed else _as_text(message["content"]))
                fixed = messages[0] if messages else None
                usage = answer.usage or Usage()
                cost = task.labellers[name].bill(usage.charged, usage.input_tokens, usage.output_tokens)
                spent, charged = spent + cost, charged + usage.charged
                _show("Reply", reply)
                _show("Label", _label(answer))
                tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
                _show("Cost", f"{money(cost)}; {tokens}")
                if usage.problem:
                    raise LabelsieveError(f"{name}: {usage.problem}")
        say(f"{counted(charged, 'charged call')}, costing {money(spent)}.", err=False)


@contextmanager
def _task_and_examples(state: Path | None, task_file: Path | None) -> Iterator[tuple[Task, Store]]:
    """The task, with a store of its trusted labels: the state folder's, or else only the task's examples."""
    if state is not None:
        with opened(state, task_file) as found:
            yield found
    elif task_file is not None:
        task = load_task(task_file)
        with closing(SqliteStore()) as store:
            if examples := task_examples(task):
                migrations.take_over(store)
                Trainer(Ledger(task, store)).add_examples(examples)
            yield task, store
    else:
        raise click.UsageError("give --task FILE, or --state DIR for an embedded run")


def _events(file: Path, fields: Schema) -> Iterator[Event]:
    for chunk in read_file(file, fields):
        yield from map(Event, chunk.events.ids, chunk.events.records)


def _as_text(content: str | list[dict[str, Any]]) -> str:
    return (
        content if isinstance(content, str) else " ".join(part.get("text", "(the image)") for part in content)
    )


def _label(answer: Answer) -> str:
    if answer.label is not None:
        return str(answer.label)
    return "(none of these)" if answer.none_of_these else "(no class)"


def _show(heading: str, text: str) -> None:
    for number, line in enumerate(text.split("\n")):
        say(f"  {'' if number else heading:<10} {line}", err=False)
