"""PyTorch models as people really have them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from support.export_batch import CASES, export_all, request_for, samples_of

pytestmark = pytest.mark.docker

PACKAGED = """
import torch
from safetensors.torch import load_file
from .layers import Gain

def small(gain, weights):
    return Gain(load_file(weights)["scale"] * gain), (torch.rand(1, 3, 4, 4),)
"""
GAIN = """
import torch

class Gain(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.register_buffer("scale", scale)

    def forward(self, x):
        return x * self.scale
"""
MASKED = """
import torch

class Net(torch.nn.Module):
    def forward(self, x):
        steps = torch.arange(4)
        mask = steps.unsqueeze(0) <= steps.unsqueeze(1)
        mask[0, 3] = True
        return x * mask.float()

def build():
    return Net(), (torch.ones(4, 4),)
"""
OUTLIER = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.spiky, self.last = (torch.nn.Conv2d(3, 3, 1) for _ in range(3))
        self.spiky.weight.data[0] *= 300  # one channel takes the whole range, and is then unused
        self.last.weight.data[:, 0] = 0

    def forward(self, x):
        x = self.first(x)
        x = self.spiky(x)
        return self.last(x)

def build():
    return Net(), (torch.rand(1, 3, 4, 4),)
"""
STATE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x
        return self.total * 2

def build():
    return Net(), (torch.rand(4),)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def safetensors(values):
    header = f'{{"scale":{{"dtype":"F32","shape":[{values.size}],"data_offsets":[0,{values.nbytes}]}}}}'
    return len(header).to_bytes(8, "little") + header.encode() + values.tobytes()


def requests(top):
    repository = shutil.copytree(CASES / "src-layout", top / "repository")
    write(repository, {"src/upsc/zoo/model.py": PACKAGED, "src/upsc/zoo/layers.py": GAIN, "runs/a/log": ""})
    (repository / "runs/a/best.safetensors").write_bytes(safetensors(np.float32([1, 2, 3, 4])))
    argmax = (CASES / "int64-argmax-advice/model.py").read_text()
    write(top, {"int32.py": argmax.replace("argmax(1)", "argmax(1).to(torch.int32)"), "state.py": STATE})
    write(top, {"outlier.py": OUTLIER, "masked.py": MASKED, "switch.py": "def build(wide=True): ..."})
    random = np.random.default_rng(0)
    np.savez(top / "wide.npz", input_0=random.uniform(0, 4, (300, 3, 16, 16)))
    np.savez(top / "small.npz", input_0=random.uniform(0, 1, (2, 3, 5, 5)))
    (top / "frames").mkdir()
    for number in range(5):
        Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).save(top / f"frames/{number}.png")
    frames, good = samples_of(top / "frames"), CASES / "ruined-by-calibration/good.py"
    params = {"gain": 10, "weights": "runs/a/best.safetensors"}
    return {
        "tool": request_for(repository / "tools/nx.py"),
        "package": request_for(f"{repository}/src/upsc/zoo/model.py:small", params=params, precision="fp32"),
        "wrong-param": request_for(f"{repository}/src/upsc/zoo/model.py:small", params={"gian": 1}),
        "switch": request_for(top / "switch.py", params={"wide": "False"}),
        "masked": request_for(top / "masked.py", precision="fp32"),
        "inplace": request_for(CASES / "inplace-relu-first/model.py"),
        "state": request_for(top / "state.py"),
        "int64": request_for(CASES / "int64-argmax-advice/model.py"),
        "int32": request_for(top / "int32.py"),
        "ruined": request_for(CASES / "ruined-by-calibration/ruined.py"),
        "clipped": request_for(good, dataset=samples_of(top / "wide.npz")),
        "misshapen": request_for(good, calibration=samples_of(top / "small.npz")),
        "int8": request_for(top / "outlier.py", calibration=frames),
        "int16": request_for(top / "outlier.py", precision="int16", dataset=frames),
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "pytorch", "executorch-1.5.1", requests)


def test_a_tool_imports_its_projects_src_layout(made, tmp_path):
    assert made["tool"].passes(tmp_path)
    assert "body.0.conv (src/upsc/blocks.py:6)" in [one["layer"] for one in made["tool"].report["lost_in"]]


def test_a_function_in_a_package_takes_params_and_reads_safetensors_from_the_root(made):
    folder = made["package"].folder
    assert made["package"].report["model"] == "src/upsc/zoo/model.py"
    given, expected = np.load(folder / "input_0.npy"), np.load(folder / "expected/output_0.npy")
    np.testing.assert_allclose(expected, given * [10, 20, 30, 40], rtol=1e-6)


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("wrong-param", ["small(gain, weights)", "--param NAME=VALUE"]),
        ("switch", ["would count as true", "--param wide=false"]),
        ("inplace", ["writes to its input", "relu_", "0 (model.py:6)", "inplace=False"]),
        ("state", ["writes to its buffer `total`", "state.py:10"]),
        ("misshapen", ["In small.npz, input_0 of sample 0 is [3, 5, 5]", "[1, 3, 16, 16]"]),
    ],
)
def test_a_refusal_names_the_cause_the_line_and_the_cure(made, case, said):
    for words in said:
        assert words in made[case].refusal


def test_what_is_left_to_the_cpu_is_named_with_its_cure(made):
    for words in ("aten.argmax.default at model.py:11", "use int32", "--backend nx+cpu"):
        assert words in made["int64"].warnings["partial-delegation"]


def test_a_mask_that_is_made_from_int64_steps_becomes_a_constant(made):
    folder = made["masked"].folder
    assert np.load(folder / "expected/output_0.npy").sum(axis=1).tolist() == [2, 2, 3, 4]
    assert made["masked"].report["against_tosa"][0]["max_error"] == 0
    assert not list(folder.glob("partition_*"))


def test_the_cure_for_argmax_works(made):
    assert made["int32"].report["outputs"][0]["dtype"] == "int32"
    assert made["int32"].report["against_tosa"][0]["max_error"] == 0


def test_a_calibration_that_is_too_wide_is_named_as_the_cause(made):
    warnings = made["ruined"].warnings
    assert "calibration() in ruined.py gives input the range 0 to 25" in warnings["calibration-misfit"]
    assert "The cause is its calibration" in warnings["poor-quantisation"]


def test_a_calibration_that_is_too_narrow_for_the_data_set_is_named(made):
    assert made["clipped"].report["calibrated_on"] == "calibration() in good.py"
    assert "in wide.npz it runs from" in made["clipped"].warnings["calibration-misfit"]
    assert "75 % of its values are clipped" in made["clipped"].warnings["calibration-misfit"]


def test_the_layer_that_loses_the_most_is_named(made):
    report = made["int8"].report
    assert (report["precision"], report["calibrated_on"], report["calibration_samples"]) == (
        "int8",
        "frames",
        4,
    )
    assert report["inputs"][0]["scale"] == pytest.approx(1 / 255, rel=0.05)
    assert report["lost_in"][0]["layer"] == "spiky (outlier.py:13)"
    assert report["lost_in"][0]["share"] > 0.9
    assert "calibration-misfit" not in made["int8"].warnings


def test_int16_recovers_what_int8_lost(made, tmp_path):
    narrow, wide = (made[name].report["against_float"][0]["max_error"] for name in ("int8", "int16"))
    assert wide < narrow / 10
    assert made["int16"].report["inputs"][0]["dtype"] == "int16"
    assert made["int16"].report["calibrated_on"] == "a part of frames"
    assert made["int16"].passes(tmp_path)
