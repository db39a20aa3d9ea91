"""Results and states, for people to read."""

import time
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from labelsieve.asking.budgets import UNCAPPED, BudgetStatus
from labelsieve.reporting import sentences
from labelsieve.reporting.headlines import next_step
from labelsieve.reporting.sentences import counted
from labelsieve.reporting.status import Status
from labelsieve.training.report import Report

if TYPE_CHECKING:
    from labelsieve.evaluation.results import Result

LABELLERS_SHOWN = 8
CLASSES_SHOWN = CONFUSIONS_SHOWN = 3
NAME_CHARS = 24
STALE_SECONDS = 10

Rows = list[tuple[str, str]]


def print_result(result: "Result", learner: str, *, replayed: bool) -> None:
    sifting, answered = result.sifting, result.sifting.wrong + result.sifting.right
    rows = [("Accuracy in stream", _percent(result.stream_accuracy))]
    if result.test_accuracy is not None:
        rows.insert(0, ("Accuracy on test set", _percent(result.test_accuracy)))
    report = result.status.report
    if result.calls is not None:
        shares = f"{result.calls / result.events:.1%} of the events"
        rows += [
            ("  the labeller alone", _percent(result.labeller_accuracy)),
            ("Calls", f"{shares}, and {result.late_call_share:.1%} of the last quarter"),
            ("True agreement", f"{_percent(result.agreement)} of final labels equal the labeller's"),
            *(row for row in _cascade(report) if row[0] != "Deferred"),
        ]
    is_certified = bool(report and report.routing and report.routing.certified)
    hint = "; see simulate --precision" * (result.status.audited_by is None and not is_certified)
    truly = [
        (f"  {where}", routed.describe())
        for where, routed in (
            ("in the stream", result.stream_routing),
            ("on the test set", result.test_routing),
        )
        if routed and routed.sure
    ]
    rows += [("Sure", sentences.sure(result.status) + hint), *truly]
    rows += _routing_details(report) + _incumbent(result.status)
    rows += [("Learner", learner), *_classifiers(result.status), *_spending(result.status)]
    if answered:
        wrong = f"{sifting.wrong:,} of {answered:,}" + (
            ", as recorded" if replayed else ", by simulated noise"
        )
        fates = f"{sifting.corrected:,} corrected by the expert, {sifting.suspected:,} flagged"
        fates += f", {sifting.missed:,} missed"
        if sifting.missed and result.status.totals.second_opinions:
            fates += ", or settled by a second opinion"
        rows += [
            ("Wrong answers", wrong),
            *([("  of which", fates)] if sifting.wrong else []),
            ("Right answers flagged", f"{sifting.doubted:,} of {sifting.right:,}"),
            (
                "Labels right",
                f"{sifting.right / answered:.1%} as given, {sifting.clean / answered:.1%} cleaned",
            ),
        ]
    _print(rows + _audits(result.status) + (_quality(report) if report else []))


def print_status(status: Status) -> None:
    rows, report = [("Task", status.task)], status.report
    if report is None:
        _print([*rows, *_spending(status), ("Next", next_step(status))])
        return
    model = (
        f"version {report.model_version}, at ledger entry {report.model_entry:,}"
        if report.model_version
        else "none yet"
    )
    rows += [
        ("Model", f"{report.learner}, {model}"),
        *([("Pinned", f"model {report.pinned} is served, and not the latest")] if report.pinned else []),
        *([("Worse than before", report.better_model.describe())] if report.better_model else []),
        *_classifiers(status),
        ("Classes", f"{len(report.classes):,}"),
    ]
    if (age := time.time() - report.at) > STALE_SECONDS:
        rows.append(
            ("Last trained", f"{sentences.span(age)} ago; accuracy, budgets and suspects are as of then")
        )
    rows += _cascade(report)
    rows += [("Sure", sentences.sure(status)), *_routing_details(report), *_incumbent(status)]
    rows += _audits(status) + _quality(report) + _spending(status)
    rows += [(f"{role.capitalize()} budget", _budget(budget)) for role, budget in report.budgets.items()]
    if report.waiting_for_expert:
        rows.append(("Fit no class", f"{report.waiting_for_expert:,} events wait for the expert's budget"))
    rows.append(("Suspect answers", f"{report.suspects:,}"))
    _print([*rows, *_labellers(status), ("Next", next_step(status))])


def _labellers(status: Status) -> Rows:
    # Those who guess come first: they are seldom asked, so they would never be among the busiest.
    labellers = sorted((one for one in status.labellers() if one.judged), key=lambda one: not one.guesses)
    if not labellers:
        return []
    rows = [("Wrong answers", sentences.accuracy(noise))] if (noise := status.noise()) else []
    rows.append(("Labellers", "the share of their answers that are right, by trusted labels"))
    said = [
        (one.name, f"{counted(one.answers, 'answer')}; {sentences.reliability(one)}") for one in labellers
    ]
    return rows + _first(said, LABELLERS_SHOWN)


def _first(named: Rows, shown: int = CLASSES_SHOWN) -> Rows:
    """Indented rows for the first few classes or labellers, and a count of the rest."""
    rows = [(f"  {name[:NAME_CHARS]}", words) for name, words in named[:shown]]
    return [*rows, ("", f"and {len(named) - shown:,} more, which --json lists")] if named[shown:] else rows


def _classifiers(status: Status) -> Rows:
    if not (report := status.report):
        return []
    rows = [("Classifiers", report.carriers())] if report.classifiers else []
    if report.encoder:
        share = f"about {1 - report.student:.0%} of the texts" if report.student else "every event"
        rows += [("Encoder", report.encoder), ("", f"it reads {share}")]
    return rows + ([("Fine-tuning", report.tuning)] if report.tuning else [])


def _spending(status: Status) -> Rows:
    totals = status.totals
    events = f"{totals.events:,}"
    if totals.rejected or totals.skipped:
        events += f" ({totals.rejected:,} rejected, {totals.skipped:,} skipped)"
        events += f"; {status.task}.rejected has the reasons" if totals.rejected else ""
    if totals.missed:
        events += f"; {totals.missed:,} more left the topic before they were read"
    labels = f"{totals.label_questions:,} asked, {totals.answered('labeller'):,} answered"
    if totals.second_opinions:
        labels += f" ({totals.second_opinions:,} second opinions)"
    if totals.lost:
        labels += f"; {totals.lost:,} answers or changes left Kafka unread, and are lost"
    expert = f"{totals.questions('expert'):,} asked, {totals.answered('expert'):,} answered"
    expert += f", {totals.overturned + totals.corrected:,} overturned"
    cost = "Cost of people" if status.language_models else "Cost"
    return [
        ("Events", events),
        (
            "Examples",
            f"{totals.examples:,}" + (f", and {totals.outcomes:,} outcomes" if totals.outcomes else ""),
        ),
        *([("Imported", f"{totals.imports:,} answers")] if totals.imports else []),
        ("Labeller questions", labels),
        *_language_models(status),
        ("Expert questions", expert),
        (cost, f"{sum(status.cost.values()):,.10g}: {sentences.cost(status)}"),
    ]


def _language_models(status: Status) -> Rows:
    rows = []
    for name, used in status.language_models.items():
        calls = sentences.bill(status, name) + (f"; {used.failed:,} failed" if used.failed else "")
        if abstained := status.abstentions_by.get(name):
            calls += f"; {abstained:,} named no class"
        if used.input_tokens:
            calls += f"; {used.input_tokens:,} tokens in, {used.output_tokens:,} out"
        state = status.report.calls.get(name) if status.report else None
        # A simulation with no cap has a total that is too large ever to be reached.
        is_capped = state is not None and state.available < UNCAPPED / 2
        available = f"; {state.available:,} available now" if state and is_capped else ""
        rows.append((f"Calls to {name}", calls + available))
        if state and state.problem:
            rows.append(("  paused", state.problem))
    return rows


def _cascade(report: Report | None) -> Rows:
    if report is None or (cascade := report.cascade) is None:
        return []
    rows = [
        ("Agreement", sentences.agreement(cascade) if cascade.target else None),
        ("Deferred", f"{cascade.deferred:.1%} of recent events"),
        ("Missed calls", sentences.missed_calls(cascade)),
        ("Cascade's accuracy", sentences.cascade_accuracy(cascade)),
    ]
    return [(name, words) for name, words in rows if words]


def _routing_details(report: Report | None) -> Rows:
    if report is None or (routing := report.routing) is None or not report.model_version:
        return []
    own = [(name, sentences.class_routing(found, routing)) for name, found in routing.classes.items()]
    rows = _first(own, len(own))
    if report.quality and (wrongly_sure := sentences.wrongly_sure(report.quality)):
        rows += [
            ("Wrongly sure", f"by true class, on {sentences.source(report.quality)}"),
            *_first(wrongly_sure),
        ]
    if round(routing.unfamiliar, 3):
        rows.append(("Unfamiliar", f"{routing.unfamiliar:.1%} of recent events"))
    if incomplete := sentences.incomplete(routing):
        rows.append(("Incomplete", incomplete))
    return [*rows, ("Confidence", sentences.confidence(routing))]


def _incumbent(status: Status) -> Rows:
    if status.incumbent is None:
        return []
    rows = [("Against the incumbent", sentences.incumbent(status))]
    if (quality := status.report and status.report.quality) and (leads := sentences.leads(quality)):
        rows += [("", leads), *_first(sentences.behind(quality))]
    return rows


def _quality(report: Report) -> Rows:
    if (quality := report.quality) is None or report.today is None:
        return []
    rows = [("Today's accuracy", f"{sentences.accuracy(report.today)}, on {sentences.source(quality)}")]
    if sentences.is_too_early(report.today):
        return rows
    if report.progress and (gain := sentences.gain(report.progress)):
        rows.append(("More labels", gain))
    rows.append(("By class", sentences.averages(quality, len(report.classes))))
    interval = sentences.interval
    rows += _first(
        [(c.name, f"precision {interval(c.precision)}, recall {interval(c.recall)}") for c in quality.classes]
    )
    pairs = [f"{c.truth} as {c.predicted} ({c.count:,})" for c in quality.confusions[:CONFUSIONS_SHOWN]]
    return [*rows, ("  most confused", ", ".join(pairs))] if pairs else rows


def _audits(status: Status) -> Rows:
    audited = status.report.audited if status.report else None
    # Audits that outcomes answer are not among the expert's questions.
    if audited is None or not (status.totals.audit_questions or audited.audits or audited.unanswered):
        return []
    accuracy = sentences.accuracy(sentences.audited_estimate(audited))
    return [("Audited accuracy", f"{accuracy}; {sentences.audits(audited)}")]


def _budget(budget: BudgetStatus) -> str:
    spent = f"{budget.spent:,} spent" + ("" if budget.total is None else f" of {budget.total:,}")
    paused = "; paused until somebody answers, as too many questions expired" if budget.silent else ""
    return f"{spent}, {budget.open:,} open, {budget.available:,} available now{paused}"


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"


def _print(rows: Rows) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column()
    for row in rows:
        # As Text, a user's name is never read as markup, and control characters never reach the terminal.
        table.add_row(*(Text("".join(c if c.isprintable() else "?" for c in cell)) for cell in row))
    console = Console()
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))
