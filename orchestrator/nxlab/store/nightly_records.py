"""The rows of suites, series and regressions, and what their JSON columns hold.

Each field of a `...Record` declares a column. None has a foreign key to jobs, which gc may remove.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from pydantic import TypeAdapter
from sqlalchemy import BigInteger, ForeignKey
from typing_extensions import TypedDict

from nxlab.documents.checks import Error
from nxlab.documents.jobs import Conditions
from nxlab.documents.nightly import (
    Cause,
    Direction,
    Evidence,
    Latest,
    NightState,
    PointProvenance,
    Report,
    Sensitivity,
    SuiteRequest,
)
from nxlab.readings import MetricKey, MetricName, Reading
from nxlab.spec.options import Options, Subject
from nxlab.stats.baseline import Shared
from nxlab.stats.detect import Mark, Suspect
from nxlab.stats.phones import Phone, Witness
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
from nxlab.store.enums import CellOutcome, RegressionState

_SUSPECTS = JsonOf(
    lambda stored: {metric: Suspect(**one) for metric, one in stored.items()},
    lambda suspects: {metric: asdict(one) for metric, one in suspects.items()},
)
_Suspects = Annotated[dict[MetricKey, Suspect], column(_SUSPECTS)]


def _json_of(kind: Any) -> Any:
    adapter = TypeAdapter(kind)
    return column(JsonOf(adapter.validate_python, lambda value: adapter.dump_python(value, mode="json")))


@dataclass(frozen=True)
class SuiteRecord:
    name: Key[str]
    user: str
    definition: Json[SuiteRequest]
    added_at: float
    planned_at: float  # when `next_at` was worked out
    next_at: float | None  # None: it has no schedule
    measured_at: float | None  # the end of the last night on which anything ran
    stale_at: float | None
    stale_told: Annotated[bool, column(default=False)]


@dataclass(frozen=True)
class NightRecord:
    id: Serial
    suite: Indexed[str]
    key: Unique[str]  # its date or its request, so that neither runs twice
    date: str  # in the suite's zone
    user: str | None  # None: started by the schedule
    started_at: float
    finished_at: Indexed[float | None]
    state: Annotated[NightState, column(server_default="running")]
    report: Json[Report | None]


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
    closing: bool = (
        False  # it has left the suite, and runs tonight's artifacts so that its series judges them
    )


class Submitted(TypedDict):
    """A job that the lab submitted for itself, or why there is none."""

    job: str | None
    error: Error | None


@dataclass(frozen=True)
class EntryRecord:
    """One cell of one night."""

    id: Serial
    night_id: Annotated[int, part_of("nights.id", SERIAL)]
    cell: Annotated[Cell, column(JsonOf(lambda stored: Cell(**stored)))]
    request_id: Unique[str]
    job_id: str | None
    error: Json[Error | None]  # why there is no job
    # Each run's comparison with the baseline, by the run's id.
    budgets: Annotated[dict[str, Submitted], column(JSON, default=dict)]


@dataclass(frozen=True)
class SeriesRecord:
    """A series holds its latest result, so that a scrape costs the same at any history."""

    id: Key[str]  # a hash of suite, name, variant, model and kind
    suite: str | None
    name: str
    cell: str  # Cell.key
    variant: str
    model: str
    kind: str
    shapes: Json[dict[str, list[int]]]
    options: Json[dict[str, str | bool | int | float]]
    conditions: Json[Conditions]
    min_effect_percent: float
    latest: Json[Latest]
    timing_only: FalseAtFirst
    sensitivity: Json[Sensitivity | None]
    retired_at: Indexed[float | None]


@dataclass(frozen=True)
class PointRecord:
    """One passed run in a series."""

    id: Serial
    series_id: Annotated[str, column(ForeignKey("series.id"))]
    job_id: Indexed[str]
    job_seq: Big[int]
    run_id: Annotated[int, column(BigInteger, unique=True)]
    device: str
    measured_at: float
    provenance: Json[PointProvenance]
    labels: Json[dict[str, str]]
    late: bool  # older artifacts that ended after newer ones: kept, but never judged
    pending: Indexed[bool]  # still to be judged
    # What it owes to its phone. A suite's point has None, and is not judged, until its night's others are in.
    shared: Annotated[dict[MetricKey, Shared] | None, _json_of(dict[MetricKey, Shared])]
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

    id: Serial
    series_id: Unique[str]
    point_id: Big[int]  # the last point that it takes into account
    suspects: _Suspects
    reruns: Annotated[list[Rerun], column(JSON, default=list)]


@dataclass(frozen=True)
class RegressionRecord:
    """One change of one series, for the worse or the better."""

    id: Serial
    series_id: Annotated[str, column(ForeignKey("series.id"), index=True)]
    direction: Direction
    state: Annotated[RegressionState, column(State(RegressionState))]
    point_id: Annotated[int, column(BigInteger, index=True)]  # where it was last tried, or first confirmed
    suspects: _Suspects
    evidence: Json[dict[MetricKey, Evidence]]
    waiting_for: Json[list[str] | None]  # phones that were away
    retakes: Annotated[int, column(default=0)]  # since the last point
    raised_at: float
    confirmed_at: float | None
    closed_at: Indexed[float | None]
    closed_by: str | None
    reason: str | None
    untold: FalseAtFirst  # it is confirmed, and its alert waits for the others of its night
    incident_id: Annotated[int | None, column(BigInteger, index=True)]


class Move(TypedDict):
    series: str
    device: str
    metric: MetricName
    ratio: float | None
    regression: int | None


@dataclass(frozen=True)
class IncidentRecord:
    """One cause that has moved several series. It is open while any of its spells or regressions is."""

    id: Serial
    cause: Cause
    subject: str
    direction: Direction
    state: Annotated[RegressionState, column(State(RegressionState))]
    moves: Json[list[Move]]
    first_bad_at: float
    raised_at: float
    closed_at: Indexed[float | None]
    closed_by: str | None
    reason: str | None


@dataclass(frozen=True)
class PhoneRecord:
    """What one suite's series have shown of one phone, in one timed metric."""

    suite: Key[str]
    device: Key[str]
    metric: Key[str]
    phone: Annotated[Phone, _json_of(Phone)]
    incident_id: Annotated[int | None, column(BigInteger)]  # of its spell


@dataclass(frozen=True)
class PhoneNightRecord:
    """The same for one night. It is kept only while that night runs."""

    night_id: Annotated[int, column(SERIAL, ForeignKey("nights.id", ondelete="CASCADE"), primary_key=True)]
    device: Key[str]
    metric: Key[str]
    shared: Annotated[Shared, _json_of(Shared)]
    witnesses: Annotated[list[Witness], _json_of(list[Witness])]


@dataclass(frozen=True)
class OutcomeRecord:
    """How one cell fared on one phone model in its suite's last night."""

    suite: str
    name: str
    cell: str  # Cell.key
    label: str
    model: str  # empty if no device took it
    kind: str
    outcome: Annotated[CellOutcome, column(State(CellOutcome))]
    output_wrong: bool  # on the last night on which its output was seen
    at: float
