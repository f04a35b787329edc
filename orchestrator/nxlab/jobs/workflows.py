"""How jobs ask for durable work, which the coordinator supplies, and how they stop it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from nxlab.store import jobs
from nxlab.store.database import Connection, Database

# Stored names. A released workflow's steps never change either: new steps need a new name.
PREPARE = "prepare_v1"
EXPORT = "export_v1"  # takes over from PREPARE when a model is not in the cache; only a few run at once
ATTEMPT = "attempt_v1"


class Work(NamedTuple):
    workflow: str
    argument: str

    @property
    def id(self) -> str:
        return f"{self.workflow}:{self.argument}"


class Workflows(Protocol):
    def enqueue(self, connection: Connection, work: Work, rank: int = 0) -> None:
        """Adds work in the same transaction as the rows that call for it. The lowest rank starts first."""

    def wake(self, workflow: str) -> None:
        """Starts such work now, and not at the next poll. Call it after the commit."""

    def is_full(self) -> bool:
        """Says whether this worker is running all the exports that it may."""


class Cancels:
    """Carries a job's cancel flag to the steps that are working on it.

    DBOS's own cancel would refuse the step that frees the device.
    """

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
