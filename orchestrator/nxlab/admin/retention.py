"""Removes the jobs that are too old or over the limit on size, and then the files that nothing needs."""

import contextlib
import logging
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nxlab.admin import verify
from nxlab.containers.images import Images
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.documents.lab import Collected
from nxlab.errors import LabError
from nxlab.limits import in_units
from nxlab.report import wording
from nxlab.runners import builds
from nxlab.settings import StorageSettings
from nxlab.store import checksums, jobs, notices, published, workloads
from nxlab.store.artifacts import Artifacts
from nxlab.store.blobs import last_used
from nxlab.store.database import UNAVAILABLE, Connection, Database, is_disk_full
from nxlab.tracking.regressions import decisions, series
from nxlab.tracking.suites import nights

# Where the limit cannot be met, what could go is kept while it adds no more than this to what must stay.
_SHARE_WORTH_KEEPING = 0.1
HELD_BACK = "gc:held-back"  # the notice's key
_log = logging.getLogger(__name__)
_DAY_S = 86400
_UPLOAD_GRACE_S = 3600  # between a file's upload and its job
_SUBMISSION_S = 3  # what a gc that gives no grace waits for submissions in flight
_DELETED_AT_ONCE = 200
_LOGGED_AT_ONCE = 100
# gc runs each hour, so jobs that are further past their time than this are not a normal hour's.
_OVERDUE_S = 6 * 3600
_FEWEST_HELD_BACK = 3
_Family = frozenset[str]  # jobs that are kept or removed together; most jobs are alone in theirs


@dataclass(frozen=True, eq=False)
class Holding:
    """A holding is kept or removed whole. It is a cached export, a job, or a family of jobs."""

    own_bytes: int
    blobs: Collection[str] = ()  # others may need these too


class _Ledger:
    def __init__(self, blob_bytes: Mapping[str, int]) -> None:
        self._blob_bytes = blob_bytes
        self._users: Counter[str] = Counter()
        self.bytes = 0

    def keep(self, one: Holding) -> None:
        self.bytes += self._alone(one)
        self._users.update(one.blobs)

    def remove(self, one: Holding) -> None:
        self._users.subtract(one.blobs)
        self.bytes -= self._alone(one)

    def _alone(self, one: Holding) -> int:
        return one.own_bytes + sum(
            self._blob_bytes.get(blob, 0) for blob in one.blobs if not self._users[blob]
        )


def choose_removals(
    staying: Sequence[Holding], in_turn: Sequence[Holding], blob_bytes: Mapping[str, int], limit: float
) -> tuple[set[Holding], int]:
    """Returns those to remove, and the bytes that are then left. None is removed that could be kept."""
    ledger = _Ledger(blob_bytes)
    for one in staying:
        ledger.keep(one)
    if ledger.bytes > limit:
        limit = ledger.bytes * (1 + _SHARE_WORTH_KEEPING)
    for one in in_turn:
        ledger.keep(one)
    taken = []
    for one in in_turn:
        if ledger.bytes > limit:
            ledger.remove(one)
            taken.append(one)
    # A large one may have made room for many that went before it.
    removed = set()
    for one in reversed(taken):
        ledger.keep(one)
        if ledger.bytes > limit:
            ledger.remove(one)
            removed.add(one)
    return removed, ledger.bytes


@dataclass(frozen=True)
class Retention:
    database: Database
    artifacts: Artifacts
    images: Images
    settings: StorageSettings

    def collect(
        self, keep_days: float | None = None, *, dry_run: bool, max_gb: float | None = None
    ) -> Collected:
        """Runs gc under the given limits, or else lab.toml's. It never holds back from a limit that a person gave."""
        with self.artifacts.exclusively():
            now = time.time()
            cutoff = now - (self.settings.keep_days if keep_days is None else keep_days) * _DAY_S
            with self.database.read() as connection:
                ends = jobs.finish_times(connection)
                spare = _spare_families(connection, ends)
                # A job that is being prepared does not yet name all its files.
                preparing = bool(jobs.unprepared(connection))
            held_back = self._why_hold_back(spare, len(ends), cutoff, now) if keep_days is None else None
            cutoff = 0 if held_back else cutoff
            recent = now - _UPLOAD_GRACE_S if max_gb is None else now
            unused_since = now - _UPLOAD_GRACE_S if preparing else max(cutoff, recent)

            old = {family for family, at in spare.items() if at < cutoff}
            exports = [path for path in self._exports() if _older(path, min(cutoff, unused_since))]
            if (limit_gb := self.settings.max_gb if max_gb is None else max_gb) is not None:
                # What is too recent to go waits for a later gc, and nothing older goes in its place.
                families, cached = self._over_limit(old, exports, spare, limit_gb * 1e9)
                old.update(family for family in families if spare[family] < recent)
                exports += [path for path in cached if _older(path, unused_since)]
            removed = _jobs_of(old) if dry_run else self._remove_jobs(old, now)
            if not dry_run:
                self._await_submissions(unused_since)
            files, size = self._sweep(removed, exports, now, cutoff, unused_since, dry_run=dry_run)
        if not dry_run:
            self._report(sorted(removed), files, size, held_back, judged=keep_days is None or bool(removed))
        return {
            "schema_version": SCHEMA_VERSION,
            "dry_run": dry_run,
            "jobs": len(removed),
            "files": files,
            "bytes": size,
            "held_back": held_back,
        }

    def _why_hold_back(
        self, spare: Mapping[_Family, float], total: int, cutoff: float, now: float
    ) -> str | None:
        overdue = sum(len(family) for family, at in spare.items() if at < cutoff - _OVERDUE_S)
        if overdue < _FEWEST_HELD_BACK or overdue <= total / 2:
            return None
        days = f"{self.settings.keep_days:g}"
        return (
            f"gc held back: {overdue} of the {total} finished jobs are suddenly older than {days} days. "
            f"The clock, which says {iso(now)[:10]}, may be wrong, or the lab was restored or long stopped. "
            f"If they should go, run `nxlab gc --keep-days {days}`."
        )

    def _exports(self) -> list[Path]:
        return [path for path in self.artifacts.exports.iterdir() if path.is_dir()]

    def _over_limit(
        self, old: set[_Family], expired: list[Path], spare: Mapping[_Family, float], limit: float
    ) -> tuple[list[_Family], list[Path]]:
        """Returns what else must go for the rest to fit: first cached exports, then the oldest jobs."""
        with self.database.read(slow=True) as connection:
            used = verify.references(connection)

        def holding(family: Collection[str]) -> Holding:
            blobs = {sha256 for job in family for sha256 in used.by_job.get(job, ())}
            return Holding(sum(_size(self.artifacts.jobs / job) for job in family), blobs)

        cached = sorted(set(self._exports()).difference(expired), key=_modified)
        exports = {Holding(_size(path)): path for path in cached}
        families = {holding(one): one for one in sorted(spare.keys() - old, key=spare.__getitem__)}
        staying = [Holding(0, used.of_lab), holding(set(used.by_job).difference(*spare))]
        blob_bytes = {path.name: _size(path) for path in self.artifacts.blobs}
        removed, left = choose_removals(staying, [*exports, *families], blob_bytes, limit)
        if left > limit:
            _log.warning(
                "gc leaves the lab %s over its limit: nearly all is needed", in_units(int(left - limit))
            )
        return (
            [family for one, family in families.items() if one in removed],
            [path for one, path in exports.items() if one in removed],
        )

    def _remove_jobs(self, old: set[_Family], now: float) -> set[str]:
        deleted: set[str] = set()
        try:
            self._delete_rows(old, now, deleted)
        except UNAVAILABLE as error:
            if not is_disk_full(error):
                raise
            # Even deleting rows takes space, so here their files must go first.
            for job_id in _jobs_of(old):
                shutil.rmtree(self.artifacts.jobs / job_id, ignore_errors=True)
            self._delete_rows(old, now, deleted)
        return deleted

    def _delete_rows(self, old: set[_Family], now: float, deleted: set[str]) -> None:
        """Deletes each family in one transaction, unless one of its jobs was needed or reopened meanwhile."""
        families = sorted(old, key=min)
        for start in range(0, len(families), _DELETED_AT_ONCE):
            some = families[start : start + _DELETED_AT_ONCE]
            with self.database.write() as connection:
                free = jobs.finished_before(connection, _jobs_of(some), now) - _needed_jobs(connection)
                jobs.delete(connection, whole := _jobs_of(family for family in some if family <= free))
            deleted |= whole

    def _await_submissions(self, unused_since: float) -> None:
        """Waits until a client that has just uploaded files has had time to submit its job."""
        if time.time() - unused_since < _UPLOAD_GRACE_S / 2:
            latest = max(map(last_used, self.artifacts.blobs), default=0)
            time.sleep(max(min(latest, unused_since) + _SUBMISSION_S - time.time(), 0))

    def _sweep(
        self,
        without: set[str],
        exports: list[Path],
        now: float,
        cutoff: float,
        unused_since: float,
        *,
        dry_run: bool,
    ) -> tuple[int, int]:
        """Removes the files that nothing needs, and returns their number and size."""
        artifacts = self.artifacts
        with self.database.read(slow=True) as connection:
            used = verify.references(connection)
            hashes = used.all_hashes(without) | workloads.mlia_reports_since(connection, cutoff)
            hashes |= set(workloads.files_in_use(connection, hashes, unused_since))
        remaining = used.by_job.keys() - without
        blobs = [
            path for path in artifacts.blobs if path.name not in hashes and last_used(path) < unused_since
        ]
        expired = [path for path in exports if _older(path, unused_since)]
        others = [
            *expired,
            *(path.with_name(f"{path.name}.{checksums.LIST}") for path in expired),
            *(path for path in artifacts.blobs.aside.glob("*") if path.name not in hashes),
            *(path for path in artifacts.jobs.iterdir() if path.name not in remaining and _older(path, now)),
            *(path for path in artifacts.scratch_root.iterdir() if _older(path, now - 2 * _DAY_S)),
        ]
        sizes = [size for path in (*blobs, *others) for size in _sizes(path)]
        if not dry_run:
            with self.database.write() as connection:
                workloads.delete_unused(connection, hashes, unused_since)
                workloads.delete_mlia_checks_before(connection, cutoff)
                notices.delete_closed_before(connection, cutoff)
            for path in blobs:
                artifacts.blobs.remove(path, unused_since)
            for path in others:
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)
            try:
                builds.expire_cache(artifacts, self.images, cutoff)
            except LabError as error:
                _log.warning("The compiler cache is left for the next gc: %s", error.message)
        return len(sizes), sum(sizes)

    def _report(
        self, removed: list[str], files: int, size: int, held_back: str | None, *, judged: bool
    ) -> None:
        if removed or files:
            counts = wording.count(len(removed), "job"), wording.count(files, "file")
            _log.info("gc removed %s and %s, %s in all", *counts, in_units(size))
        for start in range(0, len(removed), _LOGGED_AT_ONCE):
            _log.info("gc removed the jobs %s", " ".join(removed[start : start + _LOGGED_AT_ONCE]))
        with self.database.write() as connection:
            if held_back:
                _log.warning("%s", held_back)
                notices.post(connection, HELD_BACK, "gc-held-back", held_back)
            elif judged:
                notices.close(connection, HELD_BACK)


def _spare_families(connection: Connection, ends: Mapping[str, float]) -> dict[_Family, float]:
    """Returns the families that have ended and that nothing needs, each with the time of its last job's end."""
    free, several = ends.keys() - _needed_jobs(connection), jobs.of_each_sweep(connection)
    families = [*several, *({job} for job in free.difference(*several))]
    return {frozenset(family): max(ends[job] for job in family) for family in families if family <= free}


def _jobs_of(families: Iterable[_Family]) -> set[str]:
    return {job for family in families for job in family}


def _needed_jobs(connection: Connection) -> set[str]:
    return {
        *(one.job_id for one in published.everything(connection)),
        *series.needed_jobs(connection),
        *decisions.needed_jobs(connection),
        *nights.needed_jobs(connection),
    }


def _sizes(path: Path) -> Iterable[int]:
    """Yields the size of a file, or of each file in a folder. Any of them may vanish meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        yield from (
            one.stat().st_size for one in (path.rglob("*") if path.is_dir() else [path]) if one.is_file()
        )


def _size(path: Path) -> int:
    return sum(_sizes(path))


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return float("inf")


def _older(path: Path, moment: float) -> bool:
    return _modified(path) < moment
