"""Makes sure that all the work our tables call for has a workflow.

A workflow can be missing (a backup holds none), can have ended early (a worker presumed dead overtook it), or
can have died of a bug. None of these may hold a phone, or a job, for ever.
"""

import logging

from nxlab.documents.convert import error_document
from nxlab.errors import Fault, LabError
from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.workflows import ATTEMPT, EXPORT, PREPARE, Work
from nxlab.server.coordinator.durable import Durable
from nxlab.store import attempts, jobs
from nxlab.store.database import Connection, Database
from nxlab.store.enums import JobState

_log = logging.getLogger(__name__)


def revive(database: Database, durable: Durable, executor: Executor, settler: Settler) -> None:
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
