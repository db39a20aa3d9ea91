"""Deciding when `sure` must be withdrawn, and when to look harder."""

import math
from collections.abc import Iterable

import msgspec
from msgspec import Struct, field

from labelsieve.assurance.alarms import AUDIT_ALARM, DisagreementTest, Evidence, watch_audits
from labelsieve.assurance.audit_log import Audit, AuditLog, drift_checks
from labelsieve.assurance.draws import Draws
from labelsieve.assurance.routing_status import Cause
from labelsieve.assurance.traffic import Histogram, TrafficClock
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger
from labelsieve.task.settings import seconds

STORED_AS = "watch"
MEMORY = (1000, 100_000)
"""The recent predictions are those of the stream's last tenth, within these bounds."""
LATEST_EVENTS, SHIFT = 200, 0.15
"""The stream has shifted if its latest events are this far from the recent ones: twice what chance does."""
SUSPICIOUS = AUDIT_ALARM / 2
"""The log odds of a change at which audits are hurried."""
HURRY = 4.0
"""How many times as often drift checks are asked at first, and at any other sign of a change."""
OPINIONS = 3
"""The most labellers who are asked about one sure prediction, for as long as they disagree with it.

With two classes and labellers who are 30% wrong, three find a drift in half as many events as one.
"""
LATEST_CHECKS = 50
"""Only these may get another opinion, as older ones say little about the present."""


def recent_events(seen: int) -> float:
    """How many of a stream's latest events count as recent."""
    return min(max(seen / 10, MEMORY[0]), MEMORY[1])


class _Stored(Struct):
    recent: Histogram = field(default_factory=Histogram)
    unchecked: TrafficClock = field(default_factory=TrafficClock)
    checked_at: float = 0.0
    suspension: tuple[float, Cause] | None = None
    confirmed: float = 0.0
    """The time of the last suspension that audits have ended."""
    passed: bool = False
    """A model has been certified since `sure` was last lost."""
    steady: bool = False
    lost_at: float | None = None


class Watch:
    """Follows every sign that sure predictions have got worse, or that nobody is checking them.

    An alarm from the audits proves a change, so earlier audits stop counting. The other signs are fallible,
    so they only suspend `sure` until new audits have confirmed it.
    """

    def __init__(self, ledger: Ledger, audits: AuditLog) -> None:
        self._ledger, self._audits = ledger, audits
        self.checks = AuditLog(audits.window, drift_checks(ledger.task.routing.reference))
        self._state = msgspec.json.decode(ledger.store.get(STORED_AS) or b"{}", type=_Stored)
        self._latest = Histogram()
        self._by_audits = Evidence(None, 0.0)
        self._by_checks, self._by_outcomes = DisagreementTest(), DisagreementTest()
        self._unheard: list[Audit] = []
        """The answered drift checks that the test has not had yet."""
        self._audits_tested: tuple[object, ...] = ()

    @property
    def recent(self) -> Histogram:
        return self._state.recent

    @property
    def checked_at(self) -> float:
        """When an audit or a drift check was last answered."""
        return self._state.checked_at

    @property
    def alarm_at(self) -> float | None:
        """When the audit was asked that showed sure predictions to be worse than promised."""
        return self._by_audits.alarm_at

    @property
    def suspension(self) -> tuple[float, Cause] | None:
        """When `sure` was suspended and why, unless audits have confirmed it or the window has passed."""
        found = self._state.suspension
        ended_before = max(self._state.confirmed, self._ledger.store.now() - self._audits.window)
        return found if found and found[0] > ended_before else None

    @property
    def lost_at(self) -> float | None:
        """When a steady certificate was lost or suspended, if the stream may have changed then."""
        found = self._state.lost_at
        return found if found and found > self._ledger.store.now() - self._audits.window else None

    def hear_pass(self, *, steady: bool, by_all_audits: bool) -> None:
        """Note that a model was certified. If the old audits did that, the stream had not changed."""
        self._state.passed, self._state.steady = True, steady
        if by_all_audits:
            self._state.lost_at = None

    def hear_confirmation(self, suspended_at: float) -> None:
        """End a suspension for good. It then only marks a time at which the stream may have changed."""
        self._state.confirmed = self._state.lost_at = suspended_at

    def hear_failure(self, *, gross: bool) -> None:
        """Note that a model was not certified. Chance often ends an unsteady certificate, but not grossly."""
        state = self._state
        if state.steady or (state.passed and gross):
            state.passed, state.steady, state.lost_at = False, False, self._ledger.store.now()

    def is_suspicious(self) -> bool:
        """Whether anything hints at a change, short of an alarm."""
        shifted = self._latest.events >= LATEST_EVENTS / 2 and self._latest.distance(self.recent) > SHIFT
        return shifted or max(self._by_audits.log_odds, self._by_outcomes.log_odds) > SUSPICIOUS

    def urgency(self) -> float:
        """How many times as often as usual drift checks should be asked.

        It grows with the square of the odds of a change, so that a suspicion is settled within the hour.
        """
        in_a_hurry = self.is_suspicious() or not self._by_checks.knows_usual_rate
        return max(math.exp(2 * self._by_checks.log_odds), HURRY if in_a_hurry else 1.0)

    def track_checks(self, history: History, now: float) -> None:
        self._unheard += self.checks.track(history, now)

    def disputed(self, since: float) -> list[Audit]:
        """The drift checks after this time whose disagreement calls for another opinion, newest first."""
        latest = self.checks.within_window(self._ledger.store.now())[-LATEST_CHECKS:]
        return [
            check
            for check in reversed({check.key: check for check in latest if check.asked_at > since}.values())
            if check.truth and not check.is_right(self._ledger.classes) and len(check.earlier) < OPINIONS - 1
        ]

    def observe(self, draws: Draws, *, certified: bool) -> None:
        """Count a scorer's predictions. Traffic that nobody checks suspends a certificate after a while."""
        state, now = self._state, self._ledger.store.now()
        state.recent.add(draws, recent_events(self._ledger.events_seen()))
        self._latest.add(draws, LATEST_EVENTS)
        state.unchecked.tick(now)
        if certified and state.unchecked.seconds > seconds(self._ledger.task.routing.lapse):
            # It is renewed for as long as nobody answers, so only the audits after that confirm it.
            state.suspension = now, "lapse"

    def hear_outcomes(self, agreements: Iterable[bool]) -> None:
        """Take, for new outcomes of sure predictions, whether each named the predicted class."""
        now = self._ledger.store.now()
        # Outcomes are no random sample, since mistakes get reported more, so only a rise counts.
        for agreed in agreements:
            self._by_outcomes.add(now, "", len(self._ledger.classes.names), agreed=agreed)
        if self._by_outcomes.alarm_at:
            self._state.suspension, self._by_outcomes = (now, "outcomes"), DisagreementTest()

    def update(self) -> None:
        """Run the tests again, if the audits or the drift checks have changed."""
        ledger, state, now = self._ledger, self._state, self._ledger.store.now()
        audits, news = self._audits.within_window(now), self._hear_checks()
        if self._audits_tested != (revision := (self._audits.revision, ledger.changes)):
            self._audits_tested, classes, routing = revision, ledger.classes, ledger.task.routing
            seen = (audit for audit in audits if audit.was_sure and (audit.answered or audit.skipped))
            self._by_audits = watch_audits(
                ((audit.asked_at, audit.is_right(classes)) for audit in seen),
                min([routing.precision, *routing.classes.values()]),
            )
            news += audits
        latest = max((found.answered_at or 0.0 for found in news), default=0.0)
        if latest > state.checked_at:
            state.checked_at, state.unchecked.seconds = latest, 0.0

    def _hear_checks(self) -> list[Audit]:
        """Give the test the answers that it has not had, and return their checks."""
        state, classes, test = self._state, self._ledger.classes, self._by_checks
        news, self._unheard = self._unheard, []
        for check in sorted(news, key=lambda check: (check.answered_at, check.key)):
            if check.answered_at and check.truth:
                agreed, earlier = check.is_right(classes), len(check.earlier)
                test.add(check.answered_at, check.by, len(classes.names), agreed=agreed, earlier=earlier)
        # A new trainer hears the whole window again, and may find an alarm that is older than the stored one.
        if test.alarm_at and not (state.suspension and state.suspension[0] >= test.alarm_at):
            state.suspension = test.alarm_at, "labellers"
        return news

    def stored(self) -> dict[str, bytes]:
        return {STORED_AS: msgspec.json.encode(self._state)}
