"""Scoring batches, and setting aside the few events that the trainer should see."""

from collections.abc import Sequence

import numpy as np

from labelsieve.assurance.draws import MAX_DRAWS, Draw, Draws
from labelsieve.assurance.policy import BIN_FLOORS, OTHER_CLASSES, bins_of
from labelsieve.core.batch import Batch, Floats, Ints, join
from labelsieve.core.messages import Event, Sampling
from labelsieve.learners import learner_type
from labelsieve.serving.deferral import Deferrer
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.release import Release
from labelsieve.serving.scores import RawScores, Scores
from labelsieve.serving.shortlist import Shortlist
from labelsieve.task import Task
from labelsieve.task.settings import seconds

UNSURE_PER_SHORTLIST = 32
RANDOM_PER_SHORTLIST = 8
"""How many candidates are chosen at random, so that a model that is confidently wrong gets corrected."""
UNFAMILIAR_PER_SHORTLIST = 64
MIN_SAMPLE_SHARE = 0.001
MAX_SAMPLE_WITHOUT_TEXT = 1000
"""The sample's size for events with no text. It is enough to scale columns by, and only words need more."""


class _Best:
    """Keeps the `size` events with the highest values among all that are added."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._parts: list[Batch] = []
        self._values: Floats = np.empty(0)

    def add(self, events: Batch, values: Floats) -> None:
        rows = _highest(values, self._size)
        self._parts.append(events.take(rows))
        self._values = np.concatenate([self._values, values[rows]])
        if len(self._values) > 8 * self._size:
            self._trim()

    def events(self) -> Batch:
        self._trim()
        return self._parts[0]

    def _trim(self) -> None:
        rows = _highest(self._values, self._size)
        self._parts, self._values = [join(self._parts).take(rows)], self._values[rows]


def _highest(values: Floats, count: int) -> Ints:
    """The rows of the highest values, in the stream's order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.sort(np.argpartition(values, -count)[-count:])


class Scorer:
    """Predicts batches with the release that it was last given, and collects a shortlist for the trainer."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        learner = learner_type(task.learner_name)
        self.release: Release | None = None
        self.deferrer = Deferrer(seconds(task.routing.wait), rng) if task.routing.defer else None
        self._rng = rng
        self._sample_size = learner.sample_size
        self._audits = task.audit.share > 0
        self._seen = 0
        self._pool_room = learner.pool_size
        self._random = 0
        self._start_shortlist()

    def score(self, events: Batch, open_rows: Sequence[int] | None = None) -> Scores:
        """Predict every event. Given `open_rows`, no other is shortlisted or deferred."""
        release, raw, scores = self.release, None, Scores.without_model(len(events))
        if release and len(events):
            scores, raw = Predictor(release).assess(events)
        rows = range(len(events)) if open_rows is None else open_rows
        if not rows:
            return scores.deferring({}, ()) if self.deferrer else scores
        if len(rows) < len(events):
            events, raw = events.pick(rows), raw and raw.pick(rows)
        tags = self._rng.random(len(events))
        self._add_sample(events)
        if release and raw:
            self._set_aside(events, raw, release, tags)
        else:
            self._candidates.add(events, tags)
        if self.deferrer is None:
            return scores
        labels, sure = [scores.labels[row] for row in rows], [scores.sure[row] for row in rows]
        deferred, missed = self.deferrer.choose(
            events, raw.assessment.probabilities if raw else None, labels, sure
        )
        return scores.deferring(
            {rows[at]: each for at, each in deferred.items()}, (rows[at] for at in missed)
        )

    def _set_aside(self, events: Batch, raw: RawScores, release: Release, tags: Floats) -> None:
        """Keep the least sure events, those with the highest random `tags`, the drawn and the unfamiliar."""
        found = raw.assessment
        worth = np.array(found.worth, dtype=float)
        worth[_highest(tags, RANDOM_PER_SHORTLIST - self._random)[: RANDOM_PER_SHORTLIST - self._random]] = (
            np.inf
        )
        self._random = min(RANDOM_PER_SHORTLIST, self._random + len(events))
        self._candidates.add(events, worth)
        self._draws.add(self._draw(events, raw, release))
        strange = np.flatnonzero(found.unfamiliar)[: UNFAMILIAR_PER_SHORTLIST - len(self._unfamiliar)]
        self._unfamiliar += [Event(events.ids[row], events.records[row]) for row in strange.tolist()]

    def shortlist(self) -> Shortlist:
        """Return the events that were collected for the trainer, and start a new shortlist."""
        found = self._candidates.events(), join(self._sample), self._draws, self._unfamiliar
        shortlist = Shortlist(*found, calls=self.deferrer.take_counts() if self.deferrer else None)
        self._pool_room -= len(shortlist.candidates)
        self._start_shortlist()
        return shortlist

    def _start_shortlist(self) -> None:
        # The first shortlists fill the trainer's pool, as a topic's whole backlog may pass in a moment.
        self._candidates = _Best(max(UNSURE_PER_SHORTLIST + RANDOM_PER_SHORTLIST, self._pool_room))
        self._random = 0
        self._sample: list[Batch] = []
        self._sample_room = self._sample_size
        self._draws = Draws()
        self._unfamiliar: list[Event] = []

    def _add_sample(self, events: Batch) -> None:
        self._seen += len(events)
        size = (
            self._sample_size
            if events.texts and not events.images
            else min(self._sample_size, MAX_SAMPLE_WITHOUT_TEXT)
        )
        share = max(MIN_SAMPLE_SHARE, size / self._seen)
        rows = np.flatnonzero(self._rng.random(len(events)) < share)[: min(size, self._sample_room)]
        if len(rows):
            self._sample.append(events.take(rows))
            self._sample_room -= len(rows)

    def _draw(self, events: Batch, raw: RawScores, release: Release) -> Draws:
        """Count the batch's confidences, and draw its candidates for audits and drift checks."""
        policy, classes, bins = release.policy, release.model.classes, bins_of(raw.confidences)
        groups = np.array([name if name in policy.class_thresholds else OTHER_CLASSES for name in classes])
        histograms = {
            group: np.bincount(
                bins[raw.eligible & (groups == group)[raw.columns]], minlength=len(BIN_FLOORS)
            ).tolist()
            for group in (OTHER_CLASSES, *policy.class_thresholds)
        }
        unfamiliar = int(raw.assessment.unfamiliar.sum())
        if not self._audits:
            return Draws([], len(events), len(events), histograms, unfamiliar)
        weights = np.where(raw.eligible, policy.weights(bins, raw.columns, classes), 1.0)
        # With exponential tags, an event has the lowest with a chance in proportion to its weight.
        tags = -np.log1p(-self._rng.random(len(events))) / weights
        drawn = [
            Draw(
                float(tags[row]),
                Event(events.ids[row], events.records[row]),
                classes[raw.columns[row]],
                Sampling(
                    min(1.0, float(raw.confidences[row])), bool(raw.certified[row]), float(weights[row])
                ),
            )
            for row in _highest(-tags, MAX_DRAWS).tolist()
            if tags[row] < self._draws.highest_tag
        ]
        return Draws(drawn, len(events), float(weights.sum()), histograms, unfamiliar)
