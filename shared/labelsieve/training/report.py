"""The trainer's report: what only it knows about the task, stored for `status`, the desk and the metrics."""

import msgspec
from msgspec import Struct

from labelsieve.asking.budgets import BudgetStatus, CallStatus
from labelsieve.assurance.accuracy import AuditedAccuracy
from labelsieve.assurance.cascade_status import CascadeStatus
from labelsieve.assurance.comparison import ClassComparison
from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.learning_curve import Progress
from labelsieve.assurance.quality import Confusion, Quality
from labelsieve.assurance.routing_status import RoutingStatus
from labelsieve.core.messages import Role
from labelsieve.ledger.store import Store

REPORT = "report"


class BetterModel(Struct, frozen=True):
    """A kept model that has clearly beaten the served one, on audits that neither had learned."""

    version: int
    audits: int
    won: int
    lost: int
    """`won` counts the audits that only it got right, and `lost` those that only the served model did."""

    def describe(self) -> str:
        return (
            f"model {self.version} was right where the served one was wrong in {self.won:,} of the last "
            f"{self.audits:,} audits, and the other way round in {self.lost:,}; see `labelsieve models pin`"
        )


class Report(Struct, frozen=True):
    """What only the trainer knows. It is stored for others to read."""

    at: float
    learner: str
    classes: tuple[str, ...]
    model_version: int
    model_entry: int
    """The served model has learned the ledger up to the entry with this number."""
    held_out_accuracy: float | None
    audited: AuditedAccuracy
    confusions: list[Confusion]
    suspects: int
    noise: float | None
    reliability: dict[str, float]
    drift: float
    budgets: dict[Role, BudgetStatus]
    waiting_for_expert: int = 0
    """How many events fit no class and wait for the expert's budget."""
    routing: RoutingStatus | None = None
    today: Estimate | None = None
    """The accuracy of today's model, on the held-out file or else by the audits."""
    quality: Quality | None = None
    progress: Progress | None = None
    reliability_intervals: dict[str, tuple[float, float]] = {}
    """A 95% interval for each labeller's reliability, from trusted labels alone."""
    excluded: tuple[str, ...] = ()
    """The labellers who seem to answer at random, and get almost no questions."""
    classifiers: dict[str, float] = {}
    """Each classifier's share of the committee's vote."""
    encoder: str | None = None
    """The sentence model, with its commit or its digest."""
    tuning: str | None = None
    """How fine-tuning stands, in words."""
    student: float = 0.0
    """The share of texts that the fast student model answers without the committee."""
    pinned: int | None = None
    """The kept model that is served in place of the latest."""
    better_model: BetterModel | None = None
    calls: dict[str, CallStatus] = {}
    comparison: list[ClassComparison] = []
    cascade: CascadeStatus | None = None
    labels_learned: int | None = None
    """How many answers and trusted labels the latest model was fitted on, as the learner counts them."""

    def _repr_html_(self) -> str:
        from labelsieve.reporting.notebook import report_html  # Jinja is slow to import.

        return report_html(self)

    def carriers(self) -> str:
        """The classifiers with their shares, largest first."""
        ranked = sorted(self.classifiers.items(), key=lambda item: -item[1])
        return ", ".join(f"{name} {share:.0%}" for name, share in ranked)


def read_report(store: Store) -> Report | None:
    return msgspec.json.decode(stored, type=Report) if (stored := store.get(REPORT)) else None
