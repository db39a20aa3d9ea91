"""Going through the best labels of a ledger's events, a page at a time."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from labelsieve.core.messages import Label
from labelsieve.learners.base import Verdict
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.training.labels import VERDICTS_ENTRY, best_label, read_verdicts
from labelsieve.training.purge import overdue
from labelsieve.training.report import read_report


def best_labels(
    ledger: Ledger, keys: Collection[str] | None, verdicts: Mapping[str, Verdict], noise: float | None
) -> Iterator[Label]:
    """The best label of each of these events. With None, of every event that has been answered about."""
    if keys is None:
        # The next check of ages may be hours away, and a folder that nobody writes to gets none.
        too_old = set(overdue(ledger))
        everything = (history for page in all_histories(ledger.store) for history in page)
        histories = (h for h in everything if (h.answers or h.examples or h.imports) and h.key not in too_old)
    else:
        histories = (history for history in ledger.histories(keys).values() if not history.erased)
    return (best_label(history, ledger, verdicts, noise) for history in histories)


def reported_labels(ledger: Ledger) -> Iterator[Label] | None:
    """Every best label under the stored verdicts, or None if those are out of date.

    Two fits may judge a doubtful answer differently. These labels are those that the desk shows.
    """
    store = ledger.store
    report, is_current = read_report(store), store.number(VERDICTS_ENTRY) == ledger.length
    if report and is_current and store.get("task") == msgspec.json.encode(ledger.task):
        return best_labels(ledger, None, read_verdicts(store), report.noise)
    return None
