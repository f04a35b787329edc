"""Each job's log. Lines are buffered, so that a chatty step never waits for the database."""

import threading
import time
from collections import deque

from nxlab.store import events, jobs
from nxlab.store.database import Connection, Database, on_rollback
from nxlab_agent.contract import Progress

_MAX_LINE = 2000
_MAX_BUFFERED = 50_000


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lines: deque[events.Line] = deque(maxlen=_MAX_BUFFERED)
        self.pending = threading.Event()

    def say(self, job_id: str, text: str, device: str | None = None) -> None:
        self._lines.append(_line(job_id, text, device))
        self.pending.set()

    def progress(self, job_id: str, device: str | None = None) -> Progress:
        return lambda text: self.say(job_id, text, device)

    def record(self, connection: Connection, job_id: str, text: str, device: str | None = None) -> None:
        """Writes a line as part of a transaction, after all that was said before it."""
        self._drain(connection)
        events.append(connection, [_line(job_id, text, device)])

    def flush(self) -> None:
        if self._lines:
            with self._database.write() as connection:
                self._drain(connection)

    def _drain(self, connection: Connection) -> None:
        # Writers take turns, so only one thread is ever here.
        if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
            on_rollback(connection, lambda: self._put_back(lines))
            existing = jobs.existing_among(connection, {line.job_id for line in lines})
            events.append(connection, [line for line in lines if line.job_id in existing])

    def _put_back(self, lines: list[events.Line]) -> None:
        self._lines.extendleft(reversed(lines))
        self.pending.set()


def _line(job_id: str, text: str, device: str | None) -> events.Line:
    storable = text[:_MAX_LINE].replace("\0", "").encode(errors="replace").decode()
    return events.Line(job_id, time.time(), device, storable)
