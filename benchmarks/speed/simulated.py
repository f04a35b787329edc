"""A coordinator with simulated devices: python -m benchmarks.speed.simulated COUNT RUN_S

A simulated device waits, then hands back the files of a run of examples/sharpen. The coordinator schedules,
decodes and checks them as it does a phone's. There is no adb, SSH or on-device script.
"""

import json
import os
import random
import runpy
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from nxlab.home import Home
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab.server.api.server import serve
from nxlab.workloads import vgf
from nxlab_agent import contract
from nxlab_agent.contract import Batch, BatchResult, Fence, File, Launch, LaunchResult, Probe, Progress
from nxlab_agent.errors import CancelledError
from nxlab_agent.transport.adb import Listing

DEVICES_PER_HOST = 20
_ROOT = Path(__file__).resolve().parents[2]
_SHARPEN = _ROOT / "examples/sharpen"
_DISPATCHES = {"to_luma": "ComputeDispatch", "network": "DataGraphDispatch", "add_detail": "ComputeDispatch"}
_HEALTH = contract.Health(battery_percent=80, temperature_c=30, thermal_status=0, free_kib=2**24, nx=True)
_FIRMWARE = "simulated"


class _Recording:
    """The files of each launch, written once and then linked into place."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writing = threading.Lock()
        self._contents: dict[str, tuple[list[str], list[str]]] = {}
        self._hashes = {path.name: File.of(path).sha256 for path in (_SHARPEN / "expected").iterdir()}

    def play(self, launch: Launch, destination: Path, *, first: bool) -> LaunchResult:
        source = self._folder / launch.name
        with self._writing:
            if launch.name not in self._contents:
                _write(launch, source, outputs=first)  # a phone does not send equal outputs twice
                paths = [path.relative_to(self._folder) for path in [source, *sorted(source.rglob("*"))]]
                folders = [str(path) for path in paths if (self._folder / path).is_dir()]
                self._contents[launch.name] = folders, [str(p) for p in paths if str(p) not in folders]
        folders, files = self._contents[launch.name]
        for name in folders:
            os.mkdir(f"{destination}/{name}")
        for name in files:
            os.link(f"{self._folder}/{name}", f"{destination}/{name}")
        return LaunchResult(launch.name, None, {"thermal_status_after": 0}, output_hashes=self._hashes)


def _write(launch: Launch, folder: Path, *, outputs: bool) -> None:
    folder.mkdir(parents=True)
    rows = [
        {"Command name": name, "Command type": kind, "Iteration": n + 1, "Time for command [ms]": 1.0}
        | {"Cycle count before command": 1000 * n, "Cycle count after command": 1000 * n + 900}
        for n in range(launch.iterations)
        for name, kind in _DISPATCHES.items()
    ]
    (folder / PROFILING).write_text(json.dumps({"Timestamps": rows}, indent=4))
    (folder / contract.DEVICE_LOG).write_text("A simulated device ran nothing.\n")
    if outputs:
        (folder / contract.OUTPUTS).mkdir()
        for path in (_SHARPEN / "expected").iterdir():
            (folder / contract.OUTPUTS / path.name).write_bytes(path.read_bytes())
    if request := launch.capture:
        writer = runpy.run_path(str(_ROOT / "tests/support/captures.py"))
        spirv = vgf.spirv(_SHARPEN / "sharpen.vgf", "The VGF", 0)
        dispatches = range(request.first, request.last + 1)
        segment = writer["segment_of"](spirv, random.Random(0), mode=request.mode, dispatches=dispatches)
        writer["write"](folder / contract.CAPTURE, [segment], mode=request.mode)


class _Driver:
    def __init__(self, serial: str, recording: _Recording, first_run_s: float, run_s: float) -> None:
        identity = contract.Identity(serial, "Simulated", "Mali-G2", "16", _FIRMWARE, emulated=True)
        self._probe = Probe(identity, _HEALTH)
        self._recording = recording
        self._next_run_s, self._run_s = first_run_s, run_s

    def probe(self) -> Probe:
        return self._probe

    def snapshot(self) -> dict[str, str | None]:
        return {}

    def restore(self, snapshot: Mapping[str, str | None]) -> None:
        """It has no settings."""

    def recover(self, fence: Fence) -> None:
        """It keeps nothing."""

    def run(
        self, batch: Batch, destination: Path, cancel: threading.Event, progress: Progress
    ) -> BatchResult:
        run_s, self._next_run_s = self._next_run_s, self._run_s
        count = len(batch.launches)
        for number in range(count):
            progress(f"launch {number + 1} of {count}")
            if cancel.wait(run_s / count):
                raise CancelledError
        results = [
            self._recording.play(one, destination, first=not n) for n, one in enumerate(batch.launches)
        ]
        return BatchResult(tuple(results), None, None, _FIRMWARE, {"screen_on": True})


class _Host:
    kind = "virtual"
    expected = True

    def __init__(self, name: str, drivers: Mapping[str, _Driver]) -> None:
        self.name = name
        self._drivers = drivers

    def listings(self, *, wanted: bool) -> list[Listing]:
        return [Listing(serial, "device", 0) for serial in self._drivers]

    def driver(self, serial: str) -> _Driver:
        return self._drivers[serial]

    def watch(self, on_change: Callable[[], None], stop: threading.Event) -> None:
        stop.wait()

    def reconnect(self, lost: Sequence[str], listed: Sequence[str]) -> None:
        """None is ever lost."""


def main(count: int, run_s: float) -> None:
    home = Home.from_environment()
    recording = _Recording(home.root / f"recording-{os.getpid()}")

    def host(first: int) -> _Host:
        # First runs of every length put the devices out of step, as in a lab that has been busy for a while.
        serials = {f"simulated-{n:04}": n for n in range(first, min(first + DEVICES_PER_HOST, count))}
        drivers = {name: _Driver(name, recording, run_s * n / count, run_s) for name, n in serials.items()}
        return _Host(f"rack-{first // DEVICES_PER_HOST}", drivers)

    address = ("127.0.0.1", 0) if os.environ.get("NXLAB_DATABASE_URL") else None  # only served labs share
    serve(home, address, [host(first) for first in range(0, count, DEVICES_PER_HOST)])


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
