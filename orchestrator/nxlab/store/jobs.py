"""Jobs, their lists, and what each user has in the queue. Only jobs.states may call `insert` and `move`."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.checks import Error, Verdict
from nxlab.documents.jobs import JobKind, Plan
from nxlab.spec.options import Options
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState, JobState
from nxlab.store.records import JobHead, JobRecord, Sender, Side
from nxlab.store.tables import attempts, jobs, runs, suites

_HEAD = [column for column in jobs.c if column.name != "sides"]
_BY_ID = sa.select(jobs).where(jobs.c.id == sa.bindparam("id"))
_IN_RANGE = sa.select(jobs).where(jobs.c.id.between(sa.bindparam("low"), sa.bindparam("high"))).limit(2)
_UPDATE = jobs.update().where(jobs.c.id == sa.bindparam("job"))
_MOVE = _UPDATE.where(jobs.c.state.in_(sa.bindparam("sources", expanding=True))).returning(*_HEAD)
_AMONG = sa.select(jobs.c.id).where(jobs.c.id.in_(sa.bindparam("ids", expanding=True)))
_CANCELLED_AMONG = _AMONG.where(jobs.c.cancel)
_UNFINISHED = sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED_JOBS))
# Put negatively, or SQLite prefers the index of states and reads the whole queue.
_UNPREPARED = sa.select(jobs.c.id).where(
    jobs.c.plan.is_(None), jobs.c.state.not_in([state for state in JobState if state not in UNFINISHED_JOBS])
)
_OPEN = _UNFINISHED.add_columns(jobs.c.seq, jobs.c.cancel)
_OWN_SUITES = sa.select(suites.c.name).where(suites.c.user == sa.bindparam("user"))
# A union, so that each half has its index.
_HELD = sa.union_all(
    _OPEN.where(jobs.c.user == sa.bindparam("user")), _OPEN.where(jobs.c.suite.in_(_OWN_SUITES))
).subquery()
_COUNT = sa.select(sa.func.count()).select_from(_HELD)
_LEASES = (
    sa.select(jobs.c.id, jobs.c.user, jobs.c.suite, attempts.c.started_at)
    .select_from(attempts.join(jobs))
    .where(attempts.c.state == AttemptState.RUNNING, ~jobs.c.cancel)
)
_PAGE = 2000


class Changes(TypedDict, total=False):
    options: Options
    sides: Sequence[Side]
    plan: Plan
    cancel: bool
    virtual: bool
    error: Error | None
    verdict: Verdict | None
    finished_at: float | None


def insert(
    connection: Connection,
    job_id: str,
    state: JobState,
    *,
    request_key: str | None,
    kind: JobKind,
    name: str,
    sender: Sender,
    options: Options,
    sides: Sequence[Side],
) -> JobRecord:
    values = {
        "id": job_id,
        "request_key": request_key,
        "kind": kind,
        "name": name,
        **vars(sender),
        "state": state,
        "options": options,
        "sides": sides,
        "virtual": "virtual" in options,
        "created_at": time.time(),
    }
    return load_one(connection, JobRecord, jobs.insert().returning(*jobs.c), values)


def move(
    connection: Connection,
    job_id: str,
    sources: Sequence[JobState],
    state: JobState,
    **changes: Unpack[Changes],
) -> JobHead | None:
    """Changes the job's state, and returns None if it is in none of `sources`."""
    return load_first(
        connection, JobHead, _MOVE, {"job": job_id, "sources": sources, "state": state, **changes}
    )


def update(connection: Connection, job_id: str, **changes: Unpack[Changes]) -> None:
    connection.execute(_UPDATE, {"job": job_id, **changes})


def get(connection: Connection, job_id: str) -> JobRecord:
    return load_one(connection, JobRecord, _BY_ID, {"id": job_id})


def find(connection: Connection, job_id: str | None) -> JobRecord | None:
    return load_first(connection, JobRecord, _BY_ID, {"id": job_id})


def starting_with(connection: Connection, prefix: str) -> list[JobRecord]:
    """Returns at most two of the jobs whose id starts so, which is enough to show that it is ambiguous."""
    return load_all(connection, JobRecord, _IN_RANGE, {"low": prefix, "high": prefix + "zzzzzzzz"})


def id_of_request(connection: Connection, request_key: str) -> str | None:
    found: str | None = connection.scalar(sa.select(jobs.c.id).where(jobs.c.request_key == request_key))
    return found


def variants_of(connection: Connection, sweep_id: str) -> list[JobRecord]:
    query = sa.select(jobs).filter_by(role="variant", parent=sweep_id).order_by(jobs.c.position)
    return load_all(connection, JobRecord, query)


def of_each_sweep(connection: Connection) -> list[set[str]]:
    found = defaultdict(set)
    for job_id, sweep_id in connection.execute(sa.select(jobs.c.id, jobs.c.parent).filter_by(role="variant")):
        found[sweep_id].add(job_id)
    return list(found.values())


def newest(connection: Connection, limit: int, *, state: JobState | None = None) -> list[JobHead]:
    return matching(connection, limit, Filter(state=state))


def last_finished(connection: Connection, limit: int) -> list[JobHead]:
    query = sa.select(*_HEAD).where(jobs.c.finished_at.is_not(None)).order_by(jobs.c.finished_at.desc())
    return load_all(connection, JobHead, query.limit(limit))


def count(connection: Connection, state: JobState) -> int:
    return connection.execute(sa.select(sa.func.count()).where(jobs.c.state == state)).scalar_one()


def any_unfinished(connection: Connection) -> bool:
    return connection.scalar(_UNFINISHED.limit(1)) is not None


def unprepared(connection: Connection) -> set[str]:
    return set(connection.scalars(_UNPREPARED))


def count_unprepared(connection: Connection, user: str) -> int:
    return len(connection.scalars(_UNPREPARED.where(jobs.c.user == user)).all())


def unfinished_among(connection: Connection, job_ids: Iterable[str | None]) -> set[str]:
    wanted = set(filter(None, job_ids))
    return set(connection.scalars(_UNFINISHED.where(jobs.c.id.in_(wanted)))) if wanted else set()


def existing_among(connection: Connection, job_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(_AMONG, {"ids": list(job_ids)}))


def cancelled_among(connection: Connection, job_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(_CANCELLED_AMONG, {"ids": list(job_ids)}))


def finish_times(connection: Connection) -> dict[str, float]:
    return dict(
        connection.execute(
            sa.select(*jobs.c["id", "finished_at"]).where(jobs.c.finished_at.is_not(None))
        ).all()
    )


def finished_before(connection: Connection, job_ids: Collection[str], cutoff: float) -> set[str]:
    return set(connection.scalars(_AMONG.where(jobs.c.finished_at < cutoff), {"ids": list(job_ids)}))


def delete(connection: Connection, job_ids: Collection[str]) -> None:
    """Deletes the jobs with their runs, attempts and events."""
    connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids)))


def all_sides_as_text(connection: Connection) -> Iterator[tuple[str, str]]:
    """Yields each job's id and the JSON of its sides, for gc to find hashes in."""
    yield from connection.execute(sa.select(jobs.c.id, sa.cast(jobs.c.sides, sa.Text)))


class Lease(NamedTuple):
    job_id: str
    user: str
    suite: str | None
    started_at: float


def unfinished_of(connection: Connection, user: str) -> list[str]:
    """Returns the unfinished jobs of the user and of their suites, unless they have been told to stop."""
    query = sa.select(_HELD.c.id).where(~_HELD.c.cancel).order_by(_HELD.c.seq)
    return list(connection.scalars(query, {"user": user}))


def count_unfinished(connection: Connection, user: str) -> int:
    """Counts the unfinished jobs of the user and of their suites."""
    return connection.execute(_COUNT, {"user": user}).scalar_one()


def leases(connection: Connection) -> list[Lease]:
    """Returns the leases of the jobs that have not been told to stop."""
    return [Lease(*row) for row in connection.execute(_LEASES)]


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


def matching(connection: Connection, limit: int, wanted: Filter) -> list[JobHead]:
    query = sa.select(*_HEAD)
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
