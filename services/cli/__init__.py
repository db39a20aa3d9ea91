"""The `labelsieve` command."""

from typing import Any

import click

from labelsieve.core.errors import LabelsieveError, OptionError
from labelsieve.runtime.extras import needing_services

from .clean import clean
from .erase import erase
from .init import init
from .maintain import backlog, classes, history, import_labels, labellers, models
from .messages import json_schema
from .predict import predict
from .progress_display import showing_progress
from .reproduce import reproduce
from .run import run
from .serve import serve
from .simulate import demo, simulate
from .state import export, rebuild, status
from .users import user


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with needing_services():
                return super().invoke(ctx)
        except OptionError as error:
            raise click.UsageError(str(error)) from None
        except LabelsieveError as error:
            raise click.ClickException(str(error)) from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="labelsieve")
@click.pass_context
def main(context: click.Context) -> None:
    """Classify a stream with few labels, and find the labels that are wrong."""
    # A service's log holds only JSON, and says by itself what it waits for.
    if context.invoked_subcommand != serve.name:
        context.with_resource(showing_progress())


for command in (demo, simulate, init, run, user, predict, status, export, rebuild, reproduce, serve):
    main.add_command(command)
for command in (clean, import_labels, labellers, classes, models, backlog, erase, history, json_schema):
    main.add_command(command)
