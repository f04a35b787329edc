"""The runner that phones get gives PyTorch's answers under QEMU."""

import os

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

from support import arm64
from support.workloads import BLEND as CPU

pytestmark = pytest.mark.docker

_RESNET = """
import numpy, safetensors.torch, torch, torchvision

def build():
    model = torchvision.models.resnet18()
    model.load_state_dict(safetensors.torch.load_file("model.safetensors"))
    return model.eval(), (torch.from_numpy(numpy.load("photos.npy")[0]),)

def calibration():
    for batch in numpy.load("photos.npy")[1:]:
        yield (torch.from_numpy(batch),)
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return arm64.fetch_runner(tmp_path_factory.mktemp("arm64"))


@pytest.mark.parametrize("cpu", ["cortex-a53", "max"])
def test_the_oldest_and_the_newest_processor_give_the_expected_outputs(runner, tmp_path, cpu):
    outputs, _ = arm64.run(runner, CPU, tmp_path, cpu)
    assert len(outputs) == 2
    for position, values in enumerate(outputs):
        np.testing.assert_allclose(values, np.load(CPU / f"expected/output_{position}.npy"), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "slow", "threads", "keeps_all"),
    [
        ("cpu_capacity", 300, None, False),
        ("cpu_capacity", 800, None, True),
        ("cpu_capacity", 800, 1, False),
        ("cpufreq/cpuinfo_max_freq", 600, None, False),
    ],
)
def test_little_cores_are_left_out(runner, tmp_path, name, slow, threads, keeps_all):
    *others, fast = allowed = sorted(os.sched_getaffinity(0))
    if not others:
        pytest.skip("it needs two cores")
    for core in allowed:
        folder = tmp_path / f"system/sys/devices/system/cpu/cpu{core}"
        (folder / "cpufreq").mkdir(parents=True)
        (folder / "cpu_capacity").touch()
        (folder / name).write_text(f"{1024 if core == fast else slow}\n")
    _, used = arm64.run(runner, CPU, tmp_path, "cortex-a76", threads=threads, system=tmp_path / "system")
    cores = allowed if keeps_all else [fast]
    assert used == {"threads": len(cores), "cores": ",".join(map(str, cores))}


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_pretrained_resnet_18_gives_the_quantised_models_classes_on_both_machines(
    lab, pool, runner, tmp_path
):
    from huggingface_hub import hf_hub_download

    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", local_dir=tmp_path / "net")
    (tmp_path / "net" / "resnet.py").write_text(_RESNET)
    photos = [getattr(photographs, name)() for name in ("chelsea", "coffee", "rocket")]
    whole = np.stack([Image.fromarray(one).resize((288, 288)) for one in photos]) / 255
    crops = np.stack([whole[:, at : at + 224, at : at + 224] for at in (32, 0, 64)])
    normalised = (crops - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.save(tmp_path / "net" / "photos.npy", normalised.transpose(0, 1, 4, 2, 3).astype("f4", order="C"))

    pool.fault(device := pool.ids[0], "no-nx")
    arguments = ["--backend", "cpu", "--device", f"id={device}", "--out", tmp_path / "result"]
    job = lab.json(
        "submit", tmp_path / "net" / "resnet.py", *arguments, "--launches", 1, "--repeat", 2, "--warmup", 1
    )
    export, report = tmp_path / "result" / "export", job["subjects"][0]["export"]
    assert (report["precision"], report["expected_by"]) == ("int8", "PyTorch")
    classes = np.load(export / "expected/output_0.npy").argmax(axis=1).tolist()
    assert classes[0] in range(281, 286) and classes[1] == 967  # ImageNet's cats, and its espresso
    assert np.load(tmp_path / "result" / device / "outputs/output_0.npy").argmax(axis=1).tolist() == classes
    (logits,), _ = arm64.run(runner, export, tmp_path / "qemu", "cortex-a76", threads=1)
    assert logits.argmax(axis=1).tolist() == classes
