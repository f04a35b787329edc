"""Sound models pass the default floors, with no option but the device."""

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

from support.exports import EXAMPLES
from support.lab import LabFolder
from support.quality import scores_of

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


@pytest.mark.timeout(3600)
def test_a_pretrained_resnet_18_passes_on_two_dozen_photographs(scripted, tmp_path):
    from huggingface_hub import hf_hub_download

    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_dir=tmp_path / "net")
    (tmp_path / "net" / "resnet.py").write_text(_RESNET)
    crops = []
    for name in ("astronaut", "chelsea", "coffee", "rocket", "retina", "hubble_deep_field"):
        photo = np.asarray(Image.fromarray(getattr(photographs, name)()).resize((288, 288))) / 255
        crops += [photo[y : y + 224, x : x + 224] for y in (0, 64) for x in (0, 64)]
    normalised = (np.stack(crops) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.savez(tmp_path / "photos.npz", input_0=normalised.transpose(0, 3, 1, 2).astype("f4"))

    arguments = ["--dataset", tmp_path / "photos.npz", "--name", "resnet", "--publish", "main"]
    job = scripted.json("submit", tmp_path / "net" / "resnet.py", "--device", "kind=virtual", *arguments)
    (run,) = job["runs"]
    print(*(one["message"] for one in run["checks"]), sep="\n")
    assert (job["published"], job["subjects"][0]["export"]["precision"]) == ("resnet@main", "int8")
    assert quality_checks(job) == ["held"]
    assert run["quality"]["samples"] < len(crops) and scores_of(run)[0, "cosine", "float"] > 0.99
