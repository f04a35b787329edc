"""The webhook's outbox. A matter is told once, until it is over."""

import time
from typing import Any

import sqlalchemy as sa

from nxlab.store.tables import notices

_CLOSE = notices.update().where(notices.c.key == sa.bindparam("matter")).values(key=None)


def post(connection: sa.Connection, key: str, event: str, text: str, **details: object) -> None:
    if connection.scalar(sa.select(notices.c.id).where(notices.c.key == key)) is None:
        now = time.time()
        connection.execute(
            notices.insert().values(
                key=key, event=event, text=text, details=details, created_at=now, due_at=now
            )
        )


def details_of(connection: sa.Connection, key: str) -> dict[str, Any] | None:
    """Of a matter that is not over. gc spares those."""
    details: dict[str, Any] | None = connection.scalar(sa.select(notices.c.details).filter_by(key=key))
    return details


def close(connection: sa.Connection, key: str) -> None:
    connection.execute(_CLOSE, {"matter": key})
