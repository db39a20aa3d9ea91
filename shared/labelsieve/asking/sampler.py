"""Deciding when an audit or a drift check is due, and which of the randomly drawn events it is about."""

from collections import deque
from dataclasses import dataclass, field

from msgspec import structs

from labelsieve.asking.budgets import Meter
from labelsieve.assurance.draws import MAX_DRAWS, Draw, Draws
from labelsieve.core.messages import Event, Notes

MAX_INTERVALS = 8
"""How many past intervals may still get another audit. With MAX_DRAWS, it bounds the events held."""
EVENTS_PER_QUESTION_WITH_NO_PACE = 100
"""The spacing of questions where the budget has neither a rate nor a share to set it."""
RESERVE = 0.25
"""The last part of a fixed total. It is spent ever more slowly, so that audits never quite stop."""
CHECK_SHARE = 0.15
"""The part of the labellers' budget that goes to drift checks while nothing hints at a change."""
MAX_CHECKS_DUE = 20
"""No more drift checks are saved up, since each one's answer decides whether more are needed."""


class _Pace:
    """Works out how many events may pass for each question, if a budget is to be spent evenly."""

    def __init__(self, meter: Meter, now: float) -> None:
        self.meter, self.events, self._started = meter, 0, now

    def gap(self, now: float) -> float:
        meter, gaps = self.meter, []
        if meter.share:
            gaps.append(1 / meter.share)
        if meter.period:
            events_per_second = self.events / max(now - self._started, 1e-6)
            gaps.append(events_per_second * meter.period / meter.count)
        return max(1.0, *gaps) if gaps else EVENTS_PER_QUESTION_WITH_NO_PACE


@dataclass(slots=True)
class _Interval:
    """A stretch of the stream, with the events that were drawn from it."""

    events: int = 0
    draws: Draws = field(default_factory=Draws)
    audits: int = 0
    end: int | None = None

    @property
    def need(self) -> float:
        """How many events each of its audits would stand for, if it got one more."""
        return self.events / (self.audits + 1) if self.draws.lowest else 0.0

    def take(self, seen: int) -> tuple[Event, Notes]:
        draws, self.audits = self.draws, self.audits + 1
        draw = draws.lowest.pop(0)
        sampling = structs.replace(draw.sampling, mean_weight=max(1.0, draws.weight / draws.predicted))
        return draw.event, Notes(seen, None, draw.label, self.events, self.end, sampling)


class AuditSampler:
    """Cuts the stream into sampling intervals, and gives each audit to the one that needs it most.

    An interval that grew while the expert was away gets its share of audits afterwards.
    """

    def __init__(self, meter: Meter, now: float, *, endless: bool) -> None:
        self._meter, self._pace, self._endless = meter, _Pace(meter, now), endless
        self._unspent = 0.0
        """How many predictions have not yet earned an audit."""
        self._published = True
        self._latest = _Interval()
        self._closed: list[_Interval] = []

    def add(self, draws: Draws, *, published: bool) -> None:
        """A prediction that was not published is worth auditing only until its row is scored again."""
        self._published = published
        if draws.predicted:
            self._pace.events += draws.predicted
            self._unspent += draws.predicted
            if not published:
                self.forget_events()
            self._latest.events += draws.predicted
            self._latest.draws.add(draws)

    def forget_events(self) -> None:
        """Drop the events that were drawn so far, so that audits are about those to come."""
        self._latest.draws, self._closed = Draws(), []

    def draw(
        self, seen: int, now: float, *, owed: bool, pace: float, final: bool
    ) -> tuple[Event, Notes] | None:
        """The next audit, if one is `owed` or is due at this fraction of the meter's full `pace`.

        After the `final` event, all that is left of a total is due.
        """
        interval = max([*self._closed, self._latest], key=lambda interval: interval.need)
        at_once = owed or (final and self._published and self._meter.total is not None)
        gap = self._gap(seen, now) / pace
        # A backlog is made up on intervals of at least half the usual length, so that weights stay alike.
        if not interval.need or not (at_once or (self._unspent >= gap and interval.need >= gap / 2)):
            return None
        self._unspent = min(max(0.0, self._unspent - gap), MAX_DRAWS * gap)
        if interval is self._latest:
            interval.end = seen if self._published else None
            self._closed = [
                *sorted(self._closed, key=lambda closed: closed.need)[1 - MAX_INTERVALS :],
                interval,
            ]
            self._latest = _Interval()
        return interval.take(seen)

    def _gap(self, seen: int, now: float) -> float:
        meter, gap = self._meter, self._pace.gap(now)
        left = (meter.total or 0) - meter.spent
        in_reserve = self._endless and self._published and 0 < left <= RESERVE * (meter.total or 0)
        return max(gap, seen / left) if in_reserve else gap


class CheckSampler:
    """Picks the latest sure predictions for labellers to check, the more often the likelier a change is."""

    def __init__(self, meter: Meter, now: float) -> None:
        self._pace = _Pace(meter, now)
        self._sure: deque[Draw] = deque(maxlen=MAX_DRAWS)
        self._unspent = 0
        self._due = 0.0

    def add(self, draws: Draws) -> None:
        self._pace.events += draws.predicted
        self._unspent += draws.predicted
        self._sure.extend(draw for draw in draws.lowest if draw.sampling.sure)

    def draw(self, most: int, urgency: float, seen: int, now: float) -> list[tuple[Event, Notes]]:
        """The checks that are due at `urgency` times the usual pace, and at `most` so many."""
        if not urgency:
            self._sure.clear()  # Their certificate has ended, and they must not count against the next one.
        earned = self._unspent / self._pace.gap(now) * CHECK_SHARE * urgency
        # What a false suspicion has earned is not spent after it has been cleared.
        self._unspent, self._due = 0, min(min(self._due, urgency) + earned, MAX_CHECKS_DUE)
        drawn = [self._sure.pop() for _ in range(min(most, int(self._due), len(self._sure)))]
        self._due -= len(drawn)
        return [(draw.event, Notes(seen, prediction=draw.label, sampling=draw.sampling)) for draw in drawn]
