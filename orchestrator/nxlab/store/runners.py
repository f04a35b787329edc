"""Registered runners."""

import sqlalchemy as sa

from nxlab.store.columns import load_all, load_first
from nxlab.store.database import Connection
from nxlab.store.records import RunnerRecord
from nxlab.store.tables import lab, runners


def insert(connection: Connection, runner: RunnerRecord) -> None:
    connection.execute(runners.insert(), vars(runner))


def delete(connection: Connection, name: str) -> None:
    connection.execute(runners.delete().where(runners.c.name == name))


def find(connection: Connection, name: str) -> RunnerRecord | None:
    return load_first(connection, RunnerRecord, sa.select(runners).where(runners.c.name == name))


def everything(connection: Connection) -> list[RunnerRecord]:
    return load_all(connection, RunnerRecord, sa.select(runners).order_by(runners.c.created_at))


def default(connection: Connection) -> str | None:
    name: str | None = connection.scalar(sa.select(lab.c.default_runner))
    return name


def set_default(connection: Connection, name: str | None) -> None:
    connection.execute(lab.update().values(default_runner=name))
