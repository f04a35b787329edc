"""Serves devices, hosts, reservations and the lab's own virtual devices."""

import threading
from collections.abc import Callable

from fastapi import APIRouter

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Devices, Hosts, Virtual
from nxlab.documents.requests import DrainRequest, FaultRequest, ReserveRequest, TagRequest, VirtualRequest
from nxlab.fleet import control, views
from nxlab.jobs.queue import waiting
from nxlab.server.api.answers import Lines, stream
from nxlab.server.api.gate import Admin, Submitter, TheLab, Viewer
from nxlab.server.coordinator.lab import Lab
from nxlab.settings import VIRTUAL_HOST
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.devices import on_host
from nxlab.store.records import DeviceRecord
from nxlab_agent.contract import Progress

device_routes = APIRouter(tags=["devices"])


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


@device_routes.get("/devices")
def list_devices(lab: TheLab, _: Viewer, selector: str | None = None, refresh: bool = False) -> Devices:
    """Lists the devices. With `refresh`, it asks the hosts first."""
    if refresh:
        lab.fleet.refresh()
    with lab.database.read() as connection:
        known = devices.everything(connection)
    chosen = known if selector is None else views.selected(known, selector)
    return {"schema_version": SCHEMA_VERSION, "devices": [views.document(found) for found in chosen]}


@device_routes.post("/devices/{device}/tags")
def tag(device: str, body: TagRequest, lab: TheLab, _: Admin) -> Devices:
    """Adds tags to a device, or removes them."""
    add, remove = body.get("add", []), body.get("remove", [])
    return _change(lab, device, lambda connection, found: control.tag(connection, found, add, remove))


@device_routes.post("/devices/{device}/drain")
def drain(device: str, body: DrainRequest, lab: TheLab, caller: Admin) -> Devices:
    """Starts no more runs on a device. A run in progress ends normally."""
    reason = body.get("reason", f"by {caller.name}")
    return _change(lab, device, lambda connection, found: control.drain(connection, found, reason))


@device_routes.post("/devices/{device}/resume")
def resume(device: str, lab: TheLab, _: Admin) -> Devices:
    """Returns a drained, quarantined or mended device to work."""
    return _change(lab, device, control.resume)


@device_routes.post("/devices/{device}/checkup", response_class=Lines)
def check_up(device: str, lab: TheLab, caller: Admin, bundle: bool = False) -> Lines:
    """Tries each step of a run once any run in progress has ended. The answer is streamed."""
    return stream(
        lambda progress, gone: lab.phone_doctor.examine(device, caller.name, progress, gone, bundle=bundle)
    )


@device_routes.delete("/devices/{device}")
def retire(device: str, lab: TheLab, _: Admin) -> Devices:
    """Forgets an offline device. Its results are kept."""
    result = _change(lab, device, control.retire)
    waiting.drop_stranded(lab.database, lab.transitions)
    return result


@device_routes.post("/reservations", response_class=Lines)
def reserve(body: ReserveRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Reserves a device once any run in progress has ended. The answer is streamed."""
    wanted, seconds = body["device"], body["seconds"]
    limits = None if caller.role == "admin" else lab.settings.limits.of(caller.name)
    return stream(
        lambda progress, _: _one(
            lab, control.reserve(lab.database, lab.fleet, wanted, seconds, caller.name, progress, limits)
        )
    )


@device_routes.delete("/reservations/{reservation}")
def release(reservation: str, lab: TheLab, caller: Submitter) -> Devices:
    """Ends a reservation, after which the device's settings are put back."""
    with lab.database.write() as connection:
        found = control.release(connection, reservation, caller.name, admin=caller.role == "admin")
    lab.fleet.refresh(found.host)
    return _one(lab, found.id)


@device_routes.get("/hosts")
def list_hosts(lab: TheLab, _: Viewer, refresh: bool = False) -> Hosts:
    """Lists the hosts. With `refresh`, it asks them first."""
    if refresh:
        lab.fleet.refresh()
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "hosts": views.host_documents(connection)}


@device_routes.post("/hosts/{host}/drain")
def drain_host(host: str, body: DrainRequest, lab: TheLab, caller: Admin) -> Hosts:
    """Starts no more runs on any device of a host."""
    with lab.database.write() as connection:
        control.drain_host(connection, host, body.get("reason", f"by {caller.name}"))
    return list_hosts(lab, caller)


@device_routes.post("/hosts/{host}/resume")
def resume_host(host: str, lab: TheLab, caller: Admin) -> Hosts:
    """Returns a drained host to work."""
    with lab.database.write() as connection:
        control.drain_host(connection, host, None)
    lab.rematch.set()
    return list_hosts(lab, caller)


virtual_routes = APIRouter(prefix="/virtual", tags=["virtual devices"])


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


@virtual_routes.post("", response_class=Lines)
def up(body: VirtualRequest, lab: TheLab, caller: Submitter) -> Lines:
    """Starts the missing virtual devices, and streams its answer. Only an admin changes a running one's script."""

    def work(progress: Progress, abandoned: threading.Event) -> Virtual:
        is_admin = caller.role == "admin"
        lab.virtual.up(body["count"], progress, body.get("model"), body.get("script"), may_change=is_admin)
        return _document(lab)

    return stream(work)


@virtual_routes.delete("")
def down(lab: TheLab, _: Admin) -> Virtual:
    """Removes all of the lab's virtual devices."""
    lab.virtual.down()
    waiting.drop_stranded(lab.database, lab.transitions)
    return _document(lab)


@virtual_routes.post("/{device}/fault")
def fault(device: str, body: FaultRequest, lab: TheLab, _: Admin) -> Virtual:
    """Makes a virtual device misbehave until it is given the fault `clear`."""
    lab.virtual.fault(device, body["kind"])
    return _document(lab)
