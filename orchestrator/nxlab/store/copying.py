"""Copies a lab's tables to a backup's SQLite file, and back into a database of either kind."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from nxlab.store import lab, tables
from nxlab.store.artifacts import Artifacts
from nxlab.store.enums import AttemptState
from nxlab.store.schema import alembic_config

_ROWS_AT_ONCE = 1000


def revision(connection: sa.Connection) -> str | None:
    """Returns the last migration that was applied, or None if the database holds no lab."""
    return MigrationContext.configure(connection).get_current_revision()


def is_sound(connection: sa.Connection) -> bool | None:
    """Checks a SQLite file's integrity. Returns None for PostgreSQL, which has no such check built in."""
    if connection.dialect.name != "sqlite":
        return None
    try:
        return connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok"
    except sa.exc.DatabaseError:
        return False


def save(source: sa.Connection, path: Path) -> tuple[int, set[tuple[str, str]]]:
    """Returns the number of jobs, and each attempt's job and id."""
    with _plain_sqlite(path, "rwc") as copy:
        _copy_tables(source, copy)
        attempts = copy.execute(sa.select(tables.attempts.c.job_id, tables.attempts.c.id))
        ids = {(job, attempt) for job, attempt in attempts}
        return copy.execute(sa.select(sa.func.count()).select_from(tables.jobs)).scalar_one(), ids


def restore(path: Path, empty: sa.Connection, artifacts: Artifacts) -> None:
    with _plain_sqlite(path, "ro") as source:
        _copy_tables(source, empty)
    command.upgrade(alembic_config(empty, artifacts), "head")
    # Phones have seen fences above the backup's, and would refuse the old epoch's as stale.
    empty.execute(tables.lab.update().values(epoch=lab.new_epoch()))
    empty.execute(tables.workers.delete())
    empty.execute(tables.tokens.update().values(suspended=True))  # any may have been revoked since
    empty.execute(tables.devices.update().values(probed_at=None))
    # As if they had not begun, so that their devices are checked first.
    empty.execute(tables.attempts.update().filter_by(state=AttemptState.RUNNING).values(fence=None))


@contextlib.contextmanager
def as_of_today(path: Path, artifacts: Artifacts) -> Iterator[sa.Connection]:
    """Opens saved tables for reading. Those of an earlier release are read from a migrated copy."""
    with _plain_sqlite(path, "ro") as saved:
        if revision(saved) == ScriptDirectory.from_config(alembic_config(saved)).get_current_head():
            yield saved
            return
    with (
        artifacts.scratch() as scratch,
        _plain_sqlite(shutil.copyfile(path, scratch / path.name), "rw") as copy,
    ):
        command.upgrade(alembic_config(copy), "head")
        yield copy


@contextlib.contextmanager
def _plain_sqlite(path: Path, mode: str) -> Iterator[sa.Connection]:
    """Opens SQLite without WAL, so that it is one file, and can be read where it cannot be written."""
    url = sa.URL.create("sqlite", database=path.resolve().as_uri(), query={"mode": mode, "uri": "true"})
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection


def _copy_tables(source: sa.Connection, empty: sa.Connection) -> None:
    """The copy has the source's schema, which may be an earlier release's. DBOS's tables are left out."""
    before = set(sa.inspect(empty).get_table_names())
    command.upgrade(alembic_config(empty), revision(source) or "base")
    reflected = sa.MetaData()
    reflected.reflect(empty, only=lambda name, _: name not in before and name != "alembic_version")
    for table in reflected.sorted_tables:
        for column in table.columns:
            if isinstance(column.type, sa.JSON):
                column.type = sa.JSON(none_as_null=True)
            elif isinstance(column.type, sa.Float):
                column.type = sa.Double()
        empty.execute(table.delete())  # a migration may have put rows there
        with source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
            for some in rows.mappings().partitions():
                empty.execute(table.insert(), [dict(row) for row in some])
        if (serial := table.autoincrement_column) is not None and empty.dialect.name == "postgresql":
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            empty.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
