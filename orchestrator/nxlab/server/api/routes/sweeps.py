"""Sweeps."""

from fastapi import APIRouter

from nxlab.documents.sweeps import Sweep, SweepRequest
from nxlab.jobs import sweeps, viewers
from nxlab.server.api.access import Submitter, TheLab, Viewer

router = APIRouter(tags=["sweeps"])


@router.post("/sweeps")
def start_sweep(body: SweepRequest, lab: TheLab, caller: Submitter) -> Sweep:
    """Submits a job for each variant. Upload the files first; follow or cancel the jobs as any others."""
    sweep_id = sweeps.submit(lab.submissions, body, caller.name)
    return sweep_status(sweep_id, lab, caller)


@router.get("/sweeps/{sweep}")
def sweep_status(sweep: str, lab: TheLab, caller: Viewer) -> Sweep:
    with lab.database.read() as connection:
        found = sweeps.document(connection, sweep)
    return viewers.sweep(found) if caller.role == "viewer" else found
