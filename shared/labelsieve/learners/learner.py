"""The default learner, `sieve`. It collects cases, decides when to refit, and answers the loop's calls."""

import logging
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from labelsieve.core.batch import Arrays, Batch, Ints, join
from labelsieve.core.errors import TaskError
from labelsieve.core.values import keep_latest
from labelsieve.features import TFIDF
from labelsieve.features.pretrained import look_in
from labelsieve.learners import drift
from labelsieve.learners.base import Allowance, Case, Insight, Learner, Model, OutOfSample, Plan, Verdict
from labelsieve.learners.classifiers import classifier_type, registered
from labelsieve.learners.classifiers.base import nested, under
from labelsieve.learners.committee import Committee
from labelsieve.learners.fit import BACKGROUND_ROWS, Fit
from labelsieve.learners.memory import SAMPLE_SIZE, LabelledEvents, LabelMemory, UnlabelledSample
from labelsieve.learners.model import CommitteeModel
from labelsieve.learners.options import Options
from labelsieve.learners.policy import reasons, reviews
from labelsieve.learners.policy.asking import QueryStrategy
from labelsieve.learners.student import LONG_STREAM
from labelsieve.learners.tuning.tuned_committee import READER
from labelsieve.learners.tuning.tuner import Tuner
from labelsieve.learners.verdicts import Verdicts

MAX_WAITING = 500
"""How many open questions are remembered, so that a new question is not a near copy of one."""
REFIT_SHARE, REFIT_AT_MOST = 0.25, 2000
"""A refit is due when this share of the rows has changed, or this many rows.

With a fixed share, all refits together cost about four times as much as the last.
"""
FIRST_FIT_SECONDS = 15
"""How long a new trainer waits for its first fit before it goes on with the stored model."""
FINISH_SHARE = 0.02
"""`finish` refits if more than this share of the rows has changed since the last refit."""
NEW_TEXTS = 100
"""A refit is also due when half of the unlabelled texts are new, and at least this many."""
TEXT_REFIT_SHARE = 0.05
"""On Kafka, such refits take about this share of a core at most."""
DRIFT_SEARCH_INTERVAL, ALARM_SEARCH_INTERVAL = 250, 10
"""How many answers come between two searches for drift: as a rule, and during a drift alarm."""
ANSWERS_TO_RECOVER = 50
"""After a sudden change, the reported drift falls by a factor of e over this many answers."""
SECOND_CHANCE = 0.05
"""The share of questions that stay open to labellers who seem to guess, as they may have improved."""

log = logging.getLogger(__name__)


class SieveLearner(Learner):
    """Learns a committee of classifiers and a model of the labellers' errors.

    `learn` only records changes, and the fitting happens when a result is next needed. So a ledger that is
    read in pages is fitted once.
    """

    options_type = Options
    model_type = CommitteeModel
    sample_size = SAMPLE_SIZE
    pool_size = 2000
    predicts_out_of_sample = True

    def __init__(self, options: Options, rng: np.random.Generator) -> None:
        self._options, self._rng = options, rng
        self._types = {name: classifier_type(name) for name in options.classifiers or registered()}
        for name in filter(None, (options.encoder, options.image_encoder)):
            look_in(name)
        if options.fine_tune and (options.encoder == TFIDF or READER not in self._types):
            raise TaskError(
                "learner.fine_tune: it needs a sentence model to tune, such as "
                f'encoder = "intfloat/e5-small-v2", and the classifier {READER!r}'
            )
        self.tuner = Tuner(options.encoder) if options.fine_tune else None
        self._memory, self._sample = LabelMemory(), UnlabelledSample()
        self._strategy = QueryStrategy(options.encoders, rng)
        self._waiting: dict[str, Case] = {}
        self._arrivals: dict[str, int] = {}
        self._fit: Fit | None = None
        self._offered: Fit | None = None
        """The latest fit whose labels the tuner was shown."""
        self._executor: Executor | None = None
        self._standing: Model | None = None
        self._refit: Future[Fit] | None = None
        self._unfitted: list[Ints] = []
        """The rows that changed since the latest refit began."""
        self._changes = self._since_timeline = self._texts_fitted = 0
        self._next_text_refit = 0.0
        self._verdicts: tuple[Model, Verdicts] | None = None
        self._outdated = False
        """Whether the present fit could not take some changes, and serves only until the next refit."""
        self._checkpoint: tuple[dict[str, Any], Arrays] | None = None
        """What the first fit may resume from."""

    def learn(self, cases: Sequence[Case], classes: tuple[str, ...]) -> None:
        self._memory.classes, dated = classes, []
        for given in cases:
            # The ledger dates a case by its question, but the event may have waited among the candidates.
            asked = self._waiting.pop(given.key, None)
            position = asked.position if asked else self._arrivals.pop(given.key, given.position)
            dated.append(case := given if position == given.position else replace(given, position=position))
            if case.waiting and not case.votes and case.trusted is None:
                self._waiting[case.key] = case
                keep_latest(self._waiting, MAX_WAITING)
        self._memory.put(dated)

    def observe(self, sample: Batch) -> None:
        self._sample.add(sample)

    def refit_in(self, executor: Executor, standing: Model | None = None) -> None:
        self._executor, self._standing = executor, standing

    def checkpoint(self) -> tuple[dict[str, Any], Arrays] | None:
        # A small fit takes only seconds, and a tuned encoder must be compared with the frozen one afresh.
        if (fit := self._fit) is None or len(fit.rows) <= REFIT_AT_MOST or self.tuner:
            return None
        (settings, arrays), (rows, labels) = fit.checkpoint(), self._memory.checkpoint(fit.rows)
        # A refit that is under way would be lost in a restart, so it counts as still due.
        changes = REFIT_AT_MOST if self._refit else self._changes
        return settings | {"rows": rows, "changes": changes}, {**arrays, **nested("rows", labels)}

    def resume(self, settings: dict[str, Any], arrays: Arrays) -> None:
        self._memory.expected = dict.fromkeys(settings["rows"]["keys"])
        self._checkpoint = settings, arrays

    def finish(self) -> None:
        self.fit()
        self._take_refit(wait=True)
        if (fit := self._fit) and (self._outdated or self._changes > FINISH_SHARE * len(fit.rows)):
            self._start_refit()
            self._take_refit(wait=True)
        if self.tuner and (fit := self._fit):
            self.tuner.finish(fit.data, fit.rows.classes)
            if self.tuner.tuned is not fit.tuned:
                self._start_refit()
                self._take_refit(wait=True)

    def model(self) -> Model | None:
        return self._fit.model if self._fit else self._standing

    def is_behind(self) -> bool:
        return self._outdated if self._fit else self._standing is not None or self._refit is not None

    def fit(self) -> None:
        if checkpoint := self._checkpoint:
            self._checkpoint = None
            self._resume(*checkpoint)
        before, changed = self._memory.rows, self._memory.catch_up()
        if (rows := self._memory.rows) is not before:
            self._unfitted.append(changed)
            self._changes += len(changed)
            self._since_timeline += len(changed)
            if not rows.answers.labelled.any():
                self._fit = self._refit = None
            elif self._fit and not self._outdated and self._can_update(self._fit, changed):
                self._fit.update(rows, changed)
            else:
                self._outdated = True
        self._take_refit(wait=False)
        if self._refit is None and rows.answers.labelled.any() and (self._outdated or self._is_due()):
            self._start_refit()
            if self._refit and self._fit is None and len(rows) <= REFIT_AT_MOST:
                futures.wait([self._refit], FIRST_FIT_SECONDS)
            self._take_refit(wait=self.waits_for_model and self.model() is None)
        if self._fit or self._refit is None:
            self._standing = None
        if self.tuner and (fit := self._fit) and (self.tuner.collect() or fit is not self._offered):
            self._offered = fit
            self.tuner.consider(fit.data, fit.rows.classes)

    def _resume(self, settings: dict[str, Any], arrays: Arrays) -> None:
        """Make the first fit from a checkpoint and the changes since, unless the ledger is too different."""
        if (found := self._memory.resume(settings["rows"], under("rows", arrays))) is None:
            return
        (rows, changed), self._outdated = found, True
        if len(changed) > REFIT_AT_MOST or not self._memory.rows.answers.labelled.any():
            return
        resumed, fresh = self._new_fit(rows), self._new_fit(self._memory.rows)

        def work() -> Fit:
            try:
                return resumed.resume(settings, arrays)
            except Exception as error:  # A classifier of another package may have changed or gone.
                log.warning("the checkpoint cannot be used (%s); fitting from nothing", type(error).__name__)
                return fresh.run()

        self._unfitted, self._changes = [changed], settings["changes"] + len(changed)
        self._texts_fitted = self._sample.texts_seen
        if self._executor:
            self._refit = self._executor.submit(work)
            futures.wait([self._refit], FIRST_FIT_SECONDS)
        else:
            self._refit = Future()
            self._refit.set_result(work())
        self._take_refit(wait=self.waits_for_model and self.model() is None)

    def _can_update(self, fit: Fit, changed: Ints) -> bool:
        """Whether the changes are few enough to add to this fit, instead of fitting from nothing."""
        few = min(max(len(fit.rows), ALARM_SEARCH_INTERVAL), REFIT_AT_MOST)
        return fit.rows.classes == self._memory.classes and len(changed) <= few

    def _is_due(self) -> bool:
        """Whether to refit. This also runs the search for drift when its turn has come."""
        if (fit := self._fit) is None or (self.tuner and self.tuner.tuned is not fit.tuned):
            return True
        due = self._changes >= min(REFIT_SHARE * len(fit.rows), REFIT_AT_MOST)
        triggered = self._since_timeline >= ALARM_SEARCH_INTERVAL and fit.alarm().triggered
        if due or triggered or self._since_timeline >= DRIFT_SEARCH_INTERVAL:
            self._since_timeline = 0
            fit.review_timeline()
        return due or fit.proposed_timeline != fit.timeline or self._has_new_texts()

    def _has_new_texts(self) -> bool:
        """Whether the unlabelled texts call for a refit."""
        fitted, seen = self._texts_fitted, self._sample.texts_seen
        are_new = seen - fitted >= max(self._sample.size / 2, NEW_TEXTS)
        if self._executor is None:
            return are_new
        # A busy stream renews the sample every few seconds, and its scorer shares this process. But the
        # first refit that can make a student repays itself.
        return fitted < LONG_STREAM <= seen or (are_new and time.monotonic() >= self._next_text_refit)

    def _new_fit(self, rows: LabelledEvents) -> Fit:
        previous = None if self._outdated else self._fit
        committee = previous.committee.successor() if previous else Committee(self._types, self._options)
        tuned, rng = self.tuner.tuned if self.tuner else None, self._rng.spawn(1)[0]
        return Fit(rows, self._sample.events(), committee, self._options, rng, previous, tuned)

    def _start_refit(self) -> None:
        fit = self._new_fit(rows := self._memory.rows)
        self._unfitted, self._changes, self._texts_fitted = [], 0, self._sample.texts_seen
        if self._executor and len(rows) > BACKGROUND_ROWS:
            self._refit = self._executor.submit(lambda: self._timed(fit))
        else:
            self._fit, self._outdated = self._timed(fit), False

    def _timed(self, fit: Fit) -> Fit:
        start = time.thread_time()
        fit.run()
        self._next_text_refit = time.monotonic() + (time.thread_time() - start) / TEXT_REFIT_SHARE
        return fit

    def _take_refit(self, *, wait: bool) -> None:
        """Replace the fit by a finished background refit, and add the answers that came meanwhile."""
        if self._refit is None or not (wait or self._refit.done()):
            return
        refit, self._refit = self._refit, None
        self._fit = fit = refit.result()
        changed = np.unique(np.concatenate([np.empty(0, dtype=np.intp), *self._unfitted]))
        self._outdated = not self._can_update(fit, changed)
        if len(changed) and not self._outdated:
            fit.update(self._memory.rows, changed)

    def plan(self, candidates: Batch, allowance: Allowance) -> Plan:
        self._strategy.candidates.follow(candidates, allowance.events_seen)
        opened = join([case.event for case in self._waiting.values()])
        if fit := self._fit:
            picks = self._strategy.picks(fit, candidates, opened, allowance, _drift(fit))
            for_expert, seconds = reviews.choose(fit, self._memory.cases, allowance, picks.gains, self._rng)
            exclude = _useless(fit) if fit.useless.any() and self._rng.random() > SECOND_CHANCE else []
            plan = Plan(
                picks.rows[: len(picks.gains) - len(seconds)], seconds, for_expert, picks.outdated, exclude
            )
        else:
            plan = Plan(
                ask=self._strategy.first_picks(candidates, opened, 0 if self._refit else allowance.labels)
            )
        self._arrivals = {
            candidates.ids[row]: int(self._strategy.candidates.arrivals[row]) for row in plan.ask
        }
        return plan

    def verdicts(self) -> Mapping[str, Verdict]:
        return self._verdicts_of(fit) if (fit := self._fit) else {}

    def explain(self, key: str) -> str:
        fit, row = self._fit, self._memory.row_of.get(key)
        if fit is None or row is None or row >= len(fit.rows) or not self._memory.cases[row].votes:
            return "The model holds no labeller's answer about this event."
        return reasons.explain(fit, row, self._memory.cases[row].votes)

    def insight(self) -> Insight:
        if (fit := self._fit) is None:
            return Insight()
        labellers, shares = self._verdicts_of(fit).labellers, fit.committee.shares()
        student = fit.model.student.coverage if fit.model.student else 0.0
        labels = len(fit.rows.answers.labels) + int(np.sum(fit.rows.answers.trusted >= 0))
        return replace(
            labellers,
            drift=_drift(fit),
            excluded=_useless(fit),
            classifiers=shares,
            student=student,
            labels=labels,
            tuning=fit.tuning,
        )

    def out_of_sample(self, keys: Sequence[str]) -> OutOfSample:
        if (fit := self._fit) is None:
            return {}
        rows = {
            key: row for key in keys if (row := self._memory.row_of.get(key, len(fit.rows))) < len(fit.rows)
        }
        columns, confidences = fit.model.choose(fit.as_served(np.array(list(rows.values()), dtype=np.intp)))
        labels = (fit.rows.classes[column] for column in columns.tolist())
        return dict(zip(rows, zip(labels, confidences.tolist(), strict=True), strict=True))

    def _verdicts_of(self, fit: Fit) -> Verdicts:
        if self._verdicts is None or self._verdicts[0] is not fit.model:
            self._verdicts = fit.model, Verdicts(fit, self._memory.row_of)
        return self._verdicts[1]


class NaiveBayesLearner(SieveLearner):
    """The learner `nb-em`, which is `sieve` with Naive Bayes as its only classifier."""

    def __init__(self, options: Options, rng: np.random.Generator) -> None:
        for key in ("encoder", "image_encoder", "fine_tune", "classifiers"):
            if getattr(options, key) != getattr(Options(), key):
                raise TaskError(f"learner.{key}: 'nb-em' has no such key; use the learner 'sieve'")
        super().__init__(structs.replace(options, classifiers=("naive-bayes",)), rng)
        self._has_text = False

    def learn(self, cases: Sequence[Case], classes: tuple[str, ...]) -> None:
        self._require_text([case.event for case in cases])
        super().learn(cases, classes)

    def observe(self, sample: Batch) -> None:
        self._require_text([sample])
        super().observe(sample)

    def plan(self, candidates: Batch, allowance: Allowance) -> Plan:
        self._require_text([candidates])
        return super().plan(candidates, allowance)

    def _require_text(self, batches: Sequence[Batch]) -> None:
        self._has_text |= any(events.texts is not None for events in batches)
        if not self._has_text and any(map(len, batches)):
            raise TaskError(
                "learner.name: 'nb-em' reads only text, and these events have none; "
                "name the field that holds it with input.text, or use the learner 'sieve'"
            )


def _useless(fit: Fit) -> list[str]:
    """The names of the labellers who seem to answer at random."""
    return [fit.rows.labellers[number] for number in np.flatnonzero(fit.useless)]


def _drift(fit: Fit) -> float:
    """The level of drift, from 0 to 1. It is high during an alarm, and just after a sudden change."""
    odds = fit.alarm().odds
    levels = [odds**2 / (odds**2 + drift.ALARM_ODDS**2)]
    for position, _ in fit.timeline.breaks[-1:]:
        levels.append(np.exp(-np.count_nonzero(fit.rows.positions >= position) / ANSWERS_TO_RECOVER))
    return float(max(levels))
