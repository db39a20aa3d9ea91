"""The API's description in OpenAPI 3.1, made from the types that its handlers take and return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from labelsieve.core.json_schemas import JsonSchema, schemas_of

from .api_bodies import Problem

_PROBLEMS = {
    HTTPStatus.BAD_REQUEST: "The request is wrong.",
    HTTPStatus.UNAUTHORIZED: "The token is unknown.",
    HTTPStatus.FORBIDDEN: "The token's role may not do this.",
    HTTPStatus.NOT_FOUND: "There is no such question, event or answer of yours.",
    HTTPStatus.CONFLICT: "The id belongs to another answer, or you have changed this one too often.",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "The body is too large.",
    HTTPStatus.SERVICE_UNAVAILABLE: "The desk cannot do this just now. Send the request again.",
}


@dataclass(frozen=True, slots=True)
class Operation:
    """One request of the API. `body`, `reply` and the values of `query` are types."""

    method: str
    name: str
    summary: str
    body: Any
    reply: Any
    query: dict[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"/api/{self.name}"


def describe(operations: Sequence[Operation]) -> dict[str, Any]:
    """The OpenAPI document of these operations."""
    types = [Problem, *(kind for one in operations for kind in (one.body, one.reply, *one.query.values()))]
    found, components = schemas_of(types, "#/components/schemas/")
    schemas = dict(zip(types, found, strict=True))
    # A request's path says what its body is, so the desk does not need the tag that the answers topic does.
    components["Outcome"]["required"].remove("type")

    def content(kind: Any) -> JsonSchema:
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    def described(operation: Operation) -> JsonSchema:
        problems = {f"{status:d}": {"$ref": f"#/components/responses/{status.name}"} for status in _PROBLEMS}
        body = {"requestBody": {"required": True, **content(operation.body)}} if operation.body else {}
        return {
            "operationId": operation.name,
            "summary": operation.summary,
            "parameters": [
                {"name": name, "in": "query", "schema": schemas[kind]}
                for name, kind in operation.query.items()
            ],
            **body,
            "responses": {"200": {"description": "Done.", **content(operation.reply)}, **problems},
        }

    return {
        "openapi": "3.1.0",
        "info": {"title": "The labelsieve desk", "version": version("labelsieve")},
        # This is relative to the document, so that a proxy may add any prefix.
        "servers": [{"url": ".."}],
        "security": [{"token": []}],
        "paths": {one.path: {one.method.lower(): described(one)} for one in operations},
        "components": {
            "schemas": components,
            "responses": {
                status.name: {"description": cause, **content(Problem)} for status, cause in _PROBLEMS.items()
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
