"""The scorer's side of the cascade: which predictions wait for the language model."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from labelsieve.assurance.calibration import Calibration
from labelsieve.core.batch import Batch, Bools, Floats
from labelsieve.core.messages import MODEL, Event, Prediction, Sampling

WINDOW = (200, 200_000)
"""The bounds on how many recent events an event's margin is ranked among."""
DEFERRED_IN_WINDOW = 20
_SURE = 2.0
"""Added to the margin of a sure prediction, so that it ranks after all the others."""
_TIE_BREAK = 1e-9


class DeferralPlan(Struct, frozen=True):
    """What the trainer tells the scorers about which events to defer."""

    share: float = 0.0
    """The largest share of events that the labeller's limits leave room for."""
    allowance: float | None = None
    """The share of events that may disagree with the labeller. If it is None, all of `share` is deferred."""
    random_share: float = 0.0
    calibration: Calibration = Calibration()
    """The chance that the model agrees with the labeller, as a function of (1 + margin) / 2."""
    away: bool = False
    """No answer can come in time, so nothing is deferred."""


class Deferral(Struct, frozen=True):
    """An event whose prediction is held back until the language model has answered."""

    event: Event
    margin: float
    """The gap between the probabilities of its two likeliest classes, as a share of their sum."""
    wait: float
    """How many more seconds the prediction may wait."""
    label: str | None = None
    """The model's own label, or None if there is no model."""
    confidence: float = 0.0
    """The probability of the model's likeliest class, before calibration."""
    weight: float = 1.0
    """How many events it stands for. This is above 1 if it is deferred only because it was drawn."""
    sampling: Sampling | None = None
    """Set if it was drawn at random, whether or not it would have been deferred anyway."""


class Decision(Struct, frozen=True, array_like=True):
    """The final label of a deferred event. If it has none, the model's own prediction stands."""

    label: str | None = None
    confidence: float = 0.0
    source: str = MODEL
    answered: bool = False
    """Whether the language model answered, even if it named no class."""

    def applied_to(self, own: Prediction) -> Prediction:
        if self.label is None:
            return structs.replace(own, missed_call=not self.answered)
        if own.sure and self.label == own.label:
            return own  # A random call has only confirmed it.
        changed = {"label": self.label, "confidence": self.confidence, "source": self.source}
        return structs.replace(own, sure=False, probabilities=None, reasons=None, **changed)


class CallCounts(Struct):
    """Counts of the events that a scorer has passed through the cascade."""

    events: float = 0.0
    deferred: float = 0.0
    missed: float = 0.0
    """The events that wanted a call and got no answer in time."""
    missed_disagreements: float = 0.0
    """How many of those are expected to have another label than the language model would have given."""


class Deferrer:
    """Defers the least sure events: as few as keep the agreement, and no more than the limits allow."""

    def __init__(self, wait: float, rng: np.random.Generator) -> None:
        self.plan = DeferralPlan()
        self.counts = CallCounts()
        self._wait, self._rng = wait, rng
        self._recent: Floats = np.empty(0)
        """The ranks of the latest events: their margins, with `_SURE` added for the sure ones."""
        self._share = 1.0

    def events_for(self, calls: int) -> float:
        """About how many of the next events it takes to defer this many."""
        return calls / max(0.0 if self.plan.away else self._share, _TIE_BREAK)

    def choose(
        self,
        events: Batch,
        probabilities: Floats | None,
        labels: Sequence[str | None],
        sure: Sequence[bool],
    ) -> tuple[dict[int, Deferral], list[int]]:
        """The events of a batch to defer by row, the least sure first, and the rows that miss their call."""
        plan, is_sure = self.plan, np.array(sure, dtype=bool)
        margins, confidences = _TIE_BREAK * self._rng.random(len(events)), np.zeros(len(events))
        if probabilities is not None and probabilities.shape[1] > 1:
            second, confidences = np.partition(probabilities, -2, axis=1)[:, -2:].T
            margins += (confidences - second) / (confidences + second)
        ranks = margins + _SURE * is_sure
        size = int(np.clip(DEFERRED_IN_WINDOW / max(self._share, _TIE_BREAK), *WINDOW))
        self._recent = np.concatenate([self._recent[-size:], ranks])
        drawn = np.zeros(len(events), dtype=bool)
        if plan.allowance is None:
            share = plan.share
            wanted = called = self._lowest(ranks, share) & ~is_sure
        else:
            needed = self._share_needed(plan.allowance) if probabilities is not None else 1.0
            # Of the random calls, those about events that are deferred anyway cost nothing.
            share = min(needed, (plan.share - plan.random_share) / (1 - plan.random_share))
            drawn = self._rng.random(len(events)) < plan.random_share
            wanted, called = self._lowest(ranks, needed), self._lowest(ranks, share)
            share += plan.random_share * (1 - share)
        self._share, rows = share, np.flatnonzero((called | drawn) & (not plan.away))
        deferred = {
            row: Deferral(
                Event(events.ids[row], events.records[row]),
                min(1.0, float(margins[row])),
                self._wait,
                labels[row],
                min(1.0, float(confidences[row])),
                1.0 if wanted[row] else 1 / plan.random_share,
                Sampling(min(1.0, float(confidences[row])), sure[row], 1.0) if drawn[row] else None,
            )
            for row in rows[np.argsort(ranks[rows])].tolist()
        }
        missed = np.setdiff1d(np.flatnonzero(wanted), rows)
        self.counts.events += len(events)
        self.counts.deferred += len(rows)
        self.count_missed(margins[missed])
        return deferred, missed.tolist()

    def count_missed(self, margins: Floats) -> None:
        self.counts.missed += len(margins)
        self.counts.missed_disagreements += float(self._chances_to_disagree(margins).sum())

    def take_counts(self) -> CallCounts:
        counts, self.counts = self.counts, CallCounts()
        return counts

    def _share_needed(self, allowance: float) -> float:
        """The least share of the recent events to defer, if the others may disagree this often in all."""
        surest_first = np.sort(self._recent)[::-1]
        expected = np.cumsum(self._chances_to_disagree(surest_first % _SURE))
        allowed = allowance * len(expected) / (1 - self.plan.random_share)
        return 1 - int(np.searchsorted(expected, allowed)) / len(expected)

    def _chances_to_disagree(self, margins: Floats) -> Floats:
        return 1 - self.plan.calibration.confidences((1 + margins.clip(max=1)) / 2, classes=None)

    def _lowest(self, ranks: Floats, share: float) -> Bools:
        """Mark the ranks that are among the lowest `share` of the recent ones."""
        return ranks <= (np.quantile(self._recent, share) if share > 0 else -np.inf)
