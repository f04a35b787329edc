"""Comparisons, sweeps, gates, nights and bisections on other backends than nx, and of partly delegated models."""

import json
import subprocess

import pytest

from nxlab.report import sweep_table
from support.export_batch import CASES
from support.quality import BRIEF_FLAGS

PARTLY = CASES / "partly-delegated" / "model.py"
VIRTUAL = ["--device", "kind=virtual", *BRIEF_FLAGS]
HOST = ["--device", "kind=host", "--repeat", 5, "--warmup", 2]
MODEL = """
import torch
from torch import nn

def build():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1)]
    for _ in range({more}):  # each passes its input on, slowly
        layers.append(nn.Conv2d(3, 3, 7, padding=3, bias=False))
        nn.init.dirac_(layers[-1].weight)
    layers[2].weight.data *= {gain}
    return nn.Sequential(*layers), (torch.rand(1, 3, {size}, {size}),)

def calibration():
    for _ in range(8):
        yield (torch.rand(1, 3, {size}, {size}),)
"""


def model(folder, name="net.py", more=0, gain=1, size=8):
    (folder / name).write_text(MODEL.format(more=more, gain=gain, size=size))
    return folder / name


def verdicts(job):
    return {row["metric"]: row["verdict"] for row in job["results"]}


def said(process):
    return " ".join((process.stdout + process.stderr).split())


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return model(tmp_path_factory.mktemp("net"))


@pytest.mark.docker
def test_two_backends_are_compared_and_swept(lab, pool, net):
    both = ["--backend", "cpu", "--backend", "nx", "--max-launches", 1]
    job = lab.json("compare", net, *both, *VIRTUAL, code=None)
    assert [(one["backend"], one["title"]) for one in job["subjects"]] == [
        ("cpu", "net (cpu)"),
        ("nx", "net (nx)"),
    ]
    comparison = job["runs"][0]["comparison"]
    assert comparison["a"]["outputs"]["passed"] and comparison["b"]["outputs"]["passed"]
    assert verdicts(job)["outputs"] == "same"
    needs = {one["name"]: one["needed_for"] for one in job["runs"][0]["checks"]}
    assert (needs["latency"], needs["peak_memory"]) == ("pass", "nothing")

    sweep = lab.json("sweep", net, "--vary", "backend=cpu", "--vary", "backend=nx", *VIRTUAL)
    cpu, nx = sweep["results"]
    assert (cpu["speed_up"], nx["speed_up"]) == (None, pytest.approx(cpu["latency_ms"] / nx["latency_ms"]))
    assert "on the CPU. These times are emulated" in said(lab.run("status", sweep["id"]))


@pytest.mark.docker
def test_a_tag_on_the_cpu_keeps_its_backend_and_gates_a_changed_model(lab, net, tmp_path):
    job = lab.json(
        "submit",
        net,
        "--backend",
        "cpu",
        *HOST,
        "--name",
        "net",
        "--publish",
        "main",
        "--out",
        tmp_path / "out",
    )
    assert {one["result"] for one in job["runs"][0]["checks"] if one["name"] == "quality"} == {"held"}
    again = lab.json("submit", net, *HOST, "--name", "net", "--publish", "main")
    assert (again["published"], again["runs"][0]["backend"]) == ("net@main", "cpu")
    (history,) = lab.json("history", "net@main")["histories"]
    assert "backend=cpu" in history["series"]["variant"]
    assert "already exported, for cpu" in said(
        lab.run("submit", "net@main", "--backend", "nx", *VIRTUAL, code=2)
    )

    changed = model(tmp_path, gain=1.5)
    gate = lab.json("compare", "net@main", changed, *HOST, "--max-launches", 2, code=None)
    assert [one["backend"] for one in gate["subjects"]] == ["cpu", "cpu"]
    assert gate["verdict"] in ("inconclusive", "regressed") and verdicts(gate)["outputs"] == "inconclusive"


@pytest.mark.docker
def test_a_partly_delegated_model_is_measured_on_nx_and_passes_for_no_whole_one(lab, pool, net):
    job = lab.json("submit", PARTLY, *VIRTUAL)
    (run,) = job["runs"]
    assert run["left_out"] == [{"name": "aten.topk.default", "location": "model.py:8"}]
    assert run["outputs"]["passed"] and run["latency_ms"]["median"] > 0
    text = said(lab.run("status", job["id"]))
    assert "Timed in part" in text and "without aten.topk.default at model.py:8" in text

    for asked in (
        ["--max-latency", 10**6],
        ["--name", "top", "--publish", "main"],
        ["--require-score", "cosine>=0"],
    ):
        failed = lab.json("submit", job["id"], *VIRTUAL, *asked, code=1)
        assert (failed["error"]["code"], failed["published"]) == ("partial-delegation", None)
        assert "--backend nx+cpu" in failed["error"]["message"] and failed["runs"][0]["latency_ms"]
    against_whole = lab.json("compare", net, job["id"], *VIRTUAL, "--timing-only", code=1)
    assert against_whole["error"]["code"] == "partial-delegation"

    lab.json("submit", job["id"], *VIRTUAL, "--name", "top", "--publish", "main", "--timing-only")
    (history,) = lab.json("history", "top@main")["histories"]
    assert "leaves_out=aten.topk.default" in history["series"]["variant"]


@pytest.mark.docker
def test_a_partly_delegated_model_is_measured_whole_on_nx_with_the_cpu(lab, pool):
    (run,) = lab.json("submit", PARTLY, "--backend", "nx+cpu", *VIRTUAL)["runs"]
    assert (run["backend"], run["left_out"], run["outputs"]["passed"]) == ("nx+cpu", [], True)
    assert all(run["split_ms"][part] > 0 for part in ("partitions", "copies", "operators"))


def row_of(variant, latency, phone="A", left_out=()):
    run = {"state": "passed", "device": {"id": phone, "model": phone, "virtual": False}, "readings": []}
    run |= dict.fromkeys(("error", "cycles", "off_nx", "quality", "session_memory_bytes"))
    run |= {
        "latency_ms": {"median": latency, "source": "measured", "spread_percent": None},
        "left_out": list(left_out),
    }
    return {"variant": variant, "job": {"id": "1", "runs": [run], "subjects": [{"backend": "nx"}]}}


def test_a_gain_is_over_the_same_variant_on_the_same_model_of_phone():
    wide, narrow = ({"param.width": width} for width in (32, 8))
    results = sweep_table.results(
        [
            row_of({**wide, "backend": "cpu"}, 12),
            row_of({**wide, "backend": "nx"}, 3),
            row_of({**narrow, "backend": "cpu"}, 2),
            row_of({**narrow, "backend": "nx"}, 0.1, left_out=[{"name": "aten.topk.default"}]),
            row_of({**narrow, "backend": "nx+cpu"}, 4),
            row_of({**wide, "backend": "nx"}, 1, phone="B"),
        ]
    )
    assert [one["speed_up"] for one in results] == [None, 4, None, None, 0.5, None]
    assert [one["best"] for one in results] == [False, False, True, False, False, True]
    assert sweep_table.gains(sweep_table.by_model(results)["A"]) == (
        "On A, width=32 nx is 4 times as fast as on the CPU; width=8 nx+cpu is 2 times as slow as on the CPU."
    )


@pytest.mark.docker
@pytest.mark.long
def test_a_night_has_a_series_for_each_backend_and_fails_a_model_that_is_only_partly_timed(lab, pool, net):
    suite = net.with_name("suite.toml")
    suite.write_text(
        'devices = ["kind=virtual"]\n[options]\nlaunches = 1\nrepeat = 1\nwarmup = 1\ncapture = false\n'
        '[[workloads]]\npath = "net.py"\noptions = [{backend = "nx"}, {backend = "cpu"}]\n'
        f'[[workloads]]\nname = "partly"\npath = {json.dumps(str(PARTLY))}\n'
    )
    lab.run("suite", "add", suite)
    report = lab.json("suite", "run", "suite", code=1)
    assert sorted(one["workload"] for one in report["measured"]) == ["net", "net backend=cpu"]
    assert len({one["series"] for one in report["measured"]}) == 2
    assert [one["workload"] for one in report["failed"]] == ["partly"]


@pytest.mark.docker
@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_bisection_on_the_cpu_finds_the_commit_that_slowed_the_model(lab, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, "-C", tmp_path, *words], text=True).strip()

    git("init", "--quiet")
    commits = []
    for more in (0, 0, 6, 6):
        model(tmp_path, more=more, size=64)
        git("add", "--all")
        git("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message", "step")
        commits.append(git("rev-parse", "HEAD"))
    ends = ["--good", commits[0], "--bad", commits[-1], "--min-effect", 50]
    found = lab.json("bisect", tmp_path / "net.py", *ends, "--backend", "cpu", "--precision", "fp32", *HOST)
    assert found["culprit"] == commits[2]
    assert {lab.client.job(one["job"])["runs"][0]["backend"] for one in found["steps"] if one["job"]} == {
        "cpu"
    }
