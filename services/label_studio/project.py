"""One role's project in Label Studio. Every step may be repeated after a failure."""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec

from labelsieve.core.messages import ROLES, Answer, Question, Role, key_of
from labelsieve.task import Task

from . import translation
from .rest_api import PAGE, Filter, NotFoundError, Project, StudioClient, StudioTask

OVERLAP = timedelta(seconds=15)
"""How far each poll looks back before the last, since a change is timestamped before it is visible."""

Deliver = Callable[[Sequence[Answer]], Awaitable[object]]

log = logging.getLogger(__name__)


class RoleProject:
    """Adds a role's questions to its project, and collects the annotations as answers."""

    def __init__(self, client: StudioClient, task: Task, role: Role, experts: Sequence[str]) -> None:
        self._client, self._task, self._role = client, task, role
        self._allowed = {name.lower() for name in experts} if role == "expert" else None
        self._users: dict[int, str] = {}
        self.start_over()

    def start_over(self) -> None:
        """Find the project again, and look at all its tasks."""
        self._id: int | None = None
        self._polled_at: datetime | None = None
        self._unchecked: list[Filter] | None = []
        """The filters that select the tasks not yet checked since the start, or None once all have been."""

    async def add(self, question: Question) -> None:
        """Add a question as a task, unless the project has it. Label Studio would import it twice."""
        states = map(translation.state_of, await self._tasks([_about(question.key)]))
        if not any(state and state.question == question.id for state in states):
            if question.exclude:
                self._users = await self._client.users()
            task = translation.new_task(question, self._task, self._users)
            await self._client.change("POST", f"projects/{self._id}/import", [task])

    async def withdraw(self, question: Question) -> None:
        await withdraw(self._client, self._task, [question.id])

    async def poll(self, deliver: Deliver) -> None:
        """Deliver the answers that changed since the last poll, and those on one more page of older tasks."""
        if self._id is None:
            await self._find()
        started = self._client.clock
        if self._polled_at:
            changed: Filter = ("updated_at", "Datetime", "greater", _timestamp(self._polled_at - OVERLAP))
            rest: list[Filter] | None = []
            while rest is not None:
                rest = await self._collect([changed, *rest], deliver)
        if self._unchecked is not None:
            self._unchecked = await self._collect(self._unchecked, deliver)
        self._polled_at = started
        if started is None:
            self._unchecked = self._unchecked or []  # With no clock to go by, sweep again and again.

    async def _collect(self, filters: list[Filter], deliver: Deliver) -> list[Filter] | None:
        """Deliver one page's answers, and return the filters for the next page, if there is one.

        Pages are selected by id, since page numbers shift as tasks change.
        """
        tasks = await self._tasks(filters)
        authors = {translation.author(annotation) for task in tasks for annotation in task.annotations}
        if authors - self._users.keys() - {None}:
            self._users = await self._client.users()
        seen = set()
        for task in reversed(tasks):
            if state := translation.state_of(task):
                with suppress(NotFoundError):
                    if state.question in seen and all(a.was_cancelled for a in task.annotations):
                        # This task is a duplicate, from an import that was repeated.
                        await self._client.change("DELETE", f"tasks/{task.id}/")
                    else:
                        await self._collect_task(task, state, deliver)
                seen.add(state.question)
        return [("id", "Number", "less", tasks[-1].id)] if len(tasks) == PAGE else None

    async def _collect_task(self, task: StudioTask, state: translation.State, deliver: Deliver) -> None:
        update = translation.new_answers(task, state, self._users, self._allowed)
        # The answers are noted as sent only once Kafka has them. Sent twice, they count once.
        await deliver(update.answers)
        changes: dict[str, object] = {}
        if update.state != state:
            changes["meta"] = (task.meta or {}) | {translation.META: msgspec.to_builtins(update.state)}
        if task.is_labeled and all(sent.skip for sent in update.state.sent.values()):
            # Label Studio closes a task on any annotation, even an imported skip, so reopen it.
            done = {
                annotation.completed_by for annotation in task.annotations if not annotation.was_cancelled
            }
            changes |= {"is_labeled": False, "overlap": len(done) + 1}
            for name in update.uncounted:
                log.warning("task %d is offered again, as %s may not answer it", task.id, name)
        if changes:
            await self._client.change("PATCH", f"tasks/{task.id}/", changes)

    async def _tasks(self, filters: list[Filter]) -> list[StudioTask]:
        try:
            return await self._client.tasks(self._id or await self._find(), filters)
        except NotFoundError:
            self.start_over()
            raise

    async def _find(self) -> int:
        self._id = _project_of(await self._client.projects(), self._task, self._role)
        if self._id is None:
            wanted = translation.new_project(self._task, self._role)
            made = (await self._client.call("POST", "projects/", Project, json=wanted)).id
            # When its database is busy, Label Studio repeats a request, and so may create two projects.
            self._id = _project_of(await self._client.projects(), self._task, self._role) or made
            if made != self._id:
                await self._client.change("DELETE", f"projects/{made}/")
            log.info("made the project %r", wanted["title"])
        return self._id


async def erase(client: StudioClient, task: Task, keys: Sequence[str]) -> None:
    """Delete the tasks about the events with these keys."""
    await _delete(client, task, keys, lambda _: True)


async def withdraw(client: StudioClient, task: Task, questions: Collection[str]) -> None:
    """Delete the tasks of the questions with these ids, except those that somebody has labelled."""

    def is_needless(found: StudioTask) -> bool:
        state = translation.state_of(found)
        return bool(state and state.question in questions and all(a.was_cancelled for a in found.annotations))

    await _delete(client, task, set(map(key_of, questions)), is_needless)


async def _delete(
    client: StudioClient, task: Task, keys: Collection[str], chosen: Callable[[StudioTask], bool]
) -> None:
    projects = await client.projects()
    for project in filter(None, (_project_of(projects, task, role) for role in ROLES)):
        for key in keys:
            for found in filter(chosen, await client.tasks(project, [_about(key)])):
                with suppress(NotFoundError):
                    await client.change("DELETE", f"tasks/{found.id}/")


def _project_of(projects: Sequence[Project], task: Task, role: Role) -> int | None:
    """The id of the role's project. If several match, the oldest counts, as the others are copies."""
    marker = translation.marker(task, role)
    return min((project.id for project in projects if marker in (project.label_config or "")), default=None)


def _about(key: str) -> Filter:
    return ("data.event", "String", "equal", key)


def _timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
