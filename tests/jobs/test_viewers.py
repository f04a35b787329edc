"""A runner's own words reach no viewer, wherever a result repeats them."""

import json

import pytest

from nxlab.documents.checks import EXPECTED, QUALITY, Question, decide
from nxlab.jobs import viewers, views
from nxlab.store import jobs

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
