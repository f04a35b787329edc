"""`nxlab compare` on a virtual device with scripted timings."""

import itertools
import shutil
from xml.etree import ElementTree

import pytest

from support.scripted import SHARPEN, Scripted
from support.virtual import write_apk, write_layer
from support.workloads import VGFS

pytestmark = pytest.mark.docker
FLAGS = ["--device", "kind=virtual", "--repeat", 2, "--warmup", 1, "--no-mlia"]
OPTIONS = {"device": "kind=virtual", "repeat": 2, "warmup": 1, "mlia": False}


@pytest.fixture(scope="module")
def _scripted(lab):
    return Scripted(lab, 1)


@pytest.fixture
def phone(lab, _scripted):
    lab.client.virtual_up(1, script={"launch_noise": 0.001})
    return _scripted.phones[_scripted.ids[0]]


def variant(folder, vgf):
    shutil.copytree(SHARPEN, folder)
    shutil.copy(VGFS / vgf, folder / "sharpen.vgf")
    return folder


def verdicts(job):
    return {result["metric"]: result["verdict"] for result in job["results"]}


def test_a_published_name_is_the_same_as_its_job(lab, phone):
    first = lab.finish(SHARPEN, name="sharpen", publish="main", launches=1, **OPTIONS)
    job = lab.json("compare", "sharpen@main", first["id"], *FLAGS)
    assert (job["verdict"], verdicts(job)) == (
        "same",
        {
            "latency": "same",
            "cycles": "same",
            "session_memory": "same",
            "peak_memory": "same",
            "load": "same",
            "outputs": "same",
        },
    )
    assert (job["results"][1]["interval"], job["runs"][0]["comparison"]["layers"]) == ([1, 1], [])
    assert len(job["runs"][0]["attempts"]) == 1


def test_a_heavier_model_regresses_and_names_its_layers(lab, phone, tmp_path):
    reports = ["--markdown", tmp_path / "report.md", "--junit", tmp_path / "report.xml", "--out", tmp_path]
    job = lab.json("compare", SHARPEN, variant(tmp_path / "heavier", "heavier.vgf"), *FLAGS, *reports, code=1)
    assert verdicts(job) == {
        "latency": "regressed",
        "cycles": "regressed",
        "session_memory": "regressed",
        "peak_memory": "same",
        "load": "same",
        "outputs": "same",
    }
    comparison, cycles = job["runs"][0]["comparison"], job["results"][1]
    assert sum(move["change"] for move in comparison["layers"]) == pytest.approx(
        cycles["b"] - cycles["a"], rel=0.05
    )
    # Their outputs are equal, so the device sent them only once.
    assert [comparison[side]["outputs"]["passed"] for side in "ab"] == [True, True]
    assert len(list(tmp_path.glob("*/[ab]/outputs/detail.npy"))) == 2
    markdown = (tmp_path / "report.md").read_text()
    for words in ("regressed", "Virtual device", f"{comparison['layers'][0]['change']:+,.0f}"):
        assert words in markdown
    assert ElementTree.parse(tmp_path / "report.xml").find(".//failure").get("type") == "workload.regressed"
    assert comparison["layers"][0]["name"] in lab.run("status", job["id"], code=1).stdout


def test_a_faster_model_with_a_wrong_output_fails(lab, phone, tmp_path):
    slow, wrong = variant(tmp_path / "heavier", "heavier.vgf"), variant(tmp_path / "wrong", "wrong.vgf")
    job = lab.client.wait(lab.client.compare(slow, wrong, capture=False, **OPTIONS)["id"])
    assert (job["state"], job["error"]["code"], verdicts(job)) == (
        "failed",
        "wrong-output",
        {
            "latency": "improved",
            "session_memory": "improved",
            "peak_memory": "same",
            "load": "same",
            "outputs": "inconclusive",
        },
    )
    assert job["verdict"] not in ("improved", "same")


def test_launches_that_differ_far_more_than_their_iterations_raise_no_alarm(lab, phone):
    lab.client.virtual_up(1, script={"launch_noise": 0.05, "iteration_noise": 0.005})
    job = lab.json("compare", SHARPEN, SHARPEN, *FLAGS, "--no-capture", "--max-launches", 8, code=4)
    assert (job["state"], job["verdict"]) == ("passed", "inconclusive")
    a, b = job["results"][0]["samples"]
    assert len(set(a + b)) == 16


def test_two_runners_alternate_in_blocks(lab, phone, tmp_path):
    write_layer(layer := tmp_path / "libVkLayerNeuralStatistics.so")
    for name, slowdown in (("old", 1.0), ("new", 1.1)):
        write_apk(tmp_path / f"{name}.apk", variant=name, slowdown=slowdown)
        lab.client.add_runner(tmp_path / f"{name}.apk", layer, name)
    before = len(phone.launches())
    job = lab.json("compare", SHARPEN, "--runner", "old", "--runner", "new", *FLAGS, "--no-capture", code=1)
    assert job["results"][0]["ratio"] == pytest.approx(1.1, abs=0.01)
    apks = [launch["apk_sha256"] for launch in phone.launches()[before:]]
    assert (len(apks), len(set(apks))) == (36, 2)
    assert {len(list(block)) for _, block in itertools.groupby(apks)} <= {3, 6}
