"""The rows of jobs and of the fleet, and what their JSON columns hold. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from nxlab.documents.checks import Check
from nxlab.documents.export import ExportReport
from nxlab.documents.jobs import Comparison, Error, JobKind, Measurement, Plan, RunDevice, Verdict
from nxlab.spec.options import Options, Subject
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState, Condition, JobState, RunState
from nxlab.workloads.info import WorkloadInfo
from nxlab_agent.contract import Health, RunnerKind


@dataclass(frozen=True)
class RunnerPin:
    name: str
    apk: str  # or the executable
    layer: str | None
    kind: str = RunnerKind.APK


@dataclass(frozen=True)
class Side:
    """One subject of a job, as far as the lab has resolved it. A comparison has two."""

    name: str
    subject: Subject  # as it was sent
    runner: RunnerPin | None  # None: the app that the device has
    workload: str | None = None  # None until it has been exported
    source: str | None = None  # a hash of the files that it was made from, whatever the toolchain
    input_shapes: dict[str, list[int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    export: ExportReport | None = None
    export_files: dict[str, str] = field(default_factory=dict)
    dataset_files: dict[str, str] = field(default_factory=dict)  # blobs, as workloads.datasets opens them
    dataset_name: str | None = None
    samples_from: Literal["dataset", "calibration", "example"] | None = None  # what `dataset_files` are
    samples_calibrated: bool = False  # no others were left, so they show a change but earn no score
    samples_doubt: str | None = None  # how B's dataset() falls short of A's, with the cure
    float_files: dict[str, str] = field(default_factory=dict)  # the float model's outputs for the data set
    model: Subject | None = None  # what was exported, which outlives `subject` in a job made from this one
    timing_only: bool = False  # the job that it was taken from did not judge its quality


@dataclass(frozen=True)
class JobHead:
    """A job without its sides, which are large: what a list needs."""

    seq: int
    id: str
    request_key: str | None
    kind: JobKind
    name: str
    user: str
    suite: str | None  # whose night submitted it
    state: JobState
    options: Options
    plan: Plan | None  # None until it has been prepared
    cancel: bool
    virtual: bool
    error: Error | None
    verdict: Verdict | None
    created_at: float
    finished_at: float | None

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED_JOBS


@dataclass(frozen=True)
class JobRecord(JobHead):
    sides: tuple[Side, ...]


class RunResult(Measurement):
    comparison: Comparison | None
    checks: list[Check]
    verdict: Verdict | None


@dataclass(frozen=True)
class RunRecord:
    id: int
    job_id: str
    state: RunState
    target: str  # an encoded fleet.selectors.Target
    lane: str | None  # set only while it waits
    avoid: list[str]  # the device of each attempt that met a fault
    queued_at: float
    deadline: float | None  # set only while it waits
    device: RunDevice | None
    error: Error | None
    result: RunResult | None
    finished_at: float | None


@dataclass(frozen=True)
class LaneRecord:
    """The waiting runs of one target, user and priority, so that matching never reads the whole queue."""

    key: str
    target: str
    user: str
    priority: int
    served_at: float


@dataclass(frozen=True)
class UsageRecord:
    user: str
    device_s: float  # decayed up to `at`
    at: float


@dataclass(frozen=True)
class AttemptRecord:
    id: str
    job_id: str
    run_id: int
    number: int
    user: str
    device: RunDevice
    state: AttemptState
    started_at: float
    fence: int | None = None  # of the execution that may write its outcome
    error: Error | None = None
    needs_person: bool = False
    released_at: float | None = None
    finished_at: float | None = None


@dataclass(frozen=True)
class EventRecord:
    id: int
    job_id: str
    at: float
    device: str | None
    text: str


@dataclass(frozen=True)
class WorkloadRecord:
    hash: str
    files: dict[str, str]
    info: WorkloadInfo
    proven: bool  # it has passed somewhere, capture included
    used_at: float


@dataclass(frozen=True)
class PublishedRecord:
    name: str
    tag: str
    job_id: str
    published_at: float
    owner: str  # who first published it, unless an admin has handed it over
    protected: bool = True  # only its owner or an admin moves it


@dataclass(frozen=True)
class RunnerRecord:
    name: str
    file: str
    sha256: str
    layer_sha256: str | None
    installable: bool
    revision: str | None
    image: str | None
    created_at: float
    kind: str = RunnerKind.APK


@dataclass(frozen=True)
class MliaCheckRecord:
    """What MLIA said of the first capture of each set of VGFs, phone model, firmware and mode."""

    key: str
    capture_digest: str
    agreed: bool
    report: str  # a blob
    created_at: float


@dataclass(frozen=True)
class Reservation:
    id: str
    user: str
    expires_at: float
    snapshot: Mapping[str, str | None] | None = None  # the settings to restore; None until it has begun


@dataclass(frozen=True)
class DeviceRecord:
    id: str
    identified: bool  # false: only adb's serial is known so far
    host: str
    serial: str
    kind: str
    model: str | None
    gpu: str | None
    android: str | None
    firmware: str | None
    tags: list[str]
    condition: Condition
    reason: str | None
    recharging: bool  # its battery fell below the limit, and has not yet passed the margin above it
    health: Health | None
    probed_at: float | None  # None: a probe is due
    drained: str | None  # the reason
    host_drained: str | None
    attention: str | None  # a cure learnt from an attempt, which no probe can see
    attention_until: float | None
    strikes: list[str]  # the jobs that met a device fault here since the last good run
    quarantine: str | None  # the reason
    quarantine_until: float | None
    quarantines: int
    attempt_id: str | None  # the lease
    holder: str | None
    reservation: Reservation | None
    busy_s: float
    unwell_since: float | None = None  # held or offline since then
    remedies: int = 0  # how many of reconnecting and power-cycling have been tried for the present trouble
    remedied_at: float | None = None


@dataclass(frozen=True)
class HostRecord:
    name: str
    up: bool
    reason: str | None
    drained: str | None  # the reason


@dataclass(frozen=True)
class WorkerRecord:
    id: str
    started_at: float
    beat: int


@dataclass(frozen=True)
class NoticeRecord:
    id: int
    key: str | None  # None once its cause is over, so that it can be sent anew
    event: str
    text: str
    details: dict[str, Any]  # the event's own keys in the webhook's body
    created_at: float
    due_at: float | None  # None once sent or given up
    tries: int
