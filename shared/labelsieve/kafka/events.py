"""Decoding records of the events topic into a batch of events."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from aiokafka import ConsumerRecord

from labelsieve.core.batch import Batch, LazyRecords, Record
from labelsieve.core.errors import InputError
from labelsieve.inputs.envelopes import Decoder, Payload
from labelsieve.inputs.envelopes.connect import Version
from labelsieve.inputs.layouts import read_json
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.versions import Recognised, RowVersions
from labelsieve.kafka.records import rejection_message
from labelsieve.kafka.writer import Message
from labelsieve.runtime.health import Health
from labelsieve.runtime.retries import retry_async
from labelsieve.runtime.settings import setting

Result = TypeVar("Result")
Refusal = tuple[ConsumerRecord, str, int | None]
"""A rejected record, the reason, and the row inside it if only that row is rejected."""

_partition = attrgetter("partition")


@dataclass(frozen=True, slots=True)
class Decoded:
    """What became of some Kafka records."""

    events: Batch
    origins: list[tuple[ConsumerRecord, int]]
    """For each event, the Kafka record that it came in, and its row within that record."""
    rejections: list[Message]
    counts: dict[int, Counter[str]]
    """For each partition, how many events, rejections and skipped tombstones or deletes it had."""
    versions: dict[int, Recognised]
    """The events that are versions of a database row, by their index in the batch."""


class EventDecoder:
    """Turns Kafka records into a batch, and into a rejection for each one that cannot be used."""

    def __init__(
        self, fields: Schema, versions: RowVersions | None = None, *, topic: str | None = None
    ) -> None:
        self.fields = fields
        self.envelopes = Decoder(fields, setting("REGISTRY"), setting("REGISTRY_AUTH"), topic)
        self.rows_of = self.envelopes.decode
        self._versions = versions or RowVersions(fields.spec)

    def follow(self, numbers: frozenset[str]) -> None:
        """From here on, reject an event that holds anything but a number in one of these features."""
        if numbers != self.fields.numbers:
            self.fields = Schema(self.fields.spec, numbers)

    def decode(self, records: Sequence[ConsumerRecord]) -> Decoded:
        """Decode these records. Raises RegistryUnavailableError if the same ones may decode later."""
        counts: dict[int, Counter[str]] = defaultdict(Counter)
        headers = [record.headers for record in records]
        values = self.envelopes.as_json([record.value for record in records], headers)
        if (
            events := self._alike(records, values, self.envelopes.sample_if_plain(values, headers))
        ) is not None:
            for partition, count in Counter(map(_partition, records)).items():
                counts[partition]["events"] = count
            return Decoded(events, list(zip(records, repeat(0))), [], counts, {})
        rows, origins, refused = self._unwrap(records, values, counts)
        id_of = self.fields.id_of
        ids = [id_of(data) or default_id(*origin) for data, origin in zip(rows, origins, strict=True)]
        versions, incomplete = self._recognise(rows, ids)
        events, problems = self.fields.sift(rows, ids)
        if problems := problems | incomplete:
            usable = [i for i in range(len(rows)) if i not in problems]
            versions = {place: versions[i] for place, i in enumerate(usable) if i in versions}
            refused += [(origins[i][0], reason, origins[i][1]) for i, reason in problems.items()]
            origins = [origins[i] for i in usable]
        for partition, count in Counter([record.partition for record, _ in origins]).items():
            counts[partition]["events"] = count
        for record, _, _ in refused:
            counts[record.partition]["rejected"] += 1
        rejections = [rejection_message(*refusal, quote=not self.fields.dropped) for refusal in refused]
        return Decoded(events, origins, rejections, counts, versions)

    def _alike(
        self, records: Sequence[ConsumerRecord], values: Sequence[Any], sample: list[Record]
    ) -> Batch | None:
        """The whole batch straight from its JSON, or None if any record needs to be unwrapped or rejected."""
        if not sample:
            return None
        rows = LazyRecords(lambda row: self.fields.kept(msgspec.json.decode(values[row])), range(len(values)))
        events = read_json(self.fields, values, sample, rows, lambda row: default_id(records[row], 0))
        return None if events is None or self.fields.misfits(events) else events

    def _unwrap(
        self, records: Sequence[ConsumerRecord], values: Sequence[Payload], counts: dict[int, Counter[str]]
    ) -> tuple[list[Record], list[tuple[ConsumerRecord, int]], list[Refusal]]:
        rows: list[Record] = []
        origins: list[tuple[ConsumerRecord, int]] = []
        refused: list[Refusal] = []
        for record, value in zip(records, values, strict=True):
            try:
                found = self.envelopes.rows_of(value, record.headers)
            except InputError as error:
                refused.append((record, str(error), None))
                continue
            rows += found
            if len(found) == 1:
                origins.append((record, 0))
            else:
                origins += [(record, row) for row in range(len(found))]
                counts[record.partition]["skipped"] += not found
        return rows, origins, refused

    def _recognise(self, rows: list[Record], ids: list[str]) -> tuple[dict[int, Recognised], dict[int, str]]:
        """Fill in the rows that are updates. One that cannot be filled in is emptied, and gets a reason."""
        versions, incomplete = {}, {}
        for index, row in enumerate(rows):
            if type(row) is Version:
                try:
                    versions[index] = self._versions.recognise(ids[index], row)
                    rows[index] = versions[index].row
                except InputError as error:
                    rows[index], incomplete[index] = {}, str(error)
        return versions, incomplete


def default_id(record: ConsumerRecord, row: int) -> str:
    """The id of an event that has none of its own, which is its position on the topic."""
    return f"{record.topic}:{record.partition}:{record.offset}:{row}"


async def with_registry(work: Callable[[], Result], health: Health) -> Result:
    """Run work that decodes events in a thread, waiting for as long as the Schema Registry is away."""
    return await retry_async(partial(asyncio.to_thread, work), health, "registry")
