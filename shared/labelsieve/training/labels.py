"""The best label for each event in the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import structs

from labelsieve.core.batch import Record
from labelsieve.core.classes import Classes
from labelsieve.core.messages import ROLES, Label
from labelsieve.learners.base import Verdict
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.ledger.store import Store

VERDICTS, VERDICTS_ENTRY = "suspects", "verdicts_entry"
"""The names of two stored values: the learner's verdicts, and the last ledger entry that it had learned."""


def pack_verdicts(verdicts: Mapping[str, Verdict]) -> bytes:
    rounded = {
        key: (v.label, round(float(v.confidence), 4), round(float(v.suspicion), 4), bool(v.suspect))
        for key, v in verdicts.items()
    }
    return msgspec.json.encode(rounded)


def read_verdicts(store: Store) -> dict[str, Verdict]:
    """By event key, the verdicts of the trainer's latest report."""
    if not store.get(VERDICTS_ENTRY):
        return {}  # Format 2 stored something else under the same name.
    stored = msgspec.json.decode(store.get(VERDICTS) or b"{}", type=dict[str, tuple[str, float, float, bool]])
    return {key: Verdict(*verdict) for key, verdict in stored.items()}


def best_class(history: History, classes: Classes, verdict: Verdict | None) -> str | None:
    """An event's trusted label, else the learner's verdict on its answers, else the commonest answer."""
    given = history.given_label(classes)
    return (classes.find(verdict.label) or given) if verdict and given and not history.trusted() else given


def class_sizes(classes: Classes, store: Store) -> dict[str, int]:
    """Each class, and how many events have it as their `best_class` under the stored verdicts."""
    verdicts, histories = read_verdicts(store), (history for page in all_histories(store) for history in page)
    found = Counter(best_class(history, classes, verdicts.get(history.key)) for history in histories)
    return {name: found[name] for name in classes.names}


def best_label(
    history: History, ledger: Ledger, verdicts: Mapping[str, Verdict], noise: float | None
) -> Label:
    """An event's `best_class`, with its source, its confidence and all that was said about the event."""
    verdict, waiting = verdicts.get(history.key), history.unanswered()
    label = best_class(history, ledger.classes, verdict)
    settled = tuple(q.id for q in history.questions.values() if not q.to and q not in waiting)
    found = Label(
        history.key, history.event, label, 0.0, "none", 0.0, tuple(_describe(history)), ledger.length, settled
    )
    if trusted := history.trusted():
        return structs.replace(found, confidence=1.0, source=trusted[1])
    if label is None:
        return found
    votes = [vote.label for vote in history.votes(ledger.classes)]
    # A learner holds a bounded number of cases. An older one has only its votes to go by.
    agreement = votes.count(label) / len(votes) * (1 - (noise or 0.0))
    verdict = verdict or Verdict(label, agreement, 1 - agreement, suspect=False)
    confidence, suspicion = round(float(verdict.confidence), 4), round(float(verdict.suspicion), 4)
    source = "labeller" if label in votes else "model"
    return structs.replace(found, confidence=confidence, source=source, suspicion=suspicion)


def _describe(history: History) -> Iterator[Record]:
    standing = [answer for role in ROLES for answer in history.said_by(role)]
    for imported in history.imports:
        trusted = imported.source != "import"
        stands = history.counts(imported) and (trusted or any(said.id == imported.id for said in standing))
        yield {
            "labeller": imported.labeller,
            "role": "expert" if trusted else "labeller",
            "label": imported.label,
            "answered_at": None,
            "superseded": not stands,
            "none_of_these": False,
        }
    outcomes = [example for example in history.examples if example.source == "outcome"]
    for outcome in outcomes:
        if outcome.by:
            yield {
                "labeller": outcome.by,
                "role": "expert",
                "label": outcome.label,
                "answered_at": outcome.at,
                "superseded": outcome is not outcomes[-1],
                "none_of_these": False,
            }
    for answer in history.answers:
        if not answer.undo:
            yield {
                "labeller": answer.labeller,
                "role": history.role_of(answer),
                "label": answer.label,
                "answered_at": answer.answered_at,
                "superseded": answer not in standing,
                "none_of_these": answer.none_of_these,
            }
