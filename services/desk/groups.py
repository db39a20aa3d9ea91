"""The expert's page of unfamiliar events, on which a whole group is labelled or dismissed at once."""

import asyncio
import time
import uuid
from collections import OrderedDict
from http import HTTPStatus

from aiohttp import web

from labelsieve.core.errors import InputError
from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import MAX_NAME, Event, Outcome
from labelsieve.ledger.changes import Changes
from labelsieve.training.groups import MAX_GROUPS, MIN_MEMBERS, Group, read_groups

from .accounts import Account
from .auth import Authenticator, form_field, require_expert
from .backend import RefusedError
from .desk import DeskService
from .display import Display
from .pages import Pages, redirect

OFF_TOPIC = "off-topic"
SHOWN = 20
"""The most members that are shown, and so labelled. It takes about this many to teach the model a class."""
MAX_DISMISSED = 100
"""The most members by which the ledger remembers a dismissed group."""
REMEMBERED = 10 * MAX_GROUPS
"""How many shown groups are remembered. Groups keep changing, and an action applies to what was shown."""
REGROUPING_SECONDS = 20.0
"""How long the page waits for the trainer to group the events again after a decision."""


class GroupPages:
    def __init__(self, desk: DeskService, auth: Authenticator, pages: Pages) -> None:
        self._desk = desk
        self._auth = auth
        self._pages = pages
        self._display = Display(desk.task)
        self._shown: OrderedDict[str, Group] = OrderedDict()
        self._decided: set[str] = set()
        """The keys of the events that were decided here, and that the stored groups still hold."""
        self._decided_at = 0.0

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/unfamiliar", self.show), web.post("/unfamiliar", self.decide)]

    async def show(self, request: web.Request) -> web.Response:
        who, desk = await self._admit(request), self._desk
        await desk.catch_up()
        groups = await desk.backend.read(read_groups)
        self._decided &= {event.key for group in groups for event in group.members}
        # One decision often settles other groups of the same kind, so those are not offered meanwhile.
        regrouping = bool(self._decided) and time.monotonic() - self._decided_at < REGROUPING_SECONDS
        shown = [
            (
                self._remember(group),
                len(group.members),
                [self._display.show(e.key, e) for e in group.members[:SHOWN]],
            )
            for group in ([] if regrouping else groups)
            if self._decided.isdisjoint(event.key for event in group.members)
        ]
        changes = Changes(await desk.backend.read(lambda store: store.counters()))
        return self._pages.render(
            request,
            "groups.html",
            who=who,
            tab="unfamiliar",
            groups=shown,
            regrouping=regrouping,
            classes=desk.classes().names,
            saved="saved" in request.query,
            dismissals=changes.dismissals[::-1],
            fewest=MIN_MEMBERS,
            now=time.time(),
        )

    async def decide(self, request: web.Request) -> web.Response:
        """Label the members of a group that the expert saw and left ticked, or dismiss the group."""
        who, action = await self._admit(request), await form_field(request, "action")
        if (group := self._shown.get(await form_field(request, "group"))) is None:
            raise RefusedError(
                HTTPStatus.CONFLICT, "That page is out of date. Load it again. Nothing was saved."
            )
        if action == "dismiss":
            events = group.members[:: len(group.members) // MAX_DISMISSED + 1]
            await self._desk.backend.maintain(lambda task: task.dismiss(events, by=who.name))
        else:
            ticked = (await request.post()).getall("member", ())
            events = [event for event in group.members[:SHOWN] if event.key in ticked]
            label = OFF_TOPIC if action == "off-topic" else await form_field(request, action)
            if action not in ("new", "existing", "off-topic") or not label.strip() or len(label) > MAX_NAME:
                raise InputError("Choose a class, or type a name for the new one. Nothing was saved.")
            await self._label(who, events, label, new_class=action != "existing")
        self._decided.update(event.key for event in events)
        self._decided_at = time.monotonic()
        return redirect(request, "unfamiliar?saved")

    async def _label(self, who: Account, events: list[Event], label: str, *, new_class: bool) -> None:
        if not events:
            raise InputError("Tick at least one event. Nothing was saved.")
        await self._desk.catch_up()  # The class may have been removed a moment ago.
        name = uuid.uuid4().hex
        outcomes = (Outcome(label, event, id=name, new_class=new_class) for event in events)
        await asyncio.gather(*(self._desk.add_outcome(who, outcome) for outcome in outcomes))

    def _remember(self, group: Group) -> str:
        """Keep a group as it is shown, and return the name by which its form finds it again."""
        name = fingerprint([event.key for event in group.members[:SHOWN]])
        self._shown[name] = group
        self._shown.move_to_end(name)
        if len(self._shown) > REMEMBERED:
            self._shown.popitem(last=False)
        return name

    async def _admit(self, request: web.Request) -> Account:
        require_expert(who := await self._auth.admit(request), "That page is for experts.")
        return who
