"""`nxlab verify`: reads every stored file, and the database."""

import time
from collections import defaultdict
from dataclasses import dataclass

from nxlab.admin import references
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import Check, DamagedFile, Verified
from nxlab.report import wording
from nxlab.store import attempts, checksums, copying
from nxlab.store.artifacts import Artifacts
from nxlab.store.blobs import last_used
from nxlab.store.database import Database
from nxlab_agent.contract import Progress

_JOBS_NAMED = 10
_PROGRESS_GAP_S = 5
_QUICK_S = 3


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
                used = references.load(connection)
                names = references.named_blobs(connection, used)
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


def quick_check(artifacts: Artifacts) -> Check:
    """For `nxlab doctor`: the files that were used last, for a few seconds."""
    blobs, deadline, checked = artifacts.blobs, time.monotonic() + _QUICK_S, 0
    stored = sorted(blobs, key=last_used, reverse=True)
    for path in stored:
        if time.monotonic() > deadline:
            break
        blobs.is_sound(path.name)
        checked += 1
    detail = f"{checked} of {len(stored)} checked"
    if damaged := blobs.set_aside():
        cure = "`nxlab verify` names them. Sending a file again mends it."
        return {
            "name": "stored files",
            "ok": False,
            "detail": f"{len(damaged)} damaged; {detail}",
            "cure": cure,
        }
    return {"name": "stored files", "ok": True, "detail": detail, "cure": None}
