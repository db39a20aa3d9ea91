"""`labelsieve init`."""

import tomllib
from pathlib import Path

import click

from labelsieve.core.errors import InputError
from labelsieve.inputs.inference import Sample, infer_schema
from labelsieve.inputs.template import ENCODER_ADVICE, ENCODER_SETTING, draft_task, has_short_texts
from labelsieve.task import Input

from .options import DATA, FILE
from .schema import infer, overruled, print_schema, schema_options

SAMPLE_SIZE = 1000


@click.command()
@click.argument("file", type=DATA, required=False)
@click.option("--topic", help="Sample this Kafka topic instead of a file.")
@click.option("--name", show_default="from the file or topic", help="The task's name.")
@click.option("--out", type=FILE, show_default="NAME.toml", help="Where to write the task file.")
@click.option("--label", default="label", help="The column that holds the label.")
@schema_options
def init(file: Path | None, topic: str | None, name: str | None, out: Path | None, label: str) -> None:
    """Sample a FILE or a topic, and write a commented task file for it."""
    spec = overruled(Input(label=label))
    if file is not None and topic is None:
        source, (schema, sample) = file.name.partition(".")[0], infer(file, spec)
    elif topic is not None and file is None:
        from labelsieve.kafka.preview import sample_topic

        source, sample = topic, Sample(sample_topic(topic, SAMPLE_SIZE))
        schema = infer_schema(sample, spec)
    else:
        raise click.UsageError("give a FILE or --topic")
    print_schema(file or source, schema, sample)
    draft = draft_task(name or source, schema, sample, topic=topic)
    out = out or Path(f"{tomllib.loads(draft)['name']}.toml")
    try:
        with out.open("x", encoding="utf-8") as task_file:
            task_file.write(draft)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}; choose another name with --out") from None
    click.echo(f"Wrote {out} from {len(sample.records):,} events. Check its classes, fields and budgets.")
    if has_short_texts(schema, sample):
        click.echo(
            "\n".join([*ENCODER_ADVICE, f"To use it, uncomment this line in {out}: {ENCODER_SETTING}"])
        )
