import random
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.stats import judging
from nxlab.stats.baseline import fit, peer_noise
from nxlab.stats.detect import Mark, Point, Provenance, suspect
from nxlab.stats.hindsight import changes


def series(levels, noise=0.0, phones=None, seed=0):
    rng = random.Random(seed)
    points = []
    for night, level in enumerate(levels):
        phone, slowness = rng.choice(list((phones or {"one": 1}).items()))
        points.append(Point(str(night), level * slowness * rng.lognormvariate(0, noise), phone))
    return points


def summary(found):
    return [(change.kind, change.direction, int(change.first_bad)) for change in found]


def test_field_series_with_a_spike_and_two_steps_has_two_changes():
    levels = [100] * 14 + [140] + [100] * 15 + [130] * 10 + [140.4] * 10
    found = changes(series(levels, noise=0.009), series_count=100)
    assert summary(found) == [("step", "regressed", 30), ("step", "regressed", 40)]
    assert [change.ratio for change in found] == pytest.approx([1.3, 1.08], abs=0.015)


@given(before=st.integers(5, 30), after=st.integers(5, 30), level=st.sampled_from([50, 97, 103, 400]))
def test_a_step_without_noise_is_placed_exactly(before, after, level):
    (change,) = changes(series([100] * before + [level] * after))
    assert (change.last_good, change.first_bad) == (str(before - 1), str(before))
    assert change.ratio == pytest.approx(level / 100)


def test_slow_drift_is_told_from_a_step():
    found = changes(series([100 + night / 10 for night in range(100)], noise=0.009))
    assert [(change.kind, change.direction) for change in found] == [("drift", "regressed")]


def test_phones_that_differ_neither_make_nor_hide_a_step():
    phones = {"one": 1, "two": 1.1, "three": 0.95}
    assert changes(series([100] * 80, 0.005, phones)) == []
    assert summary(changes(series([100] * 40 + [95] * 40, 0.005, phones))) == [("step", "improved", 40)]


def test_flat_series_have_no_changes():
    assert not any(changes(series([100] * 100, 0.02, seed=seed), 20, min_effect=0) for seed in range(20))


def test_mozillas_labels_are_found_in_few_reports(simulated, data):
    labels, found, reports = simulated.perfherder(data / "perfherder")
    assert labels == 12
    assert found >= 11
    assert reports <= 20


def test_cycles_are_suspect_from_the_second_night_and_the_least_effect():
    assert suspect(series([100]), "cycles") is None
    assert suspect(series([100, 101]), "cycles") is None
    found = suspect(series([100, 102]), "cycles")
    assert (found.direction, found.last_good, found.first_bad) == ("regressed", "0", "1")


def test_a_lab_with_more_series_asks_for_more_evidence():
    points = series([99, 101] * 15 + [103.2])
    assert suspect(points, series_count=10)
    assert suspect(points, series_count=10_000) is None


def test_a_slowdown_is_suspected_sooner_than_a_speed_up():
    assert suspect(series([98.5, 101.5] * 15 + [103.5]))
    assert suspect(series([98.5, 101.5] * 15 + [96.5])) is None


def test_a_rare_update_lowers_the_bar_and_a_nightly_one_does_not():
    points = series([98.5, 101.5] * 15 + [102.5])
    nightly = [replace(point, provenance=Provenance(model=point.id)) for point in points]
    assert suspect([*points[:-1], nightly[-1]])
    assert suspect(nightly) is None


def test_peers_lend_their_noise_to_a_series_unless_it_contradicts_them():
    peers = peer_noise(series([100] * 30, 0.02, seed=seed) for seed in range(30))
    assert fit(series([100] * 2), "latency", peers).variance == pytest.approx(0.02**2, rel=0.2)
    assert fit(series([100] * 30, 0.06), "latency", peers).variance > 0.045**2


def test_peers_that_disagree_are_ignored():
    peers = peer_noise(series([100] * 30, 0.1 if seed < 3 else 0.005, seed=seed) for seed in range(30))
    points = series([100] * 5, 0.005)
    assert fit(points, "latency", peers) == fit(points, "latency")


def test_a_night_that_was_nearly_flagged_is_not_the_last_good_one():
    assert suspect(series([100] * 20 + [101.9, 105])).last_good == "19"


def test_the_night_after_an_unsettled_spike_is_no_suspect():
    assert suspect(series([100] * 10 + [150, 100], noise=0.002)) is None


marks = st.none() | st.sampled_from(get_args(Mark))


@given(
    nights=st.lists(
        st.tuples(st.sampled_from([1, 1.01, 1.5, 900]), st.sampled_from("abc"), marks), max_size=40
    ),
    metric=st.sampled_from(["latency", "cycles"]),
)
def test_any_history_gives_points_in_order(nights, metric):
    points = [Point(str(i), value, phone, mark=mark) for i, (value, phone, mark) in enumerate(nights)]
    for found in filter(None, [suspect(points, metric), *changes(points)]):
        assert int(found.last_good) < int(found.first_bad) <= int(found.point)
        assert (found.ratio > 1) == (found.direction == "regressed")
    if found := suspect(points, metric):
        case = judging.Case(points, found, metric)
        assert judging.decide(case, judging.Reruns()).state != "confirmed"
