"""Spreading a language model's limits over the events to come."""

from labelsieve.asking.budgets import UNLIMITED, Meter

OUTLOOK = 2.0
"""If a stream's end is unknown, a total is spread over this many times as many events as it has had."""
DECAY = 0.6
"""If the end is known, calls thin out as this power of the event count, because early ones teach more."""


class Ration:
    """Works out the share of the coming events that a budget can defer."""

    def __init__(self, stream_length: int | None) -> None:
        self._length = stream_length
        self._since: tuple[float, float] | None = None
        """A time about one budget period ago and the event count then, which give the stream's rate."""

    def share(self, meter: Meter, now: float, seen: int, batch: int) -> float:
        """The share, after `seen` events. At least `batch` more are coming."""
        to_come, shares = max(OUTLOOK * seen, batch, 1), [1.0]
        if self._length:
            at = seen + 1
            to_come = max(1.0, batch, (self._length ** (1 - DECAY) * at**DECAY - at) / (1 - DECAY))
        if meter.total is not None:
            shares.append((meter.total - meter.spent) / to_come)
        if meter.period:
            even = meter.count / max(1.0, self._events_per_second(meter.period, now, seen) * meter.period)
            shares.append(max(even, meter.available(now, UNLIMITED) / to_come))
        if meter.share is not None:
            shares.append(meter.share + meter.available(now, seen) / to_come)
        return max(0.0, min(shares))

    def _events_per_second(self, period: float, now: float, seen: int) -> float:
        start, before = self._since or (now, seen)
        if now - start > 2 * period:
            start, before = (start + now) / 2, (before + seen) / 2
        self._since = start, before
        return (seen - before) / max(now - start, 1e-6)
