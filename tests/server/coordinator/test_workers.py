"""Two `nxlab serve` workers on one PostgreSQL database."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from nxlab.client import Client
from support.lab import LabFolder
from support.rack import QUICK, launches_of, until_idle, until_launching
from support.virtual import wait_until

pytestmark = pytest.mark.docker


class Team:
    def __init__(self, workers, database_url):
        self.workers, self.database_url = workers, database_url
        with ThreadPoolExecutor() as threads:  # both at once, on an empty database
            list(threads.map(LabFolder.serve, workers))
        self.token = workers[0].client.create_token("ci")["token"]
        until_idle(workers[0].client)

    def sql(self, statement, *values):
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def by_role(self, job):
        """The worker that is running the job, then the other."""
        query = "SELECT executor_id FROM dbos.workflow_status WHERE workflow_uuid LIKE %s"
        ((owner,),) = self.sql(query, f"attempt_v1:{job['id']}%")
        return sorted(self.workers, key=lambda worker: f"Joined as worker {owner}" not in worker.log())


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres, north):
    folder, url = tmp_path_factory.mktemp("team"), postgres.new_database()
    settings = f'[storage]\nartifacts = "../artifacts"\n[scheduling]\nworker_timeout_s = 3\n{north.section()}'
    settings += "\n[export]\nat_once = 1\nspare = false\n"
    with contextlib.ExitStack() as stack:
        homes = [LabFolder(folder / name, settings, {"NXLAB_DATABASE_URL": url}) for name in "ab"]
        yield Team([stack.enter_context(home) for home in homes], url)


@pytest.fixture
def running(team, north, phone, tiny):
    north.slow_down(2)
    job = team.workers[0].client.submit(tiny, **QUICK)
    until_launching(phone, job)
    return job


def assert_ran_once(worker, phone, job):
    job = worker.client.wait(job["id"])
    assert job["state"] == "passed", job["error"]
    assert [attempt["state"] for attempt in job["runs"][0]["attempts"]] == ["passed"]
    assert [launch["outcome"] for launch in launches_of(phone, job)] == ["passed"] * 3
    return job


def test_one_request_sent_to_both_workers_at_once_is_one_job(team, phone, tiny, tmp_path):
    with Client(team.workers[0].url, team.token) as a, Client(team.workers[1].url, team.token) as b:
        subject = a.subject(tiny)
        with ThreadPoolExecutor(6) as threads:
            jobs = list(threads.map(lambda one: one.submit(subject, request_id="r1", **QUICK), [a, b] * 3))
        assert len({job["id"] for job in jobs}) == 1
        assert_ran_once(team.workers[1], phone, jobs[0])
        fetched = [{path.name for path in one.fetch(jobs[0]["id"], tmp_path)} for one in (a, b)]
    assert fetched[0] == fetched[1] >= {"result.json", "output.npy"}


def test_a_killed_workers_batch_is_taken_over_and_not_run_again(team, phone, running):
    owner, other = team.by_role(running)
    owner.kill()
    try:
        assert_ran_once(other, phone, running)
    finally:
        owner.serve()


def test_a_frozen_worker_is_taken_over_and_changes_nothing_when_it_wakes(team, north, phone, running, tiny):
    owner, other = team.by_role(running)
    owner.server.send_signal(signal.SIGSTOP)
    try:
        finished = assert_ran_once(other, phone, running)
        following = other.client.submit(tiny, **QUICK)
        until_launching(phone, following)
    finally:
        owner.server.send_signal(signal.SIGCONT)
    assert_ran_once(owner, phone, following)
    assert assert_ran_once(owner, phone, running) == finished
    wait_until(lambda: team.sql("SELECT count(*) FROM workers") == [(2,)])


def test_a_crash_of_the_database_loses_nothing(team, north, postgres, phone, running, tiny):
    worker = team.workers[0]
    queued = worker.client.submit(tiny, **QUICK)
    postgres.stop()
    try:
        refusal = worker.json("jobs", code=3)["error"]
        north.slow_down(0)
        wait_until(lambda: any("waits for the database" in one.log() for one in team.workers))
    finally:
        postgres.start()
    assert refusal["code"] == "database-away"
    for job in (running, queued):
        assert_ran_once(worker, phone, job)


def test_a_workflow_that_ends_before_its_attempt_is_started_again(team, phone, running):
    """As when a worker taken for dead wakes just in time to overtake its successor."""
    team.sql("UPDATE attempts SET fence = fence + 1000000 WHERE job_id = %s", running["id"])
    assert_ran_once(team.workers[0], phone, running)


def test_exports_take_turns_and_spread_over_the_workers(team, tmp_path):
    worker = team.workers[0]

    def export(client, name):
        (model := tmp_path / f"{name}.py").write_text(
            "import time\ndef build():\n    time.sleep(4)\n    raise ValueError('far enough')\n"
        )
        return client.export(model)["id"]

    def workflows():
        query = "SELECT workflow_uuid, status, executor_id FROM dbos.workflow_status WHERE name = 'export_v1'"
        return {key.partition(":")[2]: (status, owner) for key, status, owner in team.sql(query)}

    def running():
        return {job: owner for job, (status, owner) in workflows().items() if status == "PENDING"}

    first = [export(worker.client, name) for name in "ab"]
    wait_until(lambda: len(running()) == 2)
    assert len(set(running().values())) == 2
    cancelled, lost = (export(worker.client, name) for name in "cd")
    wait_until(lambda: len(workflows()) == 4)
    assert set(running()) == set(first)
    assert "Waiting for a turn to export" in worker.run("logs", lost).stdout

    worker.client.cancel(cancelled)
    team.sql("DELETE FROM dbos.workflow_status WHERE workflow_uuid = %s", f"export_v1:{lost}")
    assert worker.client.wait(cancelled)["state"] == "cancelled"
    for job in (*first, lost):
        assert "far enough" in worker.client.wait(job)["error"]["message"]
    assert "Exporting" not in worker.run("logs", cancelled).stdout


def test_a_coordinator_with_the_wrong_database_or_folder_is_refused(team, tmp_path):
    """Its gc would take the lab's files for litter, or its results would be out of the others' reach."""
    shared = team.workers[0].home.parent / "artifacts"
    forgetful = LabFolder(tmp_path / "a", f'[storage]\nartifacts = "{shared}"\n')
    apart = LabFolder(tmp_path / "b", environment={"NXLAB_DATABASE_URL": team.database_url})
    with forgetful, apart:
        assert "Set NXLAB_DATABASE_URL" in forgetful.run("jobs", code=2).stderr
        assert "must share one" in apart.run("serve", "--port", 0, code=2).stderr
