"""The lines of each job's log."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from nxlab.store.columns import load_all
from nxlab.store.database import Connection
from nxlab.store.records import EventRecord
from nxlab.store.tables import events

_AFTER = (
    sa.select(events)
    .where(events.c.job_id == sa.bindparam("job"), events.c.id > sa.bindparam("after", type_=sa.BigInteger))
    .order_by(events.c.id)
    .limit(sa.bindparam("count"))
)
_NEWER = (
    sa.select(events.c.job_id, events.c.id).where(events.c.id > sa.bindparam("after")).order_by(events.c.id)
)


class Line(NamedTuple):
    job_id: str
    at: float
    device: str | None
    text: str


def append(connection: Connection, lines: Sequence[Line]) -> None:
    if lines:
        connection.execute(events.insert(), [line._asdict() for line in lines])


def after(connection: Connection, job_id: str, event_id: int, limit: int) -> list[EventRecord]:
    return load_all(connection, EventRecord, _AFTER, {"job": job_id, "after": event_id, "count": limit})


def last_id(connection: Connection) -> int:
    return connection.scalar(sa.select(sa.func.max(events.c.id))) or 0


def last_ids_after(connection: Connection, event_id: int) -> dict[str, int]:
    """Returns each job's last new line. Writers take turns, so ids rise in the order of their commits."""
    return dict(connection.execute(_NEWER, {"after": event_id}).all())


def id_before_last(connection: Connection, job_id: str, count: int) -> int:
    """Returns the id of the line before the job's last `count`, or 0 if there is none."""
    newest = sa.select(events.c.id).where(events.c.job_id == job_id).order_by(events.c.id.desc())
    return connection.scalar(newest.offset(count).limit(1)) or 0
