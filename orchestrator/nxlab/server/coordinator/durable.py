"""Hands work to DBOS in the same transaction as the rows that call for it, and defines its workflows."""

import contextvars
import functools
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from nxlab.jobs.attempt.execution import Executor
from nxlab.jobs.attempt.settlement import Settler
from nxlab.jobs.submit.preparation import Preparer
from nxlab.jobs.workflows import ATTEMPT, EXPORT, PREPARE, Work
from nxlab.store.database import UNAVAILABLE, Connection, Database, cause

# DBOS resumes only workflows of its own version, so this never changes.
APPLICATION_VERSION = "1"
_QUEUE = "work"
_EXPORTS = "exports"  # a worker takes from it only while it has room, which spreads them over the workers
_FAILED = ["ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_ENDED = ["SUCCESS", *_FAILED]
_log = logging.getLogger(__name__)
_DATABASE_RETRY_S = 1


def _is_relevant(record: logging.LogRecord) -> bool:
    """After any pause of 5 s, DBOS warns that it lost the lock for its delays and timeouts. We use neither."""
    return not record.getMessage().startswith("Exception taking the background_jobs")


def _queue_of(workflow: str) -> str:
    return _EXPORTS if workflow == EXPORT else _QUEUE


class Durable:
    def __init__(self, database: Database, exports_at_once: int) -> None:
        self._database = database
        self._exports_at_once = exports_at_once
        self._running: dict[object, Work] = {}
        self._stalled: set[str] = set()

    def configure(self, worker_id: str) -> None:
        DBOS(
            config={
                "name": "nxlab",
                "system_database_url": self._database.url.render_as_string(hide_password=False),
                "system_database_engine": self._database.engine,
                "application_version": APPLICATION_VERSION,
                "executor_id": worker_id,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )

    def launch(self) -> None:
        logging.getLogger("dbos").addFilter(_is_relevant)
        DBOS.launch()
        DBOS.register_queue(_QUEUE, polling_interval_sec=1.0)
        DBOS.register_queue(_EXPORTS, polling_interval_sec=1.0, worker_concurrency=self._exports_at_once)

    @functools.cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_engine=self._database.engine, serializer=DBOSPortableJSONSerializer(), lazy=True
        )

    def enqueue(self, connection: Connection, work: Work, rank: int = 0) -> None:
        options: EnqueueOptions = {
            "workflow_name": work.workflow,
            "queue_name": _queue_of(work.workflow),
            "workflow_id": work.id,
            "app_version": APPLICATION_VERSION,
        }
        if rank:
            options["priority"] = rank
        # DBOS wants a workflow to enqueue from a step, lest a replay do it twice. Here the id prevents that.
        contextvars.Context().run(self._client.enqueue_in_transaction, connection, options, work.argument)

    def wake(self, workflow: str) -> None:
        DBOS.wake_queue(_queue_of(workflow))

    def is_full(self) -> bool:
        return sum(work.workflow == EXPORT for work in self._running.copy().values()) >= self._exports_at_once

    def take_over(self, worker_id: str) -> None:
        DBOS.recover_workflows([worker_id])
        DBOS.wake_queue(_QUEUE)

    def owners(self) -> set[str]:
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {status.executor_id for status in pending if status.executor_id}

    @contextmanager
    def running(self, work: Work) -> Iterator[None]:
        self._running[execution := object()] = work
        try:
            yield
        finally:
            del self._running[execution]

    @property
    def load(self) -> int:
        """Counts the workflows that this worker is running."""
        return len(self._running)

    def resume_stalled(self, worker_id: str) -> None:
        """Resumes what this worker has held since the last call but is not running.

        DBOS leaves a workflow so when it cannot write, as on a full disk.
        """
        held = DBOS.list_workflows(
            status="PENDING", executor_id=worker_id, load_input=False, load_output=False
        )
        stalled = {status.workflow_id for status in held} - {
            work.id for work in self._running.copy().values()
        }
        for workflow_id in stalled & self._stalled:
            DBOS.resume_workflow(workflow_id)
        self._stalled = stalled - self._stalled

    def without_workflow(self, due: Collection[Work]) -> tuple[set[Work], set[Work]]:
        """Returns the work whose workflow finished or is missing, and the work whose workflow failed."""
        running = set(self._running.copy().values())
        if not (due := [work for work in due if work not in running]):
            return set(), set()
        found = DBOS.list_workflows(
            workflow_ids=[work.id for work in due], load_input=False, load_output=False
        )
        states = {status.workflow_id: status.status for status in found}
        finished = {work for work in due if states.get(work.id, "SUCCESS") == "SUCCESS"}
        return finished, {work for work in due if states.get(work.id) in _FAILED}

    def forget(self, finished: Collection[Work]) -> None:
        """Deletes finished workflows, so that their ids can be enqueued again."""
        if finished:
            DBOS.delete_workflows([work.id for work in finished])

    def prune(self, older_than_s: float) -> None:
        """Our own tables are the record, so a workflow that has ended is only clutter."""
        before = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - older_than_s))
        while ended := DBOS.list_workflows(
            status=_ENDED, end_time=before, limit=500, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([status.workflow_id for status in ended])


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
    """Runs a step, waiting out the database's absence.

    It may run twice, as it sees in our tables whether it is done.
    """
    while True:
        try:
            return action(argument)
        except UNAVAILABLE as error:
            _log.warning("%s of %s waits for the database: %s", action.__name__, argument, cause(error))
            time.sleep(_DATABASE_RETRY_S)
