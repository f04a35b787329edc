"""Serves the lab as a whole: its health, upkeep, audit trail, tokens and metrics."""

import os
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import generate_latest
from starlette.concurrency import run_in_threadpool

from nxlab import __version__
from nxlab.admin import revocation
from nxlab.admin.doctor import require_ready
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.documents.lab import (
    Audit,
    Collected,
    Diagnosis,
    Document,
    LabHealth,
    LabInfo,
    NewToken,
    Revoked,
    Tokens,
)
from nxlab.documents.requests import GcRequest, TokenRequest
from nxlab.names import check_name
from nxlab.server.api.answers import Lines, stream
from nxlab.server.api.gate import Admin, TheLab, Viewer
from nxlab.server.metrics.collector import LabCollector
from nxlab.store import audit, jobs, tokens

lab_routes = APIRouter(tags=["lab"])
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"  # which Prometheus 2 and 3 both read


@lab_routes.get("/health")
async def health(lab: TheLab, ready: bool = False) -> LabHealth:
    """Says that the lab is up, with no token. With `ready`, it answers 503 unless the database and disk work."""
    if ready:
        await run_in_threadpool(require_ready, lab.database, lab.artifacts)
    return {"schema_version": SCHEMA_VERSION, "status": "ok", "version": __version__}


@lab_routes.get("/lab")
def info(lab: TheLab, caller: Viewer) -> LabInfo:
    """Gives the lab's version, and the caller's name and role."""
    with lab.database.read() as connection:
        busy = jobs.any_unfinished(connection)
    return {
        "schema_version": SCHEMA_VERSION,
        "status": "ok",
        "version": __version__,
        "user": caller.name,
        "role": caller.role,
        "private": lab.private,
        "busy": busy,
        "pid": os.getpid(),
        "settings_digest": lab.settings_digest,
    }


@lab_routes.post("/lab/stop")
async def stop(request: Request, _: Admin) -> Document:
    """Stops this coordinator. Unfinished jobs go on when one next starts."""
    request.app.state.stop()
    return {"schema_version": SCHEMA_VERSION}


@lab_routes.get("/doctor")
def diagnose(lab: TheLab, _: Viewer) -> Diagnosis:
    """Checks the lab, and gives the cure for each failure."""
    return lab.doctor.diagnose()


@lab_routes.post("/gc")
def collect(body: GcRequest, lab: TheLab, _: Admin) -> Collected:
    """Removes old jobs and unused files or, with `dry_run`, only counts them."""
    return lab.retention.collect(
        body.get("keep_days"), dry_run=body.get("dry_run", False), max_gb=body.get("max_gb")
    )


@lab_routes.post("/verify", response_class=Lines)
def check(lab: TheLab, _: Admin) -> Lines:
    """Reads every stored file, and sets aside those that are damaged. The answer is streamed."""
    return stream(lambda progress, _: lab.verifier.verify(progress))


@lab_routes.get("/audit")
def audit_trail(
    lab: TheLab,
    _: Admin,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    user: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    before: Annotated[int | None, Query(ge=1, le=2**62)] = None,
) -> Audit:
    """Lists changes, the newest first. `action` and `subject` match by their start, and `before` is an entry's id."""
    with lab.database.read() as connection:
        found = audit.newest(connection, limit, user=user, action=action, subject=subject, before=before)
    return {
        "schema_version": SCHEMA_VERSION,
        "entries": [
            {
                "id": one.id,
                "at": iso(one.at),
                "user": one.user,
                "action": one.action,
                "subject": one.subject,
                "details": one.details,
            }
            for one in found
        ],
    }


token_routes = APIRouter(prefix="/tokens", tags=["tokens"])


@token_routes.get("")
def list_tokens(lab: TheLab, _: Admin) -> Tokens:
    """Lists the tokens, without their secrets."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "tokens": tokens.listed(connection)}


@token_routes.post("")
def create(body: TokenRequest, lab: TheLab, _: Admin) -> NewToken:
    """Creates a token, which is shown only this once. Its name is the user that its jobs belong to."""
    with lab.database.write() as connection:
        token, info = tokens.create(
            connection,
            check_name("token name", body["name"]),
            body.get("role", "submitter"),
            body.get("expires_in_s"),
        )
    return {"schema_version": SCHEMA_VERSION, "token": token, **info}


@token_routes.post("/{name}/resume")
def resume(name: str, lab: TheLab, caller: Admin) -> Tokens:
    """Lets a token work again that a restore has suspended."""
    with lab.database.write() as connection:
        tokens.resume(connection, name)
    return list_tokens(lab, caller)


@token_routes.delete("/{name}")
def revoke(name: str, lab: TheLab, caller: Admin, end_work: bool = False) -> Revoked:
    """Revokes a token, and lists what its user holds. `end_work` ends that, even for one revoked earlier."""
    with lab.database.write() as connection:
        holdings = revocation.holdings_of(connection, name)
        if tokens.role_of(connection, name) or not (end_work and any(holdings.values())):
            tokens.revoke(connection, name)
    if end_work:
        revocation.end_work(lab.database, lab.submissions, name, caller.name)
        if holdings["reservations"]:
            lab.fleet.refresh(phones=False)
    return {**list_tokens(lab, caller), "holdings": holdings, "ended": end_work}


metric_routes = APIRouter(tags=["metrics"])


@metric_routes.get("/metrics", response_class=Response)
def metrics(lab: TheLab, _: Viewer) -> Response:
    """Gives the lab's metrics in Prometheus's text format."""
    return Response(generate_latest(LabCollector(lab)), media_type=_TEXT_FORMAT)
