"""Jobs as the API shows them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import sqlalchemy as sa

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.export import ExportReport
from nxlab.documents.jobs import UNFINISHED, Attempt, Events, Job, JobSubject, JobSummary, Run
from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target
from nxlab.jobs.kinds import measurement
from nxlab.jobs.queue import waiting
from nxlab.jobs.sides import Side, sides_of
from nxlab.store.tables import Row, attempts, events, jobs, published, runs

_EVENTS_AT_ONCE = 2000
_SUMMARY = [column for column in jobs.c if column.name != "sides"]


def summary(job: Row) -> JobSummary:
    return {
        "id": job.id,
        "kind": job.kind,
        "name": job.name,
        "user": job.user,
        "state": job.state,
        "error": job.error,
        "verdict": job.verdict,
        "virtual": job.virtual,
        "labels": job.options.get("labels", {}),
        "created_at": iso(job.created_at),
        "finished_at": iso_or_none(job.finished_at),
    }


def count(connection: sa.Connection, state: str) -> int:
    return connection.execute(sa.select(sa.func.count()).where(jobs.c.state == state)).scalar_one()


def last_finished(connection: sa.Connection, limit: int) -> list[JobSummary]:
    ended = sa.select(*_SUMMARY).where(jobs.c.finished_at.is_not(None)).order_by(jobs.c.finished_at.desc())
    return [summary(job) for job in connection.execute(ended.limit(limit))]


def recent(
    connection: sa.Connection,
    limit: int,
    *,
    state: str | None = None,
    user: str | None = None,
    name: str | None = None,
) -> list[JobSummary]:
    filters = [
        jobs.c[key] == value for key, value in {"state": state, "user": user, "name": name}.items() if value
    ]
    newest = sa.select(*_SUMMARY).where(*filters).order_by(jobs.c.seq.desc())
    return [summary(job) for job in connection.execute(newest.limit(limit))]


def document(connection: sa.Connection, job: Row) -> Job:
    sides = sides_of(job)
    tried = defaultdict(list)
    for attempt in connection.execute(
        sa.select(attempts).where(attempts.c.job_id == job.id).order_by(attempts.c.number)
    ):
        tried[attempt.run_id].append(_attempt(attempt))
    rows = connection.execute(sa.select(runs).where(runs.c.job_id == job.id).order_by(runs.c.id)).all()
    reasons = _reasons(connection, rows)
    all_runs = [_run(run, sides[-1], tried[run.id], reasons.get(run.id)) for run in rows]
    holds = connection.execute(sa.select(published).where(published.c.job_id == job.id)).first()
    return {
        "schema_version": SCHEMA_VERSION,
        **summary(job),
        "priority": job.options.get("priority", 0),
        "published": f"{holds.name}@{holds.tag}" if holds else None,
        "subjects": [_subject(side) for side in sides],
        "plan": job.plan,
        "runs": all_runs,
        "results": [
            result for run in all_runs if run["comparison"] for result in run["comparison"]["results"]
        ],
    }


def log(connection: sa.Connection, job: Row, after: int) -> Events:
    query = sa.select(events).where(events.c.job_id == job.id, events.c.id > after).order_by(events.c.id)
    rows = connection.execute(query.limit(_EVENTS_AT_ONCE)).all()
    queued = connection.execute(
        sa.select(runs).where(runs.c.job_id == job.id, runs.c.state == "queued")
    ).all()
    return {
        "schema_version": SCHEMA_VERSION,
        "state": job.state,
        "finished": job.state not in UNFINISHED and len(rows) < _EVENTS_AT_ONCE,
        "waiting": [
            reason
            for reason in dict.fromkeys(_reasons(connection, queued).values())
            if reason != waiting.NEXT
        ],
        "events": [{"id": row.id, "at": iso(row.at), "device": row.device, "text": row.text} for row in rows],
    }


def _reasons(connection: sa.Connection, rows: Sequence[Row]) -> dict[int, str]:
    queued = [run for run in rows if run.state == "queued"]
    devices = device_views.everything(connection) if queued else []
    return {run.id: waiting.reason(connection, run, devices) for run in queued}


def _run(run: Row, side: Side, tried: list[Attempt], why_waiting: str | None) -> Run:
    head = {
        "state": run.state,
        "target": str(Target.decode(run.target)),
        "device": run.device,
        "waiting": why_waiting,
        "error": run.error,
        "attempts": tried,
    }
    return cast(Run, {**head, **measurement.unmeasured(side), "comparison": None, **(run.result or {})})


def _attempt(attempt: Row) -> Attempt:
    return {
        "id": attempt.id,
        "number": attempt.number,
        "device": attempt.device["id"],
        "state": attempt.state,
        "error": attempt.error,
        "started_at": iso(attempt.started_at),
        "released_at": iso_or_none(attempt.released_at),
        "finished_at": iso_or_none(attempt.finished_at),
    }


def _subject(side: Side) -> JobSubject:
    return {
        "name": side.name,
        "workload": side.workload,
        "input_shapes": side.input_shapes,
        "runner": side.runner.name if side.runner else None,
        "export": cast(ExportReport | None, side.export),
        "notes": side.notes,
    }


def has_news(connection: sa.Connection, job: Row, after: int) -> bool:
    later = sa.select(events.c.id).where(events.c.job_id == job.id, events.c.id > after).limit(1)
    return job.state not in UNFINISHED or connection.scalar(later) is not None
