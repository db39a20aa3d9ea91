"""`labelsieve json-schema`."""

import json

import click

from labelsieve.core.json_schemas import MESSAGES, message_schema


@click.command("json-schema")
@click.argument("message", type=click.Choice(list(MESSAGES)))
def json_schema(message: str) -> None:
    """Print the JSON Schema of one of the messages on a task's topics."""
    click.echo(json.dumps(message_schema(message), indent=2))
