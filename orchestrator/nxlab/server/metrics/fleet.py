"""Gives the metrics of devices and hosts."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from prometheus_client import Metric

from nxlab.documents.lab import Device
from nxlab.fleet import views
from nxlab.server.metrics.families import Labels, counter, flag, gauge, scaled
from nxlab.store import attempts
from nxlab.store.database import Connection
from nxlab.store.devices import all_hosts
from nxlab.store.records import DeviceRecord

# A lease in progress is counted this far behind. Were a scrape to run ahead of what the release then
# records (another worker's clock, say), the total would fall, and Prometheus would read that as a reset.
_LEASE_LAG_S = 30


def totals(records: Sequence[DeviceRecord]) -> Metric:
    counts = Counter((views.state(record), views.is_virtual(record)) for record in records)
    return gauge(
        "nxlab_devices",
        "Devices in each state.",
        (
            ({"state": state, "virtual": flag(virtual)}, counts[state, virtual])
            for state in views.DeviceState
            for virtual in (False, True)
        ),
    )


def per_device(connection: Connection, records: Sequence[DeviceRecord]) -> Iterator[Metric]:
    devices = [(_labels(device), device) for device in map(views.document, records)]
    yield gauge(
        "nxlab_device_state",
        "1 for the state that a device is in.",
        (({**labels, "state": device["state"]}, 1) for labels, device in devices),
    )
    yield gauge(
        "nxlab_device_temperature_celsius",
        "A device's temperature at its last probe.",
        ((labels, device["temperature_c"]) for labels, device in devices),
    )
    yield gauge(
        "nxlab_device_battery_ratio",
        "A device's battery charge at its last probe, from 0 to 1.",
        ((labels, scaled(device["battery_percent"], over=100)) for labels, device in devices),
    )
    yield gauge(
        "nxlab_device_storage_free_bytes",
        "A device's free storage at its last probe.",
        ((labels, scaled(device["free_kib"], times=1024)) for labels, device in devices),
    )
    now = time.time()
    yield gauge(
        "nxlab_device_unwell_seconds",
        "How long a device has been held or offline. Absent if it is drained, or its host is down.",
        (
            ({**labels, "state": device["state"]}, max(now - record.unwell_since, 0))
            for (labels, device), record in zip(devices, records, strict=True)
            if record.unwell_since is not None
        ),
    )
    held_s = {
        lease: max(now - at - _LEASE_LAG_S, 0) for lease, at in attempts.lease_starts(connection).items()
    }
    yield counter(
        "nxlab_device_busy_seconds_total",
        "Time for which a device was leased to jobs.",
        (
            (labels, record.busy_s + held_s.get(record.attempt_id or "", 0))
            for (labels, _), record in zip(devices, records, strict=True)
        ),
    )


def per_host(
    connection: Connection, records: Sequence[DeviceRecord], expected: Collection[str]
) -> Iterator[Metric]:
    # A lab whose phones are all on other hosts has no adb server of its own, and that is no outage.
    needed = {*expected, *(record.host for record in records)}
    listed = [host for host in all_hosts(connection) if host.up or host.name in needed]
    yield gauge(
        "nxlab_host_up",
        "1 if a host's adb server answers, else 0.",
        (({"host": host.name}, host.up) for host in listed),
    )
    yield gauge(
        "nxlab_host_drained",
        "1 if a host has been taken out of service on purpose, else 0.",
        (({"host": host.name}, host.drained is not None) for host in listed),
    )


def _labels(device: Device) -> Labels:
    return {
        "device": device["id"],
        "device_model": device["model"] or "",
        "host": device["host"],
        "kind": device["kind"],
        "virtual": flag(device["virtual"]),
    }
