"""The durable workflows. Each step may run more than once, and keeps its results in our own tables."""

import logging
import time
from collections.abc import Callable

from dbos import DBOS

from nxlab.coordinator.durable import Durable
from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.submit.preparation import Preparer
from nxlab.jobs.workflows import ATTEMPT, PREPARE, Work
from nxlab.store.database import UNAVAILABLE, cause

_log = logging.getLogger(__name__)
_DATABASE_RETRY_S = 1


def register(durable: Durable, preparer: Preparer, executor: Executor, settler: Settler) -> None:
    def step(name: str, action: Callable[[str], None]) -> Callable[[str], None]:
        @DBOS.step(name=name)
        def run(argument: str) -> None:
            while True:
                try:
                    return action(argument)
                except UNAVAILABLE as error:
                    _log.warning("%s of %s waits for the database: %s", name, argument, cause(error))
                    time.sleep(_DATABASE_RETRY_S)

        return run

    prepare = step("prepare", preparer.prepare)
    execute = step("execute", executor.execute)
    settle = step("settle", settler.settle)

    @DBOS.workflow(name=PREPARE)
    def prepare_job(job_id: str) -> None:
        with durable.running(Work(PREPARE, job_id)):
            prepare(job_id)

    @DBOS.workflow(name=ATTEMPT)
    def attempt_run(attempt_id: str) -> None:
        with durable.running(Work(ATTEMPT, attempt_id)):
            execute(attempt_id)
            settle(attempt_id)
