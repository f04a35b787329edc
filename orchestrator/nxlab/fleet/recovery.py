"""Brings a phone back by adb's reconnect and then by a power cycle, and reports one that stays out of work."""

import logging
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nxlab.documents.convert import iso
from nxlab.errors import LabError
from nxlab.fleet import views
from nxlab.fleet.hosts import AdbHost, Host
from nxlab.fleet.views import DeviceState
from nxlab.settings import HealthPolicy
from nxlab.store import audit, devices, notices
from nxlab.store.database import Connection, Database
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord

USER = "nxlab:recovery"  # in the audit trail; no token can have this name
_log = logging.getLogger(__name__)
_POWER_CYCLE_S = 60
_RETURN_S = 10  # what a phone is given to be listed again, before it is probed
_POLL_S = 0.25
_OUTPUT_CHARS = 500


@dataclass(frozen=True)
class Recovery:
    database: Database
    policy: HealthPolicy
    commands: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by device
    folder: Path | None = None  # in which they run

    def is_due(self, host: Host, device: DeviceRecord) -> bool:
        """Each remedy is tried once, until the phone has had a good run or, if it had no faults, is well again."""
        left = (2 if device.id in self.commands else 1) - device.remedies
        in_use = device.attempt_id or device.reservation or device.drained or device.host_drained
        if left <= 0 or in_use or views.is_bystander(device) or not isinstance(host, AdbHost):
            return False
        if device.condition == Condition.OFFLINE:
            since = device.unwell_since and max(device.unwell_since, device.remedied_at or 0)
            return since is not None and time.time() - since >= self.policy.recover_after_s
        # Held after a fault and not yet probed. The last remedy comes one fault before quarantine.
        just_failed = device.condition == Condition.HELD and device.probed_at is None and bool(device.strikes)
        return just_failed and len(device.strikes) >= self.policy.quarantine_after - left

    def apply(self, host: Host, device_id: str) -> None:
        with self.database.write() as connection:
            device = devices.find(connection, device_id)
            if device is None or not self.is_due(host, device):
                return
            # Counted first, so that a crash never repeats it.
            devices.update(connection, device.id, remedies=device.remedies + 1, remedied_at=time.time())
        assert isinstance(host, AdbHost)
        remedy = "power_cycle" if device.remedies else "reconnect"
        problem = self._power_cycle(device) if device.remedies else _reconnect(host, device)
        _log.log(
            logging.WARNING if problem else logging.INFO, "%s of %s: %s", remedy, device.id, problem or "done"
        )
        with self.database.write() as connection:
            audit.add(
                connection, USER, f"devices.{remedy}", device.id, {"problem": problem} if problem else {}
            )
        if problem is None:
            _await_listing(host, device.serial)

    def _power_cycle(self, device: DeviceRecord) -> str | None:
        command = self.commands[device.id]
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_POWER_CYCLE_S,
                text=True,
                errors="replace",
            )
        except OSError as error:
            return f"cannot run {command[0]}: {error.strerror}. Correct [power_cycle] in lab.toml."
        except subprocess.TimeoutExpired:
            return f"{command[0]} was stopped after {_POWER_CYCLE_S} s"
        said = done.stdout.strip()[-_OUTPUT_CHARS:]
        return f"{command[0]} exited with {done.returncode}: {said}" if done.returncode else None


def _reconnect(host: AdbHost, device: DeviceRecord) -> str | None:
    try:
        host.kick(device.serial)
    except LabError as error:
        return error.message
    return None


def _await_listing(host: AdbHost, serial: str) -> None:
    deadline = time.monotonic() + _RETURN_S
    while time.monotonic() < deadline:
        time.sleep(_POLL_S)
        try:
            if any((one.serial, one.state) == (serial, "device") for one in host.listings(wanted=False)):
                return
        except LabError:
            return  # the monitor reports its host


def watch_outages(database: Database, policy: HealthPolicy) -> None:
    """Times how long each device has been held or offline, and tells the webhook once when that is long."""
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
    return not (known or views.is_bystander(device)) and views.state(device) in (
        DeviceState.HELD,
        DeviceState.OFFLINE,
    )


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
