"""The lab's own row, and its workers."""

import secrets
import time

import sqlalchemy as sa

from nxlab.store.columns import load_all
from nxlab.store.database import Connection, upsert
from nxlab.store.records import WorkerRecord
from nxlab.store.tables import lab, workers
from nxlab_agent.contract import Fence

_NEXT_FENCE = lab.update().values(fence=lab.c.fence + 1).returning(lab.c.epoch, lab.c.fence)
_EPOCH = sa.select(lab.c.epoch)


def epoch(connection: Connection) -> str:
    return str(connection.execute(_EPOCH).scalar_one())


def new_epoch() -> str:
    return secrets.token_hex(6)


def next_fence(connection: Connection) -> Fence:
    return Fence(*connection.execute(_NEXT_FENCE).one())


def beat(connection: Connection, worker_id: str) -> None:
    joining = {"id": worker_id, "started_at": time.time(), "beat": 0}
    upsert(connection, workers, joining, {"beat": workers.c.beat + 1})


def all_workers(connection: Connection) -> list[WorkerRecord]:
    """Returns the workers, oldest first."""
    return load_all(connection, WorkerRecord, sa.select(workers).order_by(workers.c.started_at, workers.c.id))


def remove_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))
