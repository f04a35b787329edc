"""A real Prometheus scrapes a lab that runs a suite on virtual devices."""

import json
import math
import re
import time
from pathlib import Path

import httpx
import psycopg
import pytest

from support.lab import LabFolder
from support.postgres import Postgres
from support.prometheus import Prometheus, Scrape, dashboards, fill, promtool
from support.scored_suite import scored_night
from support.scripted import QUICK, SHARPEN
from support.virtual import wait_until

pytestmark = pytest.mark.docker

HEAVIER = Path(__file__).parents[2] / "data/vgf/heavier.vgf"
SCRIPT = {"latency_ms": 2, "launch_noise": 0.001, "iteration_noise": 0.001}
DAY_S = 86400
OF_A_MONTH = (
    "nxlab_incident_|least_change"  # these take many nights, so tests/server/web/test_month.py asks them
)


def add_suite(lab, more=""):
    hour = (time.gmtime().tm_hour + 12) % 24  # never during the test
    path = lab.home / "nightly.toml"
    path.write_text(
        f'cron = "0 {hour} * * *"\nzone = "UTC"\ndevices = "kind=virtual"\n'
        "[options]\nlaunches = 3\nrepeat = 3\nwarmup = 1\nmlia = false\n"
        f"[[workloads]]\npath = {json.dumps(str(SHARPEN))}\n{more}"
    )
    lab.client.add_suite(path)


def night(lab):
    return lab.client.wait_night(lab.client.run_suite("nightly")["id"])


def test_every_query_of_every_dashboard_finds_data(tmp_path):
    with LabFolder(tmp_path / "lab") as lab:
        url = lab.serve()
        token = lab.client.create_token("prometheus", "viewer")["token"]
        assert httpx.get(f"{url}/metrics", trust_env=False).status_code == 401
        with Prometheus(tmp_path / "prometheus", url, token) as prometheus:
            lab.client.virtual_up(1, script=SCRIPT)
            add_suite(lab)
            assert [night(lab)["state"] for _ in range(2)] == ["passed", "passed"]
            add_suite(lab, f"replace = {{network = {json.dumps(str(HEAVIER))}}}")
            (regression,) = night(lab)["regressed"]
            job = lab.finish(SHARPEN, device="kind=virtual", name="sharpen", publish="main", **QUICK)

            scored_night(lab, tmp_path, "kind=virtual")
            (fall,) = scored_night(lab, tmp_path, "kind=virtual", worse=True)["regressed"]

            scrape = Scrape.of(url, token)
            assert scrape.value("nxlab_regression_score_change") == fall["score"]["difference"]
            promtool("check", "metrics", input=scrape.text)
            (run,), published = job["runs"], {"workload": "sharpen@main", "virtual": "true"}
            assert (
                scrape.value("nxlab_result_latency_seconds", **published)
                == run["latency_ms"]["median"] / 1000
            )
            assert scrape.value("nxlab_result_cycles", **published) == run["cycles"]["total"]
            assert (
                scrape.value("nxlab_regression_ratio", regression=str(regression["id"]))
                == regression["ratio"]
            )

            wait_until(lambda: prometheus.now('nxlab_result_cycles{workload="sharpen@main"}'))
            (alert,) = wait_until(lambda: prometheus.firing("NxlabRegression"))
            assert f"nxlab regressions show {regression['id']}" in alert["annotations"]["description"]
            for board in dashboards().values():
                check_dashboard(prometheus, board)
            rules = prometheus.get("rules")["groups"][0]["rules"]
            assert {rule["health"] for rule in rules} == {"ok"}
            lab.client.virtual_fault(run["device"]["id"], "unplug")  # which the alerts of outages need
            wait_until(lambda: prometheus.now("nxlab_device_unwell_seconds"))
            for name in {name for rule in rules for name in re.findall(r"nxlab_\w+", rule["query"])}:
                assert prometheus.now(name) or re.search(OF_A_MONTH, name), name

            lab.client.accept(regression["id"], "a larger network")
            assert not Scrape.of(url, token).find("nxlab_regression_ratio")


def check_dashboard(prometheus, board):
    variables = prometheus.variables(board)
    if "suite" in variables and variables["suite"] != ".*":
        variables |= {"suite": "nightly", "workload": "sharpen"}  # the one with a regression to mark
    for panel in board["panels"]:
        for target in panel["targets"]:
            ask = prometheus.now if target["instant"] else prometheus.lately
            found = ask(fill(target["expr"], variables))
            where = f"{board['title']}, {panel['title']}: {target['expr']}"
            assert any(math.isfinite(value) for _, value in found) or re.search(OF_A_MONTH, target["expr"]), (
                where
            )
            # A legend or a link that names a label which the query drops would come out blank.
            named = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
            named += re.findall(r"__(?:field\.labels|data\.fields)\.(\w+)", json.dumps(panel))
            assert all(set(named) <= labels.keys() for labels, _ in found), where
    for marks in board["annotations"].get("list", []):
        if re.search(OF_A_MONTH, marks["expr"]):
            continue
        marked = prometheus.lately(fill(marks["expr"], variables))
        assert len(marked) == (
            2 if variables["suite"] == ".*" else 1
        )  # the other suite's is a fall in scores
        assert all(0 < time.time() - at_ms / 1000 < 3600 for _, at_ms in marked)


def durable(scrape):
    """All but what is read afresh from the disk and the devices."""
    return {
        (one.name, *sorted(one.labels.items())): one.value
        for one in scrape.samples
        if re.match(r"nxlab_(result|suite|regression|jobs|attempts|stage|device_busy)", one.name)
        and one.labels.get("device_model") != ""  # adb lists a lost address for a minute more
    }


@pytest.mark.parametrize("jobs", [5, pytest.param(1000, marks=[pytest.mark.long, pytest.mark.timeout(7200)])])
def test_a_stopped_nightly_a_retired_device_many_jobs_and_a_restart(tmp_path, jobs):
    with (
        Postgres() as postgres,
        LabFolder(
            tmp_path / "lab", environment={"NXLAB_DATABASE_URL": (database := postgres.new_database())}
        ) as lab,
    ):
        url = lab.serve()
        token = lab.client.create_token("prometheus", "viewer")["token"]
        with Prometheus(tmp_path / "prometheus", url, token) as prometheus:
            lab.client.virtual_up(1, "Kept", SCRIPT)
            lab.client.virtual_up(1, "Retired", SCRIPT)
            (retired,) = [one["id"] for one in lab.client.devices("model=Retired,kind=virtual")["devices"]]
            add_suite(lab)
            assert night(lab)["state"] == "passed"
            wait_until(lambda: prometheus.now('nxlab_result_cycles{device_model="Retired"}'))
            assert not prometheus.firing("NxlabSuiteStale")

            lab.client.virtual_fault(retired, "unplug")
            wait_until(lambda: lab.device(retired)["state"] == "offline")
            lab.client.remove_device(retired)
            wait_until(lambda: not prometheus.now('{device_model="Retired"}'))

            before = Scrape.of(url, token)
            subject = lab.client.subject(SHARPEN)
            options = QUICK | {"device": "model=Kept,kind=virtual", "launches": 1, "capture": False}
            ids = [
                lab.client.submit(subject, name=f"try-{n}", labels={"commit": f"c0ffee{n}"}, **options)["id"]
                for n in range(jobs)
            ]
            assert {lab.client.wait(job)["state"] for job in ids} == {"passed"}
            after = Scrape.of(url, token)
            assert durable(after).keys() == durable(before).keys()
            passed = [one.value("nxlab_jobs_finished_total", state="passed") for one in (before, after)]
            assert passed[1] - passed[0] == jobs
            values = {value for one in after.samples for value in one.labels.values()}
            assert not [
                value for value in values if value in ids or re.search(r"c0ffee|try-|[0-9a-f]{12}", value)
            ]

            lab.kill()
            wait_until(lambda: not prometheus.now("nxlab_result_cycles"))
            lab.serve(int(url.rpartition(":")[2]))
            assert durable(Scrape.of(url, token)) == durable(after)
            ((_, cycles),) = wait_until(lambda: prometheus.now("nxlab_result_cycles"))
            assert cycles == after.value("nxlab_result_cycles", device_model="Kept")

            with psycopg.connect(database) as connection:  # two days pass, and no night runs
                connection.execute("UPDATE suites SET stale_at = stale_at - %s", [2 * DAY_S])
            (alert,) = wait_until(lambda: prometheus.firing("NxlabSuiteStale"))
            assert alert["labels"]["suite"] == "nightly"
            night(lab)
            wait_until(lambda: not prometheus.firing("NxlabSuiteStale"))
