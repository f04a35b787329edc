"""Image scores of values in any of the runner's formats, at any range, and bounds that have nothing to hold to."""

import contextlib
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from nxlab.errors import InputError
from nxlab.jobs.quality import preparing
from nxlab.jobs.quality.evaluation import Evaluation
from nxlab.quality import choice
from nxlab.quality.choice import Asked, Output
from nxlab.quality.output_values import real_values
from nxlab.quality.scores import Levels
from nxlab.quality.tally import Sample, Tally
from nxlab.workloads import arrays
from nxlab.workloads.datasets import Column, Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.scenario import Scenario
from support.scripted import SHARPEN

FRAMES = np.random.default_rng(0).random((20, 1, 12, 12, 3), "f4")
PICTURE = Port(0, "y", "y", "tensor", "", np.dtype("f4"), (1, 12, 12, 3), "y.npy")
LOGITS = Port(0, "y", "y", "tensor", "", np.dtype("f4"), (1, 10), "y.npy")


def scored(name, devices, targets, given=None):
    tally = Tally(Output(PICTURE, True, False, True), [Asked(0, name, "target")], given)
    for device, target in zip(devices, targets, strict=True):
        tally.add(Sample(device, target, device))
    (score,) = tally.scores()
    assert score["float"] == score["value"]
    return score["value"]


def test_identical_frames_stay_out_of_a_mean_psnr():
    clip, black = FRAMES[:3], np.zeros_like(FRAMES[:10])
    noisy = clip + 0.1 * FRAMES[3:6]
    right = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in zip(clip, noisy, strict=True)])
    assert scored("psnr", [*black, *noisy], [*black, *clip]) == pytest.approx(right)
    assert scored("psnr", black, black) == 100


def test_signed_images_score_as_the_same_images_from_0_to_1():
    target, device = FRAMES[:1], 0.9 * FRAMES[:1]
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    for name, right in {
        "psnr": peak_signal_noise_ratio(target, device, data_range=1),
        "ssim": structural_similarity(target[0, 0], device[0, 0], data_range=1, channel_axis=2, **gaussian),
    }.items():
        assert scored(name, 2 * device - 1, 2 * target - 1, "-1:1") == pytest.approx(right, rel=1e-4)


@given(st.text("01.:-e nainf", max_size=8))
def test_any_range_is_read_or_refused(text):
    try:
        assert 0 < Levels.parse(text).span < np.inf
    except InputError as error:
        assert "LOW:HIGH" in error.message


def evaluation(folder, values, options, *, as_target):
    np.save(folder / "values.npy", values)
    column = Column("target_0", arrays.open_npy(folder / "values.npy", "values"))
    dataset = Dataset("set", len(values), {}, {0: column} if as_target else {}, [], [])
    outputs = [Output(PICTURE, as_target, False, not as_target)]
    asked = choice.choose(outputs, options, samples=len(values), is_sequence=False)
    data = Fitted(dataset, Boundary([], [PICTURE], None), {})
    return Evaluation(data, {} if as_target else {0: column}, outputs, asked)


@pytest.mark.parametrize(
    ("targets", "options", "fits"),
    [
        (FRAMES, {}, True),
        (1.3 * FRAMES - 0.1, {}, True),
        (np.concatenate([0.01 * FRAMES, FRAMES[:1], 0.01 * FRAMES]), {}, True),
        (0.01 * FRAMES, {"require_scores": ["psnr>=35"]}, False),
        (0.01 * FRAMES + 0.5, {}, False),
        (0.01 * FRAMES, {"score_range": "0:0.01"}, True),
        (FRAMES, {"score_range": 255}, False),
        (255 * FRAMES, {}, False),
        (255 * FRAMES, {"score_range": 255}, True),
        (FRAMES + 100, {}, False),
        (2 * FRAMES - 1, {}, False),
        (2 * FRAMES - 1, {"score_range": "-1:1"}, True),
        (2 * FRAMES - 1, {"score_range": 2, "scores": ["psnr"]}, True),
        (2 * FRAMES - 1, {"scores": ["cosine"]}, True),
    ],
)
def test_a_range_that_the_targets_do_not_fit_is_refused(tmp_path, targets, options, fits):
    found = evaluation(tmp_path, targets, options, as_target=True)
    with contextlib.nullcontext() if fits else pytest.raises(InputError, match="--score-range="):
        assert not list(preparing._check_ranges(found, options))


def test_the_float_models_range_is_refused_only_for_a_score_that_was_asked_for(tmp_path):
    (note,) = preparing._check_ranges(evaluation(tmp_path, 0.01 * FRAMES, {}, as_target=False), {})
    options = {"require_scores": ["psnr@float>=35"]}
    with pytest.raises(InputError) as caught:
        list(preparing._check_ranges(evaluation(tmp_path, 0.01 * FRAMES, options, as_target=False), options))
    assert caught.value.message == note
    rerun = {"scores": ["psnr:0"], "only_metrics": ["psnr"]}
    assert list(
        preparing._check_ranges(evaluation(tmp_path, 0.01 * FRAMES, rerun, as_target=False), rerun)
    ) == [note]


@pytest.mark.parametrize(("port", "name"), [(LOGITS, "top1"), (LOGITS, "top5:y"), (PICTURE, "psnr")])
def test_with_no_targets_a_bound_needs_an_explicit_float(port, name):
    outputs = [Output(port, False, False, True)]
    with pytest.raises(InputError, match=f"has no targets.*'{name}@float>=0.9'"):
        choice.choose(outputs, {"require_scores": [f"{name}>=0.9"]}, samples=5, is_sequence=False)
    for written in (f"{name}@float>=0.9", "cosine>=0.9"):
        assert [one.against for one in choice.gated(choice.parse_gate(written), outputs, 5)] == ["float"]


def image_port(vk_format):
    document = json.loads((SHARPEN / "scenario.json").read_text())
    (image,) = (one["image"] for one in document["resources"] if "dst" in one.get("image", ()))
    image.update(dst="y.dds", dims=[1, 1, 1, 1], format=f"VK_FORMAT_{vk_format}")
    return Boundary.of(Scenario(document, "scenario.json"), {}).outputs[1]


# One pixel of each kind as Vulkan lays it out, under the DXGI format that the runner saves it as.
@pytest.mark.parametrize(
    ("vk_format", "dxgi", "pixel", "rgba"),
    [
        ("R8G8B8A8_UNORM", 28, bytes([255, 51, 0, 102]), [1, 0.2, 0, 0.4]),
        ("R8G8B8A8_SRGB", 29, bytes([255, 51, 0, 102]), [1, 0.2, 0, 0.4]),
        ("B8G8R8A8_UNORM", 87, bytes([0, 51, 255, 102]), [1, 0.2, 0, 0.4]),
        ("B8G8R8A8_SRGB", 91, bytes([0, 51, 255, 102]), [1, 0.2, 0, 0.4]),
        ("B8G8R8_UNORM", 88, bytes([0, 51, 255, 0]), [1, 0.2, 0]),
        ("R8G8B8A8_SNORM", 31, struct.pack("4b", 127, -127, -128, 0), [1, -1, -1, 0]),
        ("R8G8B8_SINT", 134, struct.pack("4b", 5, -6, 7, 0), [5, -6, 7]),
        ("R8G8_UNORM", 49, bytes([255, 51]), [1, 0.2]),
        ("R16G16B16A16_UNORM", 11, struct.pack("<4H", 65535, 13107, 0, 0), [1, 0.2, 0, 0]),
        ("R16G16B16A16_SFLOAT", 10, struct.pack("<4e", 2.5, -1, 0, 1), [2.5, -1, 0, 1]),
        ("R32_UINT", 42, struct.pack("<I", 70000), [70000]),
        ("B10G11R11_UFLOAT_PACK32", 26, struct.pack("<I", 15 << 6 | 14 << 17 | 16 << 27), [1, 0.5, 2]),
        ("D32_SFLOAT", 40, struct.pack("<f", 0.25), [0.25]),
        ("D32_SFLOAT_S8_UINT", 40, struct.pack("<f", 0.25), [0.25]),
    ],
)
def test_an_image_of_any_format_is_read_as_rgba(tmp_path, vk_format, dxgi, pixel, rgba):
    (tmp_path / "y.dds").write_bytes(struct.pack("<4s8xII64x4s40xI16x", b"DDS ", 1, 1, b"DX10", dxgi) + pixel)
    port = image_port(vk_format)
    values = real_values(port, tmp_path / "y.dds")
    assert values.shape == port.shape and values.ravel().tolist() == pytest.approx(rgba)
    if port.dtype is not None and "SNORM" not in vk_format:
        assert pixel.startswith(port.stored(values).tobytes())


@pytest.mark.parametrize("vk_format", ["BC7_UNORM_BLOCK", "D24_UNORM_S8_UINT"])
def test_an_image_that_cannot_be_read_is_refused_before_it_is_run(vk_format):
    data = Fitted(Dataset("set", 1, {}, {}, [], []), Boundary([], [image_port(vk_format)], None), {})
    with pytest.raises(InputError, match=f"cannot read the pixels .* is VK_FORMAT_{vk_format}"):
        data.check_shapes()
