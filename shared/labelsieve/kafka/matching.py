"""Finding the events to erase that are only on the topics, so that a replay cannot bring them back."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from aiokafka import ConsumerRecord

from labelsieve.core.entries import Condition
from labelsieve.core.errors import InputError
from labelsieve.core.messages import Event, Outcome, read_reply
from labelsieve.core.progress import step
from labelsieve.inputs.envelopes.connect import Version
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.versions import RowVersions
from labelsieve.kafka.events import EventDecoder, default_id
from labelsieve.kafka.scan import scanner
from labelsieve.kafka.topics import Topics
from labelsieve.ledger.erasure import Matcher
from labelsieve.runtime.health import Health
from labelsieve.task import Task


def match_topics(task: Task, condition: Condition, answers_read: int) -> Matcher:
    """Match the condition against the whole events topic, and the outcomes that the trainer has not read."""
    topics, decoder = Topics(task), EventDecoder(fields := Schema(task.input), topic=task.events_topic)
    matcher, versions = Matcher(condition, fields), RowVersions(task.input)

    def events_in(record: ConsumerRecord) -> Iterator[Event]:
        if record.topic == topics.events:
            for row, data in enumerate(decoder.rows_of(record.value, record.headers)):
                name = fields.id_of(data) or default_id(record, row)
                if type(data) is Version:
                    # A scorer fills in the long columns that an update leaves out.
                    with suppress(InputError):
                        yield Event(name, {**data, **versions.recognise(name, data).row})
                else:
                    yield Event(name, data)
        elif isinstance(reply := read_reply(record.value or b""), Outcome) and reply.event:
            yield reply.event

    async def read(topic: str, start: int) -> None:
        with step(f"Searching {topic}") as searching:
            async with scanner(topic, Health()) as records:
                bounds = await records.bounds()
                spans = {part: (min(max(first, start), end), end) for part, (first, end) in bounds.items()}
                searching.total = sum(end - first for first, end in spans.values())
                for partition, span in spans.items():
                    async for page in records.pages(partition, *span):
                        for record in page:
                            with suppress(InputError, RecursionError):
                                for event in events_in(record):
                                    matcher.take(event, raw=True)
                        searching.done += len(page)

    asyncio.run(read(topics.events, 0))
    asyncio.run(read(topics.answers, answers_read))
    return matcher
