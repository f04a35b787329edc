"""Exported models on a device, against PyTorch, LiteRT and scikit-image."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from nxlab.containers import sandbox
from support.exports import EXAMPLES
from support.images import built, lab_images
from support.lab import LabFolder
from support.quality import BRIEF, scores_of

pytestmark = pytest.mark.docker

MODELS = Path(__file__).parents[1] / "export" / "models"
VIRTUAL = {"device": "kind=virtual", **BRIEF}


def outputs_of(lab, job, folder):
    lab.client.fetch(job["id"], folder)
    return np.load(folder / job["runs"][0]["device"]["id"] / "quality" / "output_0.npy")


def test_a_model_ruined_by_its_calibration_fails_and_is_not_published(lab, pool, tmp_path):
    client, model = lab.client, MODELS / "miscalibrated.py"
    gated = {"name": "net", "publish": "main", **VIRTUAL}
    good = lab.finish(client.subject(model), **gated)
    ruined = lab.finish(client.subject(model, params={"peak": 255}), **gated)
    assert (good["state"], client.job(good["id"])["published"]) == ("passed", "net@main")
    assert scores_of(good["runs"][0])[0, "cosine", "float"] > 0.999
    (run,) = ruined["runs"]
    assert (ruined["state"], ruined["published"], run["error"]["code"]) == ("failed", None, "low-score")
    assert (run["outputs"]["passed"], run["outputs"]["against"]) == (True, "the quantised model")
    assert "On the example input" in run["error"]["message"]
    assert "CALIBRATION DOES NOT FIT" in run["error"]["message"]
    assert "matches the quantised model" in lab.run("status", ruined["id"], code=None).stdout
    # Its cosine is near 1 on what calibration() yields, and 0.73 on the example.
    for options, state in [
        ({"require_scores": ["cosine>=0.5"]}, "passed"),
        ({"require_scores": ["cosine>=0.9"]}, "failed"),
        ({"timing_only": True}, "passed"),
    ]:
        assert lab.finish(ruined["id"], **options, **VIRTUAL)["state"] == state

    compared = client.wait(client.compare("net@main", ruined["id"], max_launches=1, **VIRTUAL)["id"])
    assert (compared["state"], compared["verdict"]) == ("failed", "regressed")
    assert "cosine" in [row["metric"] for row in compared["results"] if row["verdict"] == "regressed"]
    assert "CALIBRATION DOES NOT FIT" in compared["runs"][0]["error"]["message"]

    # A published name still has its float model, for a data set that it has never seen.
    np.savez(tmp_path / "noise.npz", input_0=np.random.default_rng(0).random((3, 3, 16, 16)))
    (run,) = lab.finish(client.subject("net@main", dataset=tmp_path / "noise.npz"), **VIRTUAL)["runs"]
    assert run["quality"]["samples"] == 3
    assert 40 < scores_of(run)[0, "psnr", "float"] < 80


def test_scores_that_collapse_beside_boxes_fail_and_the_concatenation_is_named(lab, pool):
    job = lab.finish(MODELS.parent / "cases" / "flat-channel" / "model.py", **VIRTUAL)
    (run,) = job["runs"]
    assert (job["state"], run["error"]["code"]) == ("failed", "low-score")
    assert scores_of(run)[0, "cosine", "float"] > 0.9999
    assert "channels 4, 5, 6 of axis 1" in run["error"]["message"]
    assert re.search(r"concatenation at .*model.py:\d+", run["error"]["message"])
    for bound, state in [("cosine>=0.999", "failed"), ("cosine:0>=0.999", "passed")]:
        assert lab.finish(job["id"], require_scores=[bound], **VIRTUAL)["state"] == state


@pytest.fixture(scope="module")
def pytorch(tmp_path_factory):
    out = tmp_path_factory.mktemp("pytorch")
    files = [MODELS / "in_pytorch.py", EXAMPLES / "digits.py", EXAMPLES / "temporal_upscaler.py"]
    command, inputs = ["python", "in_pytorch.py", sandbox.OUT], {file.name: file for file in files}
    outcome = sandbox.run(lab_images().client, built("executorch-1.5.1").id, command, inputs=inputs, out=out)
    assert outcome.ok, outcome.tail
    return np.load(out / "pytorch.npz")


@pytest.mark.long
def test_digits_give_pytorchs_top1_within_one_image(lab, pool, pytorch):
    job = lab.finish(EXAMPLES / "digits.py", require_scores=["top1>=0.85"], **VIRTUAL)
    (run,) = job["runs"]
    assert (job["state"], run["quality"]["samples"]) == ("passed", 360)
    device, exact = (360 * scores_of(run, key)[0, "top1", "target"] for key in ("value", "float"))
    print(f"right: device {device}, quantised {pytorch['digits_quantised'].sum()}, float {exact}")
    assert abs(round(device) - pytorch["digits_quantised"].sum()) <= 1
    assert round(exact) == pytorch["digits_float"].sum()
    assert "Confused classes" in lab.client.report(job["id"])


@pytest.mark.long
def test_a_recurrent_model_equals_its_frame_by_frame_references(lab, pool, pytorch, tmp_path):
    subject = lab.client.subject(EXAMPLES / "temporal_upscaler.py", feed=["1=history"])
    split, singly = (lab.finish(subject, samples_per_launch=most, **VIRTUAL) for most in (8, 1))
    frames = outputs_of(lab, split, tmp_path / "split")
    assert np.array_equal(frames, outputs_of(lab, singly, tmp_path / "singly"))
    # PyTorch rounds a little otherwise than TOSA, and this model's history amplifies that in later frames.
    steps = (
        np.abs(frames - pytorch["frames_quantised"]) / split["subjects"][0]["export"]["outputs"][0]["scale"]
    )
    print(f"steps from PyTorch's quantised model: mean {steps.mean():.3f}, most {steps.max():.1f}")
    assert frames.shape[0] == 30 and steps.mean() < 0.5 and steps.max() < 6
    exact = map(peak_signal_noise_ratio, pytorch["frames_target"], pytorch["frames_float"])
    assert scores_of(split["runs"][0], "float")[0, "psnr", "target"] == pytest.approx(
        np.mean(list(exact)), abs=1e-3
    )


@pytest.mark.long
def test_an_upscaler_gives_scikit_images_scores_on_its_photographs(lab, pool, tmp_path):
    names = ("astronaut", "coffee", "chelsea", "rocket")
    targets = [Image.fromarray(getattr(photographs, name)()).resize((128, 72)) for name in names]
    for folder, size in (("inputs", (64, 36)), ("targets", (128, 72))):
        (tmp_path / "photos" / folder).mkdir(parents=True)
        for number, image in enumerate(targets):
            image.resize(size).save(tmp_path / "photos" / folder / f"{number}.png")
    job = lab.finish(lab.client.subject(EXAMPLES / "upscaler.py", dataset=tmp_path / "photos"), **VIRTUAL)
    scores = scores_of(job["runs"][0])
    pairs = [
        (np.asarray(target) / 255, output.transpose(1, 2, 0).astype("f8"))
        for target, output in zip(targets, outputs_of(lab, job, tmp_path / "out"), strict=True)
    ]
    gaussian = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    psnr = np.mean([peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs])
    ssim = np.mean([structural_similarity(*pair, data_range=1, channel_axis=2, **gaussian) for pair in pairs])
    assert [scores[0, name, "target"] for name in ("psnr", "ssim")] == pytest.approx([psnr, ssim], rel=1e-5)
    assert psnr > 15 and scores[0, "psnr", "float"] > 35


_FRAGILE = """
import os, time, torch

class Net(torch.nn.Module):
    def forward(self, x, unused):
        return x.relu()

def build():
    if os.path.exists(".nxlab-task"):  # built again, for the float model's outputs
        %s
    return Net(), (torch.rand(1, 4) - 0.5, torch.rand(1))
"""


def error_without_floats(lab, folder, mishap, **options):
    (folder / "net.py").write_text(_FRAGILE % mishap)
    data = {"input_0": np.eye(4), "input_1": np.ones(4), "target_0": np.eye(4)[[0, 1, 2, 0]]}
    job = lab.finish(lab.client.subject(folder / "net.py", dataset=data), **options)
    assert job["state"] != "passed" and not job["runs"]
    return job["error"]["message"]


def test_a_float_model_that_crashes_on_the_data_set_fails_the_job(lab, pool, tmp_path):
    message = error_without_floats(lab, tmp_path, "os.abort()", **VIRTUAL)
    assert "SIGABRT" in message and "net.py, line 10" in message


@pytest.mark.long
def test_a_float_model_that_times_out_fails_the_job(tmp_path):
    with LabFolder(tmp_path / "lab", "[export]\ntimeout_s = 45\n") as lab:
        message = error_without_floats(lab, tmp_path, "time.sleep(600)", virtual=1, **BRIEF)
    assert "time limit of 45 s" in message and "raise timeout_s" in message
