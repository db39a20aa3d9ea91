"""Health as progress: each part of a service says that it moves, or what it waits for."""

import logging
import math
import time

STALLED_AFTER_SECONDS = 30.0
HUNG_AFTER_SECONDS = 300.0
"""Scoring and training run beside the event loop, so nothing but a hang stops it for this long."""
REMIND_EVERY_SECONDS = 30.0

log = logging.getLogger(__name__)


class Health:
    """Whether each part of a service, such as a reader or the trainer, is making progress."""

    def __init__(self) -> None:
        self._moved: dict[str, float] = {}
        self._waiting: dict[str, tuple[str, float]] = {}
        self._beat_at = math.inf

    def beat(self) -> None:
        """Report that the event loop still turns."""
        self._beat_at = time.monotonic()

    def is_alive(self) -> bool:
        """False only if the process has hung, so that a restart would help. No outage makes it so."""
        return time.monotonic() - self._beat_at < HUNG_AFTER_SECONDS

    def expect(self, part: str) -> None:
        """Count the service as starting until this part first reports progress."""
        self._moved[part] = -math.inf

    def moving(self, part: str) -> None:
        """Report progress. The part is stalled if it does not do so again within STALLED_AFTER_SECONDS."""
        self._moved[part] = time.monotonic()
        self._stop_waiting(part)

    def waiting(self, part: str, what: str) -> None:
        """Report that this part waits for something, and log that now and then."""
        now = time.monotonic()
        _, said_at = self._waiting.get(part, ("", -math.inf))
        if now - said_at >= REMIND_EVERY_SECONDS:
            log.warning("%s: waiting for %s", part, what)
            said_at = now
        self._waiting[part] = (what, said_at)

    def done(self, part: str) -> None:
        """Stop watching this part."""
        self._moved.pop(part, None)
        self._stop_waiting(part)

    def problems(self) -> dict[str, str]:
        """What is wrong with each part. It is empty when the service is healthy."""
        now = time.monotonic()
        problems = {
            part: f"no progress for {now - moved:.0f} s" if math.isfinite(moved) else "starting"
            for part, moved in dict(self._moved).items()
            if now - moved > STALLED_AFTER_SECONDS
        }
        problems |= {part: f"waiting for {what}" for part, (what, _) in dict(self._waiting).items()}
        return problems if problems or self._moved else {"service": "starting"}

    def _stop_waiting(self, part: str) -> None:
        if self._waiting.pop(part, None):
            log.info("%s: no longer waiting", part)
