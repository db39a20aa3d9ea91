"""Who holds which event, and until when."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

log = logging.getLogger(__name__)


class Leases:
    """The holders of each event. They are kept in the file at `path`, so that a restart frees no event."""

    def __init__(self, seconds: float, clock: Callable[[], float], path: Path | None = None) -> None:
        self.seconds, self._clock, self._path = seconds, clock, path
        self._until: dict[str, dict[str, float]] = {}
        """By event key, when each holder's lease ends. After an undo, two people may hold one event."""
        if path:
            # Without the file, the worst that happens is that two people answer one question.
            with suppress(OSError, msgspec.DecodeError):
                self._until = msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, float]])

    def holders(self, key: str) -> dict[str, float]:
        now = self._clock()
        return {name: until for name, until in self._until.get(key, {}).items() if until > now}

    def grant(self, key: str, name: str) -> None:
        self._until.setdefault(key, {})[name] = self._clock() + self.seconds
        self._save()

    def end(self, name: str, key: str | None = None) -> None:
        """End this person's lease on one event, or on all."""
        for holders in [self._until.get(key, {})] if key else self._until.values():
            holders.pop(name, None)
        self._save()

    def _save(self) -> None:
        self._until = {key: holders for key in self._until if (holders := self.holders(key))}
        if self._path:
            try:
                (partial := self._path.with_suffix(".partial")).write_bytes(msgspec.json.encode(self._until))
                partial.replace(self._path)
            except OSError as error:
                log.warning("cannot keep the leases in %s: %s", self._path, error.strerror)
