"""Removes old jobs, and then the files that nothing needs."""

import logging
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Collected
from nxlab.errors import LabError
from nxlab.jobs.faults import as_lab_error
from nxlab.runners import builds
from nxlab.store.artifacts import files_under
from nxlab.store.database import UNAVAILABLE
from nxlab.store.tables import confirmations, jobs, notices, published, runners, workloads

_log = logging.getLogger(__name__)
_DAY_S = 86400
_UPLOAD_GRACE_S = 3600  # between a file's upload and its job
_DELETED_AT_ONCE = 200
_SHA256 = re.compile(r"[0-9a-f]{64}")


def collect(lab: Lab, keep_days: float, *, dry_run: bool) -> Collected:
    with lab.artifacts.exclusively():
        return _collect(lab, keep_days, dry_run=dry_run)


def _collect(lab: Lab, keep_days: float, *, dry_run: bool) -> Collected:
    now = time.time()
    cutoff = now - keep_days * _DAY_S
    # A job that is being prepared does not yet name all its files.
    preparing = lab.has_unfinished_jobs(jobs.c.plan.is_(None))
    unused_since = now - _UPLOAD_GRACE_S if preparing else max(cutoff, now - _UPLOAD_GRACE_S)
    with lab.database.read() as connection:
        old = set(connection.scalars(sa.select(jobs.c.id).where(jobs.c.finished_at < cutoff))) - _needed(
            lab, connection
        )
    if not dry_run:
        try:
            old = _delete_jobs(lab, sorted(old), cutoff)
        except UNAVAILABLE as error:
            if as_lab_error(error).code != "lab-disk-full":
                raise
            # Even deleting rows takes space, so here their files must go first.
            for job_id in old:
                shutil.rmtree(lab.artifacts.jobs / job_id, ignore_errors=True)
            old = _delete_jobs(lab, sorted(old), cutoff)
    with lab.database.read(slow=True) as connection:
        hashes, remaining = _referenced(lab, connection, old, cutoff, unused_since)
    garbage = [path for path in lab.blobs if path.name not in hashes and _older(path, unused_since)]
    garbage += [
        path for path in lab.artifacts.jobs.iterdir() if path.name not in remaining and _older(path, now)
    ]
    garbage += [
        path for path in lab.artifacts.exports.iterdir() if path.is_dir() and _older(path, min(cutoff, now))
    ]
    garbage += [path for path in lab.artifacts.scratch_root.iterdir() if _older(path, now - 2 * _DAY_S)]
    files = [file for path in garbage for file in (files_under(path).values() if path.is_dir() else [path])]
    size = sum(file.stat().st_size for file in files)
    if not dry_run:
        with lab.database.write() as connection:
            unused = connection.scalars(sa.select(workloads.c.hash).where(workloads.c.used_at < unused_since))
            for digest in set(unused) - hashes:
                connection.execute(workloads.delete().where(workloads.c.hash == digest))
            connection.execute(confirmations.delete().where(confirmations.c.created_at < cutoff))
            over = notices.c.key.is_(None) & notices.c.due_at.is_(None)
            connection.execute(notices.delete().where(over, notices.c.created_at < cutoff))
        for path in garbage:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif _older(path, now):  # else a submission has just asked for it
                path.unlink(missing_ok=True)
        try:
            builds.expire_cache(lab, cutoff)
        except LabError as error:
            _log.warning("The compiler cache is left for the next gc: %s", error.message)
    return {
        "schema_version": SCHEMA_VERSION,
        "dry_run": dry_run,
        "jobs": len(old),
        "files": len(files),
        "bytes": size,
    }


def _needed(lab: Lab, connection: sa.Connection) -> set[str]:
    needed = set(connection.scalars(sa.select(published.c.job_id)))
    return needed.union(*(more(connection) for more in lab.needed_jobs))


def _delete_jobs(lab: Lab, candidates: list[str], cutoff: float) -> set[str]:
    deleted: set[str] = set()
    for start in range(0, len(candidates), _DELETED_AT_ONCE):
        with lab.database.write() as connection:
            chunk = set(candidates[start : start + _DELETED_AT_ONCE]) - _needed(lab, connection)
            statement = jobs.delete().where(jobs.c.id.in_(chunk), jobs.c.finished_at < cutoff)
            deleted.update(connection.scalars(statement.returning(jobs.c.id)))
    return deleted


def _referenced(
    lab: Lab, connection: sa.Connection, without: set[str], cutoff: float, unused_since: float
) -> tuple[set[str], set[str]]:
    """The hashes that are still wanted, and the ids of the jobs that remain."""
    hashes: set[str] = set()
    remaining = set()
    for job in connection.execute(sa.select(jobs.c.id, jobs.c.sides)):
        if job.id not in without:
            remaining.add(job.id)
            hashes.update(_hashes_in(job.sides))
    for row in connection.execute(sa.select(runners.c.sha256, runners.c.layer_sha256)):
        hashes.update(_hashes_in(list(row)))
    hashes.update(
        connection.scalars(sa.select(confirmations.c.report).where(confirmations.c.created_at >= cutoff))
    )
    for more in lab.needed_files:
        hashes.update(more(connection))
    for workload in connection.execute(sa.select(workloads.c.hash, workloads.c.files, workloads.c.used_at)):
        if workload.hash in hashes or workload.used_at >= unused_since:
            hashes.update(workload.files.values())
    return hashes, remaining


def _hashes_in(value: Any) -> Iterator[str]:
    """Any hash anywhere counts, so that a field added later is safe from gc by default."""
    if isinstance(value, str) and _SHA256.fullmatch(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _hashes_in(item)


def _older(path: Path, moment: float) -> bool:
    try:
        return path.stat().st_mtime < moment
    except FileNotFoundError:
        return False
