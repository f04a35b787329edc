"""Heat, warm-up, sustained runs and operators off NX, on scripted devices."""

import json
import re

import pytest

from support.scripted import QUICK, QUICK_FLAGS, SHARPEN
from support.virtual import wait_until
from support.workloads import VGFS

pytestmark = pytest.mark.docker

TIMING = {"capture": False, "launches": 1}


def on(lab, device, source=SHARPEN, **options):
    job = lab.finish(source, device=f"id={device}", **options)
    return job, job["runs"][0]


def test_a_warm_phone_with_status_0_is_held_and_its_readings_are_given(lab, pool):
    warm, cool = pool.ids
    pool.fault(warm, "warm")
    pool.until(warm, state="held")
    assert "thermal status 0, GPU 84.0 °C, skin 48.5 °C" in lab.device(warm)["reason"]
    job = lab.finish(SHARPEN, device="kind=virtual", **QUICK)
    assert job["runs"][0]["device"]["id"] == cool
    shown = lab.run("status", job["id"]).stdout
    assert "thermal status 0" in shown
    assert "not throttled" not in shown


def test_a_vendors_cap_holds_a_phone_and_a_shared_sensor_does_not(lab, pool):
    capped, shared = pool.ids
    pool.fault(capped, "vendor-cap")
    pool.fault(shared, "shared-sensor")
    pool.until(capped, state="held")
    assert "clock limit lowered to 60 %" in lab.device(capped)["reason"]
    (run,) = lab.finish(SHARPEN, device="kind=virtual", **TIMING, warmup=1, sustain_s=1)["runs"]
    assert (run["state"], run["device"]["id"], len(run["attempts"])) == ("passed", shared, 1)
    assert (run["sustained"]["sensor"], run["conditions"]["gpu_after_c"]) == ("skin", None)


def test_battery_saver_is_shown_and_has_a_series_of_its_own(lab, pool):
    device, nightly = pool.ids[0], {**TIMING, "warmup": 1, "name": "saving", "publish": "main"}
    on(lab, device, **nightly)
    pool.phones[device].shell("settings put global low_power 1")
    try:
        job, _ = on(lab, device, **nightly)
    finally:
        pool.phones[device].shell("settings delete global low_power")
    assert "battery saver ON" in " ".join(lab.run("status", job["id"]).stdout.split())
    variants = [
        one["variant"]
        for one in lab.client.series(retired=True)["series"]
        if one["name"].startswith("saving")
    ]
    assert sorted(variants) == [min(variants), f"{min(variants)} battery_saver=yes"]


def test_by_default_the_warm_up_outlasts_a_ramp_and_a_given_one_is_obeyed(lab, pool):
    ramping, steady = pool.ids
    pool.fault(ramping, "ramp")
    job, run = on(lab, ramping, **TIMING)
    assert (job["plan"]["warmup"], job["plan"]["settle"]) == (10, True)
    assert run["latency_ms"]["median"] == pytest.approx(2, rel=0.05)
    # 0.3 s is 75 iterations of 4 ms.
    assert run["warmup"]["settled"] and 75 <= run["warmup"]["iterations"] <= 150
    assert abs(run["latency_ms"]["drift_percent"]) < 2
    assert on(lab, steady, **TIMING)[1]["warmup"] == {"iterations": 10, "settled": True}

    before = len(pool.phones[ramping].launches())
    job, run = on(lab, ramping, **TIMING, warmup=1, repeat=120)
    (launch,) = pool.phones[ramping].launches()[before:]
    assert launch["arguments"][launch["arguments"].index("--repeat") + 1] == "121"
    assert run["warmup"] == {"iterations": 1, "settled": None}
    assert run["latency_ms"]["drift_percent"] == pytest.approx(-50, abs=2)
    shown = " ".join(lab.run("status", job["id"]).stdout.split())
    assert re.search(r"drift -(49|50)\.\d %", shown)
    assert "Leave out --warmup" in shown


def test_the_gpu_clock_is_that_of_the_work(lab, pool):
    pool.script(wall_s=0.6)
    conditions = on(lab, pool.ids[0], **TIMING, warmup=1)[1]["conditions"]
    assert [conditions[f"gpu_{key}"] for key in ("khz", "median_khz", "limit_khz")] == [
        700_000,
        700_000,
        900_000,
    ]
    assert pool.phones[pool.ids[0]].shell("cat /sys/class/devfreq/*/cur_freq").strip() == "150000000"


def test_a_sustained_run_shows_when_it_slowed_and_its_worst_window_meets_the_budget(lab, pool, tmp_path):
    device = pool.ids[0]
    pool.script(wall_s=0.3)
    pool.fault(device, "heats=5")
    flags = ["--device", f"id={device}", "--sustain", "10s", "--warmup", 1, "--no-mlia", "--out", tmp_path]
    job = lab.json("submit", SHARPEN, *flags, "--max-latency", 2.5, code=1)
    (run,) = job["runs"]
    assert job["error"]["code"] == "too-slow" and "worst window" in job["error"]["message"]
    assert run["cycles"]["total"] > 0 and run["outputs"]["passed"]
    series = run["sustained"]["series"]
    latencies = [window["latency_ms"] for window in series]
    assert series[-2]["at_s"] < 10 <= series[-1]["at_s"]
    assert (latencies[0], latencies[-1]) == pytest.approx((2, 3.2), rel=0.05)
    assert run["latency_ms"]["median"] == max(latencies)
    assert run["sustained"]["stability"] == min(latencies) / max(latencies)
    assert run["sustained"]["slowed_after_s"] == max(one["at_s"] for one in series if one["latency_ms"] < 2.5)
    assert series[0]["temperature_c"] < series[-1]["temperature_c"] == 72
    assert len(list(tmp_path.rglob("*window*/profiling.json"))) == 1

    assert lab.json("verify")["damaged"] == []

    journal = pool.phones[device].launches()[-len(series) :]
    assert journal[-1]["hot"] and not any(launch["fixed_performance"] for launch in journal)
    assert run["conditions"]["rested"].startswith("thermal status 0")
    assert "stability 6" in lab.run("status", job["id"], code=None).stdout
    page = lab.client.report(job["id"])
    assert "Temperature in °C, GPU" in page and page.count('r="3"') == 2 * len(series)

    after = on(lab, device, **TIMING, warmup=1)[1]
    assert after["latency_ms"]["median"] == pytest.approx(2, rel=0.05)
    assert not after["notes"] and len(after["attempts"]) == 1


def test_a_sustained_run_stops_at_the_safe_temperature(lab, pool):
    pool.script(wall_s=0.3)
    phone = pool.phones[pool.ids[0]]
    job = lab.client.submit(
        SHARPEN, device=f"id={pool.ids[0]}", sustain_s=600, warmup=1, capture=False, launches=2
    )
    wait_until(lambda: any(event["text"] == "window 2" for event in lab.client.events(job["id"])["events"]))
    phone.shell("cmd thermalservice override-status 4")
    try:
        job = lab.client.wait(job["id"])
    finally:
        phone.shell("cmd thermalservice reset")
    (run,) = job["runs"]
    assert (job["state"], job["error"]["code"]) == ("failed", "overheated")
    assert run["sustained"]["ended"] == "unsafe"
    assert run["sustained"]["series"][-1]["at_s"] < 60
    assert len(run["latency_ms"]["samples"]) == 1


def test_a_driver_with_no_statistics_keeps_latency_and_outputs_but_does_not_pass(lab, pool):
    device = pool.ids[0]
    pool.fault(device, "no-statistics")
    job, run = on(lab, device, **QUICK)
    assert (job["state"], job["error"]["code"], len(run["attempts"])) == ("error", "no-statistics", 1)
    assert "--no-capture" in job["error"]["message"]
    assert (run["cycles"], run["off_nx"], run["outputs"]["passed"]) == (None, None, True)
    assert run["latency_ms"]["median"] == pytest.approx(2, rel=0.05)
    assert on(lab, device, **QUICK, capture=False)[0]["state"] == "passed"


def test_an_operator_that_leaves_nx_is_listed_and_is_no_improvement_in_a_series(lab, pool):
    device = pool.ids[0]
    nightly = {**QUICK, "name": "falls", "publish": "main"}
    whole = [on(lab, device, **nightly)[1] for _ in range(2)][-1]
    pool.fault(device, "shader-fallback")
    job, run = on(lab, device, **nightly)
    assert (job["state"], whole["off_nx"]) == ("passed", [])
    assert [(one["type"], one["location"], one["float"]) for one in run["off_nx"]] == [
        ("Conv2D", "mix", False)
    ]
    assert run["cycles"]["total"] < 0.95 * whole["cycles"]["total"]
    assert re.search(r"off NX +Conv2D \(at mix\)", lab.run("status", job["id"]).stdout)
    assert on(lab, device, **nightly)[0]["state"] == "passed"
    assert not [one for one in lab.client.jobs(100)["jobs"] if one["name"] == "confirming falls: cycles"]


def test_float_operators_are_named_and_cycles_give_no_verdict_across_unlike_lists(lab, pool):
    where = ["--device", f"id={pool.ids[0]}", *QUICK_FLAGS, "--max-launches", 2]
    job = lab.json("compare", SHARPEN, VGFS / "mixed.vgf", *where, code=None)
    assert re.search(r"2 of 3: Add .*, Abs .*int8", job["subjects"][1]["notes"][-1])
    a, b = (job["runs"][0]["comparison"][side] for side in "ab")
    assert [layer["operators"][0]["type"] for layer in b["cycles"]["layers"]] == ["LogicalNot"]
    assert (a["off_nx"], [one["type"] for one in b["off_nx"]]) == ([], ["Add", "Abs"])
    assert [result["metric"] for result in job["results"]] == [
        "latency",
        "session_memory",
        "peak_memory",
        "load",
        "outputs",
    ]
    assert any("Cycles give no verdict" in note for note in b["notes"])


@pytest.mark.parametrize("fault", ["clear", "no-statistics"])
@pytest.mark.parametrize(("name", "off_nx"), [("reshape.vgf", []), ("float.vgf", ["Sigmoid"])])
def test_a_graph_with_no_work_for_nx_passes_with_a_note(lab, pool, fault, name, off_nx):
    pool.fault(pool.ids[0], fault)
    job, run = on(lab, pool.ids[0], VGFS / name, **QUICK)
    assert (job["state"], run["cycles"], len(run["attempts"])) == ("passed", None, 1), json.dumps(
        job["error"]
    )
    assert [one["type"] for one in run["off_nx"]] == off_nx
    assert run["latency_ms"] and "no work for NX" in run["notes"][0]
