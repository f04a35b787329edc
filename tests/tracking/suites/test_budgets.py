"""A suite's baseline holds a night to its speed, its scores and its outputs."""

import pytest

from nxlab.errors import Fault, LabError
from nxlab.jobs import viewers
from nxlab.server.coordinator import nightly
from nxlab.server.web import models
from nxlab.tracking.suites import views
from support.played import write_workload

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
BUDGET = {"devices": ["id=a"], "baseline": "net@main", "max_slowdown_percent": 20}


def giving(bench, tmp_path, value):
    return bench.subject(10, write_workload(tmp_path / f"gives-{value}", 10, gives=value))


@pytest.mark.parametrize(
    ("value", "options", "state"),
    [(1, {}, "passed"), (9, {}, "partial"), (9, {"timing_only": True}, "passed")],
)
def test_outputs_that_differ_from_the_baselines_do_not_pass(bench, tmp_path, value, options, state):
    bench.publish(10)
    bench.add_suite(workload={**BUDGET, "subject": giving(bench, tmp_path, value), "options": [options]})
    night = bench.night()
    assert (night["state"], ["output 0 (out) differs" in one["message"] for one in night["not_run"]]) == (
        state,
        [True] * (state == "partial"),
    )


def test_a_comparison_that_never_ran_does_not_pass(bench):
    bench.publish(10)
    bench.add_suite(10, workload=BUDGET)
    night = bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.play()
    bench.set_away("a")
    bench.drain()
    report = bench.read(views.night, night)
    assert (report["state"], len(report["measured"])) == ("partial", 1)
    assert "gave no answer" in report["not_run"][0]["message"]
    assert bench.read(models.detail, "net").overview.states == {"undecided": 1, "passed": 1}  # and net@main


def test_a_viewer_reads_no_log_in_a_comparison_that_crashed(bench):
    def crash(*_):
        raise LabError(Fault.WORKLOAD, "crash", "Scenario Runner crashed. A line of its log")

    bench.publish(10)
    bench.add_suite(10, workload=BUDGET)
    night = bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.play()
    bench.phones["a"].run = crash
    bench.drain()
    (failure,) = bench.read(viewers.night, bench.read(views.night, night))["failed"]
    comparison = bench.jobs()[-1]
    assert "A line of its log" in comparison.error["message"] and comparison.id in failure["message"]
    assert "A line of its log" not in failure["message"]
