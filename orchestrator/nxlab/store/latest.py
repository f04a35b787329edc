"""What the dashboards show of the last night: each cell's outcome, and each series' change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from nxlab.store.columns import load_all
from nxlab.store.database import Connection
from nxlab.store.enums import CellOutcome
from nxlab.store.nightly_tables import changes, outcomes


@dataclass(frozen=True)
class OutcomeRecord:
    """Of one cell on one phone model."""

    suite: str
    name: str
    cell: str  # Cell.key
    label: str
    model: str  # empty if no device took it
    kind: str
    outcome: CellOutcome
    output_wrong: bool  # on the last night on which its output was seen
    at: float


def set_outcomes(connection: Connection, suite: str, records: Sequence[OutcomeRecord]) -> None:
    connection.execute(outcomes.delete().where(outcomes.c.suite == suite))
    if records:
        connection.execute(outcomes.insert(), [vars(record) for record in records])


def all_outcomes(connection: Connection, suite: str | None = None) -> list[OutcomeRecord]:
    query = sa.select(*(column for column in outcomes.c if column.name != "id")).order_by(outcomes.c.id)
    return load_all(connection, OutcomeRecord, query.where(outcomes.c.suite == suite) if suite else query)


def set_changes(connection: Connection, series_id: str, ratios: Mapping[str, float]) -> None:
    connection.execute(changes.delete().where(changes.c.series_id == series_id))
    for metric, ratio in ratios.items():
        connection.execute(changes.insert(), {"series_id": series_id, "metric": metric, "ratio": ratio})


def all_changes(connection: Connection) -> dict[str, dict[str, float]]:
    """By series and metric."""
    found: dict[str, dict[str, float]] = {}
    for row in connection.execute(sa.select(changes)):
        found.setdefault(row.series_id, {})[row.metric] = row.ratio
    return found
