"""The trainer: the one writer of a task's ledger and model. `cycle.turn` calls its methods in order."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from labelsieve.asking.asker import Asker, Audience
from labelsieve.asking.cascade import Cascade
from labelsieve.assurance.certifier import Certifier
from labelsieve.assurance.policy import Policy
from labelsieve.core.entries import Amendment, Change, Example
from labelsieve.core.errors import InputError, TaskError
from labelsieve.core.messages import Answer, Label, Outcome, Question, Role
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.learners import learner_for
from labelsieve.learners.base import Verdict
from labelsieve.ledger.change_checks import check_change
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger, Update, histories_until
from labelsieve.ledger.replies import record_examples, record_imports, record_replies
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.release import Release
from labelsieve.serving.shortlist import Shortlist
from labelsieve.serving.storage import ReleaseWriter
from labelsieve.training import kept_models
from labelsieve.training.checkpoint import Checkpoint
from labelsieve.training.fitter import Fitter
from labelsieve.training.groups import UnfamiliarEvents
from labelsieve.training.label_listing import best_labels
from labelsieve.training.monitor import Monitor
from labelsieve.training.pacing import Pacer, collector_paused
from labelsieve.training.purge import Eraser
from labelsieve.training.sample import KeptSample

log = logging.getLogger(__name__)


class Trainer:
    """Records answers, fits and certifies models, and asks questions.

    Making one reads the whole ledger and writes nothing. Before a method writes, the store must have been
    taken over. After a StoreError, make a new trainer.
    """

    def __init__(
        self,
        ledger: Ledger,
        held_out: Labelled | None = None,
        *,
        test: Labelled | None = None,
        stream_length: int | None = None,
        continuous: bool = False,
        resume: bool = True,
    ) -> None:
        """Models are measured on `test`, or else on the task's `held_out` events, or else by audits.

        A `continuous` trainer, as on Kafka, does slow fits in the background so that no answer waits.
        Without `resume`, the first fit starts from nothing even if the store has a checkpoint.
        """
        from labelsieve.training.encodings import KeptEncodings  # Slow to import.

        task, store = ledger.task, ledger.store
        self.release: Release | None = None
        """What `certify` made last, or None while there is no model."""
        self._ledger, self._continuous = ledger, continuous
        self._sample = KeptSample(learner_for(task).sample_size, store)
        self._unfamiliar = UnfamiliarEvents(store)
        self._encodings = KeptEncodings(task, store)
        self._is_simulation = stream_length is not None
        self._asker = Asker(ledger, stream_length)
        self._certifier = Certifier(ledger, held_out)
        self._monitor = Monitor(ledger, self._asker, self._certifier, test or held_out)
        self._eraser = Eraser(ledger, self._sample, self._unfamiliar)
        # Counting from the clock keeps versions rising even if Redis has lost the last one.
        self._writer = ReleaseWriter(store, first_version=int(store.now() * 1000) if continuous else 0)
        self._pinned: Release | None = None
        self._beyond_refit: set[int] = set()
        """The versions of kept models whose labels have all been erased."""
        self._pacers = Pacer(2, share=0.05), Pacer(5, share=0.02), Pacer(1, share=0.05), Pacer(60, share=0.01)
        self._checkpoint = Checkpoint(task, store, self._encodings.signatures)
        self._checkpointing = Pacer(10, share=0.02)
        self._fitter = self._new_fitter()
        if resume:
            self._checkpoint.load_into(self._fitter.learner)
        if continuous:
            self._fitter.refit_in_background(self._writer.stored())
            self._fitter.learner.waits_for_model = False
        with collector_paused():
            for update in ledger.replay():
                self._asker.replay(update)
                self._certifier.track(update.histories)
                self._learn(update.histories)

    # What comes in.

    def record(self, replies: Sequence[Answer | Outcome]) -> dict[int, str]:
        """Write answers and outcomes to the ledger. Returns the reason for each refusal, by index."""
        update, refused = record_replies(replies, self._ledger, self.schema)
        self._watch_outcomes(update)
        self._follow(update)
        return refused

    def add_examples(self, examples: Labelled) -> None:
        """Write trusted labels to the ledger. Those that it already holds change nothing."""
        self._follow(record_examples(examples, self._ledger))

    def restore(self, questions: Sequence[Question]) -> None:
        """Record questions that were sent but that the store has lost, with the events that earned them."""
        seen = max((question.notes.events_seen for question in questions), default=0)
        self._follow(self._ledger.record(questions, events=max(0, seen - self._ledger.events_seen())))

    def amend(self, amendment: Amendment) -> None:
        """Apply an erasure, a change to the task or a part of an import. Doing so twice changes nothing."""
        ledger, change = self._ledger, amendment.change
        if (change.id if change else amendment.id) in ledger.changes.ids:
            return
        if amendment.erase:
            self._eraser.erase(amendment, self._asker.held_events())
            self._asker.forget_draws()
            self.purge()
        if amendment.keep_model and ledger.changes.pinned is None:
            kept_models.keep_stored_model(ledger)
        if change:
            self._follow(ledger.change(self._checked(change)))
        self._follow(record_imports(amendment, ledger))

    def consider(self, shortlist: Shortlist) -> None:
        """Take the events that a scorer has set aside for the trainer."""
        if self._ledger.erased:
            shortlist = shortlist.without(self._ledger.is_erased)
        self._asker.consider(shortlist)
        if shortlist.draws.predicted:
            certified = shortlist.published and self._certifier.policy.has_threshold
            self._certifier.watch.observe(shortlist.draws, certified=certified)
        self._unfamiliar.add(shortlist.unfamiliar)
        if len(shortlist.sample):
            self._sample.add(shortlist.sample)
            self._fitter.observe(shortlist.sample)

    # The steps of the cycle.

    def purge(self) -> None:
        """Erase the events that are past `erase_after`, and finish any erasure that is only in the ledger."""
        self._eraser.erase_overdue()
        if self._eraser.is_finished():
            return
        # 1. Delete the events themselves.
        self._eraser.delete_events()
        self._asker.forget_erased()
        self._certifier.forget_erased()
        # 2. Replace all that was made from them. A learner keeps rows and words of what it has seen.
        kept_models.drop_weights(self._ledger.store)
        self._checkpoint.delete()
        self._encodings.forget_erased(self._ledger)
        self._pinned = None
        self._relearn()
        self.fit()
        self.certify()
        self.store_release(rewrite=True)
        self.save()
        # 3. Clear what the store's own files still hold of both.
        self._eraser.finish()

    def fit(self, *, thoroughly: bool = False) -> None:
        """Fit the model to all that was recorded. `thoroughly` includes the slow fits that were put off."""
        self._fitter.fit(thoroughly=thoroughly)
        changes = self._ledger.changes
        if changes.pinned is None:
            self._pinned = None
        elif self._pinned is None or self._pinned.version != changes.pinned:
            self._pinned = self._kept_release(changes.pinned, changes.pinned_entry)

    def certify(self) -> Release | None:
        """Make the release to serve: the fitted or pinned model, with the audits' rule for what is sure."""
        served, last = self._pinned or self._release_of(self._fitter), self.release
        if served is None:
            self.release = None
            return None
        audited = None
        if self._pinned:
            policy = self._certifier.certify(served.model, None, served.made_at, served.audited)
        elif (stored := self._fitter.stored) and stored.schema.fingerprint == served.schema.fingerprint:
            # No learner can yet predict the audits out of sample, so the stored certificate stands.
            policy, audited = stored.policy, stored.audited
        else:
            policy = self._certifier.certify(
                served.model,
                None if stored else self._fitter.learner,
                stored.made_at if stored else -math.inf,
            )
        if last is None or served.model is not last.model or policy is not last.policy:
            version, now = self._writer.next_version(), self._ledger.store.now()
            audited = self._certifier.out_of_sample() if audited is None else audited
            self.release = replace(served, version=version, made_at=now, policy=policy, audited=audited)
        if self._monitor.curve_is_due():
            self._monitor.measure(self.release, self._pinned)
        return self.release

    def store_release(self, *, rewrite: bool = False) -> None:
        """Put the release where scorers read it. `rewrite` writes every part again, under a new version."""
        if rewrite and self.release:
            self.release = replace(self.release, version=self._writer.next_version())
        self._writer.write(self.release, whole=rewrite)

    def ask(self, audience: Audience = Audience.EVERYONE, *, final: bool = False) -> list[Question]:
        """Record and charge for the questions that are due. With `final`, no budget is held back."""
        ledger, asked = self._ledger, []
        if audience and not ledger.classes.names:
            if ledger.changes.removed:
                return []  # An earlier release let two commands remove every class. `classes add` mends it.
            raise TaskError("classes: the task has none; list them, or give examples")
        if expired := self._asker.expire(audience):
            self._learn(list(ledger.histories(sorted(expired)).values()))
        for entries in filter(
            None, self._asker.choose(self._fitter.learner, self._certifier.demand(), audience, final=final)
        ):
            self._follow(ledger.record(entries))
            asked += [entry for entry in entries if isinstance(entry, Question)]
        return asked

    def save(self, *, paced: bool = False) -> bool:
        """Store the report, the unfamiliar events, the sample and the checkpoint. True if the report went.

        With `paced`, each is stored only now and then, so that together they take little of the time.
        """
        ledger = self._ledger
        measuring, grouping, reporting, sampling = self._pacers
        measuring.run(lambda: self._monitor.measure(self.release, self._pinned), now=not paced)
        grouping.run(
            lambda: self._unfamiliar.regroup(ledger, self._fitter.model, self._encodings.names), now=not paced
        )
        sampling.run(self._sample.save, now=not paced)
        self._checkpointing.run(lambda: self._checkpoint.save(self._fitter.learner), now=not paced)
        return reporting.run(self._save_report, now=not paced)

    def close(self) -> None:
        """Stop the work that goes on in other processes."""
        self._fitter.close()

    # What hosts read.

    @property
    def cascade(self) -> Cascade | None:
        """Where hosts hand in deferred events and collect their labels, if the task defers."""
        return self._asker.cascade

    @property
    def awaits_first_fit(self) -> bool:
        """Whether a continuous trainer that found no stored model is still fitting one."""
        return self._fitter.model is None and self._fitter.learner.is_behind()

    @property
    def schema(self) -> Schema:
        """The task's schema, which also knows which of the learned features are numbers."""
        return self._fitter.schema

    @property
    def unusable(self) -> int:
        """How many of the ledger's events the model cannot learn, because they lack the task's fields."""
        return self._fitter.unusable

    def room(self) -> tuple[Role, int]:
        """Who could take more questions if more events were read, and how many."""
        return self._asker.room()

    def has_spent_total(self, role: Role) -> bool:
        """Whether this role's budget has a total, and all of it is charged."""
        meter = self._asker.people[role].whole
        return meter.total is not None and meter.spent >= meter.total

    def open_calls(self) -> list[Question]:
        """The calls to language models that are charged and have no reply."""
        return [call for model in self._asker.models.values() for call in model.open.values()]

    def verdicts(self) -> Mapping[str, Verdict]:
        """By event key, the fitted model's view of each label that only labellers have given."""
        return self._fitter.learner.verdicts()

    def labels(self, keys: Collection[str] | None = None) -> Iterator[Label]:
        """The best label of each of these events. By default, of every event that has been answered about."""
        return best_labels(self._ledger, keys, self.verdicts(), self._fitter.learner.insight().noise)

    def _follow(self, update: Update) -> None:
        """Tell every part of the trainer what was just written to the ledger."""
        self._asker.follow(update)
        self._monitor.follow(update)
        self._certifier.track(update.histories)
        if self._fitter.classes is self._ledger.classes:
            self._learn(update.histories)
        else:
            self._relearn()

    def _watch_outcomes(self, update: Update) -> None:
        """Compare new outcomes with the sure predictions for their events, before the model learns them."""
        firsts = [history.first for history in update.histories if len(history.entries) == 1]
        outcomes = {entry.event.id: entry for entry in firsts if isinstance(entry, Example)}
        if outcomes and self.release and self.release.policy.has_threshold:
            events = self._ledger.schema.of_events([outcome.event for outcome in outcomes.values()])
            predictor = Predictor(replace(self.release, explain=0))
            sure = (found for found in predictor.predict_batch(events) if found.sure)
            self._certifier.watch.hear_outcomes(found.label == outcomes[found.id].label for found in sure)

    def _learn(self, histories: Sequence[History]) -> None:
        histories = [history for history in histories if not history.erased]
        self._fitter.learn(histories)
        if histories:
            self._asker.reconsider(histories)

    def _relearn(self) -> None:
        """Teach a new learner the whole ledger."""
        self._fitter.close()
        self._fitter = self._new_fitter()
        if self._continuous:
            self._fitter.refit_in_background()
        for update in self._ledger.replay():
            self._learn(update.histories)

    def _new_fitter(self) -> Fitter:
        fitter = Fitter(self._ledger, self._ledger.schema.of_events(self._sample.events()), self._encodings)
        if fitter.learner.tuner:
            fitter.learner.tuner.in_background = not self._is_simulation
        return fitter

    def _release_of(self, fitter: Fitter) -> Release | None:
        """The fitter's model as a release that has no version or certificate yet."""
        if fitter.model is None:
            return None
        task = self._ledger.task
        about = task.learner_name, 0, fitter.entry, 0.0
        extras = task.routing.top_classes, task.routing.explain
        return Release(fitter.model, *about, fitter.schema, fitter.features, Policy(), *extras)

    def _checked(self, change: Change) -> Change:
        """The change as the ledger will hold it: with the reason for refusing it, if it cannot be applied."""
        ledger = self._ledger
        try:
            check_change(change, ledger.classes, ledger.changes)
            if change.action == "erase":
                raise InputError("an erasure needs a field and a value")
            if change.action == "pin" and not self._kept_release(change.version or 0, change.entry):
                raise InputError(f"every label that model {change.version} had learned has been erased")
        except InputError as error:
            return structs.replace(change, refused=str(error))
        return change

    def _kept_release(self, version: int, entry: int) -> Release | None:
        """A kept model. One that cannot be served as stored is fitted again, on the same entries."""
        ledger = self._ledger
        stored = kept_models.load_kept(ledger.store, version)
        if stored and set(stored.model.classes) <= set(ledger.classes.names):
            schema = Schema(ledger.task.input, stored.schema.numbers)
            routing = ledger.task.routing
            if schema.fingerprint != stored.schema.fingerprint:
                stored = replace(stored, audited={})  # It would predict them differently from other fields.
            return replace(stored, schema=schema, top_classes=routing.top_classes, explain=routing.explain)
        if version in self._beyond_refit:
            return None
        log.info("fitting model %d again, on what is left of the first %d ledger entries", version, entry)
        histories, fitter = histories_until(ledger.store, entry), self._new_fitter()
        # No answer may wait for tuning, and the present tuned encoder has seen later labels.
        fitter.learner.tuner = None
        fitter.learn(histories)
        fitter.fit(thoroughly=True)
        if (release := self._release_of(fitter)) is None:
            self._beyond_refit.add(version)
            kept_models.unlist(ledger.store, version)
            return None
        listed = (
            model.made_at for model in kept_models.kept_models(ledger.store) if model.version == version
        )
        release = replace(release, version=version, entry=entry, made_at=next(listed, ledger.store.now()))
        kept_models.keep(ledger, release, len(histories))
        return release

    def _save_report(self) -> None:
        ledger, encodings = self._ledger, self._encodings
        self._monitor.save(self.release, self._pinned, self._fitter, ", ".join(encodings.model_names) or None)
        if ledger.changes.pinned is None and kept_models.is_due(ledger):
            kept_models.keep_stored_model(ledger)
        encodings.save(ledger.store)
