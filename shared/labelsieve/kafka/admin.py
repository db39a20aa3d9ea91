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
from labelsieve.kafka.environment import BOOTSTRAP_TIMEOUT_MS, client_settings, kafka_options, new_client
from labelsieve.kafka.oauth import TokenUnavailableError

SAFE_REPLICAS, SAFE_IN_SYNC = 3, 2
"""An acknowledged record outlives one broker, and writing goes on without it."""
_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"

log = logging.getLogger(__name__)


class KafkaUnavailableError(LabelsieveError):
    """The same call may succeed later."""


@contextmanager
def admin_client() -> Iterator[Any]:
    options = kafka_options()
    try:
        if tokens := options.get("sasl_oauth_token_provider"):
            tokens.source()  # From inside the client, its failure would come out as a timeout.
        with closing(new_client(KafkaAdminClient)) as admin:
            yield admin
    except TokenUnavailableError as error:
        raise KafkaUnavailableError(str(error)) from None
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
    created, topics = set(), _replicated(admin, topics)
    for result in admin.create_topics(topics, raise_errors=False)["topics"]:
        error = for_code(result["error_code"])
        if error is NoError:
            log.info("created %s", result["name"])
            created.add(result["name"])
        elif error is not TopicAlreadyExistsError:
            cause = (
                f"Kafka refused to create {result['name']}: {error.__name__}: {result.get('error_message')}"
            )
            if _passes(error):
                raise KafkaUnavailableError(cause)
            raise TaskError(f"{cause} Allow it, or create the topics that docs/reference/messages.md lists")
    admin.wait_for_topics(list(topics))
    return created


def _passes(error: Any) -> bool:
    # Too few brokers for the replication factor is what a cluster says while it starts.
    return error.retriable or error is InvalidReplicationFactorError


def _replicated(admin: Any, topics: dict[str, Any]) -> dict[str, Any]:
    """Kafka's default is one replica, even on a cluster. Only a default that is unsafe is overruled,
    as a managed service may refuse any value but its own."""

    def trial(replicas: int) -> Any:
        wanted = {name: {**topic, "replication_factor": replicas} for name, topic in topics.items()}
        results = admin.create_topics(wanted, validate_only=True, raise_errors=False)["topics"]
        return min(results, key=lambda result: bool(result["error_code"]))

    chosen = client_settings()
    default = trial(replicas := chosen.get("replication.factor", -1))
    if _passes(for_code(default["error_code"])):
        raise KafkaUnavailableError(f"Kafka cannot create topics yet: {default.get('error_message')}")
    count = max(replicas, default.get("replication_factor", -1))
    if replicas == -1:
        # The controller also counts a broker that is restarting, which the list of brokers leaves out.
        for more in range(SAFE_REPLICAS, max(count, 1), -1):
            if not trial(more)["error_code"]:
                replicas = count = more
                break
    found = {name: config["value"] for name, config in default.get("configs", {}).items()}
    safe = {_UNCLEAN: "false"} if found.get(_UNCLEAN) == "true" else {}
    if _IN_SYNC in chosen:
        safe[_IN_SYNC] = str(chosen[_IN_SYNC])
    elif count >= SAFE_REPLICAS and int(found.get(_IN_SYNC, 1)) < SAFE_IN_SYNC:
        safe[_IN_SYNC] = str(SAFE_IN_SYNC)
    return {
        name: {**topic, "replication_factor": replicas, "configs": safe | topic.get("configs", {})}
        for name, topic in topics.items()
    }


def warn_if_fragile(admin: Any, topic: str, configs: dict[str, str]) -> None:
    """About a topic that was there already. Moving its replicas is for whoever runs the cluster."""
    if len(admin.describe_cluster()["brokers"]) < SAFE_REPLICAS:
        return
    (found,) = admin.describe_topics([topic])
    replicas = min((len(part["replica_nodes"]) for part in found["partitions"]), default=SAFE_REPLICAS)
    in_sync, unclean = configs.get(_IN_SYNC), configs.get(_UNCLEAN)
    if min(replicas, int(in_sync or SAFE_IN_SYNC)) < SAFE_IN_SYNC or unclean == "true":
        log.warning(
            "%s can lose paid work with a broker: it has %d replicas, %s=%s and %s=%s, not %d, %d and false",
            *(topic, replicas, _IN_SYNC, in_sync, _UNCLEAN, unclean, SAFE_REPLICAS, SAFE_IN_SYNC),
        )


class TopicIds:
    """Tells a topic from an earlier one of the same name. Brokers before Kafka 2.8 give no ids."""

    def __init__(self) -> None:
        self._admin: Any = None

    def of(self, topic: str) -> str | None:
        """None while Kafka is away, or has no such topic."""
        try:
            self._admin = self._admin or new_client(KafkaAdminClient, request_timeout_ms=BOOTSTRAP_TIMEOUT_MS)
            (found,) = self._admin.describe_topics([topic])
        except (KafkaError, OSError):
            return None
        return None if found["error_code"] else str(found.get("topic_id") or "")
