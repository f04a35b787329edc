"""Judges an attempt whose device is free again, then ends its run or sends it back to the queue."""

import time

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document, error_from
from nxlab.documents.jobs import RunState
from nxlab.errors import Fault, LabError
from nxlab.fleet import records, views
from nxlab.fleet.selectors import Target
from nxlab.jobs import faults, lookup, states
from nxlab.jobs.attempt.execution import DEFERRING
from nxlab.jobs.kinds.measurement import Outcome
from nxlab.jobs.kinds.session import Session
from nxlab.jobs.kinds.table import PROCEDURES
from nxlab.store import counters
from nxlab.store.tables import Row, attempts, runs, workloads

# The lab has none to install, but another phone may have its own.
_LACKING_ON_ONE_PHONE = ("no-runner", "no-layer")


def settle(lab: Lab, attempt_id: str) -> None:
    with lab.database.read() as connection:
        attempt = connection.execute(sa.select(attempts).where(attempts.c.id == attempt_id)).one()
        job = lookup.job(connection, attempt.job_id)
    if attempt.state != "judging":
        return
    outcome, error = None, attempt.error and error_from(attempt.error)
    if error is None:
        try:
            with faults.owned():
                outcome = PROCEDURES[job.kind].judge(Session(lab, job, attempt))
            error = outcome.failure
        except LabError as raised:
            error = raised
    with lab.database.write() as connection:
        conclude(lab, connection, attempt, outcome, error)
    lab.rematch.set()


def conclude(
    lab: Lab, connection: sa.Connection, attempt: Row, outcome: Outcome | None, error: LabError | None
) -> None:
    now, state, device = time.time(), _state(error), attempt.device["id"]
    deferred = error is not None and error.code in DEFERRING
    document = error_document(error) if error and state != "cancelled" else None
    judging = attempts.update().where(attempts.c.id == attempt.id, attempts.c.state == "judging")
    ended = judging.values(state="deferred" if deferred else state, error=document, finished_at=now)
    if not connection.execute(ended).rowcount:
        return
    job = lookup.job(connection, attempt.job_id)
    run = connection.execute(sa.select(runs).where(runs.c.id == attempt.run_id)).one()
    fault = document["kind"] if document and not deferred else "none"
    counters.add(connection, "attempts", outcome="deferred" if deferred else state, fault=fault)
    counters.observe(connection, "analysis", now - attempt.released_at)
    lab.journal.record(
        connection, job.id, f"{state}: {error.message}" if error and document else state, device
    )
    _update_standing(lab, connection, job, attempt, outcome, error)

    avoid = run.avoid if deferred else [*run.avoid, device]
    if error is not None and (deferred or _worth_retrying(lab, connection, run, attempt, error, len(avoid))):
        if job.cancel:
            states.end_run(lab, connection, run, "cancelled", None)
        else:
            lab.journal.record(connection, job.id, "back in the queue", device)
            states.requeue(lab, connection, job, run, avoid, deferred=deferred)
    else:
        result = {**outcome.measurement, "comparison": outcome.comparison} if outcome else None
        states.end_run(lab, connection, run, state, document, result)


def _state(error: LabError | None) -> RunState:
    if error is None:
        return "passed"
    if error.code == "cancelled":
        return "cancelled"
    return "failed" if error.kind == Fault.WORKLOAD else "error"


def _update_standing(
    lab: Lab,
    connection: sa.Connection,
    job: Row,
    attempt: Row,
    outcome: Outcome | None,
    error: LabError | None,
) -> None:
    """Faults met on the device were counted at its release. These are the ones found in what it sent back."""
    used = workloads.c.hash.in_([side["workload"] for side in job.sides])
    if outcome is not None:
        records.worked(connection, attempt.device["id"])
        if outcome.measurement["cycles"] is not None:
            connection.execute(
                workloads.update().where(used, sa.not_(workloads.c.proven)).values(proven=True)
            )
    elif error is not None and error.kind == Fault.DEVICE and attempt.error is None:
        # A workload that has never given a good capture anywhere may itself be the cause.
        proven = connection.scalars(sa.select(workloads.c.proven).where(used)).all()
        if all(proven):
            records.faulted(connection, attempt.device["id"], job.id, error, lab.settings.health)


def _worth_retrying(
    lab: Lab, connection: sa.Connection, run: Row, attempt: Row, error: LabError, tries: int
) -> bool:
    if tries >= lab.settings.scheduling.max_attempts:
        return False
    if attempt.needs_person or error.code in _LACKING_ON_ONE_PHONE:
        # With no other phone to go to, the cure is of more use now than a wait.
        others = views.matching(views.working(connection), Target.decode(run.target))
        return any(row.id not in (*run.avoid, attempt.device["id"]) for row in others)
    return error.kind in (Fault.DEVICE, Fault.HOST)
