"""What the real runner runs, nxlab runs with the same outputs. The device here has no scripted timings."""

import json
import shutil

import numpy as np
import pytest

from support.workloads import DATA, VGFS, edit_scenario, hashes, resources_of, set_fields

ONCE = {"launches": 1, "repeat": 2, "warmup": 1, "virtual": 1}
A = np.load(DATA / "scenarios/src-and-dst/a.npy")
_START = "#version 450\n#extension GL_GOOGLE_include_directive : require\n"
_END = (
    "\nlayout(set = 0, binding = 0) readonly buffer A { float a[]; };\n"
    "layout(set = 0, binding = 1) writeonly buffer B { float b[]; };\n"
    "void main() { uint i = gl_GlobalInvocationID.x; b[i] = a[i] * GAIN; }\n"
)
_HEADERS = {
    "two.h": "#define TWO 2.0 // no line end \\",
    "partly.h": "#ifndef N\n#define N 3.0\n#endif\n+ N",
    "guarded.h": "#ifndef G\n#define G\n+ 5.0\n#endif\n",
    "self.h": '#ifndef AGAIN\n#define AGAIN\n#include "self.h"\n#else\n#define GAIN 7.0\n#endif\n',
    "latin.h": "/* Jos\xe9 */\n#define GAIN 8.0\n",
}
# Each shader's middle, and the gain that Scenario Runner 0.11.0 gives it when run in its folder.
INCLUDES = [
    ('#include "two.h" /* a comment\n of two lines */\n#define GAIN TWO', 2),
    ('/* first */ # inclu\\\nde \\\n "two.h"\n#define GAIN (TWO + __LINE__)', 11),
    ('const float GAIN = 0.0\n#include "partly.h"\n#include "partly.h"\n;', 6),
    (
        'const float GAIN = 0.0\n#include "guarded.h"\n#undef G\n#include "guarded.h"\n#include "guarded.h"\n;',
        10,
    ),
    ('#include "self.h"', 7),
    ('#include "latin.h"', 8),
    ('#if 0\n#include "guarded.h"\n#endif\nconst float GAIN = __LINE__;', 6),
    ('// gone \\\n#include "nowhere.h"\n#define GAIN /* "a */ 4.0', 4),
]


@pytest.fixture
def case(tmp_path):
    return lambda name: shutil.copytree(DATA / "scenarios" / name, tmp_path / name)


def expect(folder, values, name="b.npy"):
    (folder / "expected").mkdir(exist_ok=True)
    np.save(folder / "expected" / name, np.float32(values))
    return folder


def write_includes(folder):
    """One dispatch for each of INCLUDES."""

    def change(document, resources):
        document["resources"], (command,) = [{"buffer": resources["a"]}], document["commands"]
        document["commands"] = []
        for n, (middle, gain) in enumerate(INCLUDES):
            (folder / f"{n}.comp").write_text(_START + middle + _END)
            expect(folder, A * gain, f"b{n}.npy")
            document["resources"] += [
                {"shader": {"uid": f"s{n}", "src": f"{n}.comp", "type": "GLSL"}},
                {"buffer": resources["b"] | {"uid": f"b{n}", "dst": f"b{n}.npy"}},
            ]
            bindings = [{"set": 0, "id": at, "resource_ref": uid} for at, uid in enumerate(["a", f"b{n}"])]
            fields = command["dispatch_compute"] | {"shader_ref": f"s{n}", "bindings": bindings}
            document["commands"].append({"dispatch_compute": fields})

    for name, text in _HEADERS.items():
        (folder / name).write_bytes(text.encode("latin-1"))
    edit_scenario(folder, change)
    return folder


def passed(lab, folder, **options):
    job = lab.finish(folder, **ONCE | options)
    assert job["state"] == "passed", job["error"]
    assert job["runs"][0]["outputs"]["passed"] is True
    return job


@pytest.mark.docker
@pytest.mark.parametrize(
    ("name", "gain", "said"),
    [
        ("include-continued-comment", 3, "identical"),
        ("nan-identical", None, "NaN, as expected"),
        ("src-and-dst", 2, "identical"),
        (
            "unused-missing-shader",
            2,
            "Left out, as no command uses them and their files cannot be read: spare.",
        ),
        ("latin1-shader-comment", 2, "identical"),
        ("harmless-extra-key", 2, "the runner may ignore: target, source."),
    ],
)
def test_it_runs_with_the_runners_outputs(lab, case, name, gain, said):
    folder = expect(case(name), A * gain) if gain else case(name)
    assert said in json.dumps(passed(lab, folder))


@pytest.mark.docker
def test_includes_mean_what_they_mean_to_the_compiler(lab, case):
    job = passed(lab, write_includes(case("harmless-extra-key")))
    assert len(job["runs"][0]["outputs"]["checks"]) == len(INCLUDES)


@pytest.mark.docker
@pytest.mark.parametrize("access", ["readwrite", "writeonly"])  # nothing holds a shader to a buffer's access
def test_a_scenario_that_reads_what_it_writes_is_checked_after_one_iteration(lab, case, tmp_path, access):
    folder = case("stateful-output")
    set_fields(folder, "b", shader_access=access)
    job = passed(lab, folder)
    (run,) = job["runs"]
    assert len(run["latency_ms"]["samples"]) == 1
    assert "an untimed launch of one iteration" in run["notes"][-1]
    lab.run("fetch", job["id"], "--out", tmp_path / "out")
    (saved,) = (tmp_path / "out").glob("*/outputs/b.npy")
    assert np.load(saved).view(np.float32).tolist() == A.tolist()
    assert lab.finish(expect(folder, A * 2), **ONCE)["error"]["code"] == "wrong-output"


@pytest.mark.docker
def test_both_sides_of_a_comparison_are_checked_after_one_iteration(lab, case):
    folder = case("stateful-output")
    flags = ["--virtual", 1, "--max-launches", 2, "--repeat", 2, "--warmup", 1]
    (run,) = lab.json("compare", folder, folder, *flags, code=None)["runs"]
    assert run["outputs"]["passed"] is True


@pytest.mark.docker
def test_with_no_dst_the_advice_is_to_give_one(lab, case):
    shown = lab.run("submit", case("no-dst-advice"), "--virtual", 1, "--launches", 1, "--repeat", 1).stdout
    assert "give it a `dst`" in " ".join(shown.split())
    assert "put the right values" not in shown


def test_a_scenario_that_dispatches_nothing_is_refused(case, refusal):
    assert "nothing to measure" in refusal(case("boundary-only"))


def test_the_authors_bytes_are_shipped(case, ready):
    folder = case("latin1-shader-comment")
    assert ready(folder).files["scale.comp"].read_bytes() == (folder / "scale.comp").read_bytes()
    folder = case("include-continued-comment")
    before, after = (folder / "scale.comp").read_bytes().split(b'#include "g.h"')
    shipped = ready(folder).files["scale.comp"].read_bytes()
    assert shipped.startswith(before) and shipped.endswith(after)


def test_paths_that_end_inside_the_folder_are_relative_ones(case, ready, refusal, tmp_path):
    folder = case("include-continued-comment")
    clean = hashes(ready(folder))
    (tmp_path / "link").symlink_to(folder)
    set_fields(folder, "a", src=str(folder / "a.npy"))
    set_fields(folder, "b", dst=str(tmp_path / "link/b.npy"))
    set_fields(folder, "scale", src=f"../{folder.name}/scale.comp", include_dirs=[f"{folder}/inc/"])
    assert hashes(ready(folder)) == clean
    shutil.copy(folder / "a.npy", tmp_path)
    set_fields(folder, "a", src=f"{folder}/../a.npy")
    assert "leaves the workload's folder" in refusal(folder)
    (folder / "out.npy").symlink_to(tmp_path / "a.npy")
    set_fields(folder, "a", src=str(folder / "out.npy"))
    assert "a link that leaves" in refusal(folder)


@pytest.mark.parametrize("src", ["spare.spv", "/elsewhere/spare.spv", "a.npy", ".hidden.spv"])
def test_a_shaders_file_matters_only_if_it_is_used(case, ready, refusal, src):
    folder = case("unused-missing-shader")
    (folder / ".hidden.spv").write_bytes(b"\3\2\x23\7")
    set_fields(folder, "spare", src=src)
    assert "spare" not in resources_of(json.loads(ready(folder).files["scenario.json"].read_text()))
    edit_scenario(folder, lambda top, _: top["commands"][0]["dispatch_compute"].update(shader_ref="spare"))
    assert src in refusal(folder)


def test_a_key_of_another_kind_means_nothing(case, ready):
    folder = case("src-and-dst")
    clean = ready(folder)
    set_fields(folder, "b", format="VK_FORMAT_R32_SFLOAT", dims="2x2")
    set_fields(folder, "scale", dst="scale.spv")
    workload = ready(folder)
    assert (hashes(workload), workload.info.output_formats) == (hashes(clean), {"b.npy": "buffer"})
    assert workload.info.notes[-1].endswith("may ignore: dst, format, dims.")
    edit_scenario(folder, lambda top, _: top["commands"][0]["dispatch_compute"].update(ticket_ref="NX-12"))
    assert "ticket_ref" in ready(folder).info.notes[-1]


def test_a_remark_beside_a_kind_is_dropped_and_a_misplaced_key_refused(case, ready, refusal):
    folder = case("src-and-dst")
    clean = hashes(ready(folder))
    text = (folder / "scenario.json").read_text()
    edit_scenario(folder, lambda top, _: top["resources"][1].update(about="the input"))
    assert hashes(ready(folder)) == clean
    (folder / "scenario.json").write_text(text)
    edit_scenario(folder, lambda top, _: top["resources"][1].update(dst="copy.npy"))
    assert "'dst' stands beside 'buffer'" in refusal(folder)


def test_state_is_told_from_what_is_read_and_written(case, graph, sharpen, ready):
    def state(path):
        return ready(path).info.carried_state

    assert [state(graph), state(VGFS / "heavier.vgf"), state(sharpen)] == ["none", "none", "possible"]
    assert state(case("stateful-output")) == "declared"

    def feed_back(document, _):
        back = json.loads(json.dumps(document["commands"][0]))
        for binding in back["dispatch_graph"]["bindings"]:
            binding["id"] = 1 - binding["id"]
        document["commands"].append(back)

    original = (graph / "scenario.json").read_text()
    edit_scenario(graph, feed_back)
    assert state(graph) == "declared"
    (graph / "scenario.json").write_text(original)
    for uid in ("in", "out"):
        set_fields(graph, uid, memory_group={"id": "shared"})
    assert state(graph) == "declared"
