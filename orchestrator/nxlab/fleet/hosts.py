"""A host is a place where devices are found: an adb server, the virtual pool or this machine."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from nxlab.errors import Fault, LabError
from nxlab.fleet.virtual.pool import VirtualPool
from nxlab.home import Home
from nxlab.runtimes.scenario.runtime import APP, HOST_BUILD
from nxlab.settings import LOCAL_HOST, OWN_MACHINE, VIRTUAL_HOST, LocalSettings, Settings, resolve
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.contract import Driver
from nxlab_agent.host.driver import HostDriver
from nxlab_agent.transport.adb import AdbServer, Listing, start_local_server
from nxlab_agent.transport.ssh import SshHost, ssh_server

_FORGETTING_S = 0.5


class Host(Protocol):
    name: str
    kind: str  # of its devices, unless one says that it is emulated
    expected: bool  # whether somebody should be told that it is down, even if it was never up

    def listings(self, *, wanted: bool) -> list[Listing]:
        """Lists its devices. If somebody has `wanted` phones, a missing local adb server may be started."""

    def driver(self, serial: str) -> Driver: ...

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        """Reports hot-plug for as long as it can."""

    def reconnect(self, lost: Sequence[str], listed: Sequence[str]) -> None:
        """Tries to bring back wireless phones."""


class AdbHost:
    kind = "android"
    expected = True

    def __init__(self, name: str, server: AdbServer, wireless: Sequence[str] = ()) -> None:
        self.name = name
        self._server = server
        self._wireless = wireless
        self._drivers: dict[str, Driver] = {}

    def listings(self, *, wanted: bool) -> list[Listing]:
        return self._server.devices()

    def driver(self, serial: str) -> Driver:
        return self._drivers.setdefault(serial, AndroidDriver(self._server, serial, APP))

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        self._server.watch(on_change, stop)

    def reconnect(self, lost: Sequence[str], listed: Sequence[str]) -> None:
        addresses = set(filter(_is_address, lost))
        for address in sorted(addresses.union(self._wireless).difference(listed)):
            try:
                self._server.connect(address)
            except LabError:
                continue  # it stays listed as offline

    def kick(self, serial: str) -> None:
        """Has adb drop its link to one device, and make it anew."""
        self._server.reconnect(serial)
        if _is_address(serial):  # adb forgets a wireless phone that it was told to drop
            time.sleep(_FORGETTING_S)
            self._server.connect(serial)


def driver_of(host: Host, serial: str, device_id: str | None) -> Driver:
    """Returns a driver whose errors name the expected device, even before this worker has probed it."""
    driver = host.driver(serial)
    if device_id and isinstance(driver, AndroidDriver):
        driver.known_as = device_id
    return driver


def _is_address(serial: str) -> bool:
    return ":" in serial and serial.rpartition(":")[2].isdecimal()


class LocalHost(AdbHost):
    expected = False

    def __init__(self, settings: LocalSettings) -> None:
        super().__init__(LOCAL_HOST, AdbServer.local(LOCAL_HOST, settings.adb_port), settings.wireless)
        self._settings = settings

    def listings(self, *, wanted: bool) -> list[Listing]:
        if wanted and self._settings.start_server:
            start_local_server(self._settings.adb_port)
        return super().listings(wanted=wanted)


class VirtualHost:
    """This host is the lab's own adb server, which exists only while there are virtual devices."""

    name = VIRTUAL_HOST
    kind = "virtual"
    expected = False

    def __init__(self, pool: VirtualPool) -> None:
        self._pool = pool
        self._by_port: dict[int, AdbHost] = {}

    def _current(self) -> AdbHost | None:
        port = self._pool.adb_port()
        if port is not None and port not in self._by_port:
            self._by_port[port] = AdbHost(self.name, AdbServer.local(self.name, port))
        return None if port is None else self._by_port[port]

    def listings(self, *, wanted: bool) -> list[Listing]:
        try:
            return host.listings(wanted=wanted) if (host := self._current()) else []
        except LabError:
            self._pool.reconnect()
            return host.listings(wanted=wanted) if (host := self._current()) else []

    def driver(self, serial: str) -> Driver:
        if host := self._current():
            return host.driver(serial)
        raise LabError(
            Fault.HOST, "no-virtual-devices", "The virtual devices are down. Run `nxlab virtual up 1`."
        )

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        if host := self._current():
            host.watch(on_change, stop)

    def reconnect(self, lost: Sequence[str], listed: Sequence[str]) -> None:
        if lost:
            self._pool.reconnect()


class OwnMachine:
    name = OWN_MACHINE
    kind = "host"
    expected = False

    def __init__(self, driver: HostDriver) -> None:
        self.host_driver = driver

    def listings(self, *, wanted: bool) -> list[Listing]:
        return [Listing("host", "device", 0)]

    def driver(self, serial: str) -> Driver:
        return self.host_driver

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        stop.wait()

    def reconnect(self, lost: Sequence[str], listed: Sequence[str]) -> None:
        """There is nothing to do, as this machine is never away."""


def configured(home: Home, settings: Settings, pool: VirtualPool, *, private: bool) -> list[Host]:
    hosts: list[Host] = [VirtualHost(pool)]
    if settings.local.enabled:
        hosts.append(LocalHost(settings.local))
    for name, host in settings.hosts.items():
        identity, known_hosts, config = (
            path and resolve(home, path) for path in (host.identity_file, host.known_hosts, host.ssh_config)
        )
        remote = SshHost(
            name, host.ssh, host.adb_port, identity_file=identity, known_hosts=known_hosts, ssh_config=config
        )
        hosts.append(AdbHost(name, ssh_server(remote), host.wireless))
    if private if settings.host_device is None else settings.host_device:
        hosts.append(OwnMachine(HostDriver(home.root / "host-device", HOST_BUILD)))
    return hosts
