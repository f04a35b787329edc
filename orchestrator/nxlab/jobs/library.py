"""Checked workloads, stored by the hash of their content."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.requests import Subject, UploadedFile
from nxlab.errors import InputError
from nxlab.store.database import upsert
from nxlab.store.tables import workloads
from nxlab.workloads.prepare import NamedFile, WorkloadInfo, prepare
from nxlab_agent.archives import is_confined
from nxlab_agent.contract import File, Payload

_EXPECTED = "expected/"
_BY_HASH = sa.select(workloads).where(workloads.c.hash == sa.bindparam("hash"))


@dataclass(frozen=True)
class StoredWorkload:
    hash: str
    files: Mapping[str, File]
    info: WorkloadInfo
    proven: bool

    @property
    def payload(self) -> Payload:
        return Payload({name: self.files[name] for name in self.info.shipped}, tuple(self.info.outputs))

    @property
    def expected(self) -> dict[str, Path]:
        return {dst: file.path for dst in self.info.outputs if (file := self.files.get(_EXPECTED + dst))}

    @property
    def vgfs(self) -> list[Path]:
        return [self.files[name].path for name in self.info.vgfs]


def uploaded(lab: Lab, manifest: Mapping[str, str]) -> dict[str, File]:
    for name in manifest:
        if not is_confined(name):
            raise InputError(f"{name!r} leaves the workload's folder. Use a path inside it.")
    return {name: lab.blobs.file(sha256, name) for name, sha256 in manifest.items()}


def add(lab: Lab, manifest: Mapping[str, str], entry: str, subject: Subject) -> StoredWorkload:
    """Checks the files, applies the subject's shapes, inputs and replacements, and keeps the result."""

    def named(files: Mapping[str, UploadedFile]) -> dict[str, NamedFile]:
        return {
            key: NamedFile(file["name"], lab.blobs.file(file["sha256"], file["name"]).path)
            for key, file in files.items()
        }

    with lab.artifacts.scratch() as scratch:
        workload = prepare(
            {name: file.path for name, file in uploaded(lab, manifest).items()},
            entry,
            scratch,
            shapes=subject.get("shapes", ()),
            inputs=named(subject.get("inputs", {})),
            replace=named(subject.get("replace", {})),
        )
        files = {name: lab.blobs.put(path) for name, path in workload.files.items()}
    digest = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
    values = {
        "hash": digest,
        "files": files,
        "info": workload.info.model_dump(mode="json"),
        "used_at": time.time(),
    }
    with lab.database.write() as connection:
        upsert(connection, workloads, values)
    return StoredWorkload(digest, uploaded(lab, files), workload.info, proven=False)


def get(lab: Lab, digest: str | None) -> StoredWorkload:
    with lab.database.read() as connection:
        row = connection.execute(_BY_HASH, {"hash": digest}).one()
    return StoredWorkload(
        row.hash, uploaded(lab, row.files), WorkloadInfo.model_validate(row.info), row.proven
    )
