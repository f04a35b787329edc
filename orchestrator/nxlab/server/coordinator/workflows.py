"""The durable workflows. Each step may run more than once, and keeps its results in our own tables."""

import logging
import time
from collections.abc import Callable

from dbos import DBOS

from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.submit.preparation import Preparer
from nxlab.jobs.workflows import ATTEMPT, EXPORT, PREPARE, Work
from nxlab.server.coordinator.durable import Durable
from nxlab.store.database import UNAVAILABLE, cause

_log = logging.getLogger(__name__)
_DATABASE_RETRY_S = 1


def register(durable: Durable, preparer: Preparer, executor: Executor, settler: Settler) -> None:
    @DBOS.workflow(name=PREPARE)
    def prepare_job(job_id: str) -> None:
        with durable.running(Work(PREPARE, job_id)):
            _step(preparer.prepare, job_id)

    @DBOS.workflow(name=EXPORT)
    def export_job(job_id: str) -> None:
        with durable.running(Work(EXPORT, job_id)):
            _step(preparer.export, job_id)

    @DBOS.workflow(name=ATTEMPT)
    def attempt_run(attempt_id: str) -> None:
        with durable.running(Work(ATTEMPT, attempt_id)):
            _step(executor.execute, attempt_id)
            _step(settler.settle, attempt_id)


def _step(action: Callable[[str], None], argument: str) -> None:
    """Not one of DBOS's: each sees in our tables whether it is done, so a second record would only cost time."""
    while True:
        try:
            return action(argument)
        except UNAVAILABLE as error:
            _log.warning("%s of %s waits for the database: %s", action.__name__, argument, cause(error))
            time.sleep(_DATABASE_RETRY_S)
