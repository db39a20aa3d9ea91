"""The label-studio service. It turns questions into Label Studio tasks, and annotations into answers."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain

import aiohttp
from aiokafka import ConsumerRecord

from labelsieve.core.errors import InputError, TaskError
from labelsieve.core.messages import Answer, Role
from labelsieve.kafka.agents import run_agents
from labelsieve.kafka.answering import AnsweredQuestions
from labelsieve.kafka.host import Host, start_host
from labelsieve.kafka.reader import Reader, Records
from labelsieve.kafka.records import read_question, rejection_message, reply_message
from labelsieve.kafka.scan import scanner
from labelsieve.kafka.writer import Writer
from labelsieve.runtime.retries import retry_async
from labelsieve.runtime.settings import setting
from labelsieve.task import LabelStudio, Task
from labelsieve.task.settings import seconds

from .project import RoleProject, erase, withdraw
from .rest_api import TIMEOUT, TOKEN_SETTING, StudioClient
from .settled import SettledQuestions

DEFAULT_PORT = 8006
QUESTIONS_AT_A_TIME = 20
"""Batches are small because each question takes two requests, and answers are fetched between batches."""


class RoleAgent:
    """Fills and polls one role's project. Only the replica that holds the role's topic does so."""

    def __init__(
        self,
        host: Host,
        project: RoleProject,
        reader: Reader,
        writer: Writer,
        poll: float,
        settled: SettledQuestions,
    ) -> None:
        self.reader, self._settled = reader, settled
        self.reader.batch_size = QUESTIONS_AT_A_TIME
        self._host, self._project, self._writer, self._poll = host, project, writer, poll
        self._part = f"project for {reader.topic}"
        self._poll_at = 0.0
        self._answered = AnsweredQuestions(host, lambda answer: not answer.skip)
        self._settled_earlier: SettledQuestions | None = None
        host.health.expect(self._part)

    async def handle(self, records: Records) -> None:
        if batch := list(chain.from_iterable(records.values())):
            await self._answered.update(batch)
            self._settled_earlier = self._settled_earlier or await self._settled_since(batch[0])
            for record in batch:
                await self._add(record)
            # Only now that Label Studio has them are the questions committed.
            self.reader.finish(records)
            await self.reader.commit()
        if not self.reader.holds_any:
            self._project.start_over()
            self._host.health.done(self._part)
        elif time.monotonic() >= self._poll_at:
            await retry_async(partial(self._project.poll, self._deliver), self._host.health, self._part)
            self._poll_at = time.monotonic() + self._poll

    async def _settled_since(self, first: ConsumerRecord) -> SettledQuestions:
        """What was settled after this question was asked. A crash repeats questions, but not their labels."""
        settled = SettledQuestions()
        async with scanner(self._host.topics.labels, self._host.health) as labels:
            for partition, (_, end) in (await labels.bounds()).items():
                start = await labels.offset_at(partition, first.timestamp / 1000)
                async for page in labels.pages(partition, end if start is None else start, end):
                    for record in page:
                        settled.take(record.value or b"")
        return settled

    async def _add(self, record: ConsumerRecord) -> None:
        try:
            question = read_question(record)
            if any(question in done for done in (self._answered, self._settled, self._settled_earlier or ())):
                return
            await retry_async(partial(self._project.add, question), self._host.health, self._part)
            if question in self._settled:  # That happened while its task was being added.
                await retry_async(partial(self._project.withdraw, question), self._host.health, self._part)
        except InputError as error:
            rejection = rejection_message(record, str(error), quote=False)
            await self._writer.send(self._host.topics.rejected, [rejection])

    async def _deliver(self, answers: Sequence[Answer]) -> None:
        await self._writer.send(self._host.topics.answers, [reply_message(answer) for answer in answers])


class LabelsAgent:
    """Follows the labels topic, and deletes the tasks of erased events and of settled questions."""

    def __init__(self, host: Host, client: StudioClient, reader: Reader, settled: SettledQuestions) -> None:
        self.reader = reader
        self._host, self._client, self._settled = host, client, settled

    async def handle(self, records: Records) -> None:
        batch, task, health = list(chain.from_iterable(records.values())), self._host.task, self._host.health
        if keys := [r.key.decode(errors="replace") for r in batch if r.key and r.value is None]:
            await retry_async(partial(erase, self._client, task, keys), health, "erasing")
        if questions := {
            name for record in batch if record.value for name in self._settled.take(record.value)
        }:
            await retry_async(partial(withdraw, self._client, task, questions), health, "withdrawing")
        self.reader.finish(records)
        await self.reader.commit()


def serve(task: Task) -> None:
    if task.label_studio is None:
        raise TaskError("label_studio: the task has no such table; add one, with the server's `url`")
    if not (token := setting(TOKEN_SETTING)):
        raise TaskError(f"set LABELSIEVE_{TOKEN_SETTING} to a personal access token of Label Studio")
    settings: LabelStudio = task.label_studio
    host = start_host("label-studio", task, DEFAULT_PORT)
    group, settled = f"{task.name}.{host.service}", SettledQuestions()

    @asynccontextmanager
    async def asking(role: Role) -> AsyncIterator[RoleAgent]:
        reader = Reader(host.topics.questions_for(role), f"{group}.{role}", host.health)
        async with aiohttp.ClientSession(timeout=TIMEOUT) as session, Writer(host.health) as writer, reader:
            project = RoleProject(StudioClient(session, settings.url, token), task, role, settings.experts)
            yield RoleAgent(host, project, reader, writer, seconds(settings.poll), settled)

    @asynccontextmanager
    async def deleting() -> AsyncIterator[LabelsAgent]:
        reader = Reader(host.topics.labels, f"{group}.erasure", host.health)
        async with aiohttp.ClientSession(timeout=TIMEOUT) as session, reader:
            yield LabelsAgent(host, StudioClient(session, settings.url, token), reader, settled)

    roles: list[Role] = ["labeller", "expert"] if settings.experts else ["labeller"]
    run_agents(host, erasure=deleting, **{role: partial(asking, role) for role in roles})
