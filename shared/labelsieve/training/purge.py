"""Erasing events from the store, on request or because they are older than `input.erase_after`."""

import logging
import uuid
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from labelsieve.core.entries import Amendment, Change, Example
from labelsieve.core.messages import Answer, Event
from labelsieve.ledger.erasure import HAS_ERASED, OLD_NAMES, ONLY_PRESENT_NAMES, Matcher, blank_out
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.ledger.migrations import COPIES
from labelsieve.ledger.store import Store
from labelsieve.task.settings import seconds
from labelsieve.training.groups import UnfamiliarEvents
from labelsieve.training.kept_models import kept_models
from labelsieve.training.labels import VERDICTS, VERDICTS_ENTRY
from labelsieve.training.sample import STORED_AS, KeptSample, unpack_sample

RECEIPTS, FINISHED, NOT_SCRUBBED, CUTOFF = "erasures", "erasure_finished", "not_scrubbed", "erased_before"
RECEIPTS_KEPT = 100
CHECKS_PER_AGE, LONGEST_WAIT = 20, 86400
"""Ages are checked 20 times within the limit, and at least daily, as each erasure costs a whole refit."""

log = logging.getLogger(__name__)


class Remaining(Struct, frozen=True):
    """A place that may still hold copies of erased events, such as a Kafka topic."""

    where: str
    gone_by: float | None
    """When the copies will be gone, or None if nothing will remove them."""
    note: str = ""
    may_expire: bool = False
    """Whether the place is a topic that keeps records for ever, which `expire_topics` would change."""


class Erasure(Struct, frozen=True):
    events: int = 0
    """How many events matched, in the ledger or anywhere else."""
    in_ledger: int = 0
    labels: int = 0
    open_questions: int = 0
    sampled: int = 0
    models: int = 0
    """How many kept models lost their weights, which may have held the events."""
    copy: bool = False
    """Whether a migration's copy was deleted."""
    path_found: bool = False
    """Whether any event has the field at all."""
    remaining: tuple[Remaining, ...] = ()
    uncertain: int = 0
    """Events that were not erased, because their long number was stored rounded and may be another one."""


def receipts(store: Store) -> dict[str, Erasure]:
    """What each of the latest erasures did, by its amendment's id, for the command that asked for it."""
    return msgspec.json.decode(store.get(RECEIPTS) or b"{}", type=dict[str, Erasure])


def overdue(ledger: Ledger) -> list[str]:
    """The keys of the ledger's events that are past the age limit."""
    if not (age := ledger.task.input.erase_after):
        return []
    store = ledger.store
    # An example of format 1 has no time. It is at least as old as any later entry, and as this search.
    first_search, cutoff = float(store.claim("aging_since", b"%f" % store.now())), store.now() - seconds(age)
    old: list[str] = []
    undated: list[str] = []
    for history in (history for page in all_histories(store) for history in page):
        if not (at := history.entered_at):
            undated.append(history.key)
        elif at < cutoff:
            old += [*undated, history.key]
            undated = []
    return old + undated * (first_search < cutoff)


class Eraser:
    """Erases in two stages, so that a crash loses nothing.

    One ledger write says which events go. `Trainer.purge` then deletes them, and is repeated until it ends.
    """

    def __init__(self, ledger: Ledger, sample: KeptSample, unfamiliar: UnfamiliarEvents) -> None:
        self._ledger, self._store, self._sample, self._unfamiliar = ledger, ledger.store, sample, unfamiliar
        self._age = seconds(age) if (age := ledger.task.input.erase_after) else None
        self._next_check = 0.0

    def erase(self, amendment: Amendment, held: Iterable[Event]) -> None:
        """Record which events match the amendment: in the ledger, in the sample, or among those `held`."""
        assert amendment.erase
        store, ledger, matcher = self._store, self._ledger, Matcher(amendment.erase, self._ledger.schema)
        histories = [h for page in all_histories(store) for h in page if matcher.take_held(h)]
        sampled = {event.key for event in self._sampled() if matcher.take(event)}
        for event in (*held, *(event for event, _ in self._unfamiliar.held())):
            matcher.take(event)
        # An event of the ledger counts once, though it may also have been found elsewhere under another key.
        repeats = {h.event.key for h in histories}.union(*map(ledger.index.other_keys, histories))
        repeats |= {label.event.key for history in histories for label in history.imports}
        keys = (matcher.keys.union(amendment.keys) - repeats - ledger.erased) | {h.key for h in histories}
        receipt = Erasure(path_found=matcher.path_found, uncertain=len(matcher.uncertain))
        if keys:
            receipt = Erasure(
                events=len(keys),
                in_ledger=len(histories),
                labels=sum(isinstance(entry, Answer | Example) for h in histories for entry in h.entries),
                open_questions=sum(len(history.unanswered()) for history in histories),
                sampled=len(sampled),
                models=sum(bool(model.size) for model in kept_models(store)),
                copy=any(store.copied(copy, STORED_AS) is not None for copy in COPIES.values()),
                path_found=True,
                uncertain=receipt.uncertain,
            )
        latest = [*receipts(store).items(), (amendment.id, receipt)][-RECEIPTS_KEPT:]
        store.put({RECEIPTS: msgspec.json.encode(dict(latest))})
        if keys:
            # The ledger's events may be imported again from a file that has lost its column of ids.
            without_ids = (ledger.schema.key_without_id(history.event) for history in histories)
            names = sorted(keys.union(matcher.contents, amendment.contents, without_ids))
            self._record(names, amendment.id, amendment.by, len(keys))

    def erase_overdue(self) -> None:
        """Record which events are past the age limit, if a check is due."""
        if self._age is None or (now := self._store.now()) < self._next_check:
            return
        self._next_check, cutoff = now + min(self._age / CHECKS_PER_AGE, LONGEST_WAIT), now - self._age
        keys = overdue(self._ledger)
        times = [*(event.at for event in self._sample.events()), *(at for _, at in self._unfamiliar.held())]
        if keys or min(times, default=now) < cutoff:
            self._store.put({CUTOFF: b"%f" % cutoff})
            self._record(keys, uuid.uuid4().hex, "input.erase_after", len(keys))
            log.info("erased %d events of the ledger for their age", len(keys))

    def is_finished(self) -> bool:
        """Whether the ledger's latest erasure was carried out. A crash or a failover can leave it undone."""
        return self._ledger.changes.erasure.encode() == (self._store.get(FINISHED) or b"")

    def delete_events(self) -> None:
        """Delete the erased events from the ledger, the sample, the groups and any migration's copy."""
        store, ledger = self._store, self._ledger
        cutoff = float(store.get(CUTOFF) or 0)

        def gone(event: Event, since: float) -> bool:
            return since < cutoff or ledger.is_erased(event)

        # From here on, scorers check that they leave none of these events in the store. They need the task
        # for that, which a Redis that was just emptied lacks.
        kind = OLD_NAMES if ledger.index.erased.has_old_names else ONLY_PRESENT_NAMES
        store.put(
            {HAS_ERASED: kind, "task": msgspec.json.encode(ledger.task), VERDICTS: b"", VERDICTS_ENTRY: b""}
        )
        blank_out(store, ledger.erased)
        self._sample.forget(lambda event: gone(event, event.at))
        self._sample.save()
        self._unfamiliar.forget(gone)
        for copy in COPIES.values():
            store.drop_copy(copy)

    def finish(self) -> None:
        """Have the store rewrite its files, which keep overwritten values, and mark the erasure as done."""
        if problem := self._store.scrub():
            log.warning("Redis's files hold erased events until it next rewrites them: %s", problem)
        self._store.put(
            {FINISHED: self._ledger.changes.erasure.encode(), NOT_SCRUBBED: (problem or "").encode()}
        )

    def _record(self, keys: list[str], name: str, by: str, count: int) -> None:
        # A pin outlasts the erasure, and its model is fitted again without the erased events.
        changes = self._ledger.changes
        change = Change(
            name,
            "erase",
            self._store.now(),
            version=changes.pinned,
            entry=changes.pinned_entry,
            by=by,
            count=count,
        )
        self._ledger.erase(keys, change)

    def _sampled(self) -> Iterator[Event]:
        store = self._store
        yield from self._sample.events()
        for stored in (store.get(STORED_AS), *(store.copied(copy, STORED_AS) for copy in COPIES.values())):
            yield from unpack_sample(stored)
