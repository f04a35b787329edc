"""Sustained runs and settling in suites: their series, reruns and baselines, on played phones."""

import itertools
import json
from functools import partial

import numpy as np
import pytest

from nxlab.store import runs, series
from support.bench import Bench
from support.played import PlayedPhone, sustaining, write_workload


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "lab") as bench:
        bench.batches = []
        for phone in bench.phones.values():
            phone.run = sustaining(phone.run, bench.batches)
        yield bench


def live_series(bench):
    return [bench.read(series.get, one) for one in bench.read(series.live_ids)]


def test_a_sustained_cell_has_its_own_series_and_goes_on_over_batches(bench):
    bench.add_suite(workload={"options": [{}, {"sustain_s": 12}], "devices": ["id=a"]})
    assert bench.night()["state"] == "passed"
    assert {one.options.get("sustain_s") for one in live_series(bench)} == {None, 12}
    first, second = (batch.sustain for batch in bench.batches if batch.sustain)
    assert (first.seconds, first.continues, second.seconds, second.continues) == (12, False, 4, True)


def test_settling_keeps_the_series_of_ten_warm_up_iterations(bench):
    bench.publish(warmup=10)
    bench.publish()
    assert [job.plan.get("settle") for job in bench.jobs()] == [None, True]
    assert len(live_series(bench)) == 1


@pytest.mark.parametrize("options", [{}, {"warmup": 10}, {"sustain_s": 4}], ids=str)
def test_reruns_measure_as_the_series_does(bench, options):
    for cost_ms in (10, 10, 10, 10, 15):
        bench.publish(cost_ms, **options)
    (regression,) = bench.regressions()
    assert regression["state"] == "confirmed"
    jobs = bench.jobs()
    assert any(job.kind == "compare" for job in jobs)
    assert len({tuple(job.plan.get(key) for key in ("warmup", "settle", "sustain_s")) for job in jobs}) == 1


def test_a_sustained_rerun_soon_gives_its_phone_back(bench):
    for phone in bench.phones.values():
        phone.run = sustaining(partial(PlayedPhone.run, phone), bench.batches, window_s=400)
    for cost_ms in (10, 10, 10, 15):
        bench.publish(cost_ms, sustain_s=400)
    assert [one["state"] for one in bench.regressions()] == ["confirmed"]
    assert max(job.plan["max_launches"] for job in bench.jobs() if job.kind == "compare") == 2


@pytest.mark.parametrize("options", [{}, {"warmup": 3}, {"sustain_s": 4}], ids=str)
def test_a_baseline_is_measured_as_its_cell_is(bench, options):
    bench.publish(10)
    bench.add_suite(15, workload={"options": [options], "devices": ["id=a"], "baseline": "net@main"})
    assert bench.night()["state"] == "failed"
    _, cell, budget = bench.jobs()
    assert (budget.kind, budget.verdict) == ("compare", "regressed")
    assert all(budget.plan.get(key) == cell.plan.get(key) for key in ("warmup", "settle", "sustain_s"))


def test_a_data_set_follows_a_sustained_run_that_slowed(bench, tmp_path):
    folder = write_workload(tmp_path / "net", 10)
    scenario = json.loads((folder / "scenario.json").read_text())
    scenario["resources"].append(
        {"buffer": {"uid": "in", "size": 4, "shader_access": "readonly", "src": "in.npy"}}
    )
    scenario["commands"][0]["dispatch_compute"]["bindings"].append({"set": 0, "id": 1, "resource_ref": "in"})
    (folder / "scenario.json").write_text(json.dumps(scenario))
    np.save(folder / "in.npy", np.ones(4, "u1"))
    np.save(tmp_path / "set.npy", np.ones((3, 4), "u1"))
    dataset = {
        "name": "set",
        "entry": "set.npy",
        "files": {"set.npy": bench.lab.blobs.put(tmp_path / "set.npy")},
    }
    bench.jitter = itertools.count(1, 0.1).__next__
    subject = bench.subject(10, folder) | {"dataset": dataset}
    job = bench.lab.submissions.submit({"subjects": [subject], "options": {"sustain_s": 8}}, "owner")
    bench.drain()
    (run,) = bench.read(runs.of_job, job)
    assert run.error is None
    assert run.result["sustained"]["stability"] < 1 and run.result["quality"]["samples"] == 3
    # As a sustained batch, each launch of samples would wait for a merely warm phone to cool.
    samples = [batch for batch in bench.batches if batch.launches[0].name.startswith("samples")]
    assert [(batch.sustain, batch.keep_hot) for batch in samples] == [(None, True)]


def test_a_budget_holds_for_the_worst_of_several_sustained_runs(bench):
    bench.jitter = itertools.chain([1, 1, 2], itertools.repeat(1)).__next__
    options = {"sustain_s": 4, "launches": 3, "warmup": 1}
    bench.add_suite(workload={"options": [options], "devices": ["id=a"], "max_latency_ms": 15})
    (failure,) = bench.night()["failed"]
    assert "20" in failure["message"] and "over the budget of 15 ms" in failure["message"]
