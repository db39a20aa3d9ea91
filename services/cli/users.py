"""`labelsieve user`."""

import secrets
from pathlib import Path

import click

from labelsieve.core.messages import ROLES
from labelsieve.task import Task

from ..desk.accounts import AccountRole, Accounts
from .options import FILE, state_option

_PASSWORD_BYTES = 10

_task_option = click.option(
    "--task", "task_file", type=FILE, envvar="LABELSIEVE_TASK", help="The task file of `serve desk`."
)


@click.group()
def user() -> None:
    """Say who may use the desk."""


@user.command()
@click.argument("name")
@click.option("--role", type=click.Choice([*ROLES, "predictor"]), default="labeller")
@click.option("--prompt", is_flag=True, help="Ask for the password, rather than make one.")
@click.option("--token", is_flag=True, help="For a script: make an API token, and no password.")
@state_option
@_task_option
def add(
    name: str, role: AccountRole, prompt: bool, token: bool, state: Path | None, task_file: Path | None
) -> None:
    """Make an account, and print its password or token this once."""
    token |= role == "predictor"
    if prompt and token:
        raise click.UsageError(
            "an account with a token, as a predictor's is, has no password to --prompt for"
        )
    accounts = _accounts(state, task_file)
    if prompt:
        accounts.add_person(name, role, click.prompt("Password", hide_input=True, confirmation_prompt=True))
        click.echo(f"Added the {role} {name}.", err=True)
        return
    if token:
        secret = accounts.add_script(name, role)
    else:
        accounts.add_person(name, role, secret := secrets.token_hex(_PASSWORD_BYTES))
    click.echo(
        f"Added the {role} {name}. The {'token' if token else 'password'} is shown only now:", err=True
    )
    click.echo(secret)


@user.command()
@click.argument("name")
@state_option
@_task_option
def remove(name: str, state: Path | None, task_file: Path | None) -> None:
    """End an account and its sessions at once. Its answers stay."""
    _accounts(state, task_file).remove(name)
    click.echo(f"Removed {name}.", err=True)


@user.command("list")
@state_option
@_task_option
def list_accounts(state: Path | None, task_file: Path | None) -> None:
    """Print each account's name and role, and how it signs in."""
    accounts = _accounts(state, task_file)
    for account in (found := accounts.all()):
        click.echo(f"{account.name}\t{account.role}\t{account.signs_in_with}")
    if not found:
        click.echo(f"There are no accounts in {accounts.path}.", err=True)


def _accounts(state: Path | None, task_file: Path | None) -> Accounts:
    if state is not None:
        return Accounts.of_state(state)
    if task_file is not None:
        return Accounts.of_task(Task.load(task_file))
    raise click.UsageError(
        "give --state DIR for `labelsieve run`, or --task FILE for `labelsieve serve desk`"
    )
