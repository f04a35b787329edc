import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for, samples_of
from support.exports import run_in

pytestmark = pytest.mark.docker

REPORTED = ("deconv", "old-opset", "qdq-resize", "resize-asymmetric", "scatter")
WRITTEN = ("resizes", "windows", "pieces", "pixels", "unsigned", "norms", "branch")
REFUSED = ("open", "cut", "nonzero", "overflow", "stash", "float8", "int4", "string", "ancient")


def requests(top):
    run_in("onnx", Path(__file__).with_name("models") / "onnx_models.py", top)
    run_in("onnx", Path(__file__).with_name("models") / "onnx_texts.py", top)
    np.savez(top / "ties.npz", input_0=np.random.default_rng(0).integers(0, 2, (4, 4, 6, 6)).astype("f4"))
    np.savez(top / "bytes.npz", input_0=np.full((2, 6, 8, 4), 200, np.uint8))
    np.savez(top / "frames.npz", input_0=np.random.default_rng(0).uniform(-2, 2, (6, 3, 6, 10)))
    np.savez(top / "black.npz", input_0=np.zeros((2, 4, 6, 8)))
    (top / "lone").mkdir()
    shutil.copy(top / "split.onnx", top / "lone")
    (top / "cut.onnx").write_bytes((top / "open.onnx").read_bytes()[:500])
    return {
        "conv": request_for(CASES / "onnx-conv/model.onnx", precision="fp32"),
        "default": request_for(CASES / "onnx-conv/model.onnx"),
        "packed": request_for(top / "packed.onnx", precision="fp32"),
        "qdq": request_for(top / "qdq.onnx", shapes=["1,3,8,8"]),
        "int8": request_for(
            top / "split.onnx", shapes=["frame=1x3x6x10"], calibration=samples_of(top / "frames.npz")
        ),
        "misshapen": request_for(top / "open.onnx", shapes=["1,4,8,8"]),
        "hidden": request_for(top / "overflow.onnx", calibration=samples_of(top / "black.npz")),
        "lone": request_for(top / "lone/split.onnx"),
        "argmax-last": request_for(
            CASES / "argmax-last/model.onnx", calibration=samples_of(top / "ties.npz")
        ),
        "quiet-score": request_for(CASES / "quiet-score/model.onnx", precision="fp32"),
        "bytes": request_for(top / "pixels.onnx", calibration=samples_of(top / "bytes.npz")),
        **{name: request_for(CASES / name / "model.onnx") for name in REPORTED},
        **{name: request_for(top / f"{name}.onnx") for name in (*WRITTEN, *REFUSED)},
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


@pytest.mark.parametrize("case", REPORTED + WRITTEN)
def test_other_peoples_settings_export_in_int8_and_stay_near_onnx_runtime(made, case):
    report = made[case].report
    assert report["precision"] == "int8" and "stays-float" not in made[case].warnings
    assert len(report["against_tosa"]) == len(report["outputs"])
    if report["expected_by"] != "ONNX Runtime":
        assert min(one["cosine"] for one in report["against_float"]) > 0.99


def test_only_a_resize_that_costs_matrix_products_is_warned_of(made):
    assert made["resizes"].warnings["dense-resize"].endswith(": Resize at c.")
    assert "dense-resize" not in made["resize-asymmetric"].warnings


def test_a_sigmoid_near_0_is_not_refused_over_onnx_runtimes_own_error(made):
    assert made["quiet-score"].report["against_tosa"][0]["max_error"] < 2e-7


@pytest.mark.long
def test_rarer_operators_export_in_int8(tmp_path_factory):
    def request(top):
        run_in("onnx", Path(__file__).with_name("models") / "onnx_texts.py", top)
        return {"rarer": request_for(top / "rarer.onnx")}

    report = export_all(tmp_path_factory, "onnx-rarer", "onnx", request)["rarer"].report
    assert min(one["cosine"] for one in report["against_float"]) > 0.99


def test_the_last_of_equal_maxima_is_chosen(made):
    folder = made["argmax-last"].folder
    values, chosen = np.load(folder / "input_0.npy"), np.load(folder / "expected/output_0.npy")
    assert ((values == values.max(1, keepdims=True)).sum(1) > 1).any()
    assert (chosen[:, 0] == 3 - values[:, ::-1].argmax(1)).all()
    assert made["argmax-last"].report["against_tosa"][0]["max_error"] == 0


def test_uint8_pixels_run_from_0_to_1(made, tmp_path):
    (taken,) = made["pixels"].report["inputs"]
    assert (taken["scale"], taken["zero_point"]) == (pytest.approx(1 / 255, rel=0.02), -128)
    assert "x, y of pixels.onnx" in made["pixels"].warnings["bytes-as-pixels"]
    assert made["pixels"].passes(tmp_path)


def test_a_quantised_uint8_keeps_its_scale_as_int8(made):
    report = made["unsigned"].report
    for tensor in report["inputs"] + report["outputs"]:
        assert (tensor["dtype"], tensor["scale"], tensor["zero_point"]) == ("int8", pytest.approx(0.02), 0)


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("open", "[batch, 3, height, width], which leaves more than the batch open"),
        ("misshapen", "--shape [1, 4, 8, 8] does not fit frame"),
        ("lone", "keeps its weights in w.data"),
        ("cut", "cut.onnx is damaged"),
        ("nonzero", "NonZero at only"),
        ("stash", "LayerNormalization at norm: its attribute stash_type is 11"),
        ("float8", "Cast at narrow in float8.onnx is of the type float8e4m3fn"),
        ("int4", "x in int4.onnx is of the type int4"),
        ("string", "x in string.onnx is of the type string"),
        ("ancient", "has opset 6. Export it again with opset 7 or later"),
        ("bytes", "input_0 runs from 200 to 200, but the uint8 x of pixels.onnx is given from 0 to 1"),
        ("overflow", "differs from the original"),
        ("hidden", "differs from the original"),
    ],
)
def test_what_cannot_be_exported_is_named(made, case, said):
    assert said in made[case].refusal
