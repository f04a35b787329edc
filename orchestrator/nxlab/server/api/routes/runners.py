"""Runners."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Runners
from nxlab.documents.requests import RunnerRequest
from nxlab.runners import registry
from nxlab.server.api import downloads
from nxlab.server.api.access import Admin, Submitter, TheLab, Viewer

router = APIRouter(prefix="/runners", tags=["runners"])


@router.get("")
def list_runners(lab: TheLab, _: Viewer) -> Runners:
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "runners": registry.documents(connection)}


@router.post("")
def add(body: RunnerRequest, lab: TheLab, caller: Admin) -> Runners:
    """Only the first runner becomes the default by itself."""
    registry.add(lab.database, lab.blobs, body.get("name"), body["apk"], body.get("layer"))
    return list_runners(lab, caller)


@router.get("/{name}/file", response_class=StreamingResponse)
def download_runner(name: str, lab: TheLab, _: Submitter) -> StreamingResponse:
    with lab.database.read() as connection:
        runner = registry.get(connection, name)
    return downloads.attachment([lab.blobs.kept(runner.sha256, runner.file, reread=True).path])


@router.post("/{name}/default")
def make_default(name: str, lab: TheLab, caller: Admin) -> Runners:
    with lab.database.write() as connection:
        registry.set_default(connection, name)
    return list_runners(lab, caller)


@router.delete("/{name}")
def remove(name: str, lab: TheLab, caller: Admin) -> Runners:
    with lab.database.write() as connection:
        registry.remove(connection, name)
    return list_runners(lab, caller)
