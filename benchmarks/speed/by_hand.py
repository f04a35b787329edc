"""Arm's by-hand procedure as a script, sent through the adb client, Mobly or devlib.

It is the least that gives five timings and a capture. Unlike nxlab it fetches no outputs, verifies no hash, reads
no temperature and restores no setting.
"""

import io
import os
import secrets
import shlex
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.figures import require
from benchmarks.speed.labs import OPTIONS

from nxlab.cycles import capture
from nxlab.fleet.virtual.adb_process import SCAN_FOR_NOTHING, adb_binary
from nxlab.runtimes.scenario import profile
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab.runtimes.scenario.runtime import APP
from nxlab_agent import archives
from nxlab_agent.errors import Fault

PACKAGE = APP.package
_FOLDER = f"/data/data/{PACKAGE}/files/by-hand"
_SETTINGS = "/data/local/tmp/by-hand-settings.txt"
_LAYER_OFF = "settings put global enable_gpu_debug_layers 0"
_LAYER_ON = (
    "settings put global enable_gpu_debug_layers 1",
    f"settings put global gpu_debug_app {PACKAGE}",
    f"settings put global gpu_debug_layer_app {PACKAGE}",
    "settings put global gpu_debug_layers VK_LAYER_LGL_neural_statistics",
    f"setprop debug.vulkan.khronos_profiles.settings_path {_SETTINGS}",
)
_ARCHIVE = "results.tar"
_TIMEOUT_S = 120
_CAPTURED = 3  # dispatches, as nxlab takes


@dataclass(frozen=True)
class Tool:
    shell: Callable[[str], str]
    push: Callable[[Path, str], object]
    exec_out: Callable[[str], bytes]


class Unavailable(Exception):
    """A peer is not installed, or cannot start."""


@contextmanager
def adb_environment(port: int, home: Path) -> Iterator[None]:
    """Mobly and devlib run whichever adb is on PATH, against the server that the environment names."""
    before = dict(os.environ)
    for name in ("ANDROID_HOME", "ANDROID_ADB_SERVER_ADDRESS", "ADB_SERVER_SOCKET"):
        os.environ.pop(name, None)
    path = f"{Path(adb_binary()).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ.update(SCAN_FOR_NOTHING, ANDROID_ADB_SERVER_PORT=str(port), PATH=path, HOME=str(home))
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _adb(serial: str, *words: str, stdin: bytes = b"") -> bytes:
    command = ["adb", "-s", serial, *words]
    return subprocess.run(command, input=stdin, capture_output=True, check=True, timeout=_TIMEOUT_S).stdout


@contextmanager
def script(serial: str) -> Iterator[Tool]:
    yield Tool(
        lambda command: _adb(serial, "shell", command).decode(),
        lambda path, to: _adb(serial, "push", str(path), to),
        lambda command: _adb(serial, "exec-out", command),
    )


@contextmanager
def mobly(serial: str) -> Iterator[Tool]:
    try:
        from mobly.controllers.android_device_lib.adb import AdbProxy
    except ImportError as error:
        raise Unavailable(error) from error
    adb = AdbProxy(serial)
    yield Tool(
        lambda command: adb.shell([command], timeout=_TIMEOUT_S).decode(),
        lambda path, to: adb.push([str(path), to], timeout=_TIMEOUT_S),
        lambda command: adb.exec_out([command], timeout=_TIMEOUT_S),
    )


@contextmanager
def devlib(serial: str) -> Iterator[Tool]:
    try:
        from devlib.exception import HostError
        from devlib.utils.android import AdbConnection
    except ImportError as error:
        raise Unavailable(error) from error
    try:
        connection = AdbConnection(serial, timeout=_TIMEOUT_S)
    except HostError as error:
        raise Unavailable(error) from error
    try:
        # devlib gives only text, so files come by the adb client, which spares it a copy and a pull.
        yield Tool(
            lambda command: connection.execute(command, timeout=_TIMEOUT_S, check_exit_code=True),
            lambda path, to: connection.push([str(path)], to, timeout=_TIMEOUT_S),
            lambda command: _adb(serial, "exec-out", command),
        )
    finally:
        connection.close()  # which disconnects the device
        _adb(serial, "connect", serial)
        _adb(serial, "wait-for-device")


def stage(serial: str, files: Mapping[str, Path]) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, path in files.items():
            tar.add(path, name)
    _adb(serial, "shell", f"run-as {PACKAGE} mkdir -p {_FOLDER}")
    _adb(serial, "shell", "-T", f"run-as {PACKAGE} tar -xf - -C {_FOLDER}", stdin=archive.getvalue())


def run(tool: Tool, out: Path) -> None:
    def launch(iterations: int) -> None:
        # A virtual device has this machine's clock. On a phone, reading the time would cost one more call.
        said = [tool.shell(step) for step in _launch(iterations, _FOLDER, f"{time.time():.6f}")]
        require("native exit code=0" in said[-1], f"a launch by hand failed: {said}")

    tool.shell(_LAYER_OFF)
    for number in range(OPTIONS["launches"]):
        launch(OPTIONS["warmup"] + OPTIONS["repeat"])
        (folder := out / str(number)).mkdir()
        (folder / PROFILING).write_bytes(tool.exec_out(f"run-as {PACKAGE} cat {_FOLDER}/{PROFILING}"))
    name = secrets.token_hex(4)
    (out / "settings.txt").write_text(_layer_settings(f"{_FOLDER}/{name}"))
    tool.push(out / "settings.txt", _SETTINGS)
    for step in (f"chmod a+r {_SETTINGS}", *_LAYER_ON):
        tool.shell(step)
    launch(OPTIONS["warmup"] + _CAPTURED)
    (out / _ARCHIVE).write_bytes(tool.exec_out(f"run-as {PACKAGE} tar -C {_FOLDER} -cf - {name}"))


def run_at_once(tool: Tool, out: Path) -> None:
    """The same steps in a single call: the floor for any tool."""

    def launch(iterations: int, folder: str) -> list[str]:
        return ["since=$EPOCHREALTIME", *_launch(iterations, folder, "$since")]

    results = f"{_FOLDER}/{secrets.token_hex(4)}"
    folders = [f"{results}/{number}" for number in range(OPTIONS["launches"])]
    steps = [f"run-as {PACKAGE} mkdir -p {' '.join(folders)}", _LAYER_OFF]
    for folder in folders:
        steps += launch(OPTIONS["warmup"] + OPTIONS["repeat"], folder)
    steps += [f"print -n {shlex.quote(_layer_settings(f'{results}/capture'))} >{_SETTINGS}", *_LAYER_ON]
    steps += launch(OPTIONS["warmup"] + _CAPTURED, _FOLDER)
    command = f"({' && '.join(steps)}) | cat >/dev/null; run-as {PACKAGE} tar -C {results} -cf - ."
    (out / _ARCHIVE).write_bytes(tool.exec_out(command))


def check(out: Path) -> None:
    """Raises unless whole results were brought back."""
    with (out / _ARCHIVE).open("rb") as stream:
        archives.extract(stream, out, origin="the run by hand", fault=Fault.DEVICE)
    for number in range(OPTIONS["launches"]):
        profile.read_launch(out / str(number), OPTIONS["warmup"], OPTIONS["repeat"])
    (found,) = out.glob("*/capture.json")
    require(len(capture.decode(found.parent)["dispatches"]) == _CAPTURED, "the capture by hand is short")


def undo(tool: Tool) -> None:
    """Untimed, so that every contender finds the device alike."""
    names = "enable_gpu_debug_layers", "gpu_debug_app", "gpu_debug_layer_app", "gpu_debug_layers"
    commands = [f"settings delete global {name}" for name in names]
    commands += ["setprop debug.vulkan.khronos_profiles.settings_path ''", f"am force-stop {PACKAGE}"]
    tool.shell("; ".join(commands))


def _launch(iterations: int, folder: str, since: str) -> list[str]:
    arguments = f"--scenario,{_FOLDER}/scenario.json,--output,{_FOLDER},--repeat,{iterations}"
    arguments += f",--profiling-dump-path,{folder}/{PROFILING}"
    return [
        f"am force-stop {PACKAGE}",
        f"am start-foreground-service -n {PACKAGE}/.Main --esa args {arguments}",
        f"logcat -T {since} -m1 -e 'native exit' -s ScenarioService",
    ]


def _layer_settings(folder: str) -> str:
    dispatches = f"{OPTIONS['warmup']}-{OPTIONS['warmup'] + _CAPTURED - 1}"
    values = {"capture_folder": folder, "statistics_mode": 1, "dispatch_filter": dispatches}
    return "".join(f"lgl_neural_statistics.{key} = {value}\n" for key, value in values.items())
