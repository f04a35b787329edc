"""Jobs, their lists, and what each user has in the queue. Only jobs.states may call `insert` and `move`."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict, Unpack, get_args

import sqlalchemy as sa

from nxlab.documents.checks import Error, Verdict
from nxlab.documents.export import Backend
from nxlab.documents.jobs import JobKind, JobRole, Plan
from nxlab.documents.results import Quality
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
_LINKS = sa.select(*jobs.c["id", "role", "parent", "state"])
_PAGE = 2000
_LEAST_ID_CHARS = 4  # fewer would match ids by chance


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


def last_finished(connection: Connection, limit: int) -> list["Link"]:
    query = _LINKS.where(jobs.c.finished_at.is_not(None)).order_by(jobs.c.finished_at.desc())
    return [Link(*row) for row in connection.execute(query.limit(limit))]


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
    search: str | None = None  # words, each a part of the name, the user or a label, or the start of the id
    commit: str | None = None  # the start of the label `commit`
    labels: Mapping[str, str] = field(default_factory=dict)
    since: float | None = None
    parent: str | None = None
    before: str | None = None  # a job's id; only older ones match


@dataclass(frozen=True)
class RunFigures:
    job_id: str
    device: str
    device_model: str | None
    latency_ms: float
    cycles: float | None
    backend: Backend
    in_part: bool
    quality: Quality | None


class Link(NamedTuple):
    """What it takes to fold a job under its parent."""

    id: str
    role: JobRole | None
    parent: str | None
    state: JobState


def matching(connection: Connection, limit: int, wanted: Filter) -> list[JobHead]:
    return heads(connection, [link.id for link in matching_links(connection, limit, wanted)])


def heads(connection: Connection, job_ids: Collection[str]) -> list[JobHead]:
    """Returns those of the jobs that exist, newest first."""
    query = sa.select(*_HEAD).where(jobs.c.id.in_(job_ids)).order_by(jobs.c.seq.desc())
    return load_all(connection, JobHead, query)


def links(connection: Connection, job_ids: Collection[str]) -> list[Link]:
    return [Link(*row) for row in connection.execute(_LINKS.where(jobs.c.id.in_(job_ids)))]


def matching_links(connection: Connection, limit: int, wanted: Filter) -> list[Link]:
    query = _LINKS.where(*_conditions(wanted)).order_by(jobs.c.seq.desc())
    if not wanted.labels:
        return [Link(*row) for row in connection.execute(query.limit(limit))]
    # A label's key is free text, which a JSON path cannot always spell, so the database only narrows the search.
    found: list[Link] = []
    page = query = query.add_columns(jobs.c.seq, jobs.c.options)
    while len(found) < limit and (rows := connection.execute(page.limit(_PAGE)).all()):
        found += [
            Link(*row[:-2]) for row in rows if wanted.labels.items() <= row.options.get("labels", {}).items()
        ]
        page = query.where(jobs.c.seq < rows[-1].seq)
    return found[:limit]


def _conditions(wanted: Filter) -> Iterator[sa.ColumnElement[bool]]:
    for name in ("state", "user", "name", "kind", "parent"):
        if value := getattr(wanted, name):
            yield jobs.c[name] == value
    if wanted.parent:
        yield jobs.c.role.in_(get_args(JobRole))  # so that their index is used
    for word in (wanted.search or "").replace("=", " ").split():
        places = [_in_labels(word), *(_has(column, word) for column in jobs.c["name", "user"])]
        if len(word) >= _LEAST_ID_CHARS:
            places += (column.startswith(word.lower(), autoescape=True) for column in jobs.c["id", "parent"])
        yield sa.or_(*places)
    yield from (_in_labels(text, whole=True) for pair in wanted.labels.items() for text in pair)
    if wanted.commit:
        yield jobs.c.options["labels", "commit"].as_string().istartswith(wanted.commit, autoescape=True)
    if wanted.since is not None:
        yield jobs.c.created_at >= wanted.since
    if wanted.before:
        other = jobs.alias()
        yield jobs.c.seq < sa.select(other.c.seq).where(other.c.id == wanted.before).scalar_subquery()


def _has(column: sa.ColumnElement[Any], text: str) -> sa.ColumnElement[bool]:
    return column.icontains(text, autoescape=True)


def _in_labels(text: str, *, whole: bool = False) -> sa.ColumnElement[bool]:
    """The labels are searched as JSON, in which a database may or may not have escaped what is not ASCII."""
    labels = sa.cast(jobs.c.options["labels"].as_string(), sa.Text)
    spellings = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return sa.or_(*(_has(labels, f'"{one}"' if whole else one) for one in spellings))


def figures(connection: Connection, job_ids: Collection[str]) -> list[RunFigures]:
    latency = runs.c.result["latency_ms", "median"].as_float()

    def of_last_side(key: str, default: str) -> sa.ColumnElement[str]:
        sides = sa.type_coerce(jobs.c.sides, sa.JSON)
        return sa.func.coalesce(*(sides[side, key].as_string() for side in (1, 0)), default)

    query = (
        sa.select(
            runs.c.job_id,
            runs.c.device["id"].as_string().label("device"),
            runs.c.device["model"].as_string().label("device_model"),
            latency.label("latency_ms"),
            runs.c.result["cycles", "total"].as_float().label("cycles"),
            of_last_side("backend", "nx").label("backend"),
            (of_last_side("left_out", "[]") != "[]").label("in_part"),
            runs.c.result["quality"].label("quality"),
        )
        .select_from(runs.join(jobs))
        .where(runs.c.job_id.in_(job_ids), latency.is_not(None))
    )
    return load_all(connection, RunFigures, query.order_by(runs.c.id))
