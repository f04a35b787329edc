"""Leases free devices to waiting runs. A lease and its workflow are made together or not at all."""

import functools
import time
from collections.abc import Sequence

from nxlab.fleet import views
from nxlab.fleet.selectors import Target
from nxlab.jobs.queue.matching import Lane, Waiting, assign, decayed, eligible
from nxlab.jobs.states import Transitions
from nxlab.jobs.workflows import ATTEMPT, Work, Workflows
from nxlab.store import attempts, counters, devices, runs
from nxlab.store.database import Connection, Database
from nxlab.store.records import DeviceRecord

# How far to look past retries that are waiting for another device.
_LOOKAHEAD = 20


def match(database: Database, transitions: Transitions, workflows: Workflows) -> int:
    """Makes one scheduling pass, and returns how many leases it took."""
    with database.read() as connection:
        if not (runs.any_lane(connection) and devices.any_free(connection)):
            return 0
    with database.write() as connection:
        free = {device.id: device for device in devices.free(connection)}
        if not free:
            return 0
        now = time.time()
        waiting = _lanes(connection, list(free.values()))
        used_s = {one.user: decayed(one.device_s, now - one.at) for one in attempts.all_usage(connection)}
        assignments = assign(
            waiting, attempts.devices_held(connection), used_s, now, transitions.settings.ageing_s
        )
        for assignment in assignments:
            run, device = runs.get(connection, assignment.run_id), free[assignment.device_id]
            attempt = transitions.start_attempt(connection, run, views.run_device(device))
            devices.update(
                connection, device.id, attempt_id=attempt.id, holder=f"job {run.job_id} ({attempt.user})"
            )
            runs.serve_lane(connection, assignment.lane, now)
            counters.observe(connection, "queue", now - run.queued_at)
            workflows.enqueue(connection, Work(ATTEMPT, attempt.id))
    if assignments:
        workflows.wake(ATTEMPT)
    return len(assignments)


def _lanes(connection: Connection, free: Sequence[DeviceRecord]) -> list[Lane]:
    traits = {device.id: views.traits(device) for device in sorted(free, key=views.is_bystander)}

    @functools.cache
    def free_matches(encoded: str) -> list[str]:
        target = Target.decode(encoded)
        candidates = traits if target.id is None else traits.keys() & {target.id}
        return [device for device in candidates if target.matches(traits[device])]

    @functools.cache
    def working_matches(encoded: str) -> list[str]:
        return [device.id for device in views.matching(devices.working(connection), Target.decode(encoded))]

    runs.drop_empty_lanes(connection)
    result = []
    for lane in runs.busy_lanes(connection):
        if matches := free_matches(lane.target):
            first = runs.heads(connection, lane.key, len(matches))
            if any(avoid for _, avoid in first):
                first = runs.heads(connection, lane.key, len(matches) + _LOOKAHEAD)
            heads = [
                Waiting(run_id, eligible(matches, working_matches(lane.target), avoid) if avoid else matches)
                for run_id, avoid in first
            ]
            result.append(Lane(lane.key, lane.user, lane.priority, lane.served_at, heads))
    return result
