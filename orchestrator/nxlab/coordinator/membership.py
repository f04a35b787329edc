"""Which workers are alive, which one leads, and who takes over from the dead."""

import logging
import secrets
import socket
import time

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.store.database import upsert
from nxlab.store.tables import workers

_log = logging.getLogger(__name__)
_SOLE_WORKER = "only"


class Membership:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        # On SQLite a restarted coordinator is the same worker, and DBOS resumes its work at launch.
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}" if lab.database.shared else _SOLE_WORKER
        self.leading = not lab.database.shared
        self._heard: dict[str, tuple[int, float]] = {}
        self._beat_at = 0.0

    def beat(self) -> None:
        """Silence is timed on this worker's own clock, so the machines' clocks need not agree."""
        timeout_s = self._lab.settings.scheduling.worker_timeout_s
        with self._lab.database.write() as connection:
            joining = {"id": self.id, "started_at": time.time(), "beat": 0}
            upsert(connection, workers, joining, {"beat": workers.c.beat + 1})
            rows = connection.execute(sa.select(workers).order_by(workers.c.started_at, workers.c.id)).all()
        now = time.monotonic()
        if now - self._beat_at > timeout_s / 2:
            self._heard.clear()  # it was this worker, or the database, that was away
        self._beat_at = now
        alive = []
        for row in rows:
            beat, since = self._heard.get(row.id, (None, now))
            if beat != row.beat:
                self._heard[row.id] = row.beat, (since := now)
            if now - since <= timeout_s:
                alive.append(row.id)
            else:
                _log.warning("Taking over from worker %s, which is silent", row.id)
                self._lab.queue.take_over(row.id)
                self._remove(row.id)
        self.leading = alive[0] == self.id

    def leave(self) -> None:
        """Lets the others take over at once."""
        if self._lab.database.shared:
            self._remove(self.id)

    def adopt_orphans(self) -> None:
        """Takes over work whose worker has left, or was struck off and died before it could rejoin."""
        owners = self._lab.queue.owners()
        with self._lab.database.read() as connection:
            members = set(connection.scalars(sa.select(workers.c.id)))
        for owner in owners - members - {self.id}:
            self._lab.queue.take_over(owner)

    def _remove(self, worker_id: str) -> None:
        with self._lab.database.write() as connection:
            connection.execute(workers.delete().where(workers.c.id == worker_id))
