"""Correcting past labels, many at a time, and taking the corrections back.

Where somebody's own answer is what counts, a correction replaces that answer. Otherwise it is an outcome,
which only an expert may send.
"""

import asyncio
from http import HTTPStatus

from labelsieve.core.errors import InputError
from labelsieve.core.messages import Answer, Outcome
from labelsieve.ledger.history import History
from labelsieve.reporting.search import open_audit, own_answer

from .accounts import Account
from .api_bodies import AnswerRequest, Corrected, CorrectionsRequest
from .backend import RefusedError
from .desk import DeskService


async def correct(desk: DeskService, who: Account, request: CorrectionsRequest) -> Corrected:
    """Save the corrections that can be saved, or undo them. Repeating a request changes nothing."""
    await desk.catch_up()  # A class may have been removed a moment ago.
    labels = {correction.key: correction.label for correction in request.corrections}
    refused, act = {}, _undo if request.undo else _save

    async def one(history: History) -> None:
        try:
            if history.erased or not history.entries:
                raise InputError("That event is not in the ledger. It may have been erased.")
            await act(desk, who, history, labels[history.key], request.id)
        except (InputError, RefusedError) as error:
            if isinstance(error, RefusedError) and error.status == HTTPStatus.SERVICE_UNAVAILABLE:
                raise
            refused[history.key] = str(error)

    await asyncio.gather(*map(one, await desk.histories(list(labels))))
    return Corrected(refused)


async def _save(desk: DeskService, who: Account, history: History, label: str, name: str) -> None:
    if _reply(history, who, name):
        return
    if not desk.classes().find(label):
        raise InputError(f"“{label}” is not a class. It may have been removed.")
    answer, is_expert = own_answer(history, who.name), who.role == "expert"
    if is_expert and (audit := open_audit(history)):
        await desk.answer(who, AnswerRequest(desk.handle_of(audit.id), label, name))
    elif answer and (not is_expert or _decides(answer, history)):
        await desk.answer(who, AnswerRequest(desk.handle_of(answer.question), label, name))
    else:
        await desk.add_outcome(who, Outcome(label, history.event, id=name))


async def _undo(desk: DeskService, who: Account, history: History, label: str, name: str) -> None:
    if (answer := _reply(history, who, name)) is None:
        await desk.add_outcome(who, Outcome(label, history.event, id=name, undo=True))
        return
    handle, again = desk.handle_of(answer.question), f"{name}-undo"
    if (before := _reply(history, who, answer.supersedes)) and not _reply(history, who, again):
        await desk.answer(who, AnswerRequest(handle, before.label, again, before.none_of_these))
    elif before is None and (latest := own_answer(history, who.name)) and latest.question == answer.question:
        await desk.undo(who, handle, latest.id)
        desk.questions.release(history.questions[answer.question], who.name)


def _reply(history: History, who: Account, name: str | None) -> Answer | None:
    return next((reply for reply in history.replies_by(who.name) if reply.id == name), None)


def _decides(answer: Answer, history: History) -> bool:
    """Whether this answer is an expert's that no outcome overrules, so that changing it changes the label."""
    trusted = history.trusted()
    return history.role_of(answer) == "expert" and not (trusted and trusted[1] == "outcome")
