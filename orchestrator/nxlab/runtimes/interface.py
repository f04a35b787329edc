"""A runtime owns one program's command line, files and exits. Jobs reach the program through this interface."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from nxlab.documents.results import Timing
from nxlab.errors import Fault, LabError
from nxlab.stats.trends import drift_percent
from nxlab.workloads.fitting import Fitted
from nxlab.workloads.folders import suffix
from nxlab.workloads.info import WorkloadInfo
from nxlab.workloads.ports import Port
from nxlab_agent.contract import CaptureRequest, Command, File, Launch, LaunchResult, Payload, Program


@dataclass(frozen=True)
class NamedFile:
    name: str  # as the user knows it
    path: Path


@dataclass(frozen=True)
class Workload:
    files: dict[str, Path]  # a workload folder, by relative POSIX path; equal workloads have equal bytes
    info: WorkloadInfo


@dataclass(frozen=True)
class LaunchTiming:
    iterations_ms: list[float]  # the timed ones; each is the sum of its dispatches
    dispatches: list[tuple[str, str]]  # the name and type of each dispatch in an iteration
    dispatch_medians_ms: list[float]
    compile_ms: float | None
    session_memory_bytes: int | None
    load_ms: float | None = None  # from opening the model until it is ready to run
    peak_memory_bytes: int | None = None  # of the whole process

    @property
    def sample_ms(self) -> float:
        return statistics.median(self.iterations_ms)


@dataclass(frozen=True)
class Packed:
    """One launch of this payload runs several samples."""

    payload: Payload
    iterations: int
    # Given the launch's outputs, it returns a folder in which they are named by `output_name`.
    unpack: Callable[[Path], Path]


class Batcher(Protocol):
    """A batcher puts a data set's samples into launches. Replay needs it to answer alike each time."""

    @property
    def most_samples(self) -> int:
        """No launch can take more samples than this, whatever the device."""

    def cost(self, timing: LaunchTiming) -> tuple[int, float]:
        """Estimates from a timed launch the bytes and milliseconds that each sample adds."""

    def pack(self, samples: range, last_output: Callable[[Port], Path] | None, scratch: Path) -> Packed:
        """`last_output` finds an output of the sample before these, if there was one. Raises MisfitError."""


class Runtime(Program, Protocol):
    """As a `Program`, it also has `judge_exit`, which the drivers call."""

    @property
    def uses_capture_layer(self) -> bool:
        """Without it, a capturing launch differs from a timed one only by its command."""

    def prepare(
        self,
        files: Mapping[str, Path],
        entry: str,
        scratch: Path,
        *,
        shapes: Sequence[str],
        inputs: Mapping[str, NamedFile],
        replace: Mapping[str, NamedFile],
        threads: int | None,
    ) -> Workload:
        """Checks uploaded files, applies the options of those names, and gives a self-contained workload."""

    def with_inputs(
        self, payload: Payload, sources: Mapping[str, NamedFile | None], scratch: Path
    ) -> Payload:
        """Gives the inputs with these uids other stored values. None stands for zeros."""

    def command(self, payload: Payload, iterations: int, capture: CaptureRequest | None = None) -> Command:
        """Writes the command of a launch that runs the payload that many times."""

    def receive(self, launch: Launch, result: LaunchResult, folder: Path) -> LaunchResult:
        """Puts a launch's files, just fetched, into the form in which they are kept."""

    def read(self, folder: Path, warmup: int, repeat: int) -> LaunchTiming:
        """Reads a launch's folder, and raises LabError unless it holds just those iterations."""

    def batch(self, files: Mapping[str, File], info: WorkloadInfo, data: Fitted) -> Batcher:
        """`files` are those of the workload's payload."""


def output_name(port: Port, frame: int) -> str:
    """Names an output of one of a launch's samples, which count from 0."""
    return f"{frame}-{port.position}{suffix(port.dst or '') if port.kind == 'image' else '.npy'}"


def summarise(launches: Sequence[LaunchTiming], emulated: bool) -> Timing:
    """A launch is one sample, which is the median of its timed iterations."""
    first = launches[0]
    if any(launch.dispatches != first.dispatches for launch in launches):
        message = "The runner lists other dispatches in one launch than in another, so there is no timing."
        raise LabError(Fault.DEVICE, "timing-inconsistent", message)
    samples = [launch.sample_ms for launch in launches]
    median = statistics.median(samples)
    drifts = [drift for launch in launches if (drift := drift_percent(launch.iterations_ms)) is not None]
    compile_ms = [launch.compile_ms for launch in launches if launch.compile_ms is not None]
    memory = [launch.session_memory_bytes for launch in launches if launch.session_memory_bytes is not None]
    timing: Timing = {
        "latency_ms": {
            "median": median,
            "p95": float(np.percentile(np.concatenate([launch.iterations_ms for launch in launches]), 95)),
            "min": min(samples),
            "max": max(samples),
            "spread_percent": 100 * statistics.stdev(samples) / median if len(samples) > 1 else None,
            "drift_percent": statistics.median(drifts) if drifts else None,
            "samples": samples,
            "source": "emulated" if emulated else "measured",
        },
        "dispatches": [
            {
                "position": position,
                "name": name,
                "type": kind,
                "median_ms": statistics.median(launch.dispatch_medians_ms[position] for launch in launches),
            }
            for position, (name, kind) in enumerate(first.dispatches)
        ],
        "compile_ms": statistics.median(compile_ms) if compile_ms else None,
        "session_memory_bytes": max(memory, default=None),
    }
    if loads_ms := [launch.load_ms for launch in launches if launch.load_ms is not None]:
        # Cold caches and other work only ever add to a load, so the fastest is the one that repeats.
        timing["load_ms"] = min(loads_ms)
    if peaks := [launch.peak_memory_bytes for launch in launches if launch.peak_memory_bytes is not None]:
        timing["peak_memory_bytes"] = statistics.median_high(peaks)
    return timing
