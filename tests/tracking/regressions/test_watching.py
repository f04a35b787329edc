"""Changes that must last, changed conditions, and what reruns owe to people. The phones are played."""

import pytest

from nxlab.store import events, runs
from nxlab.tracking.regressions import views
from support.lab import LabFolder

pytestmark = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)


def settled(bench, nights=3, **suite):
    bench.add_suite(**{"each": "device", **suite})
    for _ in range(nights):
        bench.night()


def reruns(bench):
    return [job for job in bench.jobs() if job.role == "confirmation"]


def test_a_slow_night_is_watched_and_raises_nothing(bench, tmp_path):
    settled(bench)
    usual = dict(bench.slowness)
    bench.slowness = {phone: 1.3 * slowness for phone, slowness in usual.items()}
    night = bench.night()
    (found,) = night["unconfirmed"]
    assert (night["state"], found["watched"], len(reruns(bench))) == ("passed", True, 1)
    with LabFolder(tmp_path / "bench") as lab:
        shown = [lab.run(*words).stdout for words in (["suite", "report", "s"], ["regressions"])]
    assert all("watched" in text and "night 1 of at least 4" in text for text in shown)

    bench.slowness = usual
    assert bench.night()["unconfirmed"] == []
    assert ([one["state"] for one in bench.regressions()], bench.alerts()) == (["cleared"], [])


@pytest.mark.parametrize(("slow", "cause"), [("a", "phone"), ("ab", "environment")])
def test_a_lasting_slowdown_is_one_regression_on_its_fourth_night(bench, slow, cause):
    settled(bench)
    for phone in slow:
        bench.slowness[phone] *= 1.08
    assert [bench.night()["state"] for _ in range(6)] == ["passed"] * 3 + ["failed"] * 3
    (found,) = bench.regressions()
    assert (found["causes"], found["watched"], len(bench.alerts())) == ([cause], False, 1)
    assert found["ratio"] == pytest.approx(1.08, abs=0.01)
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    assert [(one["test"], one["nights"]) for one in evidence["tests"]] == [("phone", 4), ("sibling", 3)]
    assert evidence["jobs"] == [job.id for job in reruns(bench)]


def test_an_update_that_loses_fixed_performance_is_raised_and_recovers(bench):
    def update(firmware, fixed, slowdown):
        bench.conditions = {"screen_on": True, "fixed_performance": fixed}
        for phone in "ab":
            bench.firmware[phone] = firmware
            bench.slowness[phone] *= slowdown

    update("first", True, 1)
    settled(bench)
    update("second", False, 2)
    assert [one["watched"] for one in bench.night()["unconfirmed"]] == [True]
    (found,) = bench.night()["regressed"]
    assert (found["causes"], found["series"]["variant"].split()[-1]) == (
        ["firmware", "conditions"],
        "fixed_performance=no",
    )
    (evidence,) = bench.read(views.regression, found["id"])["evidence"]
    assert evidence["notes"] == ["The conditions changed from fixed_performance=yes to fixed_performance=no."]

    update("third", True, 0.5)
    assert [len(bench.night()["improved"]) for _ in range(3)] == [0, 1, 0]
    assert [one["state"] for one in bench.regressions()] == ["recovered", "confirmed"]


def test_phones_under_different_conditions_raise_a_slower_model_once(bench):
    for cost in (10, 10, 12):
        for phone, screen_on in (("a", True), ("b", False)):
            bench.conditions = {"screen_on": screen_on}
            bench.publish(cost, device=f"id={phone}")
    assert len(bench.read(views.all_series)) == 2
    assert [one["causes"] for one in bench.regressions()] == [["model"]]


def test_a_suite_that_interleaves_tests_what_no_point_could_show(bench):
    suite = {"interleave": True, "min_effect_percent": 0.5, "workload": {"devices": ["id=a"]}}
    bench.noise = 0.005
    settled(bench, 2, **suite)
    assert reruns(bench) == []
    bench.add_suite(10.0001, **suite)
    bench.spike = 0.995
    night = bench.night()
    assert (night["measured"][0]["message"], bench.regressions(), bool(reruns(bench))) == ("", [], True)
    bench.add_suite(10.1, **suite)
    bench.spike = 0.985
    (found,) = bench.night()["regressed"]
    assert (found["causes"], found["ratio"]) == (["model"], pytest.approx(1.01, abs=0.004))


def test_reruns_are_announced_to_whoever_caused_them(bench):
    quiet = [bench.publish(10) for _ in range(2)][-1]
    job = bench.publish(12)

    def announced(job):
        return any("reruns" in note for note in bench.read(runs.of_job, job)[0].result["notes"])

    assert (announced(quiet), announced(job)) == (False, True)
    log = " ".join(event.text for event in bench.read(events.after, job, 0, 1000))
    assert reruns(bench)
    for rerun in reruns(bench):
        assert (rerun.id in log, rerun.options["labels"]) == (True, {"rerun_of": job, "rerun_for": "owner"})
        assert (rerun.user, rerun.parent) == ("nxlab:confirm", job)


def test_reruns_are_short_and_below_peoples_jobs_whatever_their_suite_is(bench):
    suite = {"priority": 50, "interleave": True, "workload": {"devices": ["id=a"]}}
    bench.noise = 0.06
    settled(bench, 1, **suite)
    bench.add_suite(10.0001, **suite)
    bench.night()
    assert {job.options["priority"] for job in reruns(bench)} == {-10}
    assert max(job.options["launches"] for job in reruns(bench)) == 18
