"""Runs, and the lanes in which they wait. Only jobs.states may call `insert` and `move`."""

from collections.abc import Collection, Sequence
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.checks import Error
from nxlab.documents.jobs import RunDevice
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.enums import UNFINISHED_RUNS, RunState
from nxlab.store.records import LaneRecord, RunRecord, RunResult
from nxlab.store.tables import lanes, runs

# A busy lab runs these many times a second, so they are built once.
_BY_ID = sa.select(runs).where(runs.c.id == sa.bindparam("id"))
_OF_JOB = sa.select(runs).where(runs.c.job_id == sa.bindparam("job")).order_by(runs.c.id)
_UPDATE = runs.update().where(runs.c.id == sa.bindparam("run"))
_MOVE = _UPDATE.where(runs.c.state.in_(sa.bindparam("sources", expanding=True)))
_UNFINISHED_OF_JOB = (
    sa.select(runs.c.id)
    .where(runs.c.job_id == sa.bindparam("job"), runs.c.state.in_(UNFINISHED_RUNS))
    .limit(1)
)
_IN_LANE = sa.select(runs).where(runs.c.lane == sa.bindparam("lane")).order_by(runs.c.id)
_HEADS = _IN_LANE.with_only_columns(runs.c.id, runs.c.avoid).limit(sa.bindparam("count"))
_QUEUED = runs.c.state == RunState.QUEUED
_HAS_RUNS = sa.exists().where(runs.c.lane == lanes.c.key)
_ANY_LANE = sa.select(lanes.c.key).limit(1)
_DROP_EMPTY_LANES = lanes.delete().where(~_HAS_RUNS)
_BUSY_LANES = sa.select(lanes).where(_HAS_RUNS)
_UPDATE_LANE = lanes.update().where(lanes.c.key == sa.bindparam("lane"))


class Changes(TypedDict, total=False):
    lane: str | None
    avoid: list[str]
    queued_at: float
    deadline: float | None
    device: RunDevice | None
    error: Error | None
    result: RunResult | None
    finished_at: float | None


def insert(
    connection: Connection, job_id: str, target: str, state: RunState, **values: Unpack[Changes]
) -> None:
    connection.execute(runs.insert(), {"job_id": job_id, "target": target, "state": state, **values})


def move(
    connection: Connection,
    run_id: int,
    sources: Sequence[RunState],
    state: RunState,
    **changes: Unpack[Changes],
) -> bool:
    """Changes the run's state, and returns False if it is in none of `sources`."""
    values = {"run": run_id, "sources": sources, "state": state, **changes}
    return bool(connection.execute(_MOVE, values).rowcount)


def update(connection: Connection, run_id: int, **changes: Unpack[Changes]) -> None:
    connection.execute(_UPDATE, {"run": run_id, **changes})


def get(connection: Connection, run_id: int) -> RunRecord:
    return load_one(connection, RunRecord, _BY_ID, {"id": run_id})


def find(connection: Connection, run_id: int) -> RunRecord | None:
    return load_first(connection, RunRecord, _BY_ID, {"id": run_id})


def of_job(connection: Connection, job_id: str | None) -> list[RunRecord]:
    return load_all(connection, RunRecord, _OF_JOB, {"job": job_id})


def any_unfinished(connection: Connection, job_id: str) -> bool:
    return connection.scalar(_UNFINISHED_OF_JOB, {"job": job_id}) is not None


def queued_of(connection: Connection, job_ids: Collection[str]) -> list[RunRecord]:
    query = sa.select(runs).where(runs.c.job_id.in_(job_ids), _QUEUED).order_by(runs.c.id)
    return load_all(connection, RunRecord, query)


def overdue(connection: Connection, now: float, limit: int) -> list[RunRecord]:
    return load_all(connection, RunRecord, sa.select(runs).where(runs.c.deadline <= now).limit(limit))


def count_ahead(connection: Connection, run: RunRecord, limit: int) -> int:
    earlier = sa.select(runs.c.id).where(runs.c.lane == run.lane, runs.c.id < run.id).limit(limit)
    return connection.execute(sa.select(sa.func.count()).select_from(earlier.subquery())).scalar_one()


def queue_depth(connection: Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).where(_QUEUED)).scalar_one()


def first_queued_at(connection: Connection) -> float | None:
    first: float | None = connection.scalar(sa.select(sa.func.min(runs.c.queued_at)).where(_QUEUED))
    return first


def in_lane(connection: Connection, lane: str) -> list[RunRecord]:
    return load_all(connection, RunRecord, _IN_LANE, {"lane": lane})


def heads(connection: Connection, lane: str, limit: int) -> Sequence[tuple[int, list[str]]]:
    """Returns the id and the devices to avoid of each of the lane's oldest runs."""
    return [(row.id, row.avoid) for row in connection.execute(_HEADS, {"lane": lane, "count": limit})]


def open_lane(connection: Connection, lane: LaneRecord) -> None:
    """Opens the lane. One that is open already keeps its `served_at`."""
    upsert(connection, lanes, vars(lane), {"priority": lane.priority})


def serve_lane(connection: Connection, lane: str, now: float) -> None:
    connection.execute(_UPDATE_LANE, {"lane": lane, "served_at": now})


def any_lane(connection: Connection) -> bool:
    return connection.scalar(_ANY_LANE) is not None


def busy_lanes(connection: Connection) -> list[LaneRecord]:
    return load_all(connection, LaneRecord, _BUSY_LANES)


def drop_empty_lanes(connection: Connection) -> None:
    connection.execute(_DROP_EMPTY_LANES)
