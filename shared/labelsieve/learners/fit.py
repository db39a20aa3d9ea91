"""Fitting the committee and the noise model in turn.

The committee's out-of-sample predictions show which answers are wrong, and the noise model's estimates become
the weights with which the committee is trained again.
"""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from labelsieve.core.batch import Arrays, Batch, Bools, Floats, Ints
from labelsieve.core.classes import Classes
from labelsieve.features import TFIDF
from labelsieve.features.imputation import HotDeckImputer
from labelsieve.features.space import FeatureSpace
from labelsieve.learners import drift, reliability
from labelsieve.learners.classifiers.base import Geometry, TrainingSet, nested, under
from labelsieve.learners.committee import STEPS, Committee
from labelsieve.learners.copies import Copies
from labelsieve.learners.memory import LabelledEvents
from labelsieve.learners.model import CommitteeModel
from labelsieve.learners.noise import Judgement, NoiseModel
from labelsieve.learners.novelty import NoveltyDetector
from labelsieve.learners.options import Options
from labelsieve.learners.student import Student
from labelsieve.learners.timeline import Timeline
from labelsieve.learners.tuning.tuned_committee import TunedCommittee
from labelsieve.learners.tuning.tuner import TunedEncoder, TuningResult

ROUNDS, MANY_ROWS = 2, 5000
"""How often a refit alternates between judging the answers and training. Above `MANY_ROWS`, once."""
FIRST_EM_STEPS = 3
"""The steps of expectation-maximisation (EM) for a noise model that starts from its prior."""
ROWS_PER_JUDGING = 60
"""All answers are judged again once one row in this many has changed. A new one is judged at once."""
ALARM_WINDOW = 2000
"""How many of the latest answers the drift alarm looks at."""
RARE, MAX_RARE_COST = 0.1, 3.0
"""A class is rare if it is predicted for less than `RARE` times an equal share of the events.

Missing it then costs more, in proportion to its rarity and up to `MAX_RARE_COST`.
"""
RARITY_SAMPLE = 1000
BACKGROUND_ROWS = 300
"""A refit of at most this many rows is quick enough to run in the caller's thread."""
_JUDGED = ("labels", "confidence", "outliers")
"""The columns of the training set that follow from judging the answers."""


class Fit:
    """The committee, the noise model and the judgement of every answer, for one set of labelled events.

    `run` fits everything. It is slow, and may work in another thread while the `previous` fit stays in use.
    `update` then adds a few answers quickly.
    """

    judgement: Judgement
    useless: Bools
    """For each labeller, whether they seem to answer at random."""
    model: CommitteeModel

    def __init__(
        self,
        rows: LabelledEvents,
        unlabelled: Batch,
        committee: Committee,
        options: Options,
        rng: np.random.Generator,
        previous: "Fit | None",
        tuned: TunedEncoder | None = None,
    ) -> None:
        self.rows, self.committee, self._options, self._rng = rows, committee, options, rng
        self.noise: NoiseModel = copy(previous.noise) if previous else NoiseModel(len(rows.classes))
        self.timeline: Timeline = previous.proposed_timeline if previous else Timeline()
        self.proposed_timeline: Timeline = self.timeline
        """The drift that the latest search found. The next fit will use it."""
        labels, confidence = rows.answers.label_shares.argmax(axis=1), rows.answers.labelled.astype(float)
        outliers = np.zeros(len(rows), dtype=bool)
        self._is_first = previous is None
        # The previous judgement is a good start, except after a sudden change, which it took for noise.
        if previous and previous.timeline.breaks == self.timeline.breaks:
            labels, confidence, outliers = (
                previous.data.labels,
                previous.data.confidence,
                previous.data.outliers,
            )
        self.data: TrainingSet = TrainingSet(
            rows.events, labels, len(rows.classes), confidence, self._noise(), outliers, rows.positions,
            self.timeline, unlabelled, rng, np.arange(len(rows)), rows.audited,
        )  # fmt: skip
        self.unforeseen: Ints = previous.unforeseen if previous else np.empty(0, dtype=np.intp)
        """The rows whose answers the model was sure of, until a trusted label overturned them."""
        self._novelty = NoveltyDetector()
        self._costs: Floats | None = None
        self._student: Student | None = None
        self._unjudged = 0
        self.tuned = tuned
        self.tuning: TuningResult | None = None
        self._served: TunedCommittee | None = None
        """The committee with the tuned encoder, if that is better. It predicts, and judges no answer."""

    def run(self) -> "Fit":
        """Fit every classifier, judge every answer, and build the model."""
        every = np.arange(len(self.rows))
        self._copies = Copies.find(self.rows.events, self.data.typical())
        self.data = replace(self.data, groups=self._copies.groups)
        voted = len(self.rows.answers.rows) > 0
        rounds = ROUNDS if voted and len(self.rows) <= MANY_ROWS else 1
        # In a first fit the quick classifiers find the wrong answers, so the slow ones are fitted once.
        has_times = bool(np.ptp(self.rows.positions))
        for _ in range(rounds if self._is_first and (voted or has_times) else 0):
            self.committee.fit(self.data, only_quick=True)
            self._alternate(1, drop=False)
            if has_times:
                self.review_timeline()
            if self.proposed_timeline == self.timeline:
                break
            self.timeline, labelled = self.proposed_timeline, self.rows.answers.labelled.astype(float)
            self.data = replace(self.data, timeline=self.timeline, confidence=labelled, outliers=every < 0)
        self.committee.fit(self.data)
        self._alternate(rounds, drop=True)
        self.committee.update(self.data, every)
        self.committee.find_tie_breakers(self.data)
        order = np.argsort(self.data.labels, kind="stable")
        self._imputer = HotDeckImputer.fit(self.rows.events, order[self.data.confidence[order] > 0])
        names, unseen = self._options.encoders, every >= 0
        if self.tuned and (served := self._compare_tuned(self.tuned)):
            self._served, names, unseen = served, served.options.encoders, served.unseen(self.data)
        self._build_model()
        self._novelty = NoveltyDetector.fit(
            self.data, self.as_served(every), self.model.probabilities, names, unseen
        )
        self._costs = self._miss_costs()
        self._build_model()
        reads_meaning = self._options.encoder != TFIDF
        # A task that names its classifiers gets no other model, unless that spares a sentence model.
        if (reads_meaning or not self._options.classifiers) and len(self.rows) > BACKGROUND_ROWS:
            self._student = Student.fit(self.data, self.model, reads_meaning=reads_meaning)
            self._build_model()
        return self

    def checkpoint(self) -> tuple[dict[str, Any], Arrays]:
        """All that `run` and `update` have worked out, for `resume`. A tuned committee is not included."""
        (model, model_arrays), (committee, members) = self.model.dump(), self.committee.checkpoint()
        columns = {name: getattr(self.data, name) for name in (*_JUDGED, "groups")}
        arrays = {**nested("model", model_arrays), **nested("members", members), **nested("data", columns)}
        arrays |= {**nested("noise", self.noise.checkpoint()), "unforeseen": self.unforeseen}
        timelines = self.timeline, self.proposed_timeline
        return {"model": model, "committee": committee, "timelines": timelines}, arrays

    def resume(self, settings: dict[str, Any], arrays: Arrays) -> "Fit":
        """In place of `run`, take up the `checkpoint` of a fit on the same rows."""
        model = CommitteeModel.load(settings["model"], under("model", arrays))
        self._imputer, self._costs, self._novelty = model.imputer, model.costs, model.novelty
        self._student, self.unforeseen = model.student, arrays["unforeseen"]
        self.timeline, self.proposed_timeline = msgspec.convert(settings["timelines"], list[Timeline])
        self.noise.resume(under("noise", arrays))
        columns: dict[str, Any] = dict(under("data", arrays))
        self.data = replace(self.data, timeline=self.timeline, noise=self._noise(), **columns)
        self._copies = Copies.find(self.rows.events, self.data.typical(), self.data.groups)
        self.committee.resume(self.data, model, settings["committee"], under("members", arrays))
        self._judge_all()
        self._build_model()
        return self

    def update(self, rows: LabelledEvents, changed: Ints) -> None:
        """Learn the changed rows as they were answered, then judge them and learn the corrected weights."""
        was_checked = np.flatnonzero(self.rows.answers.checked)
        self.rows, answers = rows, rows.answers.take(changed)
        self._copies = self._copies.extended(rows.events)
        self.data = replace(self.data, groups=self._copies.groups, audited=rows.audited)
        known = changed[answers.checked & (changed < len(self.data))]
        overturned = self.judgement.posterior[known, rows.answers.trusted[known]] < 1 - reliability.STRATA[-1]
        self.unforeseen = np.union1d(self.unforeseen, known[overturned])
        self._set_labels(
            changed, answers.label_shares.argmax(axis=1), answers.labelled, np.zeros(len(changed), dtype=bool)
        )
        self.committee.update(self.data, changed)
        self._unjudged += len(changed)
        has_checks = np.any(answers.checked | np.isin(changed, was_checked))
        if has_checks or self._unjudged * ROWS_PER_JUDGING >= len(rows):
            self._judge_all()
        else:
            part = self.noise.judge(
                answers, self.committee.held_out(self.data, changed), self.noise.likelihoods(answers)
            )
            self.judgement = self.judgement.revised(changed, part)
            if not self._options.trust:
                self._set_labels(changed, part.labels, part.confidence, part.outliers)
        self.committee.update(self.data, changed)
        if self._served:
            self._served.update(self.data, changed)
        if self._novelty.contents and len(trusted := changed[answers.trusted >= 0]):
            # An expert who has placed some unfamiliar events expects their like to be familiar at once.
            placed = trusted[self.model.assess(rows.events.pick(trusted)).unfamiliar]
            self._novelty = self._novelty.extended(rows.events.pick(placed), rows.answers.trusted[placed])
        self._build_model()
        # An audit must not correct the student, as its mistakes there stand for those on the whole stream.
        if self._student and len(corrections := np.setdiff1d(changed, rows.audited)):
            events = rows.events.pick(corrections)
            self._student = self._student.corrected_by(events, self.model.logits(events).argmax(axis=1))
            self._build_model()

    def as_served(self, rows: Ints) -> Floats:
        """These rows' probabilities from a model like the one that is served, but that never saw them."""
        probabilities = self.committee.as_served(rows)
        if self._served:
            unseen = self._served.unseen(self.data)[rows]
            probabilities[unseen] = self._served.committee.as_served(rows[unseen])
        return probabilities

    @property
    def geometry(self) -> Geometry:
        return self.committee.geometry() or self._plain_geometry

    def alarm(self) -> drift.DriftAlarm:
        return drift.alarm(self.judgement.drift_log_odds[-ALARM_WINDOW:], self.rows.positions[-ALARM_WINDOW:])

    def review_timeline(self) -> None:
        """Search for drift, and keep the result for the next fit."""
        start = self.proposed_timeline
        self.proposed_timeline = drift.best_timeline(
            self.rows, self.data.groups, self.geometry.space, start, self.alarm(), self._rng
        )

    @cached_property
    def _plain_geometry(self) -> Geometry:
        return Geometry(FeatureSpace.fit(self.data.typical(), self._options.encoders))

    def _compare_tuned(self, tuned: TunedEncoder) -> TunedCommittee | None:
        """Fit the committee with a tuned encoder, and return it if it is better than the frozen one."""
        evidence = self.noise.evidence(self.rows.answers, self.noise.likelihoods(self.rows.answers))
        served = TunedCommittee(tuned, self.committee, self.data, evidence, self._options)
        self.tuning = served.result
        return served if served.result.is_better else None

    def _alternate(self, rounds: int, *, drop: bool) -> None:
        """Alternate between training the committee and judging the answers.

        With `drop`, the last round also drops the classifiers that add nothing.
        """
        answers = self.rows.answers
        for turn in range(rounds):
            if turn:
                self.committee.update(self.data, np.arange(len(self.rows)))
            evidence = self.noise.evidence(answers, self.noise.likelihoods(answers))
            self.committee.weigh(self.data, evidence, STEPS, drop=drop and turn == rounds - 1)
            for _ in range(FIRST_EM_STEPS if self._is_first and len(answers.rows) else 1):
                self._judge_all()

    def _judge_all(self) -> None:
        """Judge every answer, and take one step of EM for the noise model and the committee's weights."""
        answers, self._unjudged = self.rows.answers, 0
        expected, likelihoods = (
            self.committee.held_out(self.data, slice(None)),
            self.noise.likelihoods(answers),
        )
        self.judgement = judgement = self.noise.judge(answers, expected, likelihoods)
        self.noise.fit(answers, judgement)
        self.committee.weigh(self.data, self.noise.evidence(answers, likelihoods))
        self.useless = reliability.useless(answers, judgement, len(self.rows.labellers))
        if not self._options.trust:
            self._set_labels(slice(None), judgement.labels, judgement.confidence, judgement.outliers)

    def _set_labels(self, rows: Ints | slice, *values: np.ndarray) -> None:
        """Replace the labels, the confidences and the outlier marks of these rows of the training set."""
        columns: dict[str, Any] = {}
        for name, new in zip(_JUDGED, values, strict=True):
            old = getattr(self.data, name)
            columns[name] = np.concatenate([old, np.zeros(len(self.rows) - len(old), old.dtype)])
            columns[name][rows] = new
        self.data = replace(
            self.data, events=self.rows.events, positions=self.rows.positions, noise=self._noise(), **columns
        )

    def _noise(self) -> Floats:
        return np.where(self.rows.answers.trusted < 0, 1 - self.noise.pooled, 0.0)

    def _build_model(self) -> None:
        committee = self._served.committee if self._served else self.committee
        predictors = {name: member.predictor for name, member in committee.members.items()}
        met = np.bincount(self.data.labels[self.rows.answers.labelled], minlength=len(self.rows.classes))
        self.model = CommitteeModel(
            self.rows.classes,
            predictors,
            committee.weights,
            self._imputer,
            self._costs,
            self._novelty,
            float(np.count_nonzero(met == 0) / (met.sum() + len(met))),
            self._student,
            self.tuned if self._served else None,
            committee.tie_breakers,
        )

    def _miss_costs(self) -> Floats | None:
        """The cost of missing each class: as the task sets it, or else higher for the rare classes."""
        classes, sample = self.rows.classes, self.data.unlabelled
        if self._options.miss_costs:
            costs = {Classes(classes).find(name): cost for name, cost in self._options.miss_costs.items()}
            return np.array([costs.get(name, 1.0) for name in classes], dtype=np.float32)
        # A smaller sample could not show that a class is rare.
        if len(sample) * RARE < len(classes):
            return None
        sample = sample.pick(range(len(sample))[-RARITY_SAMPLE:])
        counts = np.bincount(self.model.logits(sample).argmax(axis=1), minlength=len(classes))
        rarity = (RARE * len(sample) / len(classes) + 1) / (counts + 1)
        rarity[np.bincount(self.data.labels, self.data.confidence, len(classes)) < 1] = 1
        return rarity.clip(1, MAX_RARE_COST).astype(np.float32) if rarity.max() > 1 else None
