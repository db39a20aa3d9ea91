"""The command line, run in this process."""

import json

from click.testing import CliRunner
from labelsieve_services.cli import main


def run(*arguments, env=None, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run_json(*arguments, env=None):
    return json.loads(run(*arguments, "--json", env=env).stdout)
