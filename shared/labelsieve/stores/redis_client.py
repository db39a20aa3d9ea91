"""Connecting to Redis, and what its failures mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from labelsieve.core.errors import StoreError, StoreUnavailableError, TaskError

TIMEOUT_SECONDS = 5


def connect(url: str, password: str | None) -> Any:
    try:
        return redis.Redis.from_url(
            url,
            password=password,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:
        # The library's message may quote the URL, password and all.
        raise TaskError(
            "LABELSIEVE_REDIS should look like redis://host:6379/0, or rediss:// for TLS"
        ) from None


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except (redis.AuthenticationError, redis.exceptions.NoPermissionError):
        raise StoreError("Redis refused the login; check LABELSIEVE_REDIS_PASSWORD") from None
    except redis.RedisError as error:
        raise StoreUnavailableError(f"Redis: {error}") from None
