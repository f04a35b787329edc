"""Real workloads on the real Scenario Runner, confirmed by the real MLIA."""

import json

import numpy as np
import pytest

from support.scripted import SHARPEN
from support.workloads import DATA

pytestmark = pytest.mark.docker
SHORT = ["--launches", 1, "--repeat", 1, "--warmup", 0]


def assert_passed_on_two(job, out):
    assert job["state"] == "passed"
    assert len({run["device"]["id"] for run in job["runs"]}) == 2
    assert json.loads((out / "result.json").read_text()) == job
    for run in job["runs"]:
        assert run["device"]["virtual"]
        assert (run["latency_ms"]["source"], run["cycles"]["source"]) == ("emulated", "synthetic")
        assert run["outputs"]["passed"] is True
        report = json.loads((out / run["device"]["id"] / "mlia-output.json").read_text())
        (by_mlia,) = (
            one["value"] for one in report["results"][0]["metrics"] if one["name"] == "total_cycles"
        )
        assert run["cycles"]["confirmation"] == "confirmed"
        assert run["cycles"]["total"] == run["cycles"]["mlia_total"] == by_mlia > 0
        assert sum(layer["cycles"] for layer in run["cycles"]["layers"]) == by_mlia


def test_tiny(lab, tmp_path):
    job = lab.json(
        "submit",
        DATA / "tiny",
        "--virtual",
        2,
        "--launches",
        2,
        "--repeat",
        3,
        "--warmup",
        10,
        "--out",
        tmp_path,
    )
    assert_passed_on_two(job, tmp_path)
    assert (tmp_path / "model.vgf").read_bytes() == (DATA / "tiny" / "model.vgf").read_bytes()
    for run in job["runs"]:
        folder = tmp_path / run["device"]["id"]
        assert np.array_equal(
            np.load(folder / "outputs/output.npy"), np.load(DATA / "tiny/expected/output.npy")
        )
        assert (folder / "device.log").read_text().count("native exit code=0") == 3
        rows = json.loads((folder / "launches/launch-2/profiling.json").read_text())["Timestamps"]
        timed = [row["Time for command [ms]"] for row in rows[10:]]
        assert run["latency_ms"]["samples"][1] == pytest.approx(np.median(timed))
        assert run["session_memory_bytes"] == 40960

    analysis = lab.json("analyze", folder / "capture", "--vgf", tmp_path / "model.vgf")
    assert analysis["dispatches"] == run["cycles"]["dispatches"]
    assert [one["index"] for one in analysis["dispatches"]] == [10, 11, 12]
    assert analysis["mlia_total"] == run["cycles"]["total"]


def test_a_shader_a_graph_and_a_shader(lab, tmp_path):
    job = lab.json(
        "submit", SHARPEN / "scenario.json", "--virtual", 2, *SHORT, "--statistics-mode", 0, "--out", tmp_path
    )
    assert_passed_on_two(job, tmp_path)
    run = job["runs"][0]
    assert [one["type"] for one in run["dispatches"]] == [
        "ComputeDispatch",
        "DataGraphDispatch",
        "ComputeDispatch",
    ]
    assert run["latency_ms"]["median"] == pytest.approx(sum(one["median_ms"] for one in run["dispatches"]))
    assert run["cycles"]["mode"] == 0


def test_neural_super_sampling(lab, data, tmp_path):
    job = lab.json("submit", data / "nss", "--virtual", 2, *SHORT, "--out", tmp_path)
    assert_passed_on_two(job, tmp_path)
    assert [check["passed"] for check in job["runs"][0]["outputs"]["checks"]] == [True] * 6


def test_a_bare_vgf_from_the_newer_converter_runs_unchecked(lab):
    shown = lab.run(
        "submit", DATA / "tiny-outputs" / "model-converter-0.11.vgf", "--virtual", 1, *SHORT
    ).stdout
    for words in (
        "output unchecked: there is no expected/output_0.npy",
        "emulated",
        "synthetic",
        "equal to MLIA's",
        "Conv2D",
        "p95",
        "session memory",
    ):
        assert words in shown


def test_a_pytorch_model_goes_from_its_file_to_a_passed_result(lab, tmp_path):
    models = SHARPEN.parent / "models"
    for model, precision in (("add_sigmoid.py", "fp32"), ("conv_int8.py", "int8")):
        job = lab.json("submit", models / model, "--precision", precision, "--virtual", 1, *SHORT)
        (run,) = job["runs"]
        assert (job["state"], run["outputs"]["passed"]) == ("passed", True)
        assert run["provenance"]["toolchain"].startswith("nxlab/executorch-1.5.1")
        assert job["subjects"][0]["export"]["precision"] == precision
        warned = {one["code"]: one["message"] for one in job["subjects"][0]["export"]["warnings"]}
        if precision == "fp32":
            assert all(word in warned["float-operators"] for word in ("Add", "Sigmoid", model, "int8"))
            assert run["cycles"] is None
            assert [(one["type"], one["float"]) for one in run["off_nx"]] == [
                ("Add", True),
                ("Sigmoid", True),
            ]
        else:
            assert ("float-operators" in warned, run["off_nx"]) == (False, [])
            assert model in run["cycles"]["layers"][0]["name"]

    again = lab.run("export", models / model, "--precision", "int8", "--out", tmp_path / "ready")
    assert "exported before" in again.stderr
    assert "zero point" in again.stdout
    assert {".vgf", ".tosa", ".pte", ".etrecord"} <= {path.suffix for path in (tmp_path / "ready").iterdir()}
    detached = lab.json("submit", tmp_path / "ready", "--virtual", 1, *SHORT, "--no-capture", "--detach")
    assert detached["subjects"][0]["workload"] == run["provenance"]["workload"]
    assert lab.client.wait(detached["id"])["state"] == "passed"
