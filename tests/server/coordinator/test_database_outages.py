"""A worker whose PostgreSQL is down at its start, or loses patience with it."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from nxlab.errors import LabError
from nxlab.store.database import Database
from support.lab import LabFolder
from support.ports import free_port
from support.virtual import wait_until


@pytest.fixture
def lab(postgres, tmp_path):
    with LabFolder(tmp_path, environment={"NXLAB_DATABASE_URL": postgres.new_database()}) as lab:
        yield lab


def test_a_worker_waits_for_its_database_but_a_command_does_not(lab, postgres):
    postgres.stop()
    with ThreadPoolExecutor() as threads:
        try:
            serving = threads.submit(lab.serve)
            wait_until(lambda: "Waiting up to 300 s" in lab.log())
            assert lab.json("jobs", code=3)["error"]["code"] == "no-database"
        finally:
            postgres.start()
        serving.result()
    assert lab.client.info()["pid"] == lab.server.pid


def test_the_wait_has_an_end(tmp_path):
    database = Database(f"postgresql://nxlab@127.0.0.1:{free_port()}/lab", tmp_path / "unused")
    with pytest.raises(LabError, match="did not answer in 1 s"):
        database.wait_for_server(1)


def test_a_wrong_password_is_not_waited_for(lab, postgres):
    url = f"postgresql://nxlab:wrong@127.0.0.1:{postgres.port}/postgres"
    said = lab.run("serve", "--port", 0, code=3, NXLAB_DATABASE_URL=url).stderr
    assert "password authentication failed" in said and "Waiting" not in said


def test_a_paused_worker_does_not_warn_of_a_lock_that_it_has_no_use_for(lab):
    def holders_of_the_lock():
        """DBOS holds it in a transaction that it keeps open, and renews with this statement."""
        query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE %s"
        with psycopg.connect(lab.environment["NXLAB_DATABASE_URL"]) as connection:
            return connection.execute(query, ["SET LOCAL idle%5000%"]).fetchall()

    lab.serve()
    wait_until(holders_of_the_lock)
    lab.server.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: not holders_of_the_lock())
    finally:
        lab.server.send_signal(signal.SIGCONT)
    wait_until(holders_of_the_lock)
    assert "background_jobs" not in lab.log()
