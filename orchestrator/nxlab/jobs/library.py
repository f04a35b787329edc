"""Checked workloads, stored by the hash of their content."""

import hashlib
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.errors import Fault, InputError, LabError
from nxlab.jobs import policy
from nxlab.runtimes.executorch import runtime as executorch
from nxlab.runtimes.interface import NamedFile, Runtime
from nxlab.runtimes.scenario.runtime import SCENARIO_RUNNER
from nxlab.spec.options import Subject, UploadedFile
from nxlab.store import workloads
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab.store.enums import AttemptState
from nxlab.store.records import Side, WorkloadRecord
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.program import Program
from nxlab.workloads.scenario import PROGRAM
from nxlab_agent.contract import CaptureRequest, File, Launch, Payload

_EXPECTED = "expected/"


def runtime_of(backend: str) -> Runtime:
    return SCENARIO_RUNNER if backend == "nx" else executorch.runtime_of(backend)


@dataclass(frozen=True)
class StoredWorkload:
    hash: str
    files: Mapping[str, File]
    info: WorkloadInfo

    @property
    def runtime(self) -> Runtime:
        return runtime_of(self.info.backend)

    @property
    def payload(self) -> Payload:
        files = {name: self.files[name] for name in self.info.shipped}
        return Payload(files, tuple(self.info.saved or self.info.outputs))

    @property
    def expected(self) -> dict[str, Path]:
        return {dst: file.path for dst in self.info.outputs if (file := self.files.get(_EXPECTED + dst))}

    @property
    def vgfs(self) -> list[Path]:
        return [self.files[name].path for name in self.info.vgfs]

    def launch(
        self,
        name: str,
        iterations: int,
        timeout_s: float,
        capture: CaptureRequest | None = None,
        *,
        keep_outputs: bool = False,
    ) -> Launch:
        payload = self.payload
        return Launch(
            name,
            payload,
            self.runtime.command(payload, iterations, capture),
            timeout_s,
            capture,
            keep_outputs,
        )


@dataclass(frozen=True)
class Library:
    database: Database
    artifacts: Artifacts

    def add(self, manifest: Mapping[str, str], entry: str, subject: Subject) -> StoredWorkload:
        """Checks the files, applies the subject's shapes, inputs and replacements, and keeps the result."""
        blobs = self.artifacts.blobs

        def named(files: Mapping[str, UploadedFile]) -> dict[str, NamedFile]:
            return {
                key: NamedFile(file["name"], blobs.file(file["sha256"], file["name"]).path)
                for key, file in files.items()
            }

        with self.artifacts.scratch() as scratch:
            given = {name: file.path for name, file in blobs.files(manifest).items()}
            is_pte = posixpath.basename(entry) == PROGRAM and entry in given
            workload = runtime_of(Program.load(given[entry], entry).backend if is_pte else "nx").prepare(
                given,
                entry,
                scratch,
                shapes=subject.get("shapes", ()),
                inputs=named(subject.get("inputs", {})),
                replace=named(subject.get("replace", {})),
                threads=subject.get("threads"),
            )
            files = {name: blobs.put(path) for name, path in workload.files.items()}
        digest = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
        with self.database.write() as connection:
            workloads.put(connection, digest, files, workload.info)
        return StoredWorkload(digest, blobs.files(files), workload.info)

    def record(self, digest: str) -> WorkloadRecord:
        with self.database.read() as connection:
            if record := workloads.find(connection, digest):
                return record
        raise InputError("gc has just removed this workload. Submit it again.", "missing-upload")

    def get(self, digest: str, *, reread: bool = False) -> StoredWorkload:
        record, blobs = self.record(digest), self.artifacts.blobs
        files = {name: blobs.kept(sha256, name, reread=reread) for name, sha256 in record.files.items()}
        return StoredWorkload(digest, files, record.info)

    def true_cause(self, sides: Sequence[Side], error: LabError) -> LabError:
        """Reads the job's files again before its workload or a device is blamed for what damage could explain."""
        if error.kind in (Fault.HOST, Fault.LAB) or policy.attempt_state(error) == AttemptState.DEFERRED:
            return error
        try:
            for side in sides:
                if side.workload:
                    self.get(side.workload, reread=True)
                for name, sha256 in (*side.dataset_files.items(), *side.float_files.items()):
                    self.artifacts.blobs.kept(sha256, name, reread=True)
                pin = side.runner
                for sha256 in filter(None, (pin.apk, pin.layer, *pin.files.values()) if pin else ()):
                    self.artifacts.blobs.kept(sha256, "the runner", reread=True)
        except LabError as damage:
            return damage
        return error

    def of_sides(self, sides: Sequence[Side]) -> list[StoredWorkload]:
        """Returns the workloads of those sides that have one. A model has none until it is exported."""
        return [self.get(side.workload) for side in sides if side.workload is not None]
