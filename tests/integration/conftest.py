"""The fixtures of the desk's browser tests. tests/interop/test_desk_on_kafka.py runs those tests on Kafka."""

import pytest

from tests.support.desk import Run, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def host():
    return Run
