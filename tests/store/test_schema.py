"""Migrations, and databases that a coordinator must refuse."""

import contextlib
import json
import sqlite3
import tarfile
import tracemalloc

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from fixtures.stored_lab import LABS
from nxlab.errors import LabError
from nxlab.jobs import viewers, views
from nxlab.store import devices, jobs, schema, series, tables
from nxlab.store.artifacts import Artifacts
from nxlab.store.columns import JsonOf
from nxlab.store.database import Database
from support.ports import free_port


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with contextlib.closing(Database(url, tmp_path / "lab.db")) as database:
        schema.upgrade(database)
        yield database


def test_the_migrations_are_one_chain_that_makes_exactly_the_tables(database):
    with database.read() as connection:
        assert len(ScriptDirectory.from_config(schema.alembic_config(connection)).get_heads()) == 1
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table in tables.metadata.sorted_tables:  # which Alembic does not compare
            key = sa.inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert key == [column.name for column in table.primary_key]


@contextlib.contextmanager
def stored_database(release, folder, *statements):
    """Yields the release's own database, changed by `statements`, and not yet migrated."""
    with tarfile.open(LABS / f"{release}.tar.xz") as archive:
        archive.extract("lab/lab.db", folder, filter="data")
    with contextlib.closing(sqlite3.connect(folder / "lab/lab.db")) as old, old:
        for statement in statements:
            old.execute(statement)
    with contextlib.closing(Database(None, folder / "lab/lab.db")) as database:
        yield database


@pytest.mark.parametrize("release", [path.name.removesuffix(".tar.xz") for path in sorted(LABS.glob("*.xz"))])
def test_a_releases_database_gets_exactly_todays_tables_and_records(release, tmp_path):
    with stored_database(release, tmp_path) as database:
        schema.upgrade(database)
        with database.read() as connection:
            changes = compare_metadata(MigrationContext.configure(connection), tables.metadata)
            # A record's defaults would hide a field that no migration has added.
            for column in (one for table in tables.metadata.sorted_tables for one in table.columns):
                if isinstance(column.type, JsonOf):
                    for stored in filter(
                        None, connection.scalars(sa.select(sa.type_coerce(column, sa.JSON)))
                    ):
                        assert json.loads(json.dumps(column.type.dump(column.type.load(stored)))) == stored
    ours = [change for change in changes if change[0] not in ("remove_table", "remove_index")]  # not DBOS's
    assert ours == [], "a released migration was edited; add a new one instead"


def test_what_no_document_shows_is_migrated_too(tmp_path):
    low = "UPDATE devices SET condition = 'held', reason = 'battery at 15 %' WHERE id = 'phone-b'"
    with stored_database("0.1.0", tmp_path, low, "UPDATE points SET disputed = (run_id = 1)") as database:
        schema.upgrade(database)
        with database.read() as connection:
            assert series.point_of_run(connection, 1).readings["cycles"].disputed
            assert [one.id for one in devices.everything(connection) if one.recharging] == ["phone-b"]


def test_an_exception_in_a_stored_note_is_kept_from_viewers(tmp_path):
    notes = [
        "dataset() is not used. It raised KeyError: planted",
        "There are no scores against the float model: it could not be run on val.npz. KeyError: planted",
    ]
    noted = f"UPDATE jobs SET sides = json_set(sides, '$[0].notes', json('{json.dumps(notes)}'))"
    with stored_database("0.2.0", tmp_path, noted) as database:
        schema.upgrade(database)
        with database.read() as connection:
            document = views.document(connection, jobs.get(connection, jobs.newest(connection, 1)[0].id))
    assert [" ".join(note.split()) for note in document["subjects"][0]["notes"]] == notes
    assert "planted" not in json.dumps(viewers.job(document))


def test_a_large_lab_is_migrated_whole_in_bounded_memory(tmp_path):
    padded = "json_set(result, '$.notes', json_array(hex(zeroblob(25000))))"
    copies = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600) "
        "INSERT INTO runs (job_id, state, target, avoid, queued_at, result) "
        f"SELECT job_id, state, target, avoid, queued_at, {padded} FROM runs, n WHERE id = 1"
    )
    with stored_database("0.1.0", tmp_path, copies) as database:
        tracemalloc.start()
        try:
            schema.upgrade(database)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        with database.read() as connection:
            results = connection.scalars(sa.text("SELECT result FROM runs WHERE result IS NOT NULL"))
            assert sum("advice" in json.loads(result) for result in results) > 650
    assert peak < 15e6  # the results come to over 30 MB


def test_a_newer_releases_database_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'from-the-future'")
    with pytest.raises(LabError, match="newer nxlab"):
        schema.upgrade(database)


def test_an_artifact_folder_serves_one_database(database, tmp_path):
    artifacts = Artifacts(tmp_path / "artifacts", 0)
    for _ in range(2):
        schema.claim_folder(artifacts, database)
    schema.upgrade(other := Database(None, tmp_path / "other.db"))
    with pytest.raises(LabError, match="NXLAB_DATABASE_URL"):
        schema.claim_folder(artifacts, other)


def test_a_database_that_cannot_be_opened_is_named_without_its_password(tmp_path):
    (tmp_path / "lab.db").write_bytes(b"not a database" * 100)
    nowhere = f"127.0.0.1:{free_port()}/lab"
    for url in (
        None,
        f"postgresql://nxlab:secret@{nowhere}",
        f"postgresql://nxlab@{nowhere}?password=secret",
    ):
        with pytest.raises(LabError, match="Cannot open") as refused:
            schema.upgrade(Database(url, tmp_path / "lab.db"))
        assert "secret" not in refused.value.message
