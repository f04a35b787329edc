"""A comparison holds B's outputs against A's on equal inputs, on a virtual device."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.scripted import SHARPEN, Scripted
from support.workloads import VGFS, set_fields

pytestmark = pytest.mark.docker

LOST_WEIGHTS = Path(__file__).parents[1] / "export" / "cases" / "lost-weights"
# Only the outputs are at stake, so one pair of launches is enough.
OPTIONS = {"device": "kind=virtual", "repeat": 1, "warmup": 1, "capture": False, "max_launches": 1}


@pytest.fixture(scope="module", autouse=True)
def _scripted(lab):
    return Scripted(lab, 1)


def compared(lab, a, b, **options):
    """Returns the job, its row for the outputs, and their check."""
    job = lab.client.wait(lab.client.compare(a, b, **OPTIONS, **options)["id"])
    assert job["results"], job["error"]
    (check,) = [one for one in job["runs"][0]["checks"] if one["name"] == "outputs"]
    return job, job["results"][-1], check


def sharpen(folder, *, turned=False, lift="int(lift)"):
    shutil.copytree(SHARPEN, folder, ignore=shutil.ignore_patterns("expected"))
    shader = folder / "shaders" / "add_detail.comp"
    shader.write_text("// Edited.\n" + shader.read_text().replace("int(lift)", lift))
    if turned:
        Image.open(SHARPEN / "blurred.png").rotate(90).save(folder / "blurred.png")
    return folder


def test_a_scenario_with_another_picture_and_another_file_name_is_the_same(lab, tmp_path):
    edited = sharpen(tmp_path / "edited", turned=True)
    set_fields(edited, "sharpened", dst="renamed.png")
    _, row, check = compared(lab, SHARPEN, edited)
    assert (row["metric"], row["verdict"], row["largest_difference"]) == ("outputs", "same", 0)
    assert "B took for picture" in check["samples"]


def test_a_changed_shader_is_inconclusive_and_says_how_to_get_an_answer(lab, tmp_path):
    job, row, check = compared(lab, SHARPEN, sharpen(tmp_path / "edited", turned=True, lift="int(lift) + 3"))
    assert (row["verdict"], check["result"]) == ("inconclusive", "not-made")
    assert row["largest_difference"] == pytest.approx(3 / 255, rel=1e-3)
    shown = lab.run("status", job["id"], code=4).stdout
    assert "outputs changed" in shown.partition("\n")[0] and "--dataset with targets" in shown


def test_an_output_that_is_gone_or_other_weights_in_a_vgf_are_changes(lab, tmp_path):
    edited = sharpen(tmp_path / "edited")
    scenario = edited / "scenario.json"
    scenario.write_text(scenario.read_text().replace('"dst": "detail.npy", ', ""))
    assert "B lacks A's output 0 (detail)" in compared(lab, SHARPEN, edited)[2]["message"]
    for name, verdict in (("heavier.vgf", "same"), ("wrong.vgf", "inconclusive")):
        assert compared(lab, SHARPEN / "sharpen.vgf", VGFS / name)[1]["verdict"] == verdict


def test_a_model_that_lost_its_weights_does_not_pass_and_a_harmless_edit_does(lab, tmp_path):
    good = LOST_WEIGHTS / "good.py"
    job, row, check = compared(lab, good, LOST_WEIGHTS / "broken.py")
    assert (job["verdict"], row["verdict"], check["code"]) == (
        "inconclusive",
        "inconclusive",
        "outputs-changed",
    )
    assert "in float" in check["message"]
    assert {one["verdict"] for one in job["results"]}.isdisjoint({"improved"})

    # Another example input, and other calibration samples.
    edited = good.read_text().replace("manual_seed(1)", "manual_seed(2)").replace("range(8)", "range(12)")
    (tmp_path / "edited.py").write_text(edited)
    job, row, check = compared(lab, good, tmp_path / "edited.py")
    assert (job["state"], row["changed"], check["result"]) == ("passed", False, "held")
    assert {one["verdict"] for one in job["results"] if one["metric"] != "latency"} == {"same"}

    # As exported folders they have other scales, and no float model to go by.
    lab.client.fetch(job["id"], tmp_path / "saved")
    _, row, check = compared(lab, *(tmp_path / "saved" / side / "export" for side in "ab"))
    assert (row["verdict"], "B took" in check["samples"]) == ("same", True), check["message"]


def test_changed_outputs_are_judged_by_their_scores_if_there_are_enough_samples(lab, tmp_path):
    pictures = [
        np.asarray(Image.open(SHARPEN / "blurred.png").convert("RGBA").rotate(90 * n)) / 255 for n in range(4)
    ]
    worse = sharpen(tmp_path / "worse", lift="int(lift) + 40")
    for count, verdict in ((4, "improved"), (1, "inconclusive")):
        samples = {"input_0": np.float32(pictures[:count]), "target_1": np.float32(pictures[:count])[..., :3]}
        sides = [lab.client.subject(one, dataset=samples) for one in (worse, SHARPEN)]
        _, row, _ = compared(lab, *sides, scores=["psnr"])
        assert (row["changed"], row["verdict"]) == (True, verdict)
