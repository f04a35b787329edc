"""A session runs the batches of one attempt.

A finished batch is kept on disk, so asking for the same launches again replays it. That is how an attempt resumes
after a crash, and how it is judged once its device has been released.
"""

import contextlib
import dataclasses
import json
import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab.documents.convert import error_document, error_from
from nxlab.documents.export import CPU_BACKENDS
from nxlab.documents.jobs import Conditions
from nxlab.documents.results import Sustained, Warmup
from nxlab.errors import CancelledError, Fault, LabError
from nxlab.jobs import evidence
from nxlab.jobs.journal import Journal
from nxlab.jobs.kinds.mlia_check import MliaChecker
from nxlab.jobs.library import Library
from nxlab.limits import KIB
from nxlab.runners import registry
from nxlab.runtimes.interface import LaunchTiming, Runtime
from nxlab.store import checksums
from nxlab.store.artifacts import Artifacts
from nxlab.store.records import AttemptRecord, JobRecord, RunnerPin
from nxlab_agent.contract import (
    OUTPUTS,
    PEAK_KIB,
    POLLED_EVERY_MS,
    POLLED_KIB,
    Admission,
    Batch,
    BatchResult,
    Driver,
    Fence,
    Launch,
    Policy,
    Sustain,
)

_RECORD = "batch.json"


@dataclass(frozen=True)
class Launched:
    """This launch ran without error."""

    launch: Launch
    runtime: Runtime
    folder: Path
    outputs: Path  # a device sends equal outputs once a batch, so they may be in another launch's folder
    output_hashes: dict[str, str]
    redos: int
    conditions: Conditions
    apk_sha256: str | None
    layer_sha256: str | None
    firmware: str | None
    # Set on the worst window of a sustained run, which stands for the run.
    sustained: Sustained | None = None
    windows: tuple["Launched", ...] = ()

    @property
    def results(self) -> list[Path]:
        return [self.folder / name for name in self.launch.command.results]

    def timing(self, warmup: int) -> LaunchTiming:
        timing = self.runtime.read(self.folder, warmup, self.launch.iterations - warmup)
        kib = self.conditions.get(PEAK_KIB)
        # Unless a poll came after the first iteration, the program may not yet have held all its memory.
        if sum(timing.iterations_ms[1:]) > 2 * POLLED_EVERY_MS:
            kib = kib or self.conditions.get(POLLED_KIB)
        if timing.peak_memory_bytes is None and isinstance(kib, int):
            return dataclasses.replace(timing, peak_memory_bytes=kib * KIB)
        return timing


def each_window(launched: Sequence[Launched]) -> list[Launched]:
    """Lists the launches, with all the windows of a sustained run in place of its worst."""
    return [window for one in launched for window in one.windows or [one]]


@dataclass(frozen=True)
class Lease:
    driver: Driver
    fence: Fence
    cancel: threading.Event
    admission: Admission | None = None  # for the first batch


@dataclass(frozen=True)
class Sessions:
    artifacts: Artifacts
    library: Library
    journal: Journal
    mlia: MliaChecker
    policy: Policy

    def open(self, job: JobRecord, attempt: AttemptRecord, lease: Lease | None = None) -> "Session":
        """A session with no lease can only replay."""
        return Session(self, job, attempt, lease)


class Session:
    def __init__(self, shared: Sessions, job: JobRecord, attempt: AttemptRecord, lease: Lease | None) -> None:
        assert job.plan is not None  # a job is planned before it has runs
        self.artifacts = shared.artifacts
        self.library = shared.library
        self.mlia = shared.mlia
        self.attempt_id = attempt.id
        self.device = attempt.device
        self.plan = job.plan
        self.warmup: Warmup = {"iterations": job.plan["warmup"], "settled": None}  # until trials find it
        self.pace_ms: dict[str, float] = {}  # of an iteration, by workload; from trials too
        self.options = job.options
        self.sides = job.sides
        self.suite = job.suite if job.role == "cell" else None
        self.workloads = shared.library.of_sides(job.sides)
        self.folder = attempt_folder(shared.artifacts, attempt)
        self.progress = shared.journal.progress(job.id, self.device["id"])
        self._policy = shared.policy
        self.replaying = lease is None
        self._lease = lease
        self._batches = 0
        self.spent_s = 0.0  # on the device; as recorded, so that a replay sees the same
        self.run_id = attempt.run_id
        self.launched: list[Launched] = []  # so far

    def skip(self) -> None:
        """Passes over a batch whose result is kept elsewhere, so that later ones keep their numbers."""
        self._batches += 1

    def run(
        self,
        runner: RunnerPin | None,
        launches: Sequence[Launch],
        sustain: Sustain | None = None,
        *,
        keep_hot: bool = False,
        announce: bool = True,
    ) -> list[Launched]:
        """Raises the error of the first launch that has one."""
        index, self._batches = self._batches, self._batches + 1
        folder = self.folder / f"batch-{index}"
        if not folder.exists():
            self._run_on_device(index, runner, launches, sustain, keep_hot, announce, folder)
        record = json.loads((folder / _RECORD).read_text())
        self.spent_s += record["duration_s"]
        for result in record["launches"]:
            if result["error"]:
                error = error_from(result["error"])
                error.needs_person = result["needs_person"]
                raise error
        sent = {
            json.dumps(result["output_hashes"], sort_keys=True): outputs
            for result in record["launches"]
            if (outputs := folder / result["name"] / OUTPUTS).is_dir()
        }
        launched = [
            Launched(
                launch,
                self._runtime_of(runner),
                folder / launch.name,
                sent.get(json.dumps(result["output_hashes"], sort_keys=True), folder / launch.name / OUTPUTS),
                result["output_hashes"],
                result["redos"],
                record["conditions"] | result["conditions"],
                record["apk_sha256"],
                record["layer_sha256"],
                record["firmware"],
            )
            for launch, result in zip(launches, record["launches"], strict=sustain is None)
        ]
        self.launched += launched
        return launched

    def discard(self, files: Collection[Path]) -> None:
        """Removes launches' files, and first their checksums, so that they are not taken for lost."""
        for folder in {file.parents[1] for file in files}:
            with self.artifacts.scratch() as scratch:
                checksums.leave_out(folder, files, scratch)
        for file in files:
            file.unlink(missing_ok=True)

    def _runtime_of(self, pin: RunnerPin | None) -> Runtime:
        return self.workloads[[side.runner for side in self.sides].index(pin)].runtime

    def _run_on_device(
        self,
        index: int,
        pin: RunnerPin | None,
        launches: Sequence[Launch],
        sustain: Sustain | None,
        keep_hot: bool,
        announce: bool,
        folder: Path,
    ) -> None:
        if self._lease is None:
            message = f"{folder} is missing. All the workers of a lab must share one artifact folder."
            raise LabError(Fault.LAB, "artifacts-missing", message)
        if self._lease.cancel.is_set():
            with contextlib.suppress(LabError):  # a worker before us may have left this batch running
                self._lease.driver.recover(self._lease.fence)
            raise CancelledError
        runtime = self._runtime_of(pin)
        runner = registry.files(self.artifacts.blobs, runtime, pin, self.device.get("machine"))
        if not runtime.uses_capture_layer:
            launches = [dataclasses.replace(launch, capture=None) for launch in launches]
        batch = Batch(
            self.attempt_id,
            index,
            self._lease.fence,
            runner,
            tuple(launches),
            self._policy,
            sustain,
            keep_hot,
            self._lease.admission,
            announce,
            on_gpu=any(side.backend not in CPU_BACKENDS for side in self.sides),
            on_cpu=any(side.backend != "nx" for side in self.sides),
        )
        with self.artifacts.scratch() as scratch:
            (fetched := scratch / "batch").mkdir()
            result, started = None, time.monotonic()
            try:
                result = self._lease.driver.run(batch, fetched, self._lease.cancel, self.progress)
            finally:
                evidence.set_aside(fetched, folder, finished=result is not None)
            self._lease = dataclasses.replace(self._lease, admission=None)
            received = tuple(
                runtime.receive(launch, one, fetched / launch.name)
                for launch, one in zip(launches, result.launches, strict=False)
            )
            # A linked runner is all of its files, of which the device names only the one that it starts.
            sha256 = pin.apk if pin and runner.support else result.apk_sha256
            result = dataclasses.replace(result, launches=received, apk_sha256=sha256)
            (fetched / _RECORD).write_text(
                json.dumps(_record(result) | {"duration_s": time.monotonic() - started})
            )
            checksums.write(fetched, fetched / checksums.LIST)
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                fetched.rename(folder)
            except OSError:
                if not folder.exists():  # else a worker presumed dead has stored the same batch
                    raise


def attempt_folder(artifacts: Artifacts, attempt: AttemptRecord) -> Path:
    return artifacts.jobs / attempt.job_id / attempt.id


def _record(result: BatchResult) -> dict[str, Any]:
    launches = [
        {
            "name": launch.name,
            "error": launch.error and error_document(launch.error),
            "needs_person": bool(launch.error and launch.error.needs_person),
            "conditions": launch.conditions,
            "redos": launch.redos,
            "output_hashes": dict(launch.output_hashes),
        }
        for launch in result.launches
    ]
    return {**dataclasses.asdict(dataclasses.replace(result, launches=())), "launches": launches}
