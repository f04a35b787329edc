"""Incidents, and what suites have shown of their phones."""

import time
from collections.abc import Sequence
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.nightly import Direction
from nxlab.stats.baseline import Shared
from nxlab.stats.origins import Origin
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.enums import RegressionState
from nxlab.store.nightly_records import IncidentRecord, Move, PhoneNightRecord, PhoneRecord
from nxlab.store.tables import incidents, phone_nights, phones

_MAX_ID = 2**62


class Changes(TypedDict, total=False):
    state: RegressionState
    moves: Sequence[Move]
    first_bad_at: float
    closed_at: float
    closed_by: str | None
    reason: str | None


def insert(connection: Connection, origin: Origin, direction: Direction) -> IncidentRecord:
    """An improvement needs nobody, so it is closed from the start."""
    now = time.time()
    new = incidents.insert().values(
        **origin._asdict(),
        direction=direction,
        state=RegressionState.CONFIRMED,
        moves=[],
        first_bad_at=now,
        raised_at=now,
        closed_at=now if direction == "improved" else None,
    )
    return load_one(connection, IncidentRecord, new.returning(incidents))


def update(connection: Connection, incident_id: int, **changes: Unpack[Changes]) -> None:
    connection.execute(incidents.update().filter_by(id=incident_id).values(**changes))


def get(connection: Connection, incident_id: int) -> IncidentRecord:
    return load_one(connection, IncidentRecord, sa.select(incidents).filter_by(id=incident_id))


def find(connection: Connection, incident_id: int) -> IncidentRecord | None:
    if not 0 < incident_id < _MAX_ID:
        return None
    return load_first(connection, IncidentRecord, sa.select(incidents).filter_by(id=incident_id))


def newest(
    connection: Connection, *, closed_since: float | None = None, limit: int | None = None
) -> list[IncidentRecord]:
    """Returns the open incidents, and any that were closed since that time. The newest comes first."""
    wanted: sa.ColumnElement[bool] = incidents.c.closed_at.is_(None)
    if closed_since is not None:
        wanted |= incidents.c.closed_at >= closed_since
    query = sa.select(incidents).where(wanted).order_by(incidents.c.id.desc()).limit(limit)
    return load_all(connection, IncidentRecord, query)


def put_phone(connection: Connection, record: PhoneRecord) -> None:
    upsert(connection, phones, vars(record))


def phones_of(connection: Connection, suite: str) -> dict[tuple[str, str], PhoneRecord]:
    """Returns them by device and metric."""
    found = load_all(connection, PhoneRecord, sa.select(phones).filter_by(suite=suite))
    return {(one.device, one.metric): one for one in found}


def phones_in_incidents(connection: Connection) -> list[PhoneRecord]:
    return load_all(connection, PhoneRecord, sa.select(phones).where(phones.c.incident_id.is_not(None)))


def forget_phones(connection: Connection, suite: str, device: str | None = None) -> None:
    query = phones.delete().filter_by(suite=suite)
    connection.execute(query if device is None else query.filter_by(device=device))


def put_phone_night(connection: Connection, record: PhoneNightRecord) -> None:
    upsert(connection, phone_nights, vars(record))


def phone_nights_of(connection: Connection, night_id: int) -> dict[tuple[str, str], PhoneNightRecord]:
    """Returns them by device and metric."""
    query = sa.select(phone_nights).filter_by(night_id=night_id).order_by(*phone_nights.c["device", "metric"])
    return {(one.device, one.metric): one for one in load_all(connection, PhoneNightRecord, query)}


def shared_on(connection: Connection, night_id: int) -> dict[tuple[str, str], Shared]:
    """Returns the same without the witnesses, of which there is one for each series."""
    query = sa.select(*phone_nights.c["device", "metric", "shared"]).filter_by(night_id=night_id)
    return {(row.device, row.metric): row.shared for row in connection.execute(query)}


def forget_phone_nights(connection: Connection, night_id: int) -> None:
    connection.execute(phone_nights.delete().filter_by(night_id=night_id))
