"""A task's state as Prometheus metrics. They come from the store, so every replica gives the same."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, get_args

import numpy as np
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from labelsieve.assurance.cascade_status import CascadeStatus, Shortfall
from labelsieve.assurance.estimates import Estimate
from labelsieve.assurance.incumbent import FEWEST_FOR_A_VERDICT
from labelsieve.assurance.quality import Quality
from labelsieve.assurance.routing_status import Cause, RoutingStatus
from labelsieve.core.errors import StoreError
from labelsieve.core.messages import ROLES
from labelsieve.ledger.store import Store
from labelsieve.reporting import sentences
from labelsieve.reporting.status import Status, read_status
from labelsieve.task import Task
from labelsieve.training.report import Report

MAX_LABELLERS_SHOWN = MAX_CLASSES_SHOWN = 50
COVERAGES_SHOWN = (0.25, 0.5, 0.75, 0.9, 1)

Values = float | None | Mapping[Any, float | None]
Figure = tuple[str, str, Values, *tuple[str, ...]]
"""A metric's name, its help text, its value or its values by label, and the names of those labels."""


class TaskCollector(Collector):
    def __init__(self, task: Task, store: Store) -> None:
        self._task = task
        self._store = store

    def collect(self) -> Iterator[Metric]:
        try:
            status = read_status(self._task, self._store, with_withdrawn=True)
        except StoreError:
            # No figure is better than a false zero. labelsieve_healthy tells why.
            return
        for name, text, values, *labels in _figures(status):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"labelsieve_{name}", text, labels=["task", *labels])
            for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
                if value is not None:
                    family.add_metric(
                        [status.task, *(key if isinstance(key, tuple) else [key])], float(value)
                    )
            yield family


def _figures(status: Status) -> Iterator[Figure]:
    yield from _totals(status)
    if status.language_models:
        yield from _language_models(status)
    if report := status.report:
        yield from chain(_report(report), _budgets(report), _labellers(status))
        if report.routing:
            yield from _routing(report.routing)
        if report.cascade:
            yield from _cascade(report.cascade)
        if report.quality:
            yield from chain(_quality(report, report.quality), _incumbent(report.quality))


def _totals(status: Status) -> Iterator[Figure]:
    totals = status.totals
    yield "events_total", "Events scored. A replayed offset counts once.", totals.events
    yield "rejected_total", "Events and records of the events topic that were rejected.", totals.rejected
    yield "missed_total", "Records that left the events topic before they were read.", totals.missed
    yield "lost_total", "Answers and changes that left Kafka before they were read.", totals.lost
    yield "skipped_total", "Tombstones and deletes.", totals.skipped
    yield "queries_total", "Questions asked.", {role: totals.questions(role) for role in ROLES}, "role"
    yield "second_opinions_total", "Questions to a further labeller.", totals.second_opinions
    yield "audits_total", "Expert questions about events drawn at random.", totals.audit_questions
    answers = {"labeller": totals.labeller_answers, "expert": totals.expert_answers}
    yield "answers_total", "Answers in the ledger.", answers, "role"
    yield "abstentions_total", "Answers with no label.", totals.abstentions
    trusted = {"example": totals.examples, "outcome": totals.outcomes}
    yield "trusted_labels_total", "Labels that nobody was asked for.", trusted, "source"
    yield "relabels_total", "Reviews that the expert has answered.", totals.reviews_answered
    yield "overturned_labels", "Reviewed labels that the expert changed.", totals.overturned
    yield "cost_total", "Questions to people times their price.", status.cost, "role"


def _language_models(status: Status) -> Iterator[Figure]:
    models, calls = status.language_models.items(), status.report.calls.items() if status.report else ()
    figures: list[tuple[str, str, Values]] = [
        ("calls_total", "Calls charged, with retries.", {n: m.calls for n, m in models}),
        ("failures_total", "Calls that got no answer.", {n: m.failed for n, m in models}),
        ("cost_total", "Money spent, at the task's prices.", {n: m.cost for n, m in models}),
        ("saved", "Money saved against a call for every event.", {n: m.saved for n, m in models}),
        ("input_tokens_total", "As the endpoint counts them.", {n: m.input_tokens for n, m in models}),
        ("output_tokens_total", "As the endpoint counts them.", {n: m.output_tokens for n, m in models}),
        ("calls_available", "Calls that the budget allows now.", {n: c.available for n, c in calls}),
        ("paused", "1 from a failed call until an answer.", {n: bool(c.problem) for n, c in calls}),
    ]
    for name, text, values in figures:
        yield f"llm_{name}", text, values, "labeller"


def _cascade(cascade: CascadeStatus) -> Iterator[Figure]:
    yield "deferred_ratio", "The share of recent events that were deferred.", cascade.deferred
    yield "missed_calls_ratio", "The share of recent events that wanted a call and got none.", cascade.missed
    if cascade.target:
        yield "agreement_target_ratio", "The task's routing.agreement.", cascade.target
        text = "The share of final labels that equal the labeller's."
        yield "agreement_ratio", text, _bounds(cascade.agreement), "bound"
        causes = {cause: cause == cascade.broken_by for cause in get_args(Shortfall)}
        yield "agreement_broken_by", "1 for why the agreement is below its target.", causes, "cause"
    if (found := cascade.accuracy) and found.checked >= FEWEST_FOR_A_VERDICT:
        both = _bounds_by_name([("cascade", found.model), ("labeller", found.incumbent)])
        text = "The accuracy of the final labels, and of the labeller alone."
        yield "cascade_accuracy_ratio", text, both, "of", "bound"


def _report(report: Report) -> Iterator[Figure]:
    audited = report.audited
    yield "held_out_accuracy_ratio", "Accuracy on the task's held-out file.", report.held_out_accuracy
    bounds = _bounds(sentences.audited_estimate(audited))
    yield "audited_accuracy_ratio", "Audited accuracy, and its 95% interval.", bounds, "bound"
    in_window = {"answered": audited.audits, "unanswered": audited.unanswered, "abstained": audited.abstained}
    yield "audits_in_window", "Audits behind the audited accuracy.", in_window, "state"
    yield "waiting_for_expert", "Events that fit no class, and wait for budget.", report.waiting_for_expert
    yield "suspects", "Standing answers that are probably wrong.", report.suspects
    yield "drift_ratio", "From 0, no drift, to 1, an outdated model.", report.drift
    yield "model_version", "The latest model's version.", report.model_version
    better = report.better_model.version if report.better_model else 0
    yield "better_model_version", "A kept model that clearly beats the served one, or 0.", better
    yield "report_timestamp_seconds", "When the trainer last reported.", report.at


def _budgets(report: Report) -> Iterator[Figure]:
    budgets = report.budgets.items()
    left = {role: max(0, b.total - b.spent) for role, b in budgets if b.total is not None}
    yield "budget_left", "Questions left of the total, where there is one.", left, "role"
    available = {role: budget.available for role, budget in budgets}
    yield "budget_available", "Questions that the budget allows now.", available, "role"
    yield "open_questions", "Questions waiting for an answer.", {role: b.open for role, b in budgets}, "role"
    silent = {role: budget.silent for role, budget in budgets}
    yield "role_silent", "1 while a role is not asked, as its questions expire.", silent, "role"


def _labellers(status: Status) -> Iterator[Figure]:
    noise = status.noise()
    yield (
        "noise_ratio",
        "Estimated share of labellers' answers that are wrong.",
        noise.value if noise else None,
    )
    yield "noise_interval_ratio", "That share, and its 95% interval.", _bounds(noise), "bound"
    busiest = [one for one in status.labellers() if one.judged][:MAX_LABELLERS_SHOWN]
    reliability = {one.name: one.reliability for one in busiest}
    yield "labeller_reliability_ratio", "Estimated share of right answers.", reliability, "labeller"
    intervals = _bounds_by_name((one.name, one.estimate) for one in busiest)
    text = "That share, and its 95% interval."
    yield "labeller_reliability_interval_ratio", text, intervals, "labeller", "bound"
    answers = {one.name: one.answers for one in busiest}
    yield "labeller_answers_total", "Answers by each of those labellers.", answers, "labeller"


def _routing(routing: RoutingStatus) -> Iterator[Figure]:
    kind = "agreement" if routing.agreement_with else "precision"
    # Without a threshold, only classes with a precision of their own are certified.
    certified = routing.precision if routing.certified and routing.threshold is not None else None
    yield f"certified_{kind}_ratio", f"The least {kind} of the sure predictions.", certified
    yield "automated_ratio", "The share of recent events that are sure.", routing.automated
    yield "audits_missing", "About how many more audits would certify.", routing.audits_missing
    yield "sure_withdrawn", "1 from an alarm or a lapse until a new certificate.", routing.withdrawn
    causes = {cause: cause == routing.withdrawn_by for cause in get_args(Cause)}
    yield "sure_withdrawn_by", "1 for what withdrew it.", causes, "cause"
    yield "unfamiliar_ratio", "The share of recent events that are unfamiliar.", routing.unfamiliar
    yield "incomplete_ratio", "The share of recent events that no audit speaks for.", routing.incomplete
    yield "calibration_events", "The checked events by which confidence is calibrated.", routing.calibrated_on
    own = routing.classes.items()
    by_class: list[tuple[str, str, Values]] = [
        (
            "certified_ratio",
            f"A class's own certified {kind}.",
            {n: c.precision for n, c in own if c.certified},
        ),
        (
            "automated_ratio",
            "The share of recent events that are sure of it.",
            {n: c.automated for n, c in own},
        ),
        (
            "audits_missing",
            "About how many more audits would certify it.",
            {n: c.audits_missing for n, c in own},
        ),
    ]
    for name, text, values in by_class:
        yield f"class_{name}", text, values, "class"


def _quality(report: Report, quality: Quality) -> Iterator[Figure]:
    yield "model_accuracy_ratio", "The accuracy of today's model.", _bounds(report.today), "bound"
    gain = _bounds(report.progress.gain if report.progress else None)
    yield "doubling_gain_ratio", "What the last doubling of labels added to it.", gain, "bound"
    for kind in ("precision", "recall"):
        values = _bounds_by_name((c.name, getattr(c, kind)) for c in quality.classes[:MAX_CLASSES_SHOWN])
        yield f"class_{kind}_ratio", f"Each class's {kind}.", values, "class", "bound"
    values = _worst_classes(((found.name, found.wrongly_sure) for found in quality.classes), highest=True)
    yield (
        "class_wrongly_sure_ratio",
        "The share of a class that is sure of another.",
        values,
        "class",
        "bound",
    )
    pairs = {(found.truth, found.predicted): found.count for found in quality.confusions}
    yield "confusions", "The commonest mistakes among the checked events.", pairs, "truth", "predicted"
    # The other figures have no interval to warn that they rest on few events.
    if report.today is None or sentences.is_too_early(report.today):
        return
    if sentences.class_means(quality):
        yield "balanced_accuracy_ratio", "The mean of the classes' recalls.", quality.balanced_accuracy
        yield "macro_f1_ratio", "The mean of the classes' F1 scores.", quality.macro_f1
    coverages, estimates = zip(*quality.precision_by_coverage, strict=True)
    precisions = [found.value for found in estimates]
    curve = {f"{kept:g}": np.interp(kept, coverages, precisions) for kept in COVERAGES_SHOWN}
    yield "precision_at_coverage_ratio", "If only this share, the surest, were kept.", curve, "coverage"


def _incumbent(quality: Quality) -> Iterator[Figure]:
    if (found := quality.incumbent) is None:
        return
    verdicts = {verdict: verdict == found.verdict for verdict in ("better", "worse", "undecided")}
    yield "incumbent_verdict", "1 for how the model compares with the incumbent.", verdicts, "verdict"
    yield "incumbent_audits_missing", "About how many more audits would decide it.", found.audits_missing
    if found.checked >= FEWEST_FOR_A_VERDICT:
        yield "incumbent_accuracy_ratio", "The incumbent's accuracy.", _bounds(found.incumbent), "bound"
        difference = _bounds(found.difference)
        yield "incumbent_difference_ratio", "The model's accuracy less the incumbent's.", difference, "bound"
        leads = _worst_classes(((own.name, own.lead) for own in quality.classes), highest=False)
        yield "class_incumbent_difference_ratio", "The same for a class's recall.", leads, "class", "bound"


def _bounds(found: Estimate | None) -> dict[str, float]:
    return {"estimate": found.value, "low": found.low, "high": found.high} if found else {}


def _bounds_by_name(named: Iterable[tuple[str, Estimate | None]]) -> Values:
    return {(name, bound): value for name, found in named for bound, value in _bounds(found).items()}


def _worst_classes(named: Iterable[tuple[str, Estimate | None]], *, highest: bool) -> Values:
    known = [(name, found) for name, found in named if found]
    return _bounds_by_name(sorted(known, key=lambda pair: pair[1].value, reverse=highest)[:MAX_CLASSES_SHOWN])
