"""The rows of jobs and of the fleet, and what their JSON columns hold. Times are seconds since the epoch.

Each field of a `...Record` declares a column of its table, so a change needs a migration.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal, cast

from nxlab.documents.checks import Check, Error, Verdict
from nxlab.documents.export import Backend, ExportReport, LeftOut
from nxlab.documents.jobs import Comparison, JobKind, JobRole, Measurement, Plan, RunDevice
from nxlab.documents.sweeps import Variant
from nxlab.spec.options import Options, Subject
from nxlab.store.columns import (
    JSON,
    SERIAL,
    Big,
    FalseAtFirst,
    Indexed,
    Json,
    JsonOf,
    Key,
    Serial,
    State,
    Unique,
    column,
    part_of,
)
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState, Condition, JobState, RunState
from nxlab.workloads.info import WorkloadInfo
from nxlab_agent.contract import Health, RunnerKind


@dataclass(frozen=True)
class RunnerPin:
    name: str
    apk: str  # or the executable
    layer: str | None
    kind: str = RunnerKind.APK
    # A runner that the lab has linked has a folder for each machine, and `apk` is the list of these files.
    files: dict[str, str] = field(default_factory=dict, hash=False)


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
    backend: Backend = "nx"
    left_out: list[LeftOut] = field(default_factory=list)  # of a partly delegated model on nx

    @property
    def operators_left_out(self) -> list[str]:
        """Names them without their lines, which any edit moves."""
        return sorted(one["name"] for one in self.left_out)

    @property
    def as_made(self) -> Subject:
        """Gives the subject with the backend and the precision that it came to have, stated or not."""
        precision = self.export["precision"] if self.export else None
        if self.export and "mixed" in self.export:  # one series, whichever layers each search finds
            precision = "mixed"
        return cast(Subject, {**self.subject, "backend": self.backend, "precision": precision})


def _sides(stored: list[dict[str, Any]]) -> tuple[Side, ...]:
    return tuple(replace(Side(**one), runner=one["runner"] and RunnerPin(**one["runner"])) for one in stored)


_SIDES = JsonOf(_sides, lambda sides: [asdict(side) for side in sides])
_WORKLOAD_INFO = JsonOf(WorkloadInfo.model_validate, lambda info: info.model_dump(mode="json"))
_OfJob = Annotated[str, part_of("jobs.id")]


@dataclass(frozen=True, kw_only=True)
class Sender:
    """Who sent a job, and what it is a part of. Logic reads these fields, never a label or a user's name."""

    user: str
    suite: str | None = None  # whose night submitted it
    role: JobRole | None = None
    parent: str | None = None  # the id of a sweep, a night, a bisection or a job, as `role` says
    position: Big[int | None] = None  # a variant's number in its sweep, or the id of a night's entry
    variant: Json[Variant | None] = None  # the values that its sweep gave it

    @property
    def is_the_lab(self) -> bool:
        return self.role in ("cell", "baseline", "confirmation")


@dataclass(frozen=True)
class JobHead(Sender):
    """A job without its sides, which are large: what a list needs."""

    seq: Serial
    id: Unique[str]
    request_key: Unique[str | None]  # only so that a request sent twice gives one job
    kind: JobKind
    name: str
    state: Annotated[JobState, column(State(JobState), index=True)]
    options: Json[Options]
    plan: Json[Plan | None]  # None until it has been prepared
    cancel: Annotated[bool, column(default=False)]
    virtual: Annotated[bool, column(default=False)]
    error: Json[Error | None]
    verdict: Verdict | None
    created_at: float
    finished_at: Indexed[float | None]

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED_JOBS


@dataclass(frozen=True)
class JobRecord(JobHead):
    sides: Annotated[tuple[Side, ...], column(_SIDES)]


class RunResult(Measurement):
    comparison: Comparison | None
    checks: list[Check]
    verdict: Verdict | None


@dataclass(frozen=True)
class RunRecord:
    id: Serial
    job_id: _OfJob
    state: Annotated[RunState, column(State(RunState))]
    target: str  # an encoded fleet.selectors.Target
    lane: str | None  # set only while it waits
    avoid: Annotated[list[str], column(JSON, default=list)]  # the device of each attempt that met a fault
    queued_at: float
    deadline: Indexed[float | None]  # set only while it waits
    device: Json[RunDevice | None]
    error: Json[Error | None]
    result: Json[RunResult | None]
    finished_at: float | None


@dataclass(frozen=True)
class LaneRecord:
    """The waiting runs of one target, user and priority, so that matching never reads the whole queue."""

    key: Key[str]
    target: str
    user: str
    priority: int
    served_at: float


@dataclass(frozen=True)
class UsageRecord:
    user: Key[str]
    device_s: float  # decayed up to `at`
    at: float


@dataclass(frozen=True)
class AttemptRecord:
    id: Key[str]
    job_id: _OfJob
    run_id: Annotated[int, part_of("runs.id", SERIAL)]
    number: int
    user: str
    device: Json[RunDevice]
    state: Annotated[AttemptState, column(State(AttemptState), index=True)]
    started_at: float
    fence: Big[int | None] = None  # of the execution that may write its outcome
    error: Json[Error | None] = None
    needs_person: Annotated[bool, column(default=False)] = False
    released_at: float | None = None
    finished_at: float | None = None


@dataclass(frozen=True)
class EventRecord:
    id: Serial
    job_id: _OfJob
    at: float
    device: str | None
    text: str


@dataclass(frozen=True)
class WorkloadRecord:
    hash: Key[str]
    files: Json[dict[str, str]]
    info: Annotated[WorkloadInfo, column(_WORKLOAD_INFO)]
    proven: Annotated[bool, column(default=False)]  # it has passed somewhere, capture included
    used_at: float


@dataclass(frozen=True)
class PublishedRecord:
    name: Key[str]
    tag: Key[str]
    job_id: str
    published_at: float
    owner: Annotated[str, column(server_default="")]  # its first publisher, unless an admin handed it over
    protected: FalseAtFirst = True  # only its owner or an admin moves it


@dataclass(frozen=True)
class RunnerRecord:
    name: Key[str]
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

    key: Key[str]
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
    id: Key[str]
    identified: bool  # false: only adb's serial is known so far
    host: str
    serial: str
    kind: str
    model: str | None
    gpu: str | None
    android: str | None
    firmware: str | None
    tags: Annotated[list[str], column(JSON, default=list)]
    condition: Annotated[Condition, column(State(Condition))]
    reason: str | None
    recharging: FalseAtFirst  # its battery fell below the limit, and has not yet passed the margin above it
    health: Annotated[Health | None, column(JsonOf(Health.from_stored))]
    probed_at: float | None  # None: a probe is due
    drained: str | None  # the reason
    host_drained: str | None
    attention: str | None  # a cure learnt from an attempt, which no probe can see
    attention_until: float | None
    strikes: Annotated[list[str], column(JSON, default=list)]  # jobs with a device fault since a good run
    quarantine: str | None  # the reason
    quarantine_until: float | None
    quarantines: Annotated[int, column(default=0)]
    attempt_id: Unique[str | None]  # the lease
    holder: str | None
    reservation: Annotated[Reservation | None, column(JsonOf(lambda stored: Reservation(**stored)))]
    busy_s: Annotated[float, column(default=0.0)]
    unwell_since: float | None = None  # held or offline since then
    # How many of reconnecting and power-cycling have been tried for the present trouble.
    remedies: Annotated[int, column(server_default="0")] = 0
    remedied_at: float | None = None


@dataclass(frozen=True)
class HostRecord:
    name: Key[str]
    up: bool
    reason: str | None
    drained: str | None  # the reason


@dataclass(frozen=True)
class WorkerRecord:
    id: Key[str]
    started_at: float
    beat: Big[int]


@dataclass(frozen=True)
class NoticeRecord:
    id: Serial
    key: Unique[str | None]  # None once its cause is over, so that it can be sent anew
    event: str
    text: str
    details: Json[dict[str, Any]]  # the event's own keys in the webhook's body
    created_at: float
    due_at: Indexed[float | None]  # None once sent or given up
    tries: Annotated[int, column(default=0)]


@dataclass(frozen=True)
class MoveRecord:
    """A job that has held a published name. It has no foreign key to jobs, which gc may remove."""

    id: Serial
    name: str
    tag: str
    job_id: str
    workload: str
    user: str
    published_at: float


@dataclass(frozen=True)
class AuditRecord:
    id: Serial
    at: float
    user: str
    action: str
    subject: str
    details: Json[dict[str, Any]]
