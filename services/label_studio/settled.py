"""Which questions need no answer any more, as the labels topic tells."""

import msgspec

from labelsieve.core.messages import Question
from labelsieve.core.values import keep_latest

REMEMBERED = 20_000
"""How many events are remembered. That covers questions which are read later than their labels."""


class _Label(msgspec.Struct):
    key: str
    settled: tuple[str, ...] = ()


class SettledQuestions:
    """The questions that were answered elsewhere, decided by an outcome, or withdrawn by the trainer."""

    def __init__(self) -> None:
        self._by_event: dict[str, tuple[str, ...]] = {}

    def __contains__(self, question: Question) -> bool:
        return question.id in self._by_event.get(question.key, ())

    def take(self, record: bytes) -> set[str]:
        """Read a record of the labels topic, and return the ids of the questions that it newly settles."""
        try:
            label = msgspec.json.decode(record, type=_Label)
        except msgspec.DecodeError:
            return set()
        before = self._by_event.pop(label.key, ())
        if label.settled:
            self._by_event[label.key] = label.settled
        keep_latest(self._by_event, REMEMBERED)
        return set(label.settled).difference(before)
