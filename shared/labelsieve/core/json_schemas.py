"""JSON Schemas of the messages, made from the types that read and write them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from labelsieve.core.messages import Answer, Label, Outcome, Prediction, Question, Rejection

MESSAGES: dict[str, type] = {
    kind.__name__.lower(): kind for kind in (Prediction, Question, Answer, Outcome, Label, Rejection)
}
"""The type of each message on a task's topics. Events are left out, as their fields are the user's own."""

JsonSchema = dict[str, Any]


def schemas_of(types: Sequence[Any], prefix: str) -> tuple[Sequence[JsonSchema], dict[str, JsonSchema]]:
    """A schema for each type, and the definitions that they refer to as `prefix` and a name."""
    return msgspec.json.schema_components(types, ref_template=prefix + "{name}")


def message_schema(name: str) -> JsonSchema:
    """The JSON Schema of one of the `MESSAGES`."""
    kind = MESSAGES[name]
    _, definitions = schemas_of([kind], "#/$defs/")
    schema = definitions.pop(kind.__name__)
    if kind is Answer:
        # `read_reply` takes a record with no `type` for an answer.
        schema["required"].remove("type")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "$defs": definitions}
