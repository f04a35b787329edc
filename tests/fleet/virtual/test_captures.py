import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from nxlab.home import bundled
from support.virtual import PACKAGE, Script, virtual_pool
from support.workloads import DATA, prepared

pytestmark = pytest.mark.docker

SHARPEN = bundled("examples") / "sharpen"
VGFS = Path(__file__).parents[2] / "data/vgf"


def indexes(run):
    return sorted(
        json.loads(path.read_text())["executed_index"] for path in run.folder.rglob("dispatch.json")
    )


def test_mode_and_filter_are_honoured_and_counters_repeat(bench, mlia):
    bench.layer_on(mode=0, dispatches="1-7")
    first, second = bench.run(repeat=4), bench.run(repeat=4)
    assert indexes(first) == [1, 2, 3]
    blobs = [
        path.read_bytes() for run in (first, second) for path in run.folder.rglob("statistics_mode0.bin")
    ]
    assert len(blobs) == 6 and len(set(blobs)) == 1
    assert mlia.analyze(first.folder / "capture", 2, [], print).total_cycles > 0

    bench.layer_on(dispatches="9")
    assert bench.run().json("capture/capture.json")["pipelines"] == []


def test_the_layer_slows_a_launch_and_is_chosen_when_the_process_starts(bench):
    assert bench.run().times_ms == [20, 10, 10]
    bench.layer_on()
    assert not (bench.run(fresh=False).folder / "capture").exists()
    assert bench.run().times_ms == [30, 15, 15]
    assert [launch["layer"] for launch in bench.launches()[-3:]] == [False, False, True]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"folder": f"/data/data/{PACKAGE}/files/in"}, "Structured capture writer failed to start"),
        ({"mode": 2}, "configuration error"),
        ({"dispatches": "3-1"}, "configuration error"),
    ],
)
def test_bad_layer_settings_fail_the_run(bench, settings, complaint):
    bench.layer_on(**settings)
    log = bench.run().log
    assert complaint in log and "native exit code=-1" in log


def test_a_layer_that_is_named_but_not_installed_fails_the_run(bench):
    bench.layer_on()
    bench.as_app("rm libVkLayer*.so")
    log = bench.run().log
    assert "Failed to find layer" in log and "native exit code=-1" in log


def test_each_graph_segment_is_a_pipeline(bench, mlia, tmp_path):
    tensor = {"dims": [1, 8, 8, 4], "format": "VK_FORMAT_R8_SINT", "shader_access": "readwrite"}
    dispatch = {
        "graph_ref": "net",
        "bindings": [{"set": 0, "id": 0, "resource_ref": "in"}, {"set": 0, "id": 3, "resource_ref": "out"}],
        "shader_substitutions": [{"shader_ref": "copy", "target": "graph_partition_1"}],
    }
    resources = [
        {"graph": {"uid": "net", "src": "two-segments.vgf"}},
        {"shader": {"uid": "copy", "src": "copy.comp", "type": "GLSL"}},
        {"tensor": {"uid": "in", **tensor}},
        {"tensor": {"uid": "out", "dst": "out.npy", **tensor}},
    ]
    scenario = tmp_path / "scenario.json"
    scenario.write_text(json.dumps({"resources": resources, "commands": [{"dispatch_vgf": dispatch}]}))
    bench.stage({path.name: path for path in (scenario, VGFS / "two-segments.vgf", VGFS / "copy.comp")})
    bench.layer_on(dispatches="1-2")
    run = bench.run()
    assert indexes(run) == [1, 1, 2, 2] and len(run.times_ms) == 9, run.log
    with_vgf = mlia.analyze(run.folder / "capture", 1, [VGFS / "two-segments.vgf"], print)
    assert not with_vgf.notes
    assert with_vgf.total_cycles == mlia.analyze(run.folder / "capture", 1, [], print).total_cycles > 0


def test_more_work_takes_more_cycles_and_time_even_with_dynamic_shapes(bench, mlia, tmp_path):
    def cost(vgf, **options):
        bench.stage(prepared(vgf, tmp_path / vgf.stem, **options).files)
        run = bench.run()
        report = mlia.analyze(run.folder / "capture", 0, [vgf], print)
        [result] = report.document["results"]
        names = [entity["name"] for entity in result["entities"] if entity["kind"] == "source_operator"]
        assert not report.notes and any("denoise" in name for name in names), names
        return report.total_cycles, run.times_ms[1]

    bench.script(Script(launch_noise=0, iteration_noise=0))
    bench.layer_on(dispatches="0")
    costs = [
        cost(VGFS / "dynamic.vgf", shapes=["1,16,16,1"]),
        cost(SHARPEN / "sharpen.vgf"),
        cost(VGFS / "heavier.vgf"),
    ]
    for smaller, larger in itertools.pairwise(costs):
        assert smaller[0] < larger[0] and smaller[1] < larger[1]


@pytest.mark.long
def test_a_real_dynamic_graph_with_six_outputs(bench, mlia, data):
    bench.layer_on(dispatches="0")
    bench.stage(data / "nss")
    run = bench.run()
    for expected in (data / "nss/expected").iterdir():
        assert np.array_equal(np.load(run.folder / expected.name), np.load(expected))
    report = mlia.analyze(run.folder / "capture", 0, list((data / "nss").glob("*.vgf")), print)
    assert report.total_cycles == mlia.analyze(run.folder / "capture", 0, [], print).total_cycles > 0
    assert not report.notes


def test_a_seed_fixes_the_timings_and_the_model_picks_the_gpu(bench_of, mlia, tmp_path):
    def first_launches(home, model):
        with virtual_pool(tmp_path / home, 1, model, Script(seed=7, latency_ms=5, launch_noise=0.05)) as pool:
            bench = bench_of(pool, pool.list()[0])
            bench.stage(DATA / "tiny")
            times_ms = [bench.run(repeat=5).times_ms for _ in range(2)]
            bench.layer_on()
            capture = bench.run(repeat=1).folder / "capture"
        report = mlia.analyze(capture, 0, [DATA / "tiny/model.vgf"], print)
        return times_ms, report.total_cycles, json.loads((capture / "capture.json").read_text())["devices"][0]

    g1_ms, g1_cycles, g1 = first_launches("a", "Phone G1")
    g2_ms, g2_cycles, g2 = first_launches("b", None)
    assert g1_ms == g2_ms and g1_ms[0] != g1_ms[1]
    assert np.median(g1_ms) == pytest.approx(5, rel=0.2)
    assert (g1["name"], g2["name"]) == ("Mali-G1 (synthetic)", "Mali-G2 (synthetic)")
    assert g1_cycles == g2_cycles


def test_scripted_outputs_follow_the_input(bench, tmp_path):
    expected = np.load(DATA / "tiny/expected/output.npy")
    assert np.array_equal(np.load(bench.run().folder / "output.npy"), expected)
    np.save(tmp_path / "other.npy", ~np.load(DATA / "tiny/input.npy"))
    bench.as_app("rm -f files/in/input.npy; cat > files/in/input.npy", (tmp_path / "other.npy").read_bytes())
    assert not np.array_equal(np.load(bench.run().folder / "output.npy"), expected)
    bench.as_app("rm -f files/in/input.npy")
    log = bench.run().log
    assert "Could not open file" in log and "native exit code=-1" in log


def test_the_old_property_turns_the_layer_on_too(bench):
    bench.layer_on()
    bench.shell("settings put global enable_gpu_debug_layers 0")
    bench.shell("setprop debug.vulkan.layers VK_LAYER_LGL_neural_statistics")
    run = bench.run()
    bench.shell("setprop debug.vulkan.layers ''")
    assert run.json("capture/capture.json")["status"] == "complete"
