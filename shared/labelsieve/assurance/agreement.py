"""Certifying a cascade's agreement: the share of its final labels that equal what the labeller would say.

A deferred event takes the labeller's answer, so only the events that the model decides can disagree. A random
share of those is put to the labeller too, and they get the same weighted binomial test as the audits of
`sure`. docs/explanation/cascade.md states the guarantee.
"""

import math

import numpy as np
from msgspec import Struct
from scipy.special import betaincinv

from labelsieve.assurance.calibration import Calibration
from labelsieve.assurance.certificate import RISK
from labelsieve.assurance.estimates import Estimate

MEMORY = 200_000
"""An event's weight in the test falls by a factor of e over this many later events."""
CALLS_TO_CALIBRATE = 1000
"""The model improves, so only its latest calls say how likely it is to disagree at each margin."""
PRIOR_SPREADS = np.array([0.5, 1.0])
"""The prior of that calibration is wide, because a margin is not itself a chance of agreeing."""
RANDOM_CALLS = 3.0
"""The factor in `random_share`, which makes the sum of the random calls and the safety margin smallest.

It follows if it takes about five calls to prevent one disagreement, and the sum is flat around it.
"""
MARGIN_GROWTH = 2 ** (2 / 3)
"""How much the test's margin grows while the stream doubles, given how the random calls thin out."""


class AgreementTest(Struct):
    """What the calls so far show. It holds only sums and margins, and nothing about any one event."""

    events: float = 0.0
    """How many events the answered calls stand for."""
    disagreements: float = 0.0
    """The estimated number of events that got the model's label, and would have got another one."""
    variance: float = 0.0
    heaviest: float = 0.0
    """The most uncalled events that one recent call stood for."""
    latest: list[tuple[float, bool, float]] = []
    """The margin of each of the latest calls, whether the model's own label agreed, and the call's weight."""

    def add(self, margin: float | None, agreed: bool, weight: float) -> None:
        """Count a call that stands for `weight` events. The `margin` is None if there was no model."""
        kept, uncalled = math.exp(-weight / MEMORY), weight - 1
        found = 0.0 if agreed else uncalled
        self.events = self.events * kept + weight
        self.disagreements = self.disagreements * kept + found
        self.variance = self.variance * kept**2 + found**2
        self.heaviest = max(self.heaviest * kept, uncalled)
        if margin is not None:
            self.latest = [*self.latest[1 - CALLS_TO_CALIBRATE :], (round(margin, 6), agreed, weight)]

    def note_passing(self, random_share: float) -> None:
        """Note that events may pass uncalled. The interval allows for them before any random call returns."""
        self.heaviest = max(self.heaviest, 1 / random_share - 1)

    def estimate(self) -> Estimate | None:
        """The agreement so far with its 95% interval, or None before the first answer."""
        if not self.events:
            return None
        fewest = 0.0
        if self.disagreements:
            fewest = self._quantile(0.025, self.disagreements, self.variance)
        counts = self.disagreements, self._most(0.025, self.heaviest), fewest
        return Estimate(*(1 - min(1.0, count / self.events) for count in counts))

    def random_share(self, target: float) -> float:
        """The share of events to call at random. More would cost more calls than their proof saves."""
        return min(0.5, RANDOM_CALLS * math.cbrt((1 - target) / max(self.events, 1.0)))

    def allowance(self, target: float, random_share: float) -> float:
        """The share of the coming events that may disagree. It is never more than the target allows.

        It is set so that the test's upper bound meets the target once the stream has doubled. A nearer aim
        would swing between deferring everything and too little, which costs more calls.
        """
        margin = self._most(RISK, max(self.heaviest, 1 / random_share - 1)) - self.disagreements
        used = (self.disagreements + MARGIN_GROWTH * margin) / max(self.events, 1.0)
        return min(1 - target, max(0.0, 2 * (1 - target) - used)) if self.events else 0.0

    def calibration(self) -> Calibration:
        """The chance that the model agrees, as a function of (1 + margin) / 2."""
        margins, agreed, weights = np.array(self.latest).reshape(-1, 3).T
        return Calibration.fit((1 + margins) / 2, agreed > 0, weights, PRIOR_SPREADS)

    def _most(self, risk: float, uncalled: float) -> float:
        """An upper bound on the disagreements, which allows for one more finding of the heaviest weight.

        With equal weights it is Clopper and Pearson's bound. The allowance for the heaviest weight is Fay
        and Feuer's.
        """
        if not (count := self.disagreements + uncalled):
            return 0.0
        return self._quantile(1 - risk, count, self.variance + uncalled**2)

    def _quantile(self, level: float, count: float, variance: float) -> float:
        # Korn and Graubard's method: weighted calls count as so many equal ones, each for `unit` events.
        unit, agreeing = variance / count, max(self.events - self.disagreements, 1.0)
        return self.events * float(betaincinv(count / unit, agreeing / unit, level))
