"""Protobuf, JSON Schema and Avro through a real registry, framed by Confluent's client."""

import datetime
import importlib
import json
import subprocess
import sys
import uuid
from pathlib import Path

import google.type.date_pb2
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.common.protobuf import _create_index_array
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext

from deploy.stack import Service
from labelsieve.core.errors import InputError
from labelsieve.inputs.envelopes import Decoder
from labelsieve.inputs.fields import Fields
from labelsieve.task import Input
from tests.interop.neighbours import Apicurio
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

PROTOS = {
    "plan.proto": 'syntax = "proto3"; package shop; enum Plan { FREE = 0; PRO = 1; }',
    "customer.proto": """syntax = "proto3"; package shop; import "plan.proto";
        message Customer { Plan plan = 1; optional int32 age = 2; }""",
    "ticket.proto": """syntax = "proto3"; package shop;
        import "customer.proto"; import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto"; import "google/type/date.proto";
        message Other { string nothing = 1; }
        message Support {
          message Ticket {
            string id = 1; string text = 2; int64 cents = 3; bool urgent = 4; Customer customer = 5;
            repeated double vector = 6; map<string, int64> counts = 7; google.protobuf.Timestamp opened = 8;
            google.protobuf.Int64Value seats = 9; google.type.Date due = 10;
            oneof channel { string mail = 11; string phone = 12; }
          }
        }""",
}
WRITTEN = {
    "id": "p",
    "text": "Zoë paid twice",
    "cents": 2**40,
    "customer": {"plan": "PRO"},
    "vector": [0.5, 2],
    "counts": {"calls": 3},
    "opened": datetime.datetime(2024, 3, 1, 10, 30),
    "seats": {"value": 5},
    "due": {"year": 2024, "month": 3, "day": 9},
    "mail": "inbox",
}
READ = WRITTEN | {"urgent": False, "customer": {"plan": "PRO", "age": None}, "phone": None, "seats": 5}
READ |= {"opened": "2024-03-01T10:30:00Z", "due": "2024-03-09"}
PLAIN = {"text": "Hello", "customer": {"plan": "PRO"}}
TASK = """
name = "{name}"
classes = ["billing", "bug"]
input = {{ text = "text", categorical = "customer.plan", pass_through = "customer.plan" }}
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Apicurio(tmp_path_factory.mktemp("registry")) as server:
        yield server


def register(client, subject, text, kind, *references):
    schema = Schema(text, kind, [SchemaReference(name, name, 1) for name in references])
    return client.register_schema(subject, schema), schema


@pytest.fixture(scope="module")
def records(registry, tmp_path_factory):
    """One of each format, each under a schema that refers to another subject."""
    client, folder = SchemaRegistryClient({"url": registry.api}), tmp_path_factory.mktemp("protos")

    def context(topic):
        return SerializationContext(topic, MessageField.VALUE)

    references = []
    for name, text in PROTOS.items():
        (folder / name).write_text(text)
        number, _ = register(client, name, text, "PROTOBUF", *references)
        references = [name]
    paths = [f"-I{folder}", f"-I{Path(google.type.date_pb2.__file__).parents[2]}", f"--python_out={folder}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *paths, *PROTOS], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        ticket = importlib.import_module("ticket_pb2").Support.Ticket
    # Confluent's Python serializer speaks to a registry in descriptors, and this one knows only text.
    frame = SchemaId("PROTOBUF", number, message_indexes=_create_index_array(ticket.DESCRIPTOR))
    found = {"p": frame.id_to_bytes() + ticket(**WRITTEN).SerializeToString()}

    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    register(client, "customer.json", json.dumps(draft | {"required": ["plan"]}), "JSON")
    text = json.dumps(draft | {"title": "Ticket", "properties": {"customer": {"$ref": "customer.json"}}})
    _, schema = register(client, "j-value", text, "JSON", "customer.json")
    conf = {"subject.name.strategy.type": "TOPIC"}
    found["j"] = JSONSerializer(schema, client, conf=conf)(PLAIN | {"id": "j"}, context("j"))

    def record(name, **fields):
        parts = [{"name": key, "type": kind} for key, kind in fields.items()]
        return json.dumps({"type": "record", "name": name, "fields": parts})

    register(client, "Customer", record("Customer", plan="string"), "AVRO")
    text = record("Ticket", id="string", text="string", customer="Customer")
    _, schema = register(client, "a-value", text, "AVRO", "Customer")
    found["a"] = AvroSerializer(client, schema, conf=conf)(PLAIN | {"id": "a"}, context("a"))
    return found


def test_each_format_is_read_with_its_references(registry, records):
    decode = Decoder(Fields(Input()), registry.api).decode
    assert decode(records["p"], []) == [READ]
    assert decode(records["j"], []) == [PLAIN | {"id": "j"}]
    assert decode(records["a"], []) == [PLAIN | {"id": "a"}]
    with pytest.raises(InputError, match="has no schema 999"):
        decode(b"\0" + (999).to_bytes(4) + b"\0", [])


def test_the_learner_scores_them_and_waits_for_the_registry(
    registry, records, kafka_server, redis_server, tmp_path
):
    name, kafka = f"registry-{uuid.uuid4().hex[:8]}", kafka_server.bootstrap
    (tmp_path / "task.toml").write_text(TASK.format(name=name))
    env = {
        "LABELSIEVE_KAFKA": kafka,
        "LABELSIEVE_REDIS": redis_server.url,
        "LABELSIEVE_REGISTRY": registry.api,
    }
    with Service(tmp_path, "learner", ["serve", "learner", "--task", tmp_path / "task.toml"], env) as learner:
        registry.pause()
        try:
            write_topic(kafka, f"{name}.events", [*records.values(), records["p"][:-3]])
            until(lambda: "registry: waiting" in learner.log_text(), "the wait")
        finally:
            registry.resume()
        until(lambda: len(read_values(kafka, f"{name}.predictions")) == 3, "the predictions")
        (rejection,) = until(lambda: read_values(kafka, f"{name}.rejected"), "the record that was cut short")
    found = {p["id"]: p["fields"]["customer.plan"] for p in read_values(kafka, f"{name}.predictions")}
    assert found == dict.fromkeys(records, "PRO")
    assert "does not fit Protobuf schema" in rejection["reason"]
