"""--input on an export: images and real values become what the runner reads."""

import json

import numpy as np
import pytest
from PIL import Image

from nxlab.runtimes.interface import NamedFile

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 3), "u1")
REAL = PIXELS.transpose(2, 0, 1) / 255
# One input of the model, which enters the graph twice.
TWICE = {"input_0": ("R8_SINT", 1 / 255, -128), "input_0_1": ("R8_SINT", 1 / 100, 0)}
STORED = {"input_0": (PIXELS - 128.0).astype("i1"), "input_0_1": np.rint(PIXELS / 2.55).astype("i1")}


def exported(folder, tensors, model="net.py", dims=(1, 4, 5, 3)):
    folder.mkdir()
    (folder / "any.comp").write_text("#version 460\nvoid main() {}\n")
    resources, records = [{"shader": {"uid": "any", "src": "any.comp", "type": "GLSL"}}], []
    for uid, (form, scale, zero) in tensors.items():
        tensor = {
            "uid": uid,
            "format": f"VK_FORMAT_{form}",
            "dims": dims,
            "shader_access": "readonly",
        }
        resources.append({"tensor": tensor})
        records.append(
            {"position": 0, "name": "x", "uid": uid, "layout": "NHWC", "scale": scale, "zero_point": zero}
        )
    bindings = [{"set": 0, "id": n, "resource_ref": uid} for n, uid in enumerate(tensors)]
    command = {"dispatch_compute": {"shader_ref": "any", "rangeND": [1, 1, 1], "bindings": bindings}}
    (folder / "scenario.json").write_text(json.dumps({"resources": resources, "commands": [command]}))
    (folder / "export.json").write_text(
        json.dumps({"model": model, "precision": "int8", "inputs": records, "outputs": []})
    )
    return folder


def saved(path, values):
    Image.fromarray(values).save(path) if path.suffix == ".png" else np.save(path, values)
    return NamedFile(path.name, path)


def inputs_of(workload):
    resources = json.loads(workload.files["scenario.json"].read_text())["resources"]
    tensors = [one["tensor"] for one in resources if "tensor" in one]
    return {one["uid"]: np.load(workload.files[one["src"]])[0] for one in tensors}


@pytest.mark.parametrize("word", ["", "x", "0", "input_0"])
@pytest.mark.parametrize(
    ("name", "values"), [("x.png", PIXELS), ("real.npy", REAL), ("stored.npy", STORED["input_0"][np.newaxis])]
)
def test_an_input_that_enters_twice_is_set_twice(ready, tmp_path, word, name, values):
    workload = ready(exported(tmp_path / "net", TWICE), inputs={word: saved(tmp_path / name, values)})
    np.testing.assert_equal(inputs_of(workload), STORED)


def test_replacing_one_entry_sets_the_other(ready, tmp_path):
    folder, file = exported(tmp_path / "net", TWICE), saved(tmp_path / "x.npy", STORED["input_0"][np.newaxis])
    np.testing.assert_equal(inputs_of(ready(folder, replace={"input_0": file})), STORED)
    both = inputs_of(ready(folder, replace={"input_0": file}, inputs={"input_0_1": file}))
    np.testing.assert_equal(both, dict.fromkeys(TWICE, STORED["input_0"]))


def test_each_entry_keeps_a_file_of_its_own(ready, tmp_path):
    own = {uid: np.full((1, 4, 5, 3), n, "i1") for n, uid in enumerate(TWICE)}
    inputs = {uid: saved(tmp_path / f"{uid}.npy", values) for uid, values in own.items()}
    given = inputs_of(ready(exported(tmp_path / "net", TWICE), inputs=inputs))
    np.testing.assert_equal(given, {uid: values[0] for uid, values in own.items()})


@pytest.mark.parametrize(
    ("form", "values"), [("R32_SFLOAT", PIXELS / 256), ("R32_SINT", PIXELS.astype("i8"))]
)
def test_numpys_64_bit_defaults_are_narrowed(ready, tmp_path, form, values):
    folder = exported(tmp_path / "net", {"input_0": (form, None, None)}, "net.tflite")
    (given,) = inputs_of(ready(folder, inputs={"": saved(tmp_path / "x.npy", values)})).values()
    assert given.itemsize == 4 and np.array_equal(given, values)


def test_a_scalar_stays_one(ready, tmp_path):
    folder = exported(tmp_path / "net", {"input_0": ("R32_SFLOAT", None, None)}, dims=())
    workload = ready(folder, inputs={"": saved(tmp_path / "gain.npy", 1.5)})
    assert np.load(workload.files["gain.npy"]).tolist() == 1.5


def test_values_that_the_range_clips_get_a_note_and_bytes_are_refused(ready, refusal, tmp_path):
    folder = exported(tmp_path / "net", TWICE)
    workload = ready(folder, inputs={"": saved(tmp_path / "x.npy", REAL * 2)})
    assert "of x.npy lie outside 0 to 1, the range of input 0 (x), and are clipped" in workload.info.notes[0]
    assert "lie outside 0 to 1" in refusal(folder, inputs={"": saved(tmp_path / "x.npy", REAL * 255)})


@pytest.mark.parametrize(
    ("name", "values", "said"),
    [
        ("x.png", PIXELS[:3], "does not resize"),
        ("x.npy", PIXELS / 255, "transpose it"),
        ("x.npy", np.zeros(7), "Give it the model's shape"),
        ("x.npy", REAL * np.nan, "NaN"),
        ("x.npy", PIXELS[np.newaxis], "Convert its values to int8"),
    ],
)
def test_what_does_not_fit_is_refused(refusal, tmp_path, name, values, said):
    assert said in refusal(exported(tmp_path / "net", TWICE), inputs={"": saved(tmp_path / name, values)})
