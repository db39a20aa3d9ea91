"""The pages that people see."""

import re
import shlex
import time
from http import HTTPStatus

from aiohttp import web
from jinja2 import PackageLoader

from labelsieve.reporting.pages import templates
from labelsieve.reporting.sentences import span

from .auth import Authenticator, form_field, require_expert
from .backend import RefusedError
from .desk import DeskService
from .overview import budget_state

_PREFIX = re.compile(r"(/[\w.~-]+)+", re.ASCII)


def root(request: web.Request) -> str:
    """The URL of the desk's root. It is relative to this page, so that a proxy may add any prefix."""
    # A proxy that serves `/desk` without its final slash has to name the prefix.
    if _PREFIX.fullmatch(prefix := request.headers.get("X-Forwarded-Prefix", "").rstrip("/")):
        return f"{prefix}/"
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def redirect(request: web.Request, page: str) -> web.Response:
    return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": root(request) + page})


def first_row(request: web.Request, total: int, rows: int) -> int:
    """The number of a list's first row to show. A page past the end, as after a review, becomes the last."""
    asked = request.query.get("start", "")
    start = int(asked) if asked.isdecimal() and len(asked) < 20 else 0
    return start if start < total else max(0, total - 1) // rows * rows


class Pages:
    def __init__(self, desk: DeskService, auth: Authenticator) -> None:
        self._desk = desk
        self._auth = auth
        self._templates = templates(PackageLoader(__package__))
        self._templates.filters |= {
            "count": "{:,.10g}".format,
            "percent": "{:.0%}".format,
            "quoted": lambda path: shlex.quote(str(path)),
            "span": span,
            "state": budget_state,
        }

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.home),
            web.get("/sign-in", self.sign_in_form),
            web.post("/sign-in", self.sign_in),
            web.get("/sso", self.start_single_sign_on),
            web.get("/sso-callback", self.finish_single_sign_on),
            web.post("/sign-out", self.sign_out),
            web.get("/queue/{role:labeller|expert}", self.queue),
            web.get("/overview", self.overview),
        ]

    async def home(self, request: web.Request) -> web.Response:
        return redirect(request, f"queue/{(await self._auth.admit(request)).role}")

    async def sign_in_form(self, request: web.Request) -> web.Response:
        return self._sign_in_page(request, HTTPStatus.OK, name="", problem=None)

    async def sign_in(self, request: web.Request) -> web.Response:
        name, password = await form_field(request, "name"), await form_field(request, "password")
        response = redirect(request, "")
        try:
            await self._auth.sign_in(request, response, name, password)
        except RefusedError as error:
            return self._sign_in_page(request, error.status, name=name, problem=str(error))
        return response

    async def start_single_sign_on(self, request: web.Request) -> web.Response:
        try:
            return await self._auth.start_single_sign_on(request)
        except RefusedError as error:
            return self._sign_in_page(request, error.status, name="", problem=str(error))

    async def finish_single_sign_on(self, request: web.Request) -> web.Response:
        try:
            await self._auth.finish_single_sign_on(request, response := redirect(request, ""))
        except RefusedError as error:
            return self._sign_in_page(request, error.status, name="", problem=str(error))
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        who, response = await self._auth.admit(request, from_any_tab=True), redirect(request, "sign-in")
        if who.subject and self._auth.provider:
            try:
                if url := await self._auth.provider.sign_out_url(who.subject):
                    # The pages' security policy lets no form lead to another site, even by a redirect.
                    response = self.render(request, "signed-out.html", url=url)
                    response.headers["Refresh"] = f"0; url={url}"
            except RefusedError as error:
                problem = f"You are signed out of the desk only. {error}"
                response = self._sign_in_page(request, error.status, name="", problem=problem)
        self._desk.questions.release_all(who.name)
        self._auth.sign_out(request, response)
        return response

    async def queue(self, request: web.Request) -> web.Response:
        who, queue = await self._auth.admit(request), request.match_info["role"]
        if queue == "expert":
            require_expert(who, f"That queue is for experts, and {who.name} is signed in as a labeller.")
        declared = len(self._desk.task.class_names)
        return self.render(request, "queue.html", who=who, tab=queue, declared=declared, file=self._desk.file)

    async def overview(self, request: web.Request) -> web.Response:
        figures = await self._desk.overview(who := await self._auth.admit(request))
        return self.render(
            request, "overview.html", who=who, tab="overview", overview=figures, now=time.time()
        )

    def render(
        self, request: web.Request, template: str, status: int = HTTPStatus.OK, **values: object
    ) -> web.Response:
        common = {"task": self._desk.task.name, "root": root(request), "csrf": self._auth.csrf_token(request)}
        text = self._templates.get_template(template).render({"who": None, **common, **values})
        return web.Response(text=text, status=status, content_type="text/html")

    def _sign_in_page(
        self, request: web.Request, status: int, *, name: str, problem: str | None
    ) -> web.Response:
        accounts = self._auth.accounts
        nobody = not self._auth.provider and all(one.signs_in_with != "password" for one in accounts.all())
        return self.render(
            request,
            "sign-in.html",
            status,
            name=name,
            problem=problem,
            passwords=self._auth.passwords,
            single_sign_on=self._auth.provider is not None,
            how_to_add=nobody and accounts.how_to_add,
        )
