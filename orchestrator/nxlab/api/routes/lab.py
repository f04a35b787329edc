"""The lab as a whole."""

import os

from fastapi import APIRouter, Request

from nxlab import __version__
from nxlab.api.access import Admin, TheLab, Viewer
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Collected, Diagnosis, Document, LabHealth, LabInfo
from nxlab.documents.requests import GcRequest
from nxlab.store import jobs

router = APIRouter(tags=["lab"])


@router.get("/health")
async def health() -> LabHealth:
    """The only route that needs no token."""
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
    keep_days = body.get("keep_days", lab.settings.storage.keep_days)
    return lab.retention.collect(keep_days, dry_run=body.get("dry_run", False))
