"""Whether one output of two workloads is the same, within rounding."""

import numpy as np
import pytest

from nxlab.quality.likeness import Likeness

RANDOM = np.random.default_rng(0)
INPUT, WEIGHTS = RANDOM.normal(size=(64, 512)).astype("f4"), RANDOM.normal(size=(512, 8)).astype("f4")
EXACT = INPUT @ WEIGHTS


def quantised(values, step):
    return (np.clip(np.rint(values / step), -128, 127) * step).astype("f4")


def likeness(a, b, steps=(None, None), floats=None):
    found = Likeness(steps)
    found.add((a, b), floats)
    return found


def test_sums_in_another_order_are_the_same_and_a_small_change_of_weights_is_not():
    reordered = sum(np.outer(INPUT[:, at], WEIGHTS[at]) for at in reversed(range(512)))
    assert (reordered != EXACT).any() and likeness(EXACT, reordered).change is None
    assert "on the device" in likeness(EXACT, INPUT @ (WEIGHTS + np.float32(1e-3))).change


def test_a_quiet_channel_is_not_hidden_by_a_loud_one():
    a = np.float32([[640, 0.05], [300, 0.02]])
    assert "2 of 4 values" in likeness(a, a * np.float32([1, 0])).change


@pytest.mark.parametrize(
    ("a", "b", "is_same"),
    [
        (np.uint8([0, 1]), np.uint8([1, 1]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([np.nan, -np.inf]), np.float32([np.nan, -np.inf]), True),
        (np.float32([1, 2]), np.float32([1, np.nan]), False),
        (np.float32([1, np.inf]), np.float32([1, 2]), False),
    ],
)
def test_integers_and_values_that_are_not_finite_equal_only_themselves(a, b, is_same):
    assert (likeness(a, b).change is None) == is_same


@pytest.mark.parametrize("floats", [None, (EXACT, EXACT)])
@pytest.mark.parametrize(("step", "is_same"), [(0.7, True), (0.65, True), (0.1, False), (60, False)])
def test_another_scale_is_the_same_unless_it_clips_or_flattens(floats, step, is_same):
    found = likeness(quantised(EXACT, 0.7), quantised(EXACT, step), (0.7, step), floats)
    assert (found.change is None) == is_same


def test_a_change_in_float_counts_though_quantising_hides_it():
    device = quantised(EXACT, 0.7)
    assert "in float" in likeness(device, device, (0.7, 0.7), (EXACT, EXACT + np.float32(0.05))).change


@pytest.mark.parametrize(
    ("samples", "is_index", "is_flat"),
    [
        ([[0.3, 0.3]], False, True),
        ([[0.3], [0.3]], False, True),
        ([[7]], True, True),
        ([[7], [2]], True, False),
        ([[0.3]], False, False),
        ([[0.3, 0.4]], False, False),
    ],
)
def test_an_output_of_one_value_is_flat_unless_it_is_one_real_number(samples, is_index, is_flat):
    found = Likeness(is_index=is_index)
    for sample in np.array(samples):
        found.add((sample, sample))
    assert (found.change, found.is_flat) == (None, is_flat)
