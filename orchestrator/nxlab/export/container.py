"""Runs the exporter in a toolchain, and reports the outcome. Its output is untrusted."""

import json
import re
import signal
import tempfile
import threading
from pathlib import Path
from typing import Literal

import docker
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from nxlab.containers import sandbox
from nxlab.containers.images import Image, context_files
from nxlab.documents.export import ExportWarning, LayerLoss, LeftOut, OutputDifference, Validation
from nxlab.errors import Fault
from nxlab.export.request import ExportError, ExportRequest
from nxlab.export.settings import ExportLimits
from nxlab.home import bundled
from nxlab.limits import MAX_JSON_BYTES, MIB
from nxlab.workloads.folders import suffix
from nxlab.workloads.info import Tolerance
from nxlab.workloads.program import Instruction
from nxlab_agent.contract import Progress

LOG = "export.log"
KILLED = "export-killed"
CACHE_LABEL = "nxlab.exports"  # It tells the containers of labs that share an engine apart.
_ANSWER = "answer.json"
_KILLS = (128 + signal.SIGKILL, 128 + signal.SIGTERM)
_STAGE = "nxlab: "
_USER_FRAME = re.compile(rf'File "{sandbox.IN}/model/(.+?)", line (\d+)')
ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # PyTorch's idle threads would spin on cores that the checks need
    # Large tensors then reuse freed memory, where each would have the kernel map and clear its own.
    "MALLOC_MMAP_THRESHOLD_": str(1024 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(256 * MIB),
}
# Where a toolchain has the emulation layer, ExecuTorch's runtime can run what was exported.
_PYTHON = 'eval "$(emulation_layer 2>/dev/null)"; exec python'
_EXPORT = f"{_PYTHON} -m nxlab_export request.json"
_SPARE = ("sh", "-c", f"{_PYTHON} -m nxlab_export.spare request.json {sandbox.WAIT_S}")


class Tensor(BaseModel):
    position: int
    name: str
    vgf_position: int
    uid: str = Field(pattern=r"^(in|out)put_[0-9_]{1,20}$")
    layout: Literal["NCHW", "NHWC"] | None
    scale: float | None
    zero_point: int | None
    tolerance: Tolerance | None
    made_by: str | None
    joined_at: str | None
    shape: list[int] | None = None
    dtype: str | None = None


class Partition(BaseModel):
    vgf: str = Field(pattern=r"^partition_[0-9]{1,6}\.vgf$")
    inputs: int
    outputs: int


class Made(BaseModel):
    precision: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    unused_inputs: list[int] = []
    expected_by: str | None
    calibration_samples: int | None
    calibrated_on: str | None
    calibrated_by: Literal["calibration", "dataset", "example"] | None
    held_out_samples: int
    example_judges: bool
    has_dataset: bool
    precision_stated: bool
    layer_precision: dict[str, str] = {}
    lost_in: list[LayerLoss] | None
    against_float: list[OutputDifference] | None
    against_tosa: list[OutputDifference] | None
    validation: Validation | None
    instructions: list[Instruction] = []
    stateful: bool = False
    partitions: list[Partition] = []
    left_out: list[LeftOut] = []
    warnings: list[ExportWarning]


class _Refusal(BaseModel):
    kind: Literal["input", "workload"]
    code: str = Field(pattern=r"^[a-z-]{1,40}$")
    message: str


def code_folder() -> Path:
    """Returns the exporter's code, which is sent in with each run so that a lab's own toolchain needs none of ours."""
    return bundled("images") / "exporter"


def run(
    client: docker.DockerClient,
    image: Image,
    toolchain: str,
    request: ExportRequest,
    limits: ExportLimits,
    out: Path,
    progress: Progress,
    cancel: threading.Event,
    spare: sandbox.Spare,
    cache: Path,
) -> Made:
    lines: list[str] = []

    def heard(line: str) -> None:
        lines.append(line)
        if line.startswith(_STAGE):
            progress(line.removeprefix(_STAGE))

    bounds = sandbox.Limits(memory_bytes=limits.memory_mb * MIB, timeout_s=limits.timeout_s)
    recipe = sandbox.Recipe(image.id, _SPARE, context_files(code_folder()), bounds, ENVIRONMENT)
    # People edit these and export again, and PyTorch's imports take longer than a small model does.
    spared = limits.spare and suffix(request.entry) in (".py", ".pt2")
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        outcome = sandbox.run(
            client,
            image.id,
            ["sh", "-c", _EXPORT],
            inputs=files_for(request, limits, Path(scratch)),
            out=out,
            limits=bounds,
            environment=ENVIRONMENT,
            progress=heard,
            cancel=cancel,
            labels={CACHE_LABEL: str(cache)},
            spare=spare.take(recipe) if spared else None,
        )
    if spared:
        spare.start(client, recipe)
    (out / LOG).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    answer = _take_answer(out / _ANSWER)
    if outcome.ok and isinstance(answer, Made):
        return answer

    refusal = answer if isinstance(answer, _Refusal) and not outcome.out_of_memory else None
    if refusal:
        kind, code = Fault(refusal.kind), refusal.code
        message = sandbox.printable(refusal.message.encode(errors="replace"))
    else:
        kind, code, message = _explain(outcome, lines, request.entry, limits)
    to_repeat = f"\nToolchain: {image.name} ({image.tag}). To repeat it: {request.command(toolchain)}"
    raise ExportError(kind, code, message, out, "" if kind == Fault.INPUT else to_repeat)


def files_for(request: ExportRequest, limits: ExportLimits, scratch: Path) -> dict[str, Path | bytes]:
    inputs: dict[str, Path | bytes] = {
        **context_files(code_folder()),
        **{f"model/{name}": file.path for name, file in request.files.items()},
    }
    described = {}
    for role, samples in request.samples.items():
        described[role], files = samples.for_container(
            scratch / role, whole=role == "dataset", in_order=bool(request.feed)
        )
        inputs |= {f"{role}/{name}": path for name, path in files.items()}
    told = {**request.options, "samples": described, "timeout_s": limits.timeout_s}
    return inputs | {"request.json": json.dumps(told).encode(), "ready": b""}


def _take_answer(path: Path) -> Made | _Refusal | None:
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        text = stream.read(MAX_JSON_BYTES)
    path.unlink()
    try:
        return TypeAdapter[Made | _Refusal](Made | _Refusal).validate_json(text)
    except ValidationError:
        return None


def _explain(
    outcome: sandbox.Exit, lines: list[str], entry: str, limits: ExportLimits
) -> tuple[Fault, str, str]:
    """Words the error for an exporter that died before it could report one."""
    stages = [line.removeprefix(_STAGE) for line in lines if line.startswith(_STAGE)]
    where = f" Last step: {stages[-1]}." if stages else ""
    # Shortly before the time limit, and on a crash, the exporter prints its stack, innermost frame first.
    dump = "\n".join(lines).rpartition("(most recent call first)")
    if dump[1] and (frame := _USER_FRAME.search(dump[2])):
        where += f" It was in {frame[1]}, line {frame[2]}."
    subject = f"The export of {entry}"
    if outcome.timed_out:
        cure = "If it only needs longer, raise timeout_s under [export] in lab.toml."
        message = f"{subject} was stopped at its time limit of {limits.timeout_s:g} s.{where} {cure}"
        return Fault.WORKLOAD, "export-timeout", message
    if outcome.out_of_memory:
        cure = "Use a smaller input, or raise memory_mb under [export] in lab.toml."
        message = f"{subject} was stopped at its memory limit of {limits.memory_mb} MB.{where} {cure}"
        return Fault.WORKLOAD, "export-memory", message
    code = outcome.exit_code or 0
    ending = f"signal {signal.Signals(code - 128).name}" if 128 < code < 160 else f"exit code {code}"
    tail = "\n".join(line[:300] for line in lines[-8:])
    if code in _KILLS:
        message = (
            f"{subject} was killed from outside ({ending}).{where} Find what stops the lab's containers."
        )
        return Fault.LAB, KILLED, message
    if not stages:
        message = f"The toolchain could not start the exporter ({ending}). It printed:\n{tail}"
        return Fault.LAB, "bad-toolchain", message
    cure = "Unless the model's own code did that, try another --precision or --toolchain."
    return (
        Fault.WORKLOAD,
        "export-crashed",
        f"{subject} crashed.{where} {cure} It ended with {ending}, after:\n{tail}",
    )
