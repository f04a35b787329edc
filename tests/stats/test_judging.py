import math
import random
from dataclasses import replace

import pytest
from verdicts_lab import Series
from verdicts_noise import Noise

from nxlab.readings import METRICS
from nxlab.stats import judging
from nxlab.stats.detect import Point, Provenance, Rules, Suspect, suspect
from nxlab.stats.trial import Trial


def settled(nights=6, seed=0, deviation=0.005, metric="latency", **options):
    """A quiet series after some flat nights on each phone in turn."""
    series = Series(random.Random(seed), Noise(deviation=deviation), Rules(METRICS[metric]), **options)
    run(series, nights)
    return series


def run(series, nights):
    phones = [phone for phone in series.phones if phone not in series.away]
    return [series.night(phones[night % len(phones)]) for night in range(nights)]


def change(series, cost=1.0, slow=(), by=1.2, **versions):
    series.cost *= cost
    series.provenance = replace(series.provenance, **versions)
    for phone in slow:
        series.phones[phone] *= by


def causes(series):
    return [alert.causes for alert in series.alerts]


@pytest.mark.parametrize("nights", [6, 20])
@pytest.mark.parametrize(
    ("event", "takes", "blamed"),
    [
        ({"cost": 1.2, "model": "2"}, 1, ("model",)),
        ({"cost": 0.8, "runner": "2"}, 1, ("runner",)),
        ({"cost": 1.2, "model": "2", "toolchain": "2"}, 1, ("model", "toolchain")),
        ({"cost": 1.2, "model": "2", "firmware": "2"}, 1, ("model",)),
        ({"slow": ["one", "two"], "cost": 1.2, "model": "2", "firmware": "2"}, 1, ("model", "firmware")),
        ({"slow": ["one", "two"], "firmware": "2"}, 2, ("firmware",)),
        ({"slow": ["one", "two"], "firmware": "2", "model": "2"}, 2, ("firmware",)),
        ({"slow": ["one", "two"], "firmware": "2", "conditions": "2"}, 2, ("firmware", "conditions")),
        ({"slow": ["one"], "firmware": "2"}, 2, ("firmware", "phone")),
        ({"slow": ["one", "two"]}, 4, ("environment",)),
        ({"slow": ["one"]}, 4, ("phone",)),
        ({"slow": ["one"], "model": "2"}, 4, ("phone",)),
    ],
)
def test_a_change_is_confirmed_once_with_its_causes(nights, event, takes, blamed):
    series = settled(nights)
    change(series, **event)
    run(series, 16)
    assert [(alert.night - nights + 1, alert.causes) for alert in series.alerts] == [(takes, blamed)]
    assert (series.alerts[0].suspect.first_bad, series.unconfirmed) == (str(nights), None)


@pytest.mark.parametrize(("nights", "update"), [(1, {}), (2, {}), (3, {}), (1, {"firmware": "2"})])
def test_slow_nights_are_watched_and_raise_nothing(nights, update):
    series = settled()
    change(series, slow=["one", "two"], by=2, **update)
    needed = 2 if update else 4
    assert [one.watched for one in run(series, nights)] == [(n + 1, needed) for n in range(nights)]
    change(series, slow=["one", "two"], by=0.5)
    assert series.night("two").state == "cleared"
    assert not any(run(series, 10))


def test_a_slower_model_is_confirmed_at_once_while_a_phone_is_watched():
    series = settled()
    change(series, slow=["one"], model="2")
    assert series.night("one").watched
    change(series, 1.1, model="3")
    series.night("two")
    (alert,) = series.alerts
    assert (alert.causes, alert.suspect.last_good, alert.suspect.first_bad) == (("model",), "6", "7")
    assert alert.suspect.ratio == pytest.approx(1.1, abs=0.01)


def test_a_faster_model_on_a_slow_night_is_an_improvement():
    series = settled()
    change(series, 0.9, slow=["one"], model="2")
    assert series.night("one").suspect.direction == "improved"


def test_a_slower_model_on_a_slow_night_brings_no_improvement_after_it():
    series = settled()
    change(series, 1.1, slow=["one"], model="2")
    series.night("one")
    change(series, slow=["one"], by=1 / 1.2)
    run(series, 30)
    assert causes(series) == [("model",)]


@pytest.mark.parametrize(("metric", "deviation"), [("latency", 0.02), ("cycles", 0.0)])
@pytest.mark.parametrize("seed", range(5))
def test_a_spike_and_two_steps_give_exactly_two_alerts(metric, deviation, seed):
    series = settled(14, seed, deviation, metric)
    series.night("one", spike=1.4)
    run(series, 15)
    change(series, 1.3, model="2")
    run(series, 10)
    change(series, 1.08, model="3")
    run(series, 20)
    assert [alert.night for alert in series.alerts] == [30, 40]
    assert causes(series) == [("model",)] * 2


def test_one_night_of_history_is_enough_after_an_update():
    series = settled(1, phones={"one": 1})
    change(series, slow=["one"], by=2, conditions="2")
    run(series, 2)
    assert causes(series) == [("conditions",)]


def test_a_spike_is_cleared_and_is_never_the_last_good_point():
    series = settled()
    assert series.night("one", spike=1.4).state == "cleared"
    change(series, 1.2, model="2")
    series.launches_rerun = 0
    series.night("one")
    assert (series.alerts[0].suspect.last_good, series.launches_rerun) == ("5", 2 * 8)


def test_nothing_is_cleared_or_confirmed_without_reruns():
    points = [*settled().points, Point("6", math.log(13), "one", provenance=Provenance(model="2"))]
    trial = Trial(points, suspect(points, Rules()), Rules(), "6")
    decision = judging.decide(trial, judging.RerunSamples())
    assert (decision.state, decision.causes, decision.watched) == ("unconfirmed", (), None)
    assert judging.next_launches(trial, judging.RerunSamples()) == judging.Launches(pairs=6)


def test_a_suspect_stored_without_checks_is_watched_from_tonight():
    series = settled()
    change(series, slow=["one"])
    series.night("one")
    series.unconfirmed = Suspect("step", "regressed", 1.2, "5", "6", "6")
    assert [one.state for one in run(series, 4)] == ["unconfirmed"] * 3 + ["confirmed"]


def test_a_watched_phone_that_is_away_neither_counts_nights_nor_blinds_the_other():
    series = settled()
    change(series, slow=["one"])
    series.night("one")
    series.away = {"one"}
    assert {(one.state, one.watched) for one in run(series, 6)} == {("unconfirmed", None)}
    change(series, 1.2, model="2")
    assert series.night().causes == ("model",)


def test_a_change_that_cannot_be_told_from_noise_is_watched_for_twenty_nights():
    points = [Point(str(n), 0.1 * (-1) ** n, "one") for n in range(11)]
    found, states = Suspect("step", "regressed", 1.05, "9", "10", "10"), []
    for night in range(20):
        decision = judging.decide(
            Trial(points, found, Rules(), str(night)), judging.RerunSamples(good=[1.05] * 15)
        )
        found, states = decision.suspect, [*states, decision.state]
    assert (states, decision.marks) == (["unconfirmed"] * 19 + ["cleared"], {"10": judging.DISMISSED})


def test_a_change_just_under_the_least_effect_ends_with_its_budget():
    points = [Point("0", 0.0), Point("1", 0.05, provenance=Provenance(model="2"))]
    trial, samples = Trial(points, suspect(points, Rules()), Rules(), "1"), judging.RerunSamples()
    while pairs := judging.next_launches(trial, samples).pairs:
        samples.new += [1.019 * math.exp(0.04 * (-1) ** n) for n in range(len(samples.new) + pairs)][-pairs:]
        samples.good += [1.0] * pairs
    assert (len(samples.new), judging.decide(trial, samples).state) == (240, "cleared")


def test_a_new_phone_that_is_merely_slower_is_learnt():
    series = settled()
    series.phones["three"] = 1.15
    assert [series.night("three") for _ in range(3)] == [None] * 3
    change(series, slow=["three"])
    assert [series.night("three") for _ in range(4)][-1].causes == ("phone",)


@pytest.mark.parametrize("seed", range(10))
def test_drift_too_slow_for_any_one_night_is_blamed_on_the_model(seed):
    series = settled(30, seed, deviation=0.02)
    while not series.alerts and series.cost < 10.6:
        series.new_model(1.001)
        series.night()
    assert causes(series) == [("model",)]


def test_drift_in_cycles_is_held_against_its_start():
    series = settled(10, metric="cycles", deviation=0, phones={"one": 1})
    for _ in range(30):
        series.new_model(1.001)
        series.night()
    (alert,) = series.alerts
    assert alert.suspect.kind == "drift"
    assert int(alert.suspect.last_good) <= 12


@pytest.mark.parametrize("mark", [judging.ACCEPTED, judging.DISMISSED])
def test_a_level_that_a_person_closed_is_not_raised_again_but_a_further_step_is(mark):
    series = settled()
    series.away = {"two"}
    change(series, slow=["one"])
    series.night()
    series.mark(series.unconfirmed.point, mark)
    series.unconfirmed = None
    assert run(series, 10) == [None] * 10
    change(series, 1.1, model="2")
    assert series.night().causes == ("model",)


def test_the_return_from_a_dismissed_slow_night_is_no_improvement():
    series = settled(12, phones={"one": 1})
    change(series, slow=["one"])
    series.night()
    series.mark(series.unconfirmed.point, judging.DISMISSED)
    series.unconfirmed, series.phones = None, {"one": 1}
    assert run(series, 10) == [None] * 10


def test_a_phone_that_is_well_again_is_confirmed_as_such():
    series = settled()
    change(series, slow=["one"])
    run(series, 4)
    change(series, slow=["one"], by=1 / 1.2)
    run(series, 4)
    assert [alert.suspect.direction for alert in series.alerts] == ["regressed", "improved"]
    assert judging.recovered(Trial(series.points, series.alerts[0].suspect, series.rules, "now"))


def test_a_regression_has_recovered_only_when_the_old_level_is_back():
    series = settled()
    answers = []
    for cost in [1.3, 1.1 / 1.3, 1 / 1.1]:
        series.new_model(cost)
        series.night("one")
        answers.append(judging.recovered(Trial(series.points, series.alerts[0].suspect, series.rules, "now")))
    assert answers == [False, False, True]
