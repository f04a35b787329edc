"""Runs the arm64 build of nxlab's runner under QEMU, with the command that a phone would be given."""

import json
import shutil
import subprocess

import numpy as np

from nxlab.containers import sandbox
from nxlab.runners.linked import IMAGE
from nxlab.runtimes.executorch.runtime import runtime_of
from nxlab.workloads.scenario import PROGRAM
from nxlab_agent.contract import OUTPUTS, File, Folder, Launch, LaunchResult, Payload
from support import needs
from support.images import built, lab_images


def fetch_runner(folder):
    if not shutil.which("qemu-aarch64"):
        needs.missing("qemu-user")
    command = ["cp", "-r", "/opt/runner/aarch64/.", sandbox.OUT]
    assert sandbox.run(lab_images().client, built(IMAGE).id, command, out=folder).ok
    (folder / "loader").chmod(0o700)
    return folder


def run(runner, source, work, cpu, *, threads=None, system=None):
    """Gives the outputs and the conditions of one iteration. Files under `system` hide this machine's."""
    runtime = runtime_of(json.loads((source / PROGRAM).read_text())["backend"])
    files = {path.relative_to(source).as_posix(): path for path in source.rglob("*") if path.is_file()}
    workload = runtime.prepare(
        files, PROGRAM, work / "made", shapes=(), inputs={}, replace={}, threads=threads
    )
    for name in workload.info.shipped:
        (work / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "in" / name).symlink_to(workload.files[name])
    (work / "out" / OUTPUTS).mkdir(parents=True)
    payload = Payload({PROGRAM: File.of(workload.files[PROGRAM])}, tuple(workload.info.saved))
    launch = Launch("launch", payload, runtime.command(payload, 1), 60)
    folders = {Folder.PAYLOAD: work / "in", Folder.LAUNCH: work / "out"}
    words = ["".join(str(folders.get(part, part)) for part in parts) for parts in launch.command.arguments]
    qemu = ["qemu-aarch64", "-cpu", cpu, *(["-L", system] if system else [])]
    start = [runner / "loader", "--inhibit-cache", "--library-path", runner, runner / "runner"]
    subprocess.run([*qemu, *start, *words], check=True, env={"PATH": "/usr/bin"})
    result = runtime.receive(launch, LaunchResult(launch.name, None, {}), work / "out")
    return [np.load(work / "out" / OUTPUTS / name) for name in workload.info.outputs], result.conditions
