"""A lowered graph is held to its model within what rounding explains, on the example and on noise."""

import tomllib

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for

pytestmark = pytest.mark.docker

# ExecuTorch's own lowering of these resizes is wrong, which makes it a real fault to catch.
UNMENDED = "\nimport nxlab_export.backend_fixes\nnxlab_export.backend_fixes.install = lambda: None\n"
MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1), nn.LayerNorm(9)

    def forward(self, x):
        return {}

def build():
    return Net(), (torch.rand(1, 4, 9, 9) + 0.1,)
"""
HALVED = "self.last(F.interpolate(self.first(x).relu(), scale_factor=0.5, mode='bilinear'))"


def writer(top):
    def model(name, text, **options):
        (top / f"{name}.py").write_text(text)
        return name, request_for(top / f"{name}.py", **options)

    return model


def requests(top):
    hidden, model = (CASES / "resize-hidden/model.py").read_text(), writer(top)
    return dict(
        [
            model("hidden", hidden + UNMENDED),
            model("inner", MODEL.format(HALVED) + UNMENDED),
            model("float", MODEL.format(HALVED) + UNMENDED, precision="fp32"),
            model("halved", hidden),
            ("enlarged", request_for(CASES / "resize-caught/model.py")),
            ("joined", request_for(CASES / "flat-channel/model.py")),
            ("half", request_for(CASES / "fp16-calibration/model.py")),
            ("clamped", request_for(CASES / "hardtanh/model.py")),
            model("relu6", MODEL.format("F.relu6(self.first(x))")),
            model("nan", MODEL.format("(x - 0.5).sqrt()")),
        ]
    )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "lowering", "executorch-1.5.1", requests)


@pytest.mark.parametrize(
    ("case", "place"), [("hidden", "hidden.py:10"), ("inner", "inner.py:12"), ("float", "float.py:12")]
)
def test_a_wrong_lowering_is_refused_and_its_first_wrong_layer_is_named(made, case, place):
    assert f"The first layer that differs is upsample_bilinear2d at {place}" in made[case].refusal
    assert not (made[case].folder / "model.vgf").exists()


@pytest.mark.parametrize("case", ["halved", "enlarged"])
def test_a_bilinear_resize_that_gives_no_whole_size_is_as_pytorch_computes_it(made, case, tmp_path):
    tolerance = tomllib.loads((made[case].folder / "workload.toml").read_text())["tolerance"]
    assert tolerance["output_0.npy"]["max_error"] <= 3
    assert made[case].passes(tmp_path)


def test_an_output_names_the_concatenation_behind_it_and_held_out_samples_have_float_outputs(made):
    report, folder = made["joined"].report, made["joined"].folder
    assert (report["outputs"][0]["made_by"], report["outputs"][0]["joined_at"]) == (
        "cat at model.py:13",
        "model.py:13",
    )
    assert (report["calibration_samples"], report["held_out_samples"]) == (12, 4)
    assert np.load(folder / "samples/output_0.npy").shape == (4, 1, 7, 64)


@pytest.mark.parametrize("case", ["half", "clamped", "relu6"])
def test_int8_takes_a_float16_model_and_any_hardtanh(made, case):
    assert made[case].report["against_float"][0]["cosine"] > 0.999


def test_an_output_that_holds_nan_is_refused(made):
    assert "values of output 0 of nan.py are NaN or infinity" in made["nan"].refusal


HEALTHY = {
    "logarithm": "x.log() + self.first(x).abs().sqrt()",
    "attention": "(self.norm(x) @ self.first(x).transpose(2, 3)).softmax(-1) @ F.gelu(x)",
    "pooled": "self.last(F.avg_pool2d(F.hardswish(self.first(x)), 2)).sigmoid().mean((2, 3))",
    "classes": "self.first(x).argmax(1).to(torch.int32)",
    "threshold": "torch.where(self.first(x) > 0, x, -x)",
}


def healthy(top):
    model = writer(top)
    return dict(
        model(f"{name}_{precision}", MODEL.format(text), precision=precision)
        for name, text in HEALTHY.items()
        for precision in ("fp32", "int8", "int16")
    )


@pytest.mark.long
def test_rounding_alone_is_never_taken_for_a_wrong_lowering(tmp_path_factory):
    made = export_all(tmp_path_factory, "healthy", "executorch-1.5.1", healthy)
    refused = {name: one.refusal for name, one in made.items() if not (one.folder / "export.json").exists()}
    assert refused == {}
