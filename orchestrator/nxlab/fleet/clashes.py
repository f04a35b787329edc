"""Finds two phones with one serial number, which would otherwise pass for one phone on two routes."""

from nxlab.fleet import records
from nxlab.fleet.hosts import Host
from nxlab.store import devices
from nxlab.store.database import Connection
from nxlab.store.enums import Condition
from nxlab_agent.contract import Probe


def set_apart(connection: Connection, host: Host, serial: str, probe: Probe) -> bool:
    """Whether the probed phone has another's id. If so, it is listed by its route, and gets no work."""
    first = devices.find(connection, records.device_id(host, serial, probe.identity))
    if first is None or first.health is None or first.condition == Condition.OFFLINE:
        return False
    boots = first.health.boot_id, probe.health.boot_id
    if (first.host, first.serial) == (host.name, serial) or None in boots or boots[0] == boots[1]:
        return False
    for earlier in devices.at_route(connection, host.name, serial):
        if earlier.identified:
            records.gone(connection, earlier, "not connected")
            devices.update(connection, earlier.id, serial="")
    reason = (
        f"it has the same serial number (ro.serialno) as another phone, {first.id}, which is {first.serial} on "
        f"host {first.host}. Their results would mix: disconnect one, or give it a serial number of its own"
    )
    records.unreachable(connection, host, serial, Condition.NEEDS_ATTENTION, reason)
    return True
