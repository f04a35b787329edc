"""Leases free devices to waiting runs. A lease and its workflow are made together or not at all."""

import functools
import time
from collections.abc import Sequence

import sqlalchemy as sa

from nxlab.coordinator.durable import ATTEMPT
from nxlab.coordinator.lab import Lab
from nxlab.fleet import records, views
from nxlab.fleet.selectors import Target
from nxlab.jobs.queue.matching import Assignment, Lane, Waiting, assign, decayed, eligible
from nxlab.store import counters
from nxlab.store.tables import Row, attempts, jobs, lanes, runs, usage

# How far to look past retries that are waiting for another device.
_LOOKAHEAD = 20

# A busy lab makes many passes a second, so their statements are built once.
_ANY_LANE = sa.select(lanes.c.key).limit(1)
_DROP_EMPTY_LANES = lanes.delete().where(~sa.exists().where(runs.c.lane == lanes.c.key))
_HELD = (
    sa.select(attempts.c.user, sa.func.count()).where(attempts.c.state == "running").group_by(attempts.c.user)
)
_HEADS = (
    sa.select(runs.c.id, runs.c.avoid)
    .where(runs.c.lane == sa.bindparam("lane"))
    .order_by(runs.c.id)
    .limit(sa.bindparam("count"))
)


def match(lab: Lab) -> int:
    """One scheduling pass. Returns how many leases it took."""
    with lab.database.read() as connection:
        if connection.scalar(_ANY_LANE) is None or not views.free(connection):
            return 0
    with lab.database.write() as connection:
        free = {row.id: row for row in views.free(connection)}
        if not free:
            return 0
        now = time.time()
        waiting = _lanes(connection, list(free.values()))
        used_s = {
            row.user: decayed(row.device_s, now - row.at) for row in connection.execute(sa.select(usage))
        }
        holding = dict(connection.execute(_HELD).all())
        assignments = assign(waiting, holding, used_s, now, lab.settings.scheduling.ageing_s)
        for assignment in assignments:
            _lease(lab, connection, assignment, free[assignment.device_id], now)
    if assignments:
        lab.queue.wake()
    return len(assignments)


def _lanes(connection: sa.Connection, free: Sequence[Row]) -> list[Lane]:
    traits = {row.id: views.traits(row) for row in free}

    @functools.cache
    def free_matches(encoded: str) -> list[str]:
        target = Target.decode(encoded)
        candidates = traits if target.id is None else traits.keys() & {target.id}
        return [device for device in candidates if target.matches(traits[device])]

    @functools.cache
    def working_matches(encoded: str) -> list[str]:
        return [row.id for row in views.matching(views.working(connection), Target.decode(encoded))]

    connection.execute(_DROP_EMPTY_LANES)
    result = []
    for lane in connection.execute(sa.select(lanes)).all():
        if matches := free_matches(lane.target):
            first = connection.execute(_HEADS, {"lane": lane.key, "count": len(matches) + _LOOKAHEAD}).all()
            heads = [
                Waiting(
                    run.id,
                    eligible(matches, working_matches(lane.target), run.avoid) if run.avoid else matches,
                )
                for run in first
            ]
            result.append(Lane(lane.key, lane.user, lane.priority, lane.served_at, heads))
    return result


def _lease(lab: Lab, connection: sa.Connection, assignment: Assignment, device: Row, now: float) -> None:
    place = views.run_device(device)
    running = (
        runs.update()
        .where(runs.c.id == assignment.run_id)
        .values(state="running", lane=None, deadline=None, device=place)
    )
    run = connection.execute(running.returning(runs.c.id, runs.c.job_id, runs.c.queued_at)).one()
    started = (
        jobs.update()
        .where(jobs.c.id == run.job_id)
        .values(state="running", virtual=jobs.c.virtual | place["virtual"])
    )
    user = connection.execute(started.returning(jobs.c.user)).scalar_one()
    number = (
        connection.execute(sa.select(sa.func.count()).where(attempts.c.run_id == run.id)).scalar_one() + 1
    )
    attempt_id = f"{run.job_id}-{run.id}-{number}"
    connection.execute(
        attempts.insert(),
        {
            "id": attempt_id,
            "job_id": run.job_id,
            "run_id": run.id,
            "number": number,
            "user": user,
            "device": place,
            "state": "running",
            "started_at": now,
        },
    )
    records.update(connection, device.id, attempt_id=attempt_id, holder=f"job {run.job_id} ({user})")
    connection.execute(lanes.update().where(lanes.c.key == assignment.lane).values(served_at=now))
    counters.observe(connection, "queue", now - run.queued_at)
    lab.queue.enqueue(connection, ATTEMPT, attempt_id)
