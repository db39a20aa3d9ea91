"""`Loop`: a scorer and a trainer in one process, for use from Python."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from labelsieve.asking.asker import Audience
from labelsieve.core.batch import Batch
from labelsieve.core.classes import read_label
from labelsieve.core.entries import Amendment
from labelsieve.core.errors import InputError, ModelError, StoreError
from labelsieve.core.keys import event_key
from labelsieve.core.messages import Answer, Event, Outcome, Prediction, Question, read_reply
from labelsieve.core.progress import step
from labelsieve.core.values import plain_value
from labelsieve.embedded.transport import LocalTransport
from labelsieve.inputs.frames import Records, records_of, values_of
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.replay import task_examples, task_held_out
from labelsieve.learners import learner_for
from labelsieve.ledger import migrations
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.ledger.store import Span, stored_task
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.reporting.export import Labels
from labelsieve.reporting.status import Status, read_status
from labelsieve.serving.call_window import CallWindow
from labelsieve.serving.deferral import Decision, Deferral, DeferralPlan
from labelsieve.serving.prediction_list import Predictions
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.scorer import Scorer
from labelsieve.serving.scores import Scores
from labelsieve.serving.shortlist import Shortlist
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Task
from labelsieve.training import cycle
from labelsieve.training.groups import Group, read_groups
from labelsieve.training.trainer import Trainer


def _label(value: object) -> str | None:
    """Read a label given in Python. A boolean becomes "True" or "False", as Python spells it."""
    return str(value) if isinstance(value, bool | np.bool_) else read_label(value)


class Loop:
    """Classifies events, asks about a few, and learns from the answers. Use it from one thread at a time.

    With a `state` folder, each question and answer is on disk before its call returns. A second Loop on the
    folder takes over from the first, unless either is `exclusive`: then the second is refused. `clock`
    gives the time in seconds, so a test can let days pass.

    >>> task = Task.from_dict({"name": "sizes", "classes": ["small", "large"]})
    >>> with Loop(task) as loop:
    ...     _ = loop.classify([{"height": height} for height in (1, 2, 3, 11, 12, 13)])
    ...     while questions := loop.ask():
    ...         for question in questions:
    ...             loop.answer(question, "small" if question.event.data["height"] < 7 else "large")
    ...     loop.predict([{"height": 12.5}])[0].label
    'large'
    """

    def __init__(
        self,
        task: Task,
        state: str | Path | None = None,
        *,
        clock: Callable[[], float] = time.time,
        exclusive: bool = False,
    ) -> None:
        self.task = task
        self._closed = False
        # Check the learner and read the task's files first, so that a bad task leaves the state untouched.
        learner_for(task)
        held_out, examples = task_held_out(task), task_examples(task)
        self.store = SqliteStore(state, clock=clock, exclusive=exclusive)
        if self.store.get("task") and (owner := stored_task(self.store).name) != task.name:
            raise StoreError(f"{state} holds the task {owner!r}, not {task.name!r}; choose another folder")
        self._scorer = Scorer(task, np.random.default_rng([task.seed, 2]))
        self._transport = self._new_transport(self._scorer)
        self._window: CallWindow[int] | None = None
        if self._scorer.deferrer:
            self._window = CallWindow(self._scorer.deferrer, task.labellers[task.routing.defer or ""])
        migrations.take_over(self.store)
        self.ledger = Ledger(task, self.store)
        self.fields = self.ledger.schema
        self.trainer = self._new_trainer(held_out)
        self.maintenance = Maintenance(
            task, self.store, self._amend, self.status, lambda: self.trainer.schema.numbers
        )
        """Imports labels, changes labellers, classes and models, and erases events."""
        if examples:
            self.trainer.add_examples(examples)
        self.store.put({"task": msgspec.json.encode(task)})
        self.trainer.purge()
        self._unsent = self.trainer.open_calls()
        """The calls that an earlier run charged for, and that may never have gone out."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_examples(self, records: Records, labels: Iterable[str | int]) -> None:
        """Record trusted labels, without spending any budget. They may name new classes."""
        events = self.trainer.schema.batch(records_of(records)[0])
        names = list(map(_label, values_of(labels, len(events))))
        events = replace(events, ids=[self.fields.id_of(r) or event_key("", r) for r in events.records])
        self.trainer.add_examples(Labelled(events, names, [()] * len(names)))

    def classify(self, records: Records) -> Predictions:
        """Predict the next events of the stream. They earn budget, and `ask` may choose them.

        With `routing.defer` it returns when the deferred ones are decided. Each waits at most `routing.wait`.
        """
        self._turn()
        seen, release = self.ledger.events_seen(), self.trainer.release
        rows, origin = records_of(records)
        events = (release.schema if release else self.fields).batch(rows, start=seen + 1)
        found: list[Prediction] = []
        while len(found) < len(events):
            # A cascade takes a burst in parts, so that the answers about one part save calls in the next.
            room = self._window.room if self._window and self.task.routing.agreement_target else len(events)
            part = events.span(len(found), math.ceil(min(len(events), len(found) + room)))
            found += self._predictions(part, self._score(part, "calls", seen + len(found), published=True))
        return Predictions(found, origin)

    def step(self, events: Batch, source: str, start: int, *, published: bool = True) -> Scores:
        """Score rows of a file, numbered from `start`, as the stream's next events. Each earns budget once.

        Pass `published=False` if nobody will see the predictions: then none is deferred, and the audits
        judge only the latest model.
        """
        self._turn()
        return self._score(events, source, start, published)

    def predict(self, records: Records, *, explain: int | None = None) -> Predictions:
        """Predict events that are no part of the stream. They earn no budget, and are never asked about.

        `explain` is how many reasons each prediction carries. By default it is the task's `routing.explain`.
        """
        self._turn()
        if self.trainer.release is None:
            raise ModelError("there is no model yet: add examples, or answer some questions")
        return Predictor(self.trainer.release).predict(records, explain=explain)

    def ask(self, *, final: bool = False, wait: bool = True) -> list[Question]:
        """Return new questions for people, whose cost is already charged to their budgets.

        Put a question to nobody in its `exclude`. Pass `final=True` when no more events will come, so that no
        budget is held back. This also calls the language models. With `wait=False` it does not wait for them,
        and a later call takes their replies.
        """
        self._turn(Audience.EVERYONE, final=final)
        while wait and self.calling:
            self._transport.wait_for_a_reply(None)
            self._turn(Audience.MODELS, final=final)
        questions, self._transport.for_people = self._transport.for_people, []
        return questions

    @property
    def calling(self) -> bool:
        """Whether a call to a language model has a reply that has not been recorded yet."""
        return bool(self._transport.models and self._transport.models.busy)

    def unanswered(self) -> list[Question]:
        """Every question that was charged and has no answer, from earlier runs too."""
        return [
            question
            for page in all_histories(self.store)
            for history in page
            for question in history.unanswered(despite_outcome=True)
        ]

    def answer(self, question: Question, label: str | int | None, *, labeller: str | None = None) -> None:
        """Answer a question, or abstain with None. The same labeller's later answer replaces this one."""
        name = labeller or question.role
        unique = f"entry-{self.ledger.length + 1}"
        self.receive([Answer(question.id, name, _label(label), unique)])

    def receive(self, replies: Sequence[Answer | Outcome]) -> None:
        """Record answers and outcomes. If some are refused, the rest are kept and InputError says why."""
        transport = self._transport
        for reply in replies:
            try:
                transport.from_people.append(read_reply(msgspec.json.encode(reply, enc_hook=plain_value)))
            except InputError as error:
                transport.refusals.append(str(error))
        cycle.record_answers(self.trainer, transport)
        if reasons := transport.refusals:
            transport.refusals = []
            raise InputError("; ".join(reasons))

    def add_outcome(self, event: Event, label: str | int, *, by: str | None = None) -> None:
        """Record an event's true label, which became known after it was classified.

        `by` names who says so. If the outcome corrects a label, it is `maintenance.by` by default.
        """
        if (name := _label(label)) is None:
            raise InputError(f"the outcome of event {event.id!r} has no label")
        event, classes = Event(event.id, self.fields.plain(event.data)), self.ledger.classes
        if by is None and self.ledger.history_of(event).given_label(classes) not in (
            None,
            classes.match(name),
        ):
            by = self.maintenance.by
        self.receive([Outcome(name, event, by=by or "")])

    def labels(self) -> Labels:
        """The best label for each event that has any."""
        self._turn()
        return Labels(self.trainer.labels())

    def groups(self) -> list[Group]:
        """Recent events that are unfamiliar or fit no class, in groups that may be new classes."""
        self.save()
        return read_groups(self.store)

    def status(self) -> Status:
        """The task's totals, its cost and the trainer's report. A notebook shows it as a page."""
        self.save()
        return read_status(self.task, self.store)

    def finish(self) -> None:
        """Do the slow fitting that was put off, wait for any fine-tuning, and store the model."""
        self._turn()
        self.trainer.fit(thoroughly=True)
        self.save()

    def save(self) -> None:
        """Store the model and the report, for `labelsieve predict` and `status`. Closing does this too."""
        self._turn()
        self.trainer.store_release()
        self.trainer.save()

    def close(self) -> None:
        """Store the model and let go of the state folder. Leaving a `with` block does this too."""
        if self._closed:
            return
        self._closed = True
        try:
            if self._transport.models:
                self._transport.models.close()
            self.save()
        finally:
            self.trainer.close()
            self.store.close()

    def _turn(self, audience: Audience = Audience.NOBODY, *, final: bool = False) -> None:
        if audience:
            self._transport.send([call for call in self._unsent if call.key not in self.ledger.erased])
            self._unsent = []
        self._transport.may_ask = audience
        cycle.turn(self.trainer, self._transport, final=final)

    def _score(self, events: Batch, source: str, start: int, published: bool) -> Scores:
        """Score a batch, count it, and leave its shortlist for the next turn."""
        if (deferrer := self._scorer.deferrer) and (cascade := self.trainer.cascade):
            now, seen = self.store.now(), self.ledger.events_seen()
            deferrer.plan = cascade.plan(now, seen, len(events)) if published else DeferralPlan()
        scores = self._scorer.score(events)
        self.store.count(Span(source, start, start + len(events), {"events": len(events)}))
        self._transport.scored.append(replace(self._scorer.shortlist(), published=published))
        return scores.decided(self._decide(scores.deferred)) if scores.deferred else scores

    def _decide(self, deferred: Mapping[int, Deferral]) -> dict[int, Decision]:
        """Run the cycle until these events have their labels, or have waited `routing.wait`.

        A reply that comes later still teaches the model.
        """
        cascade, window, decided = self.trainer.cascade, self._window, dict[int, Decision]()
        assert cascade
        assert window
        for row, deferral in deferred.items():
            window.add(row, deferral)
        while window.waiting:
            if admitted := window.admit(time.monotonic()):
                cascade.add((waiting.deferral for waiting in admitted), self.store.now())
            else:
                self._transport.wait_for_a_reply(max(0.0, window.admitted[0].deadline - time.monotonic()))
            self._turn(Audience.MODELS)
            decided.update(window.settle(cascade.take_decisions(), time.monotonic()))
        cascade.give_up()
        if (deferrer := self._scorer.deferrer) and deferrer.counts.missed:
            self._transport.scored.append(Shortlist(calls=deferrer.take_counts()))
        return decided

    def _amend(self, amendments: Iterable[Amendment]) -> Iterator[None]:
        # An erasure must also find the events that were scored since the last turn.
        for shortlist in self._transport.shortlists():
            self.trainer.consider(shortlist)
        return amend_and_refit(self.trainer, amendments)

    def _new_trainer(self, held_out: Labelled | None) -> Trainer:
        return Trainer(self.ledger, held_out)

    def _new_transport(self, scorer: Scorer) -> LocalTransport:
        if not self.task.labellers:
            return LocalTransport(scorer, None)
        from labelsieve.labellers.panel import Panel

        return LocalTransport(scorer, Panel(self.task, self.store))

    def _predictions(self, events: Batch, scores: Scores) -> list[Prediction]:
        return scores.predictions(events, self.fields, repeat(None))


def amend_and_refit(trainer: Trainer, amendments: Iterable[Amendment]) -> Iterator[None]:
    """Apply amendments to an embedded task. Yields as each is recorded, and ends once the model is stored."""
    trainer.purge()
    for amendment in amendments:
        trainer.amend(amendment)
        yield
    with step("Fitting the model"):
        trainer.fit(thoroughly=True)
        trainer.certify()
        trainer.store_release()
        trainer.save()
