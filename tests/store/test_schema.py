"""Migrations, and databases that a coordinator must refuse."""

import contextlib

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from nxlab.errors import LabError
from nxlab.store import ownership, schema, tables
from nxlab.store.artifacts import Artifacts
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


def test_a_newer_releases_database_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'from-the-future'")
    with pytest.raises(LabError, match="newer nxlab"):
        schema.upgrade(database)


def test_an_artifact_folder_serves_one_database(database, tmp_path):
    artifacts = Artifacts(tmp_path / "artifacts", 0)
    for _ in range(2):
        ownership.claim(artifacts, database)
    schema.upgrade(other := Database(None, tmp_path / "other.db"))
    with pytest.raises(LabError, match="NXLAB_DATABASE_URL"):
        ownership.claim(artifacts, other)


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
