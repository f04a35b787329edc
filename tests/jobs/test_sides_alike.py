"""What calibrates an exported model, what judges it, and that both sides of a comparison get the same."""

import numpy as np
import pytest

from support.quality import BRIEF

pytestmark = pytest.mark.docker

VIRTUAL = {"device": "kind=virtual", **BRIEF}
NET = """
import torch

def build():
    net = torch.nn.Conv2d(3, 3, 1)
    return net, (torch.rand(1, 3, 4, 4),)
"""
CALIBRATION = """
def calibration():
    for _ in range(8):
        yield torch.rand(1, 3, 4, 4)
"""
DATASET = """
def dataset():
    return [torch.rand(1, 3, 4, 4) for _ in range(12)]
"""
OTHER_EXAMPLE = NET.replace("(torch.rand(1, 3, 4, 4),)", "(torch.rand(2, 3, 4, 4)[1:] ** 2,)")


@pytest.fixture
def model(tmp_path):
    def write(text):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        (folder / "net.py").write_text(text)
        return folder / "net.py"

    return write


def compare(lab, a, b, **options):
    return lab.client.wait(lab.client.compare(a, b, max_launches=1, **VIRTUAL, **options)["id"])


def exports(job):
    return [subject["export"] for subject in job["subjects"]]


def qualities(job):
    return [job["runs"][0]["comparison"][side]["quality"] for side in "ab"]


def test_a_published_model_is_calibrated_as_the_file_is_and_neither_is_scored_on_that(lab, pool, model):
    path = model(NET)
    first = lab.finish(path, name="alike", publish="main", timing_only=True, **VIRTUAL)
    (export,) = exports(first)
    assert (export["precision"], export["calibrated_by"], export["example_judges"]) == (
        "int8",
        "example",
        False,
    )
    assert first["runs"][0]["quality"] is None

    np.savez(data := path.with_name("set.npz"), input_0=np.random.default_rng(0).uniform(0, 4, (12, 3, 4, 4)))
    job = compare(lab, *(lab.client.subject(one, dataset=data) for one in ("alike@main", path)))
    assert [(one["calibrated_on"], one["calibration_samples"]) for one in exports(job)] == [
        ("a part of set.npz", 6)
    ] * 2
    a, b = qualities(job)
    assert a == b and a["samples"] == 6
    assert job["subjects"][0]["name"] == "alike@main"


@pytest.mark.long
def test_a_calibration_that_is_the_data_set_is_not_scored(lab, pool, model):
    path = model(NET)
    np.savez(data := path.with_name("set.npz"), input_0=np.random.default_rng(0).random((12, 3, 4, 4)))
    job = lab.finish(lab.client.subject(path, dataset=data, calibration=data), **VIRTUAL)
    assert (job["state"], exports(job)[0]["calibration_samples"]) == ("passed", 6)
    assert job["runs"][0]["quality"]["samples"] == 6


@pytest.mark.long
@pytest.mark.parametrize(("more", "samples"), [("", None), (CALIBRATION, 2), (DATASET, 6)])
def test_another_example_input_changes_nothing(lab, pool, model, more, samples):
    job = compare(lab, model(NET + more), model(OTHER_EXAMPLE + more))
    first, second = exports(job)
    assert (first["inputs"], first["outputs"][0]["scale"]) == (
        second["inputs"],
        second["outputs"][0]["scale"],
    )
    a, b = qualities(job)
    assert a == b and (a and a["samples"]) == samples
    assert [row["verdict"] for row in job["results"] if row["metric"] == "outputs"] == ["same"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("edit", "verdict"),
    [("net.eval()", "same"), ("net.weight.data = net.weight.data.flip(1)", "inconclusive")],
)
def test_an_example_of_zeros_does_not_hide_swapped_channels(lab, pool, model, edit, verdict):
    blank = NET.replace("torch.rand", "torch.zeros")
    job = compare(lab, model(blank), model(blank.replace("    return", f"    {edit}\n    return")))
    assert [row["verdict"] for row in job["results"] if row["metric"] == "outputs"] == [verdict]


@pytest.mark.long
@pytest.mark.parametrize(
    ("dataset", "said"),
    [
        ("", "B has no dataset()"),
        (DATASET.replace("12", "4"), "drops or changes 8 of the 12 samples"),
        (DATASET.replace("[torch", "[0.5 * torch"), "drops or changes 12 of the 12 samples"),
    ],
)
def test_b_does_not_choose_the_samples_that_judge_it(lab, pool, model, dataset, said):
    job = compare(lab, model(NET + DATASET), model(NET + dataset))
    assert job["verdict"] not in ("same", "improved")
    assert said in str(job["runs"][0]["checks"])


@pytest.mark.long
@pytest.mark.parametrize("stating", [0, 1])
def test_a_side_that_states_no_precision_takes_the_others(lab, pool, model, stating):
    sides = [model(NET + 'PRECISION = "fp32"' * (at == stating)) for at in (0, 1)]
    assert [one["precision"] for one in exports(compare(lab, *sides))] == ["fp32", "fp32"]


@pytest.mark.long
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_dataset_that_raises_fails_the_job(lab, pool, model, precision):
    path = model(NET + "def dataset():\n    raise OSError('no frames')\n")
    job = lab.finish(lab.client.subject(path, precision=precision), **VIRTUAL)
    assert (
        job["state"] == "error"
        and "dataset() in net.py failed: OSError: no frames" in job["error"]["message"]
    )


@pytest.mark.long
def test_a_dataset_whose_container_is_killed_is_tried_again_and_is_then_the_labs_fault(lab, pool, model):
    path = model(NET + "def dataset():\n    import os\n    os.kill(os.getpid(), 9)\n")
    job = lab.finish(lab.client.subject(path, precision="fp32"), **VIRTUAL)
    assert (job["state"], job["error"]["kind"], job["error"]["code"]) == ("error", "lab", "export-killed")
    assert sum("trying again" in event["text"] for event in lab.client.events(job["id"])["events"]) == 2


@pytest.mark.long
def test_an_exported_folder_is_not_scored_on_the_part_that_calibrated_it(lab, pool, model, tmp_path):
    frames = np.random.default_rng(0).random((24, 3, 4, 4), "f4")
    np.savez(data := tmp_path / "frames.npz", input_0=frames)
    report = lab.json("export", model(NET), "--dataset", data, "--out", tmp_path / "net")
    assert exports(report)[0]["calibration_samples"] == 8
    job = lab.finish(lab.client.subject(tmp_path / "net", dataset=data), **VIRTUAL)
    lab.client.fetch(job["id"], tmp_path / "out")
    assert len(np.load(next((tmp_path / "out").glob("*/quality/output_0.npy")))) == 16
