"""Carries a job's cancel flag to the steps that are working on it.

DBOS's own cancel would refuse the step that frees the device.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from nxlab.store.database import Database
from nxlab.store.tables import jobs


class Cancels:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watching: dict[threading.Event, str] = {}

    @contextmanager
    def watch(self, job_id: str) -> Iterator[threading.Event]:
        event = threading.Event()
        self._watching[event] = job_id
        try:
            yield event
        finally:
            del self._watching[event]

    def poll(self) -> None:
        if watching := self._watching.copy():
            with self._database.read() as connection:
                query = sa.select(jobs.c.id).where(jobs.c.cancel, jobs.c.id.in_(set(watching.values())))
                cancelled = set(connection.scalars(query))
            for event, job_id in watching.items():
                if job_id in cancelled:
                    event.set()
