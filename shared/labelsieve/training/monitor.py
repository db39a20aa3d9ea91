"""Measuring the served model, and writing the trainer's report."""

import msgspec
from msgspec import structs

from labelsieve.asking.asker import Asker
from labelsieve.assurance.accuracy import AuditedAccuracy, audited_accuracy, steady_estimate
from labelsieve.assurance.audit_log import Audit
from labelsieve.assurance.certifier import Certifier
from labelsieve.assurance.comparison import compare
from labelsieve.assurance.estimates import OUT_OF_FOLD_EFFECT, Estimate, estimate
from labelsieve.assurance.learning_curve import LearningCurve, Point, Progress
from labelsieve.assurance.policy import Policy
from labelsieve.assurance.quality import Checked, Quality, check, quality
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.base import Model
from labelsieve.ledger.ledger import Ledger, Update
from labelsieve.ledger.migrations import fields_in_curve
from labelsieve.serving.release import Release
from labelsieve.training.fitter import Fitter
from labelsieve.training.labels import VERDICTS, VERDICTS_ENTRY, pack_verdicts
from labelsieve.training.regression import RegressionWatch
from labelsieve.training.report import REPORT, Report


class Monitor:
    """Measures models on the `test` events if there are any, and otherwise by the expert's audits."""

    def __init__(self, ledger: Ledger, asker: Asker, certifier: Certifier, test: Labelled | None) -> None:
        self._ledger, self._asker, self._certifier, self._test = ledger, asker, certifier, test
        tested = test and (list(test.events.ids), list(test.labels))
        setup = fingerprint(
            ledger.task.learner_name, ledger.task.learner, *fields_in_curve(ledger.schema, ledger.store)
        )
        self._curve = LearningCurve(ledger.store, fingerprint(setup, tested))
        self._regression = RegressionWatch(ledger, certifier.audits)
        self._audits_tell_truth = ledger.task.routing.reference not in ledger.task.labellers
        """A language model's audits measure agreement with it, which is not accuracy."""
        self._measured: tuple[Release | None, Checked | None] = None, None
        self._today: Estimate | None = None
        self._quality: Quality | None = None
        self._progress: Progress | None = None
        self._verdicts_by: Model | None = None
        """The model whose verdicts were stored last."""

    def curve_is_due(self) -> bool:
        """Whether the learning curve needs another point, and there is something to measure it on."""
        return self._curve.wants(self._ledger.labels) and bool(self._test or self._certifier.current)

    def follow(self, update: Update) -> None:
        """Take out of the learning curve what was measured on an audit that is now undone or corrected."""
        histories = {history.key: history for history in update.histories}
        for entry in () if self._test else update.entries:
            if (
                isinstance(entry, Answer)
                and entry.supersedes
                and (history := histories[entry.key]).is_audited()
            ):
                for answer in history.answers:
                    if answer.id == entry.supersedes and history.role_of(answer) == "expert":
                        self._curve.forget_since(answer.answered_at or 0.0)

    def measure(self, release: Release | None, pinned: Release | None) -> None:
        """Measure a release's accuracy, overall and by class, unless that was done already."""
        ledger, examined = self._ledger, self._certifier.current
        if release is self._measured[0] and examined is self._measured[1]:
            return
        self._measured, self._today, self._quality, self._progress = (release, examined), None, None, None
        right = None
        known = examined.take(examined.has_truth) if examined and self._audits_tell_truth else None
        if release and self._test:
            checked = check(release.model, self._test, ledger.classes, ledger.schema)
            right, self._quality = checked.right, quality(checked, "held_out", release.policy)
            self._today = estimate(right, checked.weights)
            # A held-out file seldom says what the incumbent decided.
            if known and any(known.incumbents) and not self._quality.incumbent:
                self._quality = self._quality.with_incumbent_of(quality(known, "audits"))
        elif release and examined and known and known.truths:
            self._quality = quality(known, "audits", release.policy)
            today = steady_estimate(known.right, known.weights, OUT_OF_FOLD_EFFECT)
            # The audits that got no class may all have been wrong.
            at_worst = estimate(examined.right, examined.weights, OUT_OF_FOLD_EFFECT)
            self._today = structs.replace(today, low=min(today.low, at_worst.low))
        if self._today and not pinned:
            self._progress = self._curve.add(
                Point(max(1, ledger.labels), self._today), right, ledger.store.now()
            )

    def save(
        self, release: Release | None, pinned: Release | None, fitter: Fitter, encoder: str | None
    ) -> None:
        """Store the report, with the task that it was made under and the learner's verdicts."""
        encode = msgspec.json.encode
        values = {
            REPORT: encode(self._report(release, pinned, fitter, encoder)),
            "task": encode(self._ledger.task),
        }
        # A stored model that stands in until the first fit has no verdicts.
        if not fitter.stored:
            values[VERDICTS_ENTRY] = b"%d" % fitter.entry
            if fitter.model is None or fitter.model is not self._verdicts_by:
                values[VERDICTS], self._verdicts_by = pack_verdicts(fitter.learner.verdicts()), fitter.model
        if cascade := self._asker.cascade:
            values |= cascade.record.unsaved(self._audits_of_truth())
        self._ledger.store.put(values | self._certifier.watch.stored() | self._curve.unsaved())

    def _audits_of_truth(self) -> list[Audit]:
        audits = self._certifier.audits
        return audits.within_window(self._ledger.store.now()) if self._audits_tell_truth else []

    def _report(
        self, release: Release | None, pinned: Release | None, fitter: Fitter, encoder: str | None
    ) -> Report:
        ledger, certifier, learner = self._ledger, self._certifier, fitter.learner
        now, seen, insight = ledger.store.now(), ledger.events_seen(), learner.insight()
        cascade = self._asker.cascade
        audited = AuditedAccuracy(certifier.audits.window, 0, 0)
        if self._audits_tell_truth:
            audited = audited_accuracy(certifier.audits, ledger, learner)
        return Report(
            at=now,
            learner=ledger.task.learner_name,
            classes=ledger.classes.names,
            model_version=release.version if release else 0,
            # Entries that teach nothing, such as questions, move the fitter on without a new release.
            model_entry=0
            if not release
            else fitter.entry
            if release.model is fitter.model
            else release.entry,
            held_out_accuracy=self._today.value if self._test and self._today else None,
            audited=audited,
            confusions=self._quality.confusions if self._quality else [],
            suspects=sum(bool(verdict.suspect) for verdict in learner.verdicts().values()),
            noise=None if insight.noise is None else float(insight.noise),
            reliability={name: float(value) for name, value in insight.reliability.items()},
            drift=float(insight.drift),
            budgets={role: people.status(now, seen) for role, people in self._asker.people.items()},
            waiting_for_expert=len(ledger.for_expert),
            routing=certifier.status(release.policy if release else Policy()),
            today=self._today,
            quality=self._quality,
            progress=self._progress,
            reliability_intervals=dict(insight.intervals),
            excluded=tuple(insight.excluded),
            pinned=pinned.version if pinned else None,
            better_model=self._regression.better_model(),
            classifiers=dict(insight.classifiers),
            encoder=encoder,
            tuning=fitter.tuning(),
            student=insight.student,
            calls={name: model.status(now, seen) for name, model in self._asker.models.items()},
            comparison=compare(ledger.task, fitter.latest.items(), learner.verdicts()),
            cascade=cascade.record.status(self._audits_of_truth()) if cascade else None,
            labels_learned=fitter.labels_learned(),
        )
