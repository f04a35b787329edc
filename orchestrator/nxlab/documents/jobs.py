"""These types describe jobs, their runs and attempts, and bisections. Times are ISO 8601, in UTC."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from nxlab.documents.checks import Check, Error, Verdict
from nxlab.documents.export import Backend, ExportReport, LeftOut
from nxlab.documents.lab import Document
from nxlab.documents.results import (
    Advice,
    Against,
    Cycles,
    DispatchTime,
    FrameScores,
    InstructionTime,
    Latency,
    OffNx,
    Outputs,
    Quality,
    Score,
    Sustained,
    TimeSplit,
    Warmup,
)
from nxlab.readings import ListedReading, MetricName

JobKind = Literal["run", "compare", "export"]
JobState = Literal["queued", "running", "passed", "partial", "failed", "error", "cancelled"]
RunState = Literal["queued", "running", "passed", "failed", "error", "cancelled", "not-run"]
Conditions = dict[str, str | bool | int | float | None]
UNFINISHED = ("queued", "running")


class RunDevice(TypedDict):
    id: str
    model: str | None
    kind: str
    virtual: bool
    gpu: str | None
    android: str | None
    host: str
    machine: NotRequired[str | None]  # its processor, such as aarch64


class Attempt(TypedDict):
    id: str
    number: int
    device: str
    state: str
    error: Error | None
    started_at: str
    released_at: str | None  # when the device was free again
    finished_at: str | None


class Provenance(TypedDict):
    workload: str | None
    toolchain: str | None
    runner: str | None  # the SHA-256 of the APK that ran
    runner_name: str | None
    layer: str | None
    firmware: str | None
    vgfs: dict[str, str]


class Measurement(TypedDict):
    latency_ms: Latency | None
    instructions: NotRequired[list[InstructionTime]]  # of a .pte that was traced
    split_ms: NotRequired[TimeSplit]
    warmup: Warmup | None
    sustained: Sustained | None
    dispatches: list[DispatchTime]
    compile_ms: float | None
    session_memory_bytes: int | None
    load_ms: NotRequired[float]  # the fastest launch's
    peak_memory_bytes: NotRequired[int]  # of the runner's process; the median launch's
    cycles: Cycles | None
    cycles_error: Error | None  # why a capture that should have given cycles did not
    off_nx: list[OffNx] | None  # null where no capture tells
    outputs: Outputs
    quality: Quality | None
    frames: list[FrameScores] | None  # of a sequence
    conditions: Conditions  # over the timed launches; where a number varied, its highest
    launch_conditions: list[Conditions]
    provenance: Provenance
    notes: list[str]
    advice: list[Advice]  # the most at stake first


class LayerMove(TypedDict):
    name: str
    cycles_a: float | None  # null: the layer is new in B
    cycles_b: float | None  # null: the layer is gone
    change: float  # cycles in B minus cycles in A; a layer that is not there costs none


class Outlook(TypedDict):
    """An outlook says what an answer would take, if the estimate and the noise stay as they are."""

    launches: int  # per side, in all
    more_s: float | None  # of device time


class MetricVerdict(TypedDict):
    device_model: str | None
    virtual: bool
    metric: MetricName  # or `outputs`
    verdict: Verdict
    ratio: float | None  # B over A
    interval: list[float | None]  # null where still unbounded
    a: float | None
    b: float | None
    launches: int  # per side
    samples: list[list[float]]  # A's and B's, in launch order
    real_times: NotRequired[bool]  # on the host device, where both sides ran on its CPU
    outlook: NotRequired[Outlook | None]  # of an inconclusive latency; null where it cannot be told
    # A score's row has these too. Its `a` and `b` are means, `launches` counts its samples, and `samples` is empty.
    output: NotRequired[int]
    against: NotRequired[Against]
    difference: NotRequired[float]  # B minus A, which is what is judged
    difference_interval: NotRequired[list[float | None]]
    least_effect: NotRequired[float]  # in the score's own units
    # The row of `outputs` has these. Its `launches` counts the samples, and it has no `a`, `b` or `ratio`.
    changed: NotRequired[bool]  # by more than rounding; its verdict is then that of the scores
    largest_difference: NotRequired[float | None]  # on the device, in real values


class Comparison(TypedDict):
    a: Measurement
    b: Measurement
    results: list[MetricVerdict]
    layers: list[LayerMove]


class Run(Measurement):
    """In a comparison, the measurement's keys are side B's."""

    state: RunState
    backend: Backend
    left_out: list[LeftOut]  # of a partly delegated model on nx: its figures are without these operators
    target: str
    device: RunDevice | None
    waiting: str | None  # why, while it is queued
    attempts: list[Attempt]
    error: Error | None
    readings: list[ListedReading]
    comparison: Comparison | None
    checks: list[Check]  # all that its outcome rests on; empty in a run from before there were checks
    verdict: Verdict | None  # of a comparison


class JobSubject(TypedDict):
    name: str
    title: str  # its name, with what sets it apart where both sides have the same
    workload: str | None
    input_shapes: dict[str, list[int]]
    backend: Backend
    runner: str | None
    export: ExportReport | None
    timing_only: bool  # it comes from a job, or a published name, whose quality was not judged
    notes: list[str]


class Plan(TypedDict):
    """A plan holds the options with every default filled in. `spec.measurement.planned` reads any not named here."""

    launches: int
    repeat: int
    warmup: int
    settle: NotRequired[bool]  # `warmup` is only the least: it lasts until times settle
    brief: NotRequired[
        bool
    ]  # its times can only be emulated, so it launches just enough to check the outputs
    sustain_s: NotRequired[float]
    timeout_s: float
    capture: bool
    statistics_mode: int
    min_effect_percent: float
    max_launches: int
    max_time_s: NotRequired[float]  # within these two, a comparison sizes its own budget


Plan.__pydantic_config__ = {"extra": "allow"}  # type: ignore[attr-defined]

# What a job is to its parent. That is a sweep for a variant, a night for a cell and for its comparison with a
# baseline, a bisection for its step, and a job for a rerun or for the confirmation of its result.
JobRole = Literal["variant", "cell", "baseline", "confirmation", "bisection", "rerun"]


class JobSummary(TypedDict):
    id: str
    kind: JobKind
    name: str
    user: str
    role: JobRole | None  # null: it was submitted by itself
    parent: str | None  # its id; also null where an earlier release did not note it
    state: JobState
    error: Error | None
    verdict: Verdict | None
    over_budget: str | None  # how it broke a budget of its suite, which its state does not show
    virtual: bool
    timing_only: bool  # quality is not judged: --timing-only, or RANDOM_WEIGHTS
    labels: dict[str, str]
    created_at: str
    finished_at: str | None


class Job(JobSummary):
    schema_version: int
    priority: int
    published: str | None
    subjects: list[JobSubject]
    plan: Plan | None
    runs: list[Run]
    results: list[MetricVerdict]


class Figures(TypedDict):
    device: str
    device_model: str | None
    backend: Backend
    latency_ms: float
    in_part: bool  # the figures leave out the operators that nx does not take
    cycles: float | None
    scores: list[Score]


class ListedJob(JobSummary):
    figures: list[Figures]  # of each run that has any; in a comparison, side B's


class JobList(TypedDict):
    schema_version: int
    jobs: list[ListedJob]


class Event(TypedDict):
    id: int
    at: str
    device: str | None
    text: str


class Events(TypedDict):
    schema_version: int
    state: JobState
    finished: bool  # the job has ended and no event follows these
    waiting: list[str]
    events: list[Event]


class JobFile(TypedDict):
    path: str
    size: int


class JobFiles(TypedDict):
    schema_version: int
    files: list[JobFile]


class BisectStep(TypedDict):
    commit: str
    against: str  # the good commit or, in the last check, the parent
    job: str | None  # null where no job could be made, or none was needed
    verdict: Literal["regressed", "same", "improved", "inconclusive", "skipped"]
    note: str | None  # why it was skipped or undecided, or whose answer it shares


class Bisection(Document):
    culprit: str | None  # null where there is no change, or several candidates
    candidates: list[str]  # oldest first
    steps: list[BisectStep]  # the first compares the two ends
    change: list[MetricVerdict]  # what got worse between the two ends
    titles: dict[str, str]  # of the candidates and of the steps' commits
