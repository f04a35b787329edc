import math
import random
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from verdicts_lab import perfherder

from nxlab.readings import METRICS
from nxlab.stats import hindsight, judging
from nxlab.stats.detect import Mark, Point, Provenance, Rules, suspect
from nxlab.stats.trial import Trial

LATENCY, CYCLES = Rules(), Rules(METRICS["cycles"])


def series(levels, noise=0.0, phones=None, seed=0):
    rng = random.Random(seed)
    points = []
    for night, level in enumerate(levels):
        phone, slowness = rng.choice(list((phones or {"one": 1}).items()))
        points.append(Point(str(night), math.log(level * slowness) + rng.gauss(0, noise), phone))
    return points


def changes(points, least=LATENCY.least):
    return hindsight.changes(points, least)


def summary(found):
    return [(change.kind, change.direction, int(change.first_bad)) for change in found]


def test_field_series_with_a_spike_and_two_steps_has_two_changes():
    levels = [100] * 14 + [140] + [100] * 15 + [130] * 10 + [140.4] * 10
    found = changes(series(levels, noise=0.009))
    assert summary(found) == [("step", "regressed", 30), ("step", "regressed", 40)]
    assert [change.ratio for change in found] == pytest.approx([1.3, 1.08], abs=0.015)


@given(before=st.integers(5, 30), after=st.integers(5, 30), level=st.sampled_from([50, 97, 103, 400]))
def test_a_step_without_noise_is_placed_exactly(before, after, level):
    (change,) = changes(series([100] * before + [level] * after))
    assert (change.last_good, change.first_bad) == (str(before - 1), str(before))
    assert change.ratio == pytest.approx(level / 100)


@pytest.mark.parametrize("noise", [0, 0.009])
def test_slow_drift_is_told_from_a_step(noise):
    found = changes(series([100 + night / 10 for night in range(100)], noise))
    assert [(change.kind, change.direction) for change in found] == [("drift", "regressed")]


def test_phones_that_differ_neither_make_nor_hide_a_step():
    phones = {"one": 1, "two": 1.1, "three": 0.95}
    assert changes(series([100] * 80, 0.005, phones)) == []
    assert summary(changes(series([100] * 40 + [95] * 40, 0.005, phones))) == [("step", "improved", 40)]


def test_flat_series_have_no_changes():
    assert not any(changes(series([100] * 100, 0.02, seed=seed), 0) for seed in range(20))


def test_mozillas_labels_are_found(data):
    labels, found, reports = perfherder(data / "perfherder")
    assert (labels, found >= 11, reports <= 30) == (12, True, True)


def test_cycles_are_suspect_from_the_least_effect_and_never_against_one_night():
    assert suspect(series([100, 102]), CYCLES) is None
    assert suspect(series([100, 100, 101.9]), CYCLES) is None
    found = suspect(series([100, 100, 102]), CYCLES)
    assert (found.direction, found.last_good, found.first_bad) == ("regressed", "1", "2")


def test_a_return_from_slow_first_nights_is_no_speed_up():
    assert suspect(series([108] * 4 + [90]), LATENCY) is None
    assert suspect(series([108] * 5 + [90]), LATENCY).direction == "improved"


@pytest.mark.parametrize("new", [{"model": "2"}, {"firmware": "2"}, {"conditions": "2"}])
def test_anything_new_lowers_the_bar_for_a_slowdown(new):
    *before, last = series([98.5, 101.5] * 8 + [102.5])
    changed = replace(last, provenance=Provenance(**new))
    assert suspect([*before, last], LATENCY) is None
    assert not suspect([*before, changed], LATENCY).routine
    assert suspect([*before, replace(changed, reading=math.log(97.5))], LATENCY) is None


@pytest.mark.parametrize(
    ("nights", "rules", "tested"),
    [(19, LATENCY, False), (20, LATENCY, True), (1, Rules(interleave=True), True), (20, CYCLES, False)],
)
def test_new_artifacts_are_tested_anyway_if_they_are_rare_or_the_suite_asks(nights, rules, tested):
    *before, last = series([100] * (nights + 1))
    assert suspect([*before, last], rules) is None
    assert bool(suspect([*before, replace(last, provenance=Provenance("2"))], rules)) == tested


def test_a_night_that_was_nearly_flagged_is_not_the_last_good_one():
    assert suspect(series([100] * 20 + [101.9, 103.5]), CYCLES).last_good == "19"


def test_artifacts_whose_step_may_have_been_missed_are_not_the_last_good_ones():
    points = series([100] * 13 + [105])
    points[11:] = [replace(point, provenance=Provenance("2")) for point in points[11:]]
    assert suspect(points, LATENCY).last_good == "10"


def test_the_night_after_an_unsettled_spike_is_no_suspect():
    assert suspect(series([100] * 10 + [150, 100], noise=0.002), LATENCY) is None


@pytest.mark.parametrize(
    ("name", "values", "direction"),
    [
        ("psnr", (31.0, 30.0), "regressed"),
        ("psnr", (math.inf, 50.0), "regressed"),
        ("psnr", (50.0, math.inf), "improved"),
        ("psnr", (math.inf, math.inf), None),
        ("cosine", (0.0, -0.5), "regressed"),
        ("top1", (0.5, 0.0), "regressed"),
        ("top1", (0.9, 0.899), None),
        ("flip", (0.0, 0.1), "regressed"),
    ],
)
def test_a_score_may_be_zero_negative_or_infinite(name, values, direction):
    metric = METRICS[name]
    points = [Point(str(n), metric.scaled(value)) for n, value in enumerate([values[0]] * 5 + [values[1]])]
    found = suspect(points, Rules(metric))
    assert (found and found.direction) == direction


marks = st.none() | st.sampled_from(get_args(Mark))
nights = st.tuples(st.sampled_from([0, 0.01, 0.5, 7]), st.sampled_from("abc"), st.sampled_from("xy"), marks)


@given(nights=st.lists(nights, max_size=40), rules=st.sampled_from([LATENCY, CYCLES]))
def test_any_history_gives_points_in_order_and_nothing_is_confirmed_without_reruns(nights, rules):
    points = [
        Point(str(i), reading, phone, provenance=Provenance(model), mark=mark)
        for i, (reading, phone, model, mark) in enumerate(nights)
    ]
    for found in filter(None, [suspect(points, rules), *changes(points)]):
        assert int(found.last_good) < int(found.first_bad) <= int(found.point)
        assert found.routine or (found.ratio > 1) == (found.direction == "regressed")
    if found := suspect(points, rules):
        assert (
            judging.decide(Trial(points, found, rules, "tonight"), judging.RerunSamples()).state
            != "confirmed"
        )
