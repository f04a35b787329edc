"""The default measures of quality, against NumPy and SciPy on whole arrays, and the floors on made-up outputs."""

import numpy as np
import pytest
from scipy import stats
from skimage import data as photographs

from nxlab.quality import scores
from nxlab.quality.agreement import Agreement, ClassAgreement
from nxlab.quality.choice import Output
from nxlab.quality.floors import Watch
from nxlab.quality.tally import Sample
from nxlab.workloads.ports import Port


@pytest.fixture
def chance():
    return np.random.default_rng(0)


def agreement(outputs, references):
    found = Agreement(references.shape[1:])
    for pair in zip(outputs, references, strict=True):
        found.add(*pair)
    return found


def watched(device, exact=None, targets=None, *, labels=False, is_index=False, is_sequence=False):
    """Each array's first axis counts samples."""
    shape = (1, *device.shape[1:])
    port = Port(
        0,
        "y",
        "y",
        "tensor",
        "",
        device.dtype,
        shape,
        "y.npy",
        prefers_channels_first=True,
        is_index=is_index,
    )
    watch = Watch(
        Output(port, targets is not None, labels, exact is not None), len(device), is_sequence=is_sequence
    )
    for n in range(len(device)):
        watch.add(Sample(*(None if one is None else one[n : n + 1] for one in (device, targets, exact))))
    return watch


def failures(found):
    return {one.subject for one in found if one.holds is False}


def holds(found):
    return bool(found) and all(one.holds for one in found)


def int8(values):
    step = (max(values.max(), 0) - min(values.min(), 0)) / 255
    return np.rint(values / step) * step


def crops(count, size=32):
    photo = photographs.astronaut().transpose(2, 0, 1) / 255
    return np.stack([photo[:, 7 * n :: 8, 13 * n :: 8][:, :size, :size] for n in range(count)])


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


@pytest.mark.parametrize("offset", [0, 1e5])
def test_the_streamed_measures_equal_those_of_whole_arrays(chance, offset):
    right = offset + chance.normal(size=(9, 3, 5, 4)) + 2 * chance.normal(size=(3, 5, 4))
    given = 0.8 * (right - offset) + offset + 0.3 * chance.normal(size=right.shape)
    found = agreement(given, right)
    for axis, channel in [(None, 0), (0, 2), (2, 1)]:
        a, b = (one if axis is None else one.take(channel, axis + 1) for one in (given, right))
        sums, error = found.sums(axis), np.mean((a - b) ** 2)
        slope = stats.linregress((b - b.mean(0)).ravel(), (a - a.mean(0)).ravel()).slope
        assert sums.skill[channel] == pytest.approx(1 - error / b.var(axis=0).mean())
        assert sums.flat_skill[channel] == pytest.approx(1 - error / b.var())
        assert sums.slope[channel] == pytest.approx(slope)
        assert (sums.low[channel], sums.high[channel]) == (b.min(), b.max())


def test_the_best_constant_class_is_scipys_mode(chance):
    for shape in [(50, 1), (7, 40), (1, 9), (5, 3)]:
        right, given = chance.integers(-2, 3, (2, *shape))
        found = ClassAgreement(shape[1], shape[0])
        for pair in zip(given, right, strict=True):
            found.add(*pair)
        assert found.accuracy == pytest.approx(np.mean(given == right))
        assert found.constant() == stats.mode(right, axis=0).count.sum() / right.size
        assert found.constant(is_flat=True) == stats.mode(right, axis=None).count / right.size


@pytest.mark.parametrize(
    "shape", [(1,), (10,), (1000,), (7, 64), (64, 7), (3, 16, 16), (24, 4, 4), (2, 3, 4, 5)]
)
@pytest.mark.parametrize("count", [2, 5, 40])
def test_no_output_that_ignores_its_input_passes_and_rounding_does(chance, shape, count):
    for pattern in (0, 1, 10):  # how much the samples have in common
        right = chance.normal(size=(count, *shape)) + pattern * chance.normal(size=shape)
        for constant in (right.mean(0), right[0], np.zeros(shape), np.full(shape, right.mean())):
            given = np.broadcast_to(constant, right.shape)
            assert "float" in failures(watched(given, right).against_float())
            assert "target" in failures(watched(given, targets=right).against_targets())
        found = watched(int8(right), right, right)
        assert holds(found.against_float()) and holds(found.against_targets())


@pytest.mark.parametrize("count", [1, 6])
def test_a_flat_image_fails_though_its_cosine_is_high(count):
    right = 0.3 + crops(count) / 2
    for flat in (
        np.full_like(right, right.mean()),
        np.ones_like(right) * right.mean((0, 2, 3), keepdims=True),
    ):
        assert scores.cosine(flat, right) > 0.94
        assert "float" in failures(watched(flat, right).against_float())
    assert holds(watched(int8(right), right).against_float())


def test_a_picture_has_a_higher_floor_than_other_tensors(chance):
    right = crops(8)
    given = right + 0.1 * chance.normal(size=right.shape)  # 20 dB
    assert "float" in failures(watched(given, right).against_float())
    assert holds(watched(given.reshape(8, 12, 16, 16), right.reshape(8, 12, 16, 16)).against_float())


def test_a_still_scene_passes_although_rounding_is_larger_than_its_changes(chance):
    right = crops(1) + 5e-4 * chance.normal(size=(20, 3, 32, 32))
    assert agreement(int8(right), right).sums().skill < 0
    assert holds(watched(int8(right), right, is_sequence=True).against_float())
    assert holds(watched(right, targets=np.repeat(crops(1), 20, 0), is_sequence=True).against_targets())


@pytest.mark.parametrize(("boxes", "classes"), [(4, 3), (4, 1), (4, 80), (40, 1)])
@pytest.mark.parametrize(
    "arranged",
    [
        lambda x: x,
        lambda x: x.reshape(4, -1, 256),
        lambda x: x.reshape(4, -1, 256).swapaxes(1, 2),
        lambda x: x.reshape(4, -1),
        lambda x: x[:, :, 0, 0],
    ],
    ids=["map", "flattened", "channels-last", "vector", "one-box"],
)
def test_scores_that_are_joined_with_boxes_are_found_lost(chance, boxes, classes, arranged):
    parts = sigmoid(chance.normal(size=(4, boxes + classes, 16, 16)))
    right = arranged(parts * np.array([640] * boxes + [1] * classes).reshape(-1, 1, 1))
    assert scores.cosine(int8(right), right) > 0.9999
    assert failures(watched(int8(right), right).against_float(is_joined=True)) == {"channels"}
    assert holds(watched(int8(arranged(parts)), arranged(parts)).against_float(is_joined=True))


def test_a_channel_is_lost_with_a_step_or_two_left_or_when_it_is_small_and_signed(chance):
    right = sigmoid(chance.normal(size=(4, 5, 8, 8))) * np.array([255, 255, 255, 255, 1]).reshape(-1, 1, 1)
    *_, found = watched(int8(right), right).against_float()
    assert found.holds is False and "channel 4 of axis 1" in found.text
    right = np.concatenate([crops(4), 2e-4 * chance.normal(size=(4, 2, 32, 32))], axis=1)
    *_, found = watched(int8(right), right).against_float()
    assert found.holds is False and "channels 3, 4 of axis 1" in found.text


def test_channels_that_are_constant_or_idle_in_float_are_not_lost(chance):
    right = sigmoid(chance.normal(size=(6, 8, 8, 8)))
    right[:, 0], right[:, 1], right[:, 2] = 0, 1, 1e-3 * chance.random((6, 8, 8))
    assert holds(watched(int8(right), right).against_float(is_joined=True))


@pytest.mark.parametrize("count", [2, 4, 30])
def test_a_thousand_logits_are_not_failed_one_by_one(chance, count):
    logits = 2 * chance.normal(size=(count, 1000))
    noisy = logits + 0.45 * chance.normal(size=logits.shape)  # as ResNet-18 in int8
    assert holds(watched(int8(noisy), logits).against_float())


def test_a_large_output_is_thinned_and_keeps_its_channels(chance):
    right = chance.random((2, 4, 600, 600), "f4")
    given = right * np.array([1, 1, 0, 1], "f4").reshape(-1, 1, 1)
    assert np.prod(agreement(given, right).shape) < right[0].size
    assert "channel 2 of axis 1" in watched(given, right).against_float()[-1].text


def classifier(said, right, exact=None):
    logits = np.eye(10, dtype="f4")
    return watched(
        logits[said], None if exact is None else logits[exact], right, labels=True
    ).against_targets()


def test_a_classifier_must_beat_the_commonest_class(chance):
    right = np.where(chance.random(200) < 0.9, 0, chance.integers(1, 10, 200))
    for said in (np.zeros_like(right), chance.permutation(right), (right + 1) % 10):
        assert failures(classifier(said, right)) == {"target"}
    assert holds(classifier(right, right))


def test_labels_that_cannot_tell_a_model_from_a_constant_earn_nothing():
    for right in (np.zeros(30, int), np.array([0, 1]), np.array([3])):
        assert [one.holds for one in classifier(right, right)] == [None]
    assert failures(classifier(np.ones(30, int), np.zeros(30, int))) == {"target"}


@pytest.mark.parametrize(
    ("count", "wrong", "fails"), [(30, 6, False), (30, 16, True), (400, 20, False), (400, 80, True)]
)
def test_a_top1_far_under_the_float_models_fails(count, wrong, fails):
    right = np.arange(count) % 10
    said = (right + (np.arange(count) < wrong)) % 10
    assert ("under-float" in failures(classifier(said, right, right))) == fails


def test_a_psnr_far_under_the_float_models_fails_unless_both_are_high(chance):
    right = crops(6)
    exact, near, far = (right + noise * chance.normal(size=right.shape) for noise in (0.002, 0.01, 0.05))
    assert holds(watched(near, exact, right).against_targets())
    assert failures(watched(far, exact, right).against_targets()) == {"under-float"}


def test_shuffled_targets_fail_even_where_the_pictures_are_alike(chance):
    right = crops(1) + 0.05 * chance.normal(size=(12, 3, 32, 32))
    assert holds(watched(right, targets=right).against_targets())
    assert failures(watched(right, targets=np.roll(right, 1, 0)).against_targets()) == {"target"}


def test_masks_take_logits_or_probabilities(chance):
    logits = 6 * chance.normal(size=(6, 1, 8, 8))
    masks = (logits > 0).astype("f4")
    assert all(holds(watched(given, targets=masks).against_targets()) for given in (logits, sigmoid(logits)))
    assert failures(watched(-logits, targets=masks).against_targets()) == {"target"}


def test_a_map_of_classes_must_beat_the_map_that_is_commonest(chance):
    usual = chance.integers(0, 5, (8, 8))
    right = np.where(chance.random((20, 8, 8)) < 0.2, 7, usual)
    assert holds(watched(right, right, is_index=True).against_float())
    assert failures(watched(np.stack([usual] * 20), right, is_index=True).against_float()) == {"float"}


def test_a_small_channel_or_a_scale_that_a_cosine_misses_is_found_worse(chance):
    right = sigmoid(chance.normal(size=(8, 7, 36))) * np.array([20] * 4 + [1] * 3).reshape(-1, 1)
    good, again = (right * (1 + 0.02 * chance.normal(size=right.shape)) for _ in "ab")
    lost = np.where(np.arange(7).reshape(-1, 1) == 5, 0.5, good)
    before = watched(good, targets=right)
    assert watched(again, targets=right).worse_than(before) is None
    assert scores.cosine(lost, right) > 0.999
    assert "channel 5 of axis 1" in watched(lost, targets=right).worse_than(before)
    assert "root mean square" in watched(1.1 * good, targets=right).worse_than(before)
