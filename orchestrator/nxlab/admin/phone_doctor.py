"""`nxlab doctor --phone`: tries each step of a run by itself, carries on past failures, and keeps all it saw."""

import base64
import contextlib
import json
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nxlab import __version__
from nxlab.admin import bundles
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Checkup
from nxlab.errors import CancelledError, Fault, InputError, LabError
from nxlab.fleet import records, views
from nxlab.fleet.fleet import Fleet
from nxlab.home import bundled
from nxlab.jobs.library import Library, StoredWorkload
from nxlab.quality import outputs
from nxlab.runners import registry
from nxlab.runtimes.scenario.runtime import APP
from nxlab.store import devices, lab
from nxlab.store.artifacts import files_under
from nxlab.store.database import UNAVAILABLE, Connection
from nxlab.store.records import DeviceRecord, Reservation
from nxlab.workloads.sources import gather
from nxlab_agent.android import checkup
from nxlab_agent.android.driver import AndroidDriver
from nxlab_agent.contract import OUTPUTS, Batch, Fence, Policy, Progress, Runner, RunnerKind

_HOLD_S = 20  # renewed while the checkup lasts, so a coordinator that is killed soon lets go
_RENEW_S = 4
_POLL_S = 0.2
_COOLING_S = 30


@dataclass(frozen=True)
class PhoneDoctor:
    library: Library
    fleet: Fleet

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
            visit = _Visit(driver.called(bundles.PHONE), folder, progress, cancel)
            manifest = {"nxlab": __version__, "virtual": views.is_virtual(device), "unreachable": None}
            try:
                manifest |= self._collect(visit)
            except CancelledError:
                raise
            except LabError as error:
                manifest["unreachable"] = error.message
            _write(folder / bundles.MANIFEST, manifest)
            bundles.mask(folder, [device.id, device.serial], [device.model or ""])
            checks = bundles.judge(folder)
            _write(folder / bundles.CHECKS, checks)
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
                    "holds": list(bundles.CONTENTS),
                    "masked": bundles.MASKED,
                    "zip_base64": base64.b64encode(archive.read_bytes()).decode(),
                }
            return result

    def _collect(self, visit: "_Visit") -> dict[str, Any]:
        """Raises only if the phone cannot be reached at all."""
        visit.driver.command("true")
        before = visit.settings()
        commands = visit.commands(checkup.BEFORE_RUNS)
        source = gather(bundled("examples") / "sharpen")
        blobs = self.library.artifacts.blobs
        workload = self.library.add(
            {name: blobs.put(path) for name, path in source.files.items()}, source.entry, {}
        )
        shutil.copyfile(workload.vgfs[0], visit.folder / bundles.GRAPH)
        with self.library.database.write() as connection:
            apk, executable = (registry.of_kind(connection, kind) for kind in RunnerKind)
            # An epoch of its own, or the monitor would take these batches for a dead attempt's, and end them.
            fence = Fence(f"doctor-{lab.epoch(connection)}", lab.next_fence(connection).number)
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
        if "capture" in runs:
            commands |= visit.commands(checkup.after_runs(APP))
        after = visit.settings()
        changed = [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]
        left = after.get("error") or (f"changed: {', '.join(sorted(changed))}" if changed else None)
        return {"commands": commands, "runs": runs, "not_restored": left}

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
            path = bundles.command_file(self.folder, step)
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
        request = bundles.CAPTURED if name == "capture" else None
        iterations = bundles.WARMUP + bundles.REPEAT
        launch = workload.launch(bundles.LAUNCH, iterations, bundles.TIMEOUT_S, request, keep_outputs=True)
        policy = Policy(cooling_deadline_s=_COOLING_S, trace=True)
        folder = self.folder / bundles.RUNS / name
        problem = passed = None
        try:
            batch = Batch(f"{name}-{fence.number}", 0, fence, runner, (launch,), policy)
            if self.driver.run(batch, folder, self.cancel, self.progress).launches[0].error is None:
                passed = outputs.check(folder / launch.name / OUTPUTS, workload.expected, workload.info)[
                    "passed"
                ]
        except CancelledError:
            raise
        except LabError as error:
            problem = error.message
        return {
            "folder": f"{bundles.RUNS}/{name}",
            "executable": runner.kind == RunnerKind.EXECUTABLE,
            "captures": request is not None,
            "outputs_passed": passed,
            "error": problem,
        }


def _write(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")
