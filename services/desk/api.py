"""The HTTP API, which the pages use too."""

from http import HTTPStatus
from typing import TypeVar

import msgspec
from aiohttp import web

from labelsieve.core.errors import InputError
from labelsieve.core.messages import Event, Outcome
from labelsieve.inputs.schema import Schema

from .api_bodies import AnswerRequest, CorrectionsRequest, NextRequest, QuestionRequest, UndoRequest
from .auth import Authenticator
from .corrections import correct
from .desk import DeskService

Body = TypeVar("Body")


def json_response(body: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


class Api:
    def __init__(self, desk: DeskService, auth: Authenticator) -> None:
        self._desk = desk
        self._auth = auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/next", self.next),
            web.post("/api/hold", self.hold),
            web.post("/api/release", self.release),
            web.post("/api/answer", self.answer),
            web.post("/api/skip", self.skip),
            web.post("/api/undo", self.undo),
            web.post("/api/outcome", self.outcome),
            web.post("/api/labels", self.labels),
            web.get("/api/overview", self.overview),
        ]

    async def next(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, NextRequest)
        if body.unskip:
            self._desk.questions.unskip(who.name)
        queue = body.queue or ("expert" if who.role == "expert" else "labeller")
        return json_response(self._desk.next(who, queue, body.besides))

    async def hold(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, QuestionRequest)
        return json_response(await self._desk.hold(who, body.question))

    async def release(self, request: web.Request) -> web.Response:
        self._desk.questions.release_all((await self._auth.admit(request)).name)
        return json_response({})

    async def answer(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, AnswerRequest)
        return json_response(await self._desk.answer(who, body))

    async def skip(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, QuestionRequest)
        return json_response(await self._desk.skip(who, body.question))

    async def undo(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, UndoRequest)
        return json_response(await self._desk.undo(who, body.question, body.answer))

    async def outcome(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, Outcome)
        if event := body.event:
            kept = Schema(self._desk.task.input).kept(event.data)
            body = msgspec.structs.replace(body, event=Event(event.id, kept))
        await self._desk.add_outcome(who, body)
        return json_response({})

    async def labels(self, request: web.Request) -> web.Response:
        who, body = await self._auth.admit(request), await _body(request, CorrectionsRequest)
        return json_response(await correct(self._desk, who, body))

    async def overview(self, request: web.Request) -> web.Response:
        return json_response(await self._desk.overview(await self._auth.admit(request)))


async def _body(request: web.Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not valid: {error}") from None
