"""Exports for ExecuTorch's runtime, and of a partly delegated model for nx."""

import json
import shutil
import tomllib

import numpy as np
import pytest

from nxlab.errors import InputError
from nxlab.export.request import choose_toolchain
from support.export_batch import CASES, export_all, request_for
from support.exports import EXAMPLES, request
from support.workloads import BLEND as READY

SORTER = CASES.with_name("models") / "sorter.py"
# It has a number, an unused input and a channels-last one among its inputs, and a number among its outputs.
ODD = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 1)
        self.conv.weight.data, self.conv.bias.data = torch.arange(12.).reshape(4, 3, 1, 1) / 12, torch.zeros(4)

    def forward(self, x, gain, unused):
        scaled = self.conv(x) * gain
        return scaled, 3, scaled.mean((2, 3)).argmax(1)

def build():
    return Net(), (torch.rand(1, 3, 8, 6).contiguous(memory_format=torch.channels_last), 2, torch.zeros(2))
"""
# What is lowered is no longer the model: it clips what only signed noise reaches.
SPOILT = """
import torch
from nxlab_export import to_program

class Net(torch.nn.Module):
    def __init__(self, floor=-100.0):
        super().__init__()
        self.floor = floor

    def forward(self, x):
        return torch.sigmoid(x.clamp(min=self.floor))

to_program._of_tensors = lambda program, example, *_: example.trace(Net(0.0))

def build():
    return Net(), (torch.rand(1, 16),)
"""


def requests(top):
    for name, text in (("odd", ODD), ("spoilt", SPOILT), ("relaid", ODD.replace("mean", "amax"))):
        (top / f"{name}.py").write_text(text)
    ready = shutil.copy(READY / "model.pte", top / "ready.pte")
    return {
        "cpu": request_for(top / "odd.py", backend="cpu"),
        "portable": request_for(top / "odd.py", backend="portable", precision="fp32", validate=True),
        "gpu": request_for(top / "odd.py", backend="gpu", precision="fp32"),
        "starter": request_for(EXAMPLES / "conv_int8.py", backend="cpu"),
        "relaid": request_for(top / "relaid.py", backend="cpu", precision="fp32"),
        "spoilt": request_for(top / "spoilt.py", backend="cpu", precision="fp32"),
        "no-kernel": request_for(SORTER, backend="cpu"),
        "stated": request_for(SORTER, backend="cpu", precision="int8"),
        "partitions": request_for(SORTER, precision="fp32"),
        **{f"ready-{one}": request_for(ready, backend=one) for one in ("cpu", "nx", "portable")},
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "backends", "executorch-1.5.1", requests)


def program_of(result):
    assert result.report
    return json.loads((result.folder / "program.json").read_text())


@pytest.mark.docker
@pytest.mark.parametrize(
    ("backend", "precision", "delegates", "error"),
    [
        ("cpu", "int8", {"XnnpackBackend"}, 0.05),
        ("portable", "fp32", set(), 1e-5),
        ("gpu", "fp32", {"VulkanBackend"}, 1e-5),
    ],
)
def test_a_program_has_only_tensors_in_their_memory_order(made, backend, precision, delegates, error):
    program, folder = program_of(made[backend]), made[backend].folder
    assert (program["backend"], made[backend].report["precision"]) == (backend, precision)
    assert [(one["uid"], one["shape"]) for one in program["inputs"]] == [
        ("input_0", [1, 3, 8, 6] if backend == "portable" else [1, 8, 6, 3]),
        ("input_2", [2]),
    ]
    assert [(one["uid"], one["dtype"]) for one in program["outputs"]] == [
        ("output_0", "float32"),
        ("output_2", "int64"),
    ]
    assert {one["delegate"] for one in program["instructions"]} - {None} == delegates
    sums = "nchw,oc->nohw" if backend == "portable" else "nhwc,oc->nhwo"  # its `mul` refuses channels-last
    exact = 2 * np.einsum(sums, np.load(folder / "input_0.npy"), np.arange(12).reshape(4, 3) / 12)
    np.testing.assert_allclose(np.load(folder / "expected/output_0.npy"), exact, atol=error)
    places = {
        one["location"]
        for step in program["instructions"]
        for one in step["operators"]
        if "convolution" in one["name"]
    }
    assert places == {"conv (odd.py:11)"} and (folder / "model.etrecord").exists()


@pytest.mark.docker
def test_a_quantised_program_is_allowed_a_few_steps_and_no_wrong_index(made):
    allowed = tomllib.loads((made["cpu"].folder / "workload.toml").read_text())["tolerance"]
    step = np.load(made["cpu"].folder / "expected/output_0.npy").max() / 255
    assert (
        step <= allowed["output_0.npy"]["max_error"] < 8 * step
        and allowed["output_0.npy"]["min_psnr_db"] > 35
    )
    assert allowed["output_2.npy"] == {"max_error": 0}
    assert "aten.argmax.out at odd.py:12" in made["cpu"].warnings["not-delegated"]
    assert made["portable"].report["validation"]["passed"]


@pytest.mark.docker
@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("spoilt", "spoilt.py is lowered wrongly: on noise"),
        ("no-kernel", "no kernel for these operators of sorter.py:\n  aten.sort.values at sorter.py:6"),
        ("stated", "cannot be int8. Give --precision fp32"),
        ("ready-nx", "Give --backend cpu"),
        ("ready-portable", "Give --backend cpu"),
    ],
)
def test_what_a_backend_cannot_run_is_refused_with_its_cure(made, case, said):
    assert said in made[case].refusal


@pytest.mark.docker
def test_a_channels_last_model_keeps_its_layout_unless_a_kernel_refuses_it(made):
    for case, layout in (("starter", "NHWC"), ("relaid", "NCHW")):
        assert made[case].report["inputs"][0]["layout"] == layout
        assert ("layout-changed" in made[case].warnings) == (layout == "NCHW")


@pytest.mark.docker
@pytest.mark.long
def test_every_example_exports_for_the_cpu(tmp_path_factory):
    def examples(_):
        return {path.stem: request_for(path, backend="cpu") for path in EXAMPLES.glob("*.py")}

    exported = export_all(tmp_path_factory, "examples-cpu", "executorch-1.5.1", examples)
    assert {name: one.report["backend"] for name, one in exported.items()} == dict.fromkeys(
        examples(None), "cpu"
    )


@pytest.mark.docker
def test_a_ready_program_runs_as_it_is(made):
    result = made["ready-cpu"]
    assert (result.report["precision"], result.report["expected_by"]) == ("fp32", "ExecuTorch's runtime")
    assert (result.folder / "model.pte").read_bytes() == (READY / "model.pte").read_bytes()
    assert program_of(result)["outputs"] == json.loads((READY / "program.json").read_text())["outputs"]


@pytest.mark.docker
def test_its_etrecord_gives_a_ready_program_its_lines_and_its_reference(made, tmp_path_factory):
    def again(_):
        return {one: request_for(made[one].folder / "model.pte", backend=one) for one in ("cpu", "gpu")}

    for backend, result in export_all(tmp_path_factory, "ready", "executorch-1.5.1", again).items():
        assert result.report["precision"] == made[backend].report["precision"]
        first = program_of(result)["instructions"][0]["operators"][0]
        assert first == {"name": "aten.convolution.default", "location": "conv (odd.py:11)"}
        ours, theirs = (np.load(one.folder / "expected/output_0.npy") for one in (result, made[backend]))
        np.testing.assert_allclose(ours, theirs, atol=0.05 if backend == "cpu" else 1e-6)


@pytest.mark.docker
def test_each_partition_gets_the_values_that_reach_it(made, tmp_path):
    result = made["partitions"]
    assert result.report["left_out"] == [{"name": "aten.sort.default", "location": "sorter.py:6"}]
    given, between, last = (
        np.load(result.folder / f"{name}.npy") for name in ("input_0_0", "input_1_0", "expected/output_1_0")
    )
    np.testing.assert_allclose(between, np.sort(1 / (1 + np.exp(-given))), rtol=1e-5)
    np.testing.assert_allclose(last, np.tanh(between), rtol=1e-5)
    assert not (result.folder / "model.vgf").exists() and result.passes(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("net.tflite", {"backend": "cpu"}, "Give the model as a .py"),
        ("net.tosa", {"backend": "nx+cpu"}, "cannot become one"),
        ("net.py", {"backend": "cpu", "precision": "int16"}, "Give --precision int8 or fp32"),
        ("net.py", {"backend": "gpu", "validate": True}, "submit it"),
    ],
)
def test_what_cannot_work_is_refused_before_any_export(tmp_path, name, options, said):
    (tmp_path / name).write_text("anything")
    with pytest.raises(InputError, match=said):
        choose_toolchain(request(tmp_path / name, **options), {})
