"""The HTTP API, which the pages use too."""

from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import TypeVar, get_type_hints

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from labelsieve.core.errors import InputError
from labelsieve.core.messages import Event, Outcome
from labelsieve.inputs.schema import Schema

from .accounts import Account
from .api_bodies import (
    AnswerRequest,
    Corrected,
    CorrectionsRequest,
    Done,
    NextRequest,
    QuestionRequest,
    Saved,
    Skipped,
    Turn,
    UndoRequest,
)
from .auth import Authenticator
from .corrections import correct
from .desk import DeskService
from .openapi import Operation
from .overview import Overview

Body = TypeVar("Body")


def json_response(body: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


class Api:
    """The requests of labellers and experts.

    A handler's signature and docstring are its description: they decide how its body is read, and what
    /api/openapi.json says of it.
    """

    def __init__(self, desk: DeskService, auth: Authenticator) -> None:
        self._desk = desk
        self._auth = auth

    def operations(self) -> Iterator[tuple[Operation, Handler]]:
        posts = (
            self.next,
            self.hold,
            self.release,
            self.answer,
            self.skip,
            self.undo,
            self.outcome,
            self.labels,
        )
        for act in posts:
            yield self._operation("POST", act)
        yield self._operation("GET", self.overview)

    async def next(self, who: Account, body: NextRequest) -> Turn:
        """Take your next question, or renew the lease on the one that you hold."""
        if body.unskip:
            self._desk.questions.unskip(who.name)
        queue = body.queue or ("expert" if who.role == "expert" else "labeller")
        return self._desk.next(who, queue, body.besides)

    async def hold(self, who: Account, body: QuestionRequest) -> Turn:
        """Renew the lease on one question."""
        return await self._desk.hold(who, body.question)

    async def release(self, who: Account) -> Done:
        """End all your leases."""
        self._desk.questions.release_all(who.name)
        return Done()

    async def answer(self, who: Account, body: AnswerRequest) -> Saved:
        """Answer a question, or abstain with a null label."""
        return await self._desk.answer(who, body)

    async def skip(self, who: Account, body: QuestionRequest) -> Skipped:
        """Leave a question to others."""
        return await self._desk.skip(who, body.question)

    async def undo(self, who: Account, body: UndoRequest) -> Turn:
        """Take back your answer or skip, and get its question again."""
        return await self._desk.undo(who, body.question, body.answer)

    async def outcome(self, who: Account, body: Outcome) -> Done:
        """Report an event's true label. This is for experts."""
        if event := body.event:
            kept = Schema(self._desk.task.input).kept(event.data)
            body = msgspec.structs.replace(body, event=Event(event.id, kept))
        await self._desk.add_outcome(who, body)
        return Done()

    async def labels(self, who: Account, body: CorrectionsRequest) -> Corrected:
        """Correct past labels, or take the corrections back."""
        return await correct(self._desk, who, body)

    async def overview(self, who: Account) -> Overview:
        """Get the figures of the Overview page."""
        return await self._desk.overview(who)

    def _operation(self, method: str, act: Callable[..., Awaitable[object]]) -> tuple[Operation, Handler]:
        types = get_type_hints(act)
        kind = types.get("body")

        async def handle(request: web.Request) -> web.Response:
            who = await self._auth.admit(request)
            return json_response(await (act(who, await _body(request, kind)) if kind else act(who)))

        return Operation(method, act.__name__, act.__doc__ or "", kind, types["return"]), handle


async def _body(request: web.Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not valid: {error}") from None
