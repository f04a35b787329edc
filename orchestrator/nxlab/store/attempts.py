"""Attempts, and the device time that each user has had. Only jobs.states may call `insert` and `move`."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.checks import Error
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.enums import UNFINISHED_ATTEMPTS, AttemptState
from nxlab.store.records import AttemptRecord, UsageRecord
from nxlab.store.tables import attempts, usage

_BY_ID = sa.select(attempts).where(attempts.c.id == sa.bindparam("id"))
_OF_JOB = sa.select(attempts).where(attempts.c.job_id == sa.bindparam("job")).order_by(attempts.c.number)
_OF_RUN = sa.select(attempts).where(attempts.c.run_id == sa.bindparam("run")).order_by(attempts.c.number)
_UPDATE = attempts.update().where(attempts.c.id == sa.bindparam("attempt"))
_MOVE = _UPDATE.where(attempts.c.state.in_(sa.bindparam("sources", expanding=True)))
_RUNNING = attempts.c.state == AttemptState.RUNNING
_HELD = sa.select(attempts.c.user, sa.func.count()).where(_RUNNING).group_by(attempts.c.user)
_USAGE = sa.select(usage)
_USAGE_OF = _USAGE.where(usage.c.user == sa.bindparam("user"))


class Changes(TypedDict, total=False):
    error: Error | None
    needs_person: bool
    released_at: float
    finished_at: float


def insert(connection: Connection, attempt: AttemptRecord) -> None:
    connection.execute(attempts.insert(), vars(attempt))


def move(
    connection: Connection,
    attempt_id: str,
    sources: Sequence[AttemptState],
    state: AttemptState,
    **changes: Unpack[Changes],
) -> bool:
    """Changes the attempt's state, and returns False if it is in none of `sources`."""
    values = {"attempt": attempt_id, "sources": sources, "state": state, **changes}
    return bool(connection.execute(_MOVE, values).rowcount)


def set_fence(connection: Connection, attempt_id: str, fence: int) -> None:
    connection.execute(_UPDATE, {"attempt": attempt_id, "fence": fence})


def get(connection: Connection, attempt_id: str) -> AttemptRecord:
    return load_one(connection, AttemptRecord, _BY_ID, {"id": attempt_id})


def find(connection: Connection, attempt_id: str) -> AttemptRecord | None:
    return load_first(connection, AttemptRecord, _BY_ID, {"id": attempt_id})


def of_job(connection: Connection, job_id: str) -> list[AttemptRecord]:
    return load_all(connection, AttemptRecord, _OF_JOB, {"job": job_id})


def of_run(connection: Connection, run_id: int) -> list[AttemptRecord]:
    return load_all(connection, AttemptRecord, _OF_RUN, {"run": run_id})


def unfinished(connection: Connection) -> set[str]:
    return set(connection.scalars(sa.select(attempts.c.id).where(attempts.c.state.in_(UNFINISHED_ATTEMPTS))))


def lease_starts(connection: Connection) -> dict[str, float]:
    """Says of each attempt that holds a device when it took it."""
    return dict(connection.execute(sa.select(attempts.c.id, attempts.c.started_at).where(_RUNNING)).all())


def devices_held(connection: Connection) -> dict[str, int]:
    """Counts the devices that each user holds."""
    return dict(connection.execute(_HELD).all())


def all_usage(connection: Connection) -> list[UsageRecord]:
    return load_all(connection, UsageRecord, _USAGE)


def usage_of(connection: Connection, user: str) -> UsageRecord | None:
    return load_first(connection, UsageRecord, _USAGE_OF, {"user": user})


def set_usage(connection: Connection, used: UsageRecord) -> None:
    upsert(connection, usage, vars(used))


def passed(connection: Connection) -> list[tuple[str, str]]:
    """Returns the job and the id of each attempt that passed."""
    query = sa.select(attempts.c.job_id, attempts.c.id).where(attempts.c.state == AttemptState.PASSED)
    return [(row.job_id, row.id) for row in connection.execute(query)]
