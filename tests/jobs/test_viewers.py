"""A runner's own words reach no viewer, wherever a result repeats them."""

import json

import pytest

from nxlab.documents.checks import QUALITY, Question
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
