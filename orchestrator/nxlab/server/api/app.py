"""Puts the routes together, and completes their OpenAPI document."""

from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from nxlab import __version__
from nxlab.documents.checks import Error
from nxlab.errors import LabError
from nxlab.server.api import answers
from nxlab.server.api.answers import Lines
from nxlab.server.api.gate import Gate
from nxlab.server.api.news import News
from nxlab.server.api.routes import devices, jobs, pages, tools, tracking
from nxlab.server.api.routes import lab as admin
from nxlab.server.api.trail import Trail
from nxlab.server.coordinator.lab import Lab
from nxlab.store.database import UNAVAILABLE, StatementError

_TEXT = {"type": "string"}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_PREFIX = "/api/v1"
_API_ROUTES = (
    *(admin.lab_routes, admin.token_routes),
    *(jobs.blob_routes, jobs.job_routes, jobs.published_routes, jobs.sweep_routes),
    *(devices.device_routes, devices.virtual_routes),
    *(tools.runner_routes, tools.build_routes, tools.inspection_routes, tools.tool_routes),
    *(tracking.suite_routes, tracking.regression_routes, tracking.incident_routes, tracking.series_routes),
)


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


def _complete_openapi(app: FastAPI) -> None:
    """Adds to the OpenAPI document what FastAPI cannot see: our form of error, streamed answers and uploads."""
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


def create(lab: Lab, stop: Callable[[], None]) -> FastAPI:
    # No documentation pages: FastAPI's load their scripts from the internet.
    app = FastAPI(
        title="nxlab",
        version=__version__,
        openapi_url=f"{_PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.lab = lab
    app.state.stop = stop
    app.state.news = News(lab.database)
    for router in _API_ROUTES:
        app.include_router(router, prefix=_PREFIX)
    for router in (admin.metric_routes, pages.page_routes, pages.action_routes):
        app.include_router(router)
    for kind in (
        LabError,
        RequestValidationError,
        HTTPException,
        OSError,
        *UNAVAILABLE,
        StatementError,
        Exception,
    ):
        app.add_exception_handler(kind, answers.handle)
    app.add_middleware(Trail, database=lab.database)
    app.add_middleware(Gate, database=lab.database)
    _complete_openapi(app)
    return app
