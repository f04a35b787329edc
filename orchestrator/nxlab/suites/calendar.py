"""Starts nights, when they are due or asked for, and notices when a suite has gone stale.

Each function is part of its caller's transaction.
"""

import json
import secrets

import sqlalchemy as sa

from nxlab.documents.convert import iso
from nxlab.regressions import views
from nxlab.store import notices
from nxlab.store.nightly_tables import entries, nights, suites
from nxlab.store.tables import Row
from nxlab.suites import cells
from nxlab.suites.schedule import Schedule

_DAY_S = 86400
_GRACE_S = 2 * 3600  # for a night's work, beyond its wait for devices


def needing_attention(connection: sa.Connection, now: float) -> list[str]:
    """A night that comes due waits for the scheduled one before it, so that nights never pile up."""
    running = sa.exists().where(
        nights.c.suite == suites.c.name, nights.c.finished_at.is_(None), nights.c.user.is_(None)
    )
    due = (suites.c.next_at <= now) & ~running
    clock_set_back = suites.c.planned_at > now + _DAY_S
    newly_stale = (suites.c.stale_at <= now) & ~suites.c.stale_told
    return list(connection.scalars(sa.select(suites.c.name).where(due | clock_set_back | newly_stale)))


def tick(connection: sa.Connection, now: float) -> None:
    for name in needing_attention(connection, now):
        suite = views.suite_row(connection, name)
        if suite.planned_at > now + _DAY_S:
            plan(connection, suite, now)
            expect_results(connection, name, now)
        elif suite.stale_at is not None and suite.stale_at <= now and not suite.stale_told:
            _tell_stale(connection, suite)
        else:
            # However many nights were missed, this is one night, and today's.
            _start(connection, suite, _key(name, schedule_of(suite).date(now)), None, now)
            plan(connection, suite, now)


def start_now(connection: sa.Connection, name: str, user: str, request_id: str | None, now: float) -> int:
    """It does not take the place of the date's scheduled night."""
    key = _key(name, user, request_id or secrets.token_hex(16))
    return _start(connection, views.suite_row(connection, name), key, user, now)


def plan(connection: sa.Connection, suite: Row, now: float) -> None:
    next_at = _next(connection, suite, now)
    connection.execute(
        suites.update().where(suites.c.name == suite.name).values(planned_at=now, next_at=next_at)
    )


def expect_results(connection: sa.Connection, name: str, now: float) -> None:
    """The suite is fresh now, and stale once its next night has had time to end."""
    suite = views.suite_row(connection, name)
    next_at = _next(connection, suite, now)
    wait_s = suite.definition.get("queue_timeout_s", cells.DEFAULT_QUEUE_TIMEOUT_S)
    stale_at = None if next_at is None else next_at + wait_s + _GRACE_S
    connection.execute(
        suites.update().where(suites.c.name == name).values(stale_at=stale_at, stale_told=False)
    )
    notices.close(connection, stale_key(name))


def stale_key(name: str) -> str:
    return f"stale:{name}"


def schedule_of(suite: Row) -> Schedule:
    return Schedule(suite.definition.get("cron"), suite.definition.get("zone", "UTC"))


def _next(connection: sa.Connection, suite: Row, now: float) -> float | None:
    return schedule_of(suite).next_after(
        now, lambda date: _night(connection, _key(suite.name, date)) is not None
    )


def _key(*parts: str) -> str:
    return json.dumps(parts)


def _night(connection: sa.Connection, key: str) -> int | None:
    found: int | None = connection.scalar(sa.select(nights.c.id).where(nights.c.key == key))
    return found


def _start(connection: sa.Connection, suite: Row, key: str, user: str | None, now: float) -> int:
    if (earlier := _night(connection, key)) is not None:
        return earlier
    values = {"suite": suite.name, "key": key, "date": schedule_of(suite).date(now), "user": user}
    night: int = connection.execute(
        nights.insert().values(**values, started_at=now).returning(nights.c.id)
    ).scalar_one()
    rows = [
        {"night_id": night, "cell": cell.model_dump(mode="json"), "request_id": f"night-{night}-{position}"}
        for position, cell in enumerate(cells.of_suite(suite.definition))
    ]
    connection.execute(entries.insert(), rows)
    return night


def _tell_stale(connection: sa.Connection, suite: Row) -> None:
    since = iso(suite.measured_at) if suite.measured_at else "it was added"
    text = (
        f"The suite {suite.name} has measured nothing since {since}. See `nxlab suite report {suite.name}`."
    )
    notices.post(connection, stale_key(suite.name), "suite-stale", text, suite=suite.name)
    connection.execute(suites.update().where(suites.c.name == suite.name).values(stale_told=True))
