"""Data sets as people save them: each gives the clean one's samples, or a message that names the cause."""

import dataclasses
import io
import json
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from nxlab import limits
from nxlab.errors import InputError
from nxlab.workloads.dataset_files import NOTES, unpack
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


def encoded(kind, **options):
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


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
        (encoded("PNG", exif=b"Exif\0\0MM"), PIXELS),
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


@pytest.mark.parametrize("dtype", ["f4", "u1", "?"])
@pytest.mark.parametrize("shape", [(12, 10), (12, 1, 10)])
def test_one_hot_targets_are_labels(tmp_path, dtype, shape):
    labels = np.arange(12) * 3 % 10
    targets = np.eye(10, dtype=dtype)[labels].reshape(shape)
    data, _ = fitted(write(tmp_path, {"set.npz": {"input_0": SAMPLES, "target_0": targets}}))
    assert data.has_labels(LOGITS) and [data.target(LOGITS, n).item() for n in range(12)] == list(labels)
    targets[11] = 1
    assert not fitted(write(tmp_path, {"set.npz": {"input_0": SAMPLES, "target_0": targets}}))[0].has_labels(
        LOGITS
    )


def deep_png():
    """Of 16-bit RGB, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in PIXELS)
    parts = b"IHDR" + struct.pack(">IIBBBBB", 5, 4, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts
    )


def upside_down():
    (exif := Image.Exif())[0x0112] = 3
    return encoded("JPEG", exif=exif)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"set/a.jpg": upside_down()}, "a.jpg is read as it is stored"),
        ({"set/2/a.png": PIXELS, "set/10/a.png": PIXELS}, "ImageFolder counts 10 before 2"),
        (
            {"set/input_0/2.png": PIXELS, "set/input_0/10.png": PIXELS, "set/target_0.npy": np.arange(2)},
            "input_0/2.png comes before input_0/10.png",
        ),
    ],
)
def test_what_other_tools_read_otherwise_gets_a_note(tmp_path, files, said):
    unpacked = unpack("set", *gather_dataset(write(tmp_path, files)), tmp_path / "set")
    (note,) = json.loads(unpacked[NOTES].read_text())
    assert said in note


def test_files_that_are_left_out_are_named(tmp_path):
    files = {"set/0.png": PIXELS, "set/1.heic": b"?", "set/labels.csv": b"0.png,3", "set/README.txt": b"?"}
    gather_dataset(write(tmp_path, files), (said := []).append)
    assert len(said) == 1 and "has 1.heic and 1 more" in said[0]


@pytest.mark.parametrize(
    ("files", "port", "said"),
    [
        ({"set/0.png": PIXELS}, {"scale": 1.0}, "read as 0 to 1, but input 0 (x) is calibrated for 0 to 255"),
        ({"set/0.png": PIXELS}, {"scale": 1 / 128, "zero_point": -1}, "calibrated for -0.992 to 1"),
        (
            {"set.npy": (SAMPLES * 255).astype("u1")},
            {"scale": None, "dtype": np.dtype("f4")},
            "divide it by 255",
        ),
    ],
)
def test_pixels_that_may_be_at_the_wrong_scale_get_a_note(tmp_path, files, port, said):
    boundary = Boundary([dataclasses.replace(IMAGE, **port)], [LOGITS], None)
    (note,) = Fitted(opened(write(tmp_path, files)), boundary, {}).check()
    assert said in note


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
        ({"set.npz": {"input_0": 255 * (SAMPLES > 0.8).astype("u1")}}, "uint8: save real values"),
        ({"set/train/cat/0.png": PIXELS, "set/val/cat/0.png": PIXELS}, "Give one of them, as in set/val"),
        (
            {"set/input_0/0.png": PIXELS, "set/target_0/0.exr": b"?"},
            "target_0/0.exr, which nxlab cannot read",
        ),
        ({"set/input_0/0.png": PIXELS, "set/targets.csv": b"3"}, "Save target_0 as one of .npy"),
        ({"set/0.png": deep_png()}, "16-bit colour"),
        ({"set/0.tif": encoded("TIFF", save_all=True, append_images=[Image.new("RGB", (5, 4))])}, "frames"),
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
