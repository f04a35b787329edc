"""What a device's row means: its state, its traits and its document."""

import time
from collections.abc import Sequence

import sqlalchemy as sa

from nxlab.documents.convert import iso
from nxlab.documents.jobs import RunDevice
from nxlab.documents.lab import Device, DeviceState, Host
from nxlab.errors import InputError
from nxlab.fleet.health import Condition
from nxlab.fleet.selectors import Target, Traits
from nxlab.store.tables import Row, devices, hosts
from nxlab.userfiles import did_you_mean

_DEVICES_NAMED = 8

_ALL = sa.select(devices, hosts.c.drained.label("host_drained")).outerjoin(
    hosts, hosts.c.name == devices.c.host
)
# Fit for work now, or as soon as its lease ends.
_WORKING = sa.and_(
    devices.c.condition == Condition.READY.value,
    *(devices.c[name].is_(None) for name in ("drained", "attention", "quarantine", "reservation")),
    hosts.c.drained.is_(None),
)
_FREE = _ALL.where(_WORKING, devices.c.attempt_id.is_(None)).order_by(devices.c.busy_s, devices.c.id)
_ONE = _ALL.where(devices.c.id == sa.bindparam("id"))


def everything(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_ALL.order_by(devices.c.id)).all()


def working(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_ALL.where(_WORKING)).all()


def free(connection: sa.Connection) -> Sequence[Row]:
    """The least used first, which spreads heat and wear."""
    return connection.execute(_FREE).all()


def get(connection: sa.Connection, device_id: str) -> Row | None:
    return connection.execute(_ONE, {"id": device_id}).first()


def named(connection: sa.Connection, name: str) -> Row:
    """The device with this id or, failing that, the only one with this adb serial."""
    if row := get(connection, name):
        return row
    rows = everything(connection)
    if len(by_serial := [row for row in rows if row.serial == name]) == 1:
        return by_serial[0]
    hint = did_you_mean(name, [row.id for row in rows])
    raise InputError(f"There is no device {name!r}.{hint} `nxlab devices` lists them.", "not-found")


def traits(row: Row) -> Traits:
    single = {key: getattr(row, key) for key in ("id", "model", "gpu", "android", "host", "kind")}
    return {**{key: () if value is None else (value,) for key, value in single.items()}, "tag": row.tags}


def matching(rows: Sequence[Row], target: Target) -> list[Row]:
    return [row for row in rows if target.id in (None, row.id) and target.matches(traits(row))]


def state(row: Row) -> tuple[DeviceState, str | None]:
    if row.attempt_id is not None:
        return "busy", None
    if row.condition == Condition.OFFLINE:
        return "offline", row.reason
    if row.condition == Condition.NEEDS_ATTENTION or row.attention:
        return "needs-attention", row.attention or row.reason
    if row.reservation:
        expires_at = row.reservation["expires_at"]
        return "reserved", f"until {iso(expires_at)}" if expires_at > time.time() else "being cleaned"
    if row.quarantine:
        return "quarantined", row.quarantine
    if row.drained or row.host_drained:
        return "drained", row.drained or f"its host is drained: {row.host_drained}"
    if row.condition == Condition.IN_USE_ELSEWHERE:
        return "in-use-elsewhere", row.reason
    return ("idle", None) if row.condition == Condition.READY else ("held", row.reason)


def describe(row: Row) -> str:
    name, reason = state(row)
    holder = (
        f" with {row.holder}"
        if name == "busy"
        else f" by {row.reservation['user']}"
        if name == "reserved"
        else ""
    )
    return f"{row.id} is {name}{holder}" + (f" ({reason})" if reason else "")


def listed(sentences: Sequence[str]) -> str:
    more = len(sentences) - _DEVICES_NAMED
    return "; ".join(sentences[:_DEVICES_NAMED]) + (f"; and {more} more" if more > 0 else "")


def is_virtual(row: Row) -> bool:
    """The host device emulates NX too, so its times are no more a phone's than a virtual device's are."""
    return bool(row.kind != "android")


def run_device(row: Row) -> RunDevice:
    return {
        "id": row.id,
        "model": row.model,
        "kind": row.kind,
        "virtual": is_virtual(row),
        "gpu": row.gpu,
        "android": row.android,
        "host": row.host,
    }


def document(row: Row) -> Device:
    name, reason = state(row)
    health = row.health if row.health and name != "offline" else {}
    held = row.reservation
    return {
        **run_device(row),
        "serial": row.serial,
        "state": name,
        "reason": reason,
        "holder": row.holder or (held["user"] if held else None),
        "reservation": {"id": held["id"], "user": held["user"], "expires_at": iso(held["expires_at"])}
        if held
        else None,
        "firmware": row.firmware,
        "tags": row.tags,
        "battery_percent": health.get("battery_percent"),
        "temperature_c": health.get("temperature_c"),
        "free_kib": health.get("free_kib"),
        "nx": health.get("nx"),
    }


def host_documents(connection: sa.Connection) -> list[Host]:
    count = sa.select(sa.func.count()).where(devices.c.host == hosts.c.name).scalar_subquery()
    return [
        {
            "name": row.name,
            "state": "down" if not row.up else "drained" if row.drained else "up",
            "reason": row.reason if not row.up else row.drained,
            "devices": row.devices,
        }
        for row in connection.execute(sa.select(hosts, count.label("devices")).order_by(hosts.c.name))
    ]
