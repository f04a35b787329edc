import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from nxlab.cycles import spirv
from nxlab.workloads import vgf
from support.exports import EXAMPLES, export, exporter, run_and_check, run_in, warnings_of

pytestmark = pytest.mark.docker
MODELS = Path(__file__).with_name("models")


def real(folder, tensor):
    return (np.load(folder / tensor["file"]).astype(float) - tensor["zero_point"]) * tensor["scale"]


@pytest.mark.parametrize("toolchain", [None, pytest.param("executorch-1.6.0", marks=pytest.mark.long)])
def test_three_inputs_and_two_outputs_of_one_shape_keep_their_meaning(shared, tmp_path, toolchain):
    random = np.random.default_rng(0)
    a, b, c = given = random.normal(size=(3, 1, 4, 4, 4)).astype(np.float32)
    gain = random.uniform(1, 2, size=(4, 1, 1)).astype(np.float32)
    np.save(tmp_path / "mixer_inputs.npy", given)
    np.save(tmp_path / "mixer_gain.npy", gain)
    beside = [MODELS / "mixer_layers.py", *tmp_path.glob("*.npy")]

    exported = export(shared, MODELS / "mixer.py", *beside, precision="int8", toolchain=toolchain)

    inputs, outputs = exported.report["inputs"], exported.report["outputs"]
    assert [tensor["name"] for tensor in inputs + outputs] == [*"abc", "output['late']", "output['early']"]
    assert any(tensor["position"] != tensor["vgf_position"] for tensor in inputs + outputs), (
        "the trap is gone"
    )
    for tensor, values in zip(inputs, given, strict=True):
        assert np.abs(real(exported.folder, tensor) - values).max() <= tensor["scale"]
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True
    early = c * gain - b
    for tensor, values in zip(outputs, [1 / (1 + np.exp(-early)) + a, early], strict=True):
        assert np.abs(real(tmp_path / "out", tensor) - values).max() <= 3 * tensor["scale"]
    assert warnings_of(exported) == {"calibrated-on-example"}
    assert exported.report["calibration_samples"] == 1


def test_channels_last_gives_nhwc_and_passes(conv, tmp_path):
    boundary = conv.report["inputs"] + conv.report["outputs"]
    assert [(tensor["shape"], tensor["dtype"], tensor["layout"]) for tensor in boundary] == [
        ([1, 32, 32, 3], "int8", "NHWC"),
        ([1, 16, 16, 8], "int8", "NHWC"),
    ]
    assert run_and_check(conv.folder, tmp_path / "out")["passed"] is True


def test_the_tolerance_catches_an_output_that_is_one_step_off_everywhere(conv, tmp_path):
    folder = shutil.copytree(conv.folder, tmp_path / "workload")
    path = folder / "expected" / "output_0.npy"
    right = np.load(path)
    np.save(path, np.where(right > 0, right - 1, right + 1))
    assert run_and_check(folder, tmp_path / "out")["passed"] is False


def test_the_report_holds_provenance_and_the_comparison_with_float(conv):
    report = conv.report
    assert report == json.loads((conv.folder / "export.json").read_text())
    assert "pip executorch==1.5.1" in report["toolchain"]["packages"]
    assert (report["precision"], report["calibration_samples"]) == ("int8", 16)
    assert warnings_of(conv) == {"random-weights"}
    (gap,) = report["against_float"]
    assert 0.999 < gap["cosine"] < 1
    assert 0 < gap["max_error"] < 5 * report["outputs"][0]["scale"]


def test_validation_runs_the_pte_and_keeps_its_etdump(conv):
    validation = conv.report["validation"]
    assert validation["passed"] is True
    assert b"VGF_DISPATCH_AND_WAIT" in (conv.folder / validation["etdump"]).read_bytes()
    assert (conv.folder / "model.vgf").read_bytes() in (conv.folder / "model.pte").read_bytes()
    assert (conv.folder / "model.etrecord").stat().st_size


def test_operators_carry_their_module_and_line(conv):
    lines = (EXAMPLES / "conv_int8.py").read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if "self.head(features)" in line)
    spirv = vgf.spirv(conv.folder / "model.vgf", "model.vgf", 0)
    assert f"head (conv_int8.py:{number})".encode() in re.findall(rb'"location": "(.*?)"', spirv)


def test_a_quantised_pt2_keeps_its_integers(shared, tmp_path):
    run_in("executorch-1.5.1", MODELS / "quantised_pt2.py", tmp_path)

    exported = export(shared, tmp_path / "squash.pt2")

    report = exported.report
    assert (report["precision"], report["calibration_samples"], report["warnings"]) == ("int8", None, [])
    boundary = report["inputs"] + report["outputs"]
    assert [(tensor["dtype"], tensor["scale"], tensor["zero_point"]) for tensor in boundary] == [
        ("int8", 1 / 16, 3),
        ("int8", 1 / 256, -128),
    ]
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True


@pytest.mark.long
def test_a_model_gives_the_same_graph_and_labels_every_time(conv, tmp_path):
    """The VGF's bytes may differ: the converter writes its debug records in no fixed order."""

    def essence(exported):
        tensors = {
            path.relative_to(exported.folder): path.read_bytes() for path in exported.folder.rglob("*.npy")
        }
        code = (exported.folder / "model.vgf").read_bytes()
        graph = spirv.read(code[code.index(b"\x03\x02\x23\x07") :])
        assert tensors and graph.labels
        return (exported.folder / "model.tosa").read_bytes(), tensors, graph

    assert essence(export(exporter(tmp_path), EXAMPLES / "conv_int8.py")) == essence(conv)


@pytest.mark.long
@pytest.mark.parametrize("name", ["add_sigmoid", "upscaler", "mobilenet", "deit_tiny"])
def test_the_examples_pass(shared, tmp_path, name):
    exported = export(shared, EXAMPLES / f"{name}.py")
    assert warnings_of(exported) <= {"random-weights"}
    assert run_and_check(exported.folder, tmp_path / "out")["passed"] is True
