"""Fixtures and options that every test folder shares."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import settings

from deploy.stack import Kafka, Redis

DATA_VARIABLE = "LABELSIEVE_DATA"
DEFAULT_DATA_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "datasets"

# Whether a command shows progress depends on the clock, and no test's output may.
os.environ["LABELSIEVE_PROGRESS"] = "off"
settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")
    parser.addoption("--without-datasets", action="store_true", help="leave out the tests on real data")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--without-datasets"):
        items[:] = [item for item in items if "datasets" not in getattr(item, "fixturenames", ())]


def pytest_sessionfinish(session: pytest.Session) -> None:
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\n--no-skips: the run fails because tests were skipped", red=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def datasets() -> Iterator[Path]:
    """The folder of real datasets, which labelsieve and its child processes then load from."""
    folder = Path(os.environ.get(DATA_VARIABLE) or DEFAULT_DATA_FOLDER).resolve()
    if not folder.is_dir():
        pytest.skip(f"no datasets in {folder}: set {DATA_VARIABLE} to the folder that holds them")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(DATA_VARIABLE, str(folder))
        yield folder


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    """One broker for the whole run. Use topics of your own, and start another broker to kill."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Redis]:
    """One Redis for the whole run. Use keys of your own, and start another server to kill."""
    with Redis(tmp_path_factory.mktemp("redis")) as redis:
        yield redis
