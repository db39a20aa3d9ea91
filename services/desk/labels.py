"""The page of past labels. Labellers see their own there, and experts review any."""

from dataclasses import dataclass
from functools import partial
from typing import get_args
from urllib.parse import urlencode

from aiohttp import web

from labelsieve.core.messages import ROLES
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Verdict
from labelsieve.ledger.history import History
from labelsieve.ledger.store import PAGE
from labelsieve.ledger.task_classes import under_present_names
from labelsieve.reporting.search import Match, Search, Standing
from labelsieve.training.labels import read_verdicts

from .api_bodies import MAX_CORRECTIONS, QuestionShown
from .auth import Authenticator
from .desk import DeskService
from .display import Display
from .evidence import EvidenceFinder
from .pages import Pages, first_row

ROWS = MAX_CORRECTIONS
"""A whole page can be confirmed in one request."""
_FILTERS = ("text", "label", "labeller", "show")


@dataclass(frozen=True, slots=True)
class LabelRow:
    """One event as the page shows it."""

    event: QuestionShown
    label: str | None = None
    said: tuple[tuple[str, str | None], ...] = ()
    """Each answer about it, as the name of its author and its class."""
    others: tuple[str, ...] = ()
    """The classes besides `label` that somebody chose."""
    checked: bool = False
    verdict: Verdict | None = None
    concealed: bool = False
    id: str = ""
    """The event's own id, where it may be shown."""


class LabelPages:
    def __init__(self, desk: DeskService, auth: Authenticator, pages: Pages) -> None:
        self._desk, self._auth, self._pages = desk, auth, pages
        self._display, self._fields = Display(desk.task), Schema(desk.task.input)
        self._evidence = EvidenceFinder(desk)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/labels", self.show)]

    async def show(self, request: web.Request) -> web.Response:
        who, desk = await self._auth.admit(request), self._desk
        await desk.catch_up()
        own, classes = who.role != "expert", desk.classes()
        filters = _FILTERS[:2] if own else _FILTERS
        asked = {name: value for name in filters if (value := request.query.get(name, "").strip())}
        search = Search(
            classes,
            self._fields,
            {} if own else await desk.backend.read(read_verdicts),
            asked.get("text", ""),
            asked.get("label", ""),
            who.name if own else asked.get("labeller", ""),
            next((standing for standing in get_args(Standing) if standing == asked.get("show")), ""),
            own,
        )
        found = await self._find(search)
        start = first_row(request, len(found), ROWS)
        histories = await desk.histories([match.key for match in found[start : start + ROWS]])
        return self._pages.render(
            request,
            "labels.html",
            who=who,
            tab="labels",
            rows=[self._row(history, search) for history in histories if not history.erased],
            evidence=await self._evidence.find(histories, search.verdicts),
            total=len(found),
            start=start,
            size=ROWS,
            doubted=sum(verdict.suspect for verdict in search.verdicts.values()),
            classes=dict.fromkeys(classes.names, "") | under_present_names(desk.task, classes).descriptions,
            asked=asked,
            link=lambda start: "labels?" + urlencode(asked | {"start": start}),
        )

    async def _find(self, search: Search) -> list[Match]:
        """Every match: the most doubted first among labels that nobody has checked, and else the newest."""
        read, found = self._desk.backend.read, []
        # A page at a time, so that a long search holds up no answer.
        for after in range(0, await read(lambda store: store.length()), PAGE):
            found += await read(partial(search.matches_in, after=after))
        found.reverse()
        if search.standing in ("doubted", "unchecked"):
            found.sort(key=lambda match: -match.suspicion)
        return found

    def _row(self, history: History, search: Search) -> LabelRow:
        event, label = self._display.show(history.key, history.event), search.label_of(history)
        if search.conceals(history):
            return LabelRow(event, concealed=True)
        if search.own:
            return LabelRow(event, label)
        find = search.classes.find
        answers = [(answer.labeller, answer.label) for role in ROLES for answer in history.said_by(role)]
        answers += {e.by or e.labeller or e.source: e.label for e in history.examples}.items()
        said = tuple((name, None if given is None else find(given) or str(given)) for name, given in answers)
        others = dict.fromkeys(name for _, given in answers if (name := find(given)) and name != label)
        return LabelRow(
            event,
            label,
            said,
            tuple(others),
            bool(history.trusted()),
            search.verdict_on(history),
            id=search.id_of(history),
        )
