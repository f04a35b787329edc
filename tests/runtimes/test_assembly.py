"""Putting exports into a scenario. The exports are stand-ins round the tiny VGF, so no toolchain runs."""

import json
import shutil
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nxlab.errors import InputError
from nxlab.jobs.pipelines.floats import payload_of
from nxlab.runtimes.scenario import encodings, unrolling
from nxlab.runtimes.scenario.assembly import Assembly, Parts
from nxlab.runtimes.scenario.encodings import Encoding
from nxlab.runtimes.scenario.prepare import prepare
from nxlab.runtimes.scenario.reference import ReferenceLaunch, ReferenceRunner
from nxlab.runtimes.scenario.wiring import ModelExport
from nxlab.workloads.scenario import Scenario
from nxlab.workloads.scenario_models import identifier, include_of, split_src
from nxlab.workloads.sources import gather, is_model
from support.images import lab_images
from support.workloads import DATA, edit_scenario, resources_of, set_fields

SCALE, ZERO_POINT = 0.25, -3


@pytest.fixture
def pipeline(tmp_path):
    return shutil.copytree(DATA / "pipeline", tmp_path / "pipeline")


@pytest.fixture
def assembled(pipeline, tiny, tmp_path):
    def tensor(uid, channels):
        forms = {"shape": [1, 32, 32, channels], "layout": "NHWC", "scale": SCALE, "zero_point": ZERO_POINT}
        return {"position": 0, "name": uid, "uid": f"{uid}_0_ref", **forms}

    report = {
        "model": "model.py",
        "precision": "int8",
        "inputs": [tensor("input", 3)],
        "outputs": [tensor("output", 8)],
    }

    def assemble(**how):
        scenario = Scenario.load(pipeline / "scenario.json", "scenario.json", open_formats=True)
        parts = Parts(scenario, {path.name: path for path in pipeline.iterdir()}, {})
        made = Assembly(parts, {"net": ModelExport(tiny, report)}, tmp_path, **how).assemble()
        return made.workload, json.loads(made.workload.files["scenario.json"].read_text())

    return assemble


def bindings(document):
    return document["commands"][1]["dispatch_graph"]["bindings"]


def without_pre(document, resources):
    del document["commands"][0]
    resources["x"]["shader_access"] = "readonly"


def test_a_scenario_is_uploaded_with_what_its_model_imports(pipeline):
    (pipeline / "layers.py").write_text("pass")
    (pipeline / "unrelated.py").write_text("pass")
    (pipeline / "model.py").write_text("import layers")
    own = [key for key in gather(pipeline).files if key.startswith("nxlab-models/")]
    assert sorted(own) == ["nxlab-models/model.py/layers.py", "nxlab-models/model.py/model.py"]
    assert is_model(pipeline)


def test_tensors_take_the_models_format_and_shape_or_are_float_in_the_reference(assembled):
    (workload, exported), (_, in_float) = assembled(), assembled(as_float=True)
    x = resources_of(exported)["x"]
    assert (x["format"], x["dims"], len(exported["commands"])) == ("VK_FORMAT_R8_SINT", [1, 32, 32, 3], 3)
    assert "#define NET_INPUT_0_ZERO_POINT (-3)" in workload.files["pre.comp"].read_text()
    assert (resources_of(in_float)["x"]["format"], len(in_float["commands"])) == (encodings.FLOAT, 5)


def test_an_input_with_no_file_is_a_real_zero(assembled, pipeline):
    edit_scenario(pipeline, without_pre)
    workload, document = assembled()
    assert set(np.load(workload.files[resources_of(document)["x"]["src"]]).flat) == {ZERO_POINT}


def test_an_inputs_file_holds_real_values_in_the_models_layout(assembled, pipeline):
    edit_scenario(pipeline, without_pre)
    set_fields(pipeline, "x", src="x.npy")
    np.save(pipeline / "x.npy", np.ones((1, 3, 32, 32), "f4") * np.float32([1, 2, 3]).reshape(3, 1, 1))
    workload, document = assembled()
    assert np.load(workload.files[resources_of(document)["x"]["src"]])[0, 5, 7].tolist() == [1, 5, 9]
    np.save(pipeline / "x.npy", np.ones((1, 32, 32, 3), "i1"))
    with pytest.raises(InputError, match="Save real values"):
        assembled()


def test_state_that_is_read_before_it_is_written_starts_from_a_real_zero(assembled, pipeline):
    edit_scenario(pipeline, lambda document, _: document["commands"].reverse())
    formats = {uid: one.get("format") for uid, one in resources_of(assembled()[1]).items()}
    assert formats["x"] == formats["y"] == encodings.FLOAT


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda document, _: bindings(document).pop(), "binds nothing to output 0 of 'net'"),
        (lambda document, _: bindings(document)[1].update(id=2), "0 for input 0, 1 for output 0"),
        (lambda document, _: bindings(document)[0].update(resource_ref="frame"), "needs a tensor"),
        (lambda document, _: bindings(document)[1].update(resource_ref="x"), "cannot be both"),
        (lambda document, _: document["commands"].pop(), "nothing reads or saves an output of 'net'"),
        (lambda _, own: own["x"].update(dims=[1, 3, 32, 32]), r"is \[1, 32, 32, 3\] \(NHWC\)"),
        (lambda _, own: own["x"].update(format="VK_FORMAT_R16_SINT"), "Leave out 'format'"),
        (lambda _, own: own["x"].update(memory_group={"id": "a"}), "shares its memory"),
    ],
)
def test_wiring_that_would_give_wrong_numbers_is_refused(assembled, pipeline, change, said):
    edit_scenario(pipeline, change)
    with pytest.raises(InputError, match=said):
        assembled()


def test_a_shader_with_a_scale_of_its_own_is_refused_unless_its_tensor_is_float(assembled, pipeline):
    text = (pipeline / "pre.comp").read_text()
    (pipeline / "pre.comp").write_text(
        text.replace("NET_INPUT_0_FROM_REAL(c[k])", "int8_t(c[k] / 0.004) /* NET_INPUT_0_SCALE */")
    )
    with pytest.raises(InputError, match="use NET_INPUT_0_TYPE and NET_INPUT_0_FROM_REAL"):
        assembled()
    set_fields(pipeline, "x", format=encodings.FLOAT)
    assert len(assembled()[1]["commands"]) == 4


@given(st.text(min_size=1, max_size=200))
def test_any_uid_gives_a_name_that_glsl_c_and_a_file_system_take(uid):
    assert identifier(uid).isidentifier() and identifier(uid).isascii() and "__" not in identifier(uid)
    assert "/" not in include_of(uid) and not include_of(uid).startswith(".")
    assert ":".join(filter(None, split_src(uid))) == uid


@pytest.mark.docker
def test_a_conversion_rounds_clips_and_transposes_as_numpy_does(tmp_path):
    source = Encoding("VK_FORMAT_R16_SINT", (1, 3, 5, 7), "NCHW", 2**-9, 11)
    sink = Encoding("VK_FORMAT_R8_SINT", (1, 5, 7, 3), "NHWC", 2**-7, -20)
    values = np.random.default_rng(0).integers(-900, 900, source.shape).astype("i2")
    np.save(tmp_path / "a.npy", values)
    (tmp_path / "convert.comp").write_text(encodings.converter(source, sink))
    resources = [{"shader": {"uid": "convert", "src": "convert.comp", "type": "GLSL", "entry": "main"}}] + [
        {
            "tensor": {
                "uid": uid,
                key: f"{uid}.npy",
                "format": one.format,
                "dims": one.shape,
                "shader_access": "readwrite",
            }
        }
        for uid, key, one in (("a", "src", source), ("b", "dst", sink))
    ]
    commands = [unrolling.dispatch("convert", values.size, ("a", "b"))]
    (tmp_path / "scenario.json").write_text(json.dumps({"resources": resources, "commands": commands}))
    workload = prepare(gather(tmp_path).files, "scenario.json", tmp_path / "scratch")
    launch, runner = ReferenceLaunch("", payload_of(workload)), ReferenceRunner(lab_images(), 1024, 600)
    (saved,) = runner.run([launch], tmp_path / "out", print, threading.Event())
    right = np.clip(np.rint((values - 11) / 4) - 20, -128, 127).transpose(0, 2, 3, 1)
    assert np.array_equal(np.load(saved / "b.npy"), right)
