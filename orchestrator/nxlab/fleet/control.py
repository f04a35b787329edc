"""What people do to devices and hosts: tag, drain, resume and retire."""

import re
from collections.abc import Sequence

from nxlab.errors import InputError
from nxlab.fleet import records, views
from nxlab.store import devices, notices
from nxlab.store.database import Connection
from nxlab.store.records import DeviceRecord
from nxlab.userfiles import did_you_mean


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
    """A person says that the device is fit again, whatever kept it out."""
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
    """With no reason, resumes it."""
    if name not in (names := [host.name for host in devices.all_hosts(connection)]):
        hint = did_you_mean(name, names)
        raise InputError(f"There is no host {name!r}.{hint} `nxlab hosts` lists them.", "not-found")
    devices.set_host_drained(connection, name, reason)
