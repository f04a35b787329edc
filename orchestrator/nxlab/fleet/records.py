"""Writes what was learnt of a device or a host."""

import dataclasses
import hashlib
import re
import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from nxlab.errors import LabError
from nxlab.fleet import health, views
from nxlab.fleet.health import Condition, HealthPolicy
from nxlab.fleet.hosts import Host
from nxlab.store import notices
from nxlab.store.database import upsert
from nxlab.store.tables import Row, devices, hosts, lab
from nxlab_agent.contract import Identity, Probe

_ATTENTION_RETRY_S = 600
_UPDATE = devices.update().where(devices.c.id == sa.bindparam("device_id"))
_AT_ROUTE = sa.select(devices).filter_by(host=sa.bindparam("host"), serial=sa.bindparam("serial"))
_OTHERS_AT_ROUTE = _AT_ROUTE.where(devices.c.id != sa.bindparam("id"))


def update(connection: sa.Connection, device_id: str, **values: Any) -> None:
    connection.execute(_UPDATE, {"device_id": device_id, **values})


def _file_name(text: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip(".-")[:60]
    # The hash keeps apart names that differ only in what was replaced.
    return safe if safe == text else f"{safe or 'device'}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def device_id(host: Host, serial: str, identity: Identity | None) -> str:
    """A phone's own serial number where it has one, so that its history follows it to any port or host."""
    if host.kind == "host":
        return "host"
    return _file_name(identity.hardware_id if identity and identity.hardware_id else f"{host.name}-{serial}")


def set_condition(connection: sa.Connection, device: str, condition: Condition, reason: str | None) -> None:
    update(connection, device, condition=condition.value, reason=reason)
    if condition == Condition.NEEDS_ATTENTION:
        notices.post(
            connection, f"person:{device}", "device-needs-attention", f"{device}: {reason}", device=device
        )
    elif condition == Condition.READY:
        notices.close(connection, f"person:{device}")


def unreachable(
    connection: sa.Connection, host: Host, serial: str, condition: Condition, reason: str
) -> None:
    """Notes a device that adb lists but that cannot be probed."""
    at_route = sa.and_(devices.c.host == host.name, devices.c.serial == serial)
    # Over USB, adb's serial is the phone's own.
    moved_here = sa.and_(devices.c.id == _file_name(serial), devices.c.condition == Condition.OFFLINE.value)
    known = connection.scalar(sa.select(devices.c.id).where(at_route | moved_here).order_by(at_route.desc()))
    device = known or device_id(host, serial, None)
    route = {"host": host.name, "serial": serial, "probed_at": time.time()}
    new = {"id": device, "identified": False, "kind": host.kind, "condition": condition.value}
    upsert(connection, devices, {**new, **route}, route)
    set_condition(connection, device, condition, reason)


def gone(connection: sa.Connection, row: Row, reason: str) -> None:
    still_there = sa.and_(devices.c.id == row.id, devices.c.host == row.host, devices.c.serial == row.serial)
    if row.identified:
        connection.execute(
            devices.update().where(still_there).values(condition=Condition.OFFLINE.value, reason=reason)
        )
    else:
        connection.execute(devices.delete().where(still_there))
        notices.close(connection, f"person:{row.id}")


def probed(
    connection: sa.Connection,
    host: Host,
    serial: str,
    probe: Probe,
    policy: HealthPolicy,
    lease: str | None = None,
) -> Row | None:
    """Records a probe and returns the device, unless it is leased to another or is in use by another route."""
    identity, now = probe.identity, time.time()
    device = device_id(host, serial, identity)
    for other in connection.execute(
        _OTHERS_AT_ROUTE, {"host": host.name, "serial": serial, "id": device}
    ).all():
        gone(connection, other, "not connected")
        update(connection, other.id, serial="")
    row = views.get(connection, device)
    if row is not None:
        other_route = (row.host, row.serial) != (host.name, serial)
        if row.attempt_id != lease or (other_route and row.condition != Condition.OFFLINE):
            return None
    epoch = connection.execute(sa.select(lab.c.epoch)).scalar_one()
    was_flat = row is not None and health.was_flat(row.condition, row.reason)
    condition, reason = health.assess(probe.health, policy, epoch, was_held=was_flat)
    values: dict[str, Any] = {
        "id": device,
        "identified": True,
        "host": host.name,
        "serial": serial,
        "kind": "virtual" if identity.emulated and host.kind == "android" else host.kind,
        "model": identity.model,
        "gpu": identity.gpu,
        "android": identity.android,
        "firmware": identity.firmware,
        "health": dataclasses.asdict(probe.health),
        "condition": condition.value,
        "probed_at": now,
    }
    if row is not None and condition == Condition.READY:
        if row.quarantine and row.quarantine_until <= now:
            # On probation: its strikes stand, so one more fault sends it back, for longer.
            values |= {"quarantine": None, "quarantine_until": None}
        if row.attention and row.attention_until <= now:
            values |= {"attention": None, "attention_until": None}
    if row is None or not row.identified:
        values["reservation"] = _take_snapshot_back(connection, device)
    upsert(connection, devices, values)
    if row is None or (row.condition, row.reason) != (condition, reason):
        set_condition(connection, device, condition, reason)
    return views.get(connection, device)


def worked(connection: sa.Connection, device: str) -> None:
    update(connection, device, strikes=[], quarantines=0)
    notices.close(connection, f"attention:{device}")
    notices.close(connection, f"quarantine:{device}")


def needs_person(connection: sa.Connection, device: str, error: LabError) -> None:
    update(connection, device, attention=error.message, attention_until=time.time() + _ATTENTION_RETRY_S)
    text = f"{device}: {error.message}"
    notices.post(connection, f"attention:{device}", "device-needs-attention", text, device=device)


def faulted(
    connection: sa.Connection, device: str, job_id: str, error: LabError, policy: HealthPolicy
) -> None:
    if (row := views.get(connection, device)) is None:
        return
    strikes, out = health.strike(row.strikes, job_id, policy)
    update(connection, device, strikes=strikes)
    if out and not row.quarantine:
        reason = f"device faults in {len(strikes)} jobs in a row; the last: {error.message}"
        until = time.time() + health.quarantine_s(row.quarantines, policy)
        update(connection, device, quarantine=reason, quarantine_until=until, quarantines=row.quarantines + 1)
        text = f"{device} is quarantined: {reason}"
        notices.post(connection, f"quarantine:{device}", "device-quarantined", text, device=device)


def host_state(connection: sa.Connection, host: Host, problem: str | None) -> None:
    was_up = connection.scalar(sa.select(hosts.c.up).where(hosts.c.name == host.name))
    upsert(connection, hosts, {"name": host.name, "up": problem is None, "reason": problem})
    if problem is None:
        notices.close(connection, f"host:{host.name}")
    elif host.expected or was_up:
        notices.post(
            connection, f"host:{host.name}", "host-down", f"{host.name} is down: {problem}", host=host.name
        )


def end_reservation(connection: sa.Connection, device: str, as_read: Mapping[str, Any]) -> None:
    """Leaves one that has changed since it was read: it may have been given its snapshot, and its time."""
    row = views.get(connection, device)
    if row is not None and row.reservation == as_read:
        update(connection, device, reservation=None)


def keep_snapshot(connection: sa.Connection, device: Row) -> None:
    """What a removed device is owed outlives its row, as a matter that is open until it is found again."""
    if device.reservation and device.reservation["snapshot"]:
        text = (
            f"{device.id} was removed before its reservation by {device.reservation['user']} was undone. "
            "Connect it to this lab once more, and its settings are put back."
        )
        notices.post(
            connection,
            f"snapshot:{device.id}",
            "device-not-restored",
            text,
            device=device.id,
            reservation=device.reservation | {"expires_at": 0},
        )


def _take_snapshot_back(connection: sa.Connection, device: str) -> dict[str, Any] | None:
    """As a lapsed reservation, which keeps runs off the device until the monitor has restored it."""
    kept = notices.details_of(connection, f"snapshot:{device}")
    notices.close(connection, f"snapshot:{device}")
    return kept["reservation"] if kept else None
