"""Holds each user to lab.toml's `[limits]`. Admins have none."""

import time
from dataclasses import dataclass, field

from nxlab.jobs import people
from nxlab.jobs.states import Transitions
from nxlab.report import wording
from nxlab.settings import Limits, LimitSettings, over_limit
from nxlab.spec.options import Options
from nxlab.store import jobs
from nxlab.store.database import Connection, Database


@dataclass(frozen=True)
class Allowances:
    database: Database
    transitions: Transitions
    settings: LimitSettings
    since: float = field(default_factory=time.time)  # when this worker started

    def of(self, connection: Connection, user: str) -> Limits | None:
        return None if people.is_admin(connection, user) else self.settings.of(user)

    def require_priority(self, connection: Connection, user: str, priority: int) -> None:
        if (limits := self.of(connection, user)) and priority > limits.max_priority:
            raise over_limit(
                f"The priority is {priority}, and {user} may ask for at most {limits.max_priority}",
                "max_priority",
                "Lower it",
            )

    def within_priority(self, connection: Connection, user: str, options: Options) -> Options:
        """Caps what a job inherits from a stored suite or a past job, as nobody is there to ask for less."""
        if "priority" in options and (limits := self.of(connection, user)):
            return {**options, "priority": min(options["priority"], limits.max_priority)}
        return options

    def require_queue_room(self, connection: Connection, user: str, more: int = 1) -> None:
        if (limits := self.of(connection, user)) is None:
            return
        count = jobs.count_unfinished(connection, user)
        if count + more > limits.max_queued_jobs:
            raise over_limit(
                f"{user} has {wording.count(count, 'unfinished job')}, and may have {limits.max_queued_jobs}",
                "max_queued_jobs",
                "Wait for some to end, or cancel some",
            )

    def cancel_overlong(self) -> None:
        """Cancels runs by the time really taken, as launches times their timeout would refuse ordinary jobs.

        Time for which the lab was down does not count, so that a job in flight outlives an upgrade or a restore.
        """
        with self.database.read() as connection:
            now = time.time()
            leases = jobs.leases(connection)
            limits = {
                sender: self.of(connection, people.answerable_for(connection, *sender))
                for sender in {(one.user, one.suite) for one in leases}
            }
        overlong = {
            one.job_id: own.max_run_s
            for one in leases
            if (own := limits[one.user, one.suite]) and now - max(one.started_at, self.since) > own.max_run_s
        }
        for job_id, limit_s in overlong.items():
            who = f"the lab, as a run held its device for over {limit_s:g} s (limits.max_run_s in lab.toml)"
            with self.database.write() as connection:
                self.transitions.cancel(connection, jobs.get(connection, job_id), who)
