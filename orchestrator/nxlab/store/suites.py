"""Suites, their nights, and each night's entries."""

from collections.abc import Collection, Sequence
from typing import TypedDict, Unpack

import sqlalchemy as sa

from nxlab.documents.checks import Error
from nxlab.documents.nightly import NightState, Report, SuiteRequest
from nxlab.store.columns import load_all, load_first, load_one
from nxlab.store.database import Connection, upsert
from nxlab.store.enums import RunState
from nxlab.store.nightly_records import Cell, EntryRecord, NightRecord, Submitted, SuiteRecord
from nxlab.store.records import JobHead
from nxlab.store.tables import entries, nights, runs, suites

_RUNNING = nights.c.finished_at.is_(None)
_UNSENT = entries.c.job_id.is_(None), entries.c.error.is_(None)


class Changes(TypedDict, total=False):
    planned_at: float
    next_at: float | None
    measured_at: float
    stale_at: float | None
    stale_told: bool


def put(connection: Connection, definition: SuiteRequest, user: str, now: float) -> None:
    """Adds the suite. One of the same name keeps all but its definition."""
    new = {"name": definition["name"], "user": user, "added_at": now, "planned_at": now}
    upsert(connection, suites, {**new, "definition": definition}, {"definition": definition})


def update(connection: Connection, name: str, **changes: Unpack[Changes]) -> None:
    connection.execute(suites.update().where(suites.c.name == name).values(**changes))


def delete(connection: Connection, name: str) -> None:
    connection.execute(suites.delete().where(suites.c.name == name))


def find(connection: Connection, name: str) -> SuiteRecord | None:
    return load_first(connection, SuiteRecord, sa.select(suites).where(suites.c.name == name))


def everything(connection: Connection) -> list[SuiteRecord]:
    return load_all(connection, SuiteRecord, sa.select(suites).order_by(suites.c.name))


def names(connection: Connection, owner: str | None = None) -> list[str]:
    query = sa.select(suites.c.name).order_by(suites.c.name)
    return list(connection.scalars(query.where(suites.c.user == owner) if owner else query))


def needing_attention(connection: Connection, now: float, planned_after: float) -> list[str]:
    """Names the suites that are due, newly stale or planned in the future. A due one waits for its last night."""
    running = sa.exists().where(nights.c.suite == suites.c.name, _RUNNING, nights.c.user.is_(None))
    due = (suites.c.next_at <= now) & ~running
    newly_stale = (suites.c.stale_at <= now) & ~suites.c.stale_told
    query = sa.select(suites.c.name).where(due | newly_stale | (suites.c.planned_at > planned_after))
    return list(connection.scalars(query))


def insert_night(
    connection: Connection,
    suite: str,
    key: str,
    date: str,
    user: str | None,
    now: float,
    cells: Sequence[Cell],
) -> int:
    new = nights.insert().values(suite=suite, key=key, date=date, user=user, started_at=now)
    night: int = connection.execute(new.returning(nights.c.id)).scalar_one()
    rows = [
        {"night_id": night, "cell": cell, "request_id": f"night-{night}-{n}"} for n, cell in enumerate(cells)
    ]
    connection.execute(entries.insert(), rows)
    return night


def finish_night(
    connection: Connection, night_id: int, state: NightState, report: Report, now: float
) -> None:
    connection.execute(
        nights.update().filter_by(id=night_id).values(finished_at=now, state=state, report=report)
    )


def reopen_night(connection: Connection, night_id: int) -> None:
    connection.execute(
        nights.update().filter_by(id=night_id).values(finished_at=None, state="running", report=None)
    )


def delete_nights_before(connection: Connection, cutoff: float) -> None:
    connection.execute(nights.delete().where(nights.c.finished_at < cutoff))


def find_night(connection: Connection, night_id: int) -> NightRecord | None:
    return load_first(connection, NightRecord, sa.select(nights).where(nights.c.id == night_id))


def night_with_key(connection: Connection, key: str) -> int | None:
    found: int | None = connection.scalar(sa.select(nights.c.id).where(nights.c.key == key))
    return found


def last_night(connection: Connection, suite: str) -> NightRecord | None:
    query = sa.select(nights).where(nights.c.suite == suite).order_by(nights.c.id.desc())
    return load_first(connection, NightRecord, query.limit(1))


def last_finished_night(connection: Connection, suite: str) -> NightRecord | None:
    query = sa.select(nights).where(nights.c.suite == suite, ~_RUNNING).order_by(nights.c.id.desc())
    return load_first(connection, NightRecord, query.limit(1))


def last_nights(connection: Connection) -> list[int]:
    """Returns the last night of each suite that still exists."""
    query = sa.select(sa.func.max(nights.c.id)).join(suites, suites.c.name == nights.c.suite)
    return list(connection.scalars(query.group_by(nights.c.suite)))


def running_nights(connection: Connection) -> list[NightRecord]:
    return load_all(connection, NightRecord, sa.select(nights).where(_RUNNING).order_by(nights.c.id))


def reports_of(connection: Connection, night_ids: Collection[int]) -> list[Report]:
    """Returns the reports of those nights that have ended."""
    query = sa.select(nights.c.report).where(nights.c.id.in_(night_ids), nights.c.report.is_not(None))
    return list(connection.scalars(query))


def entry(connection: Connection, entry_id: int) -> EntryRecord:
    return load_one(connection, EntryRecord, sa.select(entries).where(entries.c.id == entry_id))


def entry_of(connection: Connection, job: JobHead | None) -> EntryRecord | None:
    """Finds the entry of a night's cell. Its job names it, and can end before the entry has noted the job."""
    if job is None or job.role != "cell":
        return None
    return load_first(connection, EntryRecord, sa.select(entries).where(entries.c.id == job.position))


def entries_of(connection: Connection, night_id: int, *, unsent: bool = False) -> list[EntryRecord]:
    query = sa.select(entries).where(entries.c.night_id == night_id, *(_UNSENT if unsent else ()))
    return load_all(connection, EntryRecord, query.order_by(entries.c.id))


def jobs_of(connection: Connection, night_id: int, *, baselines: bool = True) -> list[str]:
    """Returns the jobs of the night's entries, then their comparisons with baselines."""
    query = sa.select(entries.c.job_id, entries.c.budgets).where(entries.c.night_id == night_id)
    rows = connection.execute(query.order_by(entries.c.id)).all()
    compared = [one["job"] for row in rows for one in row.budgets.values() if baselines]
    return [job_id for job_id in (*(row.job_id for row in rows), *compared) if job_id]


def note_submission(connection: Connection, entry_id: int, submitted: Submitted) -> None:
    this = entries.update().where(entries.c.id == entry_id, entries.c.job_id.is_(None))
    connection.execute(this.values(job_id=submitted["job"], error=submitted["error"]))


def note_budget(connection: Connection, entry_id: int, run_id: int, submitted: Submitted) -> None:
    budgets = {str(run_id): submitted} | entry(connection, entry_id).budgets
    connection.execute(entries.update().where(entries.c.id == entry_id).values(budgets=budgets))


def fail_unsent(connection: Connection, night_id: int, error: Error) -> None:
    connection.execute(entries.update().where(entries.c.night_id == night_id, *_UNSENT).values(error=error))


def unbudgeted(connection: Connection, night_id: int) -> list[tuple[int, int]]:
    """Returns the entry and run ids of passed runs that have yet to be compared with their baseline."""
    query = (
        sa.select(entries.c.id, entries.c.budgets, runs.c.id.label("run_id"))
        .join(runs, runs.c.job_id == entries.c.job_id)
        .join(nights, nights.c.id == entries.c.night_id)
        .join(suites, suites.c.name == nights.c.suite)
        .where(entries.c.night_id == night_id, runs.c.state == RunState.PASSED)
        .where(sa.type_coerce(entries.c.cell, sa.JSON)["baseline"].as_string().is_not(None))
    )
    return [(row.id, row.run_id) for row in connection.execute(query) if str(row.run_id) not in row.budgets]
