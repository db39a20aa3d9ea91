"""Accounts, their commands, and the brake on guessing."""

import stat
import time

import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main
from labelsieve_services.desk.accounts import SESSION_SECONDS, Account, Accounts
from labelsieve_services.desk.throttle import FIRST_WAIT_SECONDS, FREE_TRIES, Throttle

from labelsieve.task import Task


def user(*args, **options):
    return CliRunner().invoke(main, ["user", *map(str, args)], **options)


def test_only_hashes_are_kept_in_a_private_file(tmp_path):
    password = user("add", "Zoë", "--role", "expert", "--state", tmp_path).stdout.strip()
    token = user("add", "script", "--token", "--state", tmp_path).stdout.strip()
    accounts = Accounts.of_state(tmp_path)
    session = accounts.sign_in(" ZOË ", password)
    assert accounts.holder(session) == Account("Zoë", "expert")
    assert accounts.holder(token) == Account("script", "labeller", script=True)
    assert accounts.sign_in("Zoë", password + "x") is None
    assert accounts.sign_in("script", token) is None
    assert not any(secret.encode() in accounts.path.read_bytes() for secret in (password, token, session))
    assert stat.S_IMODE(accounts.path.stat().st_mode) == 0o600
    assert user("list", "--state", tmp_path).stdout == "script\tlabeller\ttoken\nZoë\texpert\tpassword\n"


def test_a_session_ends_with_time_and_with_its_account(tmp_path, monkeypatch):
    assert user("add", "one", "--prompt", "--state", tmp_path, input="a long password\n" * 2).exit_code == 0
    accounts = Accounts.of_state(tmp_path)
    session, later = accounts.sign_in("one", "a long password"), time.time() + SESSION_SECONDS + 1
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        assert accounts.holder(session) is None
    assert accounts.holder(session)
    user("remove", "one", "--state", tmp_path)
    accounts.add_script("one", "expert")
    assert accounts.holder(session) is None


def test_a_task_keeps_its_accounts_in_the_data_folder(tmp_path, monkeypatch):
    (tmp_path / "task.toml").write_text('name = "tickets"')
    monkeypatch.setenv("LABELSIEVE_TASK", str(tmp_path / "task.toml"))
    monkeypatch.setenv("LABELSIEVE_DESK_DATA", str(tmp_path / "data"))
    token = user("add", "script", "--token").stdout.strip()
    assert (tmp_path / "data/tickets.accounts.sqlite").is_file()
    assert Accounts.of_task(Task(name="tickets")).holder(token)
    assert Accounts.of_task(Task(name="other")).holder(token) is None


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["add", "TAKEN", "--token"], "has an account"),
        (["add", "=cmd()", "--token"], "will not do as a name"),
        (["add", "one", "--prompt"], "at least 10 characters"),
        (["remove", "nobody"], "no account 'nobody'"),
    ],
)
def test_mistakes_are_named(tmp_path, args, message):
    Accounts.of_state(tmp_path).add_script("taken", "labeller")
    result = user(*args, "--state", tmp_path, input="short\n" * 2)
    assert result.exit_code == 1
    assert message in result.output


def test_each_further_guess_waits_twice_as_long():
    now = 0.0
    throttle = Throttle(lambda: now)
    assert [throttle.attempt("one") for _ in range(FREE_TRIES + 1)] == [0] * FREE_TRIES + [FIRST_WAIT_SECONDS]
    assert throttle.attempt("other") == 0
    now += FIRST_WAIT_SECONDS
    assert [throttle.attempt("one") for _ in range(2)] == [0, 2 * FIRST_WAIT_SECONDS]
    throttle.succeed("one")
    assert throttle.attempt("one") == 0
