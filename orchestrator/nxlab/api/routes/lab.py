"""The lab as a whole."""

import os

from fastapi import APIRouter, Request

from nxlab import __version__
from nxlab.admin import doctor, retention
from nxlab.api.access import Admin, TheLab, Viewer
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Collected, Diagnosis, Document, LabHealth, LabInfo
from nxlab.documents.requests import GcRequest

router = APIRouter(tags=["lab"])


@router.get("/health")
async def health() -> LabHealth:
    """The only route that needs no token."""
    return {"schema_version": SCHEMA_VERSION, "status": "ok", "version": __version__}


@router.get("/lab")
def info(lab: TheLab, caller: Viewer) -> LabInfo:
    return {
        "schema_version": SCHEMA_VERSION,
        "status": "ok",
        "version": __version__,
        "user": caller.name,
        "role": caller.role,
        "private": lab.private,
        "busy": lab.has_unfinished_jobs(),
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
    return doctor.diagnose(lab)


@router.post("/gc")
def collect(body: GcRequest, lab: TheLab, _: Admin) -> Collected:
    keep_days = body.get("keep_days", lab.settings.storage.keep_days)
    return retention.collect(lab, keep_days, dry_run=body.get("dry_run", False))
