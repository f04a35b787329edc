"""grid_sample, as the real Scenario Runner computes it."""

from pathlib import Path

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for, samples_of
from support.exports import run_in

pytestmark = pytest.mark.docker


def real_output(result, out, position=0):
    """Gives what the runner made of the example, and the float model's output for it."""
    assert result.passes(out)
    tensor = result.report["outputs"][position]
    values = (np.load(out / tensor["file"]).astype("f8") - tensor["zero_point"]) * tensor["scale"]
    return values, np.load(result.folder / "float" / tensor["file"])


def decibels(values, right):
    return -10 * np.log10(np.mean((values - right) ** 2))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    requests = {
        "strip": request_for(CASES / "warp-1920/model.py"),
        "flow": request_for(f"{CASES}/warps/model.py:flow"),
    }
    return export_all(tmp_path_factory, "warps", "executorch-1.5.1", lambda _: requests)


@pytest.fixture(scope="module")
def more(tmp_path_factory):
    requests = {
        "shared": request_for(f"{CASES}/warps/model.py:shared"),
        "channels": request_for(CASES / "warp/model.py"),
        "fp32": request_for(f"{CASES}/warps/model.py:every", precision="fp32"),
        "int8": request_for(f"{CASES}/warps/model.py:every"),
        "upscaler": request_for(CASES / "temporal-upscaler/model.py", precision="int16"),
    }
    return export_all(tmp_path_factory, "more-warps", "executorch-1.5.1", lambda _: requests)


@pytest.mark.parametrize("case", ["strip", "flow"])
def test_a_wide_warp_in_int8_keeps_its_columns_and_has_no_floats(made, case, tmp_path):
    report = made[case].report
    assert decibels(*real_output(made[case], tmp_path)) > 40
    assert all(one["dtype"] in ("int8", "int16") for one in report["inputs"] + report["outputs"])
    assert made[case].warnings.keys() - {"calibrated-on-example"} == {"shader"}


def test_only_the_motion_is_widened(made):
    assert [one["dtype"] for one in made["strip"].report["inputs"]] == ["int8", "int16"]


@pytest.mark.long
@pytest.mark.parametrize("case", ["shared", "channels", "upscaler"])
def test_other_warps_keep_their_quality(more, case, tmp_path):
    assert decibels(*real_output(more[case], tmp_path)) > 40


@pytest.mark.long
def test_every_mode_and_padding_gives_what_pytorch_does(more, tmp_path):
    assert more["fp32"].passes(tmp_path / "float")
    values, right = real_output(more["int8"], tmp_path / "int8")
    assert np.quantile(np.abs(values - right), 0.99) < 3 * more["int8"].report["outputs"][0]["scale"]


@pytest.mark.long
def test_a_trained_upscaler_loses_under_half_a_decibel_at_1920(lab):
    model = CASES / "temporal-upscaler/trained.py"
    job = lab.json("submit", model, "--virtual", "1", "--score", "psnr@target", "--no-capture")
    (score,) = job["runs"][0]["quality"]["scores"]
    assert score["float"] > 30
    assert score["value"] > score["float"] - 0.5


@pytest.mark.long
def test_an_onnx_grid_sample_is_as_exact(tmp_path_factory, tmp_path):
    def requests(top):
        run_in("onnx", Path(__file__).with_name("models") / "onnx_warp.py", top)
        return {"warp": request_for(top / "warp.onnx", calibration=samples_of(top / "warp.npz"))}

    made = export_all(tmp_path_factory, "onnx-warp", "onnx", requests)
    assert decibels(*real_output(made["warp"], tmp_path)) > 40
