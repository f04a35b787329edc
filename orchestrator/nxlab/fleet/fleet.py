"""Watches the hosts of a lab: lists their devices, probes them, and cleans up after interrupted work."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from nxlab.errors import Fault, LabError
from nxlab.fleet import records
from nxlab.fleet.hosts import Host, driver_of
from nxlab.fleet.recovery import Recovery
from nxlab.settings import HealthPolicy
from nxlab.store import devices, lab
from nxlab.store.database import UNAVAILABLE, Connection, Database
from nxlab.store.enums import Condition
from nxlab.store.records import DeviceRecord
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.contract import Driver, Probe
from nxlab_agent.transport.adb import Listing, cure_for

_log = logging.getLogger(__name__)
_SWEEP_S = 2
_UNWELL_PROBE_S = 3
_IN_USE_PROBE_S = 10  # each probe is a small load on the other lab's measurement
_RECONNECT_S = 10
_PROBES_AT_ONCE = 8
_REFRESH_S = 20
_REFRESH_DOWN_HOST_S = 2


def set_apart(connection: Connection, host: Host, serial: str, probe: Probe) -> bool:
    """Says whether the probed phone has another's serial number. If so, it is listed by its route and gets no work."""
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


class Monitor:
    """Watches one host."""

    def __init__(
        self,
        host: Host,
        database: Database,
        policy: HealthPolicy,
        on_change: Callable[[], None],
        recovery: Recovery,
    ) -> None:
        self.host = host
        self.problem: str | None = None
        self.wake = threading.Event()
        self._database = database
        self._policy = policy
        self._on_change = on_change
        self._recovery = recovery
        self._sweeping = threading.Lock()
        self._pool = ThreadPoolExecutor(_PROBES_AT_ONCE, thread_name_prefix=f"probe-{host.name}")
        self._pending: dict[str, Future[None]] = {}
        self._seen: dict[str, tuple[Listing, float]] = {}  # as each serial was listed at its last probe
        self._rebooted: dict[str, float | None] = {}  # the end of the quarantine in which each was rebooted
        self._aliases: dict[str, str] = {}  # the device behind a serial that is not its recorded route
        self._reconnecting: Future[None] | None = None
        self._reconnected_at = 0.0

    def run(self, leading: Callable[[], bool], stop: threading.Event) -> None:
        threading.Thread(
            target=self._watch, args=(stop,), daemon=True, name=f"watch-{self.host.name}"
        ).start()
        while not stop.is_set():
            self.wake.clear()
            try:
                if leading():
                    self._sweep(wanted=False)
            except UNAVAILABLE:
                pass  # the worker says so
            except Exception:
                _log.exception("Could not look at host %s", self.host.name)
            self.wake.wait(_SWEEP_S)

    def refresh(self, *, wanted: bool) -> None:
        """Looks now, and returns when the probes that were due have been recorded."""
        wait(self._sweep(wanted=wanted))

    def _watch(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.host.watch(self.wake.set, stop)
            except LabError:
                self.wake.set()  # the sweep finds out why
            stop.wait(_SWEEP_S if self.problem is None else _RECONNECT_S)

    def _sweep(self, *, wanted: bool) -> list[Future[None]]:
        with self._sweeping:
            # Read before listing, so that a device which appears in between is not taken for gone.
            with self._database.read() as connection:
                recorded = devices.unleased_on_host(connection, self.host.name)
                leased = devices.leased_on_host(connection, self.host.name)
                known = devices.find_host(connection, self.host.name)
            try:
                listings, self.problem = {one.serial: one for one in self.host.listings(wanted=wanted)}, None
            except LabError as error:
                listings, self.problem = {}, error.message
            reason = "not connected" if self.problem is None else f"its host {self.host.name} is down"
            lost = [device for device in recorded if device.serial not in listings]
            lost += self._still_at([route for route in leased if route[0] not in listings])
            newly_lost = [
                device for device in lost if (device.condition, device.reason) != (Condition.OFFLINE, reason)
            ]
            if newly_lost or known is None or known.reason != self.problem:
                with self._database.write() as connection:
                    records.host_state(connection, self.host, self.problem)
                    for device in newly_lost:
                        records.gone(connection, device, reason)
            self._seen = {serial: seen for serial, seen in self._seen.items() if serial in listings}
            self._pending = {serial: probe for serial, probe in self._pending.items() if not probe.done()}
            at_work = {serial for serial, _ in leased}
            by_serial = {device.serial: device for device in recorded}
            by_serial |= self._by_second_route(listings.keys() - by_serial.keys() - at_work)
            for device in recorded if self.problem is None else ():
                if device.serial not in self._pending and self._recovery.is_due(self.host, device):
                    self._pending[device.serial] = self._pool.submit(self._recover, device)
            for serial, listing in listings.items():
                if (
                    serial not in at_work
                    and serial not in self._pending
                    and self._is_due(listing, by_serial.get(serial))
                ):
                    self._seen[serial] = listing, time.monotonic()
                    self._pending[serial] = self._pool.submit(self._look, listing, by_serial.get(serial))
            if self.problem is None:
                self._reconnect([device.serial for device in lost], list(listings))
            return list(self._pending.values())

    def _still_at(self, routes: list[tuple[str, str]]) -> list[DeviceRecord]:
        """Returns those of the devices, given by serial and id, that have not since been found elsewhere."""
        if not routes:
            return []
        with self._database.read() as connection:
            found = [
                one for serial, _ in routes for one in devices.at_route(connection, self.host.name, serial)
            ]
        return [device for device in found if (device.serial, device.id) in routes]

    def _by_second_route(self, serials: Collection[str]) -> dict[str, DeviceRecord]:
        """A phone listed over USB and Wi-Fi must not be probed by one route while it runs by the other."""
        aliases = {serial: device for serial, device in self._aliases.copy().items() if serial in serials}
        if not aliases:
            return {}
        with self._database.read() as connection:
            found = {serial: devices.find(connection, device) for serial, device in aliases.items()}
        return {serial: device for serial, device in found.items() if device}

    def _is_due(self, listing: Listing, device: DeviceRecord | None) -> bool:
        if device is not None and device.attempt_id is not None:
            return False
        listed_as, probed_at = self._seen.get(listing.serial, (None, 0.0))
        if listed_as != listing or (
            device is not None and device.serial == listing.serial and device.probed_at is None
        ):
            return True
        age_s = time.monotonic() - probed_at
        interval_s = self._policy.probe_interval_s
        if device is not None and device.condition == Condition.IN_USE_ELSEWHERE:
            return age_s >= min(interval_s, _IN_USE_PROBE_S)
        if device is None or device.condition != Condition.READY or _has_lapsed(device):
            return age_s >= min(interval_s, _UNWELL_PROBE_S)
        return age_s >= interval_s and not device.reservation  # its holder may be measuring by hand

    def _reconnect(self, lost: list[str], listed: list[str]) -> None:
        idle = self._reconnecting is None or self._reconnecting.done()
        if idle and time.monotonic() - self._reconnected_at >= _RECONNECT_S:
            self._reconnected_at = time.monotonic()
            self._reconnecting = self._pool.submit(self.host.reconnect, lost, listed)

    def _recover(self, device: DeviceRecord) -> None:
        try:
            self._recovery.apply(self.host, device.id)
        except UNAVAILABLE:
            return  # the worker says so
        except Exception:
            _log.exception("Could not recover %s", device.id)
            return
        self.wake.set()

    def _look(self, listing: Listing, known: DeviceRecord | None) -> None:
        try:
            if listing.state != "device":
                cure = cure_for(listing.state)
                self._unreachable(
                    listing.serial, cure or f"adb lists it as {listing.state}", person=bool(cure)
                )
                return
            try:
                driver = driver_of(self.host, listing.serial, known.id if known else None)
                if self._probe_and_clean(listing.serial, driver):
                    self._probe_and_clean(listing.serial, driver)
            except LabError as error:
                self._unreachable(listing.serial, error.message, person=error.needs_person)
            self._on_change()
        except UNAVAILABLE:
            pass  # it is still due, or soon will be
        except Exception:
            _log.exception("Could not probe %s on %s", listing.serial, self.host.name)

    def _unreachable(self, serial: str, reason: str, *, person: bool) -> None:
        condition = Condition.NEEDS_ATTENTION if person else Condition.OFFLINE
        with self._database.write() as connection:
            records.unreachable(connection, self.host, serial, condition, reason)

    def _probe_and_clean(self, serial: str, driver: Driver) -> bool:
        """Returns whether it changed the device."""
        probe = driver.probe()
        with self._database.write() as connection:
            if set_apart(connection, self.host, serial, probe):
                return False
            device = records.probed(connection, self.host, serial, probe, self._policy)
            if device is None:
                self._aliases[serial] = records.device_id(self.host, serial, probe.identity)
                return False
            self._aliases.pop(serial, None)
            if device.condition == Condition.IN_USE_ELSEWHERE or not probe.health.booted:
                return False
            ours = probe.health.lock_epoch == lab.epoch(connection)
            # Taken while the device is unleased, so it is below the fence of any later attempt.
            fence = lab.next_fence(connection) if probe.health.dirty or ours else None
        if fence is not None:
            driver.recover(fence)
        elif device.reservation and device.reservation.expires_at <= time.time():
            if device.reservation.snapshot is not None:
                driver.restore(device.reservation.snapshot)
            with self._database.write() as connection:
                records.end_reservation(connection, device.id, device.reservation)
        elif device.quarantine and not device.reservation and self._policy.allow_reboot:
            self._reboot_once(device, driver)
        return fence is not None

    def _reboot_once(self, device: DeviceRecord, driver: Driver) -> None:
        if isinstance(driver, AndroidDriver) and self._rebooted.get(device.id) != device.quarantine_until:
            self._rebooted[device.id] = device.quarantine_until
            try:
                driver.reboot()
            except LabError as error:
                _log.warning("%s was not rebooted: %s", device.id, error.message)


def _has_lapsed(device: DeviceRecord) -> bool:
    ends = (
        device.quarantine_until,
        device.attention_until,
        device.reservation.expires_at if device.reservation else None,
    )
    return any(end is not None and end <= time.time() for end in ends)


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
