"""Tries each step of a run on a phone by itself, carries on past failures, and keeps all it saw as a bundle.

The checks come from the bundle's masked files alone, so judging an unpacked one replays it through today's parsers.
"""

import base64
import contextlib
import json
import re
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nxlab import __version__
from nxlab.admin.doctor import checked
from nxlab.cycles import capture
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Check, Checkup
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.fleet import records, views
from nxlab.fleet.fleet import Fleet
from nxlab.home import bundled
from nxlab.jobs.library import Library, StoredWorkload, runtime_of
from nxlab.quality import outputs
from nxlab.runners import registry
from nxlab.runners.linked import PteRunners
from nxlab.runtimes.executorch import timing
from nxlab.runtimes.interface import Runtime
from nxlab.runtimes.scenario.runtime import APP, SCENARIO_RUNNER
from nxlab.store import devices, lab
from nxlab.store.artifacts import files_under
from nxlab.store.database import UNAVAILABLE, Connection
from nxlab.store.records import DeviceRecord, Reservation
from nxlab.workloads.sources import gather
from nxlab_agent.android import checkup, evidence, readings
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.android.records import parse_records
from nxlab_agent.android.report import read_report
from nxlab_agent.contract import (
    CAPTURE,
    EVIDENCE,
    OUTPUTS,
    Batch,
    BatchResult,
    CaptureRequest,
    Command,
    Fence,
    File,
    Launch,
    Payload,
    Policy,
    Progress,
    Runner,
    RunnerKind,
)

MANIFEST, CHECKS, COMMANDS, RUNS, GRAPH = "manifest.json", "checks.json", "commands", "runs", "graph.vgf"
CONTENTS = (
    "each command with its output, which includes the phone's properties and global settings",
    "the whole system log of each trial run, other apps' lines included",
    "each run's raw report, profile and outputs, and the raw capture",
)
MASKED = "Serial numbers, hardware ids, accounts, and email and MAC addresses are masked where they were recognised."
PHONE, LAUNCH, WARMUP, REPEAT, TIMEOUT_S = "the phone", "trial", 2, 3, 300
CAPTURED = CaptureRequest(mode=1, first=WARMUP, last=WARMUP + REPEAT - 1)

_TEXT = {".json", ".log", ".txt"}
_KEY = (
    r"[\w.-]{0,80}(?:serial|imei|meid|imsi|iccid|msisdn|psno|cpuid|chipid|uniqueno|oaid|android_id|account"
    r"|device_name|hostname|bdaddr|(?<![a-z])(?:sn|mac|uuid)(?![a-z]))[\w.-]{0,80}"
)
_IDENTIFIER = re.compile(rf"^(?:\[{_KEY}\]: \[(.{{6,}})\]|{_KEY}=(.{{6,}}))$".encode(), re.I | re.M)
_PERSONAL = re.compile(
    rb"(?<=Account \{name=)[^,}\n\"]+|(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[A-Za-z]{2,}"
    rb"|\b(?:[0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}\b"
)
_HOLD_S = 20  # renewed while the checkup lasts, so a coordinator that is killed soon lets go
_RENEW_S = 4
_POLL_S = 0.2
_COOLING_S = 30


def command_file(folder: Path, step: checkup.Step) -> Path:
    return folder / COMMANDS / f"{re.sub(r'[^a-z]+', '-', step.name.lower())}.txt"


def mask(folder: Path, known: Iterable[str], spared: Iterable[str] = ()) -> None:
    """Masks identifiers in a bundle's text. Each value keeps its length, which the report's records depend on."""
    texts = {path: path.read_bytes() for path in files_under(folder).values() if path.suffix in _TEXT}
    secrets = {value.encode() for value in known if len(value) > 3}
    secrets |= {b"".join(found) for text in texts.values() for found in _IDENTIFIER.findall(text)}
    secrets -= {b"unknown", *(value.encode() for value in spared)}
    for path, text in texts.items():
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, b"X" * len(secret))
        path.write_bytes(_PERSONAL.sub(lambda found: b"X" * len(found[0]), text))


def judge(folder: Path) -> list[Check]:
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    if manifest["unreachable"]:
        return [_failure("adb", manifest["unreachable"])]
    checks = [checked("adb", True, "it answers")]
    checks += _commands(folder, manifest, (*checkup.FOR_ANY_RUN, *checkup.FOR_THE_APK))
    for name, run in manifest["runs"].items():
        try:
            checks += _run(folder, name, run, virtual=manifest["virtual"])
        except LabError as error:
            checks.append(_failure(name, error.message))
    checks += _commands(folder, manifest, checkup.after_runs(APP))
    left = manifest["not_restored"]
    cure = "Keep it connected: the lab restores it as soon as it can."
    return [*checks, checked("restored", not left, left or "its settings are as they were", cure)]


def _commands(folder: Path, manifest: dict[str, Any], steps: Iterable[checkup.Step]) -> Iterator[Check]:
    for step in steps:
        if (done := manifest["commands"].get(step.name)) is None:
            continue  # the bundle is older than the step, or the phone has no use for it
        if done["error"]:
            yield _failure(step.name, done["error"])
        else:
            yield checked(step.name, *step.judge(done["exit_code"], _output(folder, step)), step.cure)


def _output(folder: Path, step: checkup.Step) -> str:
    path = command_file(folder, step)
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _run(bundle: Path, name: str, run: dict[str, Any], *, virtual: bool) -> Iterator[Check]:
    folder = bundle / run["folder"]
    if run["error"]:
        yield _failure(name, run["error"])
        return
    runtime = runtime_of(run.get("backend", "nx"))  # An older bundle names none.
    result = _reread(folder, run, runtime)
    if error := result.launches[0].error:
        raise error
    label = " (virtual)" if virtual else ""
    if run["captures"]:
        expected = capture.Expectation(CAPTURED.mode, CAPTURED.first, CAPTURED.last)
        cycles = capture.decode(
            folder / LAUNCH / CAPTURE, expect=expected, vgfs=[bundle / GRAPH], synthetic=virtual
        )
        yield checked(name, True, f"{cycles['total']:,.0f} NX cycles{label}")
        return
    detail = f"{runtime.read(folder / LAUNCH, WARMUP, REPEAT).sample_ms:.3g} ms{label}"
    right, cure = run["outputs_passed"], "The example's output is known, so suspect the runner or the driver."
    yield checked(name, right, f"{detail}, output {'as expected' if right else 'WRONG'}", cure)
    if not result.conditions["fixed_performance"]:
        yield checked(
            name, None, "fixed-performance mode was refused", "Expect more spread between launches."
        )


def _reread(folder: Path, run: dict[str, Any], runtime: Runtime) -> BatchResult:
    report = folder / EVIDENCE / evidence.REPORT
    # Only the runner's kind counts here, so any file can stand for the executable.
    runner = Runner(runtime, executable=File.of(report) if run["executable"] else None)
    payload, iterations = Payload({}, ()), WARMUP + REPEAT
    is_pte = runtime is not SCENARIO_RUNNER
    command = Command((), iterations, (timing.REPORT,)) if is_pte else runtime.command(payload, iterations)
    launch = Launch(LAUNCH, payload, command, TIMEOUT_S)
    batch = Batch("doctor", 0, Fence("doctor", 0), runner, (launch,))
    hashes = {name: File.of(path).sha256 for name, path in files_under(folder).items()}
    with tempfile.TemporaryDirectory() as scratch:
        return read_report(parse_records(report.read_bytes()), hashes, batch, Path(scratch), PHONE, APP)


def _failure(name: str, message: str) -> Check:
    """An error's message is its cause, then its cure."""
    cause, _, cure = message.partition(". ")
    return checked(
        name, False, cause, cure or "Save a bundle with --bundle: it has the log and each command's output."
    )


@dataclass(frozen=True)
class PhoneDoctor:
    library: Library
    fleet: Fleet
    pte_runners: PteRunners

    def examine(
        self, name: str, user: str, progress: Progress, cancel: threading.Event, *, bundle: bool
    ) -> Checkup:
        self.fleet.refresh()
        with (
            self._holding(name, user, progress, cancel) as device,
            self.library.artifacts.scratch() as scratch,
        ):
            driver = self.fleet.host(device.host).driver(device.serial)
            if not isinstance(driver, AndroidDriver):
                raise InputError(f"{device.id} is not a phone. `nxlab doctor` by itself checks it.")
            (folder := scratch / "bundle").mkdir()
            visit = _Visit(driver.called(PHONE), folder, progress, cancel)
            manifest = {"nxlab": __version__, "virtual": views.is_virtual(device), "unreachable": None}
            try:
                manifest |= self._collect(visit)
            except CancelledError:
                raise
            except LabError as error:
                manifest["unreachable"] = error.message
            _write(folder / MANIFEST, manifest)
            mask(folder, [device.id, device.serial], [device.model or ""])
            checks = judge(folder)
            _write(folder / CHECKS, checks)
            result: Checkup = {
                "schema_version": SCHEMA_VERSION,
                "ok": all(check["ok"] is not False for check in checks),
                "checks": checks,
                "device": device.id,
                "bundle": None,
            }
            if bundle:
                archive = Path(shutil.make_archive(str(folder), "zip", folder))
                result["bundle"] = {
                    "files": list(files_under(folder)),
                    "holds": list(CONTENTS),
                    "masked": MASKED,
                    "zip_base64": base64.b64encode(archive.read_bytes()).decode(),
                }
            return result

    def _collect(self, visit: "_Visit") -> dict[str, Any]:
        """Runs every step, and raises only if the phone cannot be reached at all."""
        visit.driver.command("true")
        before = visit.settings()
        commands = visit.commands(checkup.FOR_ANY_RUN)
        properties = readings.parse_properties(_output(visit.folder, checkup.SYSTEM))
        has_nx = readings.has_nx(properties, readings.parse_vkjson(_output(visit.folder, checkup.GPU)))
        with self.library.database.write() as connection:
            # An epoch of its own, or the monitor would take these batches for a dead attempt's, and end them.
            fence = Fence(f"doctor-{lab.epoch(connection)}", lab.next_fence(connection).number)
        runs = {}
        # A phone that does not say whether it has NX gets both trials.
        if not has_nx:
            runs["timing on the CPU"] = self._on_cpu(visit, readings.machine_of(properties), fence)
        if has_nx is not False:
            commands |= visit.commands(checkup.FOR_THE_APK)
            runs |= self._on_nx(visit, fence)
        if "capture" in runs:
            commands |= visit.commands(checkup.after_runs(APP))
        after = visit.settings()
        changed = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
        left = after.get("error") or (f"changed: {', '.join(sorted(changed))}" if changed else None)
        return {"commands": commands, "runs": runs, "not_restored": left}

    def _example(self, folder: str) -> StoredWorkload:
        source, blobs = gather(bundled("examples") / folder), self.library.artifacts.blobs
        return self.library.add(
            {name: blobs.put(path) for name, path in source.files.items()}, source.entry, {}
        )

    def _on_cpu(self, visit: "_Visit", machine: str | None, fence: Fence) -> dict[str, Any]:
        workload = self._example("blend")
        try:
            pin = self.pte_runners.own(visit.progress, visit.cancel)
            runner = registry.files(self.library.artifacts.blobs, workload.runtime, pin, machine)
        except CancelledError:
            raise
        except LabError as error:  # The runner cannot be built, or not for this processor.
            return {"folder": f"{RUNS}/cpu", "error": error.message}
        return visit.run("cpu", runner, workload, fence)

    def _on_nx(self, visit: "_Visit", fence: Fence) -> dict[str, Any]:
        workload, blobs = self._example("sharpen"), self.library.artifacts.blobs
        shutil.copyfile(workload.vgfs[0], visit.folder / GRAPH)
        with self.library.database.read() as connection:
            apk, executable = (registry.of_kind(connection, kind) for kind in RunnerKind)
        runs = {}
        # With only an executable registered, a phone needs no app.
        if apk or not executable:
            runner = registry.files(blobs, workload.runtime, apk)
            runs["timing with the APK"] = visit.run("apk", runner, workload, fence)
            runs["capture"] = visit.run("capture", runner, workload, fence)
        if executable:
            runs["timing with the executable"] = visit.run(
                "executable", registry.files(blobs, workload.runtime, executable), workload, fence
            )
        return runs

    @contextlib.contextmanager
    def _holding(
        self, name: str, user: str, progress: Progress, cancel: threading.Event
    ) -> Iterator[DeviceRecord]:
        """Keeps jobs off the phone, whatever its state. The user's own reservation does that already."""
        database, hold = self.library.database, Reservation(secrets.token_hex(4), user, time.time() + _HOLD_S)
        with database.write() as connection:
            device = views.named(connection, name)
            held = device.reservation
            # The hold of a checkup that was killed is about to lapse, so it would not last for this one.
            if held is None or (held.user == user and held.snapshot is None and device.attempt_id is None):
                devices.update(connection, device.id, reservation=hold)
            elif held.user != user:
                message = f"{device.id} is reserved by {held.user}. Try again when it is released."
                raise LabError(Fault.LAB, "conflict", message)
        done = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(device.id, hold.id, done), daemon=True)
        renewer.start()
        try:
            if device.attempt_id is not None:
                progress(f"waiting for the run on {device.id} to end")
            while device.attempt_id is not None:
                if cancel.wait(_POLL_S):
                    raise CancelledError
                with database.read() as connection:
                    device = views.named(connection, device.id)
            yield device
        finally:
            done.set()
            renewer.join()
            with database.write() as connection:
                if held := _held(connection, device.id, hold.id):
                    records.end_reservation(connection, device.id, held)
                devices.update(connection, device.id, probed_at=None)
            self.fleet.refresh(device.host)

    def _renew(self, device: str, hold: str, done: threading.Event) -> None:
        while not done.wait(_RENEW_S):
            with contextlib.suppress(*UNAVAILABLE), self.library.database.write() as connection:
                # One that was released has the expiry 0.
                if (held := _held(connection, device, hold)) and held.expires_at:
                    devices.update(
                        connection, device, reservation=replace(held, expires_at=time.time() + _HOLD_S)
                    )


def _held(connection: Connection, device: str, hold: str) -> Reservation | None:
    found = devices.find(connection, device)
    return found.reservation if found and found.reservation and found.reservation.id == hold else None


@dataclass(frozen=True)
class _Visit:
    driver: AndroidDriver
    folder: Path
    progress: Progress
    cancel: threading.Event

    def settings(self) -> dict[str, str | None]:
        try:
            return self.driver.snapshot() | (
                {"error": "it has changes to undo"} if self.driver.is_dirty() else {}
            )
        except LabError as error:
            return {"error": error.message}

    def commands(self, steps: Sequence[checkup.Step]) -> dict[str, Any]:
        done = {}
        for step in steps:
            if self.cancel.is_set():
                raise CancelledError
            path = command_file(self.folder, step)
            path.parent.mkdir(exist_ok=True)
            exit_code = problem = None
            try:
                answer = self.driver.command(step.command)
                path.write_bytes(answer.stdout + answer.stderr)
                exit_code = answer.exit_code
            except LabError as error:
                problem = error.message
            done[step.name] = {"command": step.command, "exit_code": exit_code, "error": problem}
        return done

    def run(self, name: str, runner: Runner, workload: StoredWorkload, fence: Fence) -> dict[str, Any]:
        self.progress(f"trial run: {name}")
        request = CAPTURED if name == "capture" else None
        iterations = WARMUP + REPEAT
        launch = workload.launch(LAUNCH, iterations, TIMEOUT_S, request, keep_outputs=True)
        policy = Policy(cooling_deadline_s=_COOLING_S, trace=True)
        folder = self.folder / RUNS / name
        problem = passed = None
        is_nx = workload.info.needs_nx
        batch = Batch(
            f"{name}-{fence.number}", 0, fence, runner, (launch,), policy, on_gpu=is_nx, on_cpu=not is_nx
        )
        try:
            result = self.driver.run(batch, folder, self.cancel, self.progress).launches[0]
            if result.error is None:
                workload.runtime.receive(launch, result, folder / launch.name)
                passed = outputs.check(folder / launch.name / OUTPUTS, workload.expected, workload.info)[
                    "passed"
                ]
        except CancelledError:
            raise
        except LabError as error:
            problem = error.message
        return {
            "folder": f"{RUNS}/{name}",
            "backend": workload.info.backend,
            "executable": runner.kind == RunnerKind.EXECUTABLE,
            "captures": request is not None,
            "outputs_passed": passed,
            "error": problem,
        }


def _write(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")
