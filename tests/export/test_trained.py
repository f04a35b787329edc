"""A model that was trained with quantisation exports with the scales that it learnt."""

import json

import numpy as np
import pytest

from support.export_batch import export_all, request_for

pytestmark = pytest.mark.docker

# It prints what training ended with, for the tests to hold the export against.
TRAINING = """
import dataclasses, json
import torch
from torch import nn

def trained(net):
    optimiser = torch.optim.SGD(net.parameters(), 1e-2)
    for _ in range(5):
        optimiser.zero_grad()
        (net(torch.rand(2, 3, 8, 8) * 3 - 1) - 0.5).abs().mean().backward()
        optimiser.step()
    scales = [one.scale.item() for one in net.modules() if hasattr(one, "scale") and one.scale.numel() == 1]
    print("scales:", json.dumps(scales))
    return net

EXAMPLE = (torch.rand(2, 3, 8, 8),)  # calibrating on it would give other scales
"""
PT2E = """
from executorch.backends.arm.quantizer import VgfQuantizer, get_symmetric_quantization_config
from executorch.backends.arm.vgf import VgfCompileSpec
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

def prepared(*middle, training=trained, **changes):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), *middle, nn.ReLU(), nn.Conv2d(4, 3, 1))
    recipe = dataclasses.replace(get_symmetric_quantization_config(is_qat=True), **changes)
    quantiser = VgfQuantizer(VgfCompileSpec("TOSA-1.0+INT")).set_global(recipe)
    return training(prepare_qat_pt2e(torch.export.export(net, EXAMPLE).module(check_guards=False), quantiser))

def reloaded():
    net = prepared(nn.BatchNorm2d(4), training=lambda net: net)
    net.load_state_dict(prepared(nn.BatchNorm2d(4)).state_dict())
    return net

def build():
    return {}, EXAMPLE
"""
EAGER = """
from torch.ao import quantization as q

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.into, self.out, self.join = q.QuantStub(), q.DeQuantStub(), torch.ao.nn.quantized.FloatFunctional()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.MaxPool2d(3, 1, 1))

    def forward(self, x):
        x = self.first(self.into(x))
        return self.out(nn.functional.pixel_shuffle(self.join.{join}, 2))

def build():
    net = Net()
    net.qconfig = q.get_default_qat_qconfig({settings})
    q.fuse_modules_qat(net.first, ["0", "1", "2"], inplace=True)
    return trained(q.prepare_qat(net)), EXAMPLE
"""
COMMON = {
    "float_bias": PT2E.format("convert_pt2e(prepared(bias=None))"),
    "eager": EAGER.format(settings="'qnnpack', version=0", join="add(x, self.second(x))"),
}
OTHERS = {
    "converted": PT2E.format("convert_pt2e(prepared())"),
    "prepared": PT2E.format("reloaded()"),
    "clamped": EAGER.format(settings="'qnnpack'", join="add(x, nn.functional.hardtanh(x, 0, 1))"),
    "seven_bits": EAGER.format(settings="'x86'", join="cat([x, self.second(x)], 1)"),
}


@pytest.mark.parametrize("case", [*COMMON, *(pytest.param(name, marks=pytest.mark.long) for name in OTHERS)])
def test_it_runs_wholly_in_integers_with_its_own_scales(case, tmp_path_factory, tmp_path):
    name, models = ("trained", COMMON) if case in COMMON else ("trained-others", OTHERS)

    def requests(top):
        for key, text in models.items():
            (top / f"{key}.py").write_text(TRAINING + text)
        return {key: request_for(top / f"{key}.py") for key in models}

    result = export_all(tmp_path_factory, name, "executorch-1.5.1", requests)[case]
    report, log = result.report, (result.folder / "export.log").read_text()
    assert (report["precision"], report["calibrated_on"], result.warnings) == ("int8", None, {})
    learnt = json.loads(log.partition("scales: ")[2].splitlines()[0])
    for tensor in (*report["inputs"], *report["outputs"]):
        assert tensor["dtype"] == "int8"
        assert np.isclose(learnt, tensor["scale"], rtol=1e-5).any()
    assert report["against_tosa"][0]["max_error"] <= 3
    assert result.passes(tmp_path)
