import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for, samples_of
from support.exports import run_in

pytestmark = pytest.mark.docker


def requests(top):
    run_in("onnx", Path(__file__).with_name("models") / "onnx_models.py", top)
    np.savez(top / "frames.npz", input_0=np.random.default_rng(0).uniform(-2, 2, (6, 3, 6, 10)))
    np.savez(top / "black.npz", input_0=np.zeros((2, 4, 8, 8)))
    (top / "lone").mkdir()
    shutil.copy(top / "split.onnx", top / "lone")
    (top / "cut.onnx").write_bytes((top / "open.onnx").read_bytes()[:500])
    return {
        "conv": request_for(CASES / "onnx-conv/model.onnx", precision="fp32"),
        "default": request_for(CASES / "onnx-conv/model.onnx"),
        "resize": request_for(CASES / "qdq-resize/model.onnx"),
        "packed": request_for(top / "packed.onnx", precision="fp32"),
        "qdq": request_for(top / "qdq.onnx", shapes=["1,3,8,8"]),
        "int8": request_for(
            top / "split.onnx", shapes=["frame=1x3x6x10"], calibration=samples_of(top / "frames.npz")
        ),
        "misshapen": request_for(top / "open.onnx", shapes=["1,4,8,8"]),
        "hidden": request_for(top / "ceil.onnx", calibration=samples_of(top / "black.npz")),
        "lone": request_for(top / "lone/split.onnx"),
        **{name: request_for(top / f"{name}.onnx") for name in ("open", "cut", "cumsum", "ceil")},
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "onnx", "onnx", requests)


def test_a_float_model_is_checked_against_onnx_runtime(made, tmp_path):
    assert (made["conv"].report["precision"], made["conv"].report["expected_by"]) == ("fp32", "ONNX Runtime")
    assert made["conv"].passes(tmp_path)


def test_a_float_model_is_quantised_by_default_and_its_noise_judges_nothing(made):
    assert (made["default"].report["precision"], made["default"].report["example_judges"]) == ("int8", False)


def test_a_qdq_model_keeps_its_integers(made, tmp_path):
    report = made["qdq"].report
    assert (report["precision"], report["expected_by"], report["warnings"]) == ("int8", "ONNX Runtime", [])
    assert [(one["name"], one["dtype"]) for one in report["inputs"] + report["outputs"]] == [
        ("frame", "int8"),
        ("classes", "int8"),
    ]
    assert made["qdq"].passes(tmp_path)


def test_a_float_model_with_external_weights_is_shaped_and_quantised(made):
    report = made["int8"].report
    assert (report["precision"], report["calibration_samples"]) == ("int8", 4)
    assert report["inputs"][0]["shape"] == [1, 3, 6, 10]
    assert report["inputs"][0]["scale"] == pytest.approx(4 / 255, rel=0.05)
    assert report["against_float"][0]["cosine"] > 0.999
    assert "stem_Conv" in [one["layer"] for one in report["lost_in"]]


def test_a_model_with_only_its_weights_quantised_is_a_float_one(made):
    assert made["packed"].report["precision"] == "fp32" and "dynamic-range" in made["packed"].warnings
    assert made["packed"].report["against_tosa"][0]["max_error"] < 1e-3


def test_operators_translate_to_what_onnx_runtime_computes(made):
    gaps = json.loads((made["conv"].folder.parents[1] / "gaps.json").read_text())
    assert len(gaps) == 16
    assert {name: gap for name, gap in gaps.items() if not gap < 1e-4} == {}


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("open", "[batch, 3, height, width], which leaves more than the batch open"),
        ("misshapen", "--shape [1, 4, 8, 8] does not fit frame"),
        ("lone", "keeps its weights in w.data"),
        ("cut", "cut.onnx is damaged"),
        ("cumsum", "CumSum at only"),
        ("ceil", "differs from ONNX Runtime's"),
        ("resize", "The first layer that differs is upsample_nearest2d"),
        ("hidden", "differs from ONNX Runtime's"),
    ],
)
def test_what_cannot_be_exported_is_named(made, case, said):
    assert said in made[case].refusal
