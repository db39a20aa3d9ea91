"""How the task is going, as one account may see it."""

from msgspec import Struct, structs

from labelsieve.asking.budgets import BudgetStatus, CallStatus
from labelsieve.assurance.accuracy import AuditedAccuracy
from labelsieve.assurance.cascade_status import CascadeStatus
from labelsieve.assurance.comparison import ClassComparison
from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.learning_curve import Progress
from labelsieve.assurance.quality import Confusion, Quality
from labelsieve.assurance.routing_status import RoutingStatus
from labelsieve.core.messages import OUTCOME, ROLES, Role
from labelsieve.reporting.headlines import Headline, headlines, next_step
from labelsieve.reporting.sentences import is_spent
from labelsieve.reporting.status import LabellerStatus, Spending, Status
from labelsieve.task import Task
from labelsieve.training.report import Report

from .accounts import Account
from .api_bodies import BudgetState


class Overview(Struct, frozen=True):
    task: str
    headlines: list[Headline]
    next_step: str
    unmeasured: str
    """Why the model's accuracy is unknown, if it is."""
    events: int
    outcomes: int
    overturned: int
    cost: dict[Role, float]
    people: list[LabellerStatus]
    asked: dict[Role, int]
    answered: dict[Role, int]
    reported_at: float | None = None
    """When the trainer last reported. Until it has, the fields below are empty."""
    audited: AuditedAccuracy | None = None
    held_out_accuracy: float | None = None
    suspects: int = 0
    budgets: dict[Role, BudgetStatus] = {}
    confusions: list[Confusion] = []
    waiting_for_expert: int = 0
    classes: int = 0
    has_model: bool = False
    routing: RoutingStatus | None = None
    today: Estimate | None = None
    quality: Quality | None = None
    progress: Progress | None = None
    language_models: dict[str, Spending] = {}
    calls: dict[str, CallStatus] = {}
    comparison: list[ClassComparison] = []
    cascade: CascadeStatus | None = None


def budget_state(budget: BudgetStatus) -> BudgetState:
    if budget.available:
        return "available"
    return "spent" if is_spent(budget) else "used_for_now"


def budget_states(task: Task, report: Report | None) -> dict[Role, BudgetState]:
    """Questions can come before the trainer's first report. Only a total of 0 is known to be spent then."""
    if report is None:
        return {role: "spent" for role in ROLES if task.budget.of(role).total == 0}
    return {role: budget_state(status) for role, status in report.budgets.items()}


def overview(status: Status, who: Account) -> Overview:
    """The figures that this account may see. A labeller sees none about colleagues."""
    report, totals, is_expert = status.report, status.totals, who.role == "expert"
    people = status.labellers()
    if not is_expert:
        people = [structs.replace(one, guesses=False) for one in people if one.name == who.name]
    asked, answered = ({role: count(role) for role in ROLES} for count in (totals.questions, totals.answered))
    overturned = totals.overturned + totals.corrected
    counts = totals.events, totals.outcomes, overturned, status.cost, people, asked, answered
    found = Overview(status.task, headlines(status), next_step(status), _why_unmeasured(status), *counts)
    if report is None:
        return found
    # The fields that Overview declares are all that is copied, so the report's others stay private.
    reported = {name: getattr(report, name) for name in found.__struct_fields__ if hasattr(report, name)}
    reported |= {"has_model": bool(report.model_version)}
    reported |= {"classes": len(report.classes), "comparison": report.comparison if is_expert else []}
    return structs.replace(found, reported_at=report.at, language_models=status.language_models, **reported)


def _why_unmeasured(status: Status) -> str:
    report, by = status.report, status.audited_by
    if report is None:
        return "The learner has not reported yet."
    if report.today:
        return ""
    if not report.model_version:
        return "There is no model yet."
    if by is None:
        return "No audits are drawn, as audit.share is 0, and the task has no held_out file."
    if by in status.language_models:
        return f"{by} answers the audits, so they measure agreement with it, and not accuracy."
    if by == OUTCOME:
        return "No event that was drawn for an audit has had its outcome yet."
    if report.audited.abstained:
        return "No audit has been answered with a class."
    if report.audited.unanswered:
        return "No audit has been answered yet. They wait in the expert queue."
    if is_spent(report.budgets.get("expert")):
        return "The expert’s budget is spent, so no audit can be drawn."
    return "No audit has been drawn yet. They are drawn from the events that the model predicts."
