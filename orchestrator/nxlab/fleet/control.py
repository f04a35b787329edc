"""What people do to devices and hosts: tag, drain, resume and retire."""

import re
from collections.abc import Sequence

import sqlalchemy as sa

from nxlab.errors import InputError
from nxlab.fleet import records, views
from nxlab.store import notices
from nxlab.store.tables import Row, devices, hosts
from nxlab.userfiles import did_you_mean


def tag(connection: sa.Connection, device: Row, add: Sequence[str], remove: Sequence[str]) -> None:
    for name in add:
        if not re.fullmatch(r"[\w.:/+-]{1,64}", name):
            raise InputError(
                f"A selector could not name the tag {name!r}. Use up to 64 letters, digits and . : / + - _"
            )
    records.update(connection, device.id, tags=sorted({*device.tags, *add} - {*remove}))


def drain(connection: sa.Connection, device: Row, reason: str) -> None:
    records.update(connection, device.id, drained=reason)


def resume(connection: sa.Connection, device: Row) -> None:
    """A person says that the device is fit again, whatever kept it out."""
    cleared = ("drained", "attention", "attention_until", "quarantine", "quarantine_until", "probed_at")
    records.update(connection, device.id, **dict.fromkeys(cleared))
    records.worked(connection, device.id)


def retire(connection: sa.Connection, device: Row) -> None:
    if views.state(device)[0] != "offline":
        raise InputError(
            f"{views.describe(device)}. Disconnect it first, or it would be found again.", "conflict"
        )
    records.keep_snapshot(connection, device)
    forget(connection, device.id)


def forget(connection: sa.Connection, device_id: str) -> None:
    connection.execute(devices.delete().where(devices.c.id == device_id))
    for matter in ("person", "attention", "quarantine"):
        notices.close(connection, f"{matter}:{device_id}")


def drain_host(connection: sa.Connection, name: str, reason: str | None) -> None:
    """With no reason, resumes it."""
    if not connection.execute(hosts.update().where(hosts.c.name == name).values(drained=reason)).rowcount:
        hint = did_you_mean(name, list(connection.scalars(sa.select(hosts.c.name))))
        raise InputError(f"There is no host {name!r}.{hint} `nxlab hosts` lists them.", "not-found")
