"""What users have in the queue and on devices."""

from collections.abc import Collection

import sqlalchemy as sa

from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState
from nxlab.store.tables import attempts, jobs

_UNFINISHED = jobs.c.state.in_(UNFINISHED_JOBS), jobs.c.user.in_(sa.bindparam("users", expanding=True))
_COUNT = sa.select(sa.func.count()).where(*_UNFINISHED)


def unfinished_jobs(connection: Connection, users: Collection[str]) -> list[str]:
    query = sa.select(jobs.c.id).where(*_UNFINISHED, ~jobs.c.cancel).order_by(jobs.c.seq)
    return list(connection.scalars(query, {"users": list(users)}))


def count_unfinished(connection: Connection, users: Collection[str]) -> int:
    return connection.execute(_COUNT, {"users": list(users)}).scalar_one()


def leases(connection: Connection) -> list[tuple[str, str, float]]:
    """The job, user and start of each attempt that holds a device and has not been told to stop."""
    query = sa.select(attempts.c.job_id, attempts.c.user, attempts.c.started_at).join(jobs)
    rows = connection.execute(query.where(attempts.c.state == AttemptState.RUNNING, ~jobs.c.cancel))
    return [(row.job_id, row.user, row.started_at) for row in rows]
