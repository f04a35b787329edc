"""Lends a device for work by hand. The monitor cleans it when the reservation ends."""

import secrets
import time
from dataclasses import replace

from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import records, views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.selectors import Target
from nxlab.fleet.views import DeviceState
from nxlab.store import devices
from nxlab.store.database import Connection, Database
from nxlab.store.records import DeviceRecord, Reservation
from nxlab_agent.contract import Progress

_POLL_S = 0.2
_BEST_FIRST = (
    DeviceState.IDLE,
    DeviceState.DRAINED,
    DeviceState.QUARANTINED,
    DeviceState.HELD,
    DeviceState.BUSY,
)


def reserve(
    database: Database, fleet: Fleet, wanted: str, seconds: float, user: str, progress: Progress
) -> str:
    """Returns the device's id once any run on it has ended. The time counts from then."""
    reservation = Reservation(secrets.token_hex(4), user, time.time() + seconds)
    with database.write() as connection:
        device = _choose(connection, wanted)
        devices.update(connection, device.id, reservation=reservation)
    if device.attempt_id is not None:
        progress(f"{views.describe(device)}; it is yours when that run ends")
    while device.attempt_id is not None:
        time.sleep(_POLL_S)
        with database.read() as connection:
            device = views.named(connection, device.id)
    try:
        snapshot = fleet.host(device.host).driver(device.serial).snapshot()
    except LabError:
        with database.write() as connection:
            records.end_reservation(connection, device.id, reservation)
        raise
    with database.write() as connection:
        if views.named(connection, device.id).reservation != reservation:
            message = f"The reservation lapsed or was released while {device.id} was busy. Try again."
            raise LabError(Fault.LAB, "reservation-lapsed", message)
        begun = replace(reservation, snapshot=snapshot, expires_at=time.time() + seconds)
        devices.update(connection, device.id, reservation=begun)
    return device.id


def _choose(connection: Connection, wanted: str) -> DeviceRecord:
    if "=" in wanted:
        found = views.matching(devices.everything(connection), Target(wanted))
    else:
        found = [views.named(connection, wanted)]
    if not found:
        raise InputError(f"No device matches {wanted!r}. `nxlab devices` lists them.", "no-match")
    usable = [device for device in found if views.state(device) in _BEST_FIRST and not device.reservation]
    if not usable:
        why = views.listed([views.describe(device) for device in found])
        raise LabError(Fault.LAB, "conflict", f"Nothing can be reserved now: {why}.")
    return min(usable, key=lambda device: _BEST_FIRST.index(views.state(device)))


def release(connection: Connection, name: str, user: str, *, admin: bool) -> DeviceRecord:
    """Ends a reservation by its id, so that a late release cannot free the next holder's."""
    for device in devices.everything(connection):
        if (held := device.reservation) is None:
            continue
        if held.id == name:
            if held.user != user and not admin:
                raise InputError(f"Reservation {name} is {held.user}'s. Ask them or an admin.", "forbidden")
            devices.update(connection, device.id, reservation=replace(held, expires_at=0), probed_at=None)
            return device
        if device.id == name:
            raise InputError(f"Release {name} by its reservation's id, {held.id} (held by {held.user}).")
    raise InputError(f"There is no reservation {name!r}. It may have lapsed already.", "not-found")
