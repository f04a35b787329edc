"""The metrics of known rows, on both databases."""

import re
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from nxlab.documents.convert import iso
from nxlab.server.metrics.collector import MAX_DEVICES, MAX_REGRESSIONS, MAX_SERIES
from nxlab.store import counters, tables
from nxlab_agent.contract import Health
from support.postgres import Postgres
from support.prometheus import promtool
from support.seeded import SeededLab

SETTINGS = '[hosts.rack]\nssh = "nobody@127.0.0.1:1"\n[server]\npublic_url = "https://lab.example/"\n'
AWKWARD = '<script>"é,;\\\n} 1'


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def lab(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    with SeededLab(tmp_path, url, SETTINGS) as seeded:
        yield seeded


def test_readings_are_in_base_units_and_unknown_ones_are_absent(lab):
    lab.devices(["well"], busy_s=12)
    lab.devices(["blind"], health=Health(battery_percent=0))
    lab.devices(["gone"], condition="offline")
    lab.devices(["bad"], kind="virtual", quarantine="faults")
    scrape = lab.scrape()
    assert {one.name: one.value for one in scrape.samples if one.labels.get("device") == "well"} == {
        "nxlab_device_state": 1,
        "nxlab_device_temperature_celsius": 31.5,
        "nxlab_device_battery_ratio": 0.57,
        "nxlab_device_storage_free_bytes": 2 * 1024**2,
        "nxlab_device_busy_seconds_total": 12,
    }
    assert scrape.value("nxlab_device_battery_ratio", device="blind") == 0
    assert not scrape.find("nxlab_device_temperature_celsius", device="blind")
    assert not scrape.find("nxlab_device_battery_ratio", device="gone")
    counts = {(one.labels["state"], one.labels["virtual"]): one.value for one in scrape.find("nxlab_devices")}
    assert {key: count for key, count in counts.items() if count} == {
        ("idle", "false"): 2,
        ("offline", "false"): 1,
        ("quarantined", "true"): 1,
    }
    assert scrape.value("nxlab_info", url="https://lab.example") == 1


def test_a_host_is_down_only_if_something_was_expected_of_it(lab):
    lab.insert(tables.hosts, [{"name": "rack", "up": False}, {"name": "local", "up": False}])
    assert [(one.labels["host"], one.value) for one in lab.scrape().find("nxlab_host_up")] == [("rack", 0)]
    lab.devices(["phone"], host="local", condition="offline")
    assert lab.scrape().value("nxlab_host_up", host="local") == 0


def test_busy_time_grows_during_a_lease_but_stays_below_what_its_release_records(lab):
    started_at = time.time() - 600
    (number,) = lab.jobs(1, "running", at=started_at, attempt="running")
    lab.devices(["phone"], attempt_id=str(number), busy_s=1000)
    assert 1500 < lab.scrape().value("nxlab_device_busy_seconds_total") < 1000 + time.time() - started_at - 10


def test_the_queue_and_the_totals(lab):
    assert lab.scrape().value("nxlab_queue_longest_wait_seconds") == 0
    lab.jobs(2, "queued")
    lab.jobs(1, "queued", at=time.time() - 5000)
    lab.jobs(4, "running", at=1)
    with lab.lab.database.write() as connection:
        counters.add(connection, "attempts", 3, outcome="error", fault="device")
        for seconds in (0.05, 1, 70, 100_000):
            counters.observe(connection, "queue", seconds)
    scrape = lab.scrape()
    assert [scrape.value("nxlab_jobs", state=state) for state in ("queued", "running")] == [3, 4]
    assert scrape.value("nxlab_queue_runs") == 3
    assert 5000 <= scrape.value("nxlab_queue_longest_wait_seconds") < 6000
    assert [scrape.value("nxlab_attempts_total", fault=fault) for fault in ("device", "host")] == [3, 0]
    buckets = {
        one.labels["le"]: one.value
        for one in scrape.find("nxlab_stage_duration_seconds_bucket", stage="queue")
    }
    assert [buckets[le] for le in ("0.1", "1.0", "60.0", "300.0", "14400.0", "+Inf")] == [1, 2, 2, 3, 3, 4]
    assert scrape.value("nxlab_stage_duration_seconds_sum", stage="queue") == pytest.approx(100_071.05)


def test_results(lab):
    bare = dict.fromkeys(("cycles", "output_passed", "output_max_error")) | {"counters": {}, "layers": []}
    bare["readings"] = [{"metric": "latency", "unit": "ms", "value": 4.0}]
    lab.devices(["awkward"], model=AWKWARD)
    lab.devices(["real"])
    lab.devices(["virtual"], kind="virtual")
    lab.series(["full"], {"layers": [{"name": AWKWARD, "cycles": 7}]}, model=AWKWARD)
    lab.series(["bare@main"], bare, suite=None, kind="virtual")
    lab.series(["retired"], retired_at=1)
    scrape = lab.scrape()
    promtool("check", "metrics", input=scrape.text)
    assert (
        scrape.value("nxlab_result_layer_cycles", layer=AWKWARD, device_model=AWKWARD, virtual="false") == 7
    )
    assert [one.value for one in scrape.find("nxlab_result_stall_cycles")] == [23, 22, 21, 20, 19, 18]
    published = {"suite": "@published", "workload": "bare@main", "virtual": "true"}
    assert {one.name: one.value for one in scrape.samples if published.items() <= one.labels.items()} == {
        "nxlab_result_timestamp_seconds": 1_700_000_000,
        "nxlab_result_latency_seconds": 0.004,
        "nxlab_result_latency_p95_seconds": 0.005,
    }
    assert not scrape.find("nxlab_result_latency_seconds", workload="retired")


def test_scores_are_capped_and_may_be_zero(lab):
    score = {"name": "flip", "against": "target", "dataset": "example"}
    lab.devices(["phone"])
    lab.series(["w"], {"scores": [{**score, "output": n, "value": n / 10} for n in range(9)]})
    found = lab.scrape().find("nxlab_result_score", score="flip", against="target")
    assert {one.labels["output"]: one.value for one in found} == {str(n): n / 10 for n in range(8)}


def test_only_open_regressions_of_live_series_count(lab):
    lab.devices(["phone"])
    lab.series(["w"])
    lab.series(["on-a-retired-model"], model="Retired")
    lab.regressions("w", 2)
    lab.regressions("w", state="unconfirmed")
    lab.regressions("w", state="unconfirmed", direction="improved")
    lab.regressions("w", closed_at=2)
    lab.regressions("on-a-retired-model")
    scrape = lab.scrape()
    promtool("check", "metrics", input=scrape.text)
    totals = {
        one.labels["state"]: one.value for one in scrape.find("nxlab_regressions_open", virtual="false")
    }
    assert totals == {"confirmed": 2, "unconfirmed": 1}
    assert sorted(one.labels["regression"] for one in scrape.find("nxlab_regression_ratio")) == [
        "1",
        "2",
        "3",
    ]
    assert scrape.value("nxlab_regression_timestamp_seconds", regression="2") == 1_700_000_000


def test_caps_drop_what_matters_least_and_say_so(tmp_path):
    with SeededLab(tmp_path) as lab:
        lab.devices(["a-gone"], condition="offline", kind="virtual")
        lab.devices(f"phone-{n}" for n in range(MAX_DEVICES))
        lab.series(["a-virtual"], {"measured_at": iso(1_800_000_000)}, kind="virtual")
        lab.series(["an-old-one"], {"measured_at": iso(1_600_000_000)})
        lab.series(f"w{n}" for n in range(MAX_SERIES))
        lab.regressions("w0", MAX_REGRESSIONS)
        lab.regressions("w0", 3, state="unconfirmed")
        scrape = lab.scrape()
    dropped = {one.labels["what"]: one.value for one in scrape.find("nxlab_metrics_dropped")}
    assert dropped == {"devices": 1, "series": 2, "cells": 0, "regressions": 3}
    assert not scrape.find("nxlab_regression_ratio", state="unconfirmed")
    assert scrape.value("nxlab_devices", state="offline", virtual="true") == 1
    assert not scrape.find("nxlab_device_state", device="a-gone")
    results = [one for one in scrape.samples if one.name.startswith("nxlab_result_")]
    assert {one.labels["workload"] for one in results} == {f"w{n}" for n in range(MAX_SERIES)}
    assert len(results) == 31 * MAX_SERIES


def sqlite_steps(lab):
    """The instructions that SQLite executes for a scrape: a cost that load cannot change."""
    steps = []

    def watch(connection, *_):
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)

    lab.exposition()  # reads the schema
    sa.event.listen(sa.Engine, "before_cursor_execute", watch)
    try:
        lab.exposition()
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", watch)
    return len(steps)


def test_a_scrape_reads_no_history_and_only_counts_the_queue(tmp_path):
    with SeededLab(tmp_path) as lab:
        lab.devices(["phone"])
        lab.series(["w"])

        def grow(finished, queued):
            lab.jobs(finished, "passed", attempt="passed")
            lab.points("w", finished)
            lab.jobs(queued, "queued")
            return sqlite_steps(lab)

        small, longer, deeper = grow(200, 200), grow(1800, 1), grow(1, 1800)
    assert longer - small < 50
    assert (deeper - longer) / 1800 < 8  # a step along two indexes


def test_the_manual_lists_every_metric(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text()
    with SeededLab(tmp_path) as lab:
        exported = set(re.findall(r"^# TYPE (\w+)", lab.scrape().text, re.MULTILINE))
    assert set(re.findall(r"^\| `(nxlab_\w+)", manual, re.MULTILINE)) == exported
