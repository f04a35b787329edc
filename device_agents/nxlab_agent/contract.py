"""What the coordinator asks of a device, whatever its kind."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from nxlab_agent.archives import digest_and_size
from nxlab_agent.errors import LabError

Progress = Callable[[str], None]
Reading = str | int | float | bool | None
Conditions = dict[str, Reading]  # flat, units in the names, None where unknown

# In a launch's folder.
PROFILING = "profiling.json"
PERF_COUNTERS = "perf-counters.json"
DEVICE_LOG = "device.log"
OUTPUTS = "outputs"
CAPTURE = "capture"
# Beside the launches' folders: the system's log, the exit reasons and the raw report.
EVIDENCE = "evidence"

# From these, a cooling device is taken to be answering heat.
_COOLED_CHIP_C, _COOLED_SKIN_C = 55, 40


@dataclass(frozen=True)
class File:
    path: Path
    sha256: str
    size: int

    @classmethod
    def of(cls, path: Path) -> "File":
        return cls(path, *digest_and_size(path))


class RunnerKind(StrEnum):
    APK = "apk"
    EXECUTABLE = "executable"  # run by the shell, where the capture layer cannot load


@dataclass(frozen=True)
class Runner:
    """A part that is None is not installed: the phone's own is used. An executable stands alone."""

    apk: File | None = None
    layer: File | None = None
    executable: File | None = None

    @property
    def kind(self) -> RunnerKind:
        return RunnerKind.EXECUTABLE if self.executable else RunnerKind.APK


@dataclass(frozen=True)
class Payload:
    """A workload as a device needs it."""

    files: Mapping[str, File]  # by relative POSIX path; the scenario is `scenario.json`
    outputs: tuple[str, ...]  # each `dst`, relative; its folders must be made before the run


@dataclass(frozen=True)
class CaptureRequest:
    mode: int
    first: int  # executed indexes, inclusive
    last: int


@dataclass(frozen=True)
class Launch:
    name: str  # [a-z0-9-]+, unique in its batch
    payload: Payload
    iterations: int  # warm-up included
    timeout_s: float
    capture: CaptureRequest | None = None  # None: a timing launch, with the layer off
    keep_outputs: bool = False


@dataclass(frozen=True)
class Fence:
    """A device refuses a number below the highest it has seen in the same epoch."""

    epoch: str
    number: int


@dataclass(frozen=True)
class HeatLimits:
    """Whole degrees, as the phone's shell counts. A chip is a GPU or an NPU; a CPU's reading jumps too much."""

    max_chip_c: int = 80  # from here, nothing is timed
    max_skin_c: int = 45
    safe_chip_c: int = 100  # from here, a sustained run stops
    safe_skin_c: int = 50  # the battery too
    min_clock_percent: int = 100  # with a clock's limit lowered below this, nothing is timed


@dataclass(frozen=True)
class Heat:
    """One reading of a phone's thermal service and clock limits."""

    status: int | None = None  # 0 is none, 6 is shutdown
    temperatures_c: dict[str, float] = field(default_factory=dict)  # the hottest sensor of each kind
    cooling: tuple[str, ...] = ()  # the cooling devices that are slowing a CPU, GPU or NPU
    clock_percent: int = 100  # of the most lowered clock limit; 100 where none is, or none can be read

    def is_capped(self, limits: HeatLimits) -> bool:
        """Vendors lower the limits themselves, with the status and every cooling device at 0."""
        return self.clock_percent < limits.min_clock_percent

    def exceeds(self, limits: HeatLimits) -> bool:
        """A cooling device can stand high on a cool phone, so it counts only on a warm one."""
        chip_c = max(self.temperatures_c.get("gpu", 0), self.temperatures_c.get("npu", 0))
        skin_c = self.temperatures_c.get("skin", 0)
        is_cooled = bool(self.cooling) and (chip_c >= _COOLED_CHIP_C or skin_c >= _COOLED_SKIN_C)
        is_hot = bool(self.status) or chip_c >= limits.max_chip_c or skin_c >= limits.max_skin_c
        return is_hot or is_cooled or self.is_capped(limits)

    def __str__(self) -> str:
        parts = [f"thermal status {'unknown' if self.status is None else self.status}"]
        for kind, name in (("gpu", "GPU"), ("npu", "NPU"), ("skin", "skin")):
            parts += [f"{name} {self.temperatures_c[kind]:.1f} °C"] if kind in self.temperatures_c else []
        parts += [f"cooling devices at work: {' '.join(self.cooling)}"] if self.cooling else []
        parts += [f"clock limit lowered to {self.clock_percent} %"] if self.clock_percent < 100 else []
        return ", ".join(parts)


@dataclass(frozen=True)
class Sustain:
    """The launches follow each other with no cooling or redo. Those left when time is up are skipped."""

    seconds: float
    continues: bool = False  # an earlier batch began the run, so the first launch does not wait either


@dataclass(frozen=True)
class Policy:
    cache_cap_kib: int = 2 * 1024 * 1024
    cooling_deadline_s: int = 300
    max_redos: int = 2  # per launch
    allow_uninstall: bool = False
    heat: HeatLimits = HeatLimits()
    trace: bool = False  # the evidence also holds each command and its output, and the whole log


@dataclass(frozen=True)
class Admission:
    """A probe within the batch's own call, for a device that gives a boot id. It saves a round trip."""

    boot_id: str  # as last probed; with another, even the lock waits for `check`
    check: Callable[["Probe"], None]  # if it raises, nothing is installed, set or launched


@dataclass(frozen=True)
class Batch:
    attempt: str  # [a-z0-9-]+
    index: int
    fence: Fence
    runner: Runner
    launches: tuple[Launch, ...]
    policy: Policy = Policy()
    sustain: Sustain | None = None
    keep_hot: bool = False  # its times are no result, so a launch that ends too hot is not redone
    admission: Admission | None = None


@dataclass(frozen=True)
class LaunchResult:
    """Its files are in `<destination>/<name>/`. Only a launch with no error may be read as a result."""

    name: str
    error: LabError | None
    conditions: Conditions
    redos: int = 0
    output_hashes: Mapping[str, str] = field(default_factory=dict)  # of every launch, kept or not


@dataclass(frozen=True)
class BatchResult:
    launches: tuple[LaunchResult, ...]  # in order, ending at the first error, or where a sustained run ends
    apk_sha256: str | None  # or the executable's
    layer_sha256: str | None
    firmware: str | None  # as it was during the batch
    conditions: Conditions


@dataclass(frozen=True)
class Identity:
    hardware_id: str | None  # ro.serialno; None where it is missing or known not to be unique
    model: str
    gpu: str | None
    android: str | None
    firmware: str | None
    emulated: bool  # an emulator or a virtual device, by its own properties


@dataclass(frozen=True)
class Health:
    booted: bool = True
    unlocked: bool = True
    battery_percent: int | None = None
    charging: bool | None = None
    temperature_c: float | None = None
    thermal_status: int | None = None
    free_kib: int | None = None
    nx: bool | None = None
    runner_installed: bool | None = None
    lock_epoch: str | None = None  # of the lab whose script is alive on the device
    dirty: bool = False  # a dead attempt left an undo record, a lock or files: `recover` is due
    heat: Heat | None = None
    boot_id: str | None = None  # tells one phone on two routes from two phones with one serial number

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Health":
        """The reverse of `asdict`, by way of JSON."""
        heat = fields["heat"]
        heat = heat and Heat(**{**heat, "cooling": tuple(heat["cooling"])})
        return cls(**{**fields, "heat": heat})


@dataclass(frozen=True)
class Probe:
    identity: Identity
    health: Health


class Driver(Protocol):
    """Every call has a deadline and raises only LabError."""

    def probe(self) -> Probe:
        """Changes nothing."""

    def snapshot(self) -> dict[str, str | None]:
        """The settings that profiling by hand changes."""

    def restore(self, snapshot: Mapping[str, str | None]) -> None:
        """Stops the runner and puts those settings back."""

    def recover(self, fence: Fence) -> None:
        """Ends this lab's work below `fence`, and any dead lab's; replays undo records; removes leftovers.

        Another lab's live work is left alone.
        """

    def run(
        self, batch: Batch, destination: Path, cancel: threading.Event, progress: Progress
    ) -> BatchResult:
        """Runs the batch, or attaches to it if it is in progress, and leaves the device as it found it.

        Whatever it could learn of the batch is in `destination`, even if it raises.

        Raises CancelledError once the device is restored; code `busy` if another lab holds the device; code
        `stale-fence` if a later attempt has been there.
        """
