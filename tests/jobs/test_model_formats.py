"""Each model format's data sets and --input, from the command line, against numpy."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from support.exports import run_in
from support.quality import BRIEF_FLAGS, scores_of

pytestmark = [pytest.mark.docker, pytest.mark.long]

MODELS = Path(__file__).parents[1] / "export" / "models"
FLAGS = ["--device", "kind=virtual", *BRIEF_FLAGS]
FRAMES, TARGETS = np.random.default_rng(1).random((2, 6, 3, 12, 16), "f4")
LONGER = np.concatenate([FRAMES, FRAMES * 1.01])  # its second half calibrates
PIXELS = np.random.default_rng(2).integers(0, 256, (12, 16, 3), "u1")
NCHW = ["--shape", "frame=1,3,12,16"]  # the history follows
NHWC = ["--shape", "frame=1,12,16,3", "--shape", "history=1,12,16,3"]


@pytest.fixture(scope="module")
def pytorch(tmp_path_factory):
    run_in("onnx", MODELS / "blend_pytorch.py", folder := tmp_path_factory.mktemp("pytorch"))
    return folder


@pytest.fixture(scope="module")
def litert(tmp_path_factory):
    run_in("litert", MODELS / "blend_tflite.py", folder := tmp_path_factory.mktemp("litert"))
    return folder


def blended(folder, frames, history=0):
    """Both outputs for each frame, channels first."""
    kernel, outputs = np.load(folder / "kernel.npy"), []
    for frame in frames.astype("f8"):
        edges = np.array([ndimage.correlate(frame, one, mode="constant")[1] for one in kernel])
        outputs.append((history := np.maximum(edges, 0) + history / 2, edges))
    return np.array(outputs).swapaxes(0, 1)


def psnr(a, b):
    return np.mean(np.minimum(-10 * np.log10(np.mean((a - b) ** 2, axis=(1, 2, 3))), 100))


def submitted(lab, out, *words):
    """The job, and its device's folder."""
    job = lab.json("submit", *words, *FLAGS, "--out", out)
    return job, out / job["runs"][0]["device"]["id"]


def sequence(lab, tmp_path, *words, channels_last=False, calibrating=False):
    """The job, and the device's outputs, channels first."""
    there, back = ((0, 2, 3, 1), (0, 3, 1, 2)) if channels_last else (None, None)
    clip = (LONGER, np.concatenate([TARGETS] * 2)) if calibrating else (FRAMES, TARGETS)
    frames, targets = (one.transpose(there) if there else one for one in clip)
    np.savez(tmp_path / "clip.npz", input_0=frames, target_0=targets)
    # The targets are random, so the scores are right but earn no pass.
    job, folder = submitted(
        lab, tmp_path / "out", *words, "--dataset", tmp_path / "clip.npz", "--timing-only"
    )
    outputs = [np.load(folder / "quality" / f"output_{n}.npy") for n in range(2)]
    return job, [one.transpose(back) if back else one for one in outputs]


def assert_scored(job, outputs, exact, least_db):
    (run,) = job["runs"]
    assert run["outputs"]["passed"] is True
    assert scores_of(run, "float")[0, "psnr", "target"] == pytest.approx(psnr(exact[0], TARGETS), abs=1e-4)
    for n, (device, right) in enumerate(zip(outputs, exact, strict=True)):
        assert scores_of(run)[n, "psnr", "float"] == pytest.approx(psnr(device, right), abs=0.01)
        assert psnr(device, right) > least_db
        cosines = [
            np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(device, right, strict=True)
        ]
        assert scores_of(run)[n, "cosine", "float"] == pytest.approx(np.mean(cosines), abs=1e-6)


@pytest.mark.parametrize("name", ["blend.pt2", "blend.onnx"])
def test_a_quantised_model_is_scored_against_its_float_self(lab, pool, pytorch, tmp_path, name):
    job, outputs = sequence(
        lab, tmp_path, pytorch / name, *NCHW, "--precision", "int8", "--feed", "0=history", calibrating=True
    )
    assert_scored(job, outputs, blended(pytorch, FRAMES), 50)


@pytest.mark.parametrize(("precision", "least_db"), [("fp32", 99), ("int8", 50), ("int16", 58)])
def test_a_float_tflite_is_calibrated_and_scored_on_its_own_state(
    lab, pool, litert, tmp_path, precision, least_db
):
    words = [litert / "blend.tflite", *NHWC, "--precision", precision, "--feed", "mixed=history"]
    job, outputs = sequence(lab, tmp_path, *words, channels_last=True, calibrating=precision != "fp32")
    assert_scored(job, outputs, blended(litert, FRAMES), least_db)
    export = job["subjects"][0]["export"]
    assert export["precision"] == precision
    if steps := {"int8": 255, "int16": 32767}.get(precision):
        assert export["inputs"][1]["scale"] == pytest.approx(
            blended(litert, LONGER)[0, 5:-1].max() / steps, rel=1e-3
        )


@pytest.mark.parametrize("name", ["int16-ends.tflite", "float32-ends.tflite"])
def test_an_int16_tflite_runs_as_it_is(lab, pool, litert, tmp_path, name):
    words = [litert / name, "--precision", "int16", "--feed", "0=1"]
    job, outputs = sequence(lab, tmp_path, *words, channels_last=True)
    (run,) = job["runs"]
    assert (job["subjects"][0]["export"]["precision"], run["outputs"]["passed"]) == ("int16", True)
    assert psnr(outputs[0], blended(litert, FRAMES)[0]) > 58
    assert {against for _, _, against in scores_of(run)} == {"target"}


def tosa_of(lab, tmp_path, *words):
    lab.run("export", *words, "--out", tmp_path / "export")
    return tmp_path / "export" / "model.tosa"


def test_a_float_tosa_is_scored_against_the_reference_model(lab, pool, litert, tmp_path):
    tosa = tosa_of(lab, tmp_path, litert / "fixed.tflite", "--precision", "fp32")
    job, outputs = sequence(lab, tmp_path, tosa, "--feed", "0=1", channels_last=True)
    assert_scored(job, outputs, blended(litert, FRAMES), 99)


def on_zeros(lab, tmp_path, function, *shapes):
    first, second, target = (np.zeros((2, *shape), "f4") for shape in shapes)
    np.savez(tmp_path / "zeros.npz", input_0=first, input_1=second, target_0=target + 0.1)
    tosa = tosa_of(lab, tmp_path, f"{MODELS}/boundaries.py:{function}", "--precision", "fp32")
    return [tosa, "--dataset", tmp_path / "zeros.npz"]


def test_a_tosa_that_the_reference_model_cannot_run_has_its_targets(lab, pool, tmp_path):
    words = on_zeros(lab, tmp_path, "warp", (4, 12, 12), (12, 12, 2), (4, 12, 12))
    job, folder = submitted(lab, tmp_path / "out", *words, "--score", "psnr", "--timing-only")
    error = np.load(folder / "quality" / "output_0.npy") - 0.1
    right = -10 * np.log10(np.mean(error**2))
    assert scores_of(job["runs"][0]) == {(0, "psnr", "target"): pytest.approx(right, abs=1e-3)}
    assert (
        "float model"
        in lab.json("submit", *words, *FLAGS, "--score", "psnr@float", code=2)["error"]["message"]
    )


def test_a_float_model_that_cannot_run_on_the_samples_fails_the_job(lab, pool, tmp_path):
    job = lab.json("submit", *on_zeros(lab, tmp_path, "power", (8,), (8,), (8,)), *FLAGS, code=1)
    assert (job["state"], job["error"]["code"]) == ("failed", "reference-failed")


def test_a_shape_that_a_pt2_forbids_is_blamed_on_the_option(lab, pytorch, tmp_path):
    said = lab.run("export", pytorch / "blend.pt2", "--shape", "frame=1,3,120,16", "--out", tmp_path, code=2)
    assert "the inputs that --shape gives" in said.stdout + said.stderr


def first_output(lab, out, *words):
    """As real values, in the VGF's layout."""
    job, folder = submitted(lab, out, *words)
    tensor, stored = job["subjects"][0]["export"]["outputs"][0], np.load(folder / "outputs" / "output_0.npy")
    return (stored[0].astype("f8") - (tensor["zero_point"] or 0)) * (tensor["scale"] or 1)


@pytest.mark.parametrize(
    ("name", "words", "error"),
    [
        ("blend.onnx", [*NCHW, "--precision", "int8"], 0.06),
        ("fixed.tflite", ["--precision", "fp32"], 1e-5),
        ("int16-ends.tflite", [], 5e-3),
    ],
)
def test_input_takes_an_image_and_real_values(lab, pool, request, tmp_path, name, words, error):
    is_litert = name.endswith(".tflite")
    folder, history = (
        request.getfixturevalue("litert" if is_litert else "pytorch"),
        FRAMES[0].astype("f8") / 2,
    )
    Image.fromarray(PIXELS).save(tmp_path / "frame.png")
    np.save(tmp_path / "history.npy", history.transpose(1, 2, 0) if is_litert else history)
    inputs = ["--input", f"frame={tmp_path}/frame.png", "--input", f"1={tmp_path}/history.npy"]
    given = first_output(lab, tmp_path / "out", folder / name, *words, *inputs)
    right = blended(folder, PIXELS.transpose(2, 0, 1)[np.newaxis] / 255, history)[0, 0]
    assert (given.transpose(2, 0, 1) if is_litert else given) == pytest.approx(right, abs=error)


def test_input_sets_both_entries_of_an_input_that_enters_twice(lab, pool, tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "x.png")
    words = [f"{MODELS}/boundaries.py:twice", "--input", f"input_0={tmp_path}/x.png"]
    assert first_output(lab, tmp_path / "out", *words) == pytest.approx(PIXELS / 255 * 2, abs=0.011)
