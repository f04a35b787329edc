"""The host device runs a real program here: its own through Arm's emulation layer, or one that the lab has linked.

Outputs are real, times are not a phone's, and there are no NX cycles.
"""

import contextlib
import json
import math
import os
import platform
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import filelock

from nxlab_agent import contract
from nxlab_agent.contract import (
    Argument,
    Batch,
    BatchResult,
    Exit,
    Fence,
    File,
    Folder,
    Health,
    Identity,
    Launch,
    LaunchResult,
    Probe,
    Program,
    Progress,
    Runner,
)
from nxlab_agent.errors import CancelledError, Fault, InputError, LabError
from nxlab_agent.host import process, tools
from nxlab_agent.host.tools import CURE_DRIVER, Build, Gpu, Setup, Tools, Vulkan

_HANDOVER_DEADLINE_S = 60
_SUPPORT = "support"


class _Start(NamedTuple):
    """This says how a batch's program is started, and what its results are to record of it."""

    program: Program
    words: tuple[Argument, ...]
    environment: Mapping[str, str]
    conditions: contract.Conditions
    firmware: str | None
    sha256: str | None


class Check(NamedTuple):
    name: str
    ok: bool | None
    detail: str
    cure: str | None = None


class HostDriver:
    """A repeated batch is run again, not attached to: it changes nothing, and dies with its worker."""

    def __init__(self, cache: Path, build: Build) -> None:
        self._cache = cache.resolve()
        self._build = build
        self._tools = Tools(self._cache, build)
        self._setup: Setup | None = None

    def probe(self) -> Probe:
        """The GPU is unknown until the first run has chosen it."""
        noted = self._read("gpu.json")
        gpu = Gpu(**json.loads(noted)) if noted else None
        identity = Identity(None, "host", gpu.name if gpu else None, None, self._firmware(gpu), emulated=True)
        return Probe(identity, Health(machine=platform.machine()))

    def check(self) -> list[Check]:
        """Makes the checks of `nxlab doctor`. It installs the runner only if there is a driver to try it on."""
        if not tools.can_run():
            detail = "it needs Linux on x86-64 or aarch64"
            return [Check("host runner", False, detail, "Use virtual devices instead.")]
        own = self._tools.gpus(Vulkan.OWN)
        trial = [self._trial()] if any(gpu.float64 for gpu in own) else []
        state = "installed" if self._tools.has_runner else "installed on first use"
        runner = Check("host runner", True, f"{self._build}, {state}")
        gpus = [gpu for gpu in own if gpu.float64]
        lack = f"{own[0].name} lacks shaderFloat64" if own else "this machine has no Vulkan driver"
        note = "" if gpus else f"; lavapipe is used, as {lack}"
        if not gpus and self._tools.has_lavapipe:
            gpus = self._tools.gpus(Vulkan.LAVAPIPE)
        elif not gpus and tools.can_install_lavapipe():
            return [runner, Check("host Vulkan", True, f"{lack}; lavapipe is installed on first use")]
        if not (shown := gpus or own):
            return [runner, Check("host Vulkan", False, lack, CURE_DRIVER)]
        gpu = shown[0]
        detail = f"{gpu.name} {'has' if gpu.float64 else 'lacks'} it"
        return [
            runner,
            Check("host Vulkan", True, f"{gpu.name}, {gpu.driver}{note if gpus else ''}"),
            Check("host shaderFloat64", gpu.float64, detail, None if gpu.float64 else CURE_DRIVER),
            *trial,
        ]

    def _trial(self) -> Check:
        """A driver can be listed and still fail, as behind a loader that is too old."""
        name = "host trial run"
        self._cache.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._cache / "device.lock", timeout=0):
                self._tools.install_runner(lambda _: None, lambda: None)
                if not isinstance(own := self._tools.trial(Vulkan.OWN, lambda: None), str):
                    return Check(name, True, f"passed on {own.gpu.name}, with Vulkan loader {own.gpu.loader}")
                if self._tools.has_lavapipe and not isinstance(
                    self._tools.trial(Vulkan.NEWER_LOADER, lambda: None), str
                ):
                    return Check(name, True, f"passed with nxlab's own Vulkan loader; without it, {own}")
        except filelock.Timeout:
            return Check(name, None, "not made, as the host device is in use")
        except LabError as error:
            return Check(name, False, f"{self._build.program.title} could not be installed", error.message)
        cure = self._tools.cure()
        if tools.can_install_lavapipe():
            cure += " Otherwise the first run installs a newer loader and lavapipe, and tries each."
        return Check(name, False, own, cure)

    def snapshot(self) -> dict[str, str | None]:
        return {}

    def restore(self, snapshot: Mapping[str, str | None]) -> None:
        """The host has no settings to restore."""

    def recover(self, fence: Fence) -> None:
        """Raises the fence. Runs with a lower number notice it and stop."""
        with self._local_errors():
            self._raise_fence(fence)

    def run(
        self, batch: Batch, destination: Path, cancel: threading.Event, progress: Progress
    ) -> BatchResult:
        def check() -> None:
            if cancel.is_set():
                raise CancelledError
            if int(self._read(_fence_file(batch.fence)) or 0) > batch.fence.number:
                raise LabError(
                    Fault.LAB, "stale-fence", "The host device has been taken over by a later attempt."
                )

        runner = batch.runner
        # Nothing confines a program here, so one that a user has registered is never run.
        if runner.program != self._build.program and not runner.support:
            raise InputError(f"The host device cannot run {runner.program.title}. Choose a phone.")
        if any(launch.capture for launch in batch.launches):
            raise InputError(
                "The host device has no NX, so it cannot capture. Pass --no-capture.", "no-capture"
            )
        results: list[LaunchResult] = []
        with self._local_errors(), self._held(batch.fence, check):
            started = self._linked(runner) if runner.support else self._own(progress, check)
            conditions = dict(started.conditions)
            deadline = time.monotonic() + batch.sustain.seconds if batch.sustain else math.inf
            for number, launch in enumerate(batch.launches, 1):
                if batch.announce:
                    progress(
                        f"Window {number}" if batch.sustain else f"Launch {number} of {len(batch.launches)}"
                    )
                from_s = time.monotonic()
                results.append(self._launch(started, launch, (destination / launch.name).resolve(), check))
                if batch.sustain:
                    results[-1].conditions.update(from_uptime_s=from_s, to_uptime_s=time.monotonic())
                if results[-1].error:
                    break
                if time.monotonic() >= deadline:
                    conditions["ended"] = "time"
                    break
        return BatchResult(tuple(results), started.sha256, None, started.firmware, conditions)

    def _own(self, progress: Progress, check: Callable[[], None]) -> _Start:
        setup = self._setup = self._setup or self._tools.prepare(progress, check)
        self._write("gpu.json", json.dumps(asdict(setup.gpu)))
        words, firmware = ((str(setup.program),),), self._firmware(setup.gpu)
        return _Start(self._build.program, words, setup.environment, {"gpu": setup.gpu.name}, firmware, None)

    def _linked(self, runner: Runner) -> _Start:
        assert runner.executable and runner.support
        folder = self._cache / _SUPPORT
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, file in runner.support.files.items():
            (folder / name).symlink_to(file.path.resolve())
        (executable := Path(shutil.copyfile(runner.executable.path, folder / "start"))).chmod(0o700)
        words, environment = ((str(executable),), *runner.support.arguments), dict(runner.support.environment)
        firmware = f"Linux {platform.release()}"
        return _Start(runner.program, words, environment, {}, firmware, runner.executable.sha256)

    def _firmware(self, gpu: Gpu | None) -> str | None:
        return f"{gpu.name}, {gpu.driver}, {self._build}" if gpu else None

    def _launch(self, start: _Start, launch: Launch, folder: Path, check: Callable[[], None]) -> LaunchResult:
        work, outputs, log = self._cache / "workload", folder / contract.OUTPUTS, folder / contract.DEVICE_LOG
        for stale in (work, folder):
            shutil.rmtree(stale, ignore_errors=True)
        outputs.mkdir(parents=True)
        for name, file in launch.payload.files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            if name in launch.command.copied:
                shutil.copyfile(file.path, work / name)
            else:
                (work / name).symlink_to(file.path.resolve())
        for name in launch.payload.outputs:
            (outputs / name).parent.mkdir(parents=True, exist_ok=True)
        folders = {
            Folder.PAYLOAD: str(work),
            Folder.LAUNCH: str(folder),
            Folder.SUPPORT: str(self._cache / _SUPPORT),
        }
        arguments = [
            "".join(part if isinstance(part, str) else folders[part] for part in parts)
            for parts in (*start.words, *launch.command.arguments)
        ]
        conditions: contract.Conditions = {"host_load_before": round(os.getloadavg()[0], 2)}
        status = process.run(
            arguments,
            log=log,
            timeout_s=launch.timeout_s,
            environment={**start.environment, **dict(launch.command.environment)},
            folder=work,
            check=check,
        )
        hashes = {
            name: File.of(outputs / name).sha256
            for name in launch.payload.outputs
            if (outputs / name).is_file()
        }
        if not launch.keep_outputs:
            shutil.rmtree(outputs)
        error = _failure(start.program, launch, status, log)
        return LaunchResult(launch.name, error, conditions, output_hashes=hashes)

    @contextlib.contextmanager
    def _held(self, fence: Fence, check: Callable[[], None]) -> Iterator[None]:
        self._raise_fence(fence)
        check()
        lock = filelock.FileLock(self._cache / "device.lock")
        try:
            lock.acquire(timeout=_HANDOVER_DEADLINE_S if self._read("holder") == fence.epoch else 0)
        except filelock.Timeout:
            raise LabError(
                Fault.LAB, "busy", "The host device is in use by another lab or attempt."
            ) from None
        try:
            self._write("holder", fence.epoch)
            yield
        finally:
            lock.release()

    def _raise_fence(self, fence: Fence) -> None:
        self._cache.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._cache / "fence.lock", timeout=_HANDOVER_DEADLINE_S):
            self._write(_fence_file(fence), str(max(fence.number, int(self._read(_fence_file(fence)) or 0))))

    def _read(self, name: str) -> str:
        try:
            return (self._cache / name).read_text()
        except OSError:
            return ""

    def _write(self, name: str, text: str) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._cache, delete=False) as draft:
            draft.write(text)
        os.replace(draft.name, self._cache / name)

    @contextlib.contextmanager
    def _local_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = (
                f"The host device cannot use its files: {error}. Check {self._cache} and the free space."
            )
            raise LabError(Fault.LAB, "host-device-failed", message) from error


def _fence_file(fence: Fence) -> str:
    return f"fence-{fence.epoch}"


def _failure(program: Program, launch: Launch, status: int | None, log: Path) -> LabError | None:
    where, mark = f"in {launch.name} on the host device", program.error_mark
    if status is None:
        message = f"{program.title} was stopped after {launch.timeout_s:g} s {where}."
        return LabError(Fault.WORKLOAD, "hang", f"{message} Raise --timeout if it needs longer.")
    text = log.read_text(errors="replace")
    errors = [line.partition(mark)[2] for line in text.splitlines() if mark in line]
    cause = " ".join(errors[-3:]) or process.last_lines(log)
    if status < 0:
        return program.judge_exit(Exit(where, None, signal.strsignal(-status), cause, text))
    return program.judge_exit(Exit(where, status, None, cause, text))
