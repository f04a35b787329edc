"""Stored suites and published names keep their precision, now that the default is int8."""

import pytest

from nxlab.store import runs
from nxlab.tracking.regressions import views

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
TIMED = {"timing_only": True}


def lengths(bench):
    """Of each live series, by precision."""
    return {
        one["options"]["precision"]: len(bench.read(views.history, one["id"])["points"])
        for one in bench.read(views.all_series)
    }


def test_adding_a_stored_suite_again_keeps_its_precision_until_one_is_stated(bench):
    def night(subject, **options):
        said = bench.add_suite(workload={"subject": subject, "options": [TIMED | options]})
        bench.night()
        return lengths(bench), any("stays at fp32" in one for one in said)

    night({**bench.model(10), "default_precision": "fp32"})  # as the migration leaves it
    assert night(bench.model(10)) == ({"fp32": 2}, True)
    assert night(bench.model(10.001)) == ({"fp32": 3}, True)
    assert night(bench.model(10), precision="int8") == ({"int8": 1}, False)
    assert night(bench.model(10)) == ({"int8": 2}, False)


def test_a_tag_keeps_its_precision_and_a_change_is_told_to_its_publisher(bench):
    def publish(tag="main", repeat=50, **stated):
        options = {"name": "net", "publish": tag, "device": "id=a", "repeat": repeat, **TIMED}
        job = bench.lab.submissions.submit({"subjects": [bench.model(10) | stated], "options": options}, "ci")
        bench.drain()
        return [note for note in bench.read(runs.of_job, job)[0].result["notes"] if f"net@{tag}" in note]

    assert publish(precision="fp32") == []
    assert "It is fp32 as net@main was" in publish()[0]
    assert "from precision fp32 to int8" in publish(precision="int8")[0]
    assert (publish(), lengths(bench)) == ([], {"fp32": 2, "int8": 2})
    assert "from repeat 50 to 9" in publish(repeat=9)[0]


def test_a_night_says_which_results_were_only_timed(bench):
    bench.add_suite(workload={"subject": bench.model(10), "options": [TIMED]})
    said = [bench.night()["measured"][0]["message"] for _ in range(2)]
    assert said == ["timing only; starts a series", "timing only"]
