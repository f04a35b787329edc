"""Tracks which workers are alive and which leads, and takes over work that has lost its worker or workflow."""

import logging
import secrets
import socket
import time

from nxlab.documents.convert import error_document
from nxlab.errors import Fault, LabError
from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.workflows import ATTEMPT, EXPORT, PREPARE, Work
from nxlab.server.coordinator.durable import Durable
from nxlab.store import attempts, jobs, lab
from nxlab.store.database import Connection, Database
from nxlab.store.enums import JobState

_log = logging.getLogger(__name__)
_SOLE_WORKER = "only"


class Membership:
    def __init__(self, database: Database, durable: Durable, timeout_s: float) -> None:
        self._database = database
        self._durable = durable
        self._timeout_s = timeout_s
        # On SQLite a restarted coordinator is the same worker, and DBOS resumes its work at launch.
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}" if database.shared else _SOLE_WORKER
        self.leading = not database.shared
        self._heard: dict[str, tuple[int, float]] = {}
        self._beat_at = 0.0

    def beat(self) -> None:
        """Silence is timed on this worker's own clock, so the machines' clocks need not agree."""
        timeout_s = self._timeout_s
        with self._database.write() as connection:
            lab.beat(connection, self.id)
            workers = lab.all_workers(connection)
        now = time.monotonic()
        if now - self._beat_at > timeout_s / 2:
            self._heard.clear()  # it was this worker, or the database, that was away
        self._beat_at = now
        alive = []
        for worker in workers:
            beat, since = self._heard.get(worker.id, (None, now))
            if beat != worker.beat:
                self._heard[worker.id] = worker.beat, (since := now)
            if now - since <= timeout_s:
                alive.append(worker.id)
            else:
                _log.warning("Taking over from worker %s, which is silent", worker.id)
                self._durable.take_over(worker.id)
                self._remove(worker.id)
        self.leading = alive[0] == self.id

    def leave(self) -> None:
        """Lets the others take over at once."""
        if self._database.shared:
            self._remove(self.id)

    def adopt_orphans(self) -> None:
        """Takes over work whose worker has left, or was removed as silent and died before it could rejoin."""
        owners = self._durable.owners()
        with self._database.read() as connection:
            members = {worker.id for worker in lab.all_workers(connection)}
        for owner in owners - members - {self.id}:
            self._durable.take_over(owner)

    def _remove(self, worker_id: str) -> None:
        with self._database.write() as connection:
            lab.remove_worker(connection, worker_id)


def revive(database: Database, durable: Durable, executor: Executor, settler: Settler) -> None:
    """Makes sure that all the work our tables call for has a workflow.

    A workflow can be missing (a backup holds none), can have ended early (a worker presumed dead overtook it), or
    can have died of a bug. None of these may hold a phone, or a job, for ever.
    """
    with database.read() as connection:
        due = _due(connection)
    finished, failed = durable.without_workflow(due)
    # A preparation that has finished lives on in its export.
    exports = {Work(EXPORT, work.argument): work for work in finished if work.workflow == PREPARE}
    finished_exports, failed_exports = durable.without_workflow(exports)
    finished -= {work for export, work in exports.items() if export not in finished_exports}
    failed |= {exports[export] for export in failed_exports}
    if not finished and not failed:
        return
    durable.forget(finished | finished_exports)
    with database.write() as connection:
        due = _due(connection)  # most have simply ended since
        for work in finished & due:
            _log.info("Starting %s anew", work.id)
            durable.enqueue(connection, work)
        for work in failed & due:
            _abandon(connection, work, executor, settler)
    durable.wake(ATTEMPT)


def _due(connection: Connection) -> set[Work]:
    return {
        *(Work(ATTEMPT, attempt_id) for attempt_id in attempts.unfinished(connection)),
        *(Work(PREPARE, job_id) for job_id in jobs.unprepared(connection)),
    }


def _abandon(connection: Connection, work: Work, executor: Executor, settler: Settler) -> None:
    message = "nxlab lost track of this work. The coordinator's log has the cause."
    error = LabError(Fault.LAB, "abandoned", message)
    if work.workflow == PREPARE:
        settler.transitions.end_job(connection, work.argument, JobState.ERROR, error_document(error))
    else:
        executor.release(connection, attempts.get(connection, work.argument), error)
        settler.conclude(connection, attempts.get(connection, work.argument), None, error)
