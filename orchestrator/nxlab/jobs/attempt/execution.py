"""The part of an attempt that holds a device."""

import contextlib
import functools
import threading
import time
from dataclasses import dataclass

from nxlab.documents.convert import error_document
from nxlab.errors import CancelledError, Fault, LabError
from nxlab.fleet import records
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.selectors import NO_NX, Target
from nxlab.jobs import faults, policy
from nxlab.jobs.attempt import settlement
from nxlab.jobs.kinds.session import Lease, Sessions
from nxlab.jobs.kinds.table import KINDS
from nxlab.jobs.queue.matching import decayed
from nxlab.jobs.states import Transitions
from nxlab.jobs.workflows import Cancels
from nxlab.settings import HealthPolicy
from nxlab.store import attempts, counters, devices, jobs, lab, runs
from nxlab.store.database import Connection, Database
from nxlab.store.enums import AttemptState, Condition
from nxlab.store.records import AttemptRecord, DeviceRecord, UsageRecord
from nxlab_agent.contract import Admission, Driver, Fence, Probe


@dataclass(frozen=True)
class Executor:
    database: Database
    transitions: Transitions
    fleet: Fleet
    sessions: Sessions
    cancels: Cancels
    health: HealthPolicy
    rematch: threading.Event

    def execute(self, attempt_id: str) -> None:
        with self.database.write() as connection:
            attempt = attempts.get(connection, attempt_id)
            if attempt.state != AttemptState.RUNNING:
                return
            # New at every execution, so that neither the phone nor `release` obeys a worker presumed dead.
            fence = lab.next_fence(connection)
            attempts.set_fence(connection, attempt_id, fence.number)
            target = Target.decode(runs.get(connection, attempt.run_id).target)
            job, device = jobs.get(connection, attempt.job_id), devices.find(connection, attempt.device["id"])
        error, resumed = None, attempt.fence is not None
        try:
            with faults.owned(), self.cancels.watch(job.id) as cancel:
                if device is None:
                    raise LabError(
                        Fault.HOST, "device-removed", f"{attempt.device['id']} was removed from the lab."
                    )
                driver = self.fleet.driver(device)
                if job.cancel:
                    if resumed:  # the worker before us may have left a batch running
                        with contextlib.suppress(LabError):  # the monitor restores a phone that is away
                            driver.recover(fence)
                    raise CancelledError
                check = functools.partial(self._check_fitness, device, target, driver, fence)
                boot_id = device.health.boot_id if device.health and not resumed else None
                admission = Admission(boot_id, check) if boot_id else None
                session = self.sessions.open(job, attempt, Lease(driver, fence, cancel, admission))
                session.progress(f"attempt {attempt.number} {'resumed' if resumed else 'started'}")
                if resumed:
                    self._check_identity(device, driver)
                elif admission is None:
                    check(driver.probe())
                KINDS[job.kind].launch(session)
        except LabError as raised:
            error = self.sessions.library.true_cause(job.sides, raised)
        with self.database.write() as connection:
            if (now := attempts.find(connection, attempt_id)) and now.fence == fence.number:
                self.release(connection, now, error)
        self.rematch.set()
        if error is not None:
            self.fleet.poke(attempt.device["host"])

    def release(self, connection: Connection, attempt: AttemptRecord, error: LabError | None) -> None:
        """Frees the device, and leaves the attempt to be judged."""
        document, needs_person = (error_document(error), error.needs_person) if error else (None, False)
        if not self.transitions.release_attempt(connection, attempt.id, document, needs_person=needs_person):
            return
        now = time.time()
        held_s = max(now - attempt.started_at, 0)
        devices.end_lease(connection, attempt.id, held_s)
        before = attempts.usage_of(connection, attempt.user)
        used_s = held_s + (decayed(before.device_s, now - before.at) if before else 0)
        attempts.set_usage(connection, UsageRecord(attempt.user, used_s, now))
        counters.observe(connection, "device", held_s)
        if error is not None:
            settlement.after_release(connection, attempt, error, self.health)

    def _check_fitness(
        self, device: DeviceRecord, target: Target, driver: Driver, fence: Fence, probe: Probe
    ) -> None:
        """The monitor never sees a phone that runs back to back, and another phone may have taken its port."""
        if probe.health.dirty and probe.health.booted and probe.health.lock_epoch in (None, fence.epoch):
            driver.recover(fence)
            probe = driver.probe()
        with self.database.write() as connection:
            host = self.fleet.host(device.host)
            found = records.probed(
                connection, host, device.serial, probe, self.health, lease=device.attempt_id
            )
        if found is None or found.condition != Condition.READY:
            why = "another device is in its place" if found is None else found.reason
            raise LabError(Fault.DEVICE, policy.UNFIT, f"{device.id} cannot run now: {why}.")
        if target.needs_nx and probe.health.nx is False:
            raise LabError(Fault.DEVICE, policy.UNFIT, f"{device.id} cannot run this: {NO_NX}.")

    def _check_identity(self, device: DeviceRecord, driver: Driver) -> None:
        """While no worker watched, another phone may have taken its port or address."""
        if (
            records.device_id(self.fleet.host(device.host), device.serial, driver.probe().identity)
            != device.id
        ):
            raise LabError(Fault.HOST, "device-replaced", f"Another device is in the place of {device.id}.")
