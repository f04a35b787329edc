"""Takes a night from its start to its report. As in `inquiries`, any step may be repeated."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import cast

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents import SCHEMA_VERSION, nightly_wording, wording
from nxlab.documents.convert import error_document
from nxlab.documents.nightly import Night
from nxlab.documents.requests import JobRequest, Options, Subject
from nxlab.errors import CancelledError, InputError
from nxlab.fleet import views as device_views
from nxlab.jobs.queue import waiting
from nxlab.jobs.submit import submitting
from nxlab.regressions import series, views
from nxlab.store import nightly_tables as tables
from nxlab.store.nightly_tables import entries, nights, points, suites
from nxlab.store.tables import Row, jobs, runs
from nxlab.suites import calendar, cells, reports
from nxlab.suites.cells import Cell

_USER_PREFIX = "suite:"  # no token can have such a name
_KEEP_S = 400 * 86400
_REASONS_SHOWN = 20


def running(connection: sa.Connection) -> Sequence[int]:
    return connection.scalars(sa.select(nights.c.id).where(nights.c.finished_at.is_(None))).all()


def step(lab: Lab, night_id: int) -> None:
    with lab.database.read() as connection:
        night = _night(connection, night_id)
        unsent = connection.execute(_unsent(night_id)).all()
    user = _USER_PREFIX + night.suite
    for entry in unsent:
        with lab.database.read() as connection:
            if connection.execute(_unsent(night_id).where(entries.c.id == entry.id)).first() is None:
                continue  # its suite was removed meanwhile
        request = {"subjects": [entry.cell["subject"]], "options": entry.cell["options"]}
        job_id, error = submitting.submit(
            lab, cast(JobRequest, {**request, "request_id": entry.request_id}), user
        )
        with lab.database.write() as connection:
            this = entries.update().where(entries.c.id == entry.id, entries.c.job_id.is_(None))
            connection.execute(this.values(job_id=job_id, error=error))
    _submit_budgets(lab, night_id, user)
    with lab.database.read() as connection:
        if not _is_over(connection, night_id):
            return
    with lab.database.write() as connection:
        if _night(connection, night_id).finished_at is None and _is_over(connection, night_id):
            _finish(connection, night)


def subjects(connection: sa.Connection) -> Iterator[Subject]:
    """Of the running nights, whose suites may have changed since they began."""
    query = sa.select(entries.c.cell).join(nights).where(nights.c.finished_at.is_(None))
    return (cell["subject"] for cell in connection.scalars(query))


def abandon(connection: sa.Connection, suite: str) -> list[str]:
    """Keeps the suite's running nights from submitting their remaining entries, and gives the jobs to cancel."""
    ids = connection.scalars(
        sa.select(nights.c.id).where(nights.c.suite == suite, nights.c.finished_at.is_(None))
    ).all()
    unsent = entries.c.night_id.in_(ids), entries.c.job_id.is_(None), entries.c.error.is_(None)
    connection.execute(entries.update().where(*unsent).values(error=error_document(CancelledError())))
    return [job_id for night_id in ids for job_id in _jobs(connection, night_id)]


def job_finished(connection: sa.Connection, job: Row) -> None:
    """Gives the job's points to its suite's series, if it has a suite."""
    if not job.user.startswith(_USER_PREFIX):
        return
    # By its request, as the job can end before its id has been noted.
    query = sa.select(entries.c.cell, nights.c.id, nights.c.suite).join(nights)
    entry = connection.execute(query.where(entries.c.request_id == json.loads(job.request_key)[1])).first()
    if entry is None:
        return
    cell = Cell.model_validate(entry.cell)
    definition = connection.scalar(sa.select(suites.c.definition).where(suites.c.name == entry.suite))
    if definition and any(other.key == cell.key for other in cells.of_suite(definition)):
        series.record(connection, job, series.Feed(entry.suite, cell.name, cell))
    # After `nxlab rerun --missing`, the latest night's report is made anew.
    if (last := views.last_night(connection, entry.suite)) and last.id == entry.id:
        connection.execute(
            nights.update().where(nights.c.id == entry.id).values(finished_at=None, report=None)
        )


def document(connection: sa.Connection, night_id: int) -> Night:
    night = _night(connection, night_id)
    return {
        "schema_version": SCHEMA_VERSION,
        **views.night_summary(night),
        **(night.report or reports.empty()),
        "jobs": _jobs(connection, night_id),
        "progress": [] if night.report else list(dict.fromkeys(_progress(connection, night_id))),
    }


def latest(connection: sa.Connection, name: str) -> int:
    if (night := views.last_night(connection, views.suite_row(connection, name).name)) is None:
        raise InputError(
            f"The suite {name} has not run yet. `nxlab suite run {name}` runs it now.", "not-found"
        )
    return int(night.id)


def needed_jobs(connection: sa.Connection) -> Iterator[str]:
    last = (
        sa.select(sa.func.max(nights.c.id))
        .join(suites, suites.c.name == nights.c.suite)
        .group_by(nights.c.suite)
    )
    for night_id in {*running(connection), *connection.scalars(last)}:
        yield from _jobs(connection, night_id)


def _night(connection: sa.Connection, night_id: int) -> Row:
    if row := connection.execute(sa.select(nights).where(nights.c.id == night_id)).first():
        return row
    raise InputError(
        f"There is no night {night_id}. `nxlab suite report NAME` shows the latest.", "not-found"
    )


def _unsent(night_id: int) -> sa.Select[*tuple[object, ...]]:
    unsent = entries.c.job_id.is_(None), entries.c.error.is_(None)
    return sa.select(entries).where(entries.c.night_id == night_id, *unsent).order_by(entries.c.id)


def _jobs(connection: sa.Connection, night_id: int) -> list[str]:
    query = sa.select(entries.c.job_id, entries.c.budgets).where(entries.c.night_id == night_id)
    rows = connection.execute(query.order_by(entries.c.id)).all()
    found = [*(row.job_id for row in rows), *(one["job"] for row in rows for one in row.budgets.values())]
    return [job_id for job_id in found if job_id]


def _unbudgeted(connection: sa.Connection, night_id: int) -> list[Row]:
    """Passed runs that have yet to be compared with their baseline."""
    query = (
        sa.select(entries, runs.c.id.label("run_id"), runs.c.device, jobs.c.plan)
        .join(runs, runs.c.job_id == entries.c.job_id)
        .join(jobs, jobs.c.id == runs.c.job_id)
        .join(nights, nights.c.id == entries.c.night_id)
        .join(suites, suites.c.name == nights.c.suite)
        .where(entries.c.night_id == night_id, runs.c.state == "passed")
        .where(entries.c.cell["baseline"].as_string().is_not(None))
    )
    return [row for row in connection.execute(query) if str(row.run_id) not in row.budgets]


def _submit_budgets(lab: Lab, night_id: int, user: str) -> None:
    with lab.database.read() as connection:
        rows = _unbudgeted(connection, night_id)
    for row in rows:
        cell = Cell.model_validate(row.cell)
        baseline: Subject = {"published": str(cell.baseline), "runner_of": row.job_id}
        if "shapes" in cell.subject:
            baseline["shapes"] = cell.subject["shapes"]
        options = {key: value for key, value in cell.options.items() if key not in ("each", "require_check")}
        options |= {key: row.plan[key] for key in ("repeat", "warmup", "timeout_s", "statistics_mode")}
        options |= {
            "name": f"{cell.baseline} vs {options['name']}"[:1000],
            "device": f"id={row.device['id']}",
            "min_effect_percent": cell.max_slowdown_percent,
        }
        request: JobRequest = {
            "kind": "compare",
            "subjects": [baseline, {"job": row.job_id, "runner_of": row.job_id}],
            "options": cast(Options, options),
            "request_id": f"{row.request_id}-budget-{row.run_id}",
        }
        job_id, error = submitting.submit(lab, request, user)
        with lab.database.write() as connection:
            this = entries.c.id == row.id
            budgets = connection.execute(sa.select(entries.c.budgets).where(this)).scalar_one()
            budgets.setdefault(str(row.run_id), {"job": job_id, "error": error})
            connection.execute(entries.update().where(this).values(budgets=budgets))


def _unjudged(connection: sa.Connection, night_id: int) -> Sequence[Row]:
    its_jobs = sa.select(entries.c.job_id).where(entries.c.night_id == night_id)
    pending = sa.select(points.c.series_id).where(points.c.job_id.in_(its_jobs), points.c.pending)
    return connection.execute(sa.select(tables.series).where(tables.series.c.id.in_(pending))).all()


def _is_over(connection: sa.Connection, night_id: int) -> bool:
    return not (
        connection.execute(_unsent(night_id).limit(1)).first()
        or submitting.unfinished(connection, _jobs(connection, night_id))
        or _unbudgeted(connection, night_id)
        or _unjudged(connection, night_id)
    )


def _progress(connection: sa.Connection, night_id: int) -> Iterator[str]:
    started = _jobs(connection, night_id)
    if left := submitting.unfinished(connection, started):
        yield f"{len(started) - len(left)} of {wording.count(len(started), 'job')} ended"
        devices = device_views.everything(connection)
        queued = sa.select(runs).where(runs.c.job_id.in_(left), runs.c.state == "queued")
        heads = {run.target: run for run in connection.execute(queued.order_by(runs.c.id.desc()))}
        for run in list(heads.values())[:_REASONS_SHOWN]:
            if (reason := waiting.reason(connection, run, devices)) != waiting.NEXT:
                yield f"waiting: {reason}"
    confirming = set(connection.scalars(sa.select(tables.inquiries.c.series_id)))
    for row in _unjudged(connection, night_id):
        if row.id in confirming:
            yield f"confirming a change in {nightly_wording.series_name(views.series_name(row.id, row))}"


def _finish(connection: sa.Connection, night: Row) -> None:
    now, report = time.time(), reports.conclude(connection, night)
    connection.execute(nights.update().where(nights.c.id == night.id).values(finished_at=now, report=report))
    connection.execute(nights.delete().where(nights.c.finished_at < now - _KEEP_S))
    fresh = suites.update().where(suites.c.name == night.suite).values(measured_at=now)
    if report["measured"] and connection.execute(fresh).rowcount:
        calendar.expect_results(connection, night.suite, now)
