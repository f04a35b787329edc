"""Devices, and the hosts that they are attached to."""

from collections.abc import Collection
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.store.columns import load_all, load_first
from nxlab.store.database import Connection, upsert
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord, HostRecord, Reservation
from nxlab.store.tables import devices, hosts
from nxlab_agent.contract import Health

_ALL = sa.select(devices, hosts.c.drained.label("host_drained")).outerjoin(
    hosts, hosts.c.name == devices.c.host
)
_WORKING = _ALL.where(
    devices.c.condition == Condition.READY,
    *(devices.c[name].is_(None) for name in ("drained", "attention", "quarantine", "reservation")),
    hosts.c.drained.is_(None),
)
_FREE = _WORKING.where(devices.c.attempt_id.is_(None)).order_by(devices.c.busy_s, devices.c.id)
_ANY_FREE = _FREE.with_only_columns(devices.c.id).order_by(None).limit(1)
_BY_ID = _ALL.where(devices.c.id == sa.bindparam("id"))
_ON_HOST = _ALL.where(devices.c.host == sa.bindparam("host")).order_by(devices.c.id)
_UNLEASED_ON_HOST = _ON_HOST.where(devices.c.attempt_id.is_(None))
_LEASED_ON_HOST = sa.select(devices.c.serial, devices.c.id).where(
    devices.c.host == sa.bindparam("host"), devices.c.attempt_id.is_not(None)
)
_AILING = _ALL.where(
    (devices.c.condition != Condition.READY) | devices.c.unwell_since.is_not(None) | (devices.c.remedies > 0)
)
_AT_ROUTE = _ON_HOST.where(devices.c.serial == sa.bindparam("serial"))
_UPDATE = devices.update().where(devices.c.id == sa.bindparam("device_id"))
_END_LEASE = (
    devices.update()
    .where(devices.c.attempt_id == sa.bindparam("attempt"))
    .values(attempt_id=None, holder=None, busy_s=devices.c.busy_s + sa.bindparam("held_s"))
)
_HOST = sa.select(hosts).where(hosts.c.name == sa.bindparam("name"))


class Changes(TypedDict, total=False):
    identified: bool
    host: str
    serial: str
    kind: str
    model: str | None
    gpu: str | None
    android: str | None
    firmware: str | None
    tags: list[str]
    condition: Condition
    reason: str | None
    recharging: bool
    health: Health | None
    probed_at: float | None
    drained: str | None
    attention: str | None
    attention_until: float | None
    strikes: list[str]
    quarantine: str | None
    quarantine_until: float | None
    quarantines: int
    attempt_id: str
    holder: str
    reservation: Reservation | None
    unwell_since: float | None
    remedies: int
    remedied_at: float | None


def insert(connection: Connection, device_id: str, **values: Unpack[Changes]) -> None:
    connection.execute(devices.insert(), {"id": device_id, **values})


def update(connection: Connection, device_id: str, **changes: Unpack[Changes]) -> None:
    connection.execute(_UPDATE, {"device_id": device_id, **changes})


def delete(connection: Connection, device_id: str) -> None:
    connection.execute(devices.delete().where(devices.c.id == device_id))


def end_lease(connection: Connection, attempt_id: str, held_s: float) -> None:
    connection.execute(_END_LEASE, {"attempt": attempt_id, "held_s": held_s})


def probe_all_again(connection: Connection) -> None:
    connection.execute(devices.update().values(probed_at=None))


def find(connection: Connection, device_id: str) -> DeviceRecord | None:
    return load_first(connection, DeviceRecord, _BY_ID, {"id": device_id})


def everything(connection: Connection) -> list[DeviceRecord]:
    return load_all(connection, DeviceRecord, _ALL.order_by(devices.c.id))


def ids(connection: Connection) -> set[str]:
    return set(connection.scalars(sa.select(devices.c.id)))


def working(connection: Connection) -> list[DeviceRecord]:
    """Returns the devices that are fit for work now, or as soon as their lease ends."""
    return load_all(connection, DeviceRecord, _WORKING)


def free(connection: Connection) -> list[DeviceRecord]:
    """Returns the idle devices, least used first, which spreads heat and wear."""
    return load_all(connection, DeviceRecord, _FREE)


def any_free(connection: Connection) -> bool:
    return connection.scalar(_ANY_FREE) is not None


def any_reserved(connection: Connection) -> bool:
    return connection.scalar(sa.select(devices.c.id).where(devices.c.reservation.is_not(None))) is not None


def on_host(connection: Connection, host: str) -> list[DeviceRecord]:
    return load_all(connection, DeviceRecord, _ON_HOST, {"host": host})


def unleased_on_host(connection: Connection, host: str) -> list[DeviceRecord]:
    return load_all(connection, DeviceRecord, _UNLEASED_ON_HOST, {"host": host})


def leased_on_host(connection: Connection, host: str) -> list[tuple[str, str]]:
    """Returns the serial and the id of each of the host's leased devices."""
    return [(serial, device) for serial, device in connection.execute(_LEASED_ON_HOST, {"host": host})]


def ailing(connection: Connection) -> list[DeviceRecord]:
    """Returns the devices that are not ready, or lately were not."""
    return load_all(connection, DeviceRecord, _AILING)


def at_route(connection: Connection, host: str, serial: str) -> list[DeviceRecord]:
    return load_all(connection, DeviceRecord, _AT_ROUTE, {"host": host, "serial": serial})


def find_host(connection: Connection, name: str) -> HostRecord | None:
    return load_first(connection, HostRecord, _HOST, {"name": name})


def all_hosts(connection: Connection) -> list[HostRecord]:
    return load_all(connection, HostRecord, sa.select(hosts).order_by(hosts.c.name))


def count_by_host(connection: Connection) -> dict[str, int]:
    return dict(connection.execute(sa.select(devices.c.host, sa.func.count()).group_by(devices.c.host)).all())


def set_host_problem(connection: Connection, name: str, problem: str | None) -> None:
    upsert(connection, hosts, {"name": name, "up": problem is None, "reason": problem})


def set_host_drained(connection: Connection, name: str, reason: str | None) -> None:
    connection.execute(hosts.update().where(hosts.c.name == name).values(drained=reason))


def keep_only_hosts(connection: Connection, names: Collection[str]) -> None:
    connection.execute(hosts.delete().where(hosts.c.name.not_in(names)))
