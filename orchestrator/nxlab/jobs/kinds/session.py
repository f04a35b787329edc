"""The batches of one attempt.

A finished batch is kept on disk, so going through a procedure again replays it. That is how an attempt resumes
after a crash, and how it is judged once its device has been released.
"""

import contextlib
import dataclasses
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document, error_from
from nxlab.documents.jobs import Conditions, Plan, RunDevice
from nxlab.documents.requests import Options
from nxlab.errors import CancelledError, Fault, LabError
from nxlab.jobs import library
from nxlab.jobs.sides import RunnerPin, sides_of
from nxlab.store.tables import Row
from nxlab_agent.contract import OUTPUTS, Batch, BatchResult, Driver, Fence, Launch, Runner

_RECORD = "batch.json"


@dataclass(frozen=True)
class Launched:
    """A launch that ran without error."""

    launch: Launch
    folder: Path
    outputs: Path  # a device sends equal outputs once a batch, so they may be in another launch's folder
    output_hashes: dict[str, str]
    redos: int
    conditions: Conditions
    apk_sha256: str | None
    layer_sha256: str | None
    firmware: str | None


@dataclass(frozen=True)
class Lease:
    driver: Driver
    fence: Fence
    cancel: threading.Event


class Session:
    def __init__(self, lab: Lab, job: Row, attempt: Row, lease: Lease | None = None) -> None:
        self.lab = lab
        self.attempt_id: str = attempt.id
        self.device: RunDevice = attempt.device
        self.plan: Plan = job.plan
        self.options: Options = job.options
        self.sides = sides_of(job)
        self.workloads = [library.get(lab, side.workload) for side in self.sides]
        self.folder = attempt_folder(lab, attempt)
        self.progress: Callable[[str], None] = lab.journal.progress(job.id, self.device["id"])
        self.replaying = lease is None
        self._lease = lease
        self._batches = 0

    def run(self, runner: RunnerPin | None, launches: Sequence[Launch]) -> list[Launched]:
        """Raises the error of the first launch that has one."""
        index, self._batches = self._batches, self._batches + 1
        folder = self.folder / f"batch-{index}"
        if not folder.exists():
            self._run_on_device(index, runner, launches, folder)
        record = json.loads((folder / _RECORD).read_text())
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
        return [
            Launched(
                launch,
                folder / launch.name,
                sent.get(json.dumps(result["output_hashes"], sort_keys=True), folder / launch.name / OUTPUTS),
                result["output_hashes"],
                result["redos"],
                record["conditions"] | result["conditions"],
                record["apk_sha256"],
                record["layer_sha256"],
                record["firmware"],
            )
            for launch, result in zip(launches, record["launches"], strict=True)
        ]

    def _run_on_device(
        self, index: int, pin: RunnerPin | None, launches: Sequence[Launch], folder: Path
    ) -> None:
        if self._lease is None:
            message = f"{folder} is missing. All the workers of a lab must share one artifact folder."
            raise LabError(Fault.LAB, "artifacts-missing", message)
        if self._lease.cancel.is_set():
            with contextlib.suppress(LabError):  # a worker before us may have left this batch running
                self._lease.driver.recover(self._lease.fence)
            raise CancelledError
        blobs, runner = self.lab.blobs, Runner()
        if pin is not None:
            runner = Runner(
                blobs.file(pin.apk, pin.name), blobs.file(pin.layer, pin.name) if pin.layer else None
            )
        policy = self.lab.settings.phones.policy()
        batch = Batch(self.attempt_id, index, self._lease.fence, runner, tuple(launches), policy)
        with self.lab.artifacts.scratch() as scratch:
            (fetched := scratch / "batch").mkdir()
            result = self._lease.driver.run(batch, fetched, self._lease.cancel, self.progress)
            (fetched / _RECORD).write_text(json.dumps(_record(result)))
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                fetched.rename(folder)
            except OSError:
                if not folder.exists():  # else a worker that was taken for dead has stored the same batch
                    raise


def attempt_folder(lab: Lab, attempt: Row) -> Path:
    return lab.artifacts.jobs / str(attempt.job_id) / str(attempt.id)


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
