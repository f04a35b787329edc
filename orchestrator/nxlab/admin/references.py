"""Which stored files each job, and the lab itself, needs."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from nxlab.spec.options import Subject
from nxlab.store import jobs, runners, workloads
from nxlab.store.database import Connection
from nxlab.tracking.suites import definitions

_SHA256 = re.compile(r'"([0-9a-f]{64})"')


@dataclass(frozen=True)
class References:
    """Hashes of blobs and of workloads, and some that are neither."""

    by_job: dict[str, set[str]]
    of_lab: set[str]  # runners' and suites'

    def all_hashes(self, without: Collection[str] = ()) -> set[str]:
        return self.of_lab.union(*(hashes for job, hashes in self.by_job.items() if job not in without))


def load(connection: Connection) -> References:
    files, by_job = workloads.files_by_hash(connection), {}
    for job_id, sides in jobs.all_sides_as_text(connection):
        # Any hash anywhere counts, so that a field added later is safe from gc by default.
        named = set(_SHA256.findall(sides))
        by_job[job_id] = named.union(*(files[one] for one in named if one in files))
    of_lab = {sha256 for one in definitions.needed_subjects(connection) for sha256 in uploads(one)}
    for runner in runners.everything(connection):
        of_lab.update(filter(None, (runner.sha256, runner.layer_sha256)))
    return References(by_job, of_lab)


def named_blobs(connection: Connection, used: References) -> dict[str, str]:
    """Returns the blobs that must be there, each with the name that it was sent or made under."""
    names = workloads.file_names(connection, used.all_hashes())
    for job in filter(None, (jobs.find(connection, one) for one in used.by_job)):
        for side in job.sides:
            for files in (side.export_files, side.float_files, side.dataset_files):
                names |= {sha256: name for name, sha256 in files.items() if sha256 not in names}
            if side.source:  # else it was refused, perhaps for a file that never came
                names |= uploads(side.subject)
    for subject in definitions.needed_subjects(connection):
        names |= uploads(subject)
    for runner in runners.everything(connection):
        names[runner.sha256] = runner.file
        if runner.layer_sha256:
            names[runner.layer_sha256] = f"the layer of {runner.name}"
    return names


def uploads(subject: Subject) -> dict[str, str]:
    """The name of each file that was sent with it, by hash."""
    folders = (subject.get("upload"), subject.get("calibration"), subject.get("dataset"))
    single = (*subject.get("inputs", {}).values(), *subject.get("replace", {}).values())
    named = {sha256: name for one in folders if one for name, sha256 in one["files"].items()}
    return named | {file["sha256"]: file["name"] for file in single}
