"""This is how the two runners of a .pte are started, and what their exits mean."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nxlab.documents.export import CPU_BACKENDS
from nxlab.errors import Fault, InputError, LabError
from nxlab.runtimes.executorch import raw, timing
from nxlab.runtimes.executorch.prepare import prepare
from nxlab.runtimes.executorch.samples import ProgramBatcher, Samples
from nxlab.runtimes.executorch.timing import ETDUMP, REPORT
from nxlab.runtimes.interface import NamedFile, Runtime
from nxlab.workloads import program
from nxlab.workloads.scenario import PROGRAM
from nxlab_agent.contract import (
    OUTPUTS,
    Argument,
    CaptureRequest,
    Command,
    Conditions,
    Exit,
    File,
    Folder,
    Launch,
    LaunchResult,
    Payload,
)

# These are exit codes of images/runner-executorch/runner.cpp.
_NOT_LOADED, _TOO_FEW_CORES, _MISFIT = 3, 4, 5


class _ExecuTorch:
    title: str
    error_mark = "E 00:"  # ExecuTorch starts a line with its level and the time since it began
    service = None
    uses_capture_layer = False

    prepare = staticmethod(prepare)
    batch = ProgramBatcher

    def with_inputs(
        self, payload: Payload, sources: Mapping[str, NamedFile | None], scratch: Path
    ) -> Payload:
        files = dict(payload.files)
        for at, tensor in enumerate(_program_of(payload).inputs):
            if tensor.uid in sources:
                values = file.path if (file := sources[tensor.uid]) else np.zeros(tensor.shape, tensor.dtype)
                files[raw.input_name(at)] = File.of(raw.write(scratch / f"{at}.bin", [values]))
        return Payload(files, payload.outputs)

    def receive(self, launch: Launch, result: LaunchResult, folder: Path) -> LaunchResult:
        """Gives the outputs the names and the form that the workload declares. Samples' are left to `unpack`."""
        if isinstance(launch.payload, Samples):
            return result
        tensors = dict(zip(launch.payload.outputs, _program_of(launch.payload).outputs, strict=True))
        for name, tensor in tensors.items():
            if (source := folder / OUTPUTS / name).is_file():
                draft = source.rename(folder / name)
                raw.to_npy(draft, tensor, [folder / OUTPUTS / tensor.file])
                draft.unlink()
        hashes = {
            tensors[name].file: sha256 for name, sha256 in result.output_hashes.items() if name in tensors
        }
        return dataclasses.replace(result, output_hashes=hashes)

    def _options(self, payload: Payload, iterations: int) -> dict[str, Argument]:
        described = _program_of(payload)
        inputs = [(",", Folder.PAYLOAD, f"/{raw.input_name(at)}") for at in range(len(described.inputs))]
        return {
            "--model_path": (Folder.PAYLOAD, f"/{raw.PTE}"),
            "--method_name": ("forward",),
            "--inputs": sum(inputs, ())[1:] or ("",),
            "--output_file": (Folder.LAUNCH, f"/{OUTPUTS}/{raw.OUTPUT_BASE}"),
            "--num_executions": (str(iterations),),
            "--cpu_threads": (str(described.threads or -1),),
            "--print_output": ("none",),
        }

    def _failure(self, ended: Exit, cure: str) -> LabError:
        how = ended.crash or f"exit code {ended.code}"
        what = "crashed" if ended.crash else "failed"
        message = f"{self.title} {what} {ended.where}, with {how}. {_cause(ended)} {cure}"
        return LabError(
            Fault.WORKLOAD, "crash" if ended.crash else "runner-failed", " ".join(message.split())
        )


@dataclass(frozen=True)
class _OwnRunner(_ExecuTorch):
    title = "nxlab's ExecuTorch runner"

    read = staticmethod(timing.from_report)

    def command(self, payload: Payload, iterations: int, capture: CaptureRequest | None = None) -> Command:
        """Tracing slows the operators down, so only a capturing launch does it."""
        options = self._options(payload, iterations) | {"--report": (Folder.LAUNCH, f"/{REPORT}")}
        if capture:
            options["--etdump_path"] = (Folder.LAUNCH, f"/{ETDUMP}")
        if isinstance(payload, Samples) and iterations > 1:
            options |= {"--each": ("1",), "--feeds": (",".join(map(str, payload.feeds)),)}
        return Command(_words(options), iterations, results=(ETDUMP, REPORT) if capture else (REPORT,))

    def receive(self, launch: Launch, result: LaunchResult, folder: Path) -> LaunchResult:
        with contextlib.suppress(LabError):  # `read` says what is wrong with it
            report = timing.read_report(folder)
            used: Conditions = {"threads": report.threads, "cores": ",".join(map(str, report.cores))}
            result = dataclasses.replace(result, conditions=result.conditions | used)
        return super().receive(launch, result, folder)

    def judge_exit(self, ended: Exit) -> LabError | None:
        if ended.code == 0:
            return None
        if ended.code == _TOO_FEW_CORES:
            return InputError(f"--threads is more than the device allows {ended.where}. {_cause(ended)}")
        cures = {
            _NOT_LOADED: "The runner is ExecuTorch 1.5.1 with XNNPACK, and has no other delegate or custom operator.",
            _MISFIT: f"{PROGRAM} does not describe this .pte. Export the model again.",
        }
        return self._failure(ended, cures.get(ended.code or 0, ""))


@dataclass(frozen=True)
class _ExecutorRunner(_ExecuTorch):
    title = "executor_runner"

    read = staticmethod(timing.from_etdump)

    def command(self, payload: Payload, iterations: int, capture: CaptureRequest | None = None) -> Command:
        """NX's counters are collected inside the timed call, so only a capturing launch asks for them."""
        options = self._options(payload, iterations) | {"--etdump_path": (Folder.LAUNCH, f"/{ETDUMP}")}
        environment = (
            ("EXECUTORCH_VGF_ENABLE_NEURAL_STATISTICS", "1"),
            ("EXECUTORCH_VGF_NEURAL_STATISTICS_MODE", str(capture and capture.mode)),
        )
        return Command(_words(options), iterations, (ETDUMP,), environment=environment if capture else ())

    def receive(self, launch: Launch, result: LaunchResult, folder: Path) -> LaunchResult:
        if threads := _program_of(launch.payload).threads:
            result = dataclasses.replace(result, conditions=result.conditions | {"threads": threads})
        return super().receive(launch, result, folder)

    def judge_exit(self, ended: Exit) -> LabError | None:
        """It aborts on most failures, and Android's builds tell only logcat why."""
        if ended.code == 0:
            return None
        cure = "Check that it was built with this backend's delegate and the model's kernels."
        return self._failure(ended, f"{cure} After a crash on a phone, evidence/ has its log.")


def _program_of(payload: Payload) -> program.Program:
    return program.stored(payload.files[PROGRAM].path)


def _words(options: Mapping[str, Argument]) -> tuple[Argument, ...]:
    return tuple(word for flag, value in options.items() for word in ((flag,), value))


def _cause(ended: Exit) -> str:
    """Gives its last errors, without the time and the source line with which each begins."""
    errors = [line.partition("] ")[2] for line in ended.log.splitlines() if line.startswith(("E 0", "F 0"))]
    return " ".join(errors[-3:])[:1000] or ended.cause


@functools.cache
def runtime_of(backend: str) -> Runtime:
    return _OwnRunner() if backend in CPU_BACKENDS else _ExecutorRunner()
