import io
import json
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st
from PIL import Image

from nxlab.quality.outputs import check
from nxlab.workloads import arrays
from nxlab.workloads.info import BUFFER, Tolerance, WorkloadInfo
from support.workloads import dds_bytes


def save(path, value):
    with path.open("wb") as stream:
        stream.write(value) if isinstance(value, bytes) else np.save(stream, value)


def png_bytes(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


@pytest.fixture
def compare(tmp_path):
    def one(actual, expected, vk_format="", **bounds):
        save(tmp_path / "out", actual)
        save(tmp_path / "blob", expected)
        info = WorkloadInfo(outputs=["out"], output_formats={"out": vk_format}, tolerance=Tolerance(**bounds))
        result = check(tmp_path, {"out": tmp_path / "blob"}, info)
        json.dumps(result, allow_nan=False)
        assert result["passed"] is result["checks"][0]["passed"]
        return result["checks"][0]

    return one


def test_integers_must_be_exact_and_the_worst_element_is_shown(compare):
    expected = np.array([[0, 127], [5, 5]], np.int8)
    assert compare(expected, expected)["passed"]
    assert not compare(expected - np.int8(1), expected)["passed"]
    result = compare(np.array([[1, -128], [5, 5]], np.int8), expected)
    assert (result["max_error"], result["worst"]) == (255, {"index": [0, 1], "actual": -128, "expected": 127})
    assert "at [0, 1]: -128, expected 127" in result["message"]
    assert compare(np.array([2**62 + 1]), np.array([2**62]))["max_error"] == 1


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_floats_must_be_close_at_any_scale(compare, scale):
    expected = np.float32([1, -2, 3]) * np.float32(scale)
    assert compare(expected * np.float32(1 + 1e-6), expected)["passed"]
    assert not compare(expected * np.float32(1 + 1e-3), expected)["passed"]


@pytest.mark.parametrize(
    ("bounds", "passed"),
    [
        ({"max_error": 1}, True),
        ({"max_error": 0.9}, False),
        ({"min_cosine": 0.95}, True),
        ({"min_cosine": 0.97}, False),
        ({"min_psnr_db": 48}, True),
        ({"min_psnr_db": 49}, False),
        ({"max_error": 1, "min_cosine": 0.97}, False),
    ],
)
def test_every_bound_must_hold(compare, bounds, passed):
    result = compare(np.int8([3, 4]), np.int8([4, 3]), **bounds)
    assert result["passed"] is passed
    assert (result["cosine"], result["psnr_db"]) == pytest.approx((24 / 25, 20 * math.log10(255)))


@pytest.mark.parametrize(
    ("actual", "expected", "said"),
    [
        (np.float32([1, np.nan]), np.float32([1, 2]), "NaN"),
        (np.float32([1, 2]), np.float32([1, np.nan]), "NaN"),
        (np.float32([np.nan, 1]), np.float32([1, np.nan]), "NaN"),
        (np.float32([1, np.inf]), np.float32([1, -np.inf]), "infinite"),
        (np.int8([[1, 2]]), np.int8([1, 2]), "wrong shape or type"),
        (np.uint8([1, 2]), np.int8([1, 2]), "wrong shape or type"),
        (np.int8([0, 0]), np.int8([1, 2]), "cosine is undefined"),
        (b"", np.int8([1]), "unreadable"),
    ],
)
def test_what_never_passes(compare, actual, expected, said):
    result = compare(actual, expected, max_error=1e30, min_cosine=-1)
    assert result["passed"] is False
    assert said in result["message"]


def test_nan_where_nan_is_expected_passes_with_a_note_and_hides_no_error(compare):
    expected = np.float32([np.nan, 4, 4])
    assert compare(expected, expected)["message"] == "identical; 1 of 3 values are NaN, as expected"
    result = compare(np.float32([np.nan, 4, 5]), expected)
    assert (result["passed"], result["max_error"]) == (False, 1)
    assert result["psnr_db"] == pytest.approx(10 * np.log10(4**2 / 0.5))


def test_nan_passes_only_where_a_user_expects_it(tmp_path):
    save(tmp_path / "a", np.float32([np.nan, np.nan]))
    info, expected = WorkloadInfo(outputs=["a"]), {"a": tmp_path / "a"}
    assert check(tmp_path, expected, info)["passed"] is True
    assert check(tmp_path, expected, info, is_exported=True)["passed"] is False
    assert check(tmp_path, {}, info)["passed"] is False


def test_a_run_passes_only_if_every_output_was_checked(tmp_path):
    save(tmp_path / "a", np.int8([1]))
    save(tmp_path / "b", np.float32([np.nan, 1]))

    def result(*names):
        return check(tmp_path, {"a": tmp_path / "a"}, WorkloadInfo(outputs=list(names)))

    assert [result(*names)["passed"] for names in ("", "a", "ab", "abc")] == [None, True, None, False]
    assert "1 of its values are NaN" in result("b")["checks"][0]["message"]


def test_an_output_may_have_a_tolerance_of_its_own(tmp_path):
    for name, value in {"a": 1, "b": 1, "blob": 3}.items():
        save(tmp_path / name, np.int8([value]))
    info = WorkloadInfo(
        outputs=["a", "b"], tolerance=Tolerance(max_error=2), output_tolerances={"b": Tolerance()}
    )
    checks = check(tmp_path, dict.fromkeys("ab", tmp_path / "blob"), info)["checks"]
    assert [one["passed"] for one in checks] == [True, False]


def test_png_files_are_compared_by_pixel(compare):
    rgba = np.full((3, 5, 4), 255, np.uint8)
    assert compare(png_bytes(rgba), png_bytes(rgba[..., :3]))["message"] == "identical"
    changed = rgba.copy()
    changed[2, 4, 1] = 250
    assert compare(png_bytes(changed), png_bytes(rgba))["worst"] == {
        "index": [2, 4, 1],
        "actual": 250,
        "expected": 255,
    }
    assert compare(png_bytes(rgba)[:-30], png_bytes(rgba))["passed"] is False


def test_dds_files_are_compared_by_value(compare):
    halves = np.ones((2, 3, 4), np.float16)
    changed = halves.copy()
    changed[1, 2, 0] = 1.5
    assert compare(dds_bytes(changed, 10), dds_bytes(halves, 10))["worst"]["index"] == [1, 2, 0]
    assert compare(dds_bytes(halves, 13), dds_bytes(halves, 10))["passed"] is False
    ones = 15 << 6 | 15 << 17 | 15 << 27
    packed = [dds_bytes(np.uint32([[word]]), 26) for word in (ones | 16 << 22, ones)]
    assert compare(*packed)["worst"] == {"index": [0, 0, 2], "actual": 1.5, "expected": 1}
    compressed = [dds_bytes(np.uint8([[[value] * 8]]), 71) for value in (1, 2)]
    assert compare(compressed[0], compressed[0])["passed"]
    assert not compare(*compressed, max_error=5)["passed"]


def test_a_buffer_is_read_as_its_expected_type(compare):
    result = compare(
        np.float32([[1, 2.5]]).view(np.int8).ravel(), np.float32([[1, 2]]), BUFFER, max_error=0.5
    )
    assert (result["passed"], result["worst"]["index"]) == (True, [0, 1])


@pytest.mark.parametrize(
    ("vk_format", "bits", "values"),
    [
        (arrays.BFLOAT16, np.uint16([0xC020, 0x3F80]), (-2.5, 1)),
        (arrays.FLOAT8_E4M3, np.uint8([0xFE, 0x01]), (-448, 2**-9)),
        (arrays.FLOAT8_E5M2, np.uint8([0xC1, 0x3C]), (-2.5, 1)),
    ],
)
def test_small_floats_are_compared_by_value(compare, vk_format, bits, values):
    worst = compare(bits[:1].view(f"V{bits.itemsize}"), bits[1:], vk_format)["worst"]
    assert (worst["actual"], worst["expected"]) == values


@given(st.data(), st.sampled_from(["i1", "u2", ">i4", "f4", "?"]), numpy_st.array_shapes(min_dims=0))
def test_the_figures_are_numpys(compare, data, dtype, shape):
    pair = numpy_st.arrays(dtype, shape, elements=st.booleans() if dtype == "?" else st.integers(0, 100))
    actual, expected = data.draw(pair), data.draw(pair)
    result = compare(actual, expected.copy(order="F"), max_error=0)
    errors = np.abs(actual.astype(float) - expected.astype(float))
    assert (result["max_error"], result["passed"]) == (errors.max(), not errors.any())
    assert not errors.any() or errors[tuple(result["worst"]["index"])] == errors.max()


def test_a_large_output_is_checked_in_pieces(tmp_path):
    values = np.zeros((16, 2**20), np.float32)
    save(tmp_path / "blob", values)
    values[15, 7] = 1
    save(tmp_path / "out", values)
    tracemalloc.start()
    try:
        result = check(tmp_path, {"out": tmp_path / "blob"}, WorkloadInfo(outputs=["out"]))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["checks"][0]["worst"]["index"] == [15, 7]
    assert peak_bytes < values.nbytes / 2


def test_a_16_bit_or_damaged_png_is_explained(compare):
    good = png_bytes(np.zeros((4, 4), np.uint8))
    assert "16 bits" in compare(png_bytes(np.zeros((4, 4), np.uint16)), good)["message"]
    for size in range(8, len(good) - 8):
        assert "cut short" in compare(good[:size], good)["message"]
