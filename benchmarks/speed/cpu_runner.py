"""Times nxlab's runner beside ExecuTorch's own Python runtime, on the same .pte and threads.

Both run in one container of the toolchain's image, in turns, each in a process that has warmed up. A turn gives the
median of its iterations, as a launch does, and the figure is the median of the turns.
"""

import json
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import labs
from benchmarks.speed.figures import Figure, require
from benchmarks.speed.releases import ROOT

from nxlab.containers import sandbox
from nxlab.runners.linked import IMAGE
from nxlab.workloads.formats import DEFAULT

_IN_IMAGE = b"""
import json, os, shutil, statistics, subprocess, sys, time
import numpy, torch
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
from executorch.runtime import Runtime

rounds, warmup, repeat, *counts = map(int, sys.argv[1:])
shutil.copytree("runner", "/tmp/runner")
os.chmod("/tmp/runner/loader", 0o700)
(values := numpy.load("input_0.npy")).tofile("/tmp/input.bin")
found, allowed = {}, os.sched_getaffinity(0)
for threads in counts:
    ours, theirs, method = [], [], None
    for _ in range(rounds):
        os.sched_setaffinity(0, allowed)
        subprocess.run(
            ["/tmp/runner/loader", "--library-path", "/tmp/runner", "/tmp/runner/runner", "--model_path", "model.pte",
             "--inputs", "/tmp/input.bin", "--output_file", "/tmp/output", "--report", "/tmp/report.json",
             "--num_executions", str(warmup + repeat), "--cpu_threads", str(threads)], check=True)
        report = json.load(open("/tmp/report.json"))
        ours.append(statistics.median(report["iterations_ms"][warmup:]) / 1000)
        os.sched_setaffinity(0, report["cores"])
        if method is None:
            _unsafe_reset_threadpool(threads)
            program = Runtime.get().load_program("model.pte")
            method = program.load_method("forward")
        inputs, times = [torch.from_numpy(values)], []
        for _ in range(warmup + repeat):
            started = time.perf_counter()
            (output,) = method.execute(inputs)
            times.append(time.perf_counter() - started)
        theirs.append(statistics.median(times[warmup:]))
        assert output.numpy().tobytes() == open("/tmp/output-0.bin", "rb").read(), "their outputs differ"
    found[threads] = ours, theirs
json.dump(found, open("/work/out/times.json", "w"))
"""


def latency(toy: bool) -> Iterator[Figure]:
    model = ROOT / ("examples/models/conv_int8.py" if toy else "benchmarks/lowering/resnet18.py")
    with labs.coordinator() as lab, labs.scratch() as folder:
        job = lab.passed(lab.client.export(lab.client.subject(model, backend="cpu")))
        lab.client.fetch(job["id"], folder / "export")
        yield from of_export("A small model" if toy else "ResNet-18", folder / "export", 1 if toy else 15)


def of_export(name: str, export: Path, rounds: int) -> Iterator[Figure]:
    with labs.scratch() as folder:
        images, copy = labs.images(folder), ["cp", "-r", "/opt/runner/x86_64/.", sandbox.OUT]
        sandbox.run(images.client, images.ensure(IMAGE, labs.note).id, copy, out=folder / "runner")
        files: dict[str, Path | bytes] = {
            "runner": folder / "runner",
            **{one: export / one for one in ("model.pte", "input_0.npy")},
        }
        counts = sorted({1, len(os.sched_getaffinity(0))})
        command = ["python", "take_turns.py", *map(str, (rounds, 3, 10, *counts))]
        image, inputs = images.ensure(DEFAULT, labs.note), {**files, "take_turns.py": _IN_IMAGE}
        outcome = sandbox.run(images.client, image.id, command, inputs=inputs, out=folder / "out")
        require(outcome.ok, f"the timing failed: {outcome.tail}")
        for threads, (ours, theirs) in json.loads((folder / "out/times.json").read_text()).items():
            what = f"{name} on XNNPACK, threads: {threads}, against ExecuTorch's Python runtime"
            yield Figure.slowdown(what, "none", statistics.median(ours), statistics.median(theirs), 1.05)
