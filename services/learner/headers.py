"""The headers that pass from an event's record to its prediction."""

from collections.abc import Iterable, Iterator, Sequence

from aiokafka import ConsumerRecord

from labelsieve.kafka.writer import Message
from labelsieve.runtime.tracing import TRACE_HEADERS
from labelsieve.task import Input

_NONE: list[tuple[str, bytes]] = []


class PassedHeaders:
    """The trace's headers, and those under `input.headers`. Names match in any case, as in HTTP."""

    def __init__(self, spec: Input) -> None:
        self._names = frozenset(name.lower() for name in (*TRACE_HEADERS, *spec.headers))

    def messages(self, records: Sequence[ConsumerRecord], values: Iterable[bytes]) -> Iterator[Message]:
        """Each prediction's message, with its record's key and headers."""
        names = self._names
        passed = [[h for h in r.headers if h[0].lower() in names] if r.headers else _NONE for r in records]
        return zip([record.key for record in records], values, passed, strict=True)


def traces_of(records: Iterable[ConsumerRecord]) -> Iterator[dict[str, str]]:
    """The trace's headers, for each record that has any."""
    for record in records:
        named = ((name.lower(), value) for name, value in record.headers if value)
        if found := {name: value.decode("latin-1") for name, value in named if name in TRACE_HEADERS}:
            yield found
