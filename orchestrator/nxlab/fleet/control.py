"""Carries out what people do to devices and hosts: tag, drain, resume, retire, reserve and release."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import records, views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.views import DeviceState
from nxlab.report import wording
from nxlab.settings import Limits, over_limit
from nxlab.store import devices, notices
from nxlab.store.database import Connection, Database
from nxlab.store.records import DeviceRecord, Reservation
from nxlab.userfiles import did_you_mean
from nxlab_agent.contract import Progress

_POLL_S = 0.2
_BEST_FIRST = (
    DeviceState.IDLE,
    DeviceState.DRAINED,
    DeviceState.QUARANTINED,
    DeviceState.HELD,
    DeviceState.BUSY,
)


def tag(connection: Connection, device: DeviceRecord, add: Sequence[str], remove: Sequence[str]) -> None:
    for name in add:
        if not re.fullmatch(r"[\w.:/+-]{1,64}", name):
            raise InputError(
                f"A selector could not name the tag {name!r}. Use up to 64 letters, digits and . : / + - _"
            )
    devices.update(connection, device.id, tags=sorted({*device.tags, *add} - {*remove}))


def drain(connection: Connection, device: DeviceRecord, reason: str) -> None:
    devices.update(connection, device.id, drained=reason)


def resume(connection: Connection, device: DeviceRecord) -> None:
    """Returns a device to work on a person's word, whatever kept it out."""
    devices.update(connection, device.id, drained=None, attention=None, attention_until=None)
    devices.update(connection, device.id, quarantine=None, quarantine_until=None, probed_at=None)
    records.worked(connection, device.id)


def retire(connection: Connection, device: DeviceRecord) -> None:
    if views.state(device) != views.DeviceState.OFFLINE:
        raise InputError(
            f"{views.describe(device)}. Disconnect it first, or it would be found again.", "conflict"
        )
    records.keep_snapshot(connection, device)
    forget(connection, device.id)


def forget(connection: Connection, device_id: str) -> None:
    devices.delete(connection, device_id)
    for cause in ("person", "attention", "quarantine", "unwell"):
        notices.close(connection, f"{cause}:{device_id}")


def drain_host(connection: Connection, name: str, reason: str | None) -> None:
    """Drains a host or, given no reason, resumes it."""
    if name not in (names := [host.name for host in devices.all_hosts(connection)]):
        hint = did_you_mean(name, names)
        raise InputError(f"There is no host {name!r}.{hint} `nxlab hosts` lists them.", "not-found")
    devices.set_host_drained(connection, name, reason)


def reserve(
    database: Database,
    fleet: Fleet,
    wanted: str,
    seconds: float,
    user: str,
    progress: Progress,
    limits: Limits | None = None,
) -> str:
    """Lends a device for work by hand, and returns its id once any run on it has ended.

    The time counts from then, and the monitor cleans the device afterwards. An admin has no `limits`.
    """
    reservation = Reservation(secrets.token_hex(4), user, time.time() + seconds)
    with database.write() as connection:
        if limits:
            _check_limits(connection, user, seconds, limits)
        device = _choose(connection, wanted, drained_too=limits is None)
        devices.update(connection, device.id, reservation=reservation)
    if device.attempt_id is not None:
        progress(f"{views.describe(device)}; it is yours when that run ends")
    while device.attempt_id is not None:
        time.sleep(_POLL_S)
        with database.read() as connection:
            device = views.named(connection, device.id)
    try:
        snapshot = fleet.driver(device).snapshot()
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


def held_by(known: Sequence[DeviceRecord], user: str) -> list[DeviceRecord]:
    now = time.time()
    return [one for one in known if (held := one.reservation) and held.user == user and held.expires_at > now]


def _check_limits(connection: Connection, user: str, seconds: float, limits: Limits) -> None:
    if seconds > limits.max_reservation_s:
        what = f"{user} may reserve a device for up to {limits.max_reservation_s / 3600:g} hours"
        raise over_limit(what, "max_reservation_s", "Ask for less")
    if len(held_by(devices.everything(connection), user)) >= limits.max_reserved_devices:
        what = f"{user} may hold {wording.count(limits.max_reserved_devices, 'reserved device')} at once"
        raise over_limit(what, "max_reserved_devices", "Release one")


def _choose(connection: Connection, wanted: str, *, drained_too: bool) -> DeviceRecord:
    if "=" in wanted:
        found = views.selected(devices.everything(connection), wanted)
    else:
        found = [views.named(connection, wanted)]
    if not found:
        raise InputError(f"No device matches {wanted!r}. `nxlab devices` lists them.", "no-match")
    usable = [device for device in found if views.state(device) in _BEST_FIRST and not device.reservation]
    if (
        usable
        and not drained_too
        and not (usable := [one for one in usable if not (one.drained or one.host_drained)])
    ):
        why = views.listed([views.describe(device) for device in found])
        raise InputError(f"Only an admin can reserve a drained device: {why}.", "forbidden")
    if not usable:
        why = views.listed([views.describe(device) for device in found])
        raise LabError(Fault.LAB, "conflict", f"Nothing can be reserved now: {why}.")
    return min(
        usable, key=lambda device: (views.is_bystander(device), _BEST_FIRST.index(views.state(device)))
    )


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
