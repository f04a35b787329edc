"""Which workers are alive, which one leads, and who takes over from the dead."""

import logging
import secrets
import socket
import time

from nxlab.server.coordinator.durable import Durable
from nxlab.store import lab
from nxlab.store.database import Database

_log = logging.getLogger(__name__)
_SOLE_WORKER = "only"


class Membership:
    def __init__(self, database: Database, durable: Durable, timeout_s: float) -> None:
        self._database = database
        self._durable = durable
        self._timeout_s = timeout_s
        # On SQLite a restarted coordinator is the same worker, and DBOS resumes its work at launch.
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}" if database.shared else _SOLE_WORKER
        self.leading = not database.shared
        self._heard: dict[str, tuple[int, float]] = {}
        self._beat_at = 0.0

    def beat(self) -> None:
        """Silence is timed on this worker's own clock, so the machines' clocks need not agree."""
        timeout_s = self._timeout_s
        with self._database.write() as connection:
            lab.beat(connection, self.id)
            workers = lab.all_workers(connection)
        now = time.monotonic()
        if now - self._beat_at > timeout_s / 2:
            self._heard.clear()  # it was this worker, or the database, that was away
        self._beat_at = now
        alive = []
        for worker in workers:
            beat, since = self._heard.get(worker.id, (None, now))
            if beat != worker.beat:
                self._heard[worker.id] = worker.beat, (since := now)
            if now - since <= timeout_s:
                alive.append(worker.id)
            else:
                _log.warning("Taking over from worker %s, which is silent", worker.id)
                self._durable.take_over(worker.id)
                self._remove(worker.id)
        self.leading = alive[0] == self.id

    def leave(self) -> None:
        """Lets the others take over at once."""
        if self._database.shared:
            self._remove(self.id)

    def adopt_orphans(self) -> None:
        """Takes over work whose worker has left, or was removed as silent and died before it could rejoin."""
        owners = self._durable.owners()
        with self._database.read() as connection:
            members = {worker.id for worker in lab.all_workers(connection)}
        for owner in owners - members - {self.id}:
            self._durable.take_over(owner)

    def _remove(self, worker_id: str) -> None:
        with self._database.write() as connection:
            lab.remove_worker(connection, worker_id)
