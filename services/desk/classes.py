"""The expert's page of classes, on which one is renamed, merged or removed after a confirmation."""

from functools import partial

from aiohttp import web

from labelsieve.core.errors import InputError
from labelsieve.maintenance.jobs import Maintenance
from labelsieve.training.labels import class_sizes

from .accounts import Account
from .auth import Authenticator, form_field, require_expert
from .desk import DeskService
from .pages import Pages, redirect

_FIELDS = ("action", "old", "new")


class ClassPages:
    def __init__(self, desk: DeskService, auth: Authenticator, pages: Pages) -> None:
        self._desk, self._auth, self._pages = desk, auth, pages

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/classes", self.show), web.post("/classes", self.change)]

    async def show(self, request: web.Request) -> web.Response:
        """List the classes or, if the query names a change, say what it would do and ask."""
        who = await self._admit(request)
        await self._desk.catch_up()
        sizes = await self._desk.backend.read(partial(class_sizes, self._desk.classes()))
        action, old, new = (request.query.get(name, "").strip() for name in _FIELDS)
        if action:
            _check(action, old, new)
            if old not in sizes or (action == "merge" and (new not in sizes or new == old)):
                raise InputError("Choose among the present classes, and two to merge. Nothing was changed.")
        change, saved = (action, old, new), "saved" in request.query
        return self._pages.render(
            request, "classes.html", who=who, tab="labels", sizes=sizes, change=change, saved=saved
        )

    async def change(self, request: web.Request) -> web.Response:
        who = await self._admit(request)
        action, old, new = [await form_field(request, name) for name in _FIELDS]
        _check(action, old, new)

        def job(task: Maintenance) -> None:
            task = task.acting_as(who.name)
            if action == "remove":
                task.remove_class(old)
            else:
                (task.rename_class if action == "rename" else task.merge_classes)(old, new)

        await self._desk.backend.maintain(job)
        return redirect(request, "classes?saved")

    async def _admit(self, request: web.Request) -> Account:
        require_expert(who := await self._auth.admit(request), "Only an expert may change the classes.")
        return who


def _check(action: str, old: str, new: str) -> None:
    if action not in ("rename", "merge", "remove") or not old or not (new or action == "remove"):
        raise InputError("Choose a class, and what to do with it. Nothing was changed.")
