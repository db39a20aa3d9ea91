"""A task's state, as the command line, the desk and the metrics show it."""

from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import Struct, structs

from labelsieve.assurance.estimates import Estimate
from labelsieve.core.messages import ROLES, Role
from labelsieve.ledger.history import ABSTENTIONS_PREFIX, ANSWERS_PREFIX, CALLS_PREFIX, WITHDRAWN_PREFIX
from labelsieve.ledger.migrations import read_counters
from labelsieve.ledger.store import Store
from labelsieve.task import Task
from labelsieve.training.report import Report, read_report


class Totals(Struct, frozen=True):
    """The store's counters. An answer that was undone or replaced is not among them."""

    events: int = 0
    missed: int = 0
    """Records that left the events topic before they were read."""
    lost: int = 0
    """Records that left the answers or the changes topic before the trainer read them."""
    rejected: int = 0
    skipped: int = 0
    examples: int = 0
    outcomes: int = 0
    imports: int = 0
    label_questions: int = 0
    second_opinions: int = 0
    review_questions: int = 0
    audit_questions: int = 0
    retracted_labeller_questions: int = 0
    retracted_expert_questions: int = 0
    """Those of the questions above that were withdrawn with no answer, and so cost nothing."""
    labeller_answers: int = 0
    expert_answers: int = 0
    abstentions: int = 0
    labels_answered: int = 0
    reviews_answered: int = 0
    audits_answered: int = 0
    overturned: int = 0
    corrected: int = 0
    """Labellers' labels that an expert changed outside a review: in an audit, or unasked at the desk."""

    def questions(self, role: Role) -> int:
        return self.label_questions if role == "labeller" else self.review_questions + self.audit_questions

    def retracted(self, role: Role) -> int:
        return self.retracted_labeller_questions if role == "labeller" else self.retracted_expert_questions

    def answered(self, role: Role) -> int:
        """How many of the role's questions have an answer. A question with several counts once."""
        return self.labels_answered if role == "labeller" else self.reviews_answered + self.audits_answered


class Spending(Struct, frozen=True):
    """What one language model has cost."""

    calls: int
    """The finished calls that were charged, including retries."""
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float
    """In money, at the task's prices."""
    saved: float | None = None
    """If the task defers to it: what a call for every event would have cost, less `cost`."""


class LabellerStatus(Struct, frozen=True):
    """What is known about someone who has answered."""

    name: str
    answers: int
    abstentions: int
    """Answers with no label. They are not among `answers`."""
    judged: bool = False
    """Whether the learner weighs these answers. It does not weigh an expert's, which it believes."""
    reliability: float | None = None
    """The share of the answers that are right. None until a trusted label has checked one of them."""
    interval: tuple[float, float] | None = None
    """The 95% interval for that share, from trusted labels alone."""
    guesses: bool = False
    """Whether they seem to answer at random, and so are seldom asked."""

    @property
    def estimate(self) -> Estimate | None:
        return Estimate(self.reliability or 0.0, *self.interval) if self.interval else None


class Status(Struct, frozen=True):
    """How a task stands: its totals, its cost and the trainer's report."""

    task: str
    totals: Totals
    cost: dict[Role, float]
    """Each role's price times its questions to people. Calls to language models are in `language_models`."""
    answers_by: dict[str, int]
    report: Report | None
    abstentions_by: dict[str, int] = {}
    language_models: dict[str, Spending] = {}
    audited_by: str | None = "expert"
    """The task's `routing.reference`, or None if it draws no audits."""
    incumbent: str | None = None
    """The task's `input.incumbent`."""

    def _repr_html_(self) -> str:
        from labelsieve.reporting.notebook import status_html  # Jinja is slow to import.

        return status_html(self)

    def labellers(self) -> list[LabellerStatus]:
        """Everyone who has answered, busiest first."""
        answers, abstentions, report = Counter(self.answers_by), Counter(self.abstentions_by), self.report

        def of(name: str) -> LabellerStatus:
            found = LabellerStatus(name, answers[name], abstentions[name])
            if report is None or name not in report.reliability:
                return found
            found = structs.replace(found, judged=True, guesses=name in report.excluded)
            # The model cannot see an error that it has learned, so its own opinion is no figure to show.
            if (interval := report.reliability_intervals.get(name, (0, 1))) == (0, 1):
                return found
            return structs.replace(found, reliability=report.reliability[name], interval=interval)

        return [of(name) for name in sorted(answers | abstentions, key=lambda name: (-answers[name], name))]

    def noise(self) -> Estimate | None:
        """The share of all labellers' answers that are wrong. None until one of them has been checked."""
        report, judged = self.report, [one for one in self.labellers() if one.judged]
        if report is None or report.noise is None or not any(one.interval for one in judged):
            return None
        bounds, answers = [one.interval or (0, 1) for one in judged], [one.answers or 1 for one in judged]
        least_right, most_right = np.average(bounds, axis=0, weights=answers).tolist()
        return Estimate(report.noise, 1 - most_right, 1 - least_right)


def read_status(task: Task, store: Store, *, with_withdrawn: bool = False) -> Status:
    """Read a task's status. `with_withdrawn` counts undone and replaced answers too, so no total falls."""
    counters = read_counters(store)
    if with_withdrawn:
        counters.update(_with_prefix(WITHDRAWN_PREFIX, counters))
    totals = msgspec.convert(counters, Totals)
    models = spending(task, counters)
    report, cost = read_report(store), {}
    for role in ROLES:
        # Only the trainer knows of the skipped questions that are still on offer, and its report may lag.
        budget = report.budgets.get(role) if report else None
        free = 0 if with_withdrawn else max(totals.retracted(role), budget.refunded if budget else 0)
        cost[role] = task.budget.cost(role) * (totals.questions(role) - free)
    return Status(
        task=task.name,
        totals=totals,
        cost=cost,
        language_models=models,
        answers_by=_with_prefix(ANSWERS_PREFIX, counters),
        report=report,
        abstentions_by=_with_prefix(ABSTENTIONS_PREFIX, counters),
        audited_by=task.routing.reference if task.audit.share else None,
        incumbent=task.input.incumbent,
    )


def spending(task: Task, counters: Mapping[str, int]) -> dict[str, Spending]:
    found = {}
    for name, settings in task.labellers.items():
        calls, failed, read, written = (
            counters.get(f"{CALLS_PREFIX}{name}:{what}", 0)
            for what in ("charged", "failed", "input_tokens", "output_tokens")
        )
        cost, saved = settings.bill(calls, read, written), None
        if name == task.routing.defer and cost:
            saved = cost / max(calls, 1) * counters.get("events", 0) - cost
        found[name] = Spending(calls, failed, read, written, cost, saved)
    return found


def _with_prefix(prefix: str, counters: Counter[str]) -> dict[str, int]:
    return {name.removeprefix(prefix): n for name, n in counters.items() if n and name.startswith(prefix)}
