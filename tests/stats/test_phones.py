"""Phones judged across their series, and what a series says that it can see, in the benchmark's simulated lab."""

import copy
import random
from statistics import fmean

import pytest
from verdicts_lab import Lab, Series
from verdicts_noise import Noise

from nxlab.stats.sensitivity import sensitivity


def run(lab, nights, phone="one"):
    for _ in range(nights):
        lab.night(phone)
    return lab


def settled(nights=6, count=9, **noise):
    return run(Lab(random.Random(1), Noise(**{"deviation": 0.005, **noise}), count), nights)


def alerts(lab):
    return [(key, alert.causes) for key, one in lab.series.items() for alert in one.alerts]


@pytest.mark.parametrize(("nights", "told"), [(1, []), (3, []), (4, [(9, 10)]), (40, [(9, 46)])])
def test_a_spell_is_told_on_its_fourth_night_and_over_on_its_first_good_one(nights, told):
    lab = settled()
    lab.slowdown["one"] = 1.08
    run(lab, nights).slowdown["one"] = 1
    run(lab, 10)
    assert ([(one.night, one.closed) for one in lab.incidents], alerts(lab)) == (told, [])


def test_a_spell_that_slows_workloads_unequally_blames_none_and_lists_those_that_it_slowed():
    lab = settled()
    slowdowns = [1, 1.03, 1.05, 1.07, 1.08, 1.09, 1.1, 1.12, 1.14]
    for factor in (1, -1):
        for series, slowdown in zip(lab.series.values(), slowdowns, strict=True):
            series.phones["one"] *= slowdown**factor
        run(lab, 35)
    (incident,) = lab.incidents
    assert (sorted(incident.spell.moved()), incident.closed, alerts(lab)) == (list("12345678"), 41, [])


def test_a_spell_hides_neither_a_slower_model_that_it_spares_nor_a_step_beyond_it():
    lab = settled()
    lab.slowdown["one"] = 1.08
    lab.series["0"].phones["one"] /= 1.08
    lab.series["0"].new_model(1.05)
    lab.series["1"].phones["one"] *= 1.3
    assert alerts(run(lab, 4)) == [("0", ("model",)), ("1", ("phone",))]
    lab.slowdown["one"] = 1
    lab.series["0"].phones["one"] *= 1.08
    assert len(alerts(run(lab, 20))) == 2


def test_a_slow_phone_is_found_even_if_every_model_is_new_every_night():
    lab = settled()
    for night in range(12):
        lab.slowdown["one"] = 1.08 if night < 5 else 1
        for series in lab.series.values():
            series.new_model()
        lab.night("one")
    assert ([(one.night, one.closed) for one in lab.incidents], alerts(lab)) == ([(9, 11)], [])


@pytest.mark.parametrize(("history", "told"), [(1, []), (6, ["improved"])])
def test_a_faster_phone_is_news_only_after_five_nights_and_is_the_level_from_then_on(history, told):
    lab = settled(history)
    lab.slowdown["one"] = 0.9
    run(lab, 10).slowdown["one"] = 1
    run(lab, 4)
    assert ([one.spell.direction for one in lab.incidents], alerts(lab)) == ([*told, "regressed"], [])


def test_taking_out_what_they_share_leaves_series_their_own_noise():
    lab = settled(40, count=20, deviation=0.01, night_deviation=0.02)
    alone = Series(random.Random(1), lab.series["0"].noise)
    for _ in range(40):
        alone.night("one")
    pooled = fmean(sensitivity(one.points, one.rules)["noise_percent"] for one in lab.series.values())
    assert pooled < 0.8 < 1.5 < sensitivity(alone.points, alone.rules)["noise_percent"]


def test_restless_nights_do_not_creep_into_the_series():
    for seed in range(3):
        lab = Lab(random.Random(seed), Noise(night_deviation=0.025), 16)
        assert alerts(run(lab, 40)) == []


def test_a_phone_that_slows_too_gently_for_any_one_night_is_one_incident():
    lab = settled(30)
    for night in range(40):
        lab.slowdown["one"] = 1.001**night
        lab.night("one")
    assert ([one.origin for one in lab.incidents], alerts(lab)) == ([("phone", "one")], [])


@pytest.mark.parametrize(("deviation", "interleaves"), [(0.02, False), (0.1, True)])
def test_a_series_finds_the_least_change_that_it_shows_about_nine_times_in_ten(deviation, interleaves):
    series = Series(random.Random(2), Noise(deviation=deviation))
    for _ in range(30):
        series.new_model()
        series.night("one")
    seen, found = sensitivity(series.points, series.rules), 0
    for seed in range(100):
        trial = copy.deepcopy(series)
        trial.rng = random.Random(seed)
        trial.new_model(1 + seen["least_change_percent"] / 100)
        found += bool((decision := trial.night("one")) and decision.causes)
    assert (seen["interleaves"], 80 <= found < 100) == (interleaves, True)
