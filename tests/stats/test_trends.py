"""Settling, drift and slowing, on seeded times whose truth is known."""

import numpy as np
import pytest

from nxlab.stats import trends


def launch(seed, count, noise, slow=0, factor=2.0):
    times = np.exp(np.random.default_rng(seed).normal(0, noise, count))
    times[:slow] *= factor
    return times.tolist()


@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
@pytest.mark.parametrize("slow", [50, 150, 333, 700])
def test_the_end_of_a_ramp_is_found_to_within_a_block(noise, slow):
    for seed in range(20):
        assert slow - 50 < trends.warming_iterations(launch(seed, 1000, noise, slow)) <= slow + 100


def test_a_ramp_counts_from_three_percent():
    assert trends.warming_iterations(launch(0, 1000, 0, 200, 1.025)) == 0
    assert trends.warming_iterations(launch(0, 1000, 0, 200, 1.035)) == 200


@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_noise_alone_seldom_lengthens_the_warm_up(noise):
    assert sum(trends.warming_iterations(launch(seed, 500, noise)) > 0 for seed in range(200)) <= 6


def test_a_late_spike_or_a_launch_that_slows_is_no_warming():
    assert trends.warming_iterations([1] * 400 + [3] * 100 + [1] * 500) == 0
    assert trends.warming_iterations(np.linspace(1, 2, 1000).tolist()) == 0


def test_drift_is_the_last_third_over_the_first():
    assert trends.drift_percent([4, 4, 9, 3, 3, 3, 2, 2, 0.1]) == -50
    assert trends.drift_percent([2] * 5 + [3] * 5) == 50
    assert trends.drift_percent([1] * 8) is None


@pytest.mark.parametrize(
    ("latencies", "first"),
    [
        ([1], None),
        ([1, 1, 1, 1.09, 1.09, 1.09], None),
        ([1, 1, 1, 1.11, 1.11, 1.11], 3),
        ([1, 2, 2], 1),
        ([1, 1, 2, 2, 1, 1, 1], None),
        ([1, 1, 1, 1, 2], None),
        ([1 + n / 100 for n in range(40)], 12),
    ],
)
def test_a_slowdown_has_to_last(latencies, first):
    assert trends.first_slow_window(latencies) == first
