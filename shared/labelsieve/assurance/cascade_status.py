"""How a cascade stands, as `status`, the desk and the metrics show it."""

from typing import Literal

from msgspec import Struct

from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.incumbent import IncumbentComparison

Shortfall = Literal["cap", "outage", "change"]


class CascadeStatus(Struct, frozen=True):
    """How the cascade stands. Its shares are of the recent events."""

    labeller: str
    target: float | None
    """The task's `routing.agreement`, or None if the cascade just spends its budget."""
    agreement: Estimate | None
    """The share of final labels that equal what the labeller would have said."""
    deferred: float
    missed: float
    """The share that wanted a call and got no answer in time."""
    missed_total: int
    broken_by: Shortfall | None
    """Why the agreement is below the target, if it is."""
    accuracy: IncumbentComparison | None
    """By the expert's audits: the final labels as the `model`, and the labeller as the `incumbent`."""
