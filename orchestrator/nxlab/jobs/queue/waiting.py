"""Runs in the queue: why they wait, and when they give up."""

import time
from collections.abc import Iterator, Sequence

from nxlab.documents.checks import Error
from nxlab.fleet import views
from nxlab.fleet.selectors import Target
from nxlab.fleet.views import DeviceState
from nxlab.jobs.states import Transitions
from nxlab.store import attempts, devices, jobs, runs
from nxlab.store.database import Connection, Database
from nxlab.store.enums import AttemptState, RunState
from nxlab.store.records import DeviceRecord, RunRecord

NEXT = "about to start"
_COUNTED_AHEAD = 1000
_EXPIRED_AT_ONCE = 200


def reason(connection: Connection, run: RunRecord, known: Sequence[DeviceRecord]) -> str | None:
    """Says why a run waits, or returns None if a device is idle, so that it is about to start."""
    target = Target.decode(run.target)
    matches = views.matching(known, target)
    if not matches:
        return f"no device matches {target} any more"
    if not run.avoid and any(views.state(device) == DeviceState.IDLE for device in matches):
        return None
    ahead = runs.count_ahead(connection, run, _COUNTED_AHEAD)
    queue = (
        f"; {ahead}{' or more' if ahead == _COUNTED_AHEAD else ''} of your runs are ahead" if ahead else ""
    )
    sentences = [
        views.describe(device) + (", and failed this run" if device.id in run.avoid else "")
        for device in matches
    ]
    return views.listed(sentences) + queue


def expire(database: Database, transitions: Transitions) -> None:
    now = time.time()
    with database.read() as connection:
        if not runs.overdue(connection, now, 1):
            return
    with database.write() as connection:
        known, working = devices.everything(connection), devices.working(connection)
        for run in runs.overdue(connection, now, _EXPIRED_AT_ONCE):
            give_up_at = run.queued_at + transitions.queue_timeout_s(jobs.get(connection, run.job_id))
            if now < give_up_at and views.matching(working, Target.decode(run.target)):
                # A retry whose devices are merely busy.
                runs.update(
                    connection, run.id, deadline=min(now + transitions.settings.retry_wait_s, give_up_at)
                )
            else:
                why = f"No device took it in {now - run.queued_at:.0f} s: {reason(connection, run, known) or NEXT}."
                _give_up(connection, transitions, run, "queue-timeout", why)


def drop_stranded(database: Database, transitions: Transitions, *, named_only: bool = False) -> None:
    """Ends the runs whose only devices have left the lab. `named_only` spares those that a new one could take."""

    def stranded(connection: Connection) -> Iterator[tuple[str, Target]]:
        known, ids = [] if named_only else devices.everything(connection), devices.ids(connection)
        for lane in runs.busy_lanes(connection):
            target = Target.decode(lane.target)
            if target.id not in ids if target.id else not (named_only or views.matching(known, target)):
                yield lane.key, target

    with database.read() as connection:
        if not any(stranded(connection)):
            return
    with database.write() as connection:
        for lane, target in stranded(connection):
            for run in runs.in_lane(connection, lane):
                _give_up(
                    connection, transitions, run, "device-removed", f"No device matches {target} any more."
                )


def _give_up(connection: Connection, transitions: Transitions, run: RunRecord, code: str, why: str) -> None:
    transitions.journal.record(connection, run.job_id, why)
    error: Error = {
        "kind": "lab",
        "code": code,
        "message": f"{why} `nxlab rerun {run.job_id} --missing` tries again.",
    }
    if not run.avoid:
        transitions.end_run(connection, run, RunState.NOT_RUN, error)
        return
    *_, last = (one for one in attempts.of_run(connection, run.id) if one.state == AttemptState.ERROR)
    runs.update(connection, run.id, device=last.device)
    transitions.end_run(connection, run, RunState.ERROR, last.error)
