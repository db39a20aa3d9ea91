"""The desk's browser tests again, against the services on Kafka."""

from functools import partial

import pytest

from tests.integration.conftest import browser
from tests.integration.test_desk_groups import *  # noqa: F403
from tests.integration.test_desk_labels import *  # noqa: F403
from tests.integration.test_desk_overview import *  # noqa: F403
from tests.integration.test_desk_page import *  # noqa: F403
from tests.support.desk import OnKafka

__all__ = ["browser"]


@pytest.fixture
def host(kafka_server, redis_server):
    return partial(OnKafka, kafka_server, redis_server)
