"""From points to regressions, on both databases, with phones that the test plays."""

import logging
import shutil
import threading

import pytest
from prometheus_client import generate_latest

from nxlab.errors import InputError
from nxlab.server.coordinator import nightly
from nxlab.server.metrics.collector import LabCollector
from nxlab.store import suites, tables
from nxlab.store.enums import RegressionState
from nxlab.tracking.regressions import confirmations, decisions, views
from nxlab.tracking.suites import views as suite_views
from support.lab import LabFolder
from support.played import write_workload
from support.workloads import VGFS

one_database = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def _nothing_fails_in_the_background(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


def settled(bench, count=4, **suite):
    bench.add_suite(each="device", **suite)
    for _ in range(count):
        assert bench.night()["state"] == "passed"


def close(bench, regression, state, reason=None):
    with bench.lab.database.write() as connection:
        decisions.close(connection, regression["id"], RegressionState(state), "owner", reason)


@one_database
def test_a_spike_and_two_steps_give_exactly_two_alerts(bench, tmp_path):
    bench.add_suite(10)
    states = []
    for night in range(50):
        bench.spike = 1.4 if night == 17 else 1.0
        if night in (30, 40):
            bench.add_suite({30: 13, 40: 14.04}[night])
        states.append(bench.night()["state"])
    assert [night for night, state in enumerate(states) if state != "passed"] == [*range(30, 50)]
    assert [alert.event for alert in bench.alerts()] == ["regression", "regression"]
    first, second = bench.regressions()
    assert (first["causes"], second["causes"]) == (["model"], ["model"])
    assert (first["ratio"], second["ratio"]) == pytest.approx((1.3, 1.08), abs=0.025)
    points = bench.read(views.history, first["series"]["id"])["points"]
    assert (len(points), points[17]["latency_mark"]) == (50, "cleared")

    with LabFolder(tmp_path / "bench") as lab:
        (history,) = lab.json("history", "s", "--changes", "--limit", 1)["histories"]
        shown = lab.run("history", "s", "--changes").stdout
    changes = history["changes"]
    assert [change["first_bad"]["id"] for change in changes] == [points[30]["id"], points[40]["id"]]
    assert [change["ratio"] for change in changes] == pytest.approx([1.3, 1.08], abs=0.025)
    assert shown.count("latency step") == 2 and "unchecked by reruns" in shown


def test_a_suspect_waits_for_its_phone_and_is_taken_up_when_it_returns(bench):
    settled(bench)
    bench.add_suite(12, each="device")
    night = bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.play()
    bench.set_away("a")
    bench.set_away("b")
    bench.drain()
    report = bench.read(suite_views.night, night)
    (found,) = report["unconfirmed"]
    assert (report["state"], found["waiting_for"], bench.alerts()) == ("partial", [found["device"]], [])

    bench.set_away(found["device"], False)
    bench.drain()
    assert [(one["state"], one["causes"]) for one in bench.regressions()] == [("confirmed", ["model"])]
    assert len(bench.alerts()) == 1
    bench.set_away("a", False)
    bench.set_away("b", False)
    later = bench.night()
    assert (later["state"], [one["id"] for one in later["still_open"]]) == ("failed", [found["id"]])


def test_two_workers_at_once_repeat_nothing(bench):
    settled(bench)
    bench.add_suite(12, each="device")
    before, night, labs = len(bench.jobs()), bench.start(), [bench.lab, bench.worker()]

    def work(lab):
        nightly.run_nights(lab.nights)
        nightly.judge_points(lab.confirmations, lab.stopping)

    for _ in range(100):
        threads = [threading.Thread(target=work, args=(lab,)) for lab in labs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if not bench.play() and not bench.read(suites.running_nights):
            break
    (found,) = bench.read(suite_views.night, night)["regressed"]
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    assert sorted(job.id for job in bench.jobs()[before + 1 :]) == sorted(evidence["jobs"])
    assert (len(bench.alerts()), len(bench.read(views.history, found["series"]["id"])["points"])) == (1, 10)


@one_database
def test_undoing_a_regression_closes_it(bench):
    settled(bench)
    bench.add_suite(12, each="device")
    bench.night()
    bench.add_suite(10, each="device")
    report = bench.night()
    assert (report["state"], len(report["improved"]), report["still_open"]) == ("passed", 1, [])
    assert [(one["direction"], one["state"], one["open"]) for one in bench.regressions()] == [
        ("regressed", "recovered", False),
        ("improved", "confirmed", False),
    ]


@one_database
@pytest.mark.parametrize("state", ["accepted", "dismissed"])
def test_nights_fail_until_their_regression_is_closed(bench, state):
    settled(bench, 3)
    bench.add_suite(12, each="device")
    nights = [bench.night() for _ in range(2)]
    close(bench, nights[0]["regressed"][0], state, "two more layers")
    nights.append(bench.night())
    assert [bench.read(suite_views.night, one["id"])["state"] for one in nights] == [
        "failed",
        "failed",
        "passed",
    ]


@one_database
@pytest.mark.parametrize(
    "change", [{"options": [{"repeat": 9}]}, {"name": "renamed"}, {"devices": ["model=Other"]}], ids=str
)
def test_an_open_regression_outlives_a_change_to_its_workload(bench, change):
    bench.plug("c", model="Other")
    settled(bench, 3, workload={"devices": ["id=a"]})
    bench.add_suite(12, workload={"devices": ["id=a"]})
    (found,) = bench.night()["regressed"]
    said, _ = bench.add_suite(12, workload={"devices": ["id=a"], **change})
    assert f"Regression {found['id']} stays open" in said
    bench.add_suite(12, workload={"devices": ["id=a"], **change})
    night = bench.night()
    assert (night["state"], [one["id"] for one in night["still_open"]]) == ("failed", [found["id"]])
    assert f'regression="{found["id"]}"' in generate_latest(LabCollector(bench.lab)).decode()
    (said,) = bench.add_suite(10, workload={"name": "another"})[:1]
    assert ("is closed" in said, bench.night()["state"]) == (
        (False, "failed") if "name" in change else (True, "passed")
    )


@one_database
@pytest.mark.parametrize(
    ("costs", "states"),
    [([10], ["passed"]), ([12, 11, 10], ["failed", "failed", "passed"]), ([12, 9], ["failed", "passed"])],
)
def test_a_regression_recovers_under_other_options(bench, costs, states):
    settled(bench, 3)
    bench.add_suite(12, each="device")
    bench.night()
    for cost, state in zip(costs, states, strict=True):
        bench.add_suite(cost, each="device", workload={"options": [{"repeat": 9}]})
        assert bench.night()["state"] == state
    assert bench.regressions()[0]["state"] == "recovered"


@one_database
def test_a_suspect_that_nothing_can_watch_any_more_waits_for_a_person(bench):
    settled(bench)
    bench.slowness = {phone: 1.3 * slowness for phone, slowness in bench.slowness.items()}
    assert bench.night()["state"] == "passed"
    bench.add_suite(each="device", workload={"options": [{"repeat": 9}]})
    night = bench.night()
    assert (night["state"], [one["watched"] for one in night["unconfirmed"]]) == ("partial", [False])


@one_database
def test_a_workload_that_is_no_longer_scored_does_not_pass_its_nights(bench, tmp_path):
    shutil.rmtree(write_workload(tmp_path / "unchecked", 10) / "expected")
    workload = {"subject": bench.subject(10, tmp_path / "unchecked"), "devices": ["id=a"]}
    settled(bench, 1, workload=workload)
    with bench.lab.database.write() as connection:
        scored = {"point_id": 1, "metric": "psnr:0:target:0123456789ab", "value": 30, "disputed": False}
        connection.execute(tables.readings.insert(), scored)
    assert [bench.night()["state"] for _ in range(2)] == ["partial"] * 2
    settled(bench, 1, workload=workload | {"options": [{"timing_only": True}]})


@one_database
def test_a_result_that_joined_no_series_does_not_pass_its_night(bench):
    settled(bench, 3)
    bench.add_suite(12)
    night = bench.start()
    bench.add_suite(12, workload={"options": [{"repeat": 9}]})
    bench.drain()
    assert bench.read(suite_views.night, night)["state"] == "partial"


@one_database
@pytest.mark.parametrize("state", ["accepted", "dismissed"])
def test_closing_an_unconfirmed_one_stops_its_reruns_for_good(bench, state):
    settled(bench)
    bench.set_away("b")
    bench.slowness["a"] *= 1.2
    (found,) = bench.night()["unconfirmed"]
    with pytest.raises(InputError, match="--reason"):
        close(bench, found, "accepted", " ")
    close(bench, found, state, "a new case")
    with pytest.raises(InputError, match="already closed"):
        close(bench, found, state, "again")
    before = len(bench.jobs())
    bench.night()
    assert [job.user for job in bench.jobs()[before:]] == ["suite:s"]
    assert [(one["state"], one["closed_by"]) for one in bench.regressions()] == [(state, "owner")]


@one_database
@pytest.mark.parametrize(("firmware", "causes"), [("first", ["runner"]), ("second", ["runner", "firmware"])])
def test_an_update_of_the_phones_own_app_is_blamed_on_the_runner(bench, firmware, causes):
    settled(bench)
    bench.app = "updated-app"
    for phone in "ab":
        bench.slowness[phone] *= 1.15
        bench.firmware[phone] = firmware
    assert bench.night()["regressed"] == []
    assert [one["causes"] for one in bench.night()["regressed"]] == [causes]


@one_database
@pytest.mark.parametrize(("cost_ms", "causes"), [(10, ["toolchain"]), (11, ["model", "toolchain"])])
def test_a_slower_export_is_blamed_on_the_new_toolchain(bench, cost_ms, causes):
    settled(bench, workload={"subject": bench.model(10)})
    bench.toolchain, bench.toolchain_slowness["second"] = "second", 1.15
    bench.add_suite(workload={"subject": bench.model(cost_ms)}, each="device")
    (found,) = bench.night()["regressed"]
    assert (found["causes"], len(bench.alerts())) == (causes, 1)
    assert bench.night()["regressed"] == []


@one_database
def test_only_like_results_share_a_series(bench):
    bench.plug("v", kind="virtual")
    for options in (
        {},
        {"launches": 7},
        {"device": "id=b"},
        {"repeat": 9},
        {"statistics_mode": 0},
        {"device": "id=v"},
    ):
        bench.publish(**options)
    bench.submit(name="net", device="id=a")
    bench.drain()
    lengths = {
        (one["virtual"], one["options"]["repeat"], one["options"]["statistics_mode"]): len(
            bench.read(views.history, one["id"])["points"]
        )
        for one in bench.read(views.all_series)
    }
    assert lengths == {(False, 50, 1): 3, (False, 9, 1): 1, (False, 50, 0): 1, (True, 50, 1): 1}

    bench.conditions = {"screen_on": False}
    bench.publish(10, device="id=b")
    assert bench.regressions() == []
    assert (len(bench.read(views.all_series)), len(bench.read(views.all_series, retired=True))) == (4, 5)


@one_database
def test_older_artifacts_that_end_late_are_kept_but_not_judged(bench):
    for _ in range(3):
        bench.publish(10)
    old, new = (bench.submit(cost, name="net", publish="main", device="id=a") for cost in (10, 12))
    bench.play(only=new)
    bench.drain()
    (series,) = bench.read(views.all_series)
    assert series["latest"]["job"] == new
    assert [one["job"] for one in bench.read(views.history, series["id"])["points"] if one["late"]] == [old]
    assert [one["direction"] for one in bench.regressions()] == ["regressed"]


def test_missing_runs_give_no_point_until_they_are_rerun(bench):
    bench.plug("c", model="Other")
    settled(bench, 1)
    bench.set_away("c")
    night = bench.night()
    assert (night["state"], [one["target"] for one in night["not_run"]]) == ("partial", ["id=c"])
    bench.set_away("c", False)
    bench.lab.submissions.complete(night["jobs"][0])
    bench.play()
    bench.drain()
    assert bench.read(suite_views.night, night["id"])["state"] == "passed"
    assert [len(bench.read(views.history, one["id"])["points"]) for one in bench.read(views.all_series)] == [
        2,
        4,
    ]


@one_database
def test_a_broken_budget_is_told_once_until_it_is_met_again(bench):
    for cost, state, alerts in ((10, "failed", 1), (10, "failed", 1), (9.95, "passed", 1), (10, "failed", 2)):
        bench.noise = 0.0
        bench.add_suite(cost, workload={"max_latency_ms": 9.97, "devices": ["id=a"]})
        night = bench.night()
        assert (night["state"], len(night["measured"]), len(bench.alerts())) == (state, 1, alerts)


def test_gc_spares_what_a_suite_a_baseline_or_a_regression_needs(bench):
    def collect():
        return bench.lab.retention.collect(0, dry_run=False)["jobs"]

    bench.add_suite(10, each="device")
    assert collect() == 0
    for _ in range(20):
        bench.night()
    stray = bench.submit(device="id=a")
    bench.drain()
    assert collect() >= 1 + 20 - 15
    assert stray not in [job.id for job in bench.jobs()]

    bench.add_suite(12, each="device")
    (found,) = bench.night()["regressed"]
    for _ in range(6):
        bench.night()
    collect()
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    needed = {evidence["last_good"]["job"], evidence["first_bad"]["job"], *evidence["jobs"]}
    assert needed <= {job.id for job in bench.jobs()}
    bench.lab.submissions.submit({"subjects": [{"job": evidence["last_good"]["job"]}]}, "owner")
    bench.drain()

    bench.remove_suite()
    collect()
    assert (bench.jobs(), bench.read(views.all_series), list(bench.lab.blobs)) == ([], [], [])
    assert [one["state"] for one in bench.regressions()] == ["retired"]
    assert len(bench.read(views.history, found["series"]["id"])["points"]) == 2 * 27


@one_database
def test_a_series_is_retired_with_what_fed_it(bench):
    def live():
        return [(one["model"], one["options"]["repeat"]) for one in bench.read(views.all_series)]

    bench.plug("c", model="Other")
    bench.add_suite(workload={"options": [{"repeat": 5}, {"repeat": 6}]})
    bench.night()
    assert len(live()) == 4
    bench.add_suite(workload={"options": [{"repeat": 5, "launches": 9}], "devices": ["model=Ph*"]})
    assert live() == [("Phone", 5)]

    night = bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.remove_suite()
    bench.drain()
    assert (live(), bench.read(suite_views.night, night)["state"]) == ([], "error")
    assert bench.read(confirmations.with_work) == []


def test_each_shape_of_a_published_name_has_its_series_and_its_budget(bench):
    subject = bench.subject(10, VGFS / "dynamic.vgf")
    options = {"name": "net", "publish": "v1", "device": "id=a", "capture": False, "timing_only": True}
    bench.lab.submissions.submit({"subjects": [{**subject, "shapes": ["1,8,8,1"]}], "options": options}, "ci")
    bench.drain()
    shapes = [["1,8,8,1"], ["1,16,16,1"]]
    workload = {"subject": {"published": "net@v1"}, "shapes": shapes, "baseline": "net@v1"}
    bench.add_suite(workload=workload | {"options": [{"capture": False}]})
    night = bench.night()
    assert [one["workload"] for one in night["measured"]] == ["net 1,8,8,1", "net 1,16,16,1"]
    assert [one["variant"].split()[0] for one in bench.read(views.all_series) if one["suite"]] == [
        "1x16x16x1",
        "1x8x8x1",
    ]
    compared = [job.sides for job in bench.jobs() if job.kind == "compare"]
    assert [a.input_shapes == b.input_shapes for a, b in compared] == [True, True]


@one_database
def test_a_comparison_that_finds_a_regression_ends_as_failed(bench):
    bench.publish(10)
    bench.add_suite(12, workload={"baseline": "net@main", "devices": ["id=a"]})
    (failed,) = bench.night()["failed"]
    (compared,) = [job for job in bench.jobs() if job.kind == "compare"]
    assert (compared.state, compared.verdict, compared.error["code"]) == ("failed", "regressed", "regressed")
    assert compared.id in failed["message"]
