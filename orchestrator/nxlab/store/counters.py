"""Running totals for metrics, changed in the same transaction as the thing they count."""

import functools
import json
import math

import sqlalchemy as sa

from nxlab.store.database import insert_for
from nxlab.store.tables import counters

BUCKETS_S = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, math.inf)


def add(connection: sa.Connection, name: str, amount: float = 1, **labels: str) -> None:
    values = {"name": name, "labels": json.dumps(labels, sort_keys=True), "value": amount}
    connection.execute(_adding(connection.dialect.name), values)


@functools.cache
def _adding(dialect: str) -> sa.Insert:
    insert = insert_for(dialect, counters)
    total = {"value": counters.c.value + insert.excluded.value}
    return insert.on_conflict_do_update(index_elements=list(counters.primary_key), set_=total)


def observe(connection: sa.Connection, stage: str, seconds: float) -> None:
    """Counts one duration of a stage. Buckets are stored apart, and their reader accumulates them."""
    bucket = next(bound for bound in BUCKETS_S if seconds <= bound)
    add(connection, "stage_bucket", stage=stage, le=str(float(bucket)))
    add(connection, "stage_seconds", max(seconds, 0), stage=stage)


def read(connection: sa.Connection, name: str) -> list[tuple[dict[str, str], float]]:
    rows = connection.execute(sa.select(counters).where(counters.c.name == name).order_by(counters.c.labels))
    return [(json.loads(row.labels), row.value) for row in rows]
