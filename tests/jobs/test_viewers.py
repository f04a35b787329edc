"""A runner's own words reach no viewer, wherever a result repeats them."""

import json

import pytest
from alembic import command

from nxlab.documents.checks import EXPECTED, QUALITY, Question, decide
from nxlab.documents.nightly import Outcome
from nxlab.jobs import viewers, views
from nxlab.store import jobs, runs, schema, suites, tables
from nxlab.tracking.suites import views as suite_views

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
LOGGED = "a line of the log"


def test_a_crash_among_the_samples_or_in_the_capture_is_withheld(bench):
    job = bench.publish(10)
    document = bench.read(views.document, bench.read(jobs.get, job))
    (run,) = document["runs"]
    held = list(run["checks"])
    run["checks"].append(Question(QUALITY, "the outputs", "the samples").failed("crash", LOGGED))
    run["cycles_error"] = {"kind": "workload", "code": "runner-failed", "message": LOGGED}
    shown = viewers.job(document)
    assert LOGGED not in json.dumps(shown)
    *others, crashed = shown["runs"][0]["checks"]
    assert (others, crashed["code"], crashed["result"]) == (held, "crash", "failed")


def test_a_crash_behind_another_failed_check_is_withheld(bench):
    record = bench.read(jobs.get, bench.publish(10))
    document, (listed,) = bench.read(views.document, record), bench.read(views.listed_jobs, [record])
    (run,) = document["runs"]
    run["checks"] = [
        Question(EXPECTED, "the outputs", "the example").failed("wrong-output", "Output 0 is wrong."),
        Question(QUALITY, "the outputs", "the samples").failed("crash", LOGGED),
    ]
    error = decide(run["checks"]).error
    document["error"] = listed["error"] = run["error"] = run["attempts"][0]["error"] = error
    assert error["code"] == "wrong-output" and LOGGED in error["message"]
    for shown in (viewers.job(document), viewers.listed(listed)):
        assert shown["error"]["message"].startswith("Output 0 is wrong.") and LOGGED not in json.dumps(shown)


def test_an_upgrade_withholds_what_stored_errors_and_nights_quote(bench):
    bench.publish(10)
    bench.add_suite(10)
    night = bench.night()
    (place,) = night["measured"]
    broken = "It is not within 5 % of net@main in speed, or not as good."
    failure = {key: place[key] for key in Outcome.__annotations__}
    failure["message"] = f"{broken} It crashed. {LOGGED}\n{LOGGED} See job 7."
    error = {"kind": "workload", "code": "wrong-output", "message": f"Output 0 is wrong. {LOGGED}"}
    with bench.lab.database.write() as connection:
        (run,) = runs.of_job(connection, place["job"])
        result = {**run.result, "checks": [Question(QUALITY, "", "").failed("crash", LOGGED)]}
        report = {**suites.reports_of(connection, [night["id"]])[0], "failed": [failure]}
        connection.execute(tables.nights.update().values(report=report))
        connection.execute(tables.runs.update().values(result=result))
        for table in (tables.jobs, tables.runs, tables.attempts):
            connection.execute(table.update().values(error=error))
        command.stamp(schema.alembic_config(connection), "0017")
        command.upgrade(schema.alembic_config(connection), "0018")
    document = bench.read(views.document, bench.read(jobs.get, place["job"]))
    assert LOGGED in document["error"]["message"] and document["over_budget"] == f"{broken} See job 7."
    assert LOGGED not in json.dumps([viewers.job(document), bench.read(suite_views.night, night["id"])])
