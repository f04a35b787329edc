"""What users have in the queue and on devices."""

from collections.abc import Collection

import sqlalchemy as sa

from nxlab.store.database import Connection
from nxlab.store.enums import UNFINISHED_JOBS, AttemptState
from nxlab.store.tables import attempts, jobs

_UNFINISHED = jobs.c.state.in_(UNFINISHED_JOBS), jobs.c.user.in_(sa.bindparam("users", expanding=True))
_COUNT = sa.select(sa.func.count()).where(*_UNFINISHED)
_RUNNING = attempts.c.state == AttemptState.RUNNING
_FIRST_STARTS = (
    sa.select(attempts.c.user, sa.func.min(attempts.c.started_at)).where(_RUNNING).group_by(attempts.c.user)
)


def unfinished_jobs(connection: Connection, users: Collection[str]) -> list[str]:
    query = sa.select(jobs.c.id).where(*_UNFINISHED, ~jobs.c.cancel).order_by(jobs.c.seq)
    return list(connection.scalars(query, {"users": list(users)}))


def count_unfinished(connection: Connection, users: Collection[str]) -> int:
    return connection.execute(_COUNT, {"users": list(users)}).scalar_one()


def first_lease_starts(connection: Connection) -> dict[str, float]:
    """By user."""
    return dict(connection.execute(_FIRST_STARTS).all())


def leased_before(connection: Connection, user: str, time: float) -> list[str]:
    """The user's jobs that have held a device since before then, and have not been told to stop."""
    held = _RUNNING, attempts.c.user == user, attempts.c.started_at < time
    return list(connection.scalars(sa.select(attempts.c.job_id).join(jobs).where(*held, ~jobs.c.cancel)))
