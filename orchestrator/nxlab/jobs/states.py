"""Every move of a run or a job from one state to the next. Each is part of its caller's transaction."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.jobs import UNFINISHED, Error, JobState, Plan, RunState, Verdict
from nxlab.fleet.selectors import Target
from nxlab.stats.sequential import worst
from nxlab.store import counters
from nxlab.store.database import upsert
from nxlab.store.tables import Row, jobs, lanes, published, runs


def start(lab: Lab, connection: sa.Connection, job: Row, plan: Plan, targets: Sequence[Target]) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job.id).values(plan=plan))
    rows = [{"job_id": job.id, **_waiting(lab, connection, job, target.encode())} for target in targets]
    connection.execute(runs.insert(), rows)


def requeue(
    lab: Lab, connection: sa.Connection, job: Row, run: Row, avoid: Sequence[str], *, deferred: bool = False
) -> None:
    """It keeps its place in the queue. After a fault it waits only so long for a device to come back."""
    values = _waiting(lab, connection, job, run.target)
    if deferred:  # it never started, so its wait goes on
        values |= {"queued_at": run.queued_at, "deadline": run.queued_at + queue_timeout_s(lab, job)}
    if avoid:
        values["deadline"] = min(values["deadline"], time.time() + lab.settings.scheduling.retry_wait_s)
    cleared = dict.fromkeys(("device", "error", "result", "finished_at"))
    connection.execute(
        runs.update().where(runs.c.id == run.id).values(**values, **cleared, avoid=list(avoid))
    )


def queue_timeout_s(lab: Lab, job: Row) -> float:
    return float(job.options.get("queue_timeout_s", lab.settings.scheduling.queue_timeout_s))


def _waiting(lab: Lab, connection: sa.Connection, job: Row, target: str) -> dict[str, Any]:
    now, priority = time.time(), job.options.get("priority", 0)
    key = json.dumps([target, job.user, priority])
    lane = {"key": key, "target": target, "user": job.user, "priority": priority, "served_at": now}
    upsert(connection, lanes, lane, {"priority": priority})
    return {
        "state": "queued",
        "target": target,
        "lane": key,
        "queued_at": now,
        "deadline": now + queue_timeout_s(lab, job),
    }


def end_run(
    lab: Lab,
    connection: sa.Connection,
    run: Row,
    state: RunState,
    error: Error | None,
    result: Mapping[str, Any] | None = None,
) -> None:
    """The job ends with its last run."""
    values = {"state": state, "error": error, "result": result, "finished_at": time.time()}
    connection.execute(runs.update().where(runs.c.id == run.id).values(**values, lane=None, deadline=None))
    unfinished = (
        sa.select(runs.c.id).where(runs.c.job_id == run.job_id, runs.c.state.in_(UNFINISHED)).limit(1)
    )
    if connection.scalar(unfinished) is None:
        ended = connection.execute(
            sa.select(runs).where(runs.c.job_id == run.job_id).order_by(runs.c.id)
        ).all()
        errors = [one.error for one in sorted(ended, key=lambda one: one.state != "failed") if one.error]
        job_state = _job_state({one.state for one in ended})
        end_job(lab, connection, run.job_id, job_state, next(iter(errors), None), _verdict(ended))


def _verdict(ended: Sequence[Row]) -> Verdict | None:
    """A phone that gave no result, or a wrong output, leaves the whole comparison undecided at best."""
    verdicts: list[Verdict] = []
    compared = False
    for run in ended:
        comparison = run.result and run.result["comparison"]
        compared = compared or bool(comparison)
        if comparison and (run.state == "passed" or run.error["code"] != "wrong-output"):
            verdicts += [metric["verdict"] for metric in comparison["results"]]
        else:
            verdicts.append("inconclusive")
    return worst(verdicts) if compared else None


def _job_state(states: set[str]) -> JobState:
    if "failed" in states:
        return "failed"
    if "cancelled" in states:
        return "cancelled"
    if states == {"passed"}:
        return "passed"
    return "partial" if "passed" in states else "error"


def end_job(
    lab: Lab,
    connection: sa.Connection,
    job_id: str,
    state: JobState,
    error: Error | None,
    verdict: str | None = None,
) -> None:
    now = time.time()
    unfinished = jobs.update().where(jobs.c.id == job_id, jobs.c.state.in_(UNFINISHED))
    ending = unfinished.values(state=state, error=error, verdict=verdict, finished_at=now).returning(*jobs.c)
    if (job := connection.execute(ending).first()) is None:
        return
    if state == "passed" and (tag := job.options.get("publish")):
        _publish(lab, connection, job, tag)
    counters.add(connection, "jobs", state=state)
    lab.journal.record(connection, job_id, f"job {state}")
    for listener in lab.on_job_finished:
        listener(connection, job_id)


def _publish(lab: Lab, connection: sa.Connection, job: Row, tag: str) -> None:
    holder = sa.select(jobs.c.seq).join(published, published.c.job_id == jobs.c.id)
    # Jobs end in any order; the name belongs to the one submitted last.
    if (connection.scalar(holder.where(published.c.name == job.name, published.c.tag == tag)) or 0) > job.seq:
        lab.journal.record(connection, job.id, f"{job.name}@{tag} stays with a job that was submitted later")
        return
    upsert(
        connection, published, {"name": job.name, "tag": tag, "job_id": job.id, "published_at": time.time()}
    )
    lab.journal.record(connection, job.id, f"published as {job.name}@{tag}")
