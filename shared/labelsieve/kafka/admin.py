"""Asking a cluster about its topics, and creating them."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import (
    InvalidReplicationFactorError,
    KafkaError,
    NoError,
    TopicAlreadyExistsError,
    for_code,
)

from labelsieve.core.errors import LabelsieveError, TaskError
from labelsieve.kafka.environment import kafka_options

BOOTSTRAP_TIMEOUT_MS = 5000

log = logging.getLogger(__name__)


class KafkaUnavailableError(LabelsieveError):
    """The same call may succeed later."""


@contextmanager
def admin_client() -> Iterator[Any]:
    options = kafka_options()
    try:
        with closing(KafkaAdminClient(**options, bootstrap_timeout_ms=BOOTSTRAP_TIMEOUT_MS)) as admin:
            yield admin
    except (KafkaError, OSError) as error:
        # kafka-python reports a refused login or certificate as a timeout.
        check = "LABELSIEVE_KAFKA" + (
            "" if options["security_protocol"] == "PLAINTEXT" else ", the login and the CA"
        )
        servers = ", ".join(options["bootstrap_servers"])
        raise KafkaUnavailableError(f"Kafka at {servers}: {type(error).__name__}; check {check}") from None


def existing_topics() -> list[str]:
    with admin_client() as admin:
        return [name for name in admin.list_topics() if not name.startswith("__")]


def create_topics(admin: Any, topics: dict[str, Any]) -> set[str]:
    """Returns those that nobody else had made a moment before."""
    created = set()
    for result in admin.create_topics(topics, raise_errors=False)["topics"]:
        error = for_code(result["error_code"])
        if error is NoError:
            log.info("created %s", result["name"])
            created.add(result["name"])
        elif error is not TopicAlreadyExistsError:
            cause = (
                f"Kafka refused to create {result['name']}: {error.__name__}: {result.get('error_message')}"
            )
            # Too few brokers for the replication factor is what a cluster says while it starts.
            if error.retriable or error is InvalidReplicationFactorError:
                raise KafkaUnavailableError(cause)
            raise TaskError(f"{cause} Allow it, or create the topics that docs/reference/messages.md lists")
    admin.wait_for_topics(list(topics))
    return created


class TopicIds:
    """Tells a topic from an earlier one of the same name. Brokers before Kafka 2.8 give no ids."""

    def __init__(self) -> None:
        self._admin: Any = None

    def of(self, topic: str) -> str | None:
        """None while Kafka is away, or has no such topic."""
        try:
            self._admin = self._admin or KafkaAdminClient(
                **kafka_options(),
                bootstrap_timeout_ms=BOOTSTRAP_TIMEOUT_MS,
                request_timeout_ms=BOOTSTRAP_TIMEOUT_MS,
            )
            (found,) = self._admin.describe_topics([topic])
        except (KafkaError, OSError):
            return None
        return None if found["error_code"] else str(found.get("topic_id") or "")
