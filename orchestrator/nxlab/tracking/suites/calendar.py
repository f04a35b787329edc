"""Starts nights, when they are due or asked for, and notices when a suite has gone stale.

Each function is part of its caller's transaction.
"""

import json
import secrets
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from croniter import CroniterError, croniter

from nxlab.documents.convert import iso
from nxlab.errors import InputError
from nxlab.store import notices, suites
from nxlab.store.database import Connection
from nxlab.store.nightly_records import SuiteRecord
from nxlab.tracking.suites import cells, closing, views
from nxlab.userfiles import did_you_mean

_CRON_FIELDS = 5
_DAY_S = 86400
_GRACE_S = 2 * 3600  # for a night's work, beyond its wait for devices


@dataclass(frozen=True)
class Schedule:
    cron: str | None
    zone: str

    def check(self, now: float) -> None:
        if self.zone not in (zones := zoneinfo.available_timezones()):
            by_city = [zone for zone in sorted(zones) if zone.lower().endswith(f"/{self.zone.lower()}")]
            hint = f" Did you mean '{by_city[0]}'?" if by_city else did_you_mean(self.zone, zones)
            raise InputError(
                f"The zone {self.zone!r} is not an IANA name such as Europe/London or UTC.{hint}"
            )
        if self.cron is None:
            return
        cure = 'Give minute, hour, day, month and weekday, such as "30 2 * * *" for 02:30 every night.'
        if len(self.cron.split()) != _CRON_FIELDS and not self.cron.startswith("@"):
            raise InputError(f"The cron time {self.cron!r} does not have five fields. {cure}")
        try:
            self.next_after(now)
        except (CroniterError, ValueError) as error:
            raise InputError(f"The cron time {self.cron!r} is not valid, or never comes. {cure}") from error

    def date(self, moment: float) -> str:
        return self._local(moment).date().isoformat()

    def next_after(self, moment: float, has_run: Callable[[str], bool] = lambda _: False) -> float | None:
        """Returns the first cron time after `moment` on a local date that has not had its run.

        Cron times are read off the wall clock. One that a clock change skips comes an hour later, and one that
        it repeats counts the first time.
        """
        if self.cron is None:
            return None
        wall = self._local(moment)
        while True:
            wall = croniter(self.cron, wall).get_next(datetime)
            due = wall.replace(tzinfo=zoneinfo.ZoneInfo(self.zone), fold=0).timestamp()
            if has_run(wall.date().isoformat()):
                wall = datetime.combine(wall.date() + timedelta(days=1), time()) - timedelta(seconds=1)
            elif due > moment:
                return due

    def _local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(self.zone)).replace(tzinfo=None)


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
    """Starts a night by hand, which does not take the place of the date's scheduled one."""
    key = _key(name, user, request_id or secrets.token_hex(16))
    return _start(connection, views.named(connection, name), key, user, now)


def plan(connection: Connection, suite: SuiteRecord, now: float) -> None:
    suites.update(connection, suite.name, planned_at=now, next_at=_next(connection, suite, now))


def expect_results(connection: Connection, suite: SuiteRecord, now: float) -> None:
    """Marks the suite as fresh now, and as stale once its next night has had time to end."""
    next_at = _next(connection, suite, now)
    wait_s = cells.shared_options(suite.definition)["queue_timeout_s"]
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
    tonight = cells.of_suite(suite.definition)
    tonight += closing.due(connection, suite.name, tonight)
    return suites.insert_night(connection, suite.name, key, date, user, now, tonight)


def _tell_stale(connection: Connection, suite: SuiteRecord) -> None:
    since = iso(suite.measured_at) if suite.measured_at else "it was added"
    text = (
        f"The suite {suite.name} has measured nothing since {since}. See `nxlab suite report {suite.name}`."
    )
    notices.post(connection, stale_key(suite.name), "suite-stale", text, suite=suite.name)
    suites.update(connection, suite.name, stale_told=True)
