"""Puts the routes together."""

from collections.abc import Callable

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from nxlab import __version__
from nxlab.errors import LabError
from nxlab.server.api import description, errors
from nxlab.server.api.gate import Gate
from nxlab.server.api.news import News
from nxlab.server.api.routes import (
    actions,
    blobs,
    builds,
    devices,
    inspections,
    jobs,
    metrics,
    pages,
    published,
    regressions,
    runners,
    series,
    suites,
    sweeps,
    tokens,
    tools,
    virtual,
)
from nxlab.server.api.routes import lab as lab_routes
from nxlab.server.api.trail import Trail
from nxlab.server.coordinator.lab import Lab
from nxlab.store.database import UNAVAILABLE, StatementError

_PREFIX = "/api/v1"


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
    for module in (lab_routes, blobs, jobs, devices, virtual, runners, builds, inspections, tools, tokens):
        app.include_router(module.router, prefix=_PREFIX)
    for module in (published, sweeps, suites, regressions, series):
        app.include_router(module.router, prefix=_PREFIX)
    app.include_router(metrics.router)
    app.include_router(pages.router)
    app.include_router(actions.router)
    for kind in (
        LabError,
        RequestValidationError,
        HTTPException,
        OSError,
        *UNAVAILABLE,
        StatementError,
        Exception,
    ):
        app.add_exception_handler(kind, errors.handle)
    app.add_middleware(Trail, database=lab.database)
    app.add_middleware(Gate, database=lab.database)
    description.complete(app)
    return app
