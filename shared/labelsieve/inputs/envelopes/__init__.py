"""Taking the rows out of a Kafka record, whichever envelope it has: Connect, Debezium or CloudEvents."""

import base64
import codecs
import logging
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from labelsieve.core.batch import Record
from labelsieve.core.errors import InputError, RegistryUnavailableError
from labelsieve.core.values import as_text
from labelsieve.inputs.envelopes import connect
from labelsieve.inputs.fields import Fields
from labelsieve.inputs.layouts import sample_of
from labelsieve.inputs.records import (
    DECIMAL_SETTING,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    TOO_LONG,
    check_depth,
    looks_like_base64,
)

__all__ = ["Decoder", "Headers", "RegistryUnavailableError"]

Headers = Sequence[tuple[str, bytes | None]]
Payload = bytes | InputError | None
"""A record's value as JSON, the reason why it has none, or None for a tombstone."""

_SCHEMA_HEADER = "__value_schema_id"
_ID_HEADER = "ce_id"
_NO_HEADERS: dict[str, bytes | None] = {}
_LAST_FRAME_BYTE = 1
_CHANGES_CHECKED = 100
_log = logging.getLogger(__name__)
_JSON = msgspec.json.Decoder()
_decode = _JSON.decode


class Decoder:
    """Turns the value and the headers of one Kafka record into rows.

    >>> from labelsieve.task import Input
    >>> Decoder(Fields(Input())).decode(b'{"op": "c", "before": null, "after": {"text": "Hello"}}', [])
    [{'text': 'Hello'}]
    """

    def __init__(
        self,
        fields: Fields,
        registry_url: str | None = None,
        registry_auth: str | None = None,
        topic: str | None = None,
    ) -> None:
        """`registry_auth` is "user:password"."""
        self._fields = fields
        self._unchecked = 0 if fields.named else _CHANGES_CHECKED
        self._updates = fields.spec.updates or bool(fields.spec.outcome)
        # Connect's times become text only in the task's time fields, since it may read others as numbers.
        self.is_time: Callable[[str], bool] = {path.rpartition(".")[2] for path in fields.time}.__contains__
        self._registry = None
        if registry_url:
            from labelsieve.inputs.envelopes.registry import Registry  # Takes a second to import.

            self._registry = Registry(registry_url, registry_auth, topic)

    def decode(self, value: bytes | None, headers: Headers | None) -> list[Record]:
        """The record's rows, or none for a tombstone or a delete.

        Raises InputError if the record can never be used, and RegistryUnavailableError if it may be later.
        The first record of each schema waits for the registry.
        """
        return self.rows_of(self.as_json([value], [headers])[0], headers)

    def as_json(self, values: Sequence[bytes | None], headers: Sequence[Headers | None]) -> Sequence[Payload]:
        """Each value without a Schema Registry's framing, or else the reason why it cannot be read."""
        present = list(filter(None, values)) or [b"{"]
        is_bare = min(present)[0] > _LAST_FRAME_BYTE and _SCHEMA_HEADER not in _names(headers)
        if is_bare and max(map(len, present)) <= MAX_RECORD_BYTES:
            return values
        return list(map(self._payload, values, headers))

    def rows_of(self, value: Payload, headers: Headers | None) -> list[Record]:
        """Like `decode`, for a value that has been through `as_json`."""
        if value is None:
            return []
        if isinstance(value, InputError):
            raise value
        named = dict(headers) if headers else _NO_HEADERS
        content = _parse(value)
        if _is_plain(content) and not (
            self._updates or _ID_HEADER in named or connect.may_hold_markers(value)
        ):
            return [content]
        rows = self._rows(content)
        if self._updates:
            rows = [connect.Version(row) for row in rows]
        if (rows and type(rows[0]) is connect.Version) or connect.may_hold_markers(value):
            rows = [connect.without_markers(row) for row in rows if not connect.is_deleted(row)]
        if (event_id := named.get(_ID_HEADER)) and "ce_specversion" in named:
            return self._identified(rows, event_id.decode(errors="replace"))
        return rows

    def sample_if_plain(self, values: Sequence[Any], headers: Sequence[Headers | None]) -> list[Record]:
        """A few of these payloads decoded, if any with the same keys is a bare row with no envelope."""
        if self._updates or _ID_HEADER in _names(headers) or set(map(type, values)) != {bytes}:
            return []
        try:
            sample = list(map(_decode, sample_of(values)))
        except (ValueError, RecursionError):
            return []
        are_plain = all(map(_is_plain, [*sample, dict.fromkeys(self._fields.paths)]))
        return sample if are_plain and not connect.may_hold_markers(b"".join(values)) else []

    def _payload(self, value: bytes | None, headers: Headers | None) -> Payload:
        if value is None:
            return None
        if len(value) > MAX_RECORD_BYTES:
            return InputError(TOO_LONG)
        named = dict(headers) if headers else _NO_HEADERS
        if not (_SCHEMA_HEADER in named or (value and value[0] <= _LAST_FRAME_BYTE)):
            return value
        try:
            payload = self._unframed((named.get(_SCHEMA_HEADER) or b"") + value)
        except InputError as error:
            return error
        return payload if len(payload) <= MAX_RECORD_BYTES else InputError(f"as JSON, {TOO_LONG}")

    def _unframed(self, framed: bytes) -> bytes:
        """The JSON in a record that a Schema Registry serializer wrote."""
        if self._registry:
            return self._registry.as_json(framed)
        from labelsieve.inputs.envelopes.registry import unframe

        schema, payload = unframe(framed)
        if not payload.lstrip().startswith((b"{", b"[")):
            raise InputError(f"it names schema {schema} of a Schema Registry, and no registry is set")
        return payload

    def _rows(self, content: Any) -> list[Record]:
        if isinstance(content, list):
            return [row for element in content for row in self._unwrap(element)]
        return self._unwrap(content)

    def _unwrap(self, content: Any) -> list[Record]:
        if content is None:
            return []
        if not isinstance(content, dict):
            raise InputError(f"it holds {str(content)[:40]!r} where a JSON object should be")
        if connect.is_envelope(content):
            return self._rows(_embedded(connect.payload(content, self.is_time)))
        if connect.is_change(content):
            row = _embedded(connect.changed_row(content))
            if not isinstance(row, dict):
                return self._unwrap(row)
            if self._unchecked:
                self._warn_of_decimals(row)
            connect.write_out_dates(row, self._fields.time)
            return [connect.Version(row)]
        if _is_cloud_event(content):
            return self._identified(self._cloud_rows(content), as_text(content["id"]))
        return [content]

    def _warn_of_decimals(self, row: Record) -> None:
        """Warn of Debezium's decimals, which cannot be read without their schema and pass for categories."""
        self._unchecked -= 1
        if keys := [key for key in row if looks_like_base64(row[key]) and not self._fields.is_reserved(key)]:
            _log.warning("%r hold base64, which is read as categories. %s", keys, DECIMAL_SETTING)
            self._unchecked = 0

    def _cloud_rows(self, event: Record) -> list[Record]:
        data = event.get("data")
        if data is None and "data_base64" in event:
            try:
                data = _parse(base64.b64decode(event["data_base64"], validate=True))
            except (TypeError, ValueError):
                raise InputError("its data_base64 is not base64") from None
        if data is None:
            raise InputError("it is a CloudEvent with no data")
        # Debezium's CloudEvents keep the operation among the event's attributes.
        change = data
        if isinstance(data, dict) and connect.is_envelope(data):
            change = connect.payload(data, self.is_time)
        if "iodebeziumop" in event and isinstance(change, dict):
            return self._rows({"before": None, **change, "op": event["iodebeziumop"], "source": {}})
        return self._rows(_embedded(data))

    def _identified(self, rows: list[Record], event_id: str | None) -> list[Record]:
        """Give the CloudEvent's id to those of its rows that have none."""
        for index, row in enumerate(rows):
            if event_id and self._fields.id_of(row) is None:
                row[self._fields.spec.id] = event_id if len(rows) == 1 else f"{event_id}-{index}"
        return rows


def _names(headers: Sequence[Headers | None]) -> set[str]:
    return {name for own in filter(None, headers) for name, _ in own}


def _is_plain(content: Any) -> bool:
    return type(content) is dict and not ("payload" in content or "op" in content or "specversion" in content)


def _is_cloud_event(content: Record) -> bool:
    return (
        "specversion" in content
        and "id" in content
        and ("data" in content or "data_base64" in content or ("source" in content and "type" in content))
    )


def _embedded(content: Any) -> Any:
    """Decode the JSON text that some producers put where an envelope should hold an object."""
    is_json = isinstance(content, str) and content.lstrip().startswith(("{", "["))
    return _parse(content.encode()) if is_json else content


def _parse(value: bytes) -> Any:
    try:
        try:
            content = _decode(value)
        except msgspec.DecodeError:
            lines = _JSON.decode_lines(value.removeprefix(codecs.BOM_UTF8))
            if not lines:
                raise InputError("it is empty") from None
            content = lines
    except ValueError as error:
        raise InputError(f"it is not valid JSON: {error}") from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    check_depth(content, value)
    return content
