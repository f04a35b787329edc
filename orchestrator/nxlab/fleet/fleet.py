"""Watches all the hosts of a lab together."""

import threading
import time
from collections.abc import Callable, Sequence

from nxlab.errors import Fault, LabError
from nxlab.fleet import records
from nxlab.fleet.hosts import Host, driver_of
from nxlab.fleet.monitor import Monitor
from nxlab.fleet.recovery import Recovery
from nxlab.settings import HealthPolicy
from nxlab.store import devices
from nxlab.store.database import Database
from nxlab.store.records import DeviceRecord
from nxlab_agent.contract import Driver

_REFRESH_S = 20
_REFRESH_DOWN_HOST_S = 2


class Fleet:
    def __init__(
        self,
        members: Sequence[Host],
        database: Database,
        policy: HealthPolicy,
        on_change: Callable[[], None],
        recovery: Recovery,
    ) -> None:
        self._database = database
        self._monitors = {host.name: Monitor(host, database, policy, on_change, recovery) for host in members}

    @property
    def hosts(self) -> list[Host]:
        return [monitor.host for monitor in self._monitors.values()]

    def host(self, name: str) -> Host:
        if name not in self._monitors:
            raise LabError(Fault.HOST, "unknown-host", f"The host {name} is not in this worker's lab.toml.")
        return self._monitors[name].host

    def driver(self, device: DeviceRecord) -> Driver:
        return driver_of(self.host(device.host), device.serial, device.id)

    def start(self, leading: Callable[[], bool], stop: threading.Event) -> None:
        with self._database.write() as connection:
            for device in devices.everything(connection):
                if device.host not in self._monitors:
                    records.gone(connection, device, f"its host {device.host} is not enabled in lab.toml")
                    if device.kind == "host":
                        devices.delete(connection, device.id)
            devices.keep_only_hosts(connection, list(self._monitors))
        for name, monitor in self._monitors.items():
            threading.Thread(
                target=monitor.run, args=(leading, stop), daemon=True, name=f"monitor-{name}"
            ).start()

    def poke(self, host: str) -> None:
        if host in self._monitors:
            self._monitors[host].wake.set()

    def refresh(
        self, only: str | None = None, *, phones: bool = True, patience_s: float = _REFRESH_S
    ) -> None:
        """Brings the records up to date. A host that hangs is left behind, and holds up no other."""
        started, looks = time.monotonic(), []
        for name, monitor in self._monitors.items():
            if only in (None, name):
                thread = threading.Thread(target=monitor.refresh, kwargs={"wanted": phones}, daemon=True)
                thread.start()
                silent = monitor.problem is not None and monitor.host.expected
                looks.append((thread, _REFRESH_DOWN_HOST_S if silent else patience_s))
        for thread, limit_s in looks:
            thread.join(max(started + limit_s - time.monotonic(), 0))
