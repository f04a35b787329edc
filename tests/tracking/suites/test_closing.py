"""An edit that ends a series and changes its workload at once is still judged. The phones are played."""

import pytest

from nxlab.tracking.regressions import views
from support.played import write_workload
from support.workloads import VGFS

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
OTHER = {"options": [{"repeat": 9}]}


def add(bench, tmp_path, cost_ms, **workload):
    subject = bench.subject("net", write_workload(tmp_path / "net", cost_ms))
    bench.add_suite(workload={"subject": subject, "devices": ["id=a"], **workload})


def workloads(night):
    return [one["workload"] for one in night["measured"]]


@pytest.mark.parametrize("edit", [OTHER, {"name": "renamed"}], ids=str)
def test_a_slower_model_under_new_options_fails_until_it_is_undone(bench, tmp_path, edit):
    add(bench, tmp_path, 10)
    bench.night()
    add(bench, tmp_path, 12, **edit)
    night = bench.night()
    assert (night["state"], [one["causes"] for one in night["regressed"]]) == ("failed", [["model"]])
    assert bench.night()["state"] == "failed"
    add(bench, tmp_path, 10, **edit)
    assert (bench.night()["state"], bench.regressions()[0]["state"]) == ("passed", "recovered")
    assert (len(workloads(bench.night())), len(bench.read(views.all_series))) == (1, 1)


@pytest.mark.parametrize(("cost_ms", "ran"), [(10, ["net"]), (10.001, ["net", "net (as before)"])])
def test_a_harmless_edit_passes_and_runs_as_before_at_most_once(bench, tmp_path, cost_ms, ran):
    add(bench, tmp_path, 10)
    bench.night()
    add(bench, tmp_path, cost_ms, **OTHER)
    night = bench.night()
    assert (night["state"], workloads(night), workloads(bench.night())) == ("passed", ran, ["net"])


def test_a_night_without_its_phone_does_not_let_the_edit_through(bench, tmp_path):
    add(bench, tmp_path, 10)
    bench.night()
    add(bench, tmp_path, 12, **OTHER)
    bench.set_away("a")
    assert bench.night()["state"] == "error"
    bench.set_away("a", False)
    assert bench.night()["state"] == "failed"


def test_a_model_that_cannot_take_the_old_shapes_is_not_judged_and_says_so(bench):
    options = [{"capture": False, "timing_only": True}]
    old = {"subject": bench.subject(10, VGFS / "dynamic.vgf"), "shapes": [["1,8,8,1"]], "options": options}
    bench.add_suite(workload=old)
    assert bench.night()["state"] == "passed"
    bench.add_suite(workload={"options": options})
    night = bench.night()
    assert (night["state"], "not held against earlier nights" in night["not_run"][0]["message"]) == (
        "partial",
        True,
    )
    assert bench.night()["state"] == "passed"


def test_files_that_start_a_new_series_by_themselves_do_not_pass_that_night(bench, tmp_path):
    add(bench, tmp_path, 10)
    bench.night()
    (tmp_path / "net" / "workload.toml").write_text("[defaults]\nrepeat = 9\n")
    add(bench, tmp_path, 12)
    assert [bench.night()["state"] for _ in range(2)] == ["partial", "passed"]
