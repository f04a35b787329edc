"""What Prometheus and the webhook learn of a night that fails, is partial or regresses."""

import re
from dataclasses import replace

import numpy as np
import pytest

from nxlab_agent.contract import File
from support.prometheus import Prometheus, Scrape, dashboards, fill
from support.virtual import wait_until


def scrape(team):
    return Scrape.of(team.url, team.tokens["guest"])


def outcomes(team):
    return [one.labels["outcome"] for one in scrape(team).find("nxlab_cell_outcome")]


def expecting(team, value):
    """Played phones give ones."""
    (folder := team.workload()).joinpath("expected").mkdir(exist_ok=True)
    np.save(folder / "expected/out.npy", np.full(4, value, np.uint8))
    return folder


def heat(team, status):
    for name, phone in team.bench.phones.items():
        phone.health = replace(phone.health, thermal_status=status)
        team.bench.set_away(name, False)


def panel(prometheus, board, title):
    board = dashboards()[board]
    (found,) = [one for one in board["panels"] if one["title"] == title]
    answer = prometheus.now(fill(found["targets"][0]["expr"], prometheus.variables(board)))
    return found, [value for _, value in answer]


def test_a_wrong_output_shows_in_the_panels_and_alerts(team, tmp_path):
    team.add_suite(team.ann, expecting(team, 1))
    team.night(team.ann)
    assert outcomes(team) == ["passed"] and scrape(team).value("nxlab_result_output_passed") == 1
    team.add_suite(team.ann, expecting(team, 100))
    assert team.night(team.ann)["state"] == "failed"
    with Prometheus(tmp_path / "prometheus", team.url, team.tokens["guest"]) as prometheus:
        (alert,) = wait_until(lambda: prometheus.firing("NxlabCellFailed"))
        assert alert["annotations"]["summary"] == "net on Phone (android): wrong-output"
        assert panel(prometheus, "model", "Output right")[1] == [0]
        assert panel(prometheus, "performance", "Cells failing")[1] == [1]
        assert panel(prometheus, "performance", "Cells not run")[1] == [0]
        timeline, (state,) = panel(prometheus, "performance", "Last outcome")
        assert (
            timeline["fieldConfig"]["defaults"]["mappings"][0]["options"][f"{state:.0f}"]["text"]
            == "wrong-output"
        )

        for board in (dashboards()["performance"], dashboards()["model"]):
            chosen = prometheus.variables(board)
            for target in (target for one in board["panels"] for target in one["targets"]):
                found = prometheus.now(fill(target["expr"], chosen))
                # Played phones count no cycles, nothing has regressed, and a wrong output hides its last error.
                assert found or re.search(
                    "cycles|regression_|incident_|memory|least_change|max_error|score", target["expr"]
                ), target["expr"]
                named = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
                assert all(named <= labels.keys() for labels, _ in found), target["expr"]

        heat(team, 3)
        team.night(team.ann)
        wait_until(lambda: prometheus.firing("NxlabNightPartial"))
        assert panel(prometheus, "performance", "Cells not run")[1] == [1]
        assert panel(prometheus, "model", "Output right")[1] == [0]  # no right one has been seen since
    heat(team, 0)
    team.add_suite(team.ann, expecting(team, 1), "max_latency_ms = 1")
    team.night(team.ann)
    assert outcomes(team) == ["over-budget"] and scrape(team).value("nxlab_result_output_passed") == 1
    team.ann.remove_suite("nightly")
    assert outcomes(team) == []


def test_a_night_on_which_every_phone_is_hot_is_told_once(team):
    team.add_suite(team.ann)
    for told in (1, 2):
        heat(team, 3)
        assert [team.night(team.ann)["state"] for _ in range(2)] == ["error"] * 2
        assert team.events() == ["night-partial"] * told and outcomes(team) == ["not-run"]
        heat(team, 0)
        assert team.night(team.ann)["state"] == "passed"
    assert "lacks 1 of 1 result" in team.bench.alerts()[0].text and "too hot" in team.bench.alerts()[0].text


def test_the_change_is_against_the_level_before_a_regression_until_it_is_accepted(team):
    def ratio():
        return scrape(team).value("nxlab_result_baseline_ratio", metric="latency")

    team.bench.noise = 0.001
    team.add_suite(team.ann)
    for _ in range(6):
        team.night(team.ann)
    assert ratio() == pytest.approx(1, abs=0.005)  # though the two phones are 3 % apart
    team.add_suite(team.ann, team.workload(13))
    (regression,) = team.night(team.ann)["regressed"]
    assert ratio() == pytest.approx(1.3, abs=0.01)
    for _ in range(4):
        team.night(team.ann)
    assert ratio() == pytest.approx(1.3, abs=0.01)
    team.ann.accept(regression["id"], "a larger network")
    assert ratio() == pytest.approx(1, abs=0.005)


def test_changed_conditions_do_not_hide_the_change(team):
    def ratio():
        return scrape(team).value("nxlab_result_baseline_ratio", metric="latency")

    team.bench.noise = 0.001
    team.add_suite(team.ann, more='devices = ["id=a"]')
    for _ in range(3):
        team.night(team.ann)
    team.bench.conditions, team.bench.slowness["a"] = {"screen_on": False}, 2
    for _ in range(2):
        night = team.night(team.ann)
        assert ratio() == pytest.approx(2, abs=0.02)
    team.ann.accept(night["regressed"][0]["id"], "the screen stays off")
    assert ratio() == pytest.approx(1, abs=0.01)


def test_an_output_stays_wrong_through_a_night_that_reaches_no_phone(team):
    for value in (1, 100):
        team.add_suite(team.ann, expecting(team, value))
        team.night(team.ann)
    team.ann.run_suite("nightly")
    team.ann.cancel_suite("nightly")
    team.bench.drain()
    assert outcomes(team) == ["cancelled"] and scrape(team).value("nxlab_result_output_passed") == 0


def test_a_night_whose_budget_had_no_answer_is_told(team):
    team.finish(team.ann, name="net", publish="main")
    team.add_suite(team.ann, team.workload(20), 'baseline = "net@main"')
    team.lab.blobs.path(File.of(team.workload() / "work.comp").sha256).unlink()
    assert (team.night(team.ann)["state"], team.events()) == ("partial", ["night-partial"])
