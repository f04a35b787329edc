"""The part of an attempt that holds a device."""

import contextlib
import time

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document
from nxlab.errors import CancelledError, Fault, LabError
from nxlab.fleet import records, views
from nxlab.fleet.health import Condition
from nxlab.jobs import faults, lookup
from nxlab.jobs.kinds.session import Lease, Session
from nxlab.jobs.kinds.table import PROCEDURES
from nxlab.jobs.queue.matching import decayed
from nxlab.store import counters
from nxlab.store.database import upsert
from nxlab.store.schema import next_fence
from nxlab.store.tables import Row, attempts, devices, usage
from nxlab_agent.contract import Driver, Fence

# The run never started, through nobody's fault: it waits again, and the attempt does not count.
DEFERRING = ("busy", "unfit")
# The monitor reports these, and returns the phone as soon as a person has cured them.
_SEEN_BY_PROBES = ("locked", "unauthorized", "no-permissions", "recovery", "rescue", "sideload", "bootloader")


def execute(lab: Lab, attempt_id: str) -> None:
    with lab.database.write() as connection:
        attempt = connection.execute(sa.select(attempts).where(attempts.c.id == attempt_id)).one()
        if attempt.state != "running":
            return
        # New at every execution, so that neither the phone nor `release` heeds a worker taken for dead.
        fence = next_fence(connection)
        connection.execute(attempts.update().where(attempts.c.id == attempt_id).values(fence=fence.number))
        job, device = lookup.job(connection, attempt.job_id), views.get(connection, attempt.device["id"])
    error = None
    try:
        with faults.owned(), lab.cancels.watch(job.id) as cancel:
            if device is None:
                raise LabError(
                    Fault.HOST, "device-removed", f"{attempt.device['id']} was removed from the lab."
                )
            driver = lab.fleet.host(device.host).driver(device.serial)
            if job.cancel:
                if attempt.fence is not None:  # the worker before us may have left a batch running
                    with contextlib.suppress(LabError):  # the monitor restores a phone that is away
                        driver.recover(fence)
                raise CancelledError
            session = Session(lab, job, attempt, Lease(driver, fence, cancel))
            session.progress(f"attempt {attempt.number} {'started' if attempt.fence is None else 'resumed'}")
            if attempt.fence is None:
                _check_fitness(lab, device, driver, fence)
            else:
                _check_identity(lab, device, driver)
            PROCEDURES[job.kind].launch(session)
    except LabError as raised:
        error = raised
    with lab.database.write() as connection:
        release(lab, connection, attempt, fence.number, error)
    lab.rematch.set()
    if error is not None:
        lab.fleet.poke(attempt.device["host"])


def _check_fitness(lab: Lab, device: Row, driver: Driver, fence: Fence) -> None:
    """The monitor never sees a phone that runs back to back, and another phone may have taken its port."""
    probe = driver.probe()
    if probe.health.dirty and probe.health.booted and probe.health.lock_epoch in (None, fence.epoch):
        driver.recover(fence)
        probe = driver.probe()
    with lab.database.write() as connection:
        host = lab.fleet.host(device.host)
        row = records.probed(
            connection, host, device.serial, probe, lab.settings.health, lease=device.attempt_id
        )
    if row is None or row.condition != Condition.READY:
        why = "another device is in its place" if row is None else row.reason
        raise LabError(Fault.DEVICE, "unfit", f"{device.id} cannot run now: {why}.")


def _check_identity(lab: Lab, device: Row, driver: Driver) -> None:
    """While no worker watched, another phone may have taken its port or address."""
    if records.device_id(lab.fleet.host(device.host), device.serial, driver.probe().identity) != device.id:
        raise LabError(Fault.HOST, "device-replaced", f"Another device is in the place of {device.id}.")


def release(
    lab: Lab, connection: sa.Connection, attempt: Row, fence: int | None, error: LabError | None
) -> None:
    now, device = time.time(), attempt.device["id"]
    mine = attempts.update().where(
        attempts.c.id == attempt.id, attempts.c.state == "running", attempts.c.fence == fence
    )
    outcome = {"error": error and error_document(error), "needs_person": bool(error and error.needs_person)}
    if not connection.execute(mine.values(state="judging", released_at=now, **outcome)).rowcount:
        return
    held_s = max(now - attempt.started_at, 0)
    leased = devices.update().where(devices.c.attempt_id == attempt.id)
    connection.execute(leased.values(attempt_id=None, holder=None, busy_s=devices.c.busy_s + held_s))
    before = connection.execute(sa.select(usage).where(usage.c.user == attempt.user)).first()
    used_s = held_s + (decayed(before.device_s, now - before.at) if before else 0)
    upsert(connection, usage, {"user": attempt.user, "device_s": used_s, "at": now})
    counters.observe(connection, "device", held_s)
    if error is None or error.code == "unfit":
        return
    records.update(connection, device, probed_at=None)
    if error.code == "busy":
        records.set_condition(connection, device, Condition.IN_USE_ELSEWHERE, "in use by another lab")
        return
    if error.kind != Fault.WORKLOAD:
        records.set_condition(connection, device, Condition.HELD, "being checked after an interrupted run")
    if error.kind != Fault.DEVICE or error.code in _SEEN_BY_PROBES:
        return
    if error.needs_person:
        records.needs_person(connection, device, error)
    else:
        records.faulted(connection, device, attempt.job_id, error, lab.settings.health)
