"""Each job's log. Lines are written in bunches, so that a chatty step never waits for the database."""

import threading
import time
from collections import deque
from typing import Any

import sqlalchemy as sa

from nxlab.store.database import Database
from nxlab.store.tables import events, jobs
from nxlab_agent.contract import Progress

_MAX_LINE = 2000
_MAX_BUFFERED = 50_000


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: deque[dict[str, Any]] = deque(maxlen=_MAX_BUFFERED)
        self.pending = threading.Event()

    def say(self, job_id: str, text: str, device: str | None = None) -> None:
        self._lines.append(_line(job_id, text, device))
        self.pending.set()

    def progress(self, job_id: str, device: str | None = None) -> Progress:
        return lambda text: self.say(job_id, text, device)

    def record(self, connection: sa.Connection, job_id: str, text: str, device: str | None = None) -> None:
        """Writes a line as part of a transaction, after all that was said before it."""
        self._drain(connection)
        connection.execute(events.insert(), _line(job_id, text, device))

    def flush(self) -> None:
        if self._lines:
            with self._database.write() as connection:
                self._drain(connection)

    def _drain(self, connection: sa.Connection) -> None:
        # Writers take turns, so only one thread is ever here.
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        if lines:
            wanted = sa.select(jobs.c.id).where(jobs.c.id.in_({line["job_id"] for line in lines}))
            existing = set(connection.scalars(wanted))
            if kept := [line for line in lines if line["job_id"] in existing]:
                connection.execute(events.insert(), kept)


def _line(job_id: str, text: str, device: str | None) -> dict[str, Any]:
    storable = text[:_MAX_LINE].replace("\0", "").encode(errors="replace").decode()
    return {"job_id": job_id, "at": time.time(), "device": device, "text": storable}
