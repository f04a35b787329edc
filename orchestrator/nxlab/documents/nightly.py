"""These types describe suites, their nights, series and regressions. Times are ISO 8601, in UTC."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired

from annotated_types import MaxLen, MinLen
from typing_extensions import TypedDict

from nxlab.documents.checks import Verdict
from nxlab.documents.jobs import Conditions, LayerMove
from nxlab.documents.lab import Document
from nxlab.documents.results import Against, ScoreName
from nxlab.readings import ListedReading, MetricName
from nxlab.spec.options import Labels, Milliseconds, Percent, Request, Subject, Text, request_type
from nxlab.spec.rows import Place

Direction = Literal["regressed", "improved"]
Cause = Literal["model", "toolchain", "runner", "firmware", "conditions", "phone", "environment"]
FindingState = Literal["unconfirmed", "confirmed", "accepted", "dismissed", "recovered", "cleared", "retired"]
NightState = Literal["running", "passed", "partial", "failed", "error"]

# The keys of these two come from the table of options, so mypy cannot know them. `spec.options.split` reads them.
if TYPE_CHECKING:
    SuiteOptions = dict[str, Any]
    _SuiteTop = Request
else:
    SuiteOptions = request_type("SuiteOptions", Place.SUITE)
    _SuiteTop = request_type("SuiteTop", Place.SUITE_TOP)


class SuiteWorkload(Request):
    """It runs once for each combination of its shapes, options, toolchains and device selectors."""

    name: Text
    subject: Subject
    shapes: NotRequired[list[list[Text]]]
    options: NotRequired[list[SuiteOptions]]
    toolchains: NotRequired[list[Text]]
    devices: NotRequired[list[Text]]
    max_latency_ms: NotRequired[Milliseconds]
    baseline: NotRequired[Text]  # NAME@TAG
    max_slowdown_percent: NotRequired[Percent]


class SuiteRequest(_SuiteTop):
    name: Text
    workloads: Annotated[list[SuiteWorkload], MinLen(1)]
    cron: NotRequired[Text]
    zone: NotRequired[Text]
    interleave: NotRequired[bool]  # test all new artifacts side by side with the last ones
    labels: NotRequired[Annotated[Labels, MaxLen(40)]]  # fewer than a job's, as the lab adds its own


class NightRequest(Request, total=False):
    request_id: Text  # the same id gives the same night


class CloseRequest(Request, total=False):
    reason: Text


class TopLayer(TypedDict):
    name: str  # unique among the top layers of one result
    cycles: float


class TrackedScore(TypedDict):
    name: ScoreName
    output: int
    against: Against
    dataset: str  # a hash, or "example"; only scores of one data set are compared
    value: float


class Latest(TypedDict):
    job: str
    device: str
    measured_at: str
    latency_ms: float
    p95_ms: float
    spread_percent: float | None
    cycles: float | None
    mode: int | None
    output_passed: bool | None
    output_max_error: float | None  # the worst of the checked outputs
    output_cosine: float | None
    counters: dict[str, float]
    layers: list[TopLayer]  # the ten costliest
    scores: list[TrackedScore]
    readings: list[ListedReading]


class SeriesName(TypedDict):
    """No two series share all of `suite`, `name`, `variant`, `model` and `kind`."""

    id: str
    suite: str | None  # null: a published name
    name: str  # the suite's workload, or NAME@TAG
    variant: str  # shapes, options and conditions
    model: str
    kind: str
    virtual: bool


class Sensitivity(TypedDict):
    """This says how small a change in latency a series can see."""

    noise_percent: float  # of one point, without what it shares with its phone's other series
    least_change_percent: float  # new artifacts that are this much slower are found on 9 first nights in 10
    interleaves: bool  # all its new artifacts are tested side by side


class Series(SeriesName):
    timing_only: bool  # the quality of its latest result was not judged
    sensitivity: Sensitivity | None  # null until it has five points
    shapes: dict[str, list[int]]
    options: dict[str, str | bool | int | float]
    conditions: Conditions
    latest: Latest
    open_regressions: int  # confirmed
    unconfirmed_regressions: int
    retired_at: str | None


class SeriesList(Document):
    series: list[Series]


class PointProvenance(TypedDict):
    model: str  # a hash of the source
    workload: str
    toolchain: str | None
    runner: str | None  # the SHA-256 of the APK that ran
    runner_name: str | None  # null: the phone's own app
    layer: str | None
    firmware: str | None
    off_nx: NotRequired[list[str]]  # the types of the operators that ran off NX, if there were any


class Point(TypedDict):
    id: int
    job: str  # gc may have removed it
    device: str
    measured_at: str
    latency_ms: float
    samples: list[float]
    cycles: float | None
    provenance: PointProvenance
    labels: dict[str, str]
    late: bool  # older artifacts that ended after newer ones, and so were not judged
    latency_mark: str | None  # what was decided about it, as in stats.baseline.Mark
    cycles_mark: str | None
    scores: list[TrackedScore]
    readings: list[ListedReading]


class Rerun(TypedDict):
    """`artifacts` is new against last good; `phone` and `sibling` are last good against their history."""

    test: Literal["artifacts", "phone", "sibling"]
    device: str | None
    verdict: Verdict
    ratio: float | None
    interval: list[float | None]
    launches: int  # on the last night
    nights: int  # against history: on how many it was rerun
    difference: float | None  # a score's, which has no ratio


class ScoreMove(TypedDict):
    output: int
    against: Against
    dataset: str
    difference: float  # the new level less the old, in the score's own units


class Watch(TypedDict):
    """A change that shows against history alone must last before it is confirmed."""

    nights: int
    needed: int  # at least


class Evidence(TypedDict):
    metric: MetricName
    state: Literal["confirmed", "cleared", "unconfirmed"]
    kind: Literal["step", "drift"]
    ratio: float | None  # the new level over the old; null for a score
    score: ScoreMove | None
    watch: Watch | None
    causes: list[Cause]  # empty unless confirmed
    changed: list[Cause]  # since the last good point, whether to blame or not
    device: str
    last_good: Point
    first_bad: Point
    tests: list[Rerun]
    jobs: list[str]  # of the reruns
    notes: list[str]
    layers: list[LayerMove]  # the largest moves
    compare: str  # a command line
    bisect: str | None  # likewise; null unless the model changed between two known commits


class FindingSummary(TypedDict):
    """A finding is one change of one series. Its figures are those of its first evidence."""

    id: int
    series: SeriesName
    direction: Direction
    state: FindingState
    open: bool  # a confirmed improvement never is
    watched: bool  # unconfirmed only because it has yet to last
    metric: MetricName
    ratio: float | None  # null for a score
    score: ScoreMove | None
    causes: list[Cause]
    device: str
    summary: str
    first_bad_point: int
    first_bad_at: str
    raised_at: str
    confirmed_at: str | None
    closed_at: str | None
    closed_by: str | None
    reason: str | None
    waiting_for: list[str]  # phones that are away
    incident: int | None  # the incident that it is part of, which alerts in its place


class Finding(Document, FindingSummary):
    owner: str | None  # of its suite or tag, who may close it; null once its suite is removed
    evidence: list[Evidence]  # one for each metric that moved; confirmed first, then latency first


class Findings(Document):
    regressions: list[FindingSummary]


class IncidentSeries(TypedDict):
    series: SeriesName
    device: str
    metric: MetricName
    ratio: float | None  # null for a score
    regression: int | None  # null where the phone's series showed it together, with no reruns


class IncidentSummary(TypedDict):
    """An incident is one cause that has moved several series."""

    id: int
    cause: Cause  # never `model`
    subject: str  # the phone, or the new version or conditions; empty for the environment
    direction: Direction
    state: FindingState  # never `unconfirmed` or `cleared`
    open: bool  # an improvement never is
    devices: list[str]
    virtual: bool
    ratio: float | None  # the median over its series; null if only scores moved
    summary: str
    series: list[IncidentSeries]  # the largest move first
    first_bad_at: str
    raised_at: str
    closed_at: str | None
    closed_by: str | None
    reason: str | None


class Incident(Document, IncidentSummary):
    owners: list[str]  # of its suites and tags; a sole owner, or an admin, may close it


class Incidents(Document):
    incidents: list[IncidentSummary]


class WatchedSpell(TypedDict):
    """A phone's series have moved together, but not yet for long enough to be an incident."""

    device: str
    metric: MetricName
    ratio: float | None
    nights: int
    needed: int
    summary: str


class Change(TypedDict):
    """This change is seen in a series' points alone. No rerun has checked it, and it has no cause."""

    metric: MetricName
    kind: Literal["step", "drift"]
    direction: Direction
    ratio: float | None  # null for a score
    score: ScoreMove | None
    last_good: Point
    first_bad: Point


class History(Document):
    series: Series
    points: list[Point]  # oldest first
    regressions: list[FindingSummary]
    changes: NotRequired[list[Change]]  # only when asked for


class Histories(Document):
    histories: list[History]


class Outcome(TypedDict):
    """An outcome is of one workload on one device, or on none."""

    workload: str
    device: str | None
    target: str
    virtual: bool
    job: str | None
    message: str


class Measured(Outcome):
    series: str | None
    latency_ms: float
    cycles: float | None
    readings: list[ListedReading]


class Report(TypedDict):
    regressed: list[FindingSummary]
    improved: list[FindingSummary]
    unconfirmed: list[FindingSummary]
    still_open: list[FindingSummary]  # confirmed on an earlier night
    incidents: list[IncidentSummary]  # of the suite's series: those that are open, or began or ended tonight
    spells: list[WatchedSpell]
    failed: list[Outcome]  # broken budgets included
    not_run: list[Outcome]  # budgets that could not be settled included
    measured: list[Measured]


class NightSummary(TypedDict):
    id: int
    suite: str
    date: str  # in the suite's zone
    user: str | None  # null: started by the schedule
    state: NightState
    started_at: str
    finished_at: str | None


class Night(Document, NightSummary, Report):
    """The lists of the report are empty until it has finished."""

    jobs: list[str]
    progress: list[str]  # what it is waiting for


class Suite(TypedDict):
    name: str
    user: str
    cron: str | None
    zone: str
    workloads: list[str]
    jobs_per_night: int
    added_at: str
    next_at: str | None
    measured_at: str | None  # the end of the last night on which anything ran
    stale_at: str | None  # it is stale from then on, unless a night measures something
    stale: bool
    last_night: NightSummary | None


class Suites(Document):
    suites: list[Suite]


class AddedSuite(Document, Suite):
    warnings: list[str]
