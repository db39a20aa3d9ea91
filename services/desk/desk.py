"""What the desk does for each request, independently of HTTP and of the backend."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from itertools import product
from typing import get_args

import msgspec
from msgspec import structs

from labelsieve.core.classes import Classes, fold_label
from labelsieve.core.errors import FencedError, InputError
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer, Outcome, Purpose, Question, Role, key_of, question_id
from labelsieve.inputs.images import MAX_EMBEDDED_SIDE
from labelsieve.inputs.schema import Schema
from labelsieve.ledger.erasure import erased_among
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import read_histories
from labelsieve.ledger.replies import admit_outcome
from labelsieve.ledger.task_classes import known_classes, note_additions, under_present_names
from labelsieve.reporting.status import read_status
from labelsieve.runtime.health import Health
from labelsieve.runtime.retries import retry_async
from labelsieve.task import Task
from labelsieve.task.settings import seconds
from labelsieve.training.report import Report, read_report

from .accounts import Account, Accounts
from .api_bodies import AnswerRequest, ClassShown, Saved, Skipped, Turn
from .auth import require_expert
from .backend import Backend, LabelledFile, RefusedError
from .display import Display
from .follower import LedgerCursor, read_changes
from .overview import Overview, budget_states, overview
from .queue import QuestionQueue

POLL_SECONDS = 0.2
SAVE_SECONDS = 8.0
MAX_BEING_SAVED = 200
MAX_ANSWERS_TO_EVENT = 100
"""The most answers and undos that one account may give about one event."""
MAX_ROUNDS = 20
"""More questions of one purpose than any learner asks about one event."""
_ERASED = "That event was erased."
_TOO_OFTEN = "You have changed your answer about that event too often."


class DeskService:
    """Hands out questions, and checks and saves answers. Use it from one event loop."""

    def __init__(
        self,
        task: Task,
        backend: Backend,
        accounts: Accounts,
        health: Health,
        file: LabelledFile | None = None,
    ) -> None:
        self.task = task
        self.backend = backend
        self.health = health
        self.file = file
        leases = accounts.path.with_suffix(".leases")
        self.questions = QuestionQueue(seconds(task.desk.lease), self._handle, lease_file=leases)
        self._sign = accounts.sign
        self._fields = Schema(task.input)
        self._display = Display(task, MAX_EMBEDDED_SIDE)
        self._cursor = LedgerCursor()
        self._counters: dict[str, int] = {}
        self._report: Report | None = None
        self._reading = asyncio.Lock()
        self._saving: dict[bytes, asyncio.Task[None]] = {}

    async def follow(self) -> None:
        """Keep the queue up to date with the ledger, until cancelled."""
        while True:
            # If Redis was restored in the middle of a read, the next read notices and starts again.
            with suppress(FencedError):
                await retry_async(self.catch_up, self.health, "store")
            await asyncio.sleep(POLL_SECONDS)

    async def catch_up(self) -> None:
        async with self._reading:
            await self._read_ledger()
            self._report = await self.backend.read(read_report)

    async def _read_ledger(self) -> None:
        while True:
            changes = await self.backend.read(
                partial(read_changes, cursor=self._cursor, also=list(self.questions.unread))
            )
            self.health.moving("ledger")
            if changes is None:
                self._cursor = LedgerCursor()
                self.questions.forget_ledger()
                continue
            self._cursor, self._counters = changes.cursor, changes.counters or self._counters
            for history in changes.histories:
                self.questions.track(history)
            self.questions.trim()
            if not changes.more:
                return

    def classes(self) -> Classes:
        """The classes that the ledger will have once it holds every saved answer."""
        counters, changes = Counter(self._counters), self.questions.unread_counts()
        counters.update(note_additions(changes, counters, self._cursor.number + 1))
        counters.update(changes)
        return known_classes(self.task, +counters)

    def next(self, who: Account, queue: Role, besides: Collection[str] = ()) -> Turn:
        _check_role(who, queue)
        return self._turn(who, queue, self.questions.take(who.name, queue, besides), besides)

    async def hold(self, who: Account, handle: str) -> Turn:
        """Renew the lease on one question, and give no other in its place."""
        _, question = await self._find(who, handle)
        return self._turn(who, question.role, question if self.questions.renew(question, who.name) else None)

    async def skip(self, who: Account, handle: str) -> Skipped:
        history, question = await self._find(who, handle)
        if (skip := _own_skip(history, question, who)) is None:
            name = fingerprint("skip", handle, who.name, _answer_count(history, who))
            await self._save(skip := Answer(question.id, who.name, None, name, skip=True), history)
        self.questions.skip(question, who.name)
        return Skipped(skip.id)

    async def answer(self, who: Account, request: AnswerRequest) -> Saved:
        """Save an answer, even if somebody else holds the question or has answered it meanwhile."""
        history, question = await self._find(who, request.question)
        own = _own_answers(history, question, who)
        answer = _repeated(request, own, self.classes())
        if answer is None:
            label = await self._label(question, request)
            # With no id, a repeat is still the same answer, and the same label after an undo is a new one.
            given = (request.question, who.name, label, request.none_of_these, _answer_count(history, who))
            answer = Answer(
                question.id,
                who.name,
                label,
                request.id or fingerprint(*given),
                none_of_these=request.none_of_these,
                supersedes=own[-1].id if own else None,
            )
            if _answer_count(history, who) >= MAX_ANSWERS_TO_EVENT:
                raise RefusedError(HTTPStatus.CONFLICT, _TOO_OFTEN)
            if history.holds(answer):
                raise RefusedError(HTTPStatus.CONFLICT, "That id belongs to another answer. Use a new one.")
            self.questions.lease(question, who.name)
            await self._save(answer, history)
        self.questions.release(question, who.name)
        # A review's reason contains the model's guess, which after an undo would bias an audit of the same
        # event.
        audited = question.role == "expert" and (history.rounds("audit") or history.joined_audits)
        purpose = "audit" if audited else question.purpose
        reason = question.notes.reason if purpose == "review" else None
        return Saved(answer.id, None if answer.label is None else str(answer.label), purpose, reason)

    async def undo(self, who: Account, handle: str, answer_id: str) -> Turn:
        """Take back one's own answer or skip, and lease its question again."""
        history, question = await self._find(who, handle)
        undo = Answer(
            question.id, who.name, None, fingerprint("undo", answer_id), supersedes=answer_id, undo=True
        )
        if not history.holds(undo):
            own = [*_own_answers(history, question, who), _own_skip(history, question, who)]
            if not any(reply and reply.id == answer_id for reply in own):
                raise RefusedError(HTTPStatus.NOT_FOUND, "You gave no answer with that id to that question.")
            if _answer_count(history, who) + 1 >= MAX_ANSWERS_TO_EVENT:
                raise RefusedError(HTTPStatus.CONFLICT, _TOO_OFTEN)
            self.questions.lease(question, who.name)
            await self._save(undo, history)
        self.questions.unskip(who.name, question)
        self.questions.lease(question, who.name)
        return self._turn(who, question.role, question)

    async def add_outcome(self, who: Account, outcome: Outcome) -> None:
        require_expert(who, "Only an expert may send outcomes.")
        if (outcome.event is None) == (outcome.position is None):
            raise InputError("An outcome needs its `event` or its `position`, and not both.")
        classes = self.classes()
        if classes.match(outcome.label) is None and not (outcome.new_class or outcome.undo):
            raise InputError(f"{outcome.label!r} is not a class of this task.")
        if outcome.event:
            if not outcome.undo:
                admit_outcome(outcome, self._fields, classes, events_seen=0)
                _add_class(outcome.label, classes)
            if await self.backend.read(partial(erased_among, events=[outcome.event])):
                raise RefusedError(HTTPStatus.NOT_FOUND, _ERASED)
        await self._save(structs.replace(outcome, by=who.name))

    async def overview(self, who: Account) -> Overview:
        return overview(await self.backend.read(partial(read_status, self.task)), who)

    def _handle(self, question: Question) -> str:
        """The opaque id under which callers know a question.

        Its real id would reveal whether it is an audit.
        """
        return self.handle_of(question.id)

    def handle_of(self, name: str) -> str:
        return f"{key_of(name)}-{self._sign(f'question {name}')}"

    def _turn(
        self, who: Account, queue: Role, question: Question | None, besides: Collection[str] = ()
    ) -> Turn:
        report, classes = self._report, self.classes()
        descriptions = under_present_names(self.task, classes).descriptions
        return Turn(
            question=self._display.show(self._handle(question), question.event) if question else None,
            classes=[ClassShown(name, descriptions.get(name, "")) for name in classes.names],
            lease_seconds=self.questions.lease_seconds,
            waiting=len(self.questions.free(who.name, queue, besides)),
            skipped=self.questions.skipped(who.name, queue),
            held=self.questions.held_by_others(who.name, queue),
            budgets=budget_states(self.task, report),
            waiting_for_expert=report.waiting_for_expert if report else 0,
            finished=bool(self.file and self.file.is_finished()),
        )

    async def histories(self, keys: Sequence[str]) -> list[History]:
        """These events' histories, with the saved answers that the ledger does not have yet."""
        held = {key: self.questions.histories[key] for key in keys if key in self.questions.histories}
        if missing := [key for key in keys if key not in held]:
            held |= {h.key: h for h in await self.backend.read(partial(read_histories, keys=missing))}
        return [self.questions.histories.get(key, held[key]) for key in keys]

    async def _find(self, who: Account, handle: str) -> tuple[History, Question]:
        (history,) = await self.histories([key := key_of(handle)])
        if history.erased:
            raise RefusedError(HTTPStatus.NOT_FOUND, _ERASED)
        for question in history.questions.values():
            if self._handle(question) == handle:
                _check_role(who, question.role)
                return history, question
        # If this desk signed the handle, the question did exist. The store has lost it, and the trainer will
        # restore it.
        possible = (question_id(key, *asked) for asked in product(get_args(Purpose), range(MAX_ROUNDS)))
        if handle in map(self.handle_of, possible):
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "The desk's questions are being restored.")
        raise RefusedError(HTTPStatus.NOT_FOUND, "This task has no such question.")

    async def _label(self, question: Question, request: AnswerRequest) -> str | None:
        if request.none_of_these and (request.label is not None or question.role == "expert"):
            raise InputError("`none_of_these` is for the labellers' queue, with a null label.")
        if request.new_class and question.role != "expert":
            raise RefusedError(HTTPStatus.FORBIDDEN, "Only an answer in the experts' queue can add a class.")
        if request.label is None:
            return None
        if self.classes().find(request.label) is None:
            await self.catch_up()  # A desk that has just started may not know the added classes yet.
        classes = self.classes()
        label = _add_class(request.label, classes) if request.new_class else classes.find(request.label)
        if label is None:
            way = "`new_class`" if question.role == "expert" else "`none_of_these` and no label"
            raise InputError(f"{request.label!r} is not a class. If none fits, answer with {way}.")
        return label

    async def _save(self, reply: Answer | Outcome, history: History | None = None) -> None:
        """Save a reply, waiting at most SAVE_SECONDS.

        Saving continues after that, and a repeated request waits for the same attempt.
        """
        name = msgspec.json.encode(reply)

        async def send() -> None:
            try:
                await self.backend.send(reply)
                if history and isinstance(reply, Answer):
                    self.questions.add_saved(history, reply)
            finally:
                del self._saving[name]

        if name not in self._saving:
            if len(self._saving) >= MAX_BEING_SAVED:
                raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "Too many answers wait to be saved.")
            self._saving[name] = asyncio.create_task(send())
        attempt = self._saving[name]
        await asyncio.wait([attempt], timeout=SAVE_SECONDS)
        if not attempt.done():
            problem = f"Saving was not confirmed within {SAVE_SECONDS:g} seconds."
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, problem)
        attempt.result()


def _check_role(who: Account, queue: Role) -> None:
    if queue == "expert":
        require_expert(who, "That queue is for experts.")


def _add_class(name: str | int, classes: Classes) -> str:
    """The class of this name, which may be new. A removed one is refused, as its label would not count."""
    if not classes.find(label := classes.match(name) or classes.add(name)):
        raise InputError(f"The class {label!r} was removed. `labelsieve classes add` brings it back.")
    return label


def _own_answers(history: History, question: Question, who: Account) -> list[Answer]:
    return [a for a in history.standing if (a.question, a.labeller) == (question.id, who.name)]


def _own_skip(history: History, question: Question, who: Account) -> Answer | None:
    return next((s for s in history.skips if (s.question, s.labeller) == (question.id, who.name)), None)


def _answer_count(history: History, who: Account) -> int:
    return sum(not reply.skip for reply in history.replies_by(who.name))


def _repeated(request: AnswerRequest, own: list[Answer], classes: Classes) -> Answer | None:
    """The standing answer that this request sends again, even if its class has gone since."""

    def said(reply: Answer | AnswerRequest) -> tuple[str | None, bool]:
        label = classes.find(reply.label) or reply.label
        return None if label is None else fold_label(label), reply.none_of_these

    return next((a for a in own if request.id in (None, a.id) and said(a) == said(request)), None)
