"""The experts' page that lists who changed what."""

from functools import partial
from typing import get_args
from urllib.parse import urlencode

from aiohttp import web

from labelsieve.ledger.store import PAGE
from labelsieve.reporting.change_log import NOT_RECORDED, ChangeKind, ChangeLog

from .auth import Authenticator, require_expert
from .desk import DeskService
from .pages import Pages, first_row

ROWS = 100


class HistoryPages:
    def __init__(self, desk: DeskService, auth: Authenticator, pages: Pages) -> None:
        self._desk, self._auth, self._pages = desk, auth, pages

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/history", self.show)]

    async def show(self, request: web.Request) -> web.Response:
        require_expert(who := await self._auth.admit(request), "That page is for experts.")
        read = self._desk.backend.read
        log = ChangeLog(self._desk.task, await read(lambda store: store.counters()), conceal_audits=True)
        # A page at a time, so that a long ledger holds up no answer.
        for after in range(0, await read(lambda store: store.length()), PAGE):
            await read(partial(log.read, after=after))
        asked = {name: value for name in ("by", "kind") if (value := request.query.get(name))}
        found = log.newest_first(**asked)
        start = first_row(request, len(found), ROWS)
        return self._pages.render(
            request,
            "history.html",
            who=who,
            tab="history",
            rows=found[start : start + ROWS],
            total=len(found),
            start=start,
            size=ROWS,
            asked=asked,
            kinds=get_args(ChangeKind),
            people=sorted({one.by for one in log.newest_first() if one.by}),
            unknown=NOT_RECORDED,
            link=lambda start: "history?" + urlencode(asked | {"start": start}),
        )
