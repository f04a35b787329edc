"""Checked workloads, and what MLIA said of their captures."""

import time
from collections.abc import Collection, Iterator, Mapping

import sqlalchemy as sa

from nxlab.store.columns import load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.records import MliaCheckRecord, WorkloadRecord
from nxlab.store.tables import jobs, mlia_checks, suites, workloads
from nxlab.workloads.info import WorkloadInfo

_BY_HASH = sa.select(workloads).where(workloads.c.hash == sa.bindparam("hash"))
_UNPROVEN = workloads.c.hash.in_(sa.bindparam("hashes", expanding=True)), ~workloads.c.proven
_PROVE = workloads.update().where(*_UNPROVEN).values(proven=True)
_CHECK = sa.select(mlia_checks).where(mlia_checks.c.key == sa.bindparam("key"))


def put(connection: Connection, digest: str, files: Mapping[str, str], info: WorkloadInfo) -> None:
    upsert(connection, workloads, {"hash": digest, "files": files, "info": info, "used_at": time.time()})


def get(connection: Connection, digest: str) -> WorkloadRecord:
    return load_one(connection, WorkloadRecord, _BY_HASH, {"hash": digest})


def find(connection: Connection, digest: str) -> WorkloadRecord | None:
    return load_first(connection, WorkloadRecord, _BY_HASH, {"hash": digest})


def prove(connection: Connection, hashes: list[str]) -> None:
    connection.execute(_PROVE, {"hashes": hashes})


def all_proven(connection: Connection, hashes: list[str]) -> bool:
    return connection.scalar(sa.select(workloads.c.hash).where(*_UNPROVEN), {"hashes": hashes}) is None


def files_in_use(connection: Connection, hashes: Collection[str], used_since: float) -> Iterator[str]:
    """Yields the blobs of these workloads, and of any that was used lately."""
    for row in connection.execute(sa.select(workloads.c.hash, workloads.c.files, workloads.c.used_at)):
        if row.hash in hashes or row.used_at >= used_since:
            yield from row.files.values()


def files_by_hash(connection: Connection) -> dict[str, Collection[str]]:
    return {
        row.hash: row.files.values() for row in connection.execute(sa.select(*workloads.c["hash", "files"]))
    }


def file_names(connection: Connection, hashes: Collection[str]) -> dict[str, str]:
    """Gives a name for each blob of these workloads."""
    rows = connection.execute(sa.select(*workloads.c["hash", "files"]))
    return {sha256: name for row in rows if row.hash in hashes for name, sha256 in row.files.items()}


def delete_unused(connection: Connection, hashes: Collection[str], used_since: float) -> None:
    """Deletes the workloads that `files_in_use` leaves out."""
    unused = connection.scalars(sa.select(workloads.c.hash).where(workloads.c.used_at < used_since))
    for digest in set(unused).difference(hashes):
        connection.execute(workloads.delete().where(workloads.c.hash == digest))


def find_mlia_check(connection: Connection, key: str) -> MliaCheckRecord | None:
    return load_first(connection, MliaCheckRecord, _CHECK, {"key": key})


def put_mlia_check(connection: Connection, check: MliaCheckRecord) -> None:
    upsert(connection, mlia_checks, vars(check))


def mlia_reports_since(connection: Connection, cutoff: float) -> set[str]:
    return set(connection.scalars(sa.select(mlia_checks.c.report).where(mlia_checks.c.created_at >= cutoff)))


def delete_mlia_checks_before(connection: Connection, cutoff: float) -> None:
    connection.execute(mlia_checks.delete().where(mlia_checks.c.created_at < cutoff))


def is_file_named(connection: Connection, sha256: str) -> bool:
    """Says whether anything stored names the file. Any mention counts, so a field added later is safe."""
    columns = (jobs.c.sides, suites.c.definition, workloads.c.files)
    return any(
        connection.scalar(sa.select(sa.exists().where(sa.cast(column, sa.Text).contains(sha256))))
        for column in columns
    )
