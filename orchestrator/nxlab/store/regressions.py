"""Regressions, and the confirmations that lead to them."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.nightly import Direction, Evidence
from nxlab.readings import MetricKey
from nxlab.stats.detect import Suspect
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.store.nightly_records import ConfirmationRecord, RegressionRecord, Rerun
from nxlab.store.tables import confirmations, regressions, series

_OPEN = regressions.c.closed_at.is_(None)
_MAX_ID = 2**62


class Changes(TypedDict, total=False):
    state: RegressionState
    point_id: int
    suspects: Mapping[MetricKey, Suspect]
    evidence: Mapping[MetricKey, Evidence]
    waiting_for: list[str] | None
    retakes: int
    confirmed_at: float
    closed_at: float
    closed_by: str
    reason: str | None
    untold: bool
    incident_id: int


def insert(
    connection: Connection,
    series_id: str,
    point_id: int,
    key: MetricKey,
    suspect: Suspect,
    evidence: Evidence,
) -> int:
    new = regressions.insert().values(
        series_id=series_id,
        direction=suspect.direction,
        state=RegressionState.UNCONFIRMED,
        point_id=point_id,
        suspects={key: suspect},
        evidence={key: evidence},
        raised_at=time.time(),
    )
    return int(connection.execute(new.returning(regressions.c.id)).scalar_one())


def update(connection: Connection, regression_id: int, **changes: Unpack[Changes]) -> None:
    connection.execute(regressions.update().where(regressions.c.id == regression_id).values(**changes))


def get(connection: Connection, regression_id: int) -> RegressionRecord:
    return load_one(connection, RegressionRecord, sa.select(regressions).filter_by(id=regression_id))


def find(connection: Connection, regression_id: int) -> RegressionRecord | None:
    if not 0 < regression_id < _MAX_ID:
        return None
    return load_first(connection, RegressionRecord, sa.select(regressions).filter_by(id=regression_id))


def newest(
    connection: Connection,
    *,
    closed: bool = False,
    series_id: str | None = None,
    suite: str | None = None,
    point_ids: Collection[int] | None = None,
    limit: int | None = None,
) -> list[RegressionRecord]:
    """Returns the open regressions or, with `closed`, all of them. The newest comes first."""
    query = sa.select(regressions).order_by(regressions.c.id.desc()).limit(limit)
    if not closed:
        query = query.where(_OPEN)
    if series_id is not None:
        query = query.where(regressions.c.series_id == series_id)
    if suite is not None:
        query = query.join(series).where(series.c.suite == suite)
    if point_ids is not None:
        query = query.where(regressions.c.point_id.in_(point_ids))
    return load_all(connection, RegressionRecord, query)


def open_of(connection: Connection, *series_ids: str) -> list[RegressionRecord]:
    """Returns the open regressions of these series, oldest first."""
    query = sa.select(regressions).where(_OPEN, regressions.c.series_id.in_(series_ids))
    return load_all(connection, RegressionRecord, query.order_by(regressions.c.id))


def untold(connection: Connection, among: Collection[int] | None = None) -> list[RegressionRecord]:
    query = sa.select(regressions).where(regressions.c.untold).order_by(regressions.c.id)
    if among is not None:
        query = query.where(regressions.c.id.in_(among))
    return load_all(connection, RegressionRecord, query)


def confirmed_alone(connection: Connection, direction: Direction, since: float) -> list[RegressionRecord]:
    """Returns those in no incident that have been told of. Improvements count only if confirmed since that time."""
    query = sa.select(regressions).filter_by(
        direction=direction, state=RegressionState.CONFIRMED, incident_id=None, untold=False
    )
    recent = _OPEN if direction == "regressed" else regressions.c.closed_at >= since
    return load_all(connection, RegressionRecord, query.where(recent).order_by(regressions.c.id))


def of_incident(connection: Connection, incident_id: int) -> list[RegressionRecord]:
    query = sa.select(regressions).filter_by(incident_id=incident_id).order_by(regressions.c.id)
    return load_all(connection, RegressionRecord, query)


def incidents_with_open(connection: Connection) -> set[int | None]:
    return set(connection.scalars(sa.select(regressions.c.incident_id).where(_OPEN).distinct()))


def open_counts(connection: Connection) -> Counter[tuple[str, RegressionState]]:
    """Counts the open regressions by series and state. Improvements are left out."""
    query = sa.select(regressions.c.series_id, regressions.c.state).filter_by(direction="regressed")
    return Counter((row.series_id, row.state) for row in connection.execute(query.where(_OPEN)))


def waiting_for_phones(connection: Connection, max_retakes: int) -> list[RegressionRecord]:
    waiting = _OPEN, regressions.c.waiting_for.is_not(None), regressions.c.retakes < max_retakes
    return load_all(connection, RegressionRecord, sa.select(regressions).where(*waiting))


def start_confirmation(
    connection: Connection, series_id: str, point_id: int, suspects: Mapping[MetricKey, Suspect]
) -> None:
    connection.execute(
        confirmations.insert().values(series_id=series_id, point_id=point_id, suspects=suspects)
    )


def set_reruns(connection: Connection, confirmation_id: int, reruns: Sequence[Rerun]) -> None:
    connection.execute(confirmations.update().filter_by(id=confirmation_id).values(reruns=reruns))


def end_confirmation(connection: Connection, *series_ids: str) -> None:
    connection.execute(confirmations.delete().where(confirmations.c.series_id.in_(series_ids)))


def find_confirmation(connection: Connection, *series_ids: str) -> ConfirmationRecord | None:
    query = sa.select(confirmations).where(confirmations.c.series_id.in_(series_ids))
    return load_first(connection, ConfirmationRecord, query)


def all_confirmations(connection: Connection) -> list[ConfirmationRecord]:
    return load_all(connection, ConfirmationRecord, sa.select(confirmations))
