"""The webhook's outbox. A notice is sent once per key, until the key is closed."""

import time

import sqlalchemy as sa

from nxlab.store.columns import load_all, load_first
from nxlab.store.database import Connection
from nxlab.store.records import NoticeRecord
from nxlab.store.tables import notices

_CLOSE = notices.update().where(notices.c.key == sa.bindparam("open_key")).values(key=None)


def post(connection: Connection, key: str, event: str, text: str, **details: object) -> None:
    if find(connection, key) is None:
        now = time.time()
        values = {"key": key, "event": event, "text": text, "details": details}
        connection.execute(notices.insert(), {**values, "created_at": now, "due_at": now})


def find(connection: Connection, key: str) -> NoticeRecord | None:
    """Finds an open notice. gc spares those."""
    return load_first(connection, NoticeRecord, sa.select(notices).filter_by(key=key))


def close(connection: Connection, key: str) -> None:
    connection.execute(_CLOSE, {"open_key": key})


def due(connection: Connection, now: float) -> list[NoticeRecord]:
    query = sa.select(notices).where(notices.c.due_at <= now).order_by(notices.c.id)
    return load_all(connection, NoticeRecord, query)


def claim(connection: Connection, notice: NoticeRecord, retry_at: float | None) -> bool:
    """Counts a try, and returns False if another worker has taken the notice since it was read."""
    unchanged = notices.update().where(notices.c.id == notice.id, notices.c.tries == notice.tries)
    return bool(connection.execute(unchanged.values(tries=notice.tries + 1, due_at=retry_at)).rowcount)


def mark_sent(connection: Connection, notice_id: int) -> None:
    connection.execute(notices.update().where(notices.c.id == notice_id).values(due_at=None))


def delete_closed_before(connection: Connection, cutoff: float) -> None:
    over = notices.c.key.is_(None), notices.c.due_at.is_(None), notices.c.created_at < cutoff
    connection.execute(notices.delete().where(*over))
