"""Lends a device for work by hand. The monitor cleans it when the reservation ends."""

import secrets
import time

import sqlalchemy as sa

from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import records, views
from nxlab.fleet.fleet import Fleet
from nxlab.fleet.selectors import Target
from nxlab.store.database import Database
from nxlab.store.tables import Row
from nxlab_agent.contract import Progress

_POLL_S = 0.2


def reserve(
    database: Database, fleet: Fleet, wanted: str, seconds: float, user: str, progress: Progress
) -> str:
    """Returns the device's id once any run on it has ended. The time counts from then."""
    reservation = {
        "id": secrets.token_hex(4),
        "user": user,
        "expires_at": time.time() + seconds,
        "snapshot": None,
    }
    with database.write() as connection:
        row = _choose(connection, wanted)
        records.update(connection, row.id, reservation=reservation)
    if row.attempt_id is not None:
        progress(f"{views.describe(row)}; it is yours when that run ends")
    while row.attempt_id is not None:
        time.sleep(_POLL_S)
        with database.read() as connection:
            row = views.named(connection, row.id)
    try:
        snapshot = fleet.host(row.host).driver(row.serial).snapshot()
    except LabError:
        with database.write() as connection:
            records.end_reservation(connection, row.id, reservation)
        raise
    with database.write() as connection:
        if views.named(connection, row.id).reservation != reservation:
            message = f"The reservation lapsed or was released while {row.id} was busy. Try again."
            raise LabError(Fault.LAB, "reservation-lapsed", message)
        held = reservation | {"snapshot": snapshot, "expires_at": time.time() + seconds}
        records.update(connection, row.id, reservation=held)
    return str(row.id)


def _choose(connection: sa.Connection, wanted: str) -> Row:
    if "=" in wanted:
        rows = views.matching(views.everything(connection), Target(wanted))
    else:
        rows = [views.named(connection, wanted)]
    if not rows:
        raise InputError(f"No device matches {wanted!r}. `nxlab devices` lists them.", "no-match")
    order = ("idle", "drained", "quarantined", "held", "busy")
    usable = [row for row in rows if views.state(row)[0] in order and not row.reservation]
    if not usable:
        why = views.listed([views.describe(row) for row in rows])
        raise LabError(Fault.LAB, "conflict", f"Nothing can be reserved now: {why}.")
    return min(usable, key=lambda row: order.index(views.state(row)[0]))


def release(connection: sa.Connection, name: str, user: str, *, admin: bool) -> Row:
    """Ends a reservation by its id, so that a late release cannot free the next holder's."""
    rows = [row for row in views.everything(connection) if row.reservation]
    for row in rows:
        if row.reservation["id"] == name:
            if row.reservation["user"] != user and not admin:
                raise InputError(
                    f"Reservation {name} is {row.reservation['user']}'s. Ask them or an admin.", "forbidden"
                )
            records.update(
                connection, row.id, reservation=row.reservation | {"expires_at": 0}, probed_at=None
            )
            return row
        if row.id == name:
            raise InputError(
                f"Release {name} by its reservation's id, {row.reservation['id']} (held by {row.reservation['user']})."
            )
    raise InputError(f"There is no reservation {name!r}. It may have lapsed already.", "not-found")
