"""Works out which stored files the lab needs, and checks that they and the database are sound."""

import re
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import DamagedFile, Verified
from nxlab.report import wording
from nxlab.spec.options import Subject
from nxlab.store import attempts, checksums, copying, jobs, runners, workloads
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Connection, Database
from nxlab.tracking.suites import definitions
from nxlab_agent.contract import Progress

_SHA256 = re.compile(r'"([0-9a-f]{64})"')
_JOBS_NAMED = 10
_PROGRESS_GAP_S = 5


@dataclass(frozen=True)
class References:
    """These hashes name the blobs and workloads that are in use. A few may name neither."""

    by_job: dict[str, set[str]]
    of_lab: set[str]  # runners' and suites'

    def all_hashes(self, without: Collection[str] = ()) -> set[str]:
        return self.of_lab.union(*(hashes for job, hashes in self.by_job.items() if job not in without))


def references(connection: Connection) -> References:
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
    """Returns the name of each file that was uploaded with a subject, by its hash."""
    folders = (subject.get("upload"), subject.get("calibration"), subject.get("dataset"))
    single = (*subject.get("inputs", {}).values(), *subject.get("replace", {}).values())
    named = {sha256: name for one in folders if one for name, sha256 in one["files"].items()}
    named |= {sha256: name for file in single for name, sha256 in file.get("files", {}).items()}
    return named | {file["sha256"]: file["name"] for file in single}


@dataclass(frozen=True)
class Verifier:
    database: Database
    artifacts: Artifacts

    def verify(self, progress: Progress) -> Verified:
        blobs, checked, told_at = self.artifacts.blobs, 0, time.monotonic()
        with self.database.read(slow=True) as connection:
            sound = copying.is_sound(connection)
        for path in list(blobs):
            checked += blobs.is_sound(path.name, reread=True)
            if time.monotonic() - told_at > _PROGRESS_GAP_S:
                progress(f"checked {wording.count(checked, 'file')}")
                told_at = time.monotonic()
        damaged = self._lost_blobs(readable=sound is not False)
        damaged += self._lost_results() if sound is not False else []
        checked += len(damaged)
        for listing in sorted(self.artifacts.jobs.glob(f"*/*/*/{checksums.LIST}")):
            count, bad = checksums.check(listing.parent, listing)
            checked += count
            damaged += [
                {
                    "path": path.relative_to(self.artifacts.root).as_posix(),
                    "problem": "damaged" if path.exists() else "missing",
                    "sha256": None,
                    "name": None,
                    "jobs": [listing.parents[2].name],
                }
                for path in bad
                if listing.exists()  # else gc has just removed the job
            ]
        return {
            "schema_version": SCHEMA_VERSION,
            "checked": checked,
            "damaged": damaged,
            "database": "unchecked" if sound is None else "ok" if sound else "damaged",
        }

    def _lost_results(self) -> list[DamagedFile]:
        """An attempt's folder holds its own checksums, so only the database can tell that it has gone."""
        kept = {(path.parent.name, path.name) for path in self.artifacts.jobs.glob("*/*")}
        with self.database.read(slow=True) as connection:
            absent = [one for one in attempts.passed(connection) if one not in kept]
        absent = [one for one in absent if not self.artifacts.jobs.joinpath(*one).exists()]  # else it is new
        return [
            {
                "path": f"jobs/{job}/{attempt}",
                "problem": "missing",
                "sha256": None,
                "name": None,
                "jobs": [job],
            }
            for job, attempt in absent
        ]

    def _lost_blobs(self, *, readable: bool) -> list[DamagedFile]:
        blobs, jobs, names = self.artifacts.blobs, defaultdict[str, list[str]](list), dict[str, str]()
        if readable:
            with self.database.read(slow=True) as connection:
                used = references(connection)
                names = named_blobs(connection, used)
            for job_id, hashes in used.by_job.items():
                for sha256 in hashes:
                    jobs[sha256].append(job_id)
        aside = set(blobs.set_aside())
        return [
            {
                "path": blobs.path(sha256).relative_to(self.artifacts.root).as_posix(),
                "problem": "damaged" if sha256 in aside else "missing",
                "sha256": sha256,
                "name": names.get(sha256),
                "jobs": jobs[sha256][-_JOBS_NAMED:],
            }
            for sha256 in sorted(aside | {one for one in names if not blobs.path(one).exists()})
        ]
