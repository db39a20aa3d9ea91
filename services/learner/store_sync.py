"""A scorer's exchange with Redis: it sends counts and shortlists, and fetches new models."""

import asyncio
import logging
import time
from collections import Counter
from dataclasses import replace

from msgspec import structs

from labelsieve.assurance.traffic import LONGEST_GAP, TrafficClock
from labelsieve.core.errors import ModelError, UnavailableError
from labelsieve.kafka.event_reader import Gap
from labelsieve.kafka.events import Decoded
from labelsieve.kafka.host import Host
from labelsieve.kafka.reader import Records
from labelsieve.ledger.erasure import HAS_ERASED, erased_among
from labelsieve.ledger.store import Span
from labelsieve.runtime.retries import retry_async, tolerating_outage
from labelsieve.serving.parts import Parts
from labelsieve.serving.scorer import Scorer
from labelsieve.serving.shortlist import Shortlist
from labelsieve.serving.storage import load_model
from labelsieve.stores.redis import SHORTLISTS, RedisStore
from labelsieve.task.settings import seconds

from .inbox import UNREADABLE_MODEL, pack_shortlist

MAX_RUNS = 100

log = logging.getLogger(__name__)


class StoreSync:
    """Queues a scorer's counts and one shortlist until Redis takes them, so scoring never waits for it."""

    def __init__(self, host: Host, store: RedisStore, scorer: Scorer) -> None:
        self._health = host.health
        self._store = store
        self._scorer = scorer
        self._topic = host.topics.events
        self._spans: dict[str, list[Span]] = {}
        self._gaps: list[Gap] = []
        self._old_names: dict[str, str] = {}
        self._shortlist: Shortlist | None = None
        self._last_version_tried = 0
        self._unreadable = False
        self._parts = Parts()
        self._lapse_seconds = seconds(host.task.routing.lapse)
        self._checked_at, self._unchecked = 0.0, TrafficClock()

    @property
    def wants_shortlist(self) -> bool:
        return self._shortlist is None

    def shortlist(self, shortlist: Shortlist) -> None:
        has_news = len(shortlist.candidates) or (shortlist.calls and shortlist.calls.missed)
        self._shortlist = shortlist if has_news else None

    def count(self, topic_id: str, records: Records, decoded: Decoded) -> None:
        self._lapse()
        for partition, batch in records.items():
            source, counts = self._source(topic_id, partition.partition), decoded.counts[partition.partition]
            self._add(Span(source, batch[0].offset, batch[-1].offset + 1, counts))

    def note_gap(self, gap: Gap) -> None:
        self._gaps.append(gap)

    async def wait_for_model(self, *, expected: bool) -> None:
        """Wait for a stored model, so that a backlog does not get null labels.

        `expected` says that the task has examples, so a model will come even if there is none yet.
        """

        async def check() -> None:
            if not await asyncio.to_thread(self._ready, expected):
                raise UnavailableError("the trainer's model")

        await retry_async(check, self._health, "scorer")

    async def exchange(self) -> None:
        gaps = list(self._gaps)
        spans = [span for runs in self._spans.values() for span in runs]
        shortlist, self._shortlist, self._spans = self._shortlist, None, {}
        with tolerating_outage(self._health, "shortlists"):
            await asyncio.to_thread(self._round_trip, gaps, spans, shortlist)
            del self._gaps[: len(gaps)]
            return
        # Counting a span twice adds nothing, so those that did arrive may go again.
        later, self._spans = [span for runs in self._spans.values() for span in runs], {}
        for span in spans + later:
            self._add(span)

    def _add(self, span: Span) -> None:
        runs = self._spans.setdefault(span.source, [])
        # Transaction markers and compaction leave gaps, which must not make a span for each batch.
        if runs and (runs[-1].stop == span.start or (runs[-1].stop < span.start and len(runs) > MAX_RUNS)):
            last = runs.pop()
            span = Span(span.source, last.start, span.stop, Counter(last.counts) + Counter(span.counts))
        runs.append(span)

    def _ready(self, expected: bool) -> bool:
        self._store.format()
        self._fetch_model()
        # A task with examples will have a model, unless they were erased.
        if (expected and not self._store.get(HAS_ERASED)) or self._unreadable or self._scorer.release:
            return self._scorer.release is not None
        # If the ledger has entries and there is no report yet, the trainer is about to publish a model.
        return self._store.get("report") is not None or not self._store.length()

    def _source(self, topic_id: str, partition: int) -> str:
        return f"{self._topic}:{topic_id}:{partition}"

    def _stored_name(self, source: str) -> str:
        """The name to count a partition under. A count from format 1 keeps its name, with no topic id."""
        if source not in self._old_names:
            topic, topic_id, partition = source.split(":")
            old = f"{topic}:{partition}"
            goes_on = self._store.reached(old) is not None
            goes_on = (
                goes_on and self._store.claim(f"topic_id:{topic}", topic_id.encode()) == topic_id.encode()
            )
            self._old_names[source] = old if goes_on else source
        return self._old_names[source]

    def _count_missed(self, gap: Gap) -> None:
        source = self._stored_name(self._source(gap.topic_id, gap.partition))
        reached = self._store.reached(source)
        # Records that expired before the task first started do not count as missed.
        start = max((at for at in (gap.start, reached) if at is not None), default=gap.stop)
        if (missed := gap.stop - start) > 0:
            log.error(
                "%d records left partition %d of %s before they were read", missed, gap.partition, self._topic
            )
        self._store.count(Span(source, min(start, gap.stop), gap.stop, {"missed": max(0, missed)}))

    def _round_trip(self, gaps: list[Gap], spans: list[Span], shortlist: Shortlist | None) -> None:
        self._fetch_model()
        # In the order of their offsets, since the store ignores what lies behind its count.
        due: list[Gap | Span] = [*gaps, *spans]
        for item in sorted(due, key=lambda item: item.stop):
            if isinstance(item, Gap):
                self._count_missed(item)
            else:
                self._store.count(replace(item, source=self._stored_name(item.source)))
        if shortlist:
            # A replay must not put an erased event in Redis's files again.
            if self._store.get(HAS_ERASED) and (erased := erased_among(self._store, shortlist.events())):
                shortlist = shortlist.without(lambda event: event.key in erased)
            self._store.post(SHORTLISTS, pack_shortlist(shortlist))

    def _lapse(self) -> None:
        """Suspend `sure` if checks have stopped. The trainer does so too, but it or Redis may be away."""
        if (release := self._scorer.release) is None:
            return
        if release.policy.checked_at != self._checked_at:
            self._checked_at, self._unchecked = release.policy.checked_at, TrafficClock()
        self._unchecked.tick(time.monotonic())
        # The policy's time is only to the hour, so the trainer always notices first.
        if self._unchecked.seconds > self._lapse_seconds + LONGEST_GAP and not release.policy.suspended:
            self._scorer.release = replace(release, policy=structs.replace(release.policy, suspended=True))

    def _fetch_model(self) -> None:
        version = self._store.number("model_version")
        if version > self._last_version_tried:
            try:
                self._scorer.release, self._unreadable = load_model(self._store, self._parts), False
            except ModelError:
                log.warning("model %d cannot be read; asking the trainer for a new one", version)
                self._store.post(UNREADABLE_MODEL, b"")
                self._unreadable = True
            self._last_version_tried = version
