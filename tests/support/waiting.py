"""Waiting for a condition, never for a fixed time."""

import time

PATIENCE_SECONDS = 180


def until(condition, what, timeout=PATIENCE_SECONDS):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.2)
    return value
