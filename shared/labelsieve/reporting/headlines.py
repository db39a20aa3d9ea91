"""The three answers that a team's lead wants first, and what to do next."""

from msgspec import Struct

from labelsieve.core.messages import OUTCOME
from labelsieve.reporting import sentences
from labelsieve.reporting.status import Status

MANY_INCOMPLETE = 0.2
"""Twice the share of events that may lack a required field in the ordinary way."""


class Headline(Struct, frozen=True):
    """A question, with its answer in a word or two and then in full."""

    question: str
    answer: str
    detail: str
    is_bad_news: bool = False


def headlines(status: Status) -> list[Headline]:
    return [_routing(status), _incumbent(status), _cost(status)]


def next_step(status: Status) -> str:
    """The one thing that would help the task most."""
    report = status.report
    if report is None or report.routing is None or not report.model_version:
        return _first_step(status)
    if report.better_model:
        return f"Pin model {report.better_model.version}, which has clearly beaten the served one."
    routing, expert = report.routing, report.budgets.get("expert")
    if failing := [name for name, calls in report.calls.items() if calls.problem]:
        return f"Find out why the calls to {failing[0]} fail."
    if report.cascade and report.cascade.broken_by == "cap":
        return f"Raise the rate or the total of {report.cascade.labeller}, or lower routing.agreement."
    if report.cascade and report.cascade.broken_by == "outage":
        return f"Find out why {report.cascade.labeller} does not answer within routing.wait."
    if report.cascade and status.audited_by == "expert" and expert and expert.total == 0:
        return "Keep events coming. The cascade needs nobody, and calls less as the model learns."
    if routing.incomplete > MANY_INCOMPLETE:
        return "Look for a field that producers have stopped sending, or whose values have changed."
    if report.pinned is not None:
        return "Mend what spoilt the later models, such as by excluding a labeller, and then unpin."
    if routing.certified:
        is_spent = status.audited_by == "expert" and sentences.is_spent(expert)
        keep = "Raise the expert's budget" if is_spent else "Keep the audits going"
        return f"Act on the sure predictions. {keep}, since only recent audits count."
    if status.audited_by is None:
        return "Set audit.share above 0, since only audits can certify predictions as sure."
    if routing.withdrawn_by == "evidence":
        return (
            "If an import made the model worse, pin an earlier one, or exclude the import's labeller. "
            "Otherwise look for what has changed in the stream, and keep the audits going."
        )
    if not routing.within_reach and not sentences.lacks_answers(routing):
        if sentences.is_spent(report.budgets.get("labeller")):
            return "Raise the labellers' budget, or lower routing.precision."
        return "Answer more of the labellers' questions, or lower routing.precision."
    if status.audited_by == OUTCOME:
        return "Send every event's outcome, since outcomes answer the audits."
    if status.audited_by != "expert":
        return f"Keep events coming, since {status.audited_by} answers the audits by itself."
    if expert and sentences.is_spent(expert) and not expert.open:
        return "Raise the expert's budget, so that more audits can be drawn."
    if routing.withdrawn and routing.withdrawn_by != "lapse":
        return "Look for what has changed in the stream, and answer the expert's questions."
    return "Answer the expert's questions. The audits among them are what certifies predictions as sure."


def _first_step(status: Status) -> str:
    """What to do while there is no model."""
    if (report := status.report) is None:
        return "Start the learner. It has not reported yet."
    if not status.totals.events:
        return "Send some events, or import the labels that you have. No event has arrived yet."
    why, people = "There is no model until some events have labels.", report.budgets.get("labeller")
    if failing := [name for name, calls in report.calls.items() if calls.problem]:
        return f"Find out why the calls to {failing[0]} fail. {why}"
    if people and sentences.is_spent(people) and not people.open:
        if any(calls.available or calls.open for calls in report.calls.values()):
            return f"Wait for the language model's answers. {why}"
        return f"Raise the labellers' budget, or import the labels that you have. {why}"
    return f"Answer the labellers' questions. {why}"


def _routing(status: Status) -> Headline:
    routing, answer = status.report.routing if status.report else None, "Not yet"
    if routing and routing.certified:
        answer = f"Yes, for {routing.automated:.1%}" if routing.automated else "Yes"
    withdrawn = bool(routing and routing.withdrawn)
    detail = f"Sure: {sentences.sure(status)}"
    return Headline("Can we route on it?", "Not now" if withdrawn else answer, detail, withdrawn)


def _incumbent(status: Status) -> Headline:
    question = "Is it better than what we have?"
    if status.incumbent is None:
        how = "To compare, set input.incumbent to the field that holds your present system's decision"
        return Headline(question, "Not compared", how)
    found = status.report.quality.incumbent if status.report and status.report.quality else None
    answer = sentences.verdict(found) if found else "unknown"
    return Headline(question, answer.capitalize(), sentences.incumbent(status), answer == "worse")


def _cost(status: Status) -> Headline:
    """Money for language models is never added to the cost of people, which has no currency."""
    question, people = "What does it cost?", sum(status.cost.values())
    events = sentences.counted(status.totals.events, "event")
    detail = f"So far, for {events}: {sentences.cost(status)}, at the task's prices"
    if not (models := status.language_models):
        return Headline(question, f"{people:,.10g}", detail)
    spent, saved = sum(m.cost for m in models.values()), sum(m.saved or 0 for m in models.values())
    answer = sentences.money(spent) + f", saving {sentences.money(saved)}" * (saved > 0)
    bills = [f"For {name}: {sentences.bill(status, name)}" for name in models]
    cascade = status.report.cascade if status.report else None
    if cascade and cascade.target:
        bills.append(f"Agreement: {sentences.agreement(cascade)}")
    if cascade and (accuracy := sentences.cascade_accuracy(cascade)):
        bills.append(f"The cascade's accuracy: {accuracy}")
    bills += [f"People, apart from that: {sentences.cost(status)}"] if people else []
    calls = sentences.counted(sum(m.calls for m in models.values()), "call")
    return Headline(
        question, answer if spent else calls, ". ".join(bills), bool(cascade and cascade.broken_by)
    )
