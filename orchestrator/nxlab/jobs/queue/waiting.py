"""Runs in the queue: why they wait, and when they give up."""

import time
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.jobs import Error
from nxlab.fleet import views
from nxlab.fleet.selectors import Target
from nxlab.jobs import lookup, states
from nxlab.store.tables import Row, attempts, lanes, runs

NEXT = "about to start"
_COUNTED_AHEAD = 1000
_EXPIRED_AT_ONCE = 200


def reason(connection: sa.Connection, run: Row, devices: Sequence[Row]) -> str:
    target = Target.decode(run.target)
    matches = views.matching(devices, target)
    if not matches:
        return f"no device matches {target} any more"
    if not run.avoid and any(views.state(row)[0] == "idle" for row in matches):
        return NEXT
    earlier = sa.select(runs.c.id).where(runs.c.lane == run.lane, runs.c.id < run.id).limit(_COUNTED_AHEAD)
    ahead = connection.execute(sa.select(sa.func.count()).select_from(earlier.subquery())).scalar_one()
    queue = (
        f"; {ahead}{' or more' if ahead == _COUNTED_AHEAD else ''} of your runs are ahead" if ahead else ""
    )
    sentences = [
        views.describe(row) + (", and failed this run" if row.id in run.avoid else "") for row in matches
    ]
    return views.listed(sentences) + queue


def expire(lab: Lab) -> None:
    now = time.time()
    overdue = sa.select(runs).where(runs.c.deadline <= now).limit(_EXPIRED_AT_ONCE)
    with lab.database.read() as connection:
        if connection.execute(overdue).first() is None:
            return
    with lab.database.write() as connection:
        devices, working = views.everything(connection), views.working(connection)
        for run in connection.execute(overdue).all():
            timeout_s = states.queue_timeout_s(lab, lookup.job(connection, run.job_id))
            if now < run.queued_at + timeout_s and views.matching(working, Target.decode(run.target)):
                # A retry whose devices are merely busy.
                later = min(now + lab.settings.scheduling.retry_wait_s, run.queued_at + timeout_s)
                connection.execute(runs.update().where(runs.c.id == run.id).values(deadline=later))
            else:
                why = f"No device took it in {now - run.queued_at:.0f} s: {reason(connection, run, devices)}."
                _give_up(lab, connection, run, "queue-timeout", why)


def drop_stranded(lab: Lab, *, named_only: bool = False) -> None:
    """Ends the runs whose only devices have left the lab. `named_only` spares those that a new one could take."""

    def stranded(connection: sa.Connection) -> Iterator[tuple[str, Target]]:
        devices = views.everything(connection)
        ids = {row.id for row in devices}
        for lane in connection.execute(
            sa.select(lanes).where(sa.exists().where(runs.c.lane == lanes.c.key))
        ).all():
            target = Target.decode(lane.target)
            if target.id not in ids if target.id else not (named_only or views.matching(devices, target)):
                yield lane.key, target

    with lab.database.read() as connection:
        if not any(stranded(connection)):
            return
    with lab.database.write() as connection:
        for key, target in stranded(connection):
            for run in connection.execute(sa.select(runs).where(runs.c.lane == key)).all():
                _give_up(lab, connection, run, "device-removed", f"No device matches {target} any more.")


def _give_up(lab: Lab, connection: sa.Connection, run: Row, code: str, why: str) -> None:
    lab.journal.record(connection, run.job_id, why)
    error: Error = {
        "kind": "lab",
        "code": code,
        "message": f"{why} `nxlab rerun {run.job_id} --missing` tries again.",
    }
    if not run.avoid:
        states.end_run(lab, connection, run, "not-run", error)
        return
    failed = sa.select(attempts).where(attempts.c.run_id == run.id, attempts.c.state == "error")
    last = connection.execute(failed.order_by(attempts.c.number.desc()).limit(1)).one()
    connection.execute(runs.update().where(runs.c.id == run.id).values(device=last.device))
    states.end_run(lab, connection, run, "error", last.error)
