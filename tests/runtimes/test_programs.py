"""A .pte runs under ExecuTorch's runtime, through the lab. Every expected value is PyTorch's."""

import json
import os
import re
import shutil
import tarfile

import numpy as np
import pytest

from nxlab.containers import sandbox
from nxlab.errors import LabError
from nxlab.runners.linked import IMAGE
from nxlab.spec.options import OF_SUBJECTS
from support.images import built, lab_images
from support.scripted import QUICK, QUICK_FLAGS
from support.workloads import BLEND, DATA

pytestmark = pytest.mark.docker

PROGRAMS = DATA / "programs"
CPU, MIXED = BLEND, PROGRAMS / "nx-cpu"
HOST = {"device": "kind=host"}


def finish(lab, folder, **options):
    own = {key: options.pop(key) for key in list(options) if key in OF_SUBJECTS}
    return lab.finish(lab.client.subject(folder / "program.json", **own), **options)


def passed(job):
    assert job["state"] == "passed", json.dumps([job["error"], *(run["error"] for run in job["runs"])])
    return job["runs"][0]


def copied(source, folder, **changes):
    shutil.copytree(source, folder)
    program = json.loads((folder / "program.json").read_text())
    (folder / "program.json").write_text(json.dumps(program | changes))
    return folder


def psnr_db(run):
    (score,) = [one for one in run["quality"]["scores"] if (one["name"], one["output"]) == ("psnr", 1)]
    return score["value"]


def test_an_ordinary_phone_runs_it_from_the_shell_and_keeps_the_runner(lab, pool):
    pool.fault(device := pool.ids[0], "no-nx", "settings-blocked", "install-blocked")
    job = finish(lab, CPU, device=f"id={device}", **QUICK)
    run = passed(job)
    assert run["backend"] == "cpu" and run["outputs"]["passed"] and len(run["latency_ms"]["samples"]) == 2
    assert run["load_ms"] > 0 and run["peak_memory_bytes"] > 2**20
    assert run["conditions"]["threads"] == len(run["conditions"]["cores"].split(","))
    assert (run["cycles"], run["cycles_error"], run["notes"]) == (None, None, [])
    for name, values in lab.client.outputs(job["id"]).items():
        np.testing.assert_allclose(
            values, np.load(CPU / "expected" / f"{name.removesuffix('.npy')}.npy"), atol=1e-5
        )
    kinds = {one["name"]: one["kind"] for one in run["instructions"]}
    assert (kinds["partition 1"], kinds["topk.values"]) == ("partition", "operator")
    assert any("Convolution" in step["name"] for step in run["instructions"][0]["steps"])

    again = lab.run("submit", CPU / "program.json", "--device", f"id={device}", "--threads", 1, *QUICK_FLAGS)
    assert not re.search(r"sending \d\d(\.\d)? MB", again.stdout + again.stderr)  # The runner is over 20.
    assert all(word in again.stdout for word in ("time split", "load ", "peak memory"))
    assert passed(lab.client.job(lab.client.jobs(1)["jobs"][0]["id"]))["conditions"]["threads"] == 1


def test_a_wrong_output_or_description_never_passes(lab, tmp_path):
    def error(folder, **options):
        job = finish(lab, folder, **HOST, **QUICK, **options)
        assert job["state"] != "passed"
        return job["runs"][0]["error"]

    wrong = copied(CPU, tmp_path / "wrong")
    np.save(wrong / "expected/output_1.npy", np.load(CPU / "expected/output_1.npy") + np.float32(0.01))
    assert error(wrong)["code"] == "wrong-output"
    program = json.loads((CPU / "program.json").read_text())
    assert (
        "It takes 2 inputs" in error(copied(CPU, tmp_path / "few", inputs=program["inputs"][:1]))["message"]
    )
    shorter = copied(CPU, tmp_path / "short", outputs=[program["outputs"][0] | {"shape": [1, 3]}])
    shutil.rmtree(shorter / "expected")
    assert error(shorter)["code"] == "wrong-output"
    other = error(copied(MIXED, tmp_path / "other", backend="cpu"))["message"]
    assert "VgfBackend is not registered" in other and "no other delegate" in other
    assert "--threads is more than" in error(CPU, threads=os.cpu_count() + 1)["message"]


@pytest.mark.parametrize("change", ["pte", "input", "shape", "replace", "runner"])
def test_bad_input_is_refused_before_there_is_a_job(lab, tmp_path, change):
    folder, options = copied(CPU, tmp_path / "copy"), {}
    if change == "pte":
        (folder / "model.pte").write_text("version https://example.org/lfs")
    elif change == "input":
        np.save(folder / "input_0.npy", np.zeros((1, 3, 8, 9), "f4"))
    else:
        options = {
            "shape": {"shapes": ["input_0=1,3,9,9"]},
            "replace": {"replace": {"input_0": CPU / "input_1.npy"}},
            "runner": {"runner": "nxlab-stand-in"},
        }[change]
    said = {"pte": "not an ExecuTorch program", "input": r"input_0.npy is float32 \[1, 3, 8, 9\]"}
    with pytest.raises(LabError, match=said.get(change, f"--{change}")):
        finish(lab, folder, **HOST, **options)


def test_the_hosts_own_cpu_is_timed_in_full_and_not_called_emulated(lab):
    latency = passed(finish(lab, CPU, **HOST))["latency_ms"]
    assert (latency["source"], len(latency["samples"])) == ("measured", 5)


def test_threads_are_refused_where_nothing_runs_on_the_cpu(lab):
    with pytest.raises(LabError, match="--threads has no effect"):
        lab.client.submit(lab.client.subject(DATA / "tiny", threads=2), **HOST)


@pytest.mark.parametrize("at_once", [None, 3, 1])
def test_samples_and_sequences_give_pytorchs_outputs_however_they_are_split(lab, at_once):
    options = {**HOST, **QUICK, "scores": ["psnr:1"], **({"samples_per_launch": at_once} if at_once else {})}
    assert psnr_db(passed(finish(lab, CPU, dataset=PROGRAMS / "alone.npz", **options))) > 90
    assert psnr_db(passed(finish(lab, CPU, dataset=PROGRAMS / "fed.npz", feed=["1=1"], **options))) > 90
    if at_once is None:
        assert psnr_db(finish(lab, CPU, dataset=PROGRAMS / "fed.npz", **options)["runs"][0]) < 30


def test_a_comparison_gives_b_the_inputs_of_a(lab, tmp_path):
    other = copied(CPU, tmp_path / "other")
    shutil.rmtree(other / "expected")
    for name in ("input_0.npy", "input_1.npy"):
        np.save(other / name, 1 - np.load(CPU / name))
    job = lab.client.wait(
        lab.client.compare(CPU / "program.json", other / "program.json", **HOST, **QUICK, max_launches=2)[
            "id"
        ]
    )
    (row,) = [one for one in job["runs"][0]["comparison"]["results"] if one["metric"] == "outputs"]
    assert (row["changed"], row["largest_difference"]) == (False, 0)


def test_a_sustained_run(lab, pool):
    run = passed(finish(lab, CPU, device=f"id={pool.ids[1]}", sustain_s=2, warmup=1, threads=1))
    assert run["sustained"]["ended"] == "time" and run["outputs"]["passed"] and run["instructions"]


def test_the_stand_in_runs_the_vgf_delegate_and_the_time_is_split(lab, pool):
    two = {name: values[:2] for name, values in np.load(PROGRAMS / "fed.npz").items()}
    options = {"dataset": two, "feed": ["1=1"], "scores": ["psnr:1"], **QUICK, "launches": 1}
    job = finish(lab, MIXED, device=f"kind=virtual,id={pool.ids[1]}", **options)
    run = passed(job)
    assert run["outputs"]["passed"] and psnr_db(run) > 90 and run["load_ms"] > 0
    assert "stand-in" in job["subjects"][0]["notes"][-1] and "no counters" in run["notes"][0]
    assert [one["kind"] for one in run["instructions"]] == ["partition", "operator", "partition"]
    split = run["split_ms"]
    assert min(split.values()) > 0 and split["partitions"] < split["total"]
    listed = lab.run("layers", job["id"]).stdout
    assert "time split" in listed and "VGF_DISPATCH_AND_WAIT" in listed and "topk.values" in listed


def test_gpu_work_takes_the_registered_executor_runner_that_has_its_delegate(lab, pool, tmp_path):
    """No wheel has the Vulkan delegate, so the stand-in is given its name, and runs XNNPACK's program."""
    folder, options = copied(CPU, tmp_path / "gpu", backend="gpu"), {"device": f"id={pool.ids[0]}", **QUICK}
    with pytest.raises(LabError, match="needs ExecuTorch's executor_runner, built with VulkanBackend"):
        finish(lab, folder, **options)

    phone, own = pool.phones[pool.ids[0]], tmp_path / "own"
    sandbox.run(
        lab_images().client, built(IMAGE).id, ["cp", "-r", "/opt/stand-in/x86_64/.", sandbox.OUT], out=own
    )
    with tarfile.open(libraries := tmp_path / "libraries.tar", "w") as archive:
        for path in own.glob("libexecutorch*"):
            path.chmod(0o644)
            archive.add(path, path.name.replace("libexecutorch", "et"))
    lab_images().client.api.put_archive(phone.device.container_id, "/data/misc", libraries.read_bytes())
    # A registered runner is one file, so this one names its libraries by paths of the same length.
    program = (own / "runner").read_bytes().replace(b"libexecutorch", b"/data/misc/et")
    program = program.replace(b"libvgf.so", b"libm.so.6")
    (own / "untraced").write_bytes(program.replace(b"etdump_path", b"-" * 11))
    assert "Build it with --etdump" in lab.run("runner", "add", own / "untraced", code=2).stderr
    for name, delegate in (("vulkan", b"VulkanBackend"), ("vgf", b"VgfBackend")):
        (own / name).write_bytes(program + delegate)
        listed = lab.json("runner", "add", own / name, "--name", name)["runners"]
    assert [(one["kind"], one["default"]) for one in listed] == [("executor_runner", False)] * 2

    run = passed(finish(lab, folder, dataset=PROGRAMS / "alone.npz", scores=["psnr:1"], **options))
    assert (run["backend"], run["provenance"]["runner_name"]) == ("gpu", "vulkan")
    assert run["outputs"]["passed"] and psnr_db(run) > 90 and run["split_ms"]["partitions"] > 0
    with pytest.raises(LabError, match="not an executor_runner with VulkanBackend"):
        finish(lab, folder, runner="vgf", **options)
    with pytest.raises(LabError, match="That runner takes"):
        lab.finish(lab.client.subject(DATA / "tiny", runner="vgf"), **options)
    assert "cannot run executor_runner" in finish(lab, folder, **HOST)["runs"][0]["error"]["message"]
