"""When a suite is due. Pure: times are passed in, as seconds since the epoch."""

import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from croniter import CroniterError, croniter

from nxlab.errors import InputError
from nxlab.userfiles import did_you_mean

_CRON_FIELDS = 5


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
        """The first cron time after `moment` on a local date that has not had its run.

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
