"""What people do to a suite's nights: schedule them, start them by hand, and cancel them."""

import time

from nxlab.documents.nightly import SuiteRequest
from nxlab.errors import InputError
from nxlab.jobs import people
from nxlab.jobs.allowances import Allowances
from nxlab.jobs.submit.submission import Submissions
from nxlab.report import wording
from nxlab.settings import over_limit
from nxlab.store import suites
from nxlab.store.database import Connection, Database
from nxlab.tracking.suites import calendar, cells, nights, views


def require_schedule_room(
    connection: Connection, allowances: Allowances, request: SuiteRequest, user: str
) -> None:
    """Scheduled nights always start, so the limit on queued jobs is applied when they are asked for."""
    if (limits := allowances.of(connection, user)) is None:
        return

    def per_night(definitions: dict[str, SuiteRequest]) -> int:
        return sum(cells.count(one) for one in definitions.values() if "cron" in one)

    own = {one.name: one.definition for one in suites.everything(connection) if one.user == user}
    if (count := per_night(own | {request["name"]: request})) > max(limits.max_queued_jobs, per_night(own)):
        raise over_limit(
            f"{user}'s scheduled suites would queue {count} jobs a night, and may have {limits.max_queued_jobs}",
            "max_queued_jobs",
            "Run fewer cells",
        )


def start(
    connection: Connection, allowances: Allowances, name: str, user: str, request_id: str | None
) -> int:
    """A refusal rolls the caller's transaction back, and the night with it."""
    before = suites.running_nights(connection)
    night = calendar.start_now(connection, name, user, request_id, time.time())
    now = suites.running_nights(connection)
    if len(now) == len(before) or (limits := allowances.of(connection, user)) is None:  # a repeated request
        return night
    own, theirs = suites.names(connection, user), [one for one in now if one.user == user]
    if name not in own and sum(one.suite not in own for one in theirs) > limits.max_nights:
        raise over_limit(
            f"{user} already has {wording.count(limits.max_nights, 'night')} of other people's suites running",
            "max_nights",
            "Wait for one to end, or use `nxlab suite cancel NAME`",
        )
    unsent = sum(len(suites.entries_of(connection, one.id, unsent=True)) for one in theirs)
    allowances.require_queue_room(connection, user, unsent)
    return night


def cancel(
    database: Database, submissions: Submissions, name: str, user: str, only: int | None = None
) -> list[int]:
    """Its owner or an admin cancels all its running nights, and anyone else those that they started."""
    with database.write() as connection:
        suite = views.named(connection, name)
        running = [
            night
            for night in suites.running_nights(connection)
            if night.suite == name and only in (None, night.id)
        ]
        if user != suite.user and not people.is_admin(connection, user):
            running = [night for night in running if night.user == user]
            if not running:
                message = f"The suite {name} is {suite.user}'s, and you started none of its running nights."
                raise InputError(f"{message} Ask them or an admin.", "forbidden")
        started = nights.abandon(connection, running)
    for job_id in started:
        submissions.cancel(job_id, user)
    return [night.id for night in running]
