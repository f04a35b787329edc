"""Lets a migration change every stored document of a column, a few rows at a time."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

_ROWS_AT_ONCE = 50  # one result can be megabytes


def rewrite(table: str, column: str, change: Callable[[Any], None], *, key: str = "id") -> None:
    """Calls `change` on each document that is not null, and stores those that it has altered in place."""
    connection = op.get_bind()
    rows = sa.table(table, sa.column(key), sa.column(column, sa.JSON))
    keys, documents = rows.c[key], rows.c[column]
    first = sa.select(keys, documents).where(documents.is_not(None)).order_by(keys).limit(_ROWS_AT_ONCE)
    query = first
    while found := connection.execute(query).all():
        for row, document in found:
            before = json.dumps(document)
            change(document)
            if json.dumps(document) != before:
                connection.execute(rows.update().where(keys == row).values({column: document}))
        query = first.where(keys > found[-1][0])


def fill(document: dict[str, Any], **absent: Any) -> None:
    """Adds the keys that the document lacks."""
    for key, value in absent.items():
        document.setdefault(key, value)
