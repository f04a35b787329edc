"""The rows of suites, series and regressions, and what their JSON columns hold."""

from collections.abc import Mapping
from dataclasses import dataclass

from typing_extensions import TypedDict

from nxlab.documents.jobs import Conditions, Error
from nxlab.documents.nightly import (
    Direction,
    Evidence,
    Latest,
    NightState,
    PointProvenance,
    Report,
    SuiteRequest,
)
from nxlab.readings import MetricKey, Reading
from nxlab.spec.options import Options, Subject
from nxlab.stats.detect import Mark, Suspect
from nxlab.store.enums import RegressionState


@dataclass(frozen=True)
class SuiteRecord:
    name: str
    user: str
    definition: SuiteRequest
    added_at: float
    planned_at: float  # when `next_at` was worked out
    next_at: float | None  # None: it has no schedule
    measured_at: float | None  # the end of the last night on which anything ran
    stale_at: float | None
    stale_told: bool


@dataclass(frozen=True)
class NightRecord:
    id: int
    suite: str
    key: str  # its date or its request, so that neither runs twice
    date: str  # in the suite's zone
    user: str | None  # None: started by the schedule
    started_at: float
    finished_at: float | None
    state: NightState
    report: Report | None


@dataclass(frozen=True)
class Cell:
    """One combination of a suite workload's shapes, options, toolchains and devices: one job a night."""

    name: str
    label: str  # the name, and what sets this cell apart from the workload's others
    key: str  # the same for as long as the suite asks for the same series
    subject: Subject
    options: Options
    toolchain: str | None  # where the workload has several, each has its own series
    min_effect_percent: float
    max_latency_ms: float | None
    baseline: str | None
    max_slowdown_percent: float
    interleave: bool = False


class Submitted(TypedDict):
    """A job that the lab submitted for itself, or why there is none."""

    job: str | None
    error: Error | None


@dataclass(frozen=True)
class EntryRecord:
    """One cell of one night."""

    id: int
    night_id: int
    cell: Cell
    request_id: str
    job_id: str | None
    error: Error | None  # why there is no job
    budgets: dict[str, Submitted]  # by run id: its comparison with the baseline


@dataclass(frozen=True)
class SeriesRecord:
    """It holds the latest result, so that a scrape costs the same at any history."""

    id: str  # a hash of suite, name, variant, model and kind
    suite: str | None
    name: str
    cell: str  # Cell.key
    variant: str
    model: str
    kind: str
    shapes: dict[str, list[int]]
    options: dict[str, str | int]
    conditions: Conditions
    min_effect_percent: float
    latest: Latest
    retired_at: float | None


@dataclass(frozen=True)
class PointRecord:
    """One passed run in a series."""

    id: int
    series_id: str
    job_id: str
    job_seq: int
    run_id: int
    device: str
    measured_at: float
    provenance: PointProvenance
    labels: dict[str, str]
    late: bool  # older artifacts that ended after newer ones: kept, but never judged
    pending: bool  # still to be judged
    readings: Mapping[MetricKey, Reading]
    marks: Mapping[MetricKey, Mark]


class Rerun(Submitted):
    metric: MetricKey
    device: str
    paired: bool  # new against last good; otherwise the last good artifacts alone
    launches: int


@dataclass(frozen=True)
class ConfirmationRecord:
    """The reruns under way for a series' suspects."""

    id: int
    series_id: str
    point_id: int  # the last point that it takes into account
    suspects: dict[MetricKey, Suspect]
    reruns: list[Rerun]


@dataclass(frozen=True)
class RegressionRecord:
    """One change of one series, for the worse or the better."""

    id: int
    series_id: str
    direction: Direction
    state: RegressionState
    point_id: int  # where it was last tried, or first confirmed
    suspects: dict[MetricKey, Suspect]
    evidence: dict[MetricKey, Evidence]
    waiting_for: list[str] | None  # phones that were away
    retakes: int  # since the last point
    raised_at: float
    confirmed_at: float | None
    closed_at: float | None
    closed_by: str | None
    reason: str | None
