"""A device whose times are emulated launches only as much as checks the outputs."""

import json

import pytest

from nxlab.jobs import views
from nxlab.server.web import pages
from nxlab.store import jobs

BRIEF, FULL = (2, 2, 1, False), (5, 50, 10, True)


def planned(bench, **options):
    job = bench.read(views.document, bench.read(jobs.get, bench.submit(**options)))
    return (*(job["plan"][key] for key in ("launches", "repeat", "warmup")), "settle" in job["plan"])


@pytest.mark.parametrize(
    ("options", "plan"),
    [
        ({}, BRIEF),
        ({"repeat": 7}, (2, 7, 1, False)),
        ({"launches": 5}, FULL),
        ({"max_latency_ms": 9}, FULL),
        ({"name": "net", "publish": "main"}, FULL),
    ],
)
def test_only_a_run_that_asks_nothing_of_times_is_cut_short(bench, options, plan):
    bench.plug("own", kind="host")
    assert planned(bench, device="kind=host", **options) == plan
    assert planned(bench, device="id=a") == planned(bench) == FULL


def test_a_brief_run_checks_its_outputs_in_two_launches(bench):
    bench.plug("own", kind="host")
    job = bench.submit(device="kind=host")
    bench.drain()
    (run,) = bench.read(views.document, bench.read(jobs.get, job))["runs"]
    assert (run["state"], run["outputs"]["passed"], len(run["latency_ms"]["samples"])) == ("passed", True, 2)
    assert "--launches N times it in full" in bench.read(pages.job, bench.lab.library, job)
    assert not list((bench.lab.artifacts.jobs / job).rglob("trial-*"))


def test_scripted_timings_are_taken_in_full(bench):
    pool = bench.lab.home.root / "virtual" / "pool.json"
    pool.parent.mkdir(exist_ok=True)
    members = [
        {"name": name, "serial": name, "hardware_id": name, "model": "V", "container_id": name}
        for name in "vw"
    ]
    for name in "vw":
        bench.plug(name, kind="virtual")
    bench.lab.fleet.refresh = lambda *_, **__: None  # the pool's containers are only on paper
    pool.write_text(json.dumps({"devices": members, "scripts": {"w": "{}"}}))
    assert planned(bench, device="kind=virtual,id=v") == BRIEF
    assert planned(bench, device="kind=virtual,id=w") == planned(bench, device="kind=virtual") == FULL
