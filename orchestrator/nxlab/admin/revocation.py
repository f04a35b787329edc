"""Lists what a user still holds when their token is revoked, and can end it."""

from nxlab.documents.lab import Holdings
from nxlab.fleet import control
from nxlab.jobs.submit.submission import Submissions
from nxlab.store import devices, jobs, published, suites
from nxlab.store.database import Connection, Database
from nxlab.tracking.suites import definitions, nights


def holdings_of(connection: Connection, user: str) -> Holdings:
    started = [night.id for night in suites.running_nights(connection) if night.user == user]
    own = jobs.unfinished_of(connection, user)
    theirs = jobs.unfinished_among(
        connection, (job for night in started for job in suites.jobs_of(connection, night))
    )
    theirs -= jobs.cancelled_among(connection, theirs)
    return {
        "reservations": [device.id for device in control.held_by(devices.everything(connection), user)],
        "suites": suites.names(connection, user),
        "jobs": list(dict.fromkeys([*own, *sorted(theirs)])),
        "published": [
            f"{one.name}@{one.tag}" for one in published.everything(connection) if one.owner == user
        ],
    }


def end_work(database: Database, submissions: Submissions, user: str, admin: str) -> None:
    """Ends a user's reservations, suites and jobs. Results and published names stay, as others may rely on them."""
    with database.write() as connection:
        left = holdings_of(connection, user)
        for device in control.held_by(devices.everything(connection), user):
            assert device.reservation
            control.release(connection, device.reservation.id, admin, admin=True)
        started = nights.abandon(
            connection, [one for one in suites.running_nights(connection) if one.user == user]
        )
    for suite in left["suites"]:
        definitions.remove(database, submissions, suite, admin)
    for job_id in dict.fromkeys([*left["jobs"], *started]):
        submissions.cancel(job_id, admin)
