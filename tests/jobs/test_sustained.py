"""Sustained runs together with other features, on a played phone whose windows last one second each."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from nxlab.report import wording
from nxlab.runtimes.scenario.profile import PROFILING
from nxlab.store import checksums, runs
from nxlab_agent.contract import OUTPUTS, File
from support.bench import Bench
from support.played import write_workload


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "bench") as bench:
        bench.noise = 0
        yield bench


def sustain(bench, *, slow, wrong=(), per_batch=100, folder=None, **options):
    """Three windows a run by default. The one named `slow` takes 20 ms, and the others 10."""
    play, clock = bench.phones["a"].run, itertools.count()

    def run(batch, destination, *more):
        launches, conditions, results = batch.launches, {}, []
        if batch.sustain:
            launches = launches[: min(int(batch.sustain.seconds), per_batch)]
            conditions = {"ended": "time", "rested": "cool"} if len(launches) == batch.sustain.seconds else {}
        for launch in launches:
            bench.spike = 2 if launch.name == slow else 1
            result = play(replace(batch, launches=(launch,)), destination, *more)
            path = destination / launch.name / OUTPUTS / "out.npy"
            np.save(path, np.full(4, 1 + (launch.name in wrong), np.uint8))
            span = {"from_uptime_s": (now := next(clock)), "to_uptime_s": now + 1, "gpu_after_c": 50 + now}
            hashes = {"out.npy": File.of(path).sha256}
            results.append(replace(result.launches[0], conditions=span, output_hashes=hashes))
        return replace(result, launches=tuple(results), conditions=conditions)

    bench.phones["a"].run = run
    options = {"device": "id=a", "warmup": 1, "sustain_s": 3, **options}
    bench.lab.submissions.submit({"subjects": [bench.subject(10, folder)], "options": options}, "owner")
    bench.drain()
    (job,) = bench.jobs()
    return job, bench.read(runs.of_job, job.id)[0].result


def test_the_profiles_that_it_drops_are_not_taken_for_lost_files(bench, tmp_path):
    job, _ = sustain(bench, slow="launch-1-window-2", per_batch=2)
    assert job.state == "passed"
    assert [path.parent.name for path in tmp_path.rglob(f"*window*/{PROFILING}")] == ["launch-1-window-2"]
    listings = sorted(tmp_path.rglob(checksums.LIST))
    assert [checksums.check(listing.parent, listing)[1] for listing in listings] == [[]] * 3
    assert f"launch-1-window-2/{PROFILING}" in json.loads(listings[1].read_text())


def test_the_budget_holds_for_the_worst_window_of_every_run(bench):
    job, result = sustain(bench, slow="launch-2-window-3", launches=3, max_latency_ms=15)
    assert result["latency_ms"]["samples"] == [10, 20, 10]
    assert (job.state, job.error["code"]) == ("failed", "too-slow")
    assert "in the worst window, 20 ms" in job.error["message"]


def test_its_conditions_are_the_whole_runs_when_the_worst_window_is_an_early_one(bench):
    _, result = sustain(bench, slow="launch-1-window-1", per_batch=2)
    assert (result["conditions"]["ended"], result["conditions"]["rested"]) == ("time", "cool")
    assert result["conditions"]["gpu_after_c"] == result["sustained"]["series"][-1]["temperature_c"] == 53


@pytest.mark.parametrize(
    ("windows", "said"), [(2, "too few windows to tell if it slowed"), (3, "no lasting slowdown")]
)
def test_a_run_too_short_to_show_a_slowdown_does_not_deny_one(bench, windows, said):
    _, result = sustain(bench, slow="launch-1-window-2", sustain_s=windows)
    assert wording.slowing(result["sustained"]) == said


def test_state_in_a_scenario_does_not_excuse_one_wrong_window(bench, tmp_path):
    folder = write_workload(tmp_path / "workload", 10)
    scenario = folder / "scenario.json"
    scenario.write_text(scenario.read_text().replace("writeonly", "readwrite"))
    job, _ = sustain(bench, slow="launch-1-window-1", wrong=["launch-1-window-3"], folder=folder)
    assert (job.state, job.error["code"]) == ("failed", "wrong-output")
    assert "launch-1-window-3" in job.error["message"]
