"""Figures in words, the same on the command line, at the desk and in the report.

A figure from a sample comes with its 95% interval. While that is wide, only the interval is given.
"""

import math

from msgspec.structs import astuple

from labelsieve.asking.budgets import BudgetStatus
from labelsieve.assurance.accuracy import AuditedAccuracy
from labelsieve.assurance.cascade_status import CascadeStatus
from labelsieve.assurance.estimates import Estimate, mean
from labelsieve.assurance.incumbent import FEWEST_FOR_A_VERDICT, IncumbentComparison
from labelsieve.assurance.learning_curve import Progress
from labelsieve.assurance.quality import Quality
from labelsieve.assurance.routing_status import GroupStatus, RoutingStatus
from labelsieve.reporting.status import LabellerStatus, Status

WIDEST_USEFUL_INTERVAL = 0.3
WIDEST_WITH_DECIMALS = 0.1
AUDITS_TO_CALIBRATE = 200
"""The number at which the calibration's error is benchmarked."""
UNAUDITED_WORTH_SAYING = 0.01
TOO_EARLY = "too early to say"

_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SHORTFALLS = {
    "cap": "because the labeller's rate or total allows too few calls",
    "outage": "because calls failed or their answers came too late",
    "change": "because random calls found more disagreement than expected, so more events are deferred",
}
_WITHDRAWN = {
    "audits": "withdrawn, because audits found too many sure predictions wrong",
    "labellers": "suspended, because labellers began to disagree with sure predictions",
    "outcomes": "suspended, because outcomes began to disagree with sure predictions",
    "lapse": "suspended, because nobody checked the predictions for longer than routing.lapse",
    "evidence": "withdrawn, because the audits certified earlier models but not this one",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def span(seconds: float) -> str:
    """A length of time, in the largest unit of which it has two or more."""
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "second")
    return f"{seconds / _UNITS[unit]:.0f} {unit}s"


def is_too_early(found: Estimate) -> bool:
    """Whether an interval is so wide that its estimate would mislead."""
    return found.high - found.low > WIDEST_USEFUL_INTERVAL


def interval(found: Estimate | None) -> str:
    """A share, in few enough words for a table.

    >>> [interval(Estimate(*ends)) for ends in ((0.8, 0.711, 0.867), (0.996, 0.98, 0.999), (0.3, 0.06, 0.79))]
    ['80% (71 to 87)', '99.6% (98.0 to 99.9)', '6% to 79%']
    """
    if found is None:
        return "unknown"
    if is_too_early(found):
        return f"{found.low:.0%} to {found.high:.0%}"
    digits = int(found.high - found.low < WIDEST_WITH_DECIMALS)
    return f"{found.value:.{digits}%} ({100 * found.low:.{digits}f} to {100 * found.high:.{digits}f})"


def accuracy(found: Estimate | None) -> str:
    """A share that stands alone.

    >>> accuracy(Estimate(0.333, 0.061, 0.792))
    'too early to say (6% to 79%)'
    """
    return f"{TOO_EARLY} ({interval(found)})" if found and is_too_early(found) else interval(found)


def points(difference: Estimate | None) -> str:
    """A difference between two shares.

    >>> points(Estimate(0.05, -0.01, 0.11)), points(Estimate(0.2, -0.1, 0.5))
    ('+5.0 points (-1.0 to +11.0)', '-10 to +50 points')
    """
    if difference is None:
        return "unknown"
    value, low, high = 100 * difference.value, 100 * difference.low, 100 * difference.high
    if is_too_early(difference):
        return f"{math.floor(low):+} to {math.ceil(high):+} points"
    return f"{value:+.1f} points ({low:+.1f} to {high:+.1f})"


def sure(status: Status) -> str:
    """What is sure in a task, or why nothing is."""
    if (report := status.report) is None or report.routing is None or not report.model_version:
        return "nothing yet, as there is no model"
    if status.audited_by is None and not report.routing.certified:
        return "nothing, as no audits are drawn"
    return routing(report.routing, report.budgets.get("expert") if status.audited_by == "expert" else None)


def routing(status: RoutingStatus, expert: BudgetStatus | None = None) -> str:
    """What is sure, or why nothing is and what it would take."""
    if status.certified and status.threshold is None:
        return f"{status.automated:.1%} of recent events, all of classes with a precision of their own"
    if status.certified:
        share = f"{status.automated:.1%} of recent events, " if status.automated else ""
        others = " in the other classes" if status.classes else ""
        return f"{share}from a confidence of {status.threshold:.3g}; {_promise(status, status)}{others}"
    why = _WITHDRAWN[status.withdrawn_by or "audits"] if status.withdrawn else "nothing yet"
    spent = ", but the expert's budget is spent" if status.audits_missing and is_spent(expert) else ""
    return f"{why}; {_needs(status, status)}{spent}"


def class_routing(own: GroupStatus, status: RoutingStatus) -> str:
    """The same for a class that has a precision of its own."""
    if own.certified:
        share = f"{own.automated:.1%} of recent events" if own.automated else "certified"
        return f"{share}; {_promise(own, status)}"
    return f"not certified; {_needs(own, status)}"


def is_spent(budget: BudgetStatus | None) -> bool:
    return budget is not None and budget.total is not None and budget.spent >= budget.total


def lacks_answers(status: RoutingStatus) -> bool:
    """Whether so many audits name no class that even a perfect model would not be certified."""
    return status.audits - status.calibrated_on > (1 - status.precision) * status.audits


def incomplete(status: RoutingStatus) -> str | None:
    why = "lack a field or have a value that no audit had, so they cannot be sure"
    return f"{status.incomplete:.1%} of recent events {why}" if round(status.incomplete, 3) else None


def confidence(status: RoutingStatus) -> str:
    """How far a prediction's confidence may be read as its chance of being right."""
    if not status.calibrated_on:
        return "not yet calibrated by audits, so it may be far from the chance of being right"
    roughly = "only roughly " * (status.calibrated_on < AUDITS_TO_CALIBRATE)
    return f"{roughly}calibrated, on {counted(status.calibrated_on, 'checked event')}"


def verdict(found: IncumbentComparison) -> str:
    """Whether the model beats the old system: better, worse, or why that is not known."""
    if found.checked < FEWEST_FOR_A_VERDICT:
        return TOO_EARLY
    return "too close to call" if found.verdict == "undecided" and not found.audits_missing else found.verdict


def incumbent(status: Status) -> str:
    """The verdict on the old system, with its figures or with what it would take."""
    quality = status.report and status.report.quality
    if not quality or (found := quality.incumbent) is None:
        if status.audited_by is None or status.audited_by in status.language_models:
            return "unknown, as neither an expert nor outcomes answer audits"
        return f"{TOO_EARLY}, as no answered audit has the field {status.incumbent!r}"
    noun = "held-out event" if found.on_held_out else "audit"
    more = counted(found.audits_missing or 1, f"more {noun}")
    if found.checked < FEWEST_FOR_A_VERDICT:
        return f"{TOO_EARLY}; it takes at least {more}"
    said = f"the model is {found.verdict}" if found.verdict != "undecided" else verdict(found)
    figures = f"{points(found.difference)} on {counted(found.checked, noun)}"
    both = f"{interval(found.model)} right against {interval(found.incumbent)}"
    return f"{said}: {figures}, {both}" + f"; it takes about {more}" * bool(found.audits_missing)


def leads(quality: Quality) -> str | None:
    """In how many classes the model clearly differs from the old system."""
    if not (known := _leads(quality)):
        return None
    ahead, behind = sum(lead.low > 0 for _, lead in known), sum(lead.high < 0 for _, lead in known)
    return (
        f"the model is clearly ahead in {ahead:,} of {len(known):,} classes, and behind in {behind or 'none'}"
    )


def behind(quality: Quality) -> list[tuple[str, str]]:
    """The classes in which the old system is clearly better, the furthest first."""
    return [(name, f"the model is behind: {points(lead)}") for name, lead in _leads(quality) if lead.high < 0]


def wrongly_sure(quality: Quality) -> list[tuple[str, str]]:
    """The classes of which some events were sure of another class, the most affected first."""
    known = [(found.name, found.wrongly_sure) for found in quality.classes if found.wrongly_sure]
    return [
        (name, f"{interval(share)} of its events are sure of another class")
        for name, share in sorted(known, key=lambda pair: -pair[1].low)
        if share.value
    ]


def source(quality: Quality) -> str:
    return counted(quality.checked, "held-out event" if quality.source == "held_out" else "audit")


def class_means(quality: Quality) -> tuple[Estimate, Estimate] | None:
    """The balanced accuracy and the macro F1 with their intervals, unless it is too early for either."""
    if quality.macro_f1 is None:
        return None
    pairs = [
        (found.precision or Estimate(0, 0, 1), found.recall) for found in quality.classes if found.recall
    ]
    # An F1 score's interval is taken from the ends of the precision's and the recall's, so it errs wide.
    scores = [Estimate(*map(_f1, astuple(precision), astuple(recall))) for precision, recall in pairs]
    means = mean([recall for _, recall in pairs]), mean(scores)
    return None if any(map(is_too_early, means)) else means


def averages(quality: Quality, classes: int) -> str:
    if quality.macro_f1 is None:
        return "unknown, as all that was checked is of one class"
    if (means := class_means(quality)) is None:
        return TOO_EARLY
    checked = sum(bool(found.checked) for found in quality.classes)
    over = f", over the {checked:,} of {classes:,} classes that were checked" if checked < classes else ""
    return f"balanced accuracy {interval(means[0])}, macro F1 {interval(means[1])}{over}"


def gain(progress: Progress) -> str | None:
    if (found := progress.gain) is None:
        return None
    said = (
        f"from {progress.halfway:,} to {progress.curve[-1].labels:,} labels, accuracy moved {points(found)}"
    )
    return f"{TOO_EARLY}: {said}" if is_too_early(found) else said


def audited_estimate(audited: AuditedAccuracy) -> Estimate | None:
    value = audited.accuracy
    return None if value is None else Estimate(value, audited.low or 0.0, audited.high or 0.0)


def audits(audited: AuditedAccuracy) -> str:
    """What the audited accuracy rests on."""
    abstained = f"{audited.abstained:,} “can’t tell”, " * bool(audited.abstained)
    said = f"audits in the last {span(audited.window)}: {audited.audits:,} answered, {abstained}"
    said += f"{audited.unanswered:,} unanswered"
    if audited.unaudited >= UNAUDITED_WORTH_SAYING:
        said += f"; none speaks for {audited.unaudited:.0%} of the predictions, which widens the interval"
    return said


def reliability(labeller: LabellerStatus) -> str:
    """The share of a labeller's answers that are right, claiming no more than trusted labels show."""
    said = accuracy(labeller.estimate) if labeller.estimate else "unchecked by the expert"
    return said + "; seems to guess, so is seldom asked" * labeller.guesses


def cost(status: Status) -> str:
    """What the questions to people cost, in the unit of the budgets' prices."""
    return f"{status.cost['labeller']:,.10g} for labellers, {status.cost['expert']:,.10g} for the expert"


def money(amount: float) -> str:
    """An amount in the currency of the task's prices.

    >>> money(1234.5), money(0.000123), money(0)
    ('1,234.50', '0.00012', '0.00')
    """
    places = 1 - math.floor(math.log10(abs(amount))) if amount else 0
    return f"{amount:,.{max(2, places)}f}"


def bill(status: Status, name: str) -> str:
    """What a language model has cost, and what the cascade has saved on it."""
    used, events = status.language_models[name], status.totals.events
    calls = counted(used.calls, "call")
    if name == (status.report and status.report.cascade and status.report.cascade.labeller) and events:
        calls += f" for {counted(events, 'event')}"
    if not used.cost:
        return calls + "; no price is set, or the endpoint reports no tokens" * bool(used.calls)
    said = f"{calls}, costing {money(used.cost)}"
    if used.saved is None or not events:
        return said
    if used.saved < 0:
        return f"{said}; {money(-used.saved)} more than one call for every event"
    return f"{said}; saved {money(used.saved)} ({1 - used.calls / events:.0%}) against calling on every event"


def agreement(cascade: CascadeStatus) -> str:
    """How closely the final labels follow the labeller, and whether that keeps the task's target."""
    if cascade.target is None:
        return "not measured, as the cascade spends its budget and has no target"
    target = f"the target of {100 * cascade.target:g}%"
    found, cause = cascade.agreement, f", {_SHORTFALLS[cascade.broken_by]}" if cascade.broken_by else ""
    if found is None:
        return f"unknown until {cascade.labeller} has answered" + f"; {target} is at risk{cause}" * bool(
            cause
        )
    probably = "probably " * (found.low < cascade.target <= found.high)
    verdict = f"{probably}{'below' if cause else 'within'} {target}{cause}"
    value, low, high = (100 * share for share in astuple(found))
    return f"{value:.1f}% ({low:.1f} to {high:.1f}) of final labels equal {cascade.labeller}'s; {verdict}"


def missed_calls(cascade: CascadeStatus) -> str | None:
    if not cascade.missed_total:
        return None
    events = counted(cascade.missed_total, "event")
    return f"{events} wanted a call and got none in time; {cascade.missed:.1%} of recent events"


def cascade_accuracy(cascade: CascadeStatus) -> str | None:
    """The accuracy of the final labels beside the labeller's own, if an expert has audited both."""
    if (found := cascade.accuracy) is None:
        return None
    if found.checked < FEWEST_FOR_A_VERDICT:
        return f"{TOO_EARLY}; it takes at least {counted(FEWEST_FOR_A_VERDICT - found.checked, 'more audit')}"
    both = f"{interval(found.model)} right, and {cascade.labeller} alone {interval(found.incumbent)}"
    return f"{both}; {points(found.difference)} on {counted(found.checked, 'audit')}"


def _leads(quality: Quality) -> list[tuple[str, Estimate]]:
    if not quality.incumbent or quality.incumbent.checked < FEWEST_FOR_A_VERDICT:
        return []
    return sorted(
        ((own.name, own.lead) for own in quality.classes if own.lead), key=lambda pair: pair[1].value
    )


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _promise(own: GroupStatus | RoutingStatus, status: RoutingStatus) -> str:
    claim = f"agree with {status.agreement_with}" if status.agreement_with else "are right"
    return f"at least {100 * own.precision:g}% of them {claim}"


def _needs(own: GroupStatus | RoutingStatus, status: RoutingStatus) -> str:
    kind, missing = "an agreement" if status.agreement_with else "a precision", own.audits_missing
    takes = f"about {counted(missing, 'more audit')}" if missing else "a better model"
    if not missing and not status.withdrawn:
        takes += ", and so more labels"
    if not missing and lacks_answers(status):
        takes = f"more answers: {status.audits - status.calibrated_on:,} audits have none, and count as wrong"
    return f"certifying {kind} of {100 * own.precision:g}% takes {takes}"
