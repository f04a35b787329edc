"""Carries a job's cancel flag to the steps that are working on it.

DBOS's own cancel would refuse the step that frees the device.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nxlab.store import jobs
from nxlab.store.database import Database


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
                cancelled = jobs.cancelled_among(connection, set(watching.values()))
            for event, job_id in watching.items():
                if job_id in cancelled:
                    event.set()
