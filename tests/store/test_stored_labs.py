"""A lab that any release stored, with work in flight, opens in this one and finishes."""

import contextlib
import csv
import io
import json
import sqlite3
import tarfile

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from fixtures.stored_history import FIXTURES, HISTORIES, contents, opened
from fixtures.stored_lab import DEVICE, LABS, the_same_phone
from nxlab import __version__
from nxlab.store import devices, schema, series, tables
from nxlab.store import jobs as stored_jobs
from nxlab.store.database import Database
from support.lab import LabFolder
from support.rack import launches_of


def recorded(stored):
    """What the release that stored the lab read from it."""
    return json.loads(stored.with_name(stored.name.replace(".tar.gz", ".json")).read_text("utf-8"))


def as_far_as(then, now):
    """`now` without the keys that later releases have added. Lists keep their length."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as(then[key], value) for key, value in now.items() if key in then}
    if isinstance(then, list) and isinstance(now, list):
        return [*map(as_far_as, then, now), *now[len(then) :]]
    return now


def places(changes):
    return {(one["metric"], one["kind"], one["first_bad"]["id"], round(one["ratio"], 2)) for one in changes}


def test_this_release_has_stored_a_lab():
    assert (LABS / f"{__version__}.tar.gz").exists(), "run tests/fixtures/stored_lab.py"
    assert (HISTORIES / f"{__version__}.tar.gz").exists(), "run tests/fixtures/stored_history.py"


@pytest.mark.parametrize(
    "stored", sorted(FIXTURES.glob("*/*.tar.gz")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_series_points_and_regressions_are_whole(stored, tmp_path):
    then = recorded(stored)
    with opened(stored, tmp_path) as lab:
        now = contents(lab.client)
        table = list(csv.DictReader(io.StringIO(lab.run("history", "--all", "--csv", "-").stdout)))
    for part, documents in then.items():
        assert now[part].keys() == documents.keys() or part == "audit"  # to which opening may add
        for key, document in documents.items():
            # Hindsight is worked out anew, and a later release may see more.
            assert places(document.pop("changes", [])) <= places(now[part][key].get("changes", []))
            assert as_far_as(document, now[part][key]) == document
    points = [point for history in then["series"].values() for point in history["points"]]
    assert points and [(row["job"].lstrip("'"), float(row["latency_ms"])) for row in table] == [
        (point["job"], point["latency_ms"]) for point in points
    ]


def test_what_no_document_shows_is_migrated_too(tmp_path):
    with tarfile.open(HISTORIES / "0.1.0.tar.gz") as archive:
        archive.extract("lab.db", tmp_path, filter="data")
    with contextlib.closing(sqlite3.connect(tmp_path / "lab.db")) as old:
        disputed = dict(old.execute("SELECT run_id, disputed FROM points WHERE cycles IS NOT NULL"))
    with contextlib.closing(Database(None, tmp_path / "lab.db")) as database:
        schema.upgrade(database)
        with database.read() as connection:
            now = {run: series.point_of_run(connection, run).readings["cycles"].disputed for run in disputed}
            recharging = [device.id for device in devices.everything(connection) if device.recharging]
    assert (now, set(now.values()), recharging) == (disputed, {True, False}, ["b"])


@pytest.mark.docker
@pytest.mark.parametrize("stored", sorted(LABS.glob("*.tar.gz")), ids=lambda path: path.name)
def test_a_stored_lab_opens_and_finishes(stored, phone, tmp_path):
    with tarfile.open(stored) as archive:
        archive.extractall(home := tmp_path / "lab", filter="data")
    with contextlib.closing(sqlite3.connect(home / "lab.db")) as database:
        before = {
            name: (job, state) for job, name, state in database.execute("SELECT id, name, state FROM jobs")
        }
    assert [before[name][1] for name in ("finished", "running", "queued")] == ["passed", "running", "queued"]

    with the_same_phone(phone, tmp_path / "adb") as settings, LabFolder(home, settings) as lab:
        jobs = {name: lab.client.wait(job) for name, (job, _) in before.items()}
        for name, job in jobs.items():
            (run,) = job["runs"]
            assert (job["state"], run["device"]["id"], len(run["attempts"])) == ("passed", DEVICE, 1), job
            assert (
                run["outputs"]["passed"]
                and run["cycles"]["total"] == jobs["finished"]["runs"][0]["cycles"]["total"]
            )
            assert bool(launches_of(phone, job)) == (before[name][1] != "passed")
        assert "output.npy" in {
            path.name for path in lab.client.fetch(jobs["finished"]["id"], tmp_path / "out")
        }
        assert [one["job"] for one in lab.client.published()["published"]] == [jobs["finished"]["id"]]
        (suite,) = lab.client.suites()["suites"]
        lab.client.wait_night(suite["last_night"]["id"])
        assert lab.client.suites()["suites"][0]["measured_at"]
        for series_id, history in recorded(stored)["series"].items():
            assert as_far_as(history, lab.client.history(series_id, changes=True)) == history
        assert not lab.client.verify()["damaged"]
        if scored := jobs["finished"]["runs"][0]["quality"]:  # then the night's job reads the stored data set
            assert jobs["nightly/finished@main"]["runs"][0]["quality"]["scores"] == scored["scores"]
        assert [token["name"] for token in lab.client.tokens()["tokens"]] == ["ci"]

    with contextlib.closing(Database(None, home / "lab.db")) as database, database.read() as connection:
        changes = compare_metadata(MigrationContext.configure(connection), tables.metadata)
    ours = [change for change in changes if change[0] not in ("remove_table", "remove_index")]  # not DBOS's
    assert ours == [], "a released migration was edited; add a new one instead"


@pytest.mark.docker
def test_an_attempt_is_not_resumed_on_another_phone_at_the_same_address(phone, tmp_path):
    with tarfile.open(LABS / f"{__version__}.tar.gz") as archive:
        archive.extractall(home := tmp_path / "lab", filter="data")
    with the_same_phone(phone, tmp_path / "adb", "a-stranger") as settings, LabFolder(home, settings) as lab:
        (run,) = lab.client.wait(lab.client.jobs(name="running")["jobs"][0]["id"])["runs"]
        # The phone is rebooted next, and with the lab gone nobody would undo a batch cut short.
        for job in lab.client.jobs()["jobs"]:
            lab.client.wait(job["id"])
        lab.client.wait_night(lab.client.suites()["suites"][0]["last_night"]["id"])
    attempts = [(one["device"], one["error"] and one["error"]["code"]) for one in run["attempts"]]
    assert attempts == [(DEVICE, "device-replaced"), ("a-stranger", None)]


def test_a_model_that_was_waiting_for_its_export_stays_at_fp32(tmp_path):
    with tarfile.open(LABS / "0.2.0.tar.gz") as archive:
        archive.extract("lab.db", tmp_path, filter="data")
    subject = {"upload": {"name": "net", "entry": "net.py", "files": {"net.py": "0" * 64}}}
    with contextlib.closing(sqlite3.connect(tmp_path / "lab.db")) as old, old:
        job, sides = old.execute("SELECT id, sides FROM jobs WHERE name = 'queued'").fetchone()
        side = json.loads(sides)[0] | {"subject": subject, "model": subject, "workload": None}
        old.execute("UPDATE jobs SET sides = ? WHERE id = ?", (json.dumps([side]), job))
    with contextlib.closing(Database(None, tmp_path / "lab.db")) as database:
        schema.upgrade(database)
        with database.read() as connection:
            (side,) = stored_jobs.find(connection, job).sides
    assert side.model == side.subject == subject | {"default_precision": "fp32"}
