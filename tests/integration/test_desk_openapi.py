"""The desk is held to its OpenAPI document, and the messages to their JSON Schemas."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from labelsieve import Loop
from labelsieve.core.json_schemas import MESSAGES
from labelsieve.core.messages import Outcome, Rejection, read_reply
from labelsieve.kafka.records import label_message, question_message, reply_message
from tests.integration.test_desk_api import TASK, Rig
from tests.support.command import run
from tests.support.texts import tickets

OPERATIONS = ["next", "hold", "release", "answer", "skip", "undo", "outcome", "labels", "overview", "predict"]
ROWS = [{"text": row["text"]} for topic in ("billing", "bug") for row in tickets(topic, 10, 0)]
LABELS = ["billing"] * 10 + ["bug"] * 10
JUNK = st.sampled_from([None, True, -1, 1.5, "", " ", "x" * 201, [], [{}], {}])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A desk with a model. `call` makes a request, and checks the reply against the document."""

    async def request(method, path, **options):
        response = await rig.client.request(method, path, **options)
        return response.status, await response.json()

    def call(name, body, who):
        ((method, operation),) = document["paths"][f"/api/{name}"].items()
        headers = {"Authorization": f"Bearer {rig.tokens.get(who)}"}
        status, reply = runner.run(request(method, f"/api/{name}", data=json.dumps(body), headers=headers))
        described = operation["responses"][str(status)]
        if "$ref" in described:
            described = document["components"]["responses"][described["$ref"].rpartition("/")[2]]
        Draft202012Validator(rig.schema_of(described)).validate(reply)
        return status, reply

    with asyncio.Runner() as runner:
        rig = Rig(tmp_path_factory.mktemp("desk"), cleanup := AsyncExitStack())
        rig.tokens["predictor"] = rig.accounts.add_script("predictor", "predictor")
        rig.loop.maintenance.import_labels(ROWS, LABELS, labeller="agency")
        runner.run(rig.start())
        rig.add_question = lambda text: runner.run(rig.ask(text=text))
        rig.document = document = runner.run(request("GET", "/api/openapi.json"))[1]
        shared = {"components": {"schemas": document["components"]["schemas"]}}
        rig.schema_of = lambda part: part["content"]["application/json"]["schema"] | shared
        rig.call = call
        yield rig
        runner.run(cleanup.aclose())


def test_the_document_is_valid_and_has_every_route(desk):
    validate(desk.document)
    routes = {route.resource.canonical for route in desk.client.app.router.routes()}
    paths = {f"/api/{name}" for name in OPERATIONS}
    assert set(desk.document["paths"]) == paths == {r for r in routes if "/api/" in r} - {"/api/openapi.json"}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_desk_reads_just_the_bodies_that_it_describes_and_replies_as_described(desk, name):
    (operation,) = desk.document["paths"][f"/api/{name}"].values()
    schema = desk.schema_of(operation["requestBody"]) if "requestBody" in operation else {}
    desk.add_question(f"A question for {name}")
    who, turn = (
        "predictor" if name == "predict" else "expert",
        desk.call("next", {"queue": "labeller"}, "expert"),
    )
    question, event = turn[1]["question"]["id"], {"id": "9", "data": ROWS[0]}
    skipped = desk.call("skip", {"question": question}, "expert")[1]["id"]
    right = {
        "hold": {"question": question},
        "answer": {"question": question, "label": "bug"},
        "skip": {"question": question},
        "undo": {"question": question, "answer": skipped},
        "outcome": {"label": "bug", "event": event},
        "labels": {"id": "1", "corrections": [{"key": question[:24], "label": "bug"}]},
        "predict": ROWS[0],
    }.get(name, {})
    assert (desk.call(name, right, who)[0], desk.call(name, right, "nobody")[0]) == (200, 401)
    spoilt = st.builds(lambda key, junk: right | {key: junk}, st.sampled_from([*right, "unknown"]), JUNK)
    validator = Draft202012Validator(schema)

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(from_schema(schema) | spoilt | JUNK)
    def check(body):
        status, reply = desk.call(name, body, who)
        unread = status == 400 and reply["error"].startswith(("The body is not valid", "Send an event"))
        assert status < 500
        assert unread != validator.is_valid(body), reply

    check()


def test_real_messages_and_the_documented_ones_fit_their_schemas():
    schemas = {name: json.loads(run("json-schema", name).stdout) for name in MESSAGES}
    with Loop(TASK) as loop:
        loop.add_examples(ROWS[::2], LABELS[::2])
        loop.classify([{"text": f"what is this {number}"} for number in range(40)])
        prediction, question = loop.predict(ROWS, explain=2)[0], loop.ask(final=True)[0]
        loop.answer(question, "bug")
        written = {
            "prediction": msgspec.json.encode(prediction),
            "question": question_message(question)[1],
            "answer": reply_message(loop.ledger.history_of(question.event).answers[0])[1],
            "outcome": reply_message(Outcome("bug", question.event))[1],
            "label": label_message(list(loop.labels())[-1])[1],
            "rejection": msgspec.json.encode(Rejection("not JSON", "t.events", 0, 7)),
        }
    page = (Path(__file__).parents[2] / "docs/reference/messages.md").read_text()
    for name, schema in schemas.items():
        Draft202012Validator.check_schema(schema)
        section = page.partition(f"\n## {name.title()}\n")[2].partition("\n## ")[0]
        for message in (written[name], *re.findall(r"```json\n(.*?)```", section, re.DOTALL)):
            Draft202012Validator(schema).validate(json.loads(message))
        assert not Draft202012Validator(schema).is_valid({"label": []})


@pytest.mark.parametrize("name", ["answer", "outcome"])
def test_the_trainer_reads_every_reply_that_fits_its_schema(name):
    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(from_schema(json.loads(run("json-schema", name).stdout)))
    def check(message):
        assert type(read_reply(json.dumps(message).encode())) is MESSAGES[name]

    check()
