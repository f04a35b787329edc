"""Float .tflite files. They need the litert image, which CI does not build."""

from pathlib import Path

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for, samples_of
from support.exports import run_in

pytestmark = [pytest.mark.docker, pytest.mark.long]

MENDED = ("sparse", "bytes", "strided", "sum", "doubled", "stretched", "weight-only")
# An export whose converter adds where the model subtracts.
ADDING = """
from pathlib import Path
from nxlab_export import answer, failures, from_litert, programs

answer.MODEL.mkdir()
(answer.MODEL / "tiny.tflite").write_bytes(bytes.fromhex("{}"))
convert = programs.convert_to_vgf

def adding(mlir):
    mlir.write_text(mlir.read_text().replace("tosa.sub", "tosa.add"))
    convert(mlir)

programs.convert_to_vgf = adding
try:
    from_litert.export(answer.Request("tiny.tflite", None, "int8", False, 60, dict(), "", [], [], dict()))
except failures.RefusalError as error:
    (answer.OUT / "refusal").write_text(str(error))
"""


def requests(top):
    def case(name):
        return CASES / f"tflite-{name}/model.tflite"

    run_in("litert", Path(__file__).with_name("models") / "odd_tflites.py", top)
    np.savez(top / "frames.npz", input_0=np.random.default_rng(0).uniform(-2, 2, (6, 16, 24, 3)))
    shaped = {"path": case("open-height-width"), "shapes": ["1,16,24,3"]}
    return {
        **{name: request_for(case(name)) for name in ("argmax-int64", "custom-op", "dynamic-range", "fp16")},
        "open": request_for(case("open-height-width")),
        "shaped": request_for(**shaped, precision="fp32"),
        "int8": request_for(**shaped, calibration=samples_of(top / "frames.npz")),
        **{name: request_for(top / f"{name}.tflite") for name in (*MENDED, "partly", "plain", "stateful")},
        "prelu": request_for(top / "prelu.tflite", precision="int16"),
        "float-bytes": request_for(top / "bytes.tflite", precision="fp32"),
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "litert", "litert", requests)


@pytest.mark.parametrize("case", ["argmax-int64", "dynamic-range", "fp16", "shaped", "int8"])
def test_it_passes(made, case, tmp_path):
    assert made[case].passes(tmp_path)


@pytest.mark.parametrize("case", [*MENDED, "prelu"])
def test_what_the_tools_get_wrong_is_right_and_in_integers(made, case, tmp_path):
    largest = np.abs(np.load(made[case].folder / "float/output_0.npy")).max()
    assert made[case].report["against_float"][0]["max_error"] < 0.02 * largest
    assert "stays-float" not in made[case].warnings
    assert made[case].passes(tmp_path)


def test_sparse_weights_give_what_dense_ones_do(made):
    sparse, dense = (np.load(made[name].folder / "float/output_0.npy") for name in ("sparse", "plain"))
    np.testing.assert_array_equal(sparse, dense)


def test_bytes_stay_bytes_and_do_not_make_a_float_model_pass_for_integers(made):
    assert (made["bytes"].report["inputs"][0]["dtype"], made["bytes"].report["inputs"][0]["scale"]) == (
        "uint8",
        None,
    )
    assert made["float-bytes"].report["precision"] == "fp32"


def test_an_operator_with_no_integer_form_stays_float_and_is_named(made, tmp_path):
    assert made["partly"].warnings["stays-float"].endswith(": L2_NORMALIZATION at l2_normalization.")
    assert made["partly"].passes(tmp_path)


def test_a_wrong_lowering_is_refused_and_its_first_wrong_layer_is_named(tmp_path):
    run_in("litert", Path(__file__).with_name("models") / "tiny_tflite.py", tmp_path)
    (tmp_path / "wrong.py").write_text(ADDING.format((tmp_path / "tiny.tflite").read_bytes().hex()))
    run_in("litert", tmp_path / "wrong.py", tmp_path / "out")
    assert "The first layer that differs is SUB at net/sub" in (tmp_path / "out" / "refusal").read_text()


def test_shape_chooses_the_open_dimensions(made):
    assert made["shaped"].report["inputs"][0]["shape"] == [1, 16, 24, 3]


def test_a_float_model_is_quantised_on_samples(made):
    report = made["int8"].report
    assert (report["precision"], report["calibration_samples"]) == ("int8", 4)
    assert report["inputs"][0]["scale"] == pytest.approx(4 / 255, rel=0.05)
    assert report["against_float"][0]["cosine"] > 0.999


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("open", "as in --shape 1,64,64,3"),
        ("custom-op", "my_postprocess at y"),
        ("stateful", "keeps state between runs, in the variable cell"),
    ],
)
def test_what_cannot_be_exported_is_named(made, case, said):
    assert said in made[case].refusal
