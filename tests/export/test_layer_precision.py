"""--layer-precision and --precision mixed."""

import json

import numpy as np
import pytest

from nxlab.jobs.quality.mixing import first_that_holds
from nxlab.quality.choice import parse_gate
from nxlab.report import wording
from support.export_batch import CASES, export_all, request_for

MODEL = CASES / "outlier/model.py"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    requests = {
        "plain": request_for(MODEL),
        "widened": request_for(MODEL, layer_precision=["body.[45]=int16"]),
        "narrowed": request_for(MODEL, precision="int16", layer_precision=["body=int8", "body.4=int16"]),
        "scaled": request_for(f"{CASES}/scaled-conv/model.py"),
        "misspelt": request_for(MODEL, layer_precision=["haed=int16"]),
    }
    return export_all(tmp_path_factory, "layers", "executorch-1.5.1", lambda _: requests)


@pytest.mark.docker
def test_the_report_ends_with_the_option_that_mends_the_loss(made, tmp_path):
    *_, (_, said) = wording.export_facts(made["plain"].report)
    assert said.startswith("--layer-precision body.4=int16, or --precision mixed")
    assert made["widened"].report["layer_precision"] == {"body.4": "int16"}
    assert made["widened"].passes(tmp_path)
    before, after = (made[case].report["against_float"][0]["max_error"] for case in ("plain", "widened"))
    assert after < 0.02 < 0.1 < before


@pytest.mark.docker
def test_an_int16_model_can_have_int8_layers_and_the_last_word_wins(made):
    report = made["narrowed"].report
    assert report["layer_precision"] == dict.fromkeys(["body.0", "body.2", "body.6"], "int8")
    assert report["outputs"][0]["dtype"] == "int16"
    assert report["against_float"][0]["max_error"] < 0.02


@pytest.mark.docker
def test_quantising_leaves_the_float_models_weights_alone(made):
    given, gave = (np.load(made["scaled"].folder / f"samples/{role}_0.npy") for role in ("input", "output"))
    np.testing.assert_allclose(gave, given * 1.5, rtol=1e-6)


@pytest.mark.docker
def test_a_name_that_matches_nothing_is_refused_with_the_nearest(made):
    assert "matches 'haed'. The nearest are head" in made["misspelt"].refusal


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--precision", "mixed"], "needs a score to aim at"),
        (["--require-score", "cosine>=0.9"], "only for --precision mixed"),
        (["--layer-precision", "head"], "should be MODULE=int8 or MODULE=int16"),
        (["--layer-precision", "head=int16", "--precision", "fp32"], "which --precision fp32 does not"),
        (["--layer-precision", "head=int16", "--backend", "cpu"], "which --backend cpu does not"),
    ],
)
def test_what_cannot_work_is_refused_at_once(lab, tmp_path, options, said):
    assert said in lab.run("export", MODEL, *options, "--out", tmp_path, code=2).stderr


@pytest.mark.parametrize(
    ("bound", "rungs", "chosen"),
    [
        ("psnr>=40", [[45, 45], [50, 50]], 0),
        ("psnr>=40", [[30, 30], [38, 43], [47, 49], [50, 50]], 2),  # the second passes only by luck
        ("psnr>=40", [[30, 30], [39, 42], [39, 39]], 1),
        ("psnr>=40", [[30, 30], [39, 39]], None),
        ("flip<=0.1", [[0.3, 0.3], [0.05, 0.05], [0.01, 0.01]], 1),
    ],
)
def test_the_search_stops_at_the_first_form_that_clearly_meets_the_bound(bound, rungs, chosen):
    assert first_that_holds([parse_gate(bound)], [[np.array(one)] for one in rungs]) == chosen


@pytest.mark.docker
@pytest.mark.long
def test_mixed_meets_a_bound_on_samples_that_did_not_choose_and_can_be_pinned(lab, tmp_path):
    bound = ["--require-score", "psnr@float>=40"]
    job = lab.json("submit", MODEL, "--precision", "mixed", *bound, "--virtual", "1", "--no-capture")
    export = job["subjects"][0]["export"]
    choice = export["mixed"]
    assert job["state"] == "passed"
    assert [step["layers"] for step in choice["steps"]] == [["body.4"]]
    assert choice["scores"][0]["int8"] < 30
    assert (export["calibration_samples"], choice["samples"], job["runs"][0]["quality"]["samples"]) == (
        8,
        4,
        4,
    )
    lab.run("export", MODEL, *choice["pin"], "--out", tmp_path)
    assert json.loads((tmp_path / "export.json").read_text())["vgf_sha256"] == export["vgf_sha256"]
