"""What users have in the queue and on devices."""

from typing import NamedTuple

import sqlalchemy as sa

from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState
from nxlab.store.nightly_tables import suites
from nxlab.store.tables import attempts, jobs

_OPEN = sa.select(jobs.c.id, jobs.c.seq, jobs.c.cancel).where(jobs.c.state.in_(UNFINISHED_JOBS))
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


class Lease(NamedTuple):
    job_id: str
    user: str
    suite: str | None
    started_at: float


def unfinished_jobs(connection: Connection, user: str) -> list[str]:
    """Their own and their suites', unless told to stop."""
    query = sa.select(_HELD.c.id).where(~_HELD.c.cancel).order_by(_HELD.c.seq)
    return list(connection.scalars(query, {"user": user}))


def count_unfinished(connection: Connection, user: str) -> int:
    """Their own and their suites'."""
    return connection.execute(_COUNT, {"user": user}).scalar_one()


def leases(connection: Connection) -> list[Lease]:
    """Of the jobs that hold a device, and have not been told to stop."""
    return [Lease(*row) for row in connection.execute(_LEASES)]
