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

from nxlab.results import capture, timings
from nxlab.virtual.adb_process import SCAN_FOR_NOTHING, adb_binary
from nxlab_agent.android.script import PACKAGE
from nxlab_agent.contract import PROFILING

_FOLDER = f"/data/data/{PACKAGE}/files/by-hand"
_SETTINGS = "/data/local/tmp/by-hand-settings.txt"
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
    warmup = OPTIONS["warmup"]
    tool.shell("settings put global enable_gpu_debug_layers 0")
    for number in range(OPTIONS["launches"]):
        _launch(tool, warmup + OPTIONS["repeat"])
        (folder := out / str(number)).mkdir()
        (folder / PROFILING).write_bytes(tool.exec_out(f"run-as {PACKAGE} cat {_FOLDER}/{PROFILING}"))
    name = f"capture-{secrets.token_hex(4)}"
    values = {
        "capture_folder": f"{_FOLDER}/{name}",
        "statistics_mode": 1,
        "dispatch_filter": f"{warmup}-{warmup + _CAPTURED - 1}",
    }
    settings = out / "settings.txt"
    settings.write_text("".join(f"lgl_neural_statistics.{key} = {value}\n" for key, value in values.items()))
    tool.push(settings, _SETTINGS)
    tool.shell(f"chmod a+r {_SETTINGS}")
    tool.shell("settings put global enable_gpu_debug_layers 1")
    tool.shell(f"settings put global gpu_debug_app {PACKAGE}")
    tool.shell(f"settings put global gpu_debug_layer_app {PACKAGE}")
    tool.shell("settings put global gpu_debug_layers VK_LAYER_LGL_neural_statistics")
    tool.shell(f"setprop debug.vulkan.khronos_profiles.settings_path {_SETTINGS}")
    _launch(tool, warmup + _CAPTURED)
    (out / "capture.tar").write_bytes(tool.exec_out(f"run-as {PACKAGE} tar -C {_FOLDER}/{name} -cf - ."))


def check(out: Path) -> None:
    """Raises unless `run` brought back whole results."""
    for number in range(OPTIONS["launches"]):
        timings.read_launch(out / str(number), OPTIONS["warmup"], OPTIONS["repeat"])
    with tarfile.open(out / "capture.tar") as tar:
        for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
                (path := out / "capture" / member.name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(stream.read())
    require(len(capture.decode(out / "capture")["dispatches"]) == _CAPTURED, "the capture by hand is short")


def undo(tool: Tool) -> None:
    """Untimed, so that every contender finds the device alike."""
    names = "enable_gpu_debug_layers", "gpu_debug_app", "gpu_debug_layer_app", "gpu_debug_layers"
    commands = [f"settings delete global {name}" for name in names]
    commands += ["setprop debug.vulkan.khronos_profiles.settings_path ''", f"am force-stop {PACKAGE}"]
    tool.shell("; ".join(commands))


def _launch(tool: Tool, iterations: int) -> None:
    arguments = f"--scenario,{_FOLDER}/scenario.json,--output,{_FOLDER},--repeat,{iterations}"
    tool.shell(f"am force-stop {PACKAGE}")
    since = time.time()  # a virtual device has this machine's clock; a phone would cost one more call
    start = f"am start-foreground-service -n {PACKAGE}/.Main --esa args {arguments}"
    tool.shell(f"{start},--profiling-dump-path,{_FOLDER}/{PROFILING}")
    line = tool.shell(
        shlex.join(["logcat", "-T", f"{since:.6f}", "-m1", "-e", "native exit", "-s", "ScenarioService"])
    )
    require("native exit code=0" in line, f"a launch by hand failed: {line}")
