"""Data sets as people save them: each gives the clean one's samples, or a message that names the cause."""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from nxlab import limits
from nxlab.errors import InputError
from nxlab.workloads.dataset_files import unpack
from nxlab.workloads.dataset_sources import gather_dataset
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, Port

SAMPLES = np.random.default_rng(0).random((12, 3, 4, 5), "f4")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 3), "u1")
IMAGE = Port(0, "x", "input_0", "tensor", "", np.dtype("i1"), (1, 4, 5, 3), None, True, 1 / 255, -128, True)
LOGITS = Port(0, "y", "output_0", "tensor", "", np.dtype("i1"), (1, 10), "y.npy", scale=0.1)


def opened(path):
    out = Path(tempfile.mkdtemp(dir=path.parent))
    return Dataset.open(path.name, unpack(path.name, *gather_dataset(path), out))


def fitted(path):
    data = Fitted(opened(path), Boundary([IMAGE], [LOGITS], None), {})
    return data, data.check()


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif isinstance(content, dict):
            np.savez(path, **content)
        elif name.endswith(".npy"):
            np.save(path, content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return folder / next(iter(files)).partition("/")[0]


def zipped(**members):
    np.savez_compressed(stream := io.BytesIO(), **members)
    return stream.getvalue()


@pytest.mark.parametrize(
    "files",
    [
        {"set.npz": {"input_0": SAMPLES}},
        {"set.npz": {"inputs": SAMPLES[:, np.newaxis].astype(">f8")}},
        {"set.npz": {"input_0": np.asfortranarray(SAMPLES)}},
        {"set.npz": zipped(input_0=SAMPLES)},
        {"set.npy": SAMPLES},
        {"set/input_0.npy": SAMPLES, "set/README.md": b"hello", "set/._input_0.npy": b"\0\5\x16\7"},
        {f"set/{n}.npy": sample for n, sample in enumerate(SAMPLES)},
        {f"set/input_0/frame {n} é.npy": sample for n, sample in enumerate(SAMPLES)},
    ],
)
def test_every_form_gives_the_same_samples(tmp_path, files):
    data, notes = fitted(write(tmp_path, files))
    assert np.array_equal([data.input(IMAGE, n)[0] for n in range(data.dataset.samples)], SAMPLES)
    assert not notes


@pytest.mark.parametrize(
    ("image", "rgb"),
    [
        (PIXELS, PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA"), PIXELS),
        (Image.fromarray(PIXELS).quantize(), PIXELS),
        (PIXELS[..., 0], PIXELS[..., [0, 0, 0]]),
        (PIXELS[..., 0].astype("u2") * 257, PIXELS[..., [0, 0, 0]]),
    ],
)
def test_an_image_is_transposed_for_the_model_and_quantised_for_the_vgf(tmp_path, image, rgb):
    data, _ = fitted(write(tmp_path, {"set/a.png": image}))
    assert np.allclose(data.input(IMAGE, 0)[0], rgb.transpose(2, 0, 1) / 255)
    assert np.array_equal(data.stored_input(IMAGE, 0)[0], rgb.astype(int) - 128)


def test_folders_are_classes_by_number_or_else_in_sorted_order(tmp_path):
    named = opened(write(tmp_path, {f"pets/{name}/0.png": PIXELS for name in ("dog", "cat")}))
    numbered = opened(write(tmp_path, {f"digits/{name}/0.png": PIXELS for name in (10, 2)}))
    assert (named.classes, named.sample_name(1), named.targets[0][1]) == (
        ["cat", "dog"],
        "sample 1 (dog/0.png)",
        1,
    )
    assert [numbered.targets[0][n] for n in (0, 1)] == [2, 10]


def with_value(value):
    samples = SAMPLES.copy()
    samples[7, 1, 2, 3] = value
    return samples


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"set.npz": b""}, "empty"),
        ({"set.npz": {}}, "holds no inputs"),
        ({"set.npz": zipped(input_0=SAMPLES)[:-30]}, "cut short"),
        ({"set.npz": zipped(input_0=SAMPLES).replace(zipped(input_0=SAMPLES)[900:904], b"1234")}, "damaged"),
        ({"set.npz": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"}, "LFS"),
        ({"set.npz": {"input_0": np.array([SAMPLES[0], SAMPLES[0, 0], None], object)}}, "object"),
        ({"set.npz": {"input_0": SAMPLES[:0]}}, "empty"),
        ({"set.npz": {"input_0": SAMPLES.astype("c8")}}, "complex64"),
        ({"set.npz": {"input_0": np.float32(1)}}, "one number"),
        ({"set.npz": {"arr_0": SAMPLES}}, "'arr_0'. Call them input_0"),
        ({"set.npz": {"input_0": SAMPLES, "inputs": SAMPLES}}, "input_0 twice"),
        ({"set.npz": {"input_0": with_value(np.nan)}}, "nan in sample 7"),
        ({"set.npz": {"input_0": with_value(-np.inf)}}, "-inf in sample 7"),
        ({"set.npz": {"input_0": SAMPLES, "target_0": np.arange(11)}}, "12 samples but target_0 has 11"),
        ({"set.npz": {"input_0": SAMPLES[:1], "target_0": np.arange(9)}}, "9 samples, but input_0 has 1"),
        ({"set.npz": {"input_0": SAMPLES, "target_0": np.arange(12)}}, "sample 10 is 10.*from 0 to 9"),
        ({"set.npz": {"input_0": SAMPLES, "target_0": -np.ones(12)}}, "sample 0 is -1"),
        ({"set.npz": {"input_0": SAMPLES, "target_0": np.arange(12) / 2}}, "sample 1 is 0.5"),
        ({"set.npz": {"input_0": SAMPLES.transpose(0, 2, 3, 1)}}, r"\[4, 5, 3\].*\[1, 3, 4, 5\].*transpose"),
        ({"set.npz": {"input_0": (SAMPLES * 255).astype("u1")}}, "uint8: save real values"),
        ({"set.npz": {"input_0": (SAMPLES * 99).astype("i1")}}, "nxlab quantises them"),
        ({"set.npz": {"input_0": np.zeros(limits.MAX_SAMPLES + 1)}}, "the limit is 100000"),
        ({"set/cat/0.png": PIXELS, "set/dog/0.png": PIXELS}, "folders for 2 classes"),
        ({"set.csv": b"1,2"}, "not a data set"),
        ({"set/notes.txt": b"1,2"}, "no .npy file or image"),
        ({"set/0.npy": SAMPLES[0], "set/1.npy": SAMPLES[0, :2]}, r"sample 1 \(1.npy\) is \[2, 4, 5\]"),
        ({"set/0.png": PIXELS, "set/1.png": PIXELS[:3]}, r"sample 1 \(1.png\) is \[3, 5\]"),
        ({"set/0.png": PIXELS, "set/1.png": b"\x89PNG\r\n"}, "1.png is not an image"),
        ({"set/0.png": PIXELS, "set/1.npy": SAMPLES[0]}, "mixes"),
        ({"set/0.png": PIXELS, "set/1.png": PIXELS[..., 0].astype("u2")}, "not an 8-bit image"),
        ({"set/0.png": PIXELS[:3]}, r"\[3, 5, 3\].*\[1, 3, 4, 5\]. nxlab does not resize"),
        ({"set/input_0/0.png": PIXELS, "set/labels/0.png": PIXELS}, "also holds labels"),
        (
            {f"set/{name}.png": PIXELS for name in ("inputs/a", "inputs/b", "targets/a", "targets/c")},
            "inputs/b but no targets/b",
        ),
    ],
)
def test_a_bad_one_is_refused_by_its_cause(tmp_path, files, said):
    with pytest.raises(InputError, match=said):
        fitted(write(tmp_path, files))


def test_data_outside_the_calibrated_range_is_pointed_out(tmp_path):
    _, (note,) = fitted(write(tmp_path, {"set.npz": {"input_0": 2 * SAMPLES}}))
    assert "outside 0 to 1" in note and "calibrate" in note


def test_a_size_past_the_limit_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.npz", "w") as archive:
        archive.writestr("input_0.npy", b"")
        archive.infolist()[0].file_size = limits.MAX_DATASET_BYTES + 1
    with pytest.raises(InputError, match="over the limit of 16 GiB"):
        opened(tmp_path / "set.npz")


@given(
    arrays.arrays(
        st.one_of(arrays.integer_dtypes(), arrays.floating_dtypes(), arrays.boolean_dtypes()),
        arrays.array_shapes(max_dims=4),
        elements=st.booleans(),
    ),
    st.booleans(),
)
def test_any_array_comes_back_a_sample_at_a_time(values, is_fortran):
    with tempfile.TemporaryDirectory() as folder:
        saved = {"set.npz": {"input_3": np.asfortranarray(values) if is_fortran else values}}
        column = opened(write(Path(folder), saved)).inputs[3]
        assert np.array_equal([column[n] for n in range(len(column))], values)
