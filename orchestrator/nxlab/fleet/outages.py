"""Times how long each device has been held or offline, and tells the webhook once when that is long."""

import time

from nxlab.documents.convert import iso
from nxlab.fleet import views
from nxlab.fleet.views import DeviceState
from nxlab.settings import HealthPolicy
from nxlab.store import devices, notices
from nxlab.store.database import Connection, Database
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord


def watch(database: Database, policy: HealthPolicy) -> None:
    with database.read() as connection:
        down = {host.name for host in devices.all_hosts(connection) if not host.up}
        due = [one.id for one in devices.ailing(connection) if _has_news(connection, one, down, policy)]
    if due:
        with database.write() as connection:
            for device in filter(None, (devices.find(connection, one) for one in due)):
                _update(connection, device, down, policy)


def notice_key(device_id: str) -> str:
    return f"unwell:{device_id}"


def _is_unwell(device: DeviceRecord, down: set[str]) -> bool:
    """A host that is down is reported for all its phones, and somebody already knows of a drained one."""
    known = device.host in down or device.drained or device.host_drained
    return not known and views.state(device) in (DeviceState.HELD, DeviceState.OFFLINE)


def _is_long(device: DeviceRecord, policy: HealthPolicy) -> bool:
    return device.unwell_since is not None and time.time() - device.unwell_since >= policy.alert_after_s


def _is_mended(device: DeviceRecord) -> bool:
    return bool(device.remedies) and not device.strikes and device.condition == Condition.READY


def _has_news(connection: Connection, device: DeviceRecord, down: set[str], policy: HealthPolicy) -> bool:
    if _is_unwell(device, down) != (device.unwell_since is not None) or _is_mended(device):
        return True
    return _is_long(device, policy) and notices.find(connection, notice_key(device.id)) is None


def _update(connection: Connection, device: DeviceRecord, down: set[str], policy: HealthPolicy) -> None:
    if _is_mended(device):
        devices.update(connection, device.id, remedies=0)
    if not _is_unwell(device, down):
        devices.update(connection, device.id, unwell_since=None)
        notices.close(connection, notice_key(device.id))
    elif device.unwell_since is None:
        devices.update(connection, device.id, unwell_since=time.time())
    elif _is_long(device, policy):
        text = f"{views.describe(device)}, and has been out of work since {iso(device.unwell_since)}"
        notices.post(
            connection, notice_key(device.id), f"device-{views.state(device)}", text, device=device.id
        )
