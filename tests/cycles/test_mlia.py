"""nxlab's decoder against real MLIA, on synthetic captures."""

import json
import random
import shutil
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import vgfpy

from nxlab.containers.build_settings import BuildSettings
from nxlab.containers.images import Images
from nxlab.cycles.capture import decode, with_mlia
from nxlab.cycles.mlia import Mlia
from nxlab.errors import LabError
from nxlab.workloads import vgf
from support import captures
from support.images import lab_images
from support.workloads import DATA

docker = pytest.mark.docker


@pytest.fixture(scope="module")
def mlia():
    shared = Mlia(lab_images())
    yield shared
    shared.close()


@pytest.fixture(scope="module")
def vgfs():
    """From converter 0.10 and from 0.11."""
    return DATA / "tiny/model.vgf", DATA / "tiny-outputs/model-converter-0.11.vgf"


@pytest.fixture(scope="module")
def graphs(vgfs):
    return [vgf.spirv(path, path.name, 0) for path in vgfs]


@pytest.fixture
def plain(tmp_path):
    return captures.write(tmp_path / "plain", [captures.segment_of(None, random.Random(0))])


def write_vgf(path, modules):
    """A segment for each SPIR-V graph, and a shader segment for each None."""
    encoder = vgfpy.CreateEncoder(328)
    for number, code in enumerate(modules):
        if code is None:
            module = encoder.AddModule(vgfpy.ModuleType.Compute, f"shader{number}", "main", [])
        else:
            words = list(struct.unpack(f"<{len(code) // 4}I", code))
            module = encoder.AddModule(vgfpy.ModuleType.Graph, f"graph{number}", "graph_partition_0", words)
        encoder.AddSegmentInfo(module, f"segment{number}", [], [], [], [], [1, 1, 1], [])
    encoder.AddModelSequenceInputsOutputs([], [], [], [])
    encoder.Finish()
    with path.open("wb") as file:
        encoder.WriteTo(file)
    return path


def chains_of(report):
    """Each chain's id and metrics, in all of the report's results."""
    return [
        (breakdown["entity_id"], {metric["name"]: metric["value"] for metric in breakdown["metrics"]})
        for result in report.document["results"]
        for breakdown in result["breakdowns"]
        if breakdown["entity_id"].startswith("chain/")
    ]


def ends(container):
    api, deadline = lab_images().client.api, time.monotonic() + 120
    while api.containers(all=True, filters={"id": container}) and time.monotonic() < deadline:
        time.sleep(0.1)
    return not api.containers(all=True, filters={"id": container})


@docker
@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("gpu", ["Mali-G1-Ultra", "Mali-G2"])
def test_every_dispatch_chain_and_counter_equals_mlias(mlia, graphs, tmp_path, gpu, mode):
    model = write_vgf(tmp_path / "model.vgf", [graphs[0], None, graphs[1], graphs[0]])
    rng = random.Random(f"{gpu}{mode}")
    segments = [
        captures.segment_of(code, rng, gpu=gpu, mode=mode, dispatches=range(5, 8), number=number)
        for number, code in [(0, graphs[0]), (2, graphs[1]), (3, graphs[0])]
    ]
    written = captures.write(tmp_path / "capture", segments, gpu=gpu, mode=mode)
    cycles = decode(written.root, vgfs=[model])
    reports = {index: mlia.analyze(written.root, index, [model], print) for index in range(5, 8)}

    totals = {dispatch["index"]: dispatch["total_cycles"] for dispatch in cycles["dispatches"]}
    assert {index: report.total_cycles for index, report in reports.items()} == totals == written.totals
    median = reports[cycles["index"]]
    assert median.notes == []
    theirs = dict(chains_of(median))
    assert len(theirs) == 6
    assert {chain: theirs[chain]["total_cycles"] for chain in theirs} == {
        layer["id"]: layer["cycles"] for layer in cycles["layers"]
    }
    for layer in cycles["layers"]:
        assert {name: theirs[layer["id"]][f"{name}_cycles"] for name in layer["counters"]} == layer[
            "counters"
        ]
    assert with_mlia(cycles, median.document)["confirmation"] == "confirmed"


@docker
@pytest.mark.parametrize(
    ("given", "formats", "note"),
    [
        ([0, 1], "vgf", None),
        ([1, 0], "vgf", None),
        ([], "spv", None),
        ([0], "spv", "the capture holds more graphs than it does"),
        ([1, 1], "spv", "model-converter-0.11.vgf: its SPIR-V is not the captured SPIR-V"),
    ],
)
def test_two_pipelines_are_summed_whichever_vgfs_are_given(
    mlia, vgfs, graphs, tmp_path, given, formats, note
):
    written = captures.write(tmp_path, [captures.segment_of(code, random.Random(code)) for code in graphs])
    files = [vgfs[n] for n in given]
    report = mlia.analyze(tmp_path, 0, files, print)
    assert report.total_cycles == written.totals[0]
    assert report.document["model"]["format"] == formats
    assert [text for text in report.notes if "without" in text] == (
        [f"MLIA ran without the VGF: {note}."] if note else []
    )
    assert with_mlia(decode(tmp_path, vgfs=files), report.document)["confirmation"] == "confirmed"


@docker
def test_two_sessions_of_one_pipeline_both_count(mlia, vgfs, graphs, tmp_path):
    first = captures.segment_of(graphs[0], random.Random(1))
    second = captures.Segment(first.spirv, first.chains, first.stripes, first.tasks, shares_pipeline=True)
    written = captures.write(tmp_path, [first, second])
    assert (
        mlia.analyze(tmp_path, 0, vgfs[:1], print).total_cycles
        == written.totals[0]
        == decode(tmp_path)["total"]
    )


@docker
def test_the_report_is_the_one_that_mlias_command_writes(mlia, tmp_path):
    stored = shutil.copy(DATA / "tiny/model.vgf", tmp_path / "26dc2bef")  # as in a content-addressed store
    report = mlia.analyze(DATA / "tiny-outputs/capture-synthetic", 0, [stored], print)
    by_hand = json.loads((DATA / "tiny-outputs/mlia-output.json").read_text())
    for key in ("metrics", "breakdowns", "mode"):
        assert report.document["results"][0][key] == by_hand["results"][0][key]
    assert report.document["model"]["hash"] == by_hand["model"]["hash"]


@docker
def test_bad_captures_are_refused_with_the_reason_and_the_worker_carries_on(mlia, plain, tmp_path):
    def refusal(capture, index=0):
        with pytest.raises(LabError) as error:
            mlia.analyze(capture, index, [], print)
        assert error.value.code == "mlia-refused"
        return error.value.message

    assert "no dispatch with executed index 9; it has [0]" in refusal(plain.root, 9)
    container = mlia.container
    assert "not a folder" in refusal(tmp_path / "absent")
    segment = captures.segment_of(None, random.Random(0))
    assert "Mali-G3" in refusal(captures.write(tmp_path / "g3", [segment], gpu="Mali-G3").root)
    zero = captures.write(tmp_path / "zero", [captures.segment_of(None, random.Random(0), tasks=0)])
    assert "zero" in refusal(zero.root)
    (tmp_path / "junk.vgf").write_bytes(b"junk" * 100)
    report = mlia.analyze(plain.root, 0, [tmp_path / "junk.vgf"], print)
    assert report.total_cycles == plain.totals[0] and "junk.vgf: Invalid VGF" in report.notes[0]
    captures.edit(plain.root / "capture.json", status="incomplete")
    assert "incomplete" in refusal(plain.root)
    assert mlia.container == container


@docker
def test_threads_get_their_own_answers_from_a_worker_that_was_killed(mlia, plain, tmp_path):
    mlia.analyze(plain.root, 0, [], print)
    api, first = lab_images().client.api, mlia.container
    assert api.inspect_container(first)["HostConfig"]["NetworkMode"] == "none"
    api.kill(first)
    written = captures.write(
        tmp_path / "many", [captures.segment_of(None, random.Random(1), dispatches=range(4))]
    )
    with ThreadPoolExecutor(4) as pool:
        totals = list(
            pool.map(lambda index: mlia.analyze(written.root, index, [], print).total_cycles, range(4))
        )
    assert totals == [written.totals[index] for index in range(4)]
    assert mlia.container != first


@docker
def test_an_idle_worker_goes_away(plain):
    brief = Mlia(lab_images(), idle_s=2)
    assert brief.analyze(plain.root, 0, [], print).total_cycles == plain.totals[0]
    assert ends(brief.container)
    brief.close()


@docker
def test_the_worker_goes_away_with_a_killed_coordinator(plain):
    script = (
        "import pathlib, sys; from nxlab.containers import images; from nxlab.cycles import mlia;"
        "here = pathlib.Path.cwd();"
        "worker = mlia.Mlia(images.Images(images.BuildSettings(), here.parent));"
        "worker.analyze(here, 0, [], len); print(worker.container, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=plain.root, **pipes) as coordinator:
        container = coordinator.stdout.readline().strip()
        assert lab_images().client.api.inspect_container(container)["State"]["Running"]
        coordinator.kill()
    assert ends(container)


def test_with_no_engine_it_is_unavailable(plain, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(LabError, match="Install and start Docker") as error:
        Mlia(Images(BuildSettings(), tmp_path)).analyze(plain.root, 0, [], print)
    assert error.value.code == "mlia-unavailable"
