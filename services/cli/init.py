"""`labelsieve init`."""

import tomllib
from pathlib import Path

import click

from labelsieve.core.errors import InputError
from labelsieve.core.progress import step
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.inference import Sample, infer_schema
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.template import draft_task, proposed_encoder
from labelsieve.task import Input

from .encoders import choose_encoders, try_encoders_option
from .options import DATA, FILE
from .schema import infer, overruled, print_schema, schema_options

SAMPLE_SIZE = 1000


@click.command()
@click.argument("file", type=DATA, required=False)
@click.option("--topic", help="Sample this Kafka topic instead of a file.")
@click.option("--name", show_default="from the file or topic", help="The task's name.")
@click.option("--out", type=FILE, show_default="NAME.toml", help="Where to write the task file.")
@click.option("--label", default="label", help="The column that holds the label.")
@try_encoders_option
@schema_options
def init(
    file: Path | None, topic: str | None, name: str | None, out: Path | None, label: str, try_encoders: bool
) -> None:
    """Sample a FILE or a topic, and write a commented task file for it."""
    spec = overruled(Input(label=label))
    if try_encoders and file is None:
        raise click.UsageError("--try-encoders needs a labelled FILE")
    if file is not None and topic is None:
        source, (schema, sample) = file.absolute().name.partition(".")[0], infer(file, spec)
    elif topic is not None and file is None:
        from labelsieve.kafka.preview import sample_topic

        with step(f"Sampling {topic}"):
            source, sample = topic, Sample(sample_topic(topic, SAMPLE_SIZE))
        schema = infer_schema(sample, spec)
    else:
        raise click.UsageError("give a FILE or --topic")
    print_schema(file or source, schema, sample)
    draft = draft_task(name or source, schema, sample, topic=topic)
    out, tried = out or Path(f"{tomllib.loads(draft)['name']}.toml"), None
    # A trial takes minutes, which would be wasted if its result could not be written.
    if try_encoders and file and not out.exists():
        tried = choose_encoders(IndexedFile(file, Schema(schema.input)), {})
        draft = draft_task(name or source, schema, sample, topic=topic, tried=tried)
    try:
        with out.open("x", encoding="utf-8") as task_file:
            task_file.write(draft)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}; choose another name with --out") from None
    click.echo(f"Wrote {out} from {len(sample.records):,} events. Check its classes, fields and budgets.")
    if not tried and (proposed := proposed_encoder(schema, sample)):
        encoder, why = proposed
        click.echo("\n".join([*why, f'To use it, uncomment this line in {out}: encoder = "{encoder}"']))
        if file and any(sample.labels):
            click.echo("To compare several encoders on these rows, run `init` with --try-encoders.")
