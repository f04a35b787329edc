"""The lab's own virtual devices."""

import threading

from fastapi import APIRouter

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Virtual
from nxlab.documents.requests import FaultRequest, VirtualRequest
from nxlab.fleet import views
from nxlab.jobs.queue import waiting
from nxlab.server.api.access import Admin, Submitter, TheLab
from nxlab.server.api.streaming import Lines, stream
from nxlab.server.coordinator.lab import Lab
from nxlab.settings import VIRTUAL_HOST
from nxlab.store.devices import on_host
from nxlab_agent.contract import Progress

router = APIRouter(prefix="/virtual", tags=["virtual devices"])


def _document(lab: Lab) -> Virtual:
    with lab.database.read() as connection:
        devices = [views.document(device) for device in on_host(connection, VIRTUAL_HOST)]
    apk, layer = map(str, lab.virtual.pool.stand_ins()) if devices else (None, None)
    port = lab.virtual.pool.adb_port()
    return {
        "schema_version": SCHEMA_VERSION,
        "devices": devices,
        "adb_port": port,
        "apk": apk,
        "layer": layer,
    }


@router.post("", response_class=Lines)
def up(body: VirtualRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Streams; starts those that are missing. Only an admin changes the script of one that is running."""

    def work(progress: Progress, abandoned: threading.Event) -> Virtual:
        is_admin = caller.role == "admin"
        lab.virtual.up(body["count"], progress, body.get("model"), body.get("script"), may_change=is_admin)
        return _document(lab)

    return stream(work)


@router.delete("")
def down(lab: TheLab, _: Admin) -> Virtual:
    lab.virtual.down()
    waiting.drop_stranded(lab.database, lab.transitions)
    return _document(lab)


@router.post("/{device}/fault")
def fault(device: str, body: FaultRequest, lab: TheLab, _: Admin) -> Virtual:
    lab.virtual.fault(device, body["kind"])
    return _document(lab)
