"""Gathers what the lab knows of a model: the suites' workloads and the published names that share one name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlencode

from nxlab.documents.nightly import Latest, Point, Series, SeriesName, TrackedScore
from nxlab.quality.choice import Gate, gates_of
from nxlab.readings import METRICS
from nxlab.report import nightly_wording, outcome_wording, wording
from nxlab.server.web import attention
from nxlab.store import jobs, published, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import CellOutcome
from nxlab.store.nightly_records import Cell, OutcomeRecord, SeriesRecord
from nxlab.store.records import JobRecord, PublishedRecord
from nxlab.tracking.regressions import incident_views, views
from nxlab.tracking.suites import cells

# These bound a page's work. A series' own page goes further back.
_POINTS, _SERIES, _VERSIONS = 45, 60, 12
_HASH_CHARS = 8


@dataclass(frozen=True)
class Gauge:
    """A figure, with its budget if it has one."""

    value: str
    budget: str = ""
    is_within: bool | None = None
    used_percent: float | None = None


@dataclass(frozen=True)
class Budget:
    max_latency_ms: float | None = None
    gates: Sequence[Gate] = ()
    baseline: str = ""  # in words
    is_timed_in_part: bool = False  # so its latency can break the whole model's budget, but never meet it

    def latency(self, result: Latest | Point) -> Gauge:
        value, most = result["latency_ms"], self.max_latency_ms
        shown = wording.ms(value) + " in part" * self.is_timed_in_part
        if most is None or (self.is_timed_in_part and value <= most):
            return Gauge(shown)
        return Gauge(shown, f"of {most:g} ms", value <= most, 100 * value / most)

    def quality(self, result: Latest | Point) -> list[Gauge]:
        """Gives each score that has a bound or, if none has, the one that says most."""
        scores = sorted(
            result["scores"],
            key=lambda one: outcome_wording.telling(one["name"], one["output"], one["against"]),
        )
        bounded = [
            Gauge(
                _score(one),
                f"at {'least' if gate.is_floor else 'most'} {gate.bound:g}",
                gate.holds(one["value"]),
            )
            for gate in self.gates
            for one in scores
            if _bounds(gate, one)
        ]
        return bounded or [Gauge(_score(one)) for one in scores[:1]]


@dataclass(frozen=True)
class Place:
    """A place is one series of a model: a phone model, a backend and a way of running."""

    series: Series
    budget: Budget
    outcome: CellOutcome | None  # of its suite's last night
    in_incident: bool
    is_undecided: bool  # its night could not hold it against a budget, a baseline or earlier nights

    @property
    def backend(self) -> str:
        return nightly_wording.backend(self.series)

    @property
    def source(self) -> str:
        return self.series["suite"] or f"@{self.series['name'].rpartition('@')[2]}"

    @property
    def state(self) -> str:
        """A series keeps its last good figures, so a night that gave none must show beside them."""
        if self.outcome not in (None, CellOutcome.PASSED):
            return str(self.outcome).replace("-", " ")
        gauges = [self.budget.latency(self.series["latest"]), *self.budget.quality(self.series["latest"])]
        if any(one.is_within is False for one in gauges):
            return "over budget"
        if self.series["open_regressions"]:
            return "regressed"
        if self.in_incident:
            return "in incident"
        if self.is_undecided:
            return "undecided"
        if self.series["timing_only"]:
            return outcome_wording.TIMING_ONLY
        return "within budget" if any(one.is_within for one in gauges) else "passed"


@dataclass
class Overview:
    name: str
    places: list[Place] = field(default_factory=list)  # retired ones too
    troubles: list[OutcomeRecord] = field(default_factory=list)  # cells that have never given a result
    tags: list[PublishedRecord] = field(default_factory=list)

    @property
    def live(self) -> list[Place]:
        return [one for one in self.places if not one.series["retired_at"]]

    @property
    def states(self) -> dict[str, int]:
        """Counts the places by state, with the troubles first."""
        found = [
            *(str(one.outcome).replace("-", " ") for one in self.troubles),
            *(one.state for one in self.live),
        ]
        return {state: found.count(state) for state in sorted(found, key=lambda state: state in _WELL)}


_WELL = ("within budget", "passed", outcome_wording.TIMING_ONLY)


@dataclass
class Version:
    """A version is one state of the model's source. It has its last result in each place where it ran."""

    name: str
    first_at: str
    may_be_older: bool = False  # it goes back to the oldest result that was read
    results: dict[str, tuple[Place, Point]] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Detail:
    overview: Overview
    places: Sequence[Place]  # the live ones that are shown
    courses: dict[str, list[float]]  # each place's latencies, oldest first
    versions: Sequence[Version]  # newest first
    findings: Sequence[attention.Item]
    bundles: dict[str, str]  # the job of each name that can be bundled
    kept_jobs: set[str]  # gc has removed any others


def name_of(one: SeriesName) -> str:
    return one["name"] if one["suite"] else one["name"].rpartition("@")[0]


def path(name: str) -> str:
    """A job may have a name that cannot be a part of a path. No suite or published name has one."""
    return (
        f"jobs?{urlencode({'name': name})}" if "/" in name or not name.strip(".") else f"models/{quote(name)}"
    )


def overviews(connection: Connection) -> list[Overview]:
    found = [one for one in _gather(connection).values() if one.live or one.troubles]
    return sorted(found, key=lambda one: (all(state in _WELL for state in one.states), one.name))


def detail(connection: Connection, name: str) -> Detail:
    overview = _gather(connection, name).get(name, Overview(name))
    places = sorted(overview.places, key=lambda one: (bool(one.series["retired_at"]), one.state in _WELL))[
        :_SERIES
    ]
    places.sort(key=lambda one: (one.series["model"], one.backend != "nx", one.backend, one.source))
    points = {
        one.series["id"]: [
            views.point(point) for point in series.last_timely_points(connection, one.series["id"], _POINTS)
        ]
        for one in places
    }
    versions = _versions(places, points, overview.tags)
    kept = jobs.existing_among(
        connection, {point["job"] for one in versions for _, point in one.results.values()}
    )
    ids = {one.series["id"] for one in overview.places}
    return Detail(
        overview,
        [one for one in places if not one.series["retired_at"]],
        {key: [point["latency_ms"] for point in listed] for key, listed in points.items()},
        versions,
        attention.findings(connection, ids),
        dict(_bundles(connection, overview)),
        kept,
    )


def _gather(connection: Connection, name: str | None = None) -> dict[str, Overview]:
    listed = [one for one in views.all_series(connection, retired=True) if name in (None, name_of(one))]
    records = {one.id: one for one in series.among(connection, [one["id"] for one in listed])}
    defined = {
        (suite.name, cell.key): cell
        for suite in suites.everything(connection)
        for cell in cells.of_suite(suite.definition)
    }
    # A cell that ran on several phones of one model is known by the worst of them.
    worst_last = sorted(
        series.all_outcomes(connection), key=lambda one: -list(CellOutcome).index(one.outcome)
    )
    outcomes = {(one.suite, one.cell, one.model, one.kind): one for one in worst_last}
    tags = {
        f"{one.name}@{one.tag}": one for one in published.everything(connection) if name in (None, one.name)
    }
    found: dict[str, Overview] = {}
    moved = {move["series"]["id"] for one in incident_views.newest(connection) for move in one["series"]}
    gaps = _gaps(connection, {one["suite"] for one in listed if one["suite"]})
    shown = set()
    for one in listed:
        record = records[one["id"]]
        key = (record.suite or "", record.cell, record.model, record.kind)
        # A night that no phone took, as when the export failed, has no model, and counts for them all.
        outcome = outcomes.get(key) or outcomes.get((*key[:2], "", ""))
        budget = _budget(connection, record, defined.get(key[:2]), tags.get(record.name))
        budget = replace(budget, is_timed_in_part=bool(record.options.get("leaves_out")))
        is_undecided = (one["latest"]["job"], one["latest"]["device"]) in gaps
        place = Place(one, budget, outcome.outcome if outcome else None, record.id in moved, is_undecided)
        found.setdefault(name_of(one), Overview(name_of(one))).places.append(place)
        shown.add(None if record.retired_at else outcome)
    for outcome in outcomes.values():
        if name in (None, outcome.name) and outcome not in shown and outcome.outcome != CellOutcome.PASSED:
            found.setdefault(outcome.name, Overview(outcome.name)).troubles.append(outcome)
    for tag in tags.values():
        found.setdefault(tag.name, Overview(tag.name)).tags.append(tag)
    return found


def _gaps(connection: Connection, names: Iterable[str]) -> set[tuple[str | None, str | None]]:
    """Gives the job and the device of each answer that these suites' last nights lack."""
    nights = (suites.last_finished_night(connection, name) for name in names)
    reports = (night.report for night in nights if night and night.report)
    return {(one["job"], one["device"]) for report in reports for one in report["not_run"]}


def _budget(
    connection: Connection, record: SeriesRecord, cell: Cell | None, tag: PublishedRecord | None
) -> Budget:
    """A suite states its budgets. A published name has those that the job which holds it was given."""
    if cell:
        baseline = f"within {cell.max_slowdown_percent:g} % of {cell.baseline}" if cell.baseline else ""
        return Budget(
            cell.max_latency_ms or cell.options.get("max_latency_ms"), gates_of(cell.options), baseline
        )
    if tag and record.suite is None:
        (job,) = jobs.heads(connection, [tag.job_id])
        return Budget(job.options.get("max_latency_ms"), gates_of(job.options))
    return Budget()


def _bounds(gate: Gate, score: TrackedScore) -> bool:
    """A bound that names its output otherwise than by its number is left out, as a series keeps only numbers."""
    named = gate.named
    return (
        named.name == score["name"]
        and named.output in (None, str(score["output"]), f"output_{score['output']}")
        and score["against"] == named.bounded
    )


def _score(score: TrackedScore) -> str:
    output = f":{score['output']}" if score["output"] else ""
    return f"{score['name']}{output} {METRICS[score['name']].shown(score['value'])}" + " to float" * (
        score["against"] == "float"
    )


def _versions(
    places: Sequence[Place], points: dict[str, list[Point]], tags: Sequence[PublishedRecord]
) -> list[Version]:
    holders = defaultdict(list)
    for tag in tags:
        holders[tag.job_id].append(tag.tag)
    found: dict[str, Version] = {}
    for place in places:
        for point in points[place.series["id"]]:
            source, commit = point["provenance"]["model"], outcome_wording.commit(point["labels"])
            version = found.setdefault(source, Version("", point["measured_at"]))
            if point["measured_at"] <= version.first_at:
                version.name, version.first_at = (
                    commit or f"source {source[:_HASH_CHARS]}",
                    point["measured_at"],
                )
            listed = points[place.series["id"]]
            version.may_be_older |= point is listed[0] and len(listed) == _POINTS
            version.results[place.series["id"]] = place, point
            version.tags += (tag for tag in holders[point["job"]] if tag not in version.tags)
    return _joined(sorted(found.values(), key=lambda one: one.first_at, reverse=True))[:_VERSIONS]


def _joined(versions: Sequence[Version]) -> list[Version]:
    """Each shape or parameter gives a source of its own. Those of one commit, in different places, are one version."""
    kept: list[Version] = []
    for one in versions:
        alike = (
            other for other in kept if other.name == one.name and other.results.keys().isdisjoint(one.results)
        )
        if same := next(alike, None):
            same.first_at, same.may_be_older = one.first_at, one.may_be_older
            same.results |= one.results
            same.tags += one.tags
        else:
            kept.append(one)
    return kept


def _bundles(connection: Connection, overview: Overview) -> Iterator[tuple[str, str]]:
    """A bundle is made of what runs on NX: a published name or, with none, a suite's latest result."""
    tagged = [one for one in overview.tags if _can_bundle(jobs.get(connection, one.job_id))]
    yield from ((f"{one.name}@{one.tag}", one.job_id) for one in tagged)
    latest = sorted(
        (one.series["latest"] for one in overview.live if one.backend == "nx"),
        key=lambda one: one["measured_at"],
    )
    if latest and not tagged and (job := jobs.find(connection, latest[-1]["job"])) and _can_bundle(job):
        yield job.id, job.id


def _can_bundle(job: JobRecord) -> bool:
    return job.state == "passed" and job.sides[0].backend == "nx" and not job.sides[0].left_out
