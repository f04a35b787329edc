"""Sound models pass the default floors, with no option but the device."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

from support.exports import EXAMPLES, run_in
from support.lab import LabFolder
from support.quality import BRIEF_FLAGS, scores_of

pytestmark = [pytest.mark.docker, pytest.mark.long]

_RESNET = """
import safetensors.torch, torch, torchvision

def build():
    model = torchvision.models.resnet18()
    model.load_state_dict(safetensors.torch.load_file("model.safetensors"))
    return model.eval(), (torch.randn(1, 3, 224, 224),)
"""


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Scripted timings spare the emulation of hundreds of iterations. Theirs are long, so launches hold few samples."""
    with LabFolder(tmp_path_factory.mktemp("lab"), "mlia = false\n") as lab:
        lab.run("virtual", "up", 1, "--script", "ms_per_megacycle=2000")
        yield lab


def quality_checks(job):
    return [one["result"] for one in job["runs"][0]["checks"] if one["name"] == "quality"]


@pytest.mark.parametrize(
    ("name", "options", "is_judged"),
    [
        ("add_sigmoid", [], True),
        ("digits", [], True),
        ("temporal_upscaler", [], True),
        ("temporal_upscaler", ["--feed", "1=history"], True),
        ("../tuning/model", [], True),
        ("conv_int8", [], False),
        ("upscaler", [], False),
    ],
)
def test_the_examples_pass(scripted, name, options, is_judged):
    job = scripted.json("submit", (EXAMPLES / f"{name}.py").resolve(), "--device", "kind=virtual", *options)
    assert set(quality_checks(job)) == ({"held"} if is_judged else set())


def resnet_and_photographs(folder):
    """Writes resnet.py with its weights, and returns four crops of each of six photographs."""
    from huggingface_hub import hf_hub_download

    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_dir=folder)
    (folder / "resnet.py").write_text(_RESNET)
    crops = []
    for name in ("astronaut", "chelsea", "coffee", "rocket", "retina", "hubble_deep_field"):
        photo = np.asarray(Image.fromarray(getattr(photographs, name)()).resize((288, 288))) / 255
        crops += [photo[y : y + 224, x : x + 224] for y in (0, 64) for x in (0, 64)]
    normalised = (np.stack(crops) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), "f4")


@pytest.mark.timeout(3600)
def test_on_an_ordinary_phone_resnet_18_gives_the_classes_of_the_quantised_model(lab, pool, tmp_path):
    crops = resnet_and_photographs(net := tmp_path / "net")
    np.savez(calibration := net / "calibration.npz", input_0=crops[::4])
    np.savez(test := net / "test.npz", input_0=np.delete(crops, np.s_[::4], axis=0))
    pool.fault(device := pool.ids[0], "no-nx")
    samples = ["--calibration", calibration, "--dataset", test, "--out", tmp_path / "out"]
    job = lab.json(
        "submit", net / "resnet.py", "--backend", "cpu", "--device", f"id={device}", *samples, *BRIEF_FLAGS
    )
    assert (job["subjects"][0]["export"]["precision"], quality_checks(job)) == ("int8", ["held"])

    beside = [net / "resnet.py", net / "model.safetensors", calibration, test]
    run_in(
        "executorch-1.5.1",
        Path(__file__).parents[1] / "export/models/quantised_resnet.py",
        tmp_path / "own",
        *beside,
    )
    theirs = np.load(tmp_path / "own" / "logits.npy")
    ours = np.load(tmp_path / "out" / device / "quality" / "output_0.npy").reshape(theirs.shape)
    # Some photographs show no class of ImageNet's. Between two near logits, rounding alone chooses.
    settings = tomllib.loads((tmp_path / "out" / "export" / "workload.toml").read_text())
    rounding = settings["tolerance"]["output_0.npy"]["max_error"]
    is_clear = np.diff(np.sort(theirs)[:, -2:])[:, 0] > rounding
    assert np.abs(ours - theirs).max() <= rounding and is_clear.sum() >= 6
    assert ours.argmax(1)[is_clear].tolist() == theirs.argmax(1)[is_clear].tolist()


@pytest.mark.timeout(3600)
def test_a_pretrained_resnet_18_passes_on_two_dozen_photographs(scripted, tmp_path):
    np.savez(tmp_path / "photos.npz", input_0=(crops := resnet_and_photographs(tmp_path / "net")))
    arguments = ["--dataset", tmp_path / "photos.npz", "--name", "resnet", "--publish", "main"]
    job = scripted.json("submit", tmp_path / "net" / "resnet.py", "--device", "kind=virtual", *arguments)
    (run,) = job["runs"]
    print(*(one["message"] for one in run["checks"]), sep="\n")
    assert (job["published"], job["subjects"][0]["export"]["precision"]) == ("resnet@main", "int8")
    assert quality_checks(job) == ["held"]
    assert run["quality"]["samples"] < len(crops) and scores_of(run)[0, "cosine", "float"] > 0.99
