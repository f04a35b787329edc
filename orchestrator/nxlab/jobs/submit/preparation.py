"""The slow start of a job: exporting its models and starting its virtual devices. It holds no device."""

import time

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED
from nxlab.errors import Fault, LabError
from nxlab.jobs import faults, library, lookup, states
from nxlab.jobs.sides import Side, sides_of, stored
from nxlab.jobs.submit import planning, subjects
from nxlab.store import counters
from nxlab.store.tables import Row, jobs


def prepare(lab: Lab, job_id: str) -> None:
    with lab.database.write() as connection:
        if (job := _unprepared(connection, job_id)) is None:
            return
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(state="running"))
    sides = sides_of(job)
    try:
        with faults.owned():
            _export(lab, job, sides)
            _require_valid(sides[0])
            if count := job.options.get("virtual"):
                lab.virtual.up(count, lab.journal.progress(job_id))
            plan = planning.plan(job.options, [library.get(lab, side.workload) for side in sides])
            with lab.database.write() as connection:
                if not _save(connection, job_id, sides):
                    return
                if job.kind == "export":
                    states.end_job(lab, connection, job_id, "passed", None)
                else:
                    targets = planning.targets(connection, job.options, comparing=job.kind == "compare")
                    states.start(lab, connection, job, plan, targets)
    except LabError as error:
        with lab.database.write() as connection:
            if _save(connection, job_id, sides):
                state = "failed" if error.kind == Fault.WORKLOAD else "error"
                states.end_job(lab, connection, job_id, state, error_document(error))  # type: ignore[arg-type]
    lab.rematch.set()


def _export(lab: Lab, job: Row, sides: list[Side]) -> None:
    with lab.cancels.watch(job.id) as cancel:
        for side in sides:
            if side.workload is None:
                started = time.monotonic()
                validate = job.options.get("validate", False)
                subjects.export(lab, side, lab.journal.progress(job.id), cancel, validate=validate)
                with lab.database.write() as connection:
                    counters.observe(connection, "export", time.monotonic() - started)


def _require_valid(side: Side) -> None:
    validation = side.export and side.export["validation"]
    if validation and not validation["passed"] and "upload" in side.subject:
        message = f"On ExecuTorch's VGF runtime, {side.name} does not give PyTorch's output. See export.log."
        raise LabError(Fault.WORKLOAD, "wrong-output", message)


def _unprepared(connection: sa.Connection, job_id: str) -> Row | None:
    """None if it was cancelled meanwhile, or another worker got there first."""
    job = lookup.job(connection, job_id)
    return job if job.state in UNFINISHED and job.plan is None else None


def _save(connection: sa.Connection, job_id: str, sides: list[Side]) -> bool:
    if _unprepared(connection, job_id) is None:
        return False
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(sides=stored(sides), state="queued"))
    return True
