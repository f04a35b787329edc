"""Makes sure that all the work our tables call for has a workflow.

A workflow can be missing (a backup holds none), can have ended early (a worker taken for dead overtook it), or
can have died of a bug. None of these may hold a phone, or a job, for ever.
"""

import logging

import sqlalchemy as sa

from nxlab.coordinator.durable import ATTEMPT, PREPARE, Work
from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED
from nxlab.errors import Fault, LabError
from nxlab.jobs import states
from nxlab.jobs.attempt import execution, settlement
from nxlab.store.tables import attempts, jobs

_log = logging.getLogger(__name__)


def revive(lab: Lab) -> None:
    with lab.database.read() as connection:
        due = _due(connection)
    finished, failed = lab.queue.without_workflow(due)
    if not finished and not failed:
        return
    lab.queue.forget(finished)
    with lab.database.write() as connection:
        due = _due(connection)  # most have simply ended since
        for work in finished & due:
            _log.info("Starting %s anew", work.id)
            lab.queue.enqueue(connection, *work)
        for work in failed & due:
            _abandon(lab, connection, work)
    lab.queue.wake()


def _due(connection: sa.Connection) -> set[Work]:
    open_attempts = sa.select(attempts.c.id).where(attempts.c.state.in_(("running", "judging")))
    unprepared = sa.select(jobs.c.id).where(jobs.c.state.in_(UNFINISHED), jobs.c.plan.is_(None))
    return {
        Work(workflow, argument)
        for workflow, query in ((ATTEMPT, open_attempts), (PREPARE, unprepared))
        for argument in connection.scalars(query)
    }


def _abandon(lab: Lab, connection: sa.Connection, work: Work) -> None:
    message = "nxlab lost track of this work. The coordinator's log has the cause."
    error = LabError(Fault.LAB, "abandoned", message)
    if work.workflow == PREPARE:
        states.end_job(lab, connection, work.argument, "error", error_document(error))
        return
    query = sa.select(attempts).where(attempts.c.id == work.argument)
    attempt = connection.execute(query).one()
    execution.release(lab, connection, attempt, attempt.fence, error)
    settlement.conclude(lab, connection, connection.execute(query).one(), None, error)
