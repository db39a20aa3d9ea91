"""The loop on a labelled set, with a simulated labeller and expert."""

import heapq
import logging
import operator
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress, count, islice
from pathlib import Path

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from labelsieve.assurance.quality import accuracy
from labelsieve.core.batch import EMPTY, Batch, in_parts, join
from labelsieve.core.classes import Classes
from labelsieve.core.errors import InputError, StoreError
from labelsieve.core.messages import Answer, Prediction, Question
from labelsieve.embedded.loop import Loop
from labelsieve.embedded.transport import LocalTransport
from labelsieve.evaluation.crowd import Crowd, SimulatedModels, answer_delay
from labelsieve.evaluation.results import Checkpoint, Cleaning, Result, Routed
from labelsieve.inputs.datasets import is_dataset
from labelsieve.inputs.indexed import IndexedFile
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.replay import arrange, check_labels, example_rows
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.ledger import all_histories
from labelsieve.ledger.store import Span
from labelsieve.reporting.status import spending
from labelsieve.serving.explanations import field_importances
from labelsieve.serving.predictor import Predictor
from labelsieve.serving.scorer import Scorer
from labelsieve.serving.scores import Scores
from labelsieve.serving.shortlist import Shortlist
from labelsieve.stores.sqlite import FILE_NAME
from labelsieve.task import Budget, Budgets, Task
from labelsieve.training.trainer import Trainer

MAX_STEP = 4096
MAX_STEPS_THAT_ASK = 2500
DEFAULT_STEP = 16
MIN_CASCADE_STEP = 5
STEP_GROWTH = 0.02
"""A step may grow to this share of the events so far, since so few more labels barely move a model."""
MIN_STEPS_IN_ORDER = 500
"""A longer step would delay the response to a sudden change by enough to cost 0.1 points of accuracy."""
EVENTS_EXPLAINED = 200
"""On how many events the fields' importances are measured. It gives them to within about three points."""

log = logging.getLogger(__name__)


def spread(task: Task, events: int, *, labels: int | None, expert_labels: int | None) -> Task:
    """The task with hard caps that are spread evenly over the events. None keeps the task's own budget."""

    def capped(budget: Budget, total: int | None) -> Budget:
        if total is None:
            return budget
        share = min(1.0, total / max(events, 1))
        return structs.replace(budget, total=total, share=share, rate=None, open=max(total, 1))

    budget = Budgets(
        labeller=capped(task.budget.labeller, labels), expert=capped(task.budget.expert, expert_labels)
    )
    return structs.replace(task, budget=budget)


def simulate(
    task: Task,
    data: Labelled | IndexedFile,
    test: Labelled | None = None,
    *,
    state: Path | None = None,
    step: int | None = None,
    curve_points: int = 0,
    explain: bool = False,
    on_progress: Callable[[int], None] | None = None,
    on_predictions: Callable[[list[Prediction]], None] | None = None,
) -> Result:
    """Stream the data once, `step` events at a time.

    By default that is about as many as earn one label, and later in the stream it may be more.
    The task's [simulation] table sets the order, the examples, the noise and the delay. Its clock follows
    the events, so the same seed gives the same result. A file in its own order is not held in memory.
    """
    if task.examples and is_dataset(task.examples):
        # They are the ones that `arrange` picks.
        task = structs.replace(task, examples=None)
    if test is not None:
        _check_test(test, data, Schema(task.input))
    if isinstance(data, IndexedFile) and not task.simulation.shuffle:
        check_labels(data.labels, data.first, task)
        examples = example_rows(data.labels, task)
    else:
        data, examples = arrange(data.load() if isinstance(data, IndexedFile) else data, task)
    step, longest = step or _default_step(task, len(data)), step or _longest_step(task, data.labels)
    marks = set(np.ceil(np.linspace(0, len(data), curve_points + 1)[1:-1] / step).astype(int) * step)
    # Small matrices run faster on one thread, and sums then come out the same on any machine.
    with threadpool_limits(1), _new_state(state), _Run(task, data, examples, test, state) as run:
        curve, run.on_predictions = [], on_predictions
        chunks = data.chunks() if isinstance(data, IndexedFile) else [data.events]
        for events in _steps(chunks, _sizes(step, longest, marks)):
            run.advance(events)
            if run.events in marks and run.events < len(data):
                curve.append(run.point(test))
            if on_progress:
                on_progress(run.events)
        run.finish()
        end, status = run.point(run.test), run.status()
        figures = (end.events, end.labels, end.expert_labels, end.stream_accuracy, end.test_accuracy)
        return Result(
            *figures,
            sum(status.cost.values()),
            run.cleaning(),
            status,
            [*curve, end],
            run.routed,
            run.test_routing(),
            *run.deferred(),
            importances=run.importances() if explain else {},
        )


def _sizes(step: int, longest: int, marks: set[int]) -> Iterator[int]:
    """The size of each step. It is a multiple of the first, and passes none of the `marks`."""
    seen = 0
    while True:
        size = step * max(1, int(min(STEP_GROWTH * seen, longest) / step))
        yield (size := min([size, *(mark - seen for mark in marks if mark > seen)]))
        seen += size


def _steps(chunks: Iterable[Batch], sizes: Iterator[int]) -> Iterator[Batch]:
    """Cut the stream into batches of these sizes, whatever the sizes of its chunks."""
    rest, size = EMPTY, next(sizes)
    for chunk in chunks:
        events, start = join([rest, chunk]), 0
        while start + size <= len(events):
            yield events.span(start, start + size)
            start, size = start + size, next(sizes)
        rest = events.take(range(start, len(events)))
    if len(rest):
        yield rest


@contextmanager
def _new_state(state: Path | None) -> Iterator[None]:
    """Refuse a folder that already holds a state, and delete the new state if the simulation fails."""
    if state is not None and (state / FILE_NAME).exists():
        raise StoreError(
            f"{state} already holds a state, which simulated answers would spoil; choose an empty folder"
        )
    try:
        yield
    except BaseException:
        if state is not None and state.is_dir():
            (state / FILE_NAME).unlink(missing_ok=True)
        raise


def _check_test(test: Labelled, data: Labelled | IndexedFile, schema: Schema) -> None:
    try:
        if warning := schema.lacks(
            test.events, (data if isinstance(data, IndexedFile) else data.events).features
        ):
            log.warning("In the test set, %s", warning)
    except InputError as error:
        raise InputError(f"in the test set, {error}") from None
    classes, labels = Classes(filter(None, set(data.labels))), sorted(filter(None, set(test.labels)))
    if classes.names and not any(map(classes.find, labels)):
        raise InputError(
            f"the test set's labels, {labels[:5]}, are none of the classes {sorted(classes.names)[:5]}"
        )


def _default_step(task: Task, events: int) -> int:
    share = task.budget.labeller.share
    if task.routing.defer and (total := task.labellers[task.routing.defer].total):
        share = min(total / max(events, 1), 1 / MIN_CASCADE_STEP)
    per_label = int(1 / share) if share else DEFAULT_STEP
    return min(MAX_STEP, max(per_label, events // MAX_STEPS_THAT_ASK, 1))


def _longest_step(task: Task, labels: Sequence[str | None]) -> int:
    """The size to which a step may grow without changing the result."""
    people = task.budget.labeller
    if people.total is None or people.open < people.total:
        return 1  # The limit on open questions would hold back the labels that a long step earns.
    if task.simulation.shuffle:
        return MAX_STEP
    # Where a label repeats clearly more often than by chance, as in a time series, the latest answer matters.
    by_chance = sum(count**2 for count in Counter(labels).values()) / len(labels)
    if sum(map(operator.eq, labels, labels[1:])) > by_chance + 3 * by_chance**0.5:
        return 1
    return min(MAX_STEP, len(labels) // MIN_STEPS_IN_ORDER)


class _Run(Loop):
    """The embedded loop, with a crowd that answers and a clock that follows the events."""

    def __init__(
        self,
        task: Task,
        data: Labelled | IndexedFile,
        examples: list[int],
        test: Labelled | None,
        state: Path | None,
    ) -> None:
        self.events = 0
        self._data = data
        self._crowd = Crowd(data, task.simulation, task.seed)
        self._now = float(int(time.time()))
        classes = Classes([*task.class_names, *self._crowd.classes])
        described = {name: task.descriptions.get(name, "") for name in classes.names}
        named = described if task.labellers or task.descriptions else classes.names
        self.test = test
        super().__init__(structs.replace(task, classes=named), state, clock=lambda: self._now)
        self.on_predictions: Callable[[list[Prediction]], None] | None = None
        self._before_last_quarter = (0, 0)
        self._answers: list[tuple[float, int, Answer]] = []
        """A heap of the crowd's answers, each with the time at which it arrives."""
        self._delays, self._order = np.random.default_rng([task.seed, 4]), count()
        self.trainer.add_examples(data.take(examples))
        self._spelling = {label: classes.find(label) for label in set(data.labels)}
        self._examples = set(examples)
        self._unlabelled = Scorer(task, np.random.default_rng([task.seed, 5]))
        self._right = 0
        self._labeller = Counter[str]()
        """If the task defers: how often its labeller would have answered, agreed and been right."""
        self.routed = Routed()

    def advance(self, events: Batch) -> None:
        start, data = self.events, self._data
        if self.task.routing.defer and 4 * start <= 3 * len(data):
            self._before_last_quarter = start, self._calls_deferred()
        found: dict[int, Prediction] = {}
        self._now += len(events) / self.task.simulation.rate
        self._take_answers()
        rows = [row for row in range(start, start + len(events)) if data.labels[row] or data.answers[row]]
        self.events += len(events)
        if len(rows) < len(events):
            places = np.array(rows, dtype=np.intp) - start
            others = np.delete(np.arange(len(events)), places)
            self._score_unlabelled(passed := events.pick(others), start)
            if self.on_predictions:
                self._turn()
                release = self.trainer.release
                scores = (
                    Predictor(release).assess(passed)[0] if release else Scores.without_model(len(passed))
                )
                found.update(zip((start + others).tolist(), self._predictions(passed, scores), strict=True))
            events = events.pick(places)
        if rows:
            scores = self.step(events, "simulation", self.events - len(rows))
            truths = [None if row in self._examples else self._spelling[data.labels[row]] for row in rows]
            self.routed.add(scores, truths)
            self._right += sum(compress(map(operator.eq, truths, scores.labels), truths))
            if self.task.routing.defer:
                self._compare_with_labeller(rows, scores.labels, truths)
            if self.on_predictions:
                found.update(zip(rows, self._predictions(events, scores), strict=True))
        if self.on_predictions:
            self.on_predictions([found[row] for row in sorted(found)])
        self._put_to_crowd(self.ask())
        self._take_answers()

    def deferred(self) -> tuple[int | None, float | None, float | None, float | None]:
        """The figures about the cascade, in the order of the result's last fields."""
        if not self.task.routing.defer:
            return None, None, None, None
        (events, calls), spent, counts = self._before_last_quarter, self._calls_deferred(), self._labeller
        agreement = counts["agreed"] / counts["answered"] if counts["answered"] else None
        alone = counts["right"] / self.routed.events if self.routed.events else None
        return spent, (spent - calls) / max(1, self.events - events), agreement, alone

    def _compare_with_labeller(
        self, rows: Sequence[int], finals: Sequence[str | None], truths: Sequence[str | None]
    ) -> None:
        for row, final, truth in zip(rows, finals, truths, strict=True):
            if said := self._crowd.would_say(self.task.routing.defer or "", row):
                self._labeller.update(answered=1, agreed=said == final, right=said == truth)

    def _calls_deferred(self) -> int:
        return spending(self.task, self.store.counters())[self.task.routing.defer or ""].calls

    def _new_trainer(self, held_out: Labelled | None) -> Trainer:
        self.test = self.test or held_out
        return Trainer(self.ledger, held_out, test=self.test, stream_length=len(self._data))

    def _new_transport(self, scorer: Scorer) -> LocalTransport:
        return LocalTransport(scorer, SimulatedModels(self._crowd) if self.task.labellers else None)

    def _put_to_crowd(self, questions: Sequence[Question]) -> None:
        settings = self.task.simulation
        for question in questions:
            mean = settings.delay if question.role == "labeller" else settings.expert_delay
            due = self._now + answer_delay(mean, self._delays)
            heapq.heappush(self._answers, (due, next(self._order), self._crowd.answer(question)))

    def _take_answers(self) -> None:
        arrived = []
        while self._answers and self._answers[0][0] <= self._now:
            arrived.append(heapq.heappop(self._answers)[2])
        self.receive(arrived)

    def _score_unlabelled(self, events: Batch, start: int) -> None:
        """Pass on events that have no label to answer with. They earn budget, and join the sample."""
        self._unlabelled.score(events)
        self.store.count(Span("simulation", start, start + len(events), {"events": len(events)}))
        self.trainer.consider(Shortlist(sample=self._unlabelled.shortlist().sample))

    def finish(self) -> None:
        """Wait for the last answers, and let the learner spend what it has saved."""
        while (questions := self.ask(final=True)) or self._answers:
            self._put_to_crowd(questions)
            self._take_answers()
            if self._answers:
                self._now = self._answers[0][0]
        self.trainer.fit(thoroughly=True)

    def importances(self) -> dict[str, float]:
        if (release := self.trainer.release) is None:
            return {}
        data = self.test or self._data
        rows = np.unique(np.linspace(0, len(data) - 1, EVENTS_EXPLAINED).astype(int)).tolist()
        return field_importances(release, data.take(rows).events)

    def test_routing(self) -> Routed | None:
        if self.test is None or (release := self.trainer.release) is None:
            return None
        routed, find = Routed(), self.ledger.classes.find
        truths = (find(label) or label for label in self.test.labels)
        for part in in_parts(self.test.events):
            routed.add(Predictor(release).assess(part)[0], list(islice(truths, len(part))))
        return routed

    def point(self, test: Labelled | None) -> Checkpoint:
        self._turn()
        asked, release = Counter(self.store.counters()), self.trainer.release
        labels = asked["label_questions"] + asked["call_questions"]
        expert_labels = asked["review_questions"] + asked["audit_questions"]
        in_stream = self._right / self.routed.events if self.routed.events else None
        on_test = accuracy(release.model if release else None, test)
        return Checkpoint(self.events, labels, expert_labels, in_stream, on_test)

    def cleaning(self) -> Cleaning:
        cleaning, verdicts, classes = Cleaning(), self.trainer.verdicts(), self.ledger.classes
        for history in (history for page in all_histories(self.store) for history in page):
            leading = history.leading_vote(classes)
            if leading is None or (truth := classes.find(self._crowd.truth(history.event))) is None:
                continue
            trusted, verdict = history.trusted(), verdicts.get(history.key)
            best = trusted[0] if trusted else verdict.label if verdict else leading
            suspect = bool(verdict and verdict.suspect)
            cleaning.clean += best == truth
            if leading == truth:
                cleaning.right += 1
                cleaning.doubted += suspect
            else:
                cleaning.wrong += 1
                cleaning.corrected += bool(trusted) and best == truth
                cleaning.suspected += suspect
        return cleaning
