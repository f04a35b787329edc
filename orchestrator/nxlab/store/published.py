"""Published names: NAME@TAG, and the job that holds each."""

import sqlalchemy as sa

from nxlab.store.columns import load_all, load_first
from nxlab.store.database import Connection, upsert
from nxlab.store.records import PublishedRecord
from nxlab.store.tables import published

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
