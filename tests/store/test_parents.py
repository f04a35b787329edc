"""A job's parent and role: as the lab gives them, and as the migration finds them for stored jobs."""

import contextlib
import json

import pytest
import sqlalchemy as sa
from alembic import command

from nxlab.errors import InputError
from nxlab.jobs import sweeps, views
from nxlab.store import jobs, schema, suites
from nxlab.store.database import Database


def place(bench, job_id):
    document = bench.read(views.document, bench.read(jobs.get, job_id))
    return document["role"], document["parent"]


def test_neither_a_label_nor_a_request_id_gives_a_job_a_parent(bench):
    bench.add_suite()
    night = bench.start()
    bench.drain()
    (entry,) = bench.read(suites.entries_of, night)
    assert place(bench, entry.job_id) == ("cell", str(night))

    submissions = bench.lab.submissions
    sweep = sweeps.submit(submissions, {"subject": bench.model(10), "vary": {"param.n": [2, 1]}}, "owner")
    variants = {row["job"]["id"]: row["variant"] for row in bench.read(sweeps.document, sweep)["rows"]}
    assert list(variants.values()) == [{"param.n": 2}, {"param.n": 1}]
    assert {place(bench, job) for job in variants} == {("variant", sweep)}

    request = {"subjects": [bench.subject(10)], "request_id": entry.request_id}
    labels = {"sweep": sweep, "varies": '["param.n"]', "rerun_of": entry.job_id}
    posing = submissions.submit({**request, "options": {"labels": labels}}, "owner")
    again = submissions.rerun(next(iter(variants)), "owner", None)
    step = submissions.submit({"subjects": request["subjects"], "bisection": sweep}, "owner")
    assert [place(bench, job) for job in (posing, again, step)] == [
        (None, None),
        ("rerun", next(iter(variants))),
        ("bisection", sweep),
    ]
    assert [row["job"]["id"] for row in bench.read(sweeps.document, sweep)["rows"]] == list(variants)
    assert bench.read(jobs.of_each_sweep) == [set(variants)]
    with pytest.raises(InputError, match="no sweep"):
        bench.read(sweeps.document, "sweep-0123456789")


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with contextlib.closing(Database(url, tmp_path / "lab.db")) as database:
        with database.write() as connection:
            command.upgrade(schema.alembic_config(connection), "0015")
        yield database


def test_stored_jobs_are_given_their_parents(old):
    labels = {"sweep": "sweep-1", "varies": '["shape", "param.n", "precision"]', "rerun_of": "cause"}
    subject = {"shapes": ["a=1", "b=2"], "params": {"n": 3, "m": 4}, "precision": "int8"}
    variant = {"shape": "b=2", "param.n": 3, "precision": "int8"}
    nobodys = (None, None, None, None)
    cases = [
        *((["ann", f"r{number}"], labels, nobodys) for number in range(600)),  # more than are read at once
        (["/sweeps", "sweep-1/12"], labels, ("variant", "sweep-1", 12, variant)),
        (["suite:s", "night-7-1"], {}, ("cell", "7", 41, None)),
        (["suite:s", "night-7-1-budget-5"], {}, ("baseline", "7", 41, None)),
        (["suite:s", "night-2-0"], {}, ("cell", "2", None, None)),  # its night has been removed
        (["nxlab:confirm", "inquiry-1"], labels, ("confirmation", "cause", None, None)),
        (["nxlab:confirm", "inquiry-2"], {}, ("confirmation", None, None, None)),
        (["ann", "bisect-0a1b-0"], {}, ("bisection", None, None, None)),
        (["ann", "night-7-1"], labels, nobodys),
        (["ann", "sweep-1/13"], labels, nobodys),
        (None, labels, nobodys),
    ]
    usual = {
        "kind": "run",
        "name": "n",
        "state": "queued",
        "cancel": False,
        "virtual": False,
        "created_at": 0,
    }
    rows = {
        "nights": [{"id": 7, "suite": "s", "key": "k", "date": "d", "started_at": 0}],
        "entries": [{"id": 41, "night_id": 7, "cell": {}, "request_id": "night-7-1", "budgets": {}}],
        "jobs": [
            usual
            | {"id": str(number), "request_key": key and json.dumps(key), "user": key[0] if key else "ann"}
            | {"suite": "s" if key and key[0] == "suite:s" else None}
            | {"options": {"labels": its_labels}, "sides": [{"subject": subject}]}
            for number, (key, its_labels, _) in enumerate(cases)
        ],
    }
    with old.write() as connection:
        for table, values in rows.items():
            connection.execute(sa.Table(table, sa.MetaData(), autoload_with=connection).insert(), values)
        command.upgrade(schema.alembic_config(connection), "0016")
        found = reversed(jobs.newest(connection, len(cases)))
    assert [(one.role, one.parent, one.position, one.variant) for one in found] == [one[2] for one in cases]
