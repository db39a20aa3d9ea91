"""Counting questions against a budget's limits."""

import math
from bisect import bisect_right, insort

from msgspec import Struct

from labelsieve.task import Budget
from labelsieve.task.settings import count_per_period

UNLIMITED = 2**62
UNCAPPED = 2**53
"""A total that stands for no cap, where a task must give one. JSON holds no larger whole number exactly."""
ROUNDING = 1e-9
"""Added before rounding a product down, so that 0.1 × 30 counts as 3 and not as 2.999."""
MOST_IN_HAND, SHARE_IN_HAND = 150, 0.3
"""It takes labellers who often err up to about so many checks to show a change. Small budgets keep less."""


class BudgetStatus(Struct, frozen=True):
    """The state of the labellers' budget, or of the expert's."""

    spent: int
    total: int | None
    available: int
    """How many questions the total, the rate and the share would allow now."""
    open: int
    silent: bool
    """So many questions expired that the role is asked no more until it answers one."""
    refunded: int = 0
    """How many questions were skipped or withdrawn and have no answer. They are not among those `spent`."""


class CallStatus(Struct, frozen=True):
    """The state of a language model's budget."""

    available: int
    open: int
    problem: str | None
    """Why the latest call failed, if it did."""


class Meter:
    """Counts the questions that were charged to a budget, or to the fraction `part` of one."""

    def __init__(self, budget: Budget, part: float = 1.0) -> None:
        self.total = None if budget.total is None else round(budget.total * part)
        self.share = None if budget.share is None else budget.share * part
        self.max_open = math.ceil(budget.open * part)
        self.count, self.period = count_per_period(budget.rate) if budget.rate else (UNLIMITED, 0.0)
        if budget.rate and 0 < part < 1:
            # A count is a whole number, so the period is stretched to make up for the rounding.
            count = max(1, round(self.count * part))
            self.count, self.period = count, self.period * count / (self.count * part)
        self.spent = 0
        self.open: set[str] = set()
        """The ids of the questions that count toward `max_open`."""
        self._latest_charges: list[float] = []
        self._earned, self._earned_at = 0.0, -math.inf
        """How far the spending is behind an even pace, and when that was worked out."""

    def charge(self, at: float) -> None:
        self.spent, self._earned = self.spent + 1, max(0.0, self._earned - 1)
        if self.period:
            insort(self._latest_charges, at)
            del self._latest_charges[: bisect_right(self._latest_charges, at - self.period)]

    def refund(self, at: float) -> None:
        self.spent -= 1
        if at in self._latest_charges:
            self._latest_charges.remove(at)

    def available(self, now: float, events: int) -> int:
        """How many more questions the total, the rate and the share allow, after so many events."""
        in_period = len(self._latest_charges) - bisect_right(self._latest_charges, now - self.period)
        limits = [self.count - in_period]
        if self.total is not None:
            limits.append(self.total - self.spent)
        if self.share is not None:
            limits.append(math.floor(self.share * events + ROUNDING) - self.spent)
        return max(0, min(limits))

    def spare(self, now: float, events: int) -> int:
        """How many questions are available beyond those that are kept in hand for a burst of drift checks."""
        size = min(self.count, self.total or UNLIMITED, (self.share or 0) * events or UNLIMITED)
        return max(0, self.available(now, events) - int(min(MOST_IN_HAND, SHARE_IN_HAND * size)))

    def paced(self, now: float, events: int) -> int:
        """How many of the available questions an even pace allows. What nobody asks for is saved up.

        A rate that is spent in one lump comes back in one lump, so a drift check would wait most of a period.
        """
        earned = max(0.0, now - self._earned_at) * self.count / self.period if self.period else math.inf
        self._earned, self._earned_at = min(self._earned + earned, self.available(now, events)), now
        return int(self._earned)

    def allowance(self, now: float, events: int) -> int:
        """How many of the available questions may be asked now, given the limit on open ones."""
        return max(0, min(self.available(now, events), self.max_open - len(self.open)))
