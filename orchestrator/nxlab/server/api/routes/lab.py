"""The lab as a whole."""

import os
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from nxlab import __version__
from nxlab.admin.readiness import require_ready
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.documents.lab import Audit, Collected, Diagnosis, Document, LabHealth, LabInfo
from nxlab.documents.requests import GcRequest
from nxlab.server.api.access import Admin, TheLab, Viewer
from nxlab.server.api.streaming import Lines, stream
from nxlab.store import audit, jobs

router = APIRouter(tags=["lab"])


@router.get("/health")
async def health(lab: TheLab, ready: bool = False) -> LabHealth:
    """The only route that needs no token. With `ready`, it answers 503 unless the database and the disk work."""
    if ready:
        await run_in_threadpool(require_ready, lab.database, lab.artifacts)
    return {"schema_version": SCHEMA_VERSION, "status": "ok", "version": __version__}


@router.get("/lab")
def info(lab: TheLab, caller: Viewer) -> LabInfo:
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


@router.post("/lab/stop")
async def stop(request: Request, _: Admin) -> Document:
    """Stops this coordinator. Unfinished jobs go on when one next starts."""
    request.app.state.stop()
    return {"schema_version": SCHEMA_VERSION}


@router.get("/doctor")
def diagnose(lab: TheLab, _: Viewer) -> Diagnosis:
    return lab.doctor.diagnose()


@router.post("/gc")
def collect(body: GcRequest, lab: TheLab, _: Admin) -> Collected:
    return lab.retention.collect(
        body.get("keep_days"), dry_run=body.get("dry_run", False), max_gb=body.get("max_gb")
    )


@router.post("/verify", response_class=Lines)
def check(lab: TheLab, _: Admin) -> Lines:
    """Streams; reads every stored file, and sets aside those that are damaged."""
    return stream(lambda progress, _: lab.verifier.verify(progress))


@router.get("/audit")
def audit_trail(
    lab: TheLab,
    _: Admin,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    user: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    before: Annotated[int | None, Query(ge=1, le=2**62)] = None,
) -> Audit:
    """The newest first. `action` and `subject` match by their start; `before` is an entry's id."""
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
