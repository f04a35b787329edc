"""Data sets as people save them: each gives the clean one's samples, or a message that names the cause."""

import contextlib
import dataclasses
import io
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
from nxlab.workloads import fitting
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
        {
            "set/input_0.npy": SAMPLES,
            "set/README.md": b"hello",
            "set/info.json": b"{}",
            "set/._input_0.npy": b"\0\5\x16\7",
        },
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


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_an_image_is_turned_as_its_exif_says(tmp_path, kind, orientation, turns):
    (exif := Image.Exif())[0x0112] = orientation
    stored = np.asarray(Image.open(io.BytesIO(encoded(kind))))
    dataset = opened(write(tmp_path, {f"set/a.{kind}": encoded(kind, exif=exif)}))
    assert np.array_equal(dataset.inputs[0][0], np.rot90(stored, turns))


def labels(dataset):
    return {name: dataset.targets[0][n] for n, name in enumerate(dataset.sample_names)}


@pytest.mark.parametrize("top", ["", "val/", "archive/Test Set/"])
def test_class_folders_are_found_under_any_folders_that_hold_them_all(tmp_path, top):
    files = {f"set/{top}{name}/0.png": PIXELS for name in ("train", "car", "mask")}
    assert labels(opened(write(tmp_path, files))) == {
        f"{top}{name}/0.png": index for index, name in enumerate(("car", "mask", "train"))
    }


def test_classes_may_be_called_as_inputs_and_targets_are(tmp_path):
    assert opened(write(tmp_path / "a", pictures("blur/0", "sharp/0"))).classes == ["blur", "sharp"]
    listed = pictures("mask/0", "image/0", classes_txt=b"mask\nimage")
    assert labels(opened(write(tmp_path / "b", listed))) == {"mask/0.png": 0, "image/0.png": 1}


def test_padded_numbers_or_a_list_settle_the_order_of_classes(tmp_path):
    padded = opened(write(tmp_path, {f"a/{n:02}/0.png": PIXELS for n in range(12)}))
    assert labels(padded) == {f"{n:02}/0.png": n for n in range(12)}
    files = {f"b/{n}/0.png": PIXELS for n in range(12)}
    order = sorted(map(str, range(12)))
    listed = opened(write(tmp_path, files | {"b/classes.txt": "\r\n".join(order).encode()}))
    assert labels(listed) == {f"{name}/0.png": index for index, name in enumerate(order)}
    some = {"c/n02/0.png": PIXELS, "c/n01/0.png": PIXELS, "c/synsets.txt": b"n09 ant\nn02 bee\nn01 cat\n"}
    assert labels(opened(write(tmp_path, some))) == {"n02/0.png": 1, "n01/0.png": 2}


@pytest.mark.parametrize("folder", ["", "images/", "input_0/"])
@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": "file,label\n0.png,2\n1.png,0\n2.png,1\n"},
        {"labels.csv": "2.png,1\n0.png,2\n1.png,0\n9.png,1"},
        {
            "labels.csv": "\ufeffsep=;\r\nMy labels\r\n\r\nLabel;File\r\n2.0;0.PNG\r\n0,0; ./1.png\r\n;\r\n1;2.png\r\n"
        },
        {"labels.csv": ",id,class_id,class_name\n0,2,1,b\n1,0,2,c\n2,1,0,a\n"},
        {"metadata.csv": 'file_name,width,label\n"0.png",5,"dog, big"\n1.png,5,ant\n2.png,5,cat\n'},
        {"gt.tsv": "image\tanimal\n0.png\tdog\n1.png\tant\n2.png\tcat\n"},
        {"labels.csv": "0.png,2.000e+00\n1.png,\uff10\n2.png,\u00a01\n"},
        {"val.txt": "0.png 2\n1.png 0\n2.png 1\n"},
        {"labels.csv": "0.png,ant\n1.png,dog\n2.png,cat\n", "labels.txt": "dog\ncat\nant\n"},
    ],
)
def test_a_table_labels_the_images_beside_it(tmp_path, tables, folder):
    files = {f"set/{folder}{n}.png": PIXELS for n in range(3)}
    dataset = opened(write(tmp_path, files | {f"set/{name}": text.encode() for name, text in tables.items()}))
    assert list(labels(dataset).values()) == [2, 0, 1]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.sampled_from(",;\t "), st.randoms())
def test_rows_in_any_order_give_each_file_its_label(classes, separator, random):
    rows = [f"{n}.npy{separator}{label}" for n, label in enumerate(classes)]
    random.shuffle(rows)
    files = {f"set/{n}.npy": SAMPLES[0] for n in range(len(classes))}
    with tempfile.TemporaryDirectory() as folder:
        dataset = opened(write(Path(folder), files | {"set/labels.csv": "\n".join(rows).encode()}))
        assert list(labels(dataset).values()) == classes


@pytest.mark.parametrize(
    "stems",
    [
        ["0", "0.05", "0.25", "0.5", "1.0", "10.0"],
        ["t_-1", "t_-0.5", "t_0", "t_0.125", "t_2"],
        ["Frame1", "frame2", "FRAME 3", "frame_4", "Frame-10"],
        ["v1.1", "v1.2", "v1.10", "v2.1"],
        ["a/Frame1", "a/frame2", "a/Frame3"],
        ["Zebra", "apple", "sold out", "target practice"],
    ],
)
def test_frames_are_read_in_the_order_of_their_numbers(tmp_path, stems):
    dataset = opened(write(tmp_path, {f"set/{stem}.png": PIXELS for stem in stems}))
    assert dataset.sample_names == [f"{stem}.png" for stem in stems]


def test_files_that_are_left_out_are_named(tmp_path):
    files = {"set/0.png": PIXELS, "set/info.json": b"{}", "set/run.log": b"?", "set/README.txt": b"?"}
    gather_dataset(write(tmp_path, files), (said := []).append)
    assert len(said) == 1 and "has info.json and 1 more" in said[0]


def test_a_table_beside_targets_is_left_out_unless_it_looks_like_more(tmp_path):
    files = pictures("input_0/a", "target_0/a", times_csv=b"a.png,0.5")
    assert len(opened(write(tmp_path, files)).targets) == 1
    with pytest.raises(InputError, match=r"labels\.csv, which looks like labels"):
        opened(write(tmp_path, pictures(labels_csv=b"a.png,1")))


def test_calibration_needs_no_labels(tmp_path):
    files = {"set/0.png": PIXELS, "set/0.txt": b"3 0.5 0.5 0.1 0.1", "set/boxes.csv": b"1,2"}
    assert list(gather_dataset(write(tmp_path, files), is_scored=False)[1]) == ["0.png"]


FLOAT = {"scale": None, "dtype": np.dtype("f4")}
BYTES = {"scale": 1.0}
NOISE = np.random.default_rng(0).normal(size=(3, 4, 5))


@pytest.mark.parametrize(
    ("content", "port", "example", "said"),
    [
        (PIXELS, BYTES, None, r"read as 0 to 1, but input 0 \(x\) is calibrated for 0 to 255"),
        (PIXELS, {"scale": 1 / 128, "zero_point": -1}, None, "calibrated for -0.992 to 1"),
        (PIXELS, FLOAT, NOISE, "example for input 0 .* runs from -2.* normalised"),
        (PIXELS, FLOAT, 255 * SAMPLES[0], "normalised or scaled"),
        (PIXELS, FLOAT, SAMPLES[0], None),
        (PIXELS, FLOAT, 0 * NOISE, None),
        (PIXELS, {}, NOISE, None),
        *(
            ((255 * SAMPLES).astype(kind), FLOAT, SAMPLES[0], "dividing by 255")
            for kind in ("u1", "i8", "f4")
        ),
        ((255 * SAMPLES).astype("i8"), FLOAT, None, "int64 from 0 to 254, and nothing says"),
        ((255 * SAMPLES).astype("u1"), FLOAT, 255 * SAMPLES[0], None),
        ((255 * SAMPLES).astype("u1"), BYTES, SAMPLES[0], None),
        (255 * SAMPLES, FLOAT, None, None),
        (SAMPLES, BYTES, None, "calibrated for 0 to 255"),
        (SAMPLES, FLOAT, NOISE, None),
    ],
)
def test_pixels_at_another_scale_than_the_models_are_refused(tmp_path, content, port, example, said):
    files = {"set/0.png" if content is PIXELS else "set.npy": content}
    boundary = Boundary([dataclasses.replace(IMAGE, **port)], [LOGITS], None)
    data = Fitted(opened(write(tmp_path, files)), boundary, {})
    with pytest.raises(InputError, match=said) if said else contextlib.nullcontext():
        fitting.check_input_scales(data, {} if example is None else {0: example}, calibrated_on_these=False)


def test_calibrating_on_bytes_does_not_hide_them(tmp_path):
    boundary = Boundary([dataclasses.replace(IMAGE, **BYTES)], [LOGITS], None)
    data = Fitted(opened(write(tmp_path, {"set.npy": (255 * SAMPLES).astype("i8")})), boundary, {})
    with pytest.raises(InputError, match="dividing by 255"):
        fitting.check_input_scales(data, {0: SAMPLES[0]}, calibrated_on_these=True)


def pictures(*names, **tables):
    return {f"set/{name}.png": PIXELS for name in names} | {
        f"set/{name.replace('_', '.')}": text for name, text in tables.items()
    }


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
        ({"set/cat/0.png": PIXELS, "set/dog/0.png": PIXELS}, "names 2 classes"),
        ({"set.npy": (SAMPLES * 255).astype("i8")}, "int64: save real values"),
        (
            pictures("training_set/a/0", "training_set/b/0", "test_set/a/0", "test_set/b/0"),
            "as in set/test_set",
        ),
        (pictures("x/TrainData/a/0", "x/val2017/a/0"), "as in set/x/val2017"),
        (pictures("monday/a/0", "monday/b/0", "friday/a/0"), "parts of a data set"),
        (pictures("train/a/0", "train/b/0", "unlabelled/0"), "parts of a data set"),
        (pictures("images/0", "masks/0"), "look like inputs and targets"),
        (pictures("LR/0", "HR/0"), "look like inputs and targets"),
        (pictures("1_in", "1_gt", "2_in", "2_gt"), "1_gt.png looks like a target"),
        (pictures("hr_1", "lr_1"), "hr_1.png looks like a target"),
        (pictures("cat", "cat_mask"), "cat_mask.png looks like a target"),
        (pictures("1_before", "1_after", "2_before", "2_after"), "each number has several files"),
        (pictures("0") | {"set/labels.npy": np.arange(1)}, "labels.npy looks like a target"),
        (pictures(*(f"{n}/0" for n in range(11))), "ImageFolder counts 10 before 2"),
        (
            pictures("input_0/2", "input_0/10") | {"set/target_0.npy": np.arange(2)},
            "2.png comes before input_0/10",
        ),
        (pictures("a", labels_json=b"{}"), "labels.json, which looks like labels"),
        (pictures("a", a_xml=b""), "a.xml, which looks like labels"),
        (pictures("a", "b", index_json=b'{"a.png": 1, "b.png": 2}'), "index.json, which looks like labels"),
        (pictures("a", y_npz=b""), "y.npz, which looks like labels"),
        (pictures("a", b_heic=b""), "b.heic, which nxlab cannot read"),
        (pictures("a", "b", labels_txt=b"1\n2\n"), "no row with a sample's file"),
        (pictures("a", "b", classes_txt=b"cat\ndog\n"), "nothing says which class"),
        (pictures("cat/0", "cow/0", classes_txt=b"cat\ndog\n"), "should name 'cow' once"),
        (pictures("a", "b", labels_csv=b"a.png,1"), "no row for b.png"),
        (pictures("a", labels_csv=b"a.png,1\na.png,2"), "line 2: a.png has a second label"),
        (pictures("a", labels_csv=b"a.png,0.5"), "line 1: '0.5' is not a class"),
        (pictures("a", "b", labels_csv=b"a.png,1\nb.png,"), "line 2: '' is not a class"),
        (pictures("a", "b", labels_csv=b"a.png,1\nb.png,cat"), "both the label '1' and 'cat'"),
        (pictures("a", "b", labels_csv=b"a.png,Cat\nb.png,cat"), "Spell it one way"),
        (pictures("a", labels_csv=b"a.png,1,2"), "no one column of labels"),
        (pictures("a", sizes_csv=b"file,width\na.png,5"), "no one column of labels"),
        (pictures("0", "1", labels_csv=b"0,1\n1,0"), "could each name the files"),
        (pictures("p/a", "q/a", labels_csv=b"a.png,1"), "could be p/a.png or q/a.png"),
        (pictures("a", labels_csv=b"a.png,10"), "is 10.*from 0 to 9"),
        (pictures("a", labels_csv=b"a.png,1", more_csv=b""), "reads one table"),
        ({"set.npz": {"input_0": 255 * (SAMPLES > 0.8).astype("u1")}}, "uint8: save real values"),
        ({"set/train/cat/0.png": PIXELS, "set/val/cat/0.png": PIXELS}, "Give one of them, as in set/val"),
        (
            {"set/input_0/0.png": PIXELS, "set/target_0/0.hdr": b"?"},
            "target_0/0.hdr, which nxlab cannot read",
        ),
        ({"set/input_0/0.png": PIXELS, "set/targets.csv": b"3"}, "targets.csv has no row"),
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


def test_shapes_and_room_are_checked_before_anything_is_written(tmp_path):
    def refuse(size):
        raise InputError(f"{size} bytes")

    def fits(outline):
        Fitted(outline, Boundary([IMAGE], [LOGITS], None), {}).check_shapes()

    (out := tmp_path / "out").mkdir()
    for files, said in (
        ({"large/0.png": np.zeros((40, 50, 3), "u1")}, "nxlab does not resize"),
        ({"large.npz": zipped(input_0=np.zeros((9, 3, 40, 50)))}, "Give it the model's shape"),
        ({"set.npz": zipped(input_0=SAMPLES)}, f"{2 * SAMPLES.nbytes} bytes"),
    ):
        with pytest.raises(InputError, match=said):
            unpack("set", *gather_dataset(write(tmp_path, files)), out, fits=fits, room=refuse)
        assert not list(out.iterdir())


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
