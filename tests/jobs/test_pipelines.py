"""Scenarios whose graphs are models, from their files to their bundles, on the real toolchain and runner."""

import json
import re
import runpy
import shutil

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from nxlab.home import bundled
from support.bundles import printed_by, reproduces_golden
from support.quality import BRIEF_FLAGS
from support.workloads import DATA, edit_scenario, set_fields, sha256

pytestmark = pytest.mark.docker
QUICK = ["--virtual", 1, *BRIEF_FLAGS]
FLOAT_MODEL = """
import torch
def build(gain=1.0):
    net = torch.nn.Conv2d(3, 3, 1, bias=False)
    net.weight.data = gain * torch.eye(3).flip(0).reshape(3, 3, 1, 1)
    return net, (torch.rand(1, 3, 16, 16){layout},)
"""
RECURRENT_MODEL = """
import torch
class Net(torch.nn.Module):
    def forward(self, x, state):
        return x + state, x - state
def build():
    return Net(), (torch.rand(1, 3, 16, 16), torch.rand(1, 3, 16, 16))
"""


@pytest.fixture
def pipeline(tmp_path):
    return shutil.copytree(DATA / "pipeline", tmp_path / "pipeline")


@pytest.fixture(scope="module")
def passed(lab):
    return lab.json("submit", DATA / "pipeline", *QUICK, "--label", "commit=1a2b")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def shown(lab, job):
    return lab.client.outputs(job["id"])["shown.png"][..., :3] / 255


def frame():
    return np.asarray(Image.open(DATA / "pipeline" / "frame.png").convert("RGB")) / 255


def test_a_quantised_model_runs_between_shaders_that_hold_no_number(lab, passed):
    (run,), (graph,) = passed["runs"], passed["subjects"][0]["export"]["graphs"]
    assert [one["name"] for one in run["dispatches"]] == ["pre", "net/graph_segment_0", "post"]
    assert run["outputs"]["passed"] is True
    assert (graph["report"]["precision"], graph["slots"]) == ("int8", {"INPUT_0": "x", "OUTPUT_0": "y"})
    # The model was briefly trained to give its input back.
    assert np.corrcoef(shown(lab, passed).ravel(), frame().ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    ("shader", "old", "new", "code"),
    [
        ("post.comp", "NET_OUTPUT_0_TO_REAL(v)", "float(v) * NET_OUTPUT_0_SCALE", "wrong-scales"),
        ("pre.comp", "k<3", "k<2", "not-finite"),
    ],
    ids=["no zero point", "a channel not written"],
)
def test_a_broken_shader_fails_and_is_not_bundled(lab, passed, pipeline, tmp_path, shader, old, new, code):
    edit(pipeline / shader, old, new)
    job = lab.json("submit", pipeline, *QUICK, code=1)
    assert job["error"]["code"] == code
    assert "did not pass" in lab.run("bundle", job["id"], "--out", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_shader_that_gives_the_model_one_value_is_refused_beside_a_constant_input(lab, pipeline):
    (pipeline / "model.py").write_text(FLOAT_MODEL.format(layout=""))
    edit(pipeline / "pre.comp", "FROM_REAL(c[k])", "FROM_REAL(0.5)")
    np.save(pipeline / "jitter.npy", np.ones(8, "u1"))

    def add_jitter(document, _):
        document["resources"].append(
            {"buffer": {"uid": "jitter", "size": 8, "src": "jitter.npy", "shader_access": "readonly"}}
        )

    edit_scenario(pipeline, add_jitter)
    job = lab.json("submit", pipeline, "--precision", "fp32", *QUICK, code=2)
    assert job["error"]["code"] == "dataset-misfit"


@pytest.mark.long
def test_a_state_that_every_sample_starts_from_zero_calibrates_nothing(lab, pipeline):
    (pipeline / "model.py").write_text(RECURRENT_MODEL)

    def add_state(document, _):
        document["resources"].append({"tensor": {"uid": "state", "shader_access": "readwrite"}})
        uids = enumerate(["x", "state", "y", "state"])
        document["commands"][1]["dispatch_graph"]["bindings"] = [
            {"set": 0, "id": at, "resource_ref": uid} for at, uid in uids
        ]

    edit_scenario(pipeline, add_state)
    assert "join them with --feed" in lab.json("submit", pipeline, *QUICK, code=2)["error"]["message"]


@pytest.mark.long
def test_nor_does_a_state_that_only_shaders_touch(lab, pipeline):
    (pipeline / "model.py").write_text(
        "import torch\ndef build():\n    return torch.nn.Conv2d(3, 3, 1), (torch.rand(1, 3, 16, 16),)\n"
    )
    declared = "layout(set=0, binding=2) {} uniform tensorARM<float,4> state;\nvoid main()"
    for name, access in (("pre.comp", "readonly"), ("post.comp", "writeonly")):
        (pipeline / name).write_text(
            (pipeline / name).read_text().replace("void main()", declared.format(access))
        )

    def add_state(document, _):
        state = {"uid": "state", "dims": [1, 3, 16, 16], "format": "VK_FORMAT_R32_SFLOAT"}
        document["resources"].append({"tensor": state | {"shader_access": "readwrite"}})
        for command in document["commands"][::2]:
            command["dispatch_compute"]["bindings"].append({"set": 0, "id": 2, "resource_ref": "state"})

    edit_scenario(pipeline, add_state)
    assert "'state' is read before" in lab.json("submit", pipeline, *QUICK, code=2)["error"]["message"]


def test_a_bundle_compiles_and_the_stock_runner_gives_its_golden_outputs(lab, passed, tmp_path):
    manifest = lab.json("bundle", passed["id"], "--out", (out := tmp_path / "bundle"))
    assert manifest == json.loads((out / "manifest.json").read_text())
    assert {name: sha256(out / name) for name in manifest["files"]} == manifest["files"]
    assert (manifest["commit"], manifest["toolchain"]["name"]) == ("1a2b", "executorch-1.5.1")
    assert manifest["results"][0]["latency_ms"] == passed["runs"][0]["latency_ms"]
    assert [said[:18] for said in manifest["cautions"]] == ["Quality not judged", "It has not run on "]
    assert (out / "shaders" / "pre.comp").read_text() == (DATA / "pipeline" / "pre.comp").read_text()
    assert reproduces_golden(out, tmp_path / "again")

    lines = printed_by(
        r"""
        const nxlab_dispatch *graph = &pipeline_dispatches[1];
        const nxlab_resource *y = &pipeline_resources[graph->bindings[1].resource];
        int shape[] = NET_INPUT_0_SHAPE;
        printf("%.9g %d %.9g %d\n", NET_INPUT_0_SCALE, NET_INPUT_0_ZERO_POINT, y->scale, y->zero_point);
        printf("%d %s %d %d\n", PIPELINE_DISPATCH_COUNT, NET_INPUT_0_LAYOUT, shape[1], NET_OUTPUT_0_BINDING);
        printf("%s %s %s\n", y->uid, y->format, pipeline_resources[graph->program].file);
        printf("%d %d\n", NET_INPUT_0_FROM_REAL(0.5f), NET_INPUT_0_FROM_REAL(9.f));
        """,
        out,
        tmp_path,
    )
    report = passed["subjects"][0]["export"]["graphs"][0]["report"]
    (x,), (y,) = report["inputs"], report["outputs"]
    numbers = [x["scale"], x["zero_point"], y["scale"], y["zero_point"]]
    assert list(map(np.float32, lines[0].split())) == numbers
    assert lines[1:] == [
        "3 NCHW 3 1",
        "y VK_FORMAT_R8_SINT net.vgf",
        f"{round(0.5 / x['scale']) + x['zero_point']} 127",
    ]
    assert sha256(out / "net.vgf") == report["vgf_sha256"]
    in_glsl = re.search(r"NET_OUTPUT_0_SCALE (\S+)", (out / "shaders" / "net.glsl").read_text())[1]
    assert np.float32(in_glsl) == y["scale"]


@pytest.mark.long
def test_the_example_is_scored_against_its_float_form_on_frames_that_did_not_calibrate(lab, tmp_path):
    example = bundled("examples") / "upscaler"
    rows = list(runpy.run_path(str(example / "scene.py"))["dataset"](clips=2, frames=4))
    np.savez(
        clips := tmp_path / "clips.npz", **{key: np.array([row[key] for row in rows]) for key in rows[0]}
    )
    data = ["--dataset", clips, "--feed", "upscaled=history"]
    job = lab.json("submit", example, *data, *QUICK, "--out", tmp_path / "out")
    (run,), export = job["runs"], job["subjects"][0]["export"]
    scores = {one["against"]: one for one in run["quality"]["scores"] if one["name"] == "psnr"}
    assert (export["calibrated_by"], run["quality"]["samples"]) == ("dataset", 4)
    assert 40 < scores["float"]["value"] < 100
    assert abs(scores["target"]["value"] - scores["target"]["float"]) < 0.5
    given = np.load(tmp_path / "out" / run["device"]["id"] / "quality" / "output_0.npy")
    each = [
        peak_signal_noise_ratio(row["target_0"], one.reshape(*one.shape[-3:])[..., :3], data_range=1)
        for row, one in zip(rows, given, strict=False)
    ]
    assert scores["target"]["value"] == pytest.approx(np.mean(each), abs=0.01)
    assert each[-1] > each[0]  # the history helps


@pytest.mark.long
def test_an_earlier_job_runs_its_float_form_on_other_samples(lab, pipeline, tmp_path):
    (pipeline / "model.py").write_text(FLOAT_MODEL.format(layout=""))
    first = lab.json("submit", pipeline, *QUICK)
    assert first["runs"][0]["quality"] is None  # its only frame calibrated it
    frames = np.random.default_rng(1).uniform(0.2, 0.8, (3, 16, 16, 4)).astype("f4")
    np.savez(data := tmp_path / "frames.npz", input_0=frames, target_0=frames[..., 2::-1])
    quality = lab.json("submit", first["id"], "--dataset", data, *QUICK)["runs"][0]["quality"]
    (score,) = (one for one in quality["scores"] if (one["name"], one["against"]) == ("psnr", "target"))
    assert quality["samples"] == 3 and score["float"] > score["value"] > 40


@pytest.mark.long
def test_an_edit_of_the_model_needs_no_other(lab, passed, pipeline):
    edit(pipeline / "model.py", "(net(x) - x)", "(net(x) - 0.5 * x)")
    job = lab.json("submit", pipeline, *QUICK)
    before, after = (one["subjects"][0]["export"]["tensors"]["y"]["scale"] for one in (passed, job))
    assert after != before
    assert shown(lab, job).mean() < 0.7 * shown(lab, passed).mean()


@pytest.mark.long
def test_two_models_are_joined_across_scales_and_layouts_and_compared_by_precision(lab, pipeline, tmp_path):
    (pipeline / "model.py").write_text(
        FLOAT_MODEL.format(layout=".contiguous(memory_format=torch.channels_last)")
    )
    (tmp_path / "second.py").write_text(FLOAT_MODEL.format(layout=""))
    edit(pipeline / "pre.comp", "uint[](0,k,p.y,p.x)", "NET_INPUT_0_AT(p.x,p.y,k)")
    (pipeline / "post.comp").write_text(
        (pipeline / "post.comp").read_text().replace("NET", "BACK").replace("net.", "back.")
    )

    def add_second(document, _):
        document["resources"] += [
            {"tensor": {"uid": "between", "shader_access": "readwrite"}},
            {"graph": {"uid": "back", "src": "absent.vgf"}},
        ]
        document["commands"][1]["dispatch_graph"]["bindings"][1]["resource_ref"] = "between"
        bindings = [{"set": 0, "id": at, "resource_ref": uid} for at, uid in enumerate(["between", "y"])]
        document["commands"].insert(2, {"dispatch_graph": {"graph_ref": "back", "bindings": bindings}})

    edit_scenario(pipeline, add_second)
    frames = np.random.default_rng(0).random((6, 16, 16, 4), "f4")
    np.savez(data := tmp_path / "frames.npz", input_0=frames, target_0=frames[..., :3] / 2)
    given = [
        "--replace",
        f"back={tmp_path / 'second.py'}",
        "--param",
        "net.gain=0.5",
        "--dataset",
        data,
        *QUICK,
    ]
    job = lab.json("submit", pipeline, *given)
    assert np.abs(shown(lab, job) - frame() / 2).max() <= 3 / 255
    assert "convert back input_0 (3)" in [one["name"] for one in job["runs"][0]["dispatches"]]

    both = lab.json(
        "compare",
        pipeline,
        "--precision",
        "fp32",
        "--precision",
        "int8",
        *given,
        "--max-launches",
        1,
        code=None,
    )
    assert [one["export"]["precision"] for one in both["subjects"]] == ["fp32", "int8"]
    assert next(one for one in both["results"] if one["metric"] == "outputs")["changed"] is False

    edit(pipeline / "post.comp", "vec4(c,1)", "vec4(c.bgr,1)")
    again = lab.json(
        "submit", job["id"], "--replace", f"post={pipeline / 'post.comp'}", "--dataset", data, *QUICK, code=1
    )
    assert again["error"]["code"] == "low-score"


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda folder: set_fields(folder, "net", src="modle.py"), "the file modle.py is missing"),
        (lambda folder: edit(folder / "pre.comp", "net.glsl", "nett.glsl"), "'nett.glsl' was not found"),
        (
            lambda folder: edit_scenario(folder, lambda document, _: document["commands"].pop(1)),
            "no 'dispatch_graph'",
        ),
    ],
)
def test_a_slip_is_refused_before_any_export(lab, pipeline, change, said):
    change(pipeline)
    assert said in lab.run("submit", pipeline, *QUICK, code=2).stderr
