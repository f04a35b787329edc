"""Calibration on a Python file's dataset(), as a sequence."""

import pytest

from support.export_batch import export_all, request_for, samples_of

pytestmark = pytest.mark.docker

MODEL = """
import torch

class Sum(torch.nn.Module):
    def forward(self, frame, history):
        return {"total": frame + history}

def build():
    return Sum(), (torch.ones(1, 4), torch.zeros(1, 4))

def dataset():
    return torch.linspace(0.98, 1.02, 10)[:, None].repeat(1, 4), torch.zeros(10, 4)  # all the frames, and their targets
"""


def requests(top):
    (model := top / "sum.py").write_text(MODEL)
    options = {"precision": "int8", "feed": ["output['total']=history"], "dataset": samples_of(model)}
    wider = MODEL.replace("torch.zeros(10, 4)", "torch.zeros(10, 9)")  # no target could pass for the history
    (calibrated := top / "calibrated.py").write_text(f"{wider}\ndef calibration():\n    yield build()[1]\n")
    frames = '({"input_0": torch.full((4,), 1 + n / 1000), "clip": n // 3} for n in range(12))'
    (clips := top / "clips.py").write_text(f"{MODEL}\ndef dataset():\n    return {frames}\n")
    return {
        "sum": request_for(model, **options),
        "unfed": request_for(calibrated),
        "clips": request_for(clips, **options | {"dataset": samples_of(clips)}),
    }


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return export_all(tmp_path_factory, "sequence", "executorch-1.5.1", requests)


def test_a_model_with_a_calibration_exports_without_the_feed_that_its_dataset_needs(made):
    assert made["unfed"].report["calibrated_by"] == "calibration"


def test_the_state_that_calibrates_starts_anew_in_each_clip(made):
    assert made["clips"].report["inputs"][1]["scale"] == pytest.approx(2 / 255, rel=0.05)


def test_the_fed_input_is_calibrated_on_the_state_that_builds_up(made):
    report = made["sum"].report
    assert report["calibration_samples"] == 5
    assert report["inputs"][1]["scale"] == pytest.approx(9 / 255, rel=0.05)
    assert report["outputs"][0]["scale"] == pytest.approx(10 / 255, rel=0.05)
