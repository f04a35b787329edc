"""Float .tflite files. They need the litert image, which CI does not build."""

from pathlib import Path

import numpy as np
import pytest

from support.export_batch import CASES, export_all, request_for, samples_of
from support.exports import run_in

pytestmark = [pytest.mark.docker, pytest.mark.long]

STATEFUL = """
import sys
from pathlib import Path
from ai_edge_litert import schema_py_generated as schema
from nxlab_export import litert_model

model = schema.ModelT.InitFromPackedBuf(bytes.fromhex("{}"))
state = schema.TensorT()
state.name, state.shape, state.isVariable = "cell", [1], True
model.subgraphs[0].tensors.append(state)
litert_model.write(model, Path(sys.argv[1], "stateful.tflite"))
"""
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

    (top / "stateful.py").write_text(STATEFUL.format(case("argmax-int64").read_bytes().hex()))
    run_in("litert", top / "stateful.py", top)
    np.savez(top / "frames.npz", input_0=np.random.default_rng(0).uniform(-2, 2, (6, 16, 24, 3)))
    shaped = {"path": case("open-height-width"), "shapes": ["1,16,24,3"]}
    return {
        **{name: request_for(case(name)) for name in ("argmax-int64", "custom-op", "dynamic-range", "fp16")},
        "open": request_for(case("open-height-width")),
        "shaped": request_for(**shaped, precision="fp32"),
        "int8": request_for(**shaped, calibration=samples_of(top / "frames.npz")),
        "stateful": request_for(top / "stateful.tflite"),
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "litert", "litert", requests)


@pytest.mark.parametrize("case", ["argmax-int64", "dynamic-range", "fp16", "shaped", "int8"])
def test_it_passes(made, case, tmp_path):
    assert made[case].passes(tmp_path)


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
