"""Fills a lab's queue and history with copies of a job that it has really run. Submitting them would take an hour."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from nxlab.home import Home
from nxlab.store.database import Database
from nxlab.store.tables import attempts, events, jobs, lanes, runs

USERS = 10
_DAY_S = 86400


@contextmanager
def opened(home: Home, url: str | None = None) -> Iterator[Database]:
    database = Database(url, home.database)
    try:
        yield database
    finally:
        database.close()


def add_history(home: Home, job_id: str, count: int) -> None:
    with opened(home) as database, database.write() as connection:
        _number(connection, count)
        _copy(
            connection, jobs, jobs.c.id == job_id, seq=None, id=_NEW.c.job, request_key=None, user=_NEW.c.user
        )
        _copy(connection, runs, runs.c.job_id == job_id, id=_NEW.c.run, job_id=_NEW.c.job)
        mine = {"job_id": _NEW.c.job, "run_id": _NEW.c.run}
        _copy(connection, attempts, attempts.c.job_id == job_id, id=_NEW.c.job, **mine)
        _copy(connection, events, events.c.job_id == job_id, id=None, job_id=_NEW.c.job)


def add_backlog(home: Home, job_id: str, count: int, url: str | None = None) -> str:
    """The jobs are shared among several users. Returns the id of the last in the queue."""
    with opened(home, url) as database, database.write() as connection:
        now, last = time.time(), _number(connection, count)
        waiting: dict[str, Any] = {"state": "queued", "finished_at": None}
        new = {"seq": None, "id": _NEW.c.job, "request_key": None, "user": _NEW.c.user, "created_at": now}
        _copy(connection, jobs, jobs.c.id == job_id, **new, **waiting)
        waiting |= {
            "lane": _NEW.c.user,
            "queued_at": now,
            "deadline": now + _DAY_S,
            "device": None,
            "result": None,
        }
        _copy(connection, runs, runs.c.job_id == job_id, id=_NEW.c.run, job_id=_NEW.c.job, **waiting)
        target = connection.scalar(sa.select(runs.c.target).where(runs.c.job_id == job_id))
        users = connection.scalars(sa.select(_NEW.c.user).distinct())
        lane = {"target": target, "priority": 0, "served_at": now}
        connection.execute(lanes.insert(), [{"key": user, "user": user, **lane} for user in users])
    return last


_NEW = sa.Table(
    "copies",
    sa.MetaData(),
    sa.Column("run", sa.Integer, primary_key=True),
    sa.Column("job", sa.Text),
    sa.Column("user", sa.Text),
    prefixes=["TEMPORARY"],
)


def _number(connection: sa.Connection, count: int) -> str:
    taken, ids = set(connection.scalars(sa.select(jobs.c.id))), set[str]()
    while len(ids) < count:
        if (job_id := secrets.token_hex(4)) not in taken:
            ids.add(job_id)
    first = connection.execute(sa.select(sa.func.max(runs.c.id))).scalar_one() + 1
    rows = [{"run": n, "job": job_id, "user": f"user-{n % USERS}"} for n, job_id in enumerate(ids, first)]
    _NEW.create(connection)
    connection.execute(_NEW.insert(), rows)
    return str(rows[-1]["job"])


def _copy(
    connection: sa.Connection, table: sa.Table, original: sa.ColumnElement[bool], **changed: Any
) -> None:
    def value(column: sa.Column[Any]) -> Any:
        new = changed.get(column.name, column)
        return new if isinstance(new, sa.Column) else sa.null() if new is None else sa.literal(new)

    given = [column for column in table.c if not (column.primary_key and changed.get(column.name, 0) is None)]
    copies = sa.select(*map(value, given)).select_from(_NEW.join(table, original)).order_by(_NEW.c.run)
    connection.execute(table.insert().from_select(given, copies))
