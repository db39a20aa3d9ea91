"""Logging warnings about likely mistakes in the task's [input] table, without quoting any event."""

import logging
import time

from labelsieve.inputs.records import lookup
from labelsieve.inputs.schema import Schema
from labelsieve.kafka.events import Decoded
from labelsieve.kafka.host import Host
from labelsieve.task import Input

EVENTS_TO_FIND_A_PATH = 100
REMIND_EVERY_SECONDS = 60

log = logging.getLogger(__name__)


class InputWarnings:
    def __init__(self, host: Host) -> None:
        self._fields = fields = Schema(host.task.input)
        self._unseen = {*fields.numeric, *fields.categorical, *fields.time, *fields.pass_through}
        self._unseen |= {fields.image} if fields.image else set()
        self._unseen |= {*(fields.text if fields.named else ()), fields.spec.id} - {Input().id}
        self._events = 0
        self._id_checked = False
        self._rejected_topic = host.topics.rejected
        self._remind_at = 0.0

    def check(self, decoded: Decoded) -> None:
        if decoded.rejections and time.monotonic() >= self._remind_at:
            log.warning("events are being rejected; the topic %s has the reasons", self._rejected_topic)
            self._remind_at = time.monotonic() + REMIND_EVERY_SECONDS
        if decoded.versions and not self._id_checked:
            self._id_checked = True
            if self._fields.id_of(next(iter(decoded.versions.values())).row) is None:
                log.warning("input.id: set it to the table's primary key, or each update is a new event")
        if self._unseen:
            records = decoded.events.records
            self._unseen = {path for path in self._unseen if all(lookup(r, path) is None for r in records)}
            self._events += len(records)
            if self._events >= EVENTS_TO_FIND_A_PATH:
                while self._unseen:
                    log.warning(
                        "[input]: none of the first %d events has %r", self._events, self._unseen.pop()
                    )
