"""Operators that ExecuTorch lacks or gets wrong export as PyTorch computes them. Generated models found most."""

import numpy as np
import pytest

from support.export_batch import export_all, request_for

pytestmark = pytest.mark.docker

MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2, affine=False)
        self.same = nn.Sequential(nn.Conv2d(2, 2, 2, padding="same"), nn.BatchNorm2d(2))
        self.cropping = nn.Sequential(nn.ConvTranspose2d(2, 1, 2, 2, 2), nn.BatchNorm2d(1))
        self.dilated = nn.ConvTranspose2d(2, 4, 3, (2, 1), 1, (1, 0), groups=2, dilation=2)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        return {}

def build():
    return Net(), ({},)
"""
NOISE = "torch.rand(1, 2, 7, 18) * 3 - 1"
# Each is an output of its group's model.
GROUPS = {
    "common": [
        "1 - self.conv(x)",
        "F.pad(x, (2, -1, -1, 1), value=0.5)",
        "self.cropping(x)",
        "F.pad(y := self.conv(x), (-1, -1, -1, -1)).relu_() * 2, y * 2",
        "F.interpolate(x, scale_factor=2, mode='bicubic')",
    ],
    "resizes": [
        "F.interpolate(x, size=(9, 5), mode='bicubic', align_corners=True)",
        "F.interpolate(x, scale_factor=0.5, mode='bilinear', antialias=True)",
        "F.interpolate(x, size=(7, 1), mode='bilinear')",
        "F.interpolate(x, size=(10, 6), mode='nearest-exact')",
        "F.interpolate(x, size=(6, 13), mode='area')",
    ],
    "windows": [
        "self.dilated(x)",
        "self.same(x)",
        "F.max_pool2d(x, 2, 2, 1, 2, True)",
        "F.adaptive_max_pool2d(x, (3, 6))",
        "F.avg_pool2d(x[..., :6, :7], 2, 3, ceil_mode=True)",
        "x.roll((-2, 3), (2, 3))",
    ],
    "steps": [
        "self.norm(x)",
        "F.instance_norm(x)",
        "F.rms_norm(x, [18])",
        "F.mish(x)",
        "torch.lerp(x, self.conv(x), 0.3)",
    ],
}


def exported(factory, name, models):
    def requests(top):
        for key, (text, _) in models.items():
            (top / f"{key}.py").write_text(text)
        return {key: request_for(top / f"{key}.py", precision=kind) for key, (_, kind) in models.items()}

    return export_all(factory, name, "executorch-1.5.1", requests)


def require_right(result):
    report = result.report
    assert not {"stays-float", "partial-delegation"} & result.warnings.keys()
    assert min(one["cosine"] for one in report["against_float"] or report["against_tosa"]) > 0.998


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    pixels = "torch.randint(256, (1, 7, 6, 2), dtype=torch.uint8)"
    calibration = f"\ndef calibration():\n    yield from ({pixels} for _ in range(4))"
    models = {
        "common": (MODEL.format(", ".join(GROUPS["common"]), NOISE), "int8"),
        "bytes": (
            MODEL.format("self.conv(x.permute(0, 3, 1, 2).float() / 255)", pixels) + calibration,
            "int8",
        ),
        "unfaithful": (MODEL.format("x.roll(1, 2) * 2", NOISE) + UNFAITHFUL, "fp32"),
        "crash": (MODEL.format("F.pad(x, (-1, 2, 0, 0), 'replicate')", NOISE) + FAULTY, "fp32"),
    }
    return exported(tmp_path_factory, "rewrites", models)


UNFAITHFUL = """
from nxlab_export import torch_rewrites
torch_rewrites._RULES[torch.ops.aten.roll.default] = lambda _: lambda x: x * 3
torch_rewrites._tried = lambda *_: torch_rewrites.SimpleNamespace(is_view=False)
"""
FAULTY = """
from executorch.backends.arm._passes import RewritePadPass
RewritePadPass._rewrite_non_constant_pad = lambda *_: [][0]
"""


def test_the_common_ones_are_right_in_int8(made, tmp_path):
    require_right(made["common"])
    assert made["common"].passes(tmp_path)


def test_a_model_may_take_bytes(made, tmp_path):
    require_right(made["bytes"])
    assert np.load(made["bytes"].folder / "input_0.npy").max() > 200
    assert "as int16" in made["bytes"].warnings["bytes-widened"]
    assert made["bytes"].passes(tmp_path)


def test_a_fault_of_nxlabs_own_rewriting_does_not_widen_the_tolerance(made):
    assert "output 0 of unfaithful.py differs from the original" in made["unfaithful"].refusal


def test_a_slip_of_the_backend_is_told_by_its_layer_and_not_its_exception(made):
    assert "it stops at aten.pad.default at crash.py:16" in made["crash"].refusal
    assert "Error" not in made["crash"].refusal


@pytest.mark.long
@pytest.mark.parametrize("precision", ["int8", "fp32"])
@pytest.mark.parametrize("group", ["resizes", "windows", "steps"])
def test_the_others_are_right(group, precision, tmp_path_factory):
    name, text = f"{group}_{precision}", MODEL.format(", ".join(GROUPS[group]), NOISE)
    result = exported(tmp_path_factory, name, {name: (text, precision)})[name]
    require_right(result)
    assert ("dense-resize" in result.warnings) == (group == "resizes")
