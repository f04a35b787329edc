"""The audit trail. gc never removes an entry."""

import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from nxlab.store.columns import load_all
from nxlab.store.database import Connection
from nxlab.store.records import AuditRecord
from nxlab.store.tables import audit


def add(
    connection: Connection, user: str, action: str, subject: str, details: Mapping[str, Any] | None = None
) -> int:
    values = {"at": time.time(), "user": user, "action": action, "subject": subject, "details": details or {}}
    entry: int = connection.execute(audit.insert().returning(audit.c.id), values).scalar_one()
    return entry


def settle(connection: Connection, entry: int, subject: str | None) -> None:
    """Completes an entry that was made as its work began. With no subject the work was refused, and it goes."""
    change = audit.delete() if subject is None else audit.update().values(subject=subject)
    connection.execute(change.where(audit.c.id == entry))


def newest(
    connection: Connection,
    limit: int,
    *,
    user: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    before: int | None = None,
) -> list[AuditRecord]:
    """Returns the newest entries. `action` and `subject` match by their start."""
    query = sa.select(audit).order_by(audit.c.id.desc()).limit(limit)
    if user:
        query = query.where(audit.c.user == user)
    for column, start in ((audit.c.action, action), (audit.c.subject, subject)):
        if start:
            query = query.where(column.startswith(start, autoescape=True))
    return load_all(connection, AuditRecord, query.where(audit.c.id < before) if before else query)
