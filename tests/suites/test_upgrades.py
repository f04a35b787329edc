"""What migrations make of the tags, suites and nights that 0.2.0 stored."""

import contextlib

import pytest
import sqlalchemy as sa
from alembic import command

from nxlab.store import jobs, published, schema
from nxlab.store.database import Database


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with contextlib.closing(Database(url, tmp_path / "lab.db")) as database:
        with database.write() as connection:
            command.upgrade(schema.alembic_config(connection), "0006")
        yield database


def store(database, table, *rows):
    with database.write() as connection:
        connection.execute(sa.Table(table, sa.MetaData(), autoload_with=connection).insert(), list(rows))


def store_suite(database, *workloads):
    row = {"name": "s", "user": "ann", "added_at": 0, "planned_at": 0, "stale_told": False}
    store(database, "suites", row | {"definition": {"name": "s", "workloads": list(workloads)}})


def test_tags_become_their_owners_unless_they_were_opened_by_hand(old):
    choices = {"plain": [], "opened": ["unprotect"], "shut": ["unprotect", "protect"], "v1": ["unprotect"]}
    for tag, actions in choices.items():
        store(old, "published", {"name": "net", "tag": tag, "job_id": "1", "published_at": 0, "owner": "ann"})
        for action in actions:
            entry = {"action": f"published.{action}", "subject": f"net@{tag}"}
            store(old, "audit", entry | {"at": 0, "user": "ann", "details": {}})
    store_suite(old, {"name": "net", "subject": {"published": "net@plain"}, "baseline": "net@v1"})
    schema.upgrade(old)
    with old.read() as connection:
        assert [one.tag for one in published.everything(connection) if not one.protected] == ["opened"]


def test_a_nights_jobs_name_their_suite(old):
    job = {"kind": "run", "name": "net", "state": "queued", "options": {}, "sides": [], "created_at": 0}
    job |= {"cancel": False, "virtual": False}
    store(old, "jobs", *(job | {"id": user, "user": user} for user in ("suite:s", "nxlab:confirm", "suites")))
    schema.upgrade(old)
    with old.read() as connection:
        assert [one.suite for one in jobs.newest(connection, 3)] == [None, None, "s"]
