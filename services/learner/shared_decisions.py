"""The trainer's side of deferring on Kafka: it reads the scorers' requests, and stores its decisions."""

from contextlib import suppress

import msgspec
from msgspec import structs

from labelsieve.asking.cascade import Cascade
from labelsieve.serving.deferral import Decision, Deferral, DeferralPlan
from labelsieve.stores.redis import DEFERRALS, RedisStore

from .held_predictions import DECISIONS, PLAN, REPEAT_EVERY_SECONDS


class SharedDecisions:
    """Gives the scorers' deferred events to the trainer's cascade, and stores its decisions for them."""

    def __init__(self, store: RedisStore, cascade: Cascade) -> None:
        self._store, self._cascade = store, cascade
        self._recent: dict[str, tuple[float, Decision]] = {}
        self._plan: DeferralPlan | None = None

    def take_requests(self) -> None:
        for packed in self._store.collect(DEFERRALS):
            with suppress(ValueError):
                self._cascade.add(msgspec.json.decode(packed, type=list[Deferral]), self._store.now())

    def publish(self, events_seen: int) -> None:
        now, values = self._store.now(), {}
        if decided := self._cascade.take_decisions():
            self._recent = {key: kept for key, kept in self._recent.items() if kept[0] > now}
            self._recent |= {key: (now + REPEAT_EVERY_SECONDS, found) for key, found in decided.items()}
            values[DECISIONS] = msgspec.json.encode({key: found for key, (_, found) in self._recent.items()})
        plan = self._cascade.plan(now, events_seen)
        # A rate's share moves with the clock, so it is rounded, or an idle task would keep writing it.
        if (
            plan := structs.replace(
                plan, share=_rounded(plan.share), random_share=_rounded(plan.random_share)
            )
        ) != self._plan:
            values[PLAN] = msgspec.json.encode(plan)
        if values:
            self._store.put(values)
        self._plan = plan


def _rounded(share: float) -> float:
    return float(f"{share:.2g}")
