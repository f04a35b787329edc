"""Published names: NAME@TAG, the job that holds each, and those that held it before."""

import sqlalchemy as sa

from nxlab.store.columns import load_all, load_first
from nxlab.store.database import Connection, upsert
from nxlab.store.records import MoveRecord, PublishedRecord
from nxlab.store.tables import published, published_moves

_HELD_BY = sa.select(published).where(published.c.job_id == sa.bindparam("job"))


def put(connection: Connection, record: PublishedRecord) -> None:
    upsert(connection, published, vars(record))


def find(connection: Connection, name: str, tag: str) -> PublishedRecord | None:
    return load_first(connection, PublishedRecord, sa.select(published).filter_by(name=name, tag=tag))


def held_by(connection: Connection, job_id: str) -> PublishedRecord | None:
    return load_first(connection, PublishedRecord, _HELD_BY, {"job": job_id})


def everything(connection: Connection) -> list[PublishedRecord]:
    query = sa.select(published).order_by(published.c.name, published.c.tag)
    return load_all(connection, PublishedRecord, query)


def add_move(connection: Connection, to: PublishedRecord, workload: str, user: str) -> None:
    values = {"name": to.name, "tag": to.tag, "job_id": to.job_id, "published_at": to.published_at}
    connection.execute(published_moves.insert(), {**values, "workload": workload, "user": user})


def moves(connection: Connection, name: str, tag: str) -> list[MoveRecord]:
    """Returns the jobs that have held the name, newest first."""
    query = sa.select(published_moves).filter_by(name=name, tag=tag).order_by(published_moves.c.id.desc())
    return load_all(connection, MoveRecord, query)
