"""Adds to FastAPI's OpenAPI document what it cannot see: our form of error, streamed answers and uploads."""

from typing import Any, get_args, get_type_hints

from fastapi import FastAPI

from nxlab.documents.jobs import Error
from nxlab.server.api.streaming import Lines

_TEXT = {"type": "string"}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


_SCHEMAS = {
    "Error": {
        "type": "object",
        "required": ["kind", "code", "message"],
        "properties": {
            "kind": {
                "enum": list(get_args(get_type_hints(Error)["kind"])),
                "description": "Whose fault it is.",
            },
            "code": {**_TEXT, "description": "A short name that stays the same between releases."},
            "message": {**_TEXT, "description": "The cause and the cure, for people."},
        },
    },
    "Refusal": {
        "type": "object",
        "required": ["schema_version", "error"],
        "properties": {"schema_version": {"type": "integer"}, "error": _reference("Error")},
    },
    "Line": {
        "type": "object",
        "description": "A line of a streamed answer. The last has `result` or `error`; `{}` is a sign of life.",
        "properties": {"progress": _TEXT, "result": {"type": "object"}, "error": _reference("Error")},
    },
}


def complete(app: FastAPI) -> None:
    plain = app.openapi

    def openapi() -> dict[str, Any]:
        document = plain()
        schemas = document["components"]["schemas"]
        for unused in ("HTTPValidationError", "ValidationError"):
            schemas.pop(unused, None)
        schemas.update(_SCHEMAS)
        for methods in document["paths"].values():
            for method, operation in methods.items():
                _complete_operation(method, operation)
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _complete_operation(method: str, operation: dict[str, Any]) -> None:
    responses = operation["responses"]
    responses.pop("422", None)  # a request that does not fit is a 400, in our form
    responses["default"] = {
        "description": "A refusal.",
        "content": {"application/json": {"schema": _reference("Refusal")}},
    }
    content = responses.get("200", {}).get("content", {})
    if Lines.media_type in content:
        content[Lines.media_type] = {"schema": _reference("Line")}
    if method == "put":
        operation.setdefault("requestBody", {"required": True, "content": _BYTES})
