"""POST /api/predict."""

import asyncio
import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from itertools import islice
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta

from labelsieve.core.batch import Batch, Record, join
from labelsieve.core.errors import InputError, ModelError, StoreError
from labelsieve.core.messages import MAX_REASONS, Prediction
from labelsieve.serving.predictor import FOLLOW_SECONDS, Predictor
from labelsieve.serving.storage import StoredRelease

from .api import json_response
from .auth import Authenticator
from .backend import RefusedError
from .desk import DeskService
from .openapi import Operation

MAX_EVENTS = 1000
FEW = 32
"""Batches up to this size are scored on the event loop, as handing them to a thread would take longer."""

_Explain: Any = int | bool | None
PREDICT = Operation(
    "POST",
    "predict",
    "Predict an event, or a list of them. This needs a predictor's token.",
    Record | Annotated[list[Record], Meta(min_length=1, max_length=MAX_EVENTS)],
    Prediction | list[Prediction],
    {"explain": Annotated[int, Meta(ge=0, le=MAX_REASONS)] | bool},
)

log = logging.getLogger(__name__)


class PredictionApi:
    """Answers prediction requests. Those that arrive while others are being scored are scored together."""

    def __init__(self, desk: DeskService, auth: Authenticator) -> None:
        self._backend, self._auth = desk.backend, auth
        self._stored = StoredRelease()
        self._waiting: list[tuple[Batch, asyncio.Future[list[Prediction]]]] = []
        self._scoring: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._tried = asyncio.Event()

    async def predict(self, request: web.Request) -> web.Response:
        self._auth.admit_predictor(request)
        try:
            body = msgspec.json.decode(await request.read(), type=PREDICT.body)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Send an event, or a list of 1 to {MAX_EVENTS} events: {error}") from None
        records = body if isinstance(body, list) else [body]
        try:
            explain = msgspec.convert(request.query.get("explain"), _Explain, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"explain should be true, or a number of reasons up to {MAX_REASONS}.") from None
        # A desk that is never asked for a prediction holds no model.
        self._following = self._following or asyncio.create_task(self._follow())
        await self._tried.wait()
        try:
            predictor = self._predictor(explain)
            events = predictor.read(records)
            # Reasons take many times as long, so they are worked out where they hold up no other caller.
            is_slow = predictor.release.explain
            found = await (
                asyncio.to_thread(predictor.predict_batch, events) if is_slow else self._score(events)
            )
        except ModelError:
            raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "The desk has no model yet.") from None
        return json_response(found if isinstance(body, list) else found[0])

    async def lifetime(self, _: web.Application) -> AsyncIterator[None]:
        yield
        if self._following:
            self._following.cancel()

    def _predictor(self, explain: int | None) -> Predictor:
        return Predictor(Predictor(self._stored.release).release.explaining(explain))

    async def _follow(self) -> None:
        while True:
            try:
                await self._backend.read(self._stored.refresh)
            except (StoreError, ModelError) as error:
                log.warning("cannot read the latest model: %s", error)
            finally:
                self._tried.set()
            await asyncio.sleep(FOLLOW_SECONDS)

    async def _score(self, events: Batch) -> list[Prediction]:
        self._waiting.append((events, scored := asyncio.Future[list[Prediction]]()))
        if self._scoring is None or self._scoring.done():
            self._scoring = asyncio.create_task(self._score_waiting())
        return await asyncio.shield(scored)

    async def _score_waiting(self) -> None:
        while self._waiting:
            # A batch has one set of columns, and no caller's fields may change another's prediction.
            shape = _shape(self._waiting[0][0])
            alike = [item for item in self._waiting if _shape(item[0]) == shape]
            self._waiting = [item for item in self._waiting if _shape(item[0]) != shape]
            try:
                batch, predict = (
                    join([part for part, _ in alike]),
                    self._predictor(0).predict_batch,
                )
                found = iter(predict(batch) if len(batch) <= FEW else await asyncio.to_thread(predict, batch))
            except Exception as error:
                for _, scored in alike:
                    scored.set_exception(error)
            else:
                for events, scored in alike:
                    scored.set_result(list(islice(found, len(events))))


def _shape(events: Batch) -> object:
    return events.names, events.categories.keys(), events.texts is None
