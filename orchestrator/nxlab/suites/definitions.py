"""Adds, replaces and removes suites."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.nightly import SuiteRequest
from nxlab.documents.requests import Options, Subject
from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target, parse
from nxlab.jobs import library, lookup
from nxlab.jobs.submit import planning, subjects, submission
from nxlab.names import check_name
from nxlab.regressions import series, views
from nxlab.store import notices
from nxlab.store.database import upsert
from nxlab.store.nightly_tables import suites
from nxlab.suites import calendar, cells, nights
from nxlab.suites.cells import Cell
from nxlab.suites.schedule import Schedule

MAX_JOBS_PER_NIGHT = 1000


def add(lab: Lab, request: SuiteRequest, user: str) -> list[str]:
    """Replaces a suite of the same name. What a night would refuse is refused now. Returns warnings."""
    name, now = check_name("suite name", request["name"]), time.time()
    schedule = Schedule(request.get("cron"), request.get("zone", "UTC"))
    schedule.check(now)
    wanted = _checked_cells(lab, request)
    with lab.database.write() as connection:
        before = connection.execute(sa.select(suites).where(suites.c.name == name)).first()
        values = {"name": name, "user": user, "definition": request, "added_at": now, "planned_at": now}
        upsert(connection, suites, values, {"definition": request})
        if before is None or calendar.schedule_of(before) != schedule:
            calendar.plan(connection, views.suite_row(connection, name), now)
            calendar.expect_results(connection, name, now)
        series.retire_unwanted(connection, name, wanted)
        return _warnings(connection, wanted)


def remove(lab: Lab, name: str, user: str) -> None:
    """Its running nights are cancelled and its series retired. Their history stays."""
    with lab.database.write() as connection:
        views.suite_row(connection, name)
        connection.execute(suites.delete().where(suites.c.name == name))
        series.retire_unwanted(connection, name, [])
        notices.close(connection, calendar.stale_key(name))
        started = nights.abandon(connection, name)
    for job_id in started:
        submission.cancel(lab, job_id, user)


def exist(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(suites.c.name).limit(1)) is not None


def needed_files(connection: sa.Connection) -> Iterator[str]:
    for subject in _subjects(connection):
        yield from subject["upload"]["files"].values() if "upload" in subject else ()
        for file in (*subject.get("inputs", {}).values(), *subject.get("replace", {}).values()):
            yield file["sha256"]


def _subjects(connection: sa.Connection) -> Iterator[Subject]:
    for definition in connection.scalars(sa.select(suites.c.definition)):
        yield from (workload["subject"] for workload in definition["workloads"])
    yield from nights.subjects(connection)


def _checked_cells(lab: Lab, request: SuiteRequest) -> list[Cell]:
    if (count := cells.count(request)) > MAX_JOBS_PER_NIGHT:
        raise InputError(
            f"That is {count} jobs a night, and the limit is {MAX_JOBS_PER_NIGHT}. Split the suite."
        )
    for name, times in Counter(workload["name"] for workload in request["workloads"]).items():
        if times > 1:
            raise InputError(f"{times} workloads are called {name!r}. Give each its own `name`.")
    wanted, checked = cells.of_suite(request), set()
    for cell in wanted:
        try:
            parse(cell.options.get("device", ""))
            text = json.dumps([cell.subject, cell.baseline, cell.key])
            if text not in checked:
                checked.add(text)
                _check(lab, cell)
        except LabError as error:
            if error.kind != Fault.INPUT:
                raise
            raise InputError(f"In the workload {cell.label}: {error.message}") from error
    return wanted


def _check(lab: Lab, cell: Cell) -> None:
    if {"job", "runner_of"} & cell.subject.keys():
        raise InputError("A suite runs files or a published NAME@TAG, as a job does not last.")
    side = subjects.resolve(lab, cast(Subject, cell.subject))
    if side.workload is not None:
        planning.plan(cast(Options, cell.options), [library.get(lab, side.workload)])
    if cell.baseline:
        with lab.database.read() as connection:
            lookup.published_job(connection, cell.baseline)


def _warnings(connection: sa.Connection, wanted: Sequence[Cell]) -> list[str]:
    devices = device_views.everything(connection)
    targets = dict.fromkeys(Target(cell.options.get("device", "")) for cell in wanted)
    return [
        f"No device matches {target} at present. `nxlab devices` lists what the lab has."
        for target in targets
        if not device_views.matching(devices, target)
    ]
