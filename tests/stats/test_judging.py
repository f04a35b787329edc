import math
import random
from dataclasses import replace

import pytest

from nxlab.stats import detect, judging


@pytest.fixture
def settled(simulated):
    """A quiet series after some flat nights on each phone in turn."""

    def make(nights=6, seed=0, **options):
        series = simulated.Series(random.Random(seed), **{"deviation": 0.005, **options})
        run(series, nights)
        return series

    return make


def run(series, nights):
    phones = [phone for phone in series.phones if phone not in series.away]
    for night in range(nights):
        series.night(phones[night % len(phones)])


def change(series, cost=1.0, slow=(), **versions):
    series.cost *= cost
    series.provenance = replace(series.provenance, **versions)
    for phone in slow:
        series.phones[phone] *= 1.2


def causes(series):
    return [alert.causes for alert in series.alerts]


@pytest.mark.parametrize("nights", [6, 20])
@pytest.mark.parametrize(
    ("event", "blamed"),
    [
        ({"cost": 1.2, "model": "2"}, ("model",)),
        ({"cost": 0.8, "runner": "2"}, ("runner",)),
        ({"cost": 1.2, "model": "2", "toolchain": "2"}, ("model", "toolchain")),
        ({"cost": 1.2, "model": "2", "firmware": "2"}, ("model",)),
        ({"slow": ["one", "two"], "firmware": "2"}, ("firmware",)),
        ({"slow": ["one", "two"], "firmware": "2", "model": "2"}, ("firmware",)),
        ({"slow": ["one", "two"]}, ("environment",)),
        ({"slow": ["one"]}, ("phone",)),
        ({"slow": ["one"], "firmware": "2"}, ("firmware", "phone")),
        ({"slow": ["one"], "cost": 1.2, "model": "2"}, ("model", "phone")),
        ({"slow": ["one", "two"], "cost": 1.2, "model": "2", "firmware": "2"}, ("model", "firmware")),
    ],
)
def test_a_change_is_confirmed_that_night_once_with_its_causes(settled, nights, event, blamed):
    series = settled(nights)
    change(series, **event)
    run(series, 12)
    assert [(alert.night, alert.causes) for alert in series.alerts] == [(nights, blamed)]
    assert series.unconfirmed is None


@pytest.mark.parametrize(("metric", "deviation"), [("latency", 0.02), ("cycles", 0.0)])
@pytest.mark.parametrize("seed", range(5))
def test_a_spike_and_two_steps_give_exactly_two_alerts(settled, metric, deviation, seed):
    series = settled(14, seed, metric=metric, deviation=deviation)
    series.night("one", spike=1.4)
    run(series, 15)
    change(series, 1.3, model="2")
    run(series, 10)
    change(series, 1.08, model="3")
    run(series, 20)
    assert [alert.night for alert in series.alerts] == [30, 40]
    assert causes(series) == [("model",)] * 2


def test_one_night_of_history_is_enough_for_a_large_change(settled):
    series = settled(1)
    change(series, slow=["one"])
    assert series.night("one").causes == ("phone",)


def test_firmware_that_the_reruns_cannot_rule_out_is_listed(settled):
    series = settled(1)
    change(series, 1.2, model="2", firmware="2")
    assert series.night("one").causes == ("model", "firmware")


def test_a_slow_phone_that_takes_turns_with_a_good_one_keeps_its_first_bad_night(settled):
    series = settled()
    change(series, slow=["one"])
    for _ in range(8):
        series.away = {"two"}
        series.night("one")
        series.away = {"one"}
        series.night("two")
    series.away = set()
    series.night("one")
    assert [(alert.suspect.first_bad, alert.causes) for alert in series.alerts] == [("6", ("phone",))]


def test_launches_stop_once_only_a_longer_history_could_help(settled):
    series = settled(2)
    series.launches_rerun = 0
    change(series, 1.2, model="2")
    assert series.night("one").causes == ("model",)
    assert series.launches_rerun == 3 * 6


def test_a_spike_is_cleared_and_is_never_the_last_good_point(settled):
    series = settled()
    assert series.night("one", spike=1.4).state == "cleared"
    change(series, 1.2, model="2")
    series.night("one")
    assert series.alerts[0].suspect.last_good == "5"


def test_nothing_is_cleared_or_confirmed_without_reruns(settled):
    series = settled()
    points = [*series.points, detect.Point("6", 13, "one", provenance=detect.Provenance(model="2"))]
    case = judging.SuspectHistory(points, detect.suspect(points))
    decision = judging.decide(case, judging.Samples())
    assert (decision.state, decision.causes, decision.mark) == ("unconfirmed", (), "unconfirmed")
    assert case.changed == ("model",)
    assert judging.next_launches(case, judging.Samples()) == judging.Launches(pairs=6, good=0, sibling=6)


@pytest.mark.parametrize(("slow", "spike", "state"), [(["one"], 1, "confirmed"), ([], 1.4, "cleared")])
def test_a_suspect_waits_for_a_sibling_that_is_away(settled, slow, spike, state):
    series = settled()
    series.away = {"two"}
    change(series, slow=slow)
    assert series.night("one", spike).state == "unconfirmed"
    assert {series.night("one").state for _ in range(10)} == {"unconfirmed"}
    series.away = set()
    assert series.night("one").state == state
    assert [alert.suspect.first_bad for alert in series.alerts] == ["6"] * len(slow)


@pytest.mark.parametrize(("sibling_ratio", "state"), [(1.0, "cleared"), (1.019, "unconfirmed")])
def test_clearing_needs_the_sibling_to_say_same_too(settled, sibling_ratio, state):
    points = [*settled(20).points, detect.Point("20", 13, "one")]
    reruns = judging.Samples(good=[10.0] * 6, sibling=[10.3 * sibling_ratio] * 6, sibling_phone="two")
    assert judging.decide(judging.SuspectHistory(points, detect.suspect(points)), reruns).state == state


@pytest.mark.parametrize(("swing", "state"), [(0.0, "unconfirmed"), (0.03, "confirmed")])
def test_a_rerun_that_averages_out_wander_needs_a_smaller_change(swing, state):
    points = [detect.Point(str(night), 10 + 0.15 * (-1) ** night) for night in range(40)]
    points.append(detect.Point("40", 10.5))
    case = judging.SuspectHistory(points, detect.suspect(points), series_count=100)
    good = [10.5 * math.exp(swing * math.sin(launch * math.tau / 60)) for launch in range(240)]
    assert judging.decide(case, judging.Samples(good=good)).state == state


def test_a_heavier_model_needs_no_sibling(settled):
    series = settled()
    series.away = {"two"}
    change(series, 1.2, model="2")
    assert series.night().causes == ("model",)


def test_a_retired_phone_is_not_waited_for(settled):
    points = [*settled().points, detect.Point("6", 13, "one")]
    case = judging.SuspectHistory(points, detect.suspect(points), retired={"two"})
    assert judging.decide(case, judging.Samples(good=[13.0] * 6)).causes == ("phone",)


def test_a_new_phone_that_is_merely_slower_is_learnt(settled):
    series = settled()
    series.phones["three"] = 1.15
    assert series.night("three").state == "cleared"
    assert series.night("three") is None
    change(series, slow=["three"])
    assert series.night("three").causes == ("phone",)


def test_drift_too_slow_for_any_one_night_is_confirmed(settled):
    series = settled(30, deviation=0.02)
    while not series.alerts and series.cost < 10.6:
        change(series, 1.001, model=str(series.cost))
        series.night()
    assert causes(series) == [("model",)]


def test_drift_in_cycles_is_held_against_its_start(settled):
    series = settled(10, metric="cycles", deviation=0, phones={"one": 1})
    for night in range(30):
        change(series, 1.001, model=str(night))
        series.night()
    (alert,) = series.alerts
    assert alert.suspect.kind == "drift"
    assert int(alert.suspect.last_good) <= 12


@pytest.mark.parametrize("mark", [judging.ACCEPTED, judging.DISMISSED])
def test_a_level_that_a_person_closed_is_not_raised_again_but_a_further_step_is(settled, mark):
    series = settled()
    series.away = {"two"}
    change(series, slow=["one"])
    series.night()
    series.mark(series.unconfirmed, mark)
    series.unconfirmed = None
    assert [series.night() for _ in range(10)] == [None] * 10
    change(series, 1.1, model="2")
    assert series.night().causes == ("model",)


def test_the_return_from_a_dismissed_spike_is_no_improvement(settled):
    series = settled()
    series.away = {"two"}
    series.night(spike=1.4)
    series.mark(series.unconfirmed, judging.DISMISSED)
    series.unconfirmed = None
    assert [series.night() for _ in range(10)] == [None] * 10


def test_a_regression_has_recovered_only_when_the_old_level_is_back(settled):
    series = settled()
    answers = []
    for step, cost in enumerate([1.3, 1.1 / 1.3, 1 / 1.1]):
        change(series, cost, model=str(step))
        series.night("one")
        answers.append(judging.recovered(judging.SuspectHistory(series.points, series.alerts[0].suspect)))
    assert answers == [False, False, True]


def test_flat_series_raise_no_alert_and_few_reruns(settled):
    lab = [settled(100, seed, deviation=0.02) for seed in range(15)]
    assert not any(series.alerts for series in lab)
    assert sum(series.nights_rerun for series in lab) <= 0.05 * 15 * 100
