"""What lists of jobs need, without reading whole results."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa

from nxlab.documents.jobs import JobKind
from nxlab.documents.nightly import Report
from nxlab.store.columns import load_all
from nxlab.store.database import Connection
from nxlab.store.enums import JobState
from nxlab.store.nightly_tables import entries, nights
from nxlab.store.records import JobHead
from nxlab.store.tables import jobs, runs

_PAGE = 2000


@dataclass(frozen=True)
class Filter:
    state: JobState | None = None
    user: str | None = None
    name: str | None = None
    kind: JobKind | None = None
    search: str | None = None  # a part of the name, in any case
    commit: str | None = None  # the start of the label `commit`
    labels: Mapping[str, str] = field(default_factory=dict)
    since: float | None = None


@dataclass(frozen=True)
class RunFigures:
    job_id: str
    device: str
    device_model: str | None
    latency_ms: float
    cycles: float | None


def newest(connection: Connection, limit: int, wanted: Filter) -> list[JobHead]:
    query = sa.select(*(column for column in jobs.c if column.name != "sides"))
    for name in ("state", "user", "name", "kind"):
        if value := getattr(wanted, name):
            query = query.where(jobs.c[name] == value)
    if wanted.search:
        query = query.where(jobs.c.name.icontains(wanted.search, autoescape=True))
    if wanted.commit:
        commit = jobs.c.options["labels", "commit"].as_string()
        query = query.where(commit.istartswith(wanted.commit, autoescape=True))
    if wanted.since is not None:
        query = query.where(jobs.c.created_at >= wanted.since)
    query = query.order_by(jobs.c.seq.desc())
    if not wanted.labels:
        return load_all(connection, JobHead, query.limit(limit))
    # A label's key is free text, which a JSON path cannot always spell, so labels are matched here.
    found: list[JobHead] = []
    page = query
    while len(found) < limit and (heads := load_all(connection, JobHead, page.limit(_PAGE))):
        found += [job for job in heads if wanted.labels.items() <= job.options.get("labels", {}).items()]
        page = query.where(jobs.c.seq < heads[-1].seq)
    return found[:limit]


def figures(connection: Connection, job_ids: Collection[str]) -> list[RunFigures]:
    latency = runs.c.result["latency_ms", "median"].as_float()
    query = sa.select(
        runs.c.job_id,
        runs.c.device["id"].as_string().label("device"),
        runs.c.device["model"].as_string().label("device_model"),
        latency.label("latency_ms"),
        runs.c.result["cycles", "total"].as_float().label("cycles"),
    ).where(runs.c.job_id.in_(job_ids), latency.is_not(None))
    return load_all(connection, RunFigures, query.order_by(runs.c.id))


def night_reports(connection: Connection, request_ids: Collection[str]) -> list[Report]:
    """Of the ended nights that sent these requests."""
    sent = sa.select(entries.c.night_id).where(entries.c.request_id.in_(request_ids))
    query = sa.select(nights.c.report).where(nights.c.id.in_(sent), nights.c.report.is_not(None))
    return list(connection.scalars(query))
