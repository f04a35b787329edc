"""Judges a device's health from its probe, and records what was learnt of devices and hosts."""

import hashlib
import re
import time
from dataclasses import asdict, replace

from nxlab.fleet.hosts import Host
from nxlab.settings import HealthPolicy
from nxlab.store import devices, lab, notices
from nxlab.store.database import Connection
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord, Reservation
from nxlab_agent.android.faults import CAP_CURE
from nxlab_agent.contract import Health, Identity, Probe

_RECHARGE_MARGIN_PERCENT = 10  # stops a phone from flapping at the limit
_ATTENTION_RETRY_S = 600


def is_recharging(health: Health, policy: HealthPolicy, *, was: bool) -> bool:
    """A phone recharges from when its battery falls below the limit until it passes the margin."""
    if not policy.min_battery_percent:
        return False
    if health.battery_percent is None:
        return was
    return health.battery_percent < policy.min_battery_percent + (_RECHARGE_MARGIN_PERCENT if was else 0)


def assess(
    health: Health, policy: HealthPolicy, epoch: str, *, recharging: bool
) -> tuple[Condition, str | None]:
    """Says whether a device is fit for work, and if not, why. A reading that is unknown holds nothing back."""
    if health.lock_epoch not in (None, epoch):
        return Condition.IN_USE_ELSEWHERE, "in use by another lab"
    if not health.booted:
        return Condition.HELD, "still booting"
    if not health.unlocked:
        return Condition.NEEDS_ATTENTION, "locked since it restarted: unlock it once"
    if health.dirty or health.lock_epoch is not None:
        return Condition.HELD, "being restored after an interrupted run"
    if recharging and health.battery_percent is not None:
        wanted = policy.min_battery_percent + _RECHARGE_MARGIN_PERCENT
        return Condition.HELD, f"battery at {health.battery_percent} %; it returns at {wanted} %"
    # A GPU that stands capped does not keep an ordinary phone from CPU work. Each batch watches its own clocks.
    limits = replace(policy.heat(), min_clock_percent=0) if health.nx is False else policy.heat()
    if health.heat and health.heat.is_capped(limits):
        return Condition.HELD, f"throttled ({health.heat}). {CAP_CURE}"
    if health.heat and health.heat.exceeds(limits):
        return Condition.HELD, f"too hot ({health.heat}); it returns when cool"
    if health.thermal_status:
        return Condition.HELD, f"too hot (thermal status {health.thermal_status}); it returns when cool"
    if health.temperature_c is not None and health.temperature_c > policy.max_temperature_c:
        return Condition.HELD, f"too hot ({health.temperature_c:g} °C); it returns when cool"
    if health.free_kib is not None and health.free_kib < policy.min_free_mb * 1024:
        return Condition.HELD, f"only {health.free_kib // 1024} MB free; free {policy.min_free_mb} MB on it"
    return Condition.READY, None


def _file_name(text: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip(".-")[:60]
    # The hash keeps apart names that differ only in what was replaced.
    return safe if safe == text else f"{safe or 'device'}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def device_id(host: Host, serial: str, identity: Identity | None) -> str:
    """Names a phone by its own serial number where it has one, so that its history follows it to any port or host."""
    if host.kind == "host":
        return "host"
    return _file_name(identity.hardware_id if identity and identity.hardware_id else f"{host.name}-{serial}")


def set_condition(connection: Connection, device: str, condition: Condition, reason: str | None) -> None:
    devices.update(connection, device, condition=condition, reason=reason)
    if condition == Condition.NEEDS_ATTENTION:
        notices.post(
            connection, f"person:{device}", "device-needs-attention", f"{device}: {reason}", device=device
        )
    elif condition == Condition.READY:
        notices.close(connection, f"person:{device}")


def unreachable(connection: Connection, host: Host, serial: str, condition: Condition, reason: str) -> None:
    """Notes a device that adb lists but that cannot be probed."""
    known = devices.at_route(connection, host.name, serial)
    # Over USB, adb's serial is the phone's own, so this may be an offline phone on a new host.
    if (moved := devices.find(connection, _file_name(serial))) and moved.condition == Condition.OFFLINE:
        known.append(moved)
    device = known[0].id if known else device_id(host, serial, None)
    route: devices.Changes = {"host": host.name, "serial": serial, "probed_at": time.time()}
    if devices.find(connection, device) is None:
        devices.insert(
            connection, device, **route | {"identified": False, "kind": host.kind, "condition": condition}
        )
    else:
        devices.update(connection, device, **route)
    set_condition(connection, device, condition, reason)


def gone(connection: Connection, device: DeviceRecord, reason: str) -> None:
    now = devices.find(connection, device.id)
    if now is None or (now.host, now.serial) != (device.host, device.serial):
        return  # it was found elsewhere after `device` was read
    if now.identified:
        devices.update(connection, device.id, condition=Condition.OFFLINE, reason=reason)
    else:
        devices.delete(connection, device.id)
        notices.close(connection, f"person:{device.id}")


def probed(
    connection: Connection,
    host: Host,
    serial: str,
    probe: Probe,
    policy: HealthPolicy,
    lease: str | None = None,
) -> DeviceRecord | None:
    """Records a probe and returns the device, unless it is leased to another or is in use by another route."""
    identity, now = probe.identity, time.time()
    device = device_id(host, serial, identity)
    for other in devices.at_route(connection, host.name, serial):
        if other.id != device:
            gone(connection, other, "not connected")
            devices.update(connection, other.id, serial="")
    known = devices.find(connection, device)
    if known is not None:
        other_route = (known.host, known.serial) != (host.name, serial)
        if known.attempt_id != lease or (other_route and known.condition != Condition.OFFLINE):
            return None
    recharging = is_recharging(probe.health, policy, was=known is not None and known.recharging)
    condition, reason = assess(probe.health, policy, lab.epoch(connection), recharging=recharging)
    values: devices.Changes = {
        "identified": True,
        "host": host.name,
        "serial": serial,
        "kind": "virtual" if identity.emulated and host.kind == "android" else host.kind,
        "model": identity.model,
        "gpu": identity.gpu,
        "android": identity.android,
        "firmware": identity.firmware,
        "health": probe.health,
        "condition": condition,
        "recharging": recharging,
        "probed_at": now,
    }
    if known is not None and condition == Condition.READY:
        if known.quarantine_until is not None and known.quarantine_until <= now:
            # On probation: its strikes stand, so one more fault sends it back, for longer.
            values |= {"quarantine": None, "quarantine_until": None}
        if known.attention_until is not None and known.attention_until <= now:
            values |= {"attention": None, "attention_until": None}
    if known is None or not known.identified:
        values["reservation"] = _take_snapshot_back(connection, device)
    (devices.insert if known is None else devices.update)(connection, device, **values)
    if known is None or (known.condition, known.reason) != (condition, reason):
        set_condition(connection, device, condition, reason)
    return devices.find(connection, device)


def worked(connection: Connection, device: str) -> None:
    devices.update(connection, device, strikes=[], quarantines=0, remedies=0)
    notices.close(connection, f"attention:{device}")
    notices.close(connection, f"quarantine:{device}")


def needs_person(connection: Connection, device: str, cure: str) -> None:
    devices.update(connection, device, attention=cure, attention_until=time.time() + _ATTENTION_RETRY_S)
    notices.post(
        connection, f"attention:{device}", "device-needs-attention", f"{device}: {cure}", device=device
    )


def quarantine(connection: Connection, device: DeviceRecord, seconds: float, reason: str) -> None:
    until, count = time.time() + seconds, device.quarantines + 1
    devices.update(connection, device.id, quarantine=reason, quarantine_until=until, quarantines=count)
    text = f"{device.id} is quarantined: {reason}"
    notices.post(connection, f"quarantine:{device.id}", "device-quarantined", text, device=device.id)


def host_state(connection: Connection, host: Host, problem: str | None) -> None:
    before = devices.find_host(connection, host.name)
    devices.set_host_problem(connection, host.name, problem)
    if problem is None:
        notices.close(connection, f"host:{host.name}")
    elif host.expected or (before and before.up):
        notices.post(
            connection, f"host:{host.name}", "host-down", f"{host.name} is down: {problem}", host=host.name
        )


def end_reservation(connection: Connection, device_id: str, as_read: Reservation) -> None:
    """Ends a reservation unless it has changed since it was read, as it does when it begins."""
    device = devices.find(connection, device_id)
    if device is not None and device.reservation == as_read:
        devices.update(connection, device_id, reservation=None)


def keep_snapshot(connection: Connection, device: DeviceRecord) -> None:
    """Keeps a removed device's settings snapshot in an open notice, to restore it if the device comes back."""
    if device.reservation and device.reservation.snapshot:
        text = (
            f"{device.id} was removed before its reservation by {device.reservation.user} was undone. "
            "Connect it to this lab once more, and its settings are put back."
        )
        lapsed = asdict(replace(device.reservation, expires_at=0))
        notices.post(
            connection,
            f"snapshot:{device.id}",
            "device-not-restored",
            text,
            device=device.id,
            reservation=lapsed,
        )


def _take_snapshot_back(connection: Connection, device: str) -> Reservation | None:
    """Returns a kept snapshot as a lapsed reservation, which keeps runs off the device until it is restored."""
    kept = notices.find(connection, f"snapshot:{device}")
    notices.close(connection, f"snapshot:{device}")
    return Reservation(**kept.details["reservation"]) if kept else None
