"""Derives a device's state, traits and document from its record."""

import time
from collections.abc import Sequence
from enum import StrEnum

from nxlab.documents.convert import iso
from nxlab.documents.jobs import RunDevice
from nxlab.documents.lab import Device, Host
from nxlab.errors import InputError
from nxlab.fleet.selectors import Target, Traits
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord
from nxlab.userfiles import did_you_mean
from nxlab_agent.contract import Health

_DEVICES_NAMED = 8


class DeviceState(StrEnum):
    """A device's state is never stored, but derived by `state`."""

    IDLE = "idle"
    BUSY = "busy"
    RESERVED = "reserved"
    DRAINED = "drained"
    HELD = "held"
    QUARANTINED = "quarantined"
    NEEDS_ATTENTION = "needs-attention"
    IN_USE_ELSEWHERE = "in-use-elsewhere"
    OFFLINE = "offline"


def named(connection: Connection, name: str) -> DeviceRecord:
    """Finds the device with this id or, failing that, the only one with this adb serial."""
    if device := devices.find(connection, name):
        return device
    known = devices.everything(connection)
    if len(by_serial := [device for device in known if device.serial == name]) == 1:
        return by_serial[0]
    hint = did_you_mean(name, [device.id for device in known])
    raise InputError(f"There is no device {name!r}.{hint} `nxlab devices` lists them.", "not-found")


def traits(device: DeviceRecord) -> Traits:
    single = {key: getattr(device, key) for key in ("id", "model", "gpu", "android", "host", "kind")}
    single["nx"] = {True: "yes", False: "no", None: None}[device.health.nx if device.health else None]
    return {**{key: () if value is None else (value,) for key, value in single.items()}, "tag": device.tags}


def matching(known: Sequence[DeviceRecord], target: Target) -> list[DeviceRecord]:
    return [device for device in known if target.id in (None, device.id) and target.matches(traits(device))]


def selected(known: Sequence[DeviceRecord], selector: str) -> list[DeviceRecord]:
    """Returns the devices that a selector names, whatever work they can take."""
    return matching(known, Target(selector, needs_nx=False))


def is_bystander(device: DeviceRecord) -> bool:
    """An ordinary phone that no job has used may be plugged in for another reason."""
    return device.health is not None and device.health.nx is False and not device.busy_s


def state(device: DeviceRecord) -> DeviceState:
    return state_and_reason(device)[0]


def state_and_reason(device: DeviceRecord) -> tuple[DeviceState, str | None]:
    if device.attempt_id is not None:
        return DeviceState.BUSY, None
    if device.condition == Condition.OFFLINE:
        return DeviceState.OFFLINE, device.reason
    if device.condition == Condition.NEEDS_ATTENTION or device.attention:
        return DeviceState.NEEDS_ATTENTION, device.attention or device.reason
    if device.reservation:
        expires_at = device.reservation.expires_at
        return (
            DeviceState.RESERVED,
            f"until {iso(expires_at)}" if expires_at > time.time() else "being cleaned",
        )
    if device.quarantine:
        return DeviceState.QUARANTINED, device.quarantine
    if device.drained or device.host_drained:
        return DeviceState.DRAINED, device.drained or f"its host is drained: {device.host_drained}"
    if device.condition == Condition.IN_USE_ELSEWHERE:
        return DeviceState.IN_USE_ELSEWHERE, device.reason
    return (
        (DeviceState.IDLE, None) if device.condition == Condition.READY else (DeviceState.HELD, device.reason)
    )


def describe(device: DeviceRecord) -> str:
    name, reason = state_and_reason(device)
    holder = ""
    if name == DeviceState.BUSY:
        holder = f" with {device.holder}"
    elif name == DeviceState.RESERVED and device.reservation:
        holder = f" by {device.reservation.user}"
    return f"{device.id} is {name}{holder}" + (f" ({reason})" if reason else "")


def listed(sentences: Sequence[str]) -> str:
    more = len(sentences) - _DEVICES_NAMED
    return "; ".join(sentences[:_DEVICES_NAMED]) + (f"; and {more} more" if more > 0 else "")


def is_virtual(device: DeviceRecord) -> bool:
    """The host device emulates NX too, so its times are no more a phone's than a virtual device's are."""
    return device.kind != "android"


def run_device(device: DeviceRecord) -> RunDevice:
    return {
        "id": device.id,
        "model": device.model,
        "kind": device.kind,
        "virtual": is_virtual(device),
        "gpu": device.gpu,
        "android": device.android,
        "host": device.host,
        "machine": device.health.machine if device.health else None,
    }


def document(device: DeviceRecord) -> Device:
    name, reason = state_and_reason(device)
    health = device.health if device.health and name != DeviceState.OFFLINE else Health()
    held = device.reservation
    return {
        **run_device(device),
        "serial": device.serial,
        "state": name.value,
        "reason": reason,
        "holder": device.holder or (held.user if held else None),
        "reservation": {"id": held.id, "user": held.user, "expires_at": iso(held.expires_at)}
        if held
        else None,
        "firmware": device.firmware,
        "tags": device.tags,
        "battery_percent": health.battery_percent,
        "temperature_c": health.temperature_c,
        "free_kib": health.free_kib,
        "nx": device.health.nx if device.health else None,
    }


def host_documents(connection: Connection) -> list[Host]:
    counts = devices.count_by_host(connection)
    return [
        {
            "name": host.name,
            "state": "down" if not host.up else "drained" if host.drained else "up",
            "reason": host.drained if host.up else host.reason,
            "devices": counts.get(host.name, 0),
        }
        for host in devices.all_hosts(connection)
    ]
