"""The logs that earlier releases stored."""

import contextlib

import sqlalchemy as sa
from alembic import command

from agent.test_logs import OTHERS, OURS
from nxlab.store import checksums, schema
from nxlab.store.artifacts import Artifacts
from nxlab.store.database import Database
from nxlab_agent.android.records import record


def test_an_upgrade_takes_other_apps_lines_out_and_leaves_the_checksums_true(tmp_path):
    def files(log):
        return {
            "batch-0/launch-1/device.log": log,
            "batch-0/launch-2/device.log": b"an executable's \xff own words",
            "evidence/batch-1/launch-1/device.log": log,
            "evidence/batch-1/logcat.txt": log,
            "evidence/batch-1/report.txt": record("launch-1/log", log) + record("launch-1/outcome", b"crash"),
        }

    artifacts = Artifacts(tmp_path / "artifacts", 0)
    folder = artifacts.jobs / "job" / "attempt"
    for name, content in files("".join(OTHERS + OURS).encode()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    checksums.write(folder / "batch-0", folder / "batch-0" / checksums.LIST)
    with contextlib.closing(Database(None, tmp_path / "lab.db")) as database:
        with database.write() as connection:
            command.upgrade(schema.alembic_config(connection), "0006")
            connection.exec_driver_sql("ALTER TABLE attempts RENAME TO real_attempts")
            connection.exec_driver_sql("CREATE TABLE attempts AS SELECT * FROM real_attempts")
            connection.execute(sa.text("INSERT INTO attempts (id, job_id) VALUES ('attempt', 'job')"))
        schema.upgrade(database, artifacts)

    expected = files("".join(OURS).encode())
    assert {name: (folder / name).read_bytes() for name in expected} == expected
    assert checksums.check(folder / "batch-0", folder / "batch-0" / checksums.LIST) == (2, [])


def test_postgresql_waits_for_as_long_as_the_logs_take(postgres, tmp_path):
    def limit(connection):
        return connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar()

    with contextlib.closing(Database(postgres.new_database(), tmp_path / "lab.db")) as database:
        with database.write() as connection:
            command.upgrade(schema.alembic_config(connection, Artifacts(tmp_path / "artifacts", 0)), "0012")
            assert limit(connection) == "0"
        with database.write() as connection:
            assert limit(connection) != "0"
