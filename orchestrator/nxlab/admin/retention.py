"""gc: removes old jobs, and then the files that nothing needs."""

import logging
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from nxlab.containers.images import Images
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Collected
from nxlab.errors import LabError
from nxlab.regressions import decisions, series
from nxlab.runners import builds
from nxlab.store import jobs, notices, published, runners, workloads
from nxlab.store.artifacts import Artifacts, files_under
from nxlab.store.database import UNAVAILABLE, Connection, Database, is_disk_full
from nxlab.suites import definitions, nights

_log = logging.getLogger(__name__)
_DAY_S = 86400
_UPLOAD_GRACE_S = 3600  # between a file's upload and its job
_DELETED_AT_ONCE = 200
_SHA256 = re.compile(r'"([0-9a-f]{64})"')


@dataclass(frozen=True)
class Retention:
    database: Database
    artifacts: Artifacts
    images: Images

    def collect(self, keep_days: float, *, dry_run: bool) -> Collected:
        with self.artifacts.exclusively():
            return self._collect(keep_days, dry_run=dry_run)

    def _collect(self, keep_days: float, *, dry_run: bool) -> Collected:
        now = time.time()
        cutoff = now - keep_days * _DAY_S
        with self.database.read() as connection:
            # A job that is being prepared does not yet name all its files.
            preparing = bool(jobs.unprepared(connection))
            old = jobs.finished_before(connection, cutoff) - _needed_jobs(connection)
        unused_since = now - _UPLOAD_GRACE_S if preparing else max(cutoff, now - _UPLOAD_GRACE_S)
        if not dry_run:
            try:
                old = self._delete_jobs(sorted(old), cutoff)
            except UNAVAILABLE as error:
                if not is_disk_full(error):
                    raise
                # Even deleting rows takes space, so here their files must go first.
                for job_id in old:
                    shutil.rmtree(self.artifacts.jobs / job_id, ignore_errors=True)
                old = self._delete_jobs(sorted(old), cutoff)
        with self.database.read(slow=True) as connection:
            hashes, remaining = _referenced(connection, old, cutoff, unused_since)
        artifacts = self.artifacts
        garbage = [path for path in artifacts.blobs if path.name not in hashes and _older(path, unused_since)]
        garbage += [
            path for path in artifacts.jobs.iterdir() if path.name not in remaining and _older(path, now)
        ]
        garbage += [
            path for path in artifacts.exports.iterdir() if path.is_dir() and _older(path, min(cutoff, now))
        ]
        garbage += [path for path in artifacts.scratch_root.iterdir() if _older(path, now - 2 * _DAY_S)]
        files = [
            file for path in garbage for file in (files_under(path).values() if path.is_dir() else [path])
        ]
        size = sum(file.stat().st_size for file in files)
        if not dry_run:
            with self.database.write() as connection:
                workloads.delete_unused(connection, hashes, unused_since)
                workloads.delete_mlia_checks_before(connection, cutoff)
                notices.delete_closed_before(connection, cutoff)
            for path in garbage:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                elif _older(path, now):  # else a submission has just asked for it
                    path.unlink(missing_ok=True)
            try:
                builds.expire_cache(artifacts, self.images, cutoff)
            except LabError as error:
                _log.warning("The compiler cache is left for the next gc: %s", error.message)
        return {
            "schema_version": SCHEMA_VERSION,
            "dry_run": dry_run,
            "jobs": len(old),
            "files": len(files),
            "bytes": size,
        }

    def _delete_jobs(self, candidates: list[str], cutoff: float) -> set[str]:
        deleted: set[str] = set()
        for start in range(0, len(candidates), _DELETED_AT_ONCE):
            with self.database.write() as connection:
                chunk = set(candidates[start : start + _DELETED_AT_ONCE]) - _needed_jobs(connection)
                deleted |= jobs.delete_finished(connection, chunk, cutoff)
        return deleted


def _needed_jobs(connection: Connection) -> set[str]:
    return {
        *(one.job_id for one in published.everything(connection)),
        *series.needed_jobs(connection),
        *decisions.needed_jobs(connection),
        *nights.needed_jobs(connection),
    }


def _referenced(
    connection: Connection, without: set[str], cutoff: float, unused_since: float
) -> tuple[set[str], set[str]]:
    """The hashes that are still wanted, and the ids of the jobs that remain."""
    hashes: set[str] = set()
    remaining = set()
    for job_id, sides in jobs.all_sides_as_text(connection):
        if job_id not in without:
            remaining.add(job_id)
            # Any hash anywhere counts, so that a field added later is safe from gc by default.
            hashes.update(_SHA256.findall(sides))
    for runner in runners.everything(connection):
        hashes.update(filter(None, (runner.sha256, runner.layer_sha256)))
    hashes |= workloads.mlia_reports_since(connection, cutoff)
    hashes.update(definitions.needed_files(connection))
    return hashes | set(workloads.files_in_use(connection, hashes, unused_since)), remaining


def _older(path: Path, moment: float) -> bool:
    try:
        return path.stat().st_mtime < moment
    except FileNotFoundError:
        return False
