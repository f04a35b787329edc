"""The coordinator asks the same things of every kind of device.

The agent knows no program. A Runner says how one is started and judged, and a Launch carries its command.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any, Protocol

from nxlab_agent.archives import digest_and_size
from nxlab_agent.errors import LabError

Progress = Callable[[str], None]
Reading = str | int | float | bool | None
Conditions = dict[str, Reading]  # flat, units in the names, None where unknown

# These are in a launch's folder, beside the program's result files.
DEVICE_LOG = "device.log"
OUTPUTS = "outputs"
CAPTURE = "capture"
# This lies beside the launches' folders. It holds the system's log, the exit reasons and the raw report.
EVIDENCE = "evidence"

# A launch's conditions give its process's peak memory under one of these. The first was read after the program had
# finished. The second is the last reading of a process that was polled, at least this often, until it exited.
PEAK_KIB, POLLED_KIB, POLLED_EVERY_MS = "peak_memory_kib", "polled_memory_kib", 200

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
class App:
    """A phone's driver looks after one app: it stops it, keeps files in its folder and keeps its lines of the log."""

    package: str
    tags: tuple[str, ...]  # in the log


@dataclass(frozen=True)
class Service:
    """An app runs its program in a foreground service. Android gives no exit code, so the service logs its steps."""

    app: App
    name: str  # of its class
    extra: str  # the array of strings that takes the arguments
    tag: str  # of the lines that begin as follows
    argument_line: str  # before each argument that it was given
    calling_line: str
    exit_line: str  # before the exit code
    exception_line: str
    stopping_line: str


@dataclass(frozen=True)
class Exit:
    """A program ended by itself, so neither the agent nor Android stopped it."""

    where: str  # as in "in launch-1 on the host device"
    code: int | None  # None if it crashed, or its app threw an exception
    crash: str | None  # how a crash showed, such as "SIGSEGV"
    cause: str  # its errors in brief, or else its last words
    log: str


class Program(Protocol):
    """This is all that a driver is told about the program that it runs."""

    @property
    def title(self) -> str:
        """Errors call the program by this name."""

    @property
    def error_mark(self) -> str:
        """A line that holds this text is one of the program's errors, and is kept even from a long log."""

    @property
    def service(self) -> Service | None:
        """It is None for a program that is never built as an app."""

    def judge_exit(self, ended: Exit) -> LabError | None:
        """Returns None only if the launch's files may be read as a result."""


class Folder(Enum):
    """Only the driver knows where these folders are on its device."""

    PAYLOAD = auto()
    LAUNCH = auto()
    SUPPORT = auto()


Argument = tuple[str | Folder, ...]  # its parts are joined, and no shell reads them
Environment = tuple[tuple[str, str], ...]  # variables' names and values; only an executable is given them


@dataclass(frozen=True)
class Support:
    """An executable that the lab has linked brings its own libraries, so it runs on any Linux of its machine."""

    files: Mapping[str, File]  # by their names in Folder.SUPPORT
    arguments: tuple[Argument, ...]  # these come before a command's
    environment: Environment = ()


@dataclass(frozen=True)
class Runner:
    """A runner is a build of a program. Where a part is None the phone's own is used. An executable stands alone."""

    program: Program
    apk: File | None = None
    layer: File | None = None
    executable: File | None = None
    support: Support | None = None

    @property
    def kind(self) -> RunnerKind:
        return RunnerKind.EXECUTABLE if self.executable else RunnerKind.APK


@dataclass(frozen=True)
class Payload:
    """A payload is the part of a workload that a device needs."""

    files: Mapping[str, File]  # by relative POSIX path
    outputs: tuple[str, ...]  # relative to OUTPUTS; their folders are made before the run


@dataclass(frozen=True)
class Command:
    """A runtime writes the command. For an app, some argument must start with a path in the launch's folder."""

    arguments: tuple[Argument, ...]
    iterations: int  # that the arguments ask for, warm-up included
    results: tuple[str, ...] = ()  # in the launch's folder, in the order in which the program finishes them
    copied: tuple[str, ...] = ()  # the payload's files that must not be links
    environment: Environment = ()


@dataclass(frozen=True)
class CaptureRequest:
    mode: int
    first: int  # executed indexes, inclusive
    last: int


@dataclass(frozen=True)
class Launch:
    name: str  # [a-z0-9-]+, unique in its batch
    payload: Payload
    command: Command
    timeout_s: float
    capture: CaptureRequest | None = None  # None: a timing launch, with the layer off
    keep_outputs: bool = False

    @property
    def iterations(self) -> int:
        return self.command.iterations


@dataclass(frozen=True)
class Fence:
    """A device refuses a number below the highest it has seen in the same epoch."""

    epoch: str
    number: int


@dataclass(frozen=True)
class HeatLimits:
    """The limits are whole degrees, as the phone's shell has no others. A chip is a GPU or an NPU, never a CPU."""

    max_chip_c: int = 80  # from here, nothing is timed
    max_skin_c: int = 45
    safe_chip_c: int = 100  # from here, a sustained run stops
    safe_skin_c: int = 50  # the battery too
    min_clock_percent: int = 100  # with a clock's limit lowered below this, nothing is timed


@dataclass(frozen=True)
class Heat:
    """This is one reading of a phone's thermal service and clock limits."""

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
    """A device that gives a boot id is probed within the batch's own call, which saves a round trip."""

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
    announce: bool = True  # each launch, as progress; a caller that has said more turns it off
    # The clocks whose limits must hold. CPU work is slowed by the CPU's alone.
    on_gpu: bool = True
    on_cpu: bool = False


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
    machine: str | None = None  # its processor, as `uname -m` names it
    boot_id: str | None = None  # tells one phone on two routes from two phones with one serial number

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Health":
        """Reads back what `asdict` gave, after it was stored as JSON."""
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
        """Reads the device's identity and health, and changes nothing."""

    def snapshot(self) -> dict[str, str | None]:
        """Reads the settings that profiling by hand changes."""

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
