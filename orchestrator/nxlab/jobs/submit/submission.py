"""Takes in, repeats and cancels jobs."""

import json
import secrets
import time

import sqlalchemy as sa

from nxlab.coordinator.durable import PREPARE
from nxlab.coordinator.lab import Lab
from nxlab.documents import wording
from nxlab.documents.jobs import UNFINISHED
from nxlab.documents.requests import JobRequest, Options
from nxlab.errors import InputError
from nxlab.fleet import views
from nxlab.fleet.selectors import Target, parse
from nxlab.jobs import library, lookup, states
from nxlab.jobs.sides import Side, sides_of, stored
from nxlab.jobs.submit import planning, subjects
from nxlab.names import check_name
from nxlab.store.tables import jobs, runs

_ONLY_FOR = {
    "publish": "run",
    "min_effect_percent": "compare",
    "max_launches": "compare",
    "validate": "export",
}


def submit(lab: Lab, request: JobRequest, user: str) -> str:
    """Returns the job's id. Bad input is refused here, before there is a job."""
    key = _request_key(user, request.get("request_id"))
    with lab.database.read() as connection:
        if earlier := _already(connection, key):
            return earlier
    kind, options = request.get("kind", "run"), request.get("options", {})
    _check(kind, options, len(request["subjects"]))
    lab.artifacts.require_room()
    sides = [subjects.resolve(lab, subject) for subject in request["subjects"]]
    if kind == "export" and sides[0].workload is not None:
        raise InputError(f"{sides[0].name} is already exported. Give a .py, .pt2, .tosa or .tflite file.")
    return _create(lab, kind, sides, options, user, key)


def rerun(lab: Lab, name: str, user: str, request_id: str | None) -> str:
    """A new job with the same workloads, runners and options. It publishes nothing: the name may have moved on."""
    lab.artifacts.require_room()
    with lab.database.read() as connection:
        job = lookup.job(connection, name)
    options: Options = {**job.options, "name": job.name}  # type: ignore[typeddict-item]
    options.pop("publish", None)
    return _create(lab, job.kind, sides_of(job), options, user, _request_key(user, request_id))


def complete(lab: Lab, name: str) -> str:
    """Reopens a job for just those of its runs that gave no result."""
    lab.artifacts.require_room()
    with lab.database.write() as connection:
        job = lookup.job(connection, name)
        if job.state in UNFINISHED:
            return str(job.id)
        without_result = runs.c.state.in_(("error", "cancelled", "not-run"))
        missing = connection.execute(sa.select(runs).where(runs.c.job_id == job.id, without_result)).all()
        if not missing:
            raise InputError(f"Job {job.id} has no missing run. Leave out --missing to run it all again.")
        devices = views.everything(connection)
        targets = {run.id: Target.decode(run.target) for run in missing}
        if not (missing := [run for run in missing if views.matching(devices, targets[run.id])]):
            gone = views.listed(list(map(str, targets.values())))
            message = f"No device matches {gone} any more. Bring one back, or leave out --missing."
            raise InputError(message, "no-match")
        reopened = {"state": "queued", "cancel": False, "error": None, "verdict": None, "finished_at": None}
        connection.execute(jobs.update().where(jobs.c.id == job.id).values(reopened))
        for run in missing:
            states.requeue(lab, connection, job, run, avoid=[])
        lab.journal.record(connection, job.id, f"reopened for {wording.count(len(missing), 'missing run')}")
    lab.rematch.set()
    return str(job.id)


def cancel(lab: Lab, name: str, user: str) -> str:
    """Waiting runs end now. Running ones end when their devices have been restored."""
    with lab.database.write() as connection:
        job = lookup.job(connection, name)
        if job.state in UNFINISHED and not job.cancel:
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(cancel=True))
            lab.journal.record(connection, job.id, f"cancelled by {user}")
            all_runs = connection.execute(sa.select(runs).where(runs.c.job_id == job.id)).all()
            for run in all_runs:
                if run.state == "queued":
                    states.end_run(lab, connection, run, "cancelled", None)
            if not all_runs:
                states.end_job(lab, connection, job.id, "cancelled", None)
    lab.cancels.poll()
    return str(job.id)


def _check(kind: str, options: Options, subject_count: int) -> None:
    if subject_count != (2 if kind == "compare" else 1):
        raise InputError("A comparison has two subjects, and any other job has one.")
    for option, owner in _ONLY_FOR.items():
        if option in options and kind != owner:
            raise InputError(
                f"--{option.replace('_', '-')} does not apply to a job of kind {kind}. Leave it out."
            )
    if "virtual" in options and "device" in options:
        raise InputError(
            "--virtual chooses the devices itself. Use it, or --device kind=virtual,... but not both."
        )
    parse(options.get("device", ""))
    if "publish" in options:
        if "name" not in options:
            raise InputError("--publish needs --name: the workload is published as NAME@TAG.")
        check_name("name", options["name"])
        check_name("tag", options["publish"])


def _create(lab: Lab, kind: str, sides: list[Side], options: Options, user: str, key: str | None) -> str:
    slow = kind == "export" or "virtual" in options or any(side.workload is None for side in sides)
    placed = kind != "export" and "virtual" not in options
    ready = [library.get(lab, side.workload) for side in sides if side.workload is not None]
    plan = planning.plan(options, ready) if ready else None
    if placed:
        _look_for_devices(lab, options)
    with lab.database.write() as connection:
        if earlier := _already(connection, key):
            return earlier
        # Even before an export, so that nobody waits minutes to learn that no device matches.
        targets = planning.targets(connection, options, comparing=kind == "compare") if placed else []
        if any("runner" in side.subject for side in sides):
            _refuse_host_device(connection, targets)
        job = connection.execute(
            jobs.insert().returning(*jobs.c),
            {
                "id": _new_id(connection),
                "request_key": key,
                "kind": kind,
                "name": options.get("name") or " vs ".join(side.name for side in sides),
                "user": user,
                "state": "queued",
                "options": options,
                "sides": stored(sides),
                "virtual": "virtual" in options,
                "created_at": time.time(),
            },
        ).one()
        if slow or plan is None:
            lab.queue.enqueue(connection, PREPARE, job.id)
        else:
            states.start(lab, connection, job, plan, targets)
    if slow:
        lab.queue.wake()
    lab.rematch.set()
    return str(job.id)


def _refuse_host_device(connection: sa.Connection, targets: list[Target]) -> None:
    """It installs no APK, so two runners compared there would always be the same."""
    own = [row for row in views.everything(connection) if row.kind == "host"]
    if any(views.matching(own, target) for target in targets):
        raise InputError(
            "--runner has no effect on the host device, which has a Scenario Runner of its own. "
            "Leave it out, or add kind!=host to --device."
        )


def _look_for_devices(lab: Lab, options: Options) -> None:
    """A phone may have been plugged in a moment ago."""
    target = Target(options.get("device", ""))
    with lab.database.read() as connection:
        found = any(target.matches(views.traits(row)) for row in views.working(connection))
    if "each" in options or not found:
        kinds = [term for term in parse(target.selector) if term.key == "kind"]
        lab.fleet.refresh(phones=all(term.holds({"kind": ["android"]}) for term in kinds))


def _request_key(user: str, request_id: str | None) -> str | None:
    return request_id and json.dumps([user, request_id])


def _already(connection: sa.Connection, key: str | None) -> str | None:
    return key and connection.scalar(sa.select(jobs.c.id).where(jobs.c.request_key == key))


def _new_id(connection: sa.Connection) -> str:
    while True:
        job_id = secrets.token_hex(4)
        if connection.scalar(sa.select(jobs.c.seq).where(jobs.c.id == job_id)) is None:
            return job_id
