"""Jobs as the API shows them."""

from collections import defaultdict
from collections.abc import Sequence

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.jobs import Attempt, Events, Figures, Job, JobSubject, JobSummary, ListedJob, Run
from nxlab.fleet.selectors import Target
from nxlab.jobs import naming
from nxlab.jobs.kinds import measurement
from nxlab.jobs.queue import waiting
from nxlab.readings import listed, readings
from nxlab.store import attempts, devices, events, jobs, published, runs, suites
from nxlab.store.database import Connection
from nxlab.store.enums import JobState, RunState
from nxlab.store.records import AttemptRecord, JobHead, JobRecord, RunRecord, RunResult, Side

_EVENTS_AT_ONCE = 2000


def summary(job: JobHead, over_budget: str | None = None) -> JobSummary:
    return {
        "id": job.id,
        "kind": job.kind,
        "name": job.name,
        "user": job.user,
        "role": job.role,
        "parent": job.parent,
        "state": job.state.value,
        "error": job.error,
        "verdict": job.verdict,
        "over_budget": over_budget,
        "virtual": job.virtual,
        "timing_only": job.options.get("timing_only", False),
        "labels": job.options.get("labels", {}),
        "created_at": iso(job.created_at),
        "finished_at": iso_or_none(job.finished_at),
    }


def broken_budgets(connection: Connection, heads: Sequence[JobHead]) -> dict[str, str]:
    """Says by job how it broke a budget. A suite judges those as a night ends, after the job has passed."""
    passed = {job.id: job for job in heads if job.state == JobState.PASSED}
    nights = {int(job.parent) for job in passed.values() if job.role == "cell" and job.parent}
    return {
        failure["job"]: failure["message"]
        for report in (suites.reports_of(connection, nights) if nights else ())
        for failure in report["failed"]
        if failure["job"] is not None and failure["job"] in passed
    }


def document(connection: Connection, job: JobRecord) -> Job:
    tried = defaultdict(list)
    for attempt in attempts.of_job(connection, job.id):
        tried[attempt.run_id].append(_attempt(attempt))
    its_runs = runs.of_job(connection, job.id)
    reasons = _reasons(connection, [run for run in its_runs if run.state == RunState.QUEUED])
    shown = [
        _run(
            run,
            job.sides[-1],
            tried[run.id],
            (reasons[run.id] or waiting.NEXT) if run.id in reasons else None,
        )
        for run in its_runs
    ]
    holds = published.held_by(connection, job.id)
    return {
        "schema_version": SCHEMA_VERSION,
        **summary(job, broken_budgets(connection, [job]).get(job.id)),
        "priority": job.options.get("priority", 0),
        "published": f"{holds.name}@{holds.tag}" if holds else None,
        "subjects": list(map(_subject, job.sides, naming.titles(job.sides))),
        "plan": job.plan,
        "runs": shown,
        "results": [result for run in shown if run["comparison"] for result in run["comparison"]["results"]],
    }


def log(connection: Connection, job: JobHead, after: int) -> Events:
    lines = events.after(connection, job.id, after, _EVENTS_AT_ONCE)
    reasons = _reasons(connection, runs.queued_of(connection, [job.id]))
    return {
        "schema_version": SCHEMA_VERSION,
        "state": job.state.value,
        "finished": job.finished and len(lines) < _EVENTS_AT_ONCE,
        "waiting": list(dict.fromkeys(filter(None, reasons.values()))),
        "events": [
            {"id": one.id, "at": iso(one.at), "device": one.device, "text": one.text} for one in lines
        ],
    }


def has_news(connection: Connection, job: JobHead, after: int) -> bool:
    return job.finished or bool(events.after(connection, job.id, after, 1))


def _reasons(connection: Connection, queued: Sequence[RunRecord]) -> dict[int, str | None]:
    known = devices.everything(connection) if queued else []
    return {run.id: waiting.reason(connection, run, known) for run in queued}


def _run(run: RunRecord, side: Side, tried: list[Attempt], why_waiting: str | None) -> Run:
    result: RunResult = run.result or {
        **measurement.unmeasured(side),
        "comparison": None,
        "checks": [],
        "verdict": None,
    }
    return {
        "state": run.state.value,
        "backend": side.backend,
        "left_out": side.left_out,
        "target": str(Target.decode(run.target)),
        "device": run.device,
        "waiting": why_waiting,
        "error": run.error,
        "attempts": tried,
        "readings": listed(readings(result)),
        **result,
    }


def _attempt(attempt: AttemptRecord) -> Attempt:
    return {
        "id": attempt.id,
        "number": attempt.number,
        "device": attempt.device["id"],
        "state": attempt.state.value,
        "error": attempt.error,
        "started_at": iso(attempt.started_at),
        "released_at": iso_or_none(attempt.released_at),
        "finished_at": iso_or_none(attempt.finished_at),
    }


def _subject(side: Side, title: str) -> JobSubject:
    return {
        "name": side.name,
        "title": title,
        "workload": side.workload,
        "input_shapes": side.input_shapes,
        "backend": side.backend,
        "runner": side.runner.name if side.runner else None,
        "export": side.export,
        "timing_only": side.timing_only,
        "notes": side.notes,
    }


def listed_jobs(connection: Connection, heads: Sequence[JobHead]) -> list[ListedJob]:
    figures: dict[str, list[Figures]] = defaultdict(list)
    for one in jobs.figures(connection, [job.id for job in heads]):
        figures[one.job_id].append(
            Figures(
                device=one.device,
                device_model=one.device_model,
                backend=one.backend,
                latency_ms=one.latency_ms,
                in_part=one.in_part,
                cycles=one.cycles,
                scores=one.quality["scores"] if one.quality else [],
            )
        )
    broken = broken_budgets(connection, heads)
    return [{**summary(job, broken.get(job.id)), "figures": figures[job.id]} for job in heads]
