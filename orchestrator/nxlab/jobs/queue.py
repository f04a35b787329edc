"""Hands work to DBOS, in the same transaction as the rows that call for it."""

import functools
import time

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

from nxlab.store.database import Database

# DBOS resumes only workflows of its own version, so this never changes. Nor do a released workflow's steps:
# new steps need a new workflow name.
APPLICATION_VERSION = "1"
PREPARE = "prepare_v1"
ATTEMPT = "attempt_v1"
_QUEUE = "work"
_LIVE = ["ENQUEUED", "PENDING"]
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Queue:
    def __init__(self, database: Database) -> None:
        self._database = database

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
        DBOS.launch()
        DBOS.register_queue(_QUEUE, polling_interval_sec=1.0)

    @functools.cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(
            system_database_engine=self._database.engine, serializer=DBOSPortableJSONSerializer(), lazy=True
        )

    def enqueue(self, connection: sa.Connection, workflow: str, argument: str) -> None:
        """Call `wake` after the commit."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": workflow,
                "queue_name": _QUEUE,
                "workflow_id": f"{workflow}:{argument}",
                "app_version": APPLICATION_VERSION,
            },
            argument,
        )

    def wake(self) -> None:
        DBOS.wake_queue(_QUEUE)

    def take_over(self, worker_id: str) -> None:
        DBOS.recover_workflows([worker_id])

    def owners(self) -> set[str]:
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {status.executor_id for status in pending if status.executor_id}

    def live_arguments(self, workflow: str) -> set[str]:
        live = DBOS.list_workflows(status=_LIVE, name=workflow, load_input=False, load_output=False)
        return {status.workflow_id.partition(":")[2] for status in live}

    def prune(self, older_than_s: float) -> None:
        """Our own tables are the record, so a workflow that has ended is only clutter."""
        before = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() - older_than_s))
        while ended := DBOS.list_workflows(
            status=_ENDED, end_time=before, limit=500, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([status.workflow_id for status in ended])
