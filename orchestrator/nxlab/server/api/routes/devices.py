"""Devices, hosts and reservations."""

from collections.abc import Callable

from fastapi import APIRouter

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Devices, Hosts
from nxlab.documents.requests import DrainRequest, ReserveRequest, TagRequest
from nxlab.fleet import control, reservations, views
from nxlab.fleet.selectors import Target
from nxlab.jobs.queue import waiting
from nxlab.server.api.access import Admin, Submitter, TheLab, Viewer
from nxlab.server.api.streaming import Lines, stream
from nxlab.server.coordinator.lab import Lab
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.records import DeviceRecord

router = APIRouter(tags=["devices"])


def _one(lab: Lab, device_id: str) -> Devices:
    with lab.database.read() as connection:
        found = devices.find(connection, device_id)
    return {"schema_version": SCHEMA_VERSION, "devices": [views.document(found)] if found else []}


def _change(lab: Lab, name: str, change: Callable[[Connection, DeviceRecord], None]) -> Devices:
    with lab.database.write() as connection:
        found = views.named(connection, name)
        change(connection, found)
    lab.fleet.poke(found.host)
    lab.rematch.set()
    return _one(lab, found.id)


@router.get("/devices")
def list_devices(lab: TheLab, _: Viewer, selector: str | None = None, refresh: bool = False) -> Devices:
    """With `refresh`, asks the hosts first."""
    if refresh:
        lab.fleet.refresh()
    with lab.database.read() as connection:
        known = devices.everything(connection)
    chosen = known if selector is None else views.matching(known, Target(selector))
    return {"schema_version": SCHEMA_VERSION, "devices": [views.document(found) for found in chosen]}


@router.post("/devices/{device}/tags")
def tag(device: str, body: TagRequest, lab: TheLab, _: Admin) -> Devices:
    add, remove = body.get("add", []), body.get("remove", [])
    return _change(lab, device, lambda connection, found: control.tag(connection, found, add, remove))


@router.post("/devices/{device}/drain")
def drain(device: str, body: DrainRequest, lab: TheLab, caller: Admin) -> Devices:
    """A run in progress ends normally; no other starts."""
    reason = body.get("reason", f"by {caller.name}")
    return _change(lab, device, lambda connection, found: control.drain(connection, found, reason))


@router.post("/devices/{device}/resume")
def resume(device: str, lab: TheLab, _: Admin) -> Devices:
    return _change(lab, device, control.resume)


@router.post("/devices/{device}/checkup", response_class=Lines)
def check_up(device: str, lab: TheLab, caller: Admin, bundle: bool = False) -> Lines:
    """Streams; the result is a diagnosis of each step of a run. It waits for a run in progress to end."""
    return stream(
        lambda progress, gone: lab.phone_doctor.examine(device, caller.name, progress, gone, bundle=bundle)
    )


@router.delete("/devices/{device}")
def retire(device: str, lab: TheLab, _: Admin) -> Devices:
    """Forgets an offline device. Its results are kept."""
    result = _change(lab, device, control.retire)
    waiting.drop_stranded(lab.database, lab.transitions)
    return result


@router.post("/reservations", response_class=Lines)
def reserve(body: ReserveRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Streams; the result is the device. It waits for a run in progress to end."""
    wanted, seconds = body["device"], body["seconds"]
    limits = None if caller.role == "admin" else lab.settings.limits.of(caller.name)
    return stream(
        lambda progress, _: _one(
            lab, reservations.reserve(lab.database, lab.fleet, wanted, seconds, caller.name, progress, limits)
        )
    )


@router.delete("/reservations/{reservation}")
def release(reservation: str, lab: TheLab, caller: Submitter) -> Devices:
    with lab.database.write() as connection:
        found = reservations.release(connection, reservation, caller.name, admin=caller.role == "admin")
    lab.fleet.refresh(found.host)
    return _one(lab, found.id)


@router.get("/hosts")
def list_hosts(lab: TheLab, _: Viewer, refresh: bool = False) -> Hosts:
    if refresh:
        lab.fleet.refresh()
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "hosts": views.host_documents(connection)}


@router.post("/hosts/{host}/drain")
def drain_host(host: str, body: DrainRequest, lab: TheLab, caller: Admin) -> Hosts:
    with lab.database.write() as connection:
        control.drain_host(connection, host, body.get("reason", f"by {caller.name}"))
    return list_hosts(lab, caller)


@router.post("/hosts/{host}/resume")
def resume_host(host: str, lab: TheLab, caller: Admin) -> Hosts:
    with lab.database.write() as connection:
        control.drain_host(connection, host, None)
    lab.rematch.set()
    return list_hosts(lab, caller)
