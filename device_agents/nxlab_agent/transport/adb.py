"""Asks an adb server for listings, events and shells, and finds whose fault it is when they fail."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

import adbutils

from nxlab_agent.errors import CancelledError, Fault, LabError
from nxlab_agent.transport.adb_spares import Spares
from nxlab_agent.transport.adb_wire import BROKEN, Connection, Shell, Socket, Wire, close_quietly

SERVER_TIMEOUT_S = 10.0
_CONNECT_TIMEOUT_S = 20.0  # the server itself waits 10 s for a handshake
_WATCH_CHECK_S = 15.0
_FAR_S = 0.01  # a round trip; a nearer server is not worth a spare connection
_MAX_OUTPUT_BYTES = 64 * 1024 * 1024

_REBOOT_CURE = "Restart the phone into Android."
_CURES = {
    "unauthorized": "Unlock the phone, and accept 'Allow USB debugging?' with 'Always allow' ticked.",
    "no permissions": (
        "Let the adb server's user open the USB device: add a udev rule for the phone, join the plugdev "
        "group, and plug the phone in again."
    ),
    "duplicate": (
        "adb lists more than one device with this serial, and cannot tell them apart. Disconnect all but one."
    ),
    "recovery": _REBOOT_CURE,
    "rescue": _REBOOT_CURE,
    "sideload": _REBOOT_CURE,
    "bootloader": _REBOOT_CURE,
}
# A serial can hold spaces, as in "(no serial number)" and renamed mDNS services.
_LISTING = re.compile(
    r"(?P<serial>.+?)\s+(?P<state>device|offline|unauthorized|authorizing|connecting|no permissions|recovery"
    r"|rescue|sideload|bootloader|host|detached|unknown)(?=\s|;|$)(?:.*\btransport_id:(?P<id>\d+))?"
)


class Connector(Protocol):
    def open(self, timeout_s: float) -> Socket:
        """Connects to the adb server, or raises a LabError that blames the host."""

    def close(self) -> None:
        """Drops any shared link; a later `open` makes a new one."""


@dataclass(frozen=True)
class Listing:
    serial: str
    state: str
    transport_id: int | None  # new each time the device attaches


@dataclass
class Counters:
    calls: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


@dataclass(frozen=True)
class Completed:
    exit_code: int
    stdout: bytes
    stderr: bytes


def cure_for(state: str) -> str | None:
    """Says what a person should do about an adb state, or None if it is `device` or passes by itself."""
    return _CURES.get(state)


def parse_listing(text: str) -> list[Listing]:
    found = (_LISTING.match(line) for line in text.splitlines())
    return [Listing(m["serial"], m["state"], int(m["id"]) if m["id"] else None) for m in found if m]


def start_local_server(port: int) -> bool:
    """Starts an adb server if nothing listens on the port. Returns whether one listens afterwards."""
    if _is_listening(port):
        return True
    try:
        binary = shutil.which("adb") or adbutils.adb_path()
        subprocess.run(
            [binary, "-P", str(port), "start-server"],
            env={
                k: v for k, v in os.environ.items() if not k.startswith(("ADB_SERVER", "ANDROID_ADB_SERVER"))
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=30,
        )
    except (adbutils.AdbError, OSError, subprocess.TimeoutExpired):
        return False
    return _is_listening(port)


def _is_listening(port: int) -> bool:
    try:
        socket.create_connection(("127.0.0.1", port), timeout=2).close()
    except OSError as error:
        return isinstance(error, TimeoutError)  # a full backlog means that a server is listening
    return True


class _Acknowledging(socket.socket):
    """The adb server holds a short write back until its last is acknowledged, which Linux delays by 40 ms."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # it does not last
        return super().recv(size, flags)


@dataclass(frozen=True)
class _Loopback:
    name: str
    port: int

    def open(self, timeout_s: float) -> Socket:
        try:
            link = socket.create_connection(("127.0.0.1", self.port), timeout=timeout_s)
        except OSError as error:
            raise LabError(
                Fault.HOST,
                "host-down",
                f"Host {self.name} has no adb server on port {self.port} ({error}). "
                f"Start one there with `adb -P {self.port} start-server`.",
            ) from error
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _Acknowledging(fileno=link.detach()) if sys.platform == "linux" else link

    def close(self) -> None:
        """Connections share nothing."""


class AdbServer:
    """This talks to one host's adb server, which it never starts or restarts. Threads may share it."""

    def __init__(self, name: str, connector: Connector, *, timeout_s: float = SERVER_TIMEOUT_S) -> None:
        self.name = name
        self.counters = Counters()
        self._connector = connector
        self._timeout_s = timeout_s
        self._counting = threading.Lock()
        self._spares = Spares(self._reach_ahead)
        self._is_far = False

    @classmethod
    def local(cls, name: str, port: int, *, timeout_s: float = SERVER_TIMEOUT_S) -> "AdbServer":
        return cls(name, _Loopback(name, port), timeout_s=timeout_s)

    def close(self) -> None:
        self._spares.drop()
        self._connector.close()

    def devices(self) -> list[Listing]:
        """A serial that is listed twice is given once, with the state `duplicate`."""
        found: dict[str, Listing] = {}
        for one in parse_listing(self._query("host:devices-l", self._timeout_s)):
            found[one.serial] = Listing(one.serial, "duplicate", None) if one.serial in found else one
        return list(found.values())

    def connect(self, address: str) -> None:
        """Connects a device on the network, as `adb connect` does."""
        answer = self._query(f"host:connect:{address}", max(self._timeout_s, _CONNECT_TIMEOUT_S))
        # A phone that has not yet authorised us is listed all the same, with its cure.
        if not answer.startswith(("connected to", "already connected to", "failed to authenticate")):
            raise LabError(
                Fault.DEVICE,
                "device-lost",
                f"Host {self.name} could not reach {address}: {answer.strip()}. "
                "Check the address and that wireless debugging is on.",
            )

    def reconnect(self, serial: str) -> None:
        """Drops the link to one device so that it is made anew, as `adb -s SERIAL reconnect` does."""
        answer = self._query(f"host-serial:{serial}:reconnect", self._timeout_s)
        if not answer.startswith("reconnecting"):
            raise LabError(
                Fault.DEVICE, "device-lost", f"adb on {self.name} cannot reconnect it: {answer.strip()}."
            )

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        """Calls `on_change` once at the start and on each of adb's events, until `stop` is set."""
        try:
            with self._connection(self._timeout_s, stop) as connection:
                with self._host_at_fault():
                    connection.request("host:track-devices")
                while True:
                    with self._host_at_fault():
                        changed = self._next_event(connection)
                    if changed:
                        on_change()
                    else:
                        self.devices()  # a request tells an idle server from a frozen one
        except CancelledError:
            if not stop.is_set():
                raise

    @contextmanager
    def shell(
        self,
        serial: str,
        command: str,
        *,
        silence_s: float,
        timeout_s: float = float("inf"),
        cancel: threading.Event | None = None,
        name: str | None = None,
    ) -> Iterator[Shell]:
        """Starts a command. It may be silent for `silence_s` at a time, and take `timeout_s` in all.

        Reaching the server has a deadline of its own, so that a slow host is not blamed on the device.
        Errors call the device `name`, if one is given.
        """
        spare = self._spares.take(serial)
        with self._connection(self._timeout_s, cancel, spare) as connection:
            if spare is None:
                self._select(connection, serial, name)
            if self._is_far:
                self._spares.make(serial)
            deadline = time.monotonic() + timeout_s
            connection.wire.deadline = min(time.monotonic() + silence_s, deadline)
            try:
                connection.request(f"shell,v2,raw:{command}")
            except BROKEN as error:
                raise self._blame(serial, name, error) from error
            yield Shell(connection.wire, lambda error: self._blame(serial, name, error), silence_s, deadline)

    def run(self, serial: str, command: str, *, timeout_s: float, name: str | None = None) -> Completed:
        """Runs a command that reads nothing and prints little."""
        with self.shell(serial, command, silence_s=timeout_s, timeout_s=timeout_s, name=name) as shell:
            stdout = shell.read(_MAX_OUTPUT_BYTES)
            return Completed(shell.finish(), stdout, shell.stderr)

    def _select(self, connection: Connection, serial: str, name: str | None = None) -> None:
        started = time.monotonic()
        try:
            connection.request(f"host:transport:{serial}")
        except (TimeoutError, adbutils.AdbTimeout) as error:  # the server answers this one by itself
            raise self._host_error(error) from error
        except BROKEN as error:
            raise self._blame(serial, name, error) from error
        self._is_far = time.monotonic() - started > _FAR_S

    def _reach_ahead(self, serial: str) -> Socket:
        link = self._connector.open(self._timeout_s)
        with ExitStack() as unless_reached:
            unless_reached.callback(close_quietly, link)
            self._select(
                Connection(Wire(link, time.monotonic() + self._timeout_s, None, self._count)), serial
            )
            unless_reached.pop_all()
        return link

    def _next_event(self, connection: Connection) -> bool:
        connection.wire.deadline = time.monotonic() + _WATCH_CHECK_S
        try:
            first = connection.wire.recv(1)
        except TimeoutError:
            return False
        connection.wire.deadline = time.monotonic() + self._timeout_s
        connection.read_exact(int(first + connection.read_exact(3), 16))
        return True

    def _query(self, service: str, timeout_s: float) -> str:
        with self._connection(timeout_s) as connection, self._host_at_fault():
            connection.request(service)
            return str(connection.read_string_block())

    @contextmanager
    def _connection(
        self, timeout_s: float, cancel: threading.Event | None = None, link: Socket | None = None
    ) -> Iterator[Connection]:
        deadline = time.monotonic() + timeout_s
        link = link or self._connector.open(timeout_s)
        wire = Wire(link, deadline, cancel, self._count)
        with self._counting:
            self.counters.calls += 1
        try:
            yield Connection(wire)
        finally:
            close_quietly(link)

    def _count(self, sent: int, received: int) -> None:
        with self._counting:
            self.counters.bytes_sent += sent
            self.counters.bytes_received += received

    @contextmanager
    def _host_at_fault(self) -> Iterator[None]:
        try:
            yield
        except BROKEN as error:
            raise self._host_error(error) from error

    def _host_error(self, error: Exception) -> LabError:
        silent = isinstance(error, TimeoutError | adbutils.AdbTimeout)
        return LabError(
            Fault.HOST,
            "host-silent" if silent else "host-down",
            f"The adb server of host {self.name} "
            f"{'did not answer in time' if silent else f'broke off ({error})'}. "
            "Check that the host is up and that `adb devices` works there.",
        )

    def _blame(self, serial: str, name: str | None, error: Exception) -> LabError:
        """A dead phone, server and SSH link all look alike to a stream, so ask the server."""
        try:
            state = next((each.state for each in self.devices() if each.serial == serial), None)
        except LabError as host_error:
            return host_error
        where = f"{name or serial} on host {self.name}"
        if state and (cure := cure_for(state)):
            code = state.replace(" ", "-")
            return LabError(Fault.DEVICE, code, f"{where} is listed as {state}. {cure}", needs_person=True)
        if state != "device":
            what = f"it is {state}" if state else "it is no longer listed"
        elif isinstance(error, TimeoutError | adbutils.AdbTimeout):
            what = "it stopped answering"
        else:
            what = f"its connection broke: {error}"
        return LabError(
            Fault.DEVICE, "device-lost", f"Device lost: {where} ({what}). Check its cable or Wi-Fi."
        )
