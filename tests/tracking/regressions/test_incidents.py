"""One cause gives one alert, however many series it moves. The phones are played."""

import logging

import pytest

from nxlab.errors import InputError
from nxlab.server.coordinator import nightly
from nxlab.server.metrics.collector import LabCollector
from nxlab.store import series
from nxlab.store.enums import RegressionState
from nxlab.tracking.regressions import decisions, views
from support.lab import LabFolder

one_database = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
COSTS = [10, 11, 12, 13]


@pytest.fixture(autouse=True)
def _nothing_fails_in_the_background(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


def states(bench, count):
    return [bench.night()["state"] for _ in range(count)]


def settled(bench, costs=COSTS, nights=2, **suite):
    bench.noise = 0.003
    bench.add_many(costs, **{"device": "id=a", **suite})
    assert states(bench, nights) == ["passed"] * nights


def slow_for_good(bench):
    settled(bench)
    bench.slowness["a"] *= 1.08
    assert states(bench, 4) == ["passed"] * 3 + ["failed"]


def events(bench):
    return [alert.event for alert in bench.alerts()]


def close(bench, state, reason=None, user="owner"):
    with bench.lab.database.write() as connection:
        decisions.close_incident(connection, 1, RegressionState(state), user, reason)


def test_a_slow_phone_is_one_incident_that_costs_no_rerun_and_closes_when_it_recovers(bench):
    settled(bench)
    bench.slowness["a"] *= 1.08
    nights = [bench.night() for _ in range(5)]
    assert [night["state"] for night in nights] == ["passed"] * 3 + ["failed"] * 2
    assert [[one["nights"] for one in night["spells"]] for night in nights] == [[1], [2], [3], [], []]
    (found,) = nights[-1]["incidents"]
    assert (found["cause"], found["subject"], len(found["series"])) == ("phone", "a", 4)
    assert [one["ratio"] for one in found["series"]] == pytest.approx([1.08] * 4, abs=0.01)

    bench.slowness["a"] = 1
    night = bench.night()
    assert (night["state"], [one["state"] for one in night["incidents"]]) == ("passed", ["recovered"])
    assert (bench.night()["incidents"], bench.regressions(), events(bench)) == ([], [], ["incident"])
    assert not [job for job in bench.jobs() if job.role == "confirmation"]


@one_database
def test_a_slower_model_during_a_spell_is_its_own_regression_and_outlasts_it(bench):
    slow_for_good(bench)
    bench.add_many([10.5, *COSTS[1:]], device="id=a")
    (found,) = bench.night()["regressed"]
    assert (found["causes"], found["incident"]) == (["model"], None)
    assert found["ratio"] == pytest.approx(1.05, abs=0.01)
    bench.slowness["a"] = 1
    assert states(bench, 2) == ["failed"] * 2
    assert (events(bench), bench.incidents()[0]["state"]) == (["incident", "regression"], "recovered")
    assert [one["state"] for one in bench.regressions()] == ["confirmed"]


@one_database
def test_an_accepted_spell_is_the_new_level_from_which_the_next_is_judged(bench, tmp_path):
    slow_for_good(bench)
    with pytest.raises(InputError, match="--reason"):
        close(bench, "accepted")
    with pytest.raises(InputError, match="Only they or an admin"):
        close(bench, "dismissed", user="stranger")
    with LabFolder(tmp_path / "bench") as lab:
        for words in (["incidents"], ["regressions"], ["suite", "report", "s"]):
            assert "phone a: latency +" in lab.run(*words, code=int(words[0] == "suite")).stdout
        assert "s/net3 on Phone" in lab.run("incidents", "show", 1).stdout
        assert "no incident 2" in lab.run("incidents", "show", 2, code=2).stderr
        assert lab.json("incidents", "accept", 1, "--reason", "a new case")["state"] == "accepted"
        assert lab.json("incidents")["incidents"] == []
    with pytest.raises(InputError, match="already closed"):
        close(bench, "dismissed")
    assert [bench.night()["spells"] for _ in range(2)] == [[], []]
    bench.slowness["a"] *= 1.08
    assert states(bench, 4) == ["passed"] * 3 + ["failed"]
    assert (events(bench), bench.regressions()) == (["incident"] * 2, [])


@one_database
@pytest.mark.parametrize(
    ("firmware", "nights", "cause"), [("second", 2, "firmware"), ("first", 4, "environment")]
)
def test_what_slows_both_phones_is_one_incident(bench, firmware, nights, cause):
    settled(bench, COSTS[:3], device="model=Phone", each="device")
    for phone in "ab":
        bench.slowness[phone] *= 1.1
        bench.firmware[phone] = firmware
    assert states(bench, nights) == ["passed"] * (nights - 1) + ["failed"]
    (found,) = bench.incidents()
    assert (found["cause"], found["devices"], events(bench)) == (cause, ["a", "b"], ["incident"])
    bench.remove_suite()
    assert bench.incidents()[0]["state"] == "retired"


@one_database
@pytest.mark.parametrize(("ending", "device"), [("recovered", "id=a"), ("accepted", "model=Phone")])
def test_a_toolchain_that_slows_every_series_is_not_taken_for_the_phone(bench, ending, device):
    settled(bench, make=bench.model, device=device, each="device")
    bench.toolchain, bench.toolchain_slowness["second"] = "second", 1.15
    night = bench.night()
    (found,) = night["incidents"]
    assert (night["state"], night["spells"], found["cause"]) == ("failed", [], "toolchain")
    assert [one["incident"] for one in night["regressed"]] == [found["id"]] * 4
    assert bench.night()["spells"] == []
    if ending == "accepted":
        close(bench, ending, "it rounds better")
    else:
        bench.toolchain = "first"
    assert states(bench, 2) == ["passed"] * 2
    assert {one["state"] for one in bench.regressions() if one["direction"] == "regressed"} == {ending}
    assert ([one["state"] for one in bench.incidents()], events(bench)) == ([ending], ["incident"])


@one_database
def test_a_spell_that_is_dismissed_in_the_middle_of_a_night_is_not_raised_again(bench):
    slow_for_good(bench)
    bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.play()
    nightly.judge_points(bench.lab.confirmations, bench.lab.stopping)
    close(bench, "dismissed")
    bench.drain()
    assert ([bench.night()["spells"] for _ in range(2)], events(bench)) == ([[], []], ["incident"])


@one_database
def test_models_that_all_get_slower_at_once_are_not_taken_for_the_phone(bench):
    settled(bench)
    bench.add_many([1.06 * cost for cost in COSTS], device="id=a")
    night = bench.night()
    assert ([one["causes"] for one in night["regressed"]], night["spells"]) == ([["model"]] * 4, [])
    assert (events(bench), bench.incidents()) == (["regression"] * 4, [])


@one_database
def test_published_names_on_a_slow_phone_raise_one_alert_too(bench):
    def publish(times):
        for _ in range(times):
            for name in ("x", "y", "z"):
                bench.publish(name=name, capture=False)

    bench.noise = 0.003
    publish(2)
    bench.slowness["a"] *= 1.1
    publish(4)
    (found,) = bench.incidents()
    assert (found["subject"], len(found["series"]), found["open"]) == ("a", 3, True)
    bench.slowness["a"] = 1
    publish(4)
    assert (len(bench.alerts()), bench.incidents()[0]["state"]) == (1, "recovered")


@one_database
def test_a_job_that_waits_for_a_phone_does_not_hold_up_the_judging_of_others(bench):
    bench.add_suite(workload={"devices": ["id=a", "id=b"]})
    bench.set_away("b")
    bench.start()
    nightly.run_nights(bench.lab.nights)
    nightly.judge_points(bench.lab.confirmations, bench.lab.stopping)
    bench.play(expire=False)
    assert bench.read(series.jobs_of_pending_points)
    nightly.judge_points(bench.lab.confirmations, bench.lab.stopping)
    assert not bench.read(series.jobs_of_pending_points)


@one_database
def test_a_series_shows_what_it_can_see_and_whether_it_is_timing_only(bench, tmp_path):
    bench.noise = 0.12
    bench.add_suite(workload={"devices": ["id=a"], "options": [{"timing_only": True}]})
    states(bench, 5)
    (found,) = bench.read(views.all_series)
    assert (found["timing_only"], found["sensitivity"]["interleaves"]) == (True, True)
    assert 2.5 < found["sensitivity"]["least_change_percent"] < 5
    with LabFolder(tmp_path / "bench") as lab:
        assert "all new artifacts are tested side by side" in lab.run("history", "s").stdout
        assert f"{found['sensitivity']['least_change_percent']} %" in lab.run("history").stdout


@one_database
def test_regressions_that_wait_for_their_incident_do_not_alert_in_prometheus(bench):
    def labelled():
        (found,) = [one for one in LabCollector(bench.lab).collect() if one.name == "nxlab_regression_ratio"]
        return [one.labels.get("incident") for one in found.samples if one.labels["state"] == "confirmed"]

    settled(bench, COSTS[:2], make=bench.model)
    bench.toolchain, bench.toolchain_slowness["second"] = "second", 1.15
    bench.start()
    nightly.run_nights(bench.lab.nights)
    bench.play()
    for _ in range(20):  # The night is judged, but not ended.
        nightly.judge_points(bench.lab.confirmations, bench.lab.stopping)
        bench.play()
    assert labelled() == ["pending"] * 2
    bench.drain()
    assert labelled() == ["1"] * 2
