"""Putting the web application together, and running it."""

import asyncio
import logging
import signal
import socket
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from labelsieve.core.errors import InputError, LabelsieveError, TaskError
from labelsieve.inputs.records import MAX_RECORD_BYTES

from .accounts import Accounts
from .api import Api, json_response
from .api_bodies import Problem
from .auth import Authenticator, refuse_cross_site
from .backend import RefusedError
from .classes import ClassPages
from .desk import DeskService
from .groups import GroupPages
from .history import HistoryPages
from .labels import LabelPages
from .openapi import describe
from .pages import Pages, redirect
from .predictions import PREDICT, PredictionApi

DESK = web.AppKey("desk", DeskService)
SHUTDOWN_SECONDS = 2.0
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


def make_app(desk: DeskService, accounts: Accounts) -> web.Application:
    auth = Authenticator(accounts)
    pages = Pages(desk, auth)

    @web.middleware
    async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            refuse_cross_site(request)
            return await handler(request)
        except (LabelsieveError, web.HTTPClientError) as error:
            status, problem = _problem(error)
        if request.path.startswith("/api/"):
            return json_response(Problem(problem), status)
        if status == HTTPStatus.UNAUTHORIZED:
            return redirect(request, "sign-in")
        return pages.render(request, "problem.html", status, problem=problem)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[explain], client_max_size=MAX_RECORD_BYTES)
    app[DESK] = desk
    app.on_response_prepare.append(add_headers)
    app.add_routes(pages.routes())
    for kind in (GroupPages, LabelPages, ClassPages, HistoryPages):
        app.add_routes(kind(desk, auth, pages).routes())
    predictions = PredictionApi(desk, auth)
    operations = [*Api(desk, auth).operations(), (PREDICT, predictions.predict)]
    app.add_routes(web.route(operation.method, operation.path, handler) for operation, handler in operations)

    async def description(_: web.Request) -> web.Response:
        return json_response(describe([operation for operation, _ in operations]))

    app.router.add_get("/api/openapi.json", description)
    app.cleanup_ctx.append(predictions.lifetime)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    if not accounts.all() and not auth.provider:
        log.warning("Nobody can sign in yet. Make an account with: %s", accounts.how_to_add)
    return app


def listen(host: str, port: int, *, fix: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TaskError(f"cannot listen on {host}:{port} ({error.strerror}); {fix}") from None


def run_app(app: web.Application, listener: socket.socket) -> None:
    """Serve until a signal comes, or the backend fails."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # A shell starts background jobs with SIGINT ignored, and asyncio takes over only the default handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(app, listener))


async def _serve(app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        log.info("The desk is at http://%s:%d", *listener.getsockname()[:2])
        await asyncio.gather(app[DESK].backend.run(), app[DESK].follow())
    finally:
        await runner.cleanup()


def _problem(error: LabelsieveError | web.HTTPClientError) -> tuple[int, str]:
    if isinstance(error, RefusedError):
        return error.status, str(error)
    if isinstance(error, web.HTTPClientError):
        return error.status, f"{error.reason}."
    if isinstance(error, InputError):
        return HTTPStatus.BAD_REQUEST, str(error)
    # The cause may name paths and servers, which are for the log.
    log.warning("a request failed: %s", error)
    return HTTPStatus.SERVICE_UNAVAILABLE, "The desk cannot reach its data just now. Its log says why."
