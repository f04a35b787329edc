"""Runs virtual devices, which are containers that adb takes for phones. They live until `down`."""

import contextlib
import hashlib
import itertools
import json
import re
import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import filelock
from pydantic import BaseModel, ValidationError

from nxlab.containers.engine import engine_errors
from nxlab.containers.images import Images
from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet.virtual.adb_process import AdbProcess
from nxlab.fleet.virtual.containers import (
    IMAGE,
    Containers,
    VirtualDevice,
    check_fault,
    write_apk,
    write_layer,
)
from nxlab_agent.contract import Progress
from nxlab_agent.transport.adb import AdbServer

DEFAULT_MODEL = "Virtual-G2"
MAX_DEVICES = 128
_MODEL = re.compile(r"[A-Za-z0-9]([A-Za-z0-9 ._+-]{0,38}[A-Za-z0-9+])?")
_AT_ONCE = 4
_ONLINE_DEADLINE_S = 120
_LOCK_DEADLINE_S = 900
_POLL_S = 0.05
_CUT_OFF = ("unplug", "freeze")

Devices = list[VirtualDevice]


@dataclass(frozen=True)
class Script:
    """A script plays seeded timings in place of the emulation's. Outputs still come from the real runner."""

    seed: int = 0
    latency_ms: float | None = None  # of one iteration; None: 0.05 ms a dispatch, plus the next
    ms_per_megacycle: float = 2.0  # of the graph's synthetic cycles
    launch_noise: float = 0.01  # standard deviation of the logarithm, between launches
    iteration_noise: float = 0.005  # and within one
    wall_s: float = 0.0  # how long a launch really lasts


class _Record(BaseModel):
    """pool.json keeps what Docker last said, so that reading it needs no Docker."""

    adb_port: int | None = None
    devices: Devices = []
    scripts: dict[str, str] = {}  # by container


class VirtualPool:
    """A pool sees only the containers of its own `home`. Threads and processes may share it."""

    def __init__(self, home: Path, images: Images) -> None:
        self._home = home.resolve()
        self._images = images
        self._id = hashlib.sha256(bytes(self._home)).hexdigest()[:12]
        self._record_file = self._home / "pool.json"
        self._adb_process = AdbProcess(self._home)

    def up(
        self,
        count: int,
        progress: Progress,
        model: str | None = None,
        script: Script | None = None,
        *,
        may_change: bool = True,
    ) -> Devices:
        """Makes sure that `count` devices run, of `model` if one is given, and gives each the script if there is one.

        Unless `may_change`, a script that would change a running device is refused.
        """
        if not 1 <= count <= MAX_DEVICES:
            raise InputError(f"Ask for 1 to {MAX_DEVICES} virtual devices, not {count}.")
        if model is not None and not _MODEL.fullmatch(model):
            raise InputError(
                f"{model!r} cannot name a model. Use up to 40 letters, digits, spaces and . _ + -"
            )
        image = self._images.ensure(IMAGE, progress)
        timings = json.dumps(asdict(script)) if script else ""

        def create(name: str) -> None:
            its_model = model or DEFAULT_MODEL
            suffix = hashlib.sha256(f"{self._id}/{name}/{its_model}".encode()).hexdigest()[:4]
            containers.create(image.id, name, f"{name}-{suffix}", its_model, timings)
            progress(f"Started {name}")

        def chosen(devices: Devices) -> Devices:
            return [device for device in devices if model in (None, device.model)][:count]

        with self._locked(), self._docker("starting virtual devices") as containers:
            containers.make_network()
            known, old = self.list(), self._refresh(containers).devices
            scripts = self._read().scripts
            changed = [one for one in chosen(old) if script and scripts.get(one.container_id) != timings]
            if changed and not may_change:
                raise InputError(
                    f"{changed[0].name} is running with other timings, and others may be using it. Give a new"
                    " --model for devices of their own, or ask an admin to change it.",
                    "forbidden",
                )
            names = (f"virtual-{number}" for number in itertools.count(1))
            free = (name for name in names if all(device.name != name for device in old))
            missing = list(itertools.islice(free, count - len(chosen(old))))
            if len(old) + len(missing) > MAX_DEVICES:
                raise InputError(
                    f"A lab holds at most {MAX_DEVICES} virtual devices. Run `nxlab virtual down`."
                )
            try:
                with ThreadPoolExecutor(_AT_ONCE) as threads:
                    list(threads.map(create, missing))
            finally:
                record = self._refresh(containers)
            devices = chosen(record.devices)
            if len(devices) < count:
                message = f"A virtual device stopped as it started. See `docker logs nxlab-NAME-{self._id}`."
                raise LabError(Fault.LAB, "virtual-failed", message)
            for device in devices:
                if script and device in old:
                    containers.control(device, "script", timings)
                if script:
                    record.scripts[device.container_id] = timings
                    self._write(record)
            adb = self._adb(record)
            # An older device that is cut off by a fault stays so, and is not waited for.
            self._connect(adb, record.devices)
            self._await(adb, containers, [device for device in devices if device not in known])
        return devices

    def list(self) -> Devices:
        return self._read().devices

    def unscripted(self) -> set[str]:
        """Gives the hardware ids of the devices whose times are the emulation's own."""
        record = self._read()
        return {one.hardware_id for one in record.devices if one.container_id not in record.scripts}

    def adb_port(self) -> int | None:
        record = self._read()
        return record.adb_port if record.devices else None

    def reconnect(self) -> None:
        """Restarts what has died: our adb server, its connections, and containers that the engine stopped."""
        record = self._read()
        if not record.devices:
            return
        online: set[str] = set()
        if self._adb_process.pid() and record.adb_port:
            with contextlib.suppress(LabError):
                listings = AdbServer.local("virtual", record.adb_port).devices()
                online = {listing.serial for listing in listings if listing.state == "device"}
                if all(device.serial in online for device in record.devices):
                    return
        with self._locked():
            record = self._read()
            if any(_knock(d) == "no container" for d in record.devices if d.serial not in online):
                with self._docker("restarting virtual devices") as containers:
                    old, record = record.devices, self._refresh(containers)
                    if revived := [device for device in record.devices if device not in old]:
                        self._await(self._adb(record), containers, revived)
            if record.devices:
                self._connect(self._adb(record), record.devices)

    def down(self) -> None:
        if not self._record_file.exists():
            # A home that was deleted may still have containers, but an unused pool must not need Docker.
            with contextlib.suppress(LabError):
                self._remove_containers()
            return
        with self._locked():
            self._adb_process.stop()
            self._remove_containers()
            self._record_file.unlink(missing_ok=True)

    def fault(self, name: str, kind: str) -> None:
        """Gives a device a fault, and waits until it is back, unless the fault keeps it away.

        Faults add up until `clear`.
        """
        check_fault(kind)
        device = self._find(name)
        with self._docker(f"giving {device.name} a fault") as containers:
            cut_off = set(containers.control(device, "fault", kind).split()) & set(_CUT_OFF)
            if kind in ("adbd-restart", "reboot", "clear") and not cut_off:
                with self._locked():
                    adb = self._adb(self._read())
                self._await(adb, containers, [device])

    def control(self, name: str, *words: str) -> str:
        """Runs the device's `devicectl`, and returns its output, such as the journal."""
        device = self._find(name)
        with self._docker(f"asking {device.name}") as containers:
            return containers.control(device, *words)

    def stand_ins(self) -> tuple[Path, Path]:
        """Writes the APK and the layer that the devices come with, and returns their paths."""
        with self._locked():
            return (
                write_apk(self._home / "stand-in-runner.apk"),
                write_layer(self._home / "libVkLayerNeuralStatistics.so"),
            )

    def _find(self, name: str) -> VirtualDevice:
        devices = self.list()
        for device in devices:
            if name in (device.name, device.hardware_id, device.serial):
                return device
        known = ", ".join(device.name for device in devices)
        cure = f"They are: {known}." if known else "Start some with `nxlab virtual up N`."
        raise InputError(f"There is no virtual device {name!r}. {cure}", "unknown-device")

    def _read(self) -> _Record:
        try:
            return _Record.model_validate_json(self._record_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            return _Record()

    def _write(self, record: _Record) -> None:
        draft = self._record_file.with_suffix(".new")
        draft.write_text(record.model_dump_json())
        draft.replace(self._record_file)

    def _refresh(self, containers: Containers) -> _Record:
        record = self._read().model_copy(update={"devices": containers.revive()})
        self._write(record)
        return record

    def _adb(self, record: _Record) -> AdbServer:
        if not (record.adb_port and self._adb_process.pid()):
            self._adb_process.stop()
            record.adb_port = self._adb_process.start(record.adb_port)
            self._write(record)
        return AdbServer.local("virtual", record.adb_port)

    def _connect(self, adb: AdbServer, devices: Devices) -> None:
        def connect(device: VirtualDevice) -> None:
            with contextlib.suppress(LabError):
                if _knock(device) == "listening":
                    adb.connect(device.serial)

        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(connect, _absent(adb, devices)))

    def _await(self, adb: AdbServer, containers: Containers, devices: Devices) -> None:
        deadline = time.monotonic() + _ONLINE_DEADLINE_S
        for device in devices:
            while not _answers(adb, device):
                if time.monotonic() > deadline:
                    message = f"{device.name} did not come online. It said:\n{containers.last_words(device)}"
                    raise LabError(Fault.LAB, "virtual-failed", message)
                time.sleep(_POLL_S)
                self._connect(adb, [device])

    def _remove_containers(self) -> None:
        with self._docker("removing virtual devices") as containers:
            with ThreadPoolExecutor(_AT_ONCE) as threads:
                list(threads.map(containers.remove, containers.ids()))
            containers.remove_network()

    @contextlib.contextmanager
    def _docker(self, doing: str) -> Iterator[Containers]:
        with engine_errors(doing):
            yield Containers(self._images.client, self._id)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._home.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._home / "pool.lock", timeout=_LOCK_DEADLINE_S):
                yield
        except filelock.Timeout as error:
            message = f"Another process has held {error.lock_file} for too long. Stop it."
            raise LabError(Fault.LAB, "virtual-failed", message) from None


def _absent(adb: AdbServer, devices: Sequence[VirtualDevice]) -> Devices:
    listed = {listing.serial for listing in adb.devices()}
    return [device for device in devices if device.serial not in listed]


def _knock(device: VirtualDevice) -> Literal["listening", "no adbd", "no container"]:
    """Docker's proxy accepts while the container runs, and hangs up at once if adbd is not there."""
    host, _, port = device.serial.partition(":")
    try:
        with socket.create_connection((host, int(port)), timeout=5) as link:
            link.settimeout(_POLL_S)
            return "listening" if link.recv(1) else "no adbd"
    except TimeoutError:
        return "listening"
    except ConnectionRefusedError:
        return "no container"
    except OSError:
        return "no adbd"


def _answers(adb: AdbServer, device: VirtualDevice) -> bool:
    try:
        return adb.run(device.serial, "getprop sys.boot_completed", timeout_s=10).stdout == b"1\n"
    except LabError:
        return False
