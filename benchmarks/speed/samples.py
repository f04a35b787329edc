"""What a data set costs: device time against a launch for each sample, and the coordinator's memory."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, require
from benchmarks.speed.releases import ROOT

from nxlab.documents.jobs import Job
from nxlab.spec.options import Options

_TINY = ROOT / "tests/data/tiny"
_ONCE: Options = {"device": "kind=virtual", "launches": 1, "warmup": 0, "repeat": 1, "capture": False}
_SHAPE = [1, 32, 32, 3]
_FLAT_MB = 20
_DIM = """#version 460
#extension GL_ARM_tensors : require
layout(local_size_x = 32) in;
layout(set = 0, binding = 0) readonly uniform tensorARM<float, 4> image;
layout(set = 0, binding = 1) writeonly uniform tensorARM<float, 4> dimmed;
void main() {
    uint at[] = uint[](0, gl_GlobalInvocationID.y, gl_GlobalInvocationID.x, gl_GlobalInvocationID.z);
    float value;
    tensorReadARM(image, at, value);
    tensorWriteARM(dimmed, at, 0.9 * value);
}
"""


@contextmanager
def _lab() -> Iterator[labs.Coordinator]:
    """With one virtual device that really runs every launch."""
    with labs.coordinator() as lab:
        try:
            lab.client.virtual_up(1)
            lab.until_idle(1)
            yield lab
        finally:
            lab.client.virtual_down()


def _held_s(job: Job) -> float:
    (attempt,) = job["runs"][0]["attempts"]
    start, end = (datetime.fromisoformat(attempt[key] or "") for key in ("started_at", "released_at"))
    return (end - start).total_seconds()


def device_time(toy: bool) -> Iterator[Figure]:
    count = 3 if toy else 100
    with labs.scratch() as folder, _lab() as lab:
        np.savez(
            folder / "set.npz", input_0=np.random.default_rng(0).integers(-128, 128, (count, *_SHAPE), "i1")
        )
        lab.passed(lab.client.submit(_TINY, **_ONCE))  # installs the runner, and fills the shader cache
        together = lab.passed(
            lab.client.submit(lab.client.subject(_TINY, dataset=folder / "set.npz"), **_ONCE)
        )
        quality = together["runs"][0]["quality"]
        require(quality and quality["samples"] == count, "the data set did not run")
        # Kinder than a real loop: one batch, with no input to send and no output to fetch for each sample.
        apart = lab.passed(lab.client.submit(_TINY, **_ONCE | {"launches": count}))
    what = f"Device time for {count} samples, against a launch for each"
    yield Figure.speedup(what, "virtual", _held_s(together), _held_s(apart), 8)


def memory(toy: bool) -> Iterator[Figure]:
    counts = (2, 20) if toy else (1000, 10_000)
    few, many = map(_peak_mb, counts)
    yield Figure(
        f"Peak coordinator memory for {counts[1]:,} samples, against {counts[0]:,}",
        "virtual",
        f"{many:.0f} MB",
        f"{few:.0f} MB",
        f"{many - few:.0f} MB more",
        f"at most {_FLAT_MB} MB more",
        many - few <= _FLAT_MB,
    )


def _peak_mb(count: int) -> float:
    with labs.scratch() as folder, _lab() as lab:
        images = np.random.default_rng(0).random((count, *_SHAPE), "f4")
        np.savez(folder / "set.npz", input_0=images, target_0=images)
        subject = lab.client.subject(dimmer(folder, _SHAPE), dataset=folder / "set.npz")
        job = lab.passed(lab.client.submit(subject, **_ONCE | {"scores": ["psnr", "ssim"]}))
        quality = job["runs"][0]["quality"]
        require(quality and abs(quality["scores"][0]["value"] - 24.77) < 0.1, "the PSNR is not that of 0.9 x")
        return lab.peak_mb()


def dimmer(folder: Path, shape: list[int]) -> Path:
    """One shader, which lavapipe sets up far sooner than a graph."""
    tensor = {"format": "VK_FORMAT_R32_SFLOAT", "dims": shape}
    resources = [
        {"shader": {"uid": "dim", "src": "dim.comp", "type": "GLSL"}},
        {"tensor": {"uid": "image", "shader_access": "readonly", **tensor}},
        {"tensor": {"uid": "dimmed", "shader_access": "writeonly", "dst": "dimmed.npy", **tensor}},
    ]
    bindings = [{"set": 0, "id": n, "resource_ref": uid} for n, uid in enumerate(("image", "dimmed"))]
    command = {
        "dispatch_compute": {
            "shader_ref": "dim",
            "rangeND": [shape[2] // 32, shape[1], 3],
            "bindings": bindings,
        }
    }
    (folder / "dim.comp").write_text(_DIM)
    (folder / "scenario.json").write_text(json.dumps({"resources": resources, "commands": [command]}))
    return folder / "scenario.json"
