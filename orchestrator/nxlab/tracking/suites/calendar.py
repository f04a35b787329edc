"""Starts nights, when they are due or asked for, and notices when a suite has gone stale.

Each function is part of its caller's transaction.
"""

import json
import secrets

from nxlab.documents.convert import iso
from nxlab.store import notices, suites
from nxlab.store.database import Connection
from nxlab.store.nightly_records import SuiteRecord
from nxlab.tracking.regressions.reruns import BACKGROUND_QUEUE_TIMEOUT_S
from nxlab.tracking.suites import cells, views
from nxlab.tracking.suites.schedule import Schedule

_DAY_S = 86400
_GRACE_S = 2 * 3600  # for a night's work, beyond its wait for devices


def needing_attention(connection: Connection, now: float) -> list[str]:
    """A night that comes due waits for the scheduled one before it, so that nights never pile up."""
    return suites.needing_attention(connection, now, planned_after=now + _DAY_S)


def tick(connection: Connection, now: float) -> None:
    for name in needing_attention(connection, now):
        suite = views.named(connection, name)
        if suite.planned_at > now + _DAY_S:  # the clock was set back
            plan(connection, suite, now)
            expect_results(connection, suite, now)
        elif suite.stale_at is not None and suite.stale_at <= now and not suite.stale_told:
            _tell_stale(connection, suite)
        else:
            # However many nights were missed, only today's is run.
            _start(connection, suite, _key(name, schedule_of(suite).date(now)), None, now)
            plan(connection, suite, now)


def start_now(connection: Connection, name: str, user: str, request_id: str | None, now: float) -> int:
    """It does not take the place of the date's scheduled night."""
    key = _key(name, user, request_id or secrets.token_hex(16))
    return _start(connection, views.named(connection, name), key, user, now)


def plan(connection: Connection, suite: SuiteRecord, now: float) -> None:
    suites.update(connection, suite.name, planned_at=now, next_at=_next(connection, suite, now))


def expect_results(connection: Connection, suite: SuiteRecord, now: float) -> None:
    """The suite is fresh now, and stale once its next night has had time to end."""
    next_at = _next(connection, suite, now)
    wait_s = suite.definition.get("queue_timeout_s", BACKGROUND_QUEUE_TIMEOUT_S)
    stale_at = None if next_at is None else next_at + wait_s + _GRACE_S
    suites.update(connection, suite.name, stale_at=stale_at, stale_told=False)
    notices.close(connection, stale_key(suite.name))


def stale_key(name: str) -> str:
    return f"stale:{name}"


def schedule_of(suite: SuiteRecord) -> Schedule:
    return Schedule(suite.definition.get("cron"), suite.definition.get("zone", "UTC"))


def _next(connection: Connection, suite: SuiteRecord, now: float) -> float | None:
    return schedule_of(suite).next_after(
        now, lambda date: suites.night_with_key(connection, _key(suite.name, date)) is not None
    )


def _key(*parts: str) -> str:
    return json.dumps(parts)


def _start(connection: Connection, suite: SuiteRecord, key: str, user: str | None, now: float) -> int:
    if (earlier := suites.night_with_key(connection, key)) is not None:
        return earlier
    date = schedule_of(suite).date(now)
    return suites.insert_night(connection, suite.name, key, date, user, now, cells.of_suite(suite.definition))


def _tell_stale(connection: Connection, suite: SuiteRecord) -> None:
    since = iso(suite.measured_at) if suite.measured_at else "it was added"
    text = (
        f"The suite {suite.name} has measured nothing since {since}. See `nxlab suite report {suite.name}`."
    )
    notices.post(connection, stale_key(suite.name), "suite-stale", text, suite=suite.name)
    suites.update(connection, suite.name, stale_told=True)
