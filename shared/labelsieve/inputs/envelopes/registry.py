"""Records that a Schema Registry serializer wrote, in Avro, JSON or Protobuf."""

import io
import json
import re
import struct
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import msgspec
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationError
from fastavro import schemaless_reader

from labelsieve.core.errors import InputError, LabelsieveError, RegistryUnavailableError, TaskError
from labelsieve.inputs.envelopes.protobuf import ProtoFile
from labelsieve.inputs.records import MAX_DEPTH

# The registry's own codes for an unknown subject, version and schema. A bare 404 is a wrong address.
_NOT_FOUND = (40401, 40402, 40403)
RETRY_SECONDS = 2
"""How long a missing schema is taken to be missing. It is short, since a registry's replica may only lag."""
_REMEMBERED_IDS = 1024
_ID_FRAME, _GUID_FRAME = 5, 17
_encode = msgspec.json.Encoder(decimal_format="number").encode


def unframe(framed: bytes) -> tuple[int | str, bytes]:
    """The schema id or GUID that these bytes start with, and the rest."""
    name = SchemaId("AVRO")
    try:
        payload = name.from_bytes(io.BytesIO(framed)).read()
    except (SerializationError, struct.error, ValueError):
        raise InputError("it is neither JSON nor framed with a Schema Registry id") from None
    return str(name.guid) if name.id is None else name.id, payload


class Registry:
    """Turns one topic's framed records into JSON, fetching each schema once."""

    def __init__(self, url: str, auth: str | None, topic: str | None = None) -> None:
        self._subject = topic and f"{topic}-value"
        settings = {"url": url, "timeout": 5, "max.retries": 0}
        try:
            self._client: Any = SchemaRegistryClient(
                settings | ({"basic.auth.user.info": auth} if auth else {})
            )
        except ValueError:
            raise TaskError(
                "the Schema Registry needs an http or https URL, and any credentials once, as user:password"
            ) from None
        self._schema, self._proto = cache(self._fetch), cache(self._compile)
        self._reader = lru_cache(_REMEMBERED_IDS)(self._reader_or_error)
        known: Any = SimpleNamespace(
            get_schema=lambda name, *_: self._schema(name),
            get_schema_by_guid=lambda name, *_: self._schema(name),
            get_version=lambda subject, version, *_: SimpleNamespace(schema=self._schema((subject, version))),
        )
        self._avro: Any = AvroDeserializer(known)

    def as_json(self, framed: bytes) -> bytes:
        # The frame is a byte that says whether an id or a GUID follows, and then that.
        size = _GUID_FRAME if framed[:1] == b"\x01" else _ID_FRAME
        if isinstance(read := self._reader(framed[:size], time.monotonic() // RETRY_SECONDS), InputError):
            raise InputError(*read.args)
        return read(framed[size:])

    def _protobuf_as_json(self, name: int | str, frame: bytes, rest: bytes) -> bytes:
        if isinstance(file := self._proto(name), str):
            raise InputError(f"Protobuf schema {name} cannot be read: {file}")
        try:
            payload = (header := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(frame + rest)).read()
            return _encode(file.read(header.message_indexes or [0], payload))
        except Exception as error:  # Bad bytes fail in many ways.
            raise InputError(f"it does not fit Protobuf schema {name}: {error!s:.100}") from None

    def _compile(self, name: int | str) -> ProtoFile | str:
        """The compiled Protobuf schema, or why it cannot be compiled. Both are slow, so both are cached."""
        imports: dict[str, str] = {}
        pending = list(self._schema(name).references or ())
        while pending:
            if (path := (reference := pending.pop()).name or "") not in imports:
                schema = self._schema((reference.subject, reference.version))
                imports[path] = schema.schema_str or ""
                pending += schema.references or ()
        try:
            return ProtoFile(self._schema(name).schema_str or "", imports)
        except InputError as error:
            return str(error)

    def _reader_or_error(self, frame: bytes, _period: float) -> Callable[[bytes], bytes] | InputError:
        """What turns the bytes after this frame into JSON. Caching by `_period` spares many requests."""
        try:
            return self._new_reader(frame)
        except InputError as error:
            return error

    def _new_reader(self, frame: bytes) -> Callable[[bytes], bytes]:
        name = unframe(frame)[0]
        if (kind := self._schema(name).schema_type) not in ("AVRO", "JSON", "PROTOBUF"):
            raise InputError(f"schema {name} is {kind}, and only Avro, JSON and Protobuf can be read")
        if kind == "JSON":
            return bytes
        try:
            if kind == "PROTOBUF":
                self._proto(name)
                return partial(self._protobuf_as_json, name, frame)
            # Confluent's deserializer resolves the references. It is too slow to call for each record.
            parsed = self._avro._get_parsed_schema(self._schema(name))
            _always_takes_bytes(parsed, {}, 0)
        except LabelsieveError:
            raise
        except Exception as error:  # A malformed schema fails in many ways.
            raise InputError(f"Avro schema {name} cannot be read: {error!r:.100}") from None
        return partial(_avro_as_json, name, parsed)

    def _fetch(self, name: int | str | tuple[str, int]) -> Schema:
        try:
            reply = self._request(name)
            kind, text = reply.get("schemaType") or "AVRO", reply["schema"]
            if kind == "AVRO":
                # Reading needs no defaults, and fastavro refuses the mistyped ones that Java accepts.
                text = json.dumps(
                    json.loads(text, object_hook=lambda part: {k: part[k] for k in part if k != "default"})
                )
            return Schema(text, kind, _references(reply))
        except Exception as error:  # Only the kind is told, as the text may hold a URL with a password.
            if getattr(error, "error_code", None) in _NOT_FOUND:
                raise InputError(f"the Schema Registry has no schema {name}") from None
            cause = f"{type(error).__name__} {getattr(error, 'http_status_code', '')}".strip()
        raise RegistryUnavailableError(f"the Schema Registry did not give schema {name}: {cause}")

    def _request(self, name: int | str | tuple[str, int]) -> Any:
        """The registry's whole reply. The client's own methods drop the subject, which tells the context."""
        get = self._client._rest_client.get
        if isinstance(name, tuple):
            return get(f"subjects/{quote(name[0], safe='')}/versions/{name[1]}")
        if isinstance(name, str):
            return get(f"schemas/guids/{name}")
        # An id is unique only within a context. Given a subject, the registry finds the context that has it.
        if self._subject:
            try:
                return get(f"schemas/ids/{name}", {"subject": self._subject})
            except SchemaRegistryError as error:
                # The producer may name its subjects after its records instead of the topic.
                if error.error_code not in _NOT_FOUND:
                    raise
        return get(f"schemas/ids/{name}")


def _avro_as_json(name: int | str, schema: Any, payload: bytes) -> bytes:
    stream = io.BytesIO(payload)
    try:
        content = _encode(schemaless_reader(stream, schema, None))
    except Exception as error:  # fastavro has no error class of its own for bad bytes.
        raise InputError(f"it does not fit Avro schema {name}: {error!r:.100}") from None
    if stream.read(1):
        raise InputError(f"it does not fit Avro schema {name}: bytes are left over")
    return content


def _references(reply: Any) -> list[SchemaReference]:
    """A schema's references, each with its context, as in `:.context:subject`. The default is its own."""
    context = found[0] if (found := re.match(r":\.[^:]*:", reply.get("subject") or "")) else ""
    return [
        SchemaReference(
            ref["name"], ("" if ref["subject"].startswith(":.") else context) + ref["subject"], ref["version"]
        )
        for ref in reply.get("references") or ()
    ]


def _always_takes_bytes(schema: Any, named: dict[str, Any], depth: int) -> bool:
    """Whether every value of this Avro schema takes at least one byte.

    It raises InputError for a schema under which a few bytes could stand for endless nesting or endless
    items.
    """
    if depth > MAX_DEPTH:
        raise InputError(f"its Avro schema contains itself, or is nested more than {MAX_DEPTH} levels deep")
    if isinstance(schema, str):
        return _always_takes_bytes(named[schema], named, depth) if schema in named else schema != "null"
    if isinstance(schema, list):
        for branch in schema:
            _always_takes_bytes(branch, named, depth)
        return True
    named.setdefault(schema.get("name", ""), schema)
    match schema["type"]:
        case "record" | "error":
            return sum(_always_takes_bytes(part["type"], named, depth + 1) for part in schema["fields"]) > 0
        case "array" if not _always_takes_bytes(schema["items"], named, depth + 1):
            raise InputError("its Avro schema has an array of items that hold nothing")
        case "map":
            _always_takes_bytes(schema["values"], named, depth + 1)
    return bool(schema["type"] != "null" and schema.get("size") != 0)
