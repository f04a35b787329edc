"""Clips, and a renderer's files."""

import struct
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from safetensors.numpy import save_file

from nxlab.errors import InputError
from nxlab.workloads.dataset_files import unpack
from nxlab.workloads.dataset_sources import gather_dataset
from nxlab.workloads.datasets import Dataset
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.ports import Boundary, Port
from nxlab.workloads.render_frames import open_frame

FRAMES = (8 * np.random.default_rng(0).random((6, 5, 7, 4))).astype("f2")  # linear light, well above 1
PLANAR = np.ascontiguousarray(FRAMES.transpose(0, 3, 1, 2))


def opened(path):
    return Dataset.open(
        path.name, unpack(path.name, *gather_dataset(path), Path(tempfile.mkdtemp(dir=path.parent)))
    )


def tensor(position, channels):
    shape = (1, channels, 5, 7)
    return Port(
        position, "x", f"input_{position}", "tensor", "", np.dtype("f4"), shape, prefers_channels_first=True
    )


def exr(path, values, names="RGBA", **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    OpenEXR.File(header, {name: values[..., at].copy() for at, name in enumerate(names)}).write(str(path))


def dds(path, number, values):
    height, width = values.shape[:2]
    header = struct.pack("<4sI4xII56xII4s40xI16x", b"DDS ", 124, height, width, 32, 4, b"DX10", number)
    path.write_bytes(header + values.tobytes())
    return open_frame(path, path.name).read()


def test_a_model_gym_capture_is_read_where_it_lies(tmp_path):
    capture = tmp_path / "capture"
    for at, frame in enumerate(FRAMES):
        name = f"{at // 4:04}/{at % 4:04}.exr"
        exr(capture / "x2/color" / name, frame)
        exr(capture / "x2/motion" / name, frame[..., 2:], "RG")
        exr(capture / "x2/depth" / name, frame[..., :1].astype("f4"), "Z")
        exr(capture / "motion_gt" / name, frame[:2], "RG")
    (capture / "0000.json").write_text("{}")
    (capture / "dataset.toml").write_text(
        'input_0 = "x2/color/"\ninput_1 = "./x2/motion"\ninput_2 = "x2/depth"\n'
    )
    ports = [tensor(0, 3), tensor(1, 2), tensor(2, 1)]
    data = Fitted(opened(capture), Boundary(ports, [], None), {})
    assert (data.check(), data.dataset.starts) == ([], (0, 4))
    assert data.dataset.sample_names[4] == "x2/color/0001/0000.exr"
    for port, channels in zip(ports, (slice(3), slice(2, 4), slice(1)), strict=True):
        assert np.array_equal([data.input(port, at)[0] for at in range(6)], PLANAR[:, channels])
    assert not any("motion_gt" in name for name in gather_dataset(capture)[1])

    with pytest.raises(InputError, match="has values in more channels than the 2 of input 0"):
        data.input(tensor(0, 2), 0)
    (capture / "dataset.toml").write_text('input_0 = "x2/colour"\n')
    with pytest.raises(InputError, match="Did you mean 'x2/color'"):
        opened(capture)


def test_model_gyms_safetensors_are_clips_that_a_camera_cut_divides(tmp_path):
    (folder := tmp_path / "set").mkdir()
    for name, rows, cuts in (("2", slice(2), [0, 0]), ("10", slice(2, 6), [0, 0, 1, 0])):
        held = {
            "colour_linear": PLANAR[rows, :3].copy(),
            "camera_cut": np.array(cuts, bool)[:, None],
            "x": np.ones(1),
        }
        save_file(held, folder / f"{name}.safetensors", {"Length": str(len(cuts))})
    with pytest.raises(InputError, match=r"has camera_cut, colour_linear, x\..*dataset\.toml"):
        opened(folder)
    (folder / "dataset.toml").write_text('input_0 = "colour_linear"\ncuts = "camera_cut"\n')
    image = Port(
        0, "colour", "colour", "image", "VK_FORMAT_R16G16B16A16_SFLOAT", np.dtype("f2"), (1, 5, 7, 4)
    )
    data = Fitted(opened(folder), Boundary([image], [], None), {})
    assert data.dataset.starts == (0, 2, 4)
    assert np.array_equal(data.input(image, 3)[0], np.dstack([FRAMES[3, ..., :3], np.ones((5, 7))]))


def test_each_way_of_saving_clips_gives_the_same_data_set(tmp_path):
    clips = np.array([7, 7, 3, 3, 3, 5])
    np.savez(tmp_path / "a.npz", input_0=PLANAR, clip=clips)
    save_file({"input_0": PLANAR, "clip": clips}, tmp_path / "b.safetensors")
    (tmp_path / "c").mkdir()
    np.save(tmp_path / "c/clip.npy", clips)
    save_file({"any": PLANAR}, tmp_path / "c/input_0.safetensors")
    for at, clip in enumerate("aabbbc"):
        for name in (f"d/input_0/{clip}/{at}.npy", f"e/{clip}/input_0/{at}.npy"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / name, PLANAR[at])
    for name in "fg":
        (tmp_path / name / "colour").mkdir(parents=True)
        (tmp_path / name / "dataset.toml").write_text('input_0 = "colour"')
    save_file({"colour": PLANAR, "clip": clips}, tmp_path / "f/capture.safetensors")
    np.save(tmp_path / "g/clip.npy", clips)
    for at, frame in enumerate(PLANAR):
        np.save(tmp_path / f"g/colour/{at}.npy", frame)
    for name in ("a.npz", "b.safetensors", *"cdefg"):
        found = opened(tmp_path / name)
        assert found.starts == (0, 2, 5)
        assert np.array_equal([found.inputs[0][at] for at in range(6)], PLANAR)


@pytest.mark.parametrize(
    ("clips", "said"), [([0, 1, 0, 1, 0, 1], "do not follow each other"), ([0, 1], "each of the 6 frames")]
)
def test_clips_that_cannot_be_right_are_refused(tmp_path, clips, said):
    np.savez(tmp_path / "a.npz", input_0=PLANAR, clip=clips)
    with pytest.raises(InputError, match=said):
        opened(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["{}/a.safetensors", "{}.safetensors"])
def test_training_clips_are_not_scored_with_the_rest(tmp_path, name):
    for part in ("train", "test"):
        (path := tmp_path / "set" / name.format(part)).parent.mkdir(parents=True, exist_ok=True)
        save_file({"input_0": PLANAR}, path)
    with pytest.raises(InputError, match="test and train, which look like parts"):
        opened(tmp_path / "set")


def test_bfloat16_is_widened(tmp_path):
    save_file({"input_0": PLANAR.astype(ml_dtypes.bfloat16)}, tmp_path / "a.safetensors")
    assert np.array_equal(
        opened(tmp_path / "a.safetensors").inputs[0][1], PLANAR[1].astype(ml_dtypes.bfloat16)
    )


@given(
    arrays.arrays(
        "f2",
        st.tuples(st.integers(1, 20), st.integers(1, 20), st.just(4)),
        elements=st.floats(-9, 9, width=16),
    ),
    st.sampled_from(
        [["R", "G", "B", "A"], ["R", "G", "B"], ["X", "Y"], ["Y"], ["view.R", "view.G", "view.B"]]
    ),
    st.sampled_from([OpenEXR.ZIP_COMPRESSION, OpenEXR.PIZ_COMPRESSION, OpenEXR.NO_COMPRESSION]),
)
def test_an_exr_gives_its_channels_in_their_natural_order(values, names, compression):
    with tempfile.TemporaryDirectory() as folder:
        exr(path := Path(folder, "a.exr"), values, names, compression=compression)
        assert np.array_equal(open_frame(path, "a.exr").read(), values[..., : len(names)])


def test_a_dds_gives_real_values(tmp_path):
    pixels, path = np.random.default_rng(0).integers(0, 256, (4, 8, 4), "u1"), tmp_path / "a.dds"
    assert np.array_equal(dds(path, 10, FRAMES[0]), FRAMES[0])
    assert np.allclose(dds(path, 28, pixels), np.asarray(Image.open(path)) / 255)
    assert np.allclose(dds(path, 87, pixels), pixels[..., [2, 1, 0, 3]] / 255)
    assert np.array_equal(dds(path, 51, np.array([[[-128, 127]]], "i1")), [[[-1, 1]]])
    assert np.array_equal(dds(path, 26, np.array([[15 << 6 | 16 << 17 | 14 << 27]], "<u4")), [[[1, 2, 0.5]]])
    path.write_bytes(path.read_bytes()[:140] + struct.pack("<I", 3) + path.read_bytes()[144:] * 3)
    with pytest.raises(InputError, match="is an array"):
        open_frame(path, "a.dds")
    Image.fromarray(pixels).save(path)  # with no DX10 header
    assert np.allclose(open_frame(path, "a.dds").read(), pixels / 255)
    legacy = path.read_bytes()
    path.write_bytes(legacy[:92] + struct.pack("<4I", 0xFFFF, 0xFFFF0000, 0, 0) + legacy[108:])  # G16R16
    with pytest.raises(InputError, match="no DX10 header"):
        open_frame(path, "a.dds")
    path.write_bytes(legacy[:84] + b"BC5S" + legacy[88:])
    with pytest.raises(InputError, match="signed and compressed"):
        open_frame(path, "a.dds")
    with pytest.raises(InputError, match="DXGI format 95"):  # BC6H, which Pillow would clip to 8 bits
        dds(path, 95, pixels)


def test_a_damaged_or_unclear_frame_is_named(tmp_path):
    exr(tmp_path / "set/0.exr", FRAMES[0], ["R", "G", "B", "Z"])
    with pytest.raises(InputError, match=r"set/0\.exr has the channels B, G, R, Z"):
        opened(tmp_path / "set")
    exr(path := tmp_path / "set/0.exr", FRAMES[0])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"set/0\.exr is cut short"):
        opened(tmp_path / "set")
    exr(path, np.full((2, 2, 4), np.inf, "f2"))
    with pytest.raises(InputError, match="holds inf"):
        opened(tmp_path / "set")
