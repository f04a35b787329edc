"""The durable workflows. Each step may run more than once, and keeps its results in our own tables."""

import logging
import time
from collections.abc import Callable

from dbos import DBOS

from nxlab.coordinator.durable import ATTEMPT, PREPARE, Work
from nxlab.coordinator.lab import Lab
from nxlab.jobs.attempt import execution, settlement
from nxlab.jobs.submit import preparation
from nxlab.store.database import UNAVAILABLE, cause

_log = logging.getLogger(__name__)
_DATABASE_RETRY_S = 1


def register(lab: Lab) -> None:
    def step(name: str, action: Callable[[Lab, str], None]) -> Callable[[str], None]:
        @DBOS.step(name=name)
        def run(argument: str) -> None:
            while True:
                try:
                    return action(lab, argument)
                except UNAVAILABLE as error:
                    _log.warning("%s of %s waits for the database: %s", name, argument, cause(error))
                    time.sleep(_DATABASE_RETRY_S)

        return run

    prepare = step("prepare", preparation.prepare)
    execute = step("execute", execution.execute)
    settle = step("settle", settlement.settle)

    @DBOS.workflow(name=PREPARE)
    def prepare_job(job_id: str) -> None:
        with lab.queue.running(Work(PREPARE, job_id)):
            prepare(job_id)

    @DBOS.workflow(name=ATTEMPT)
    def attempt_run(attempt_id: str) -> None:
        with lab.queue.running(Work(ATTEMPT, attempt_id)):
            execute(attempt_id)
            settle(attempt_id)
