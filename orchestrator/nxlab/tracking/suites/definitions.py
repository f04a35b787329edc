"""Does what people ask of a suite: adds, replaces or removes it, and starts or cancels its nights."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from nxlab.documents.nightly import SuiteRequest, SuiteWorkload
from nxlab.errors import Fault, InputError, LabError
from nxlab.fleet import views as device_views
from nxlab.fleet.selectors import Target, parse
from nxlab.jobs import people, publishing
from nxlab.jobs.allowances import Allowances
from nxlab.jobs.quality.preparing import SampleSupplier
from nxlab.jobs.submit import planning
from nxlab.jobs.submit.subjects import Subjects
from nxlab.jobs.submit.submission import Submissions
from nxlab.limits import MAX_JOBS_PER_NIGHT
from nxlab.names import check_name
from nxlab.report import wording
from nxlab.settings import over_limit
from nxlab.spec.options import Subject
from nxlab.store import devices, notices, regressions, series, suites
from nxlab.store.database import Connection, Database
from nxlab.store.nightly_records import Cell, SeriesRecord, SuiteRecord
from nxlab.tracking.regressions import decisions, pooling
from nxlab.tracking.suites import calendar, cells, nights, reports, views
from nxlab.tracking.suites.calendar import Schedule
from nxlab.workloads.formats import format_of


def add(database: Database, subjects: Subjects, request: SuiteRequest, user: str) -> list[str]:
    """Adds or replaces a suite, and returns warnings. What a night would refuse is refused now."""
    name, now = check_name("suite name", request["name"]), time.time()
    schedule = Schedule(request.get("cron"), request.get("zone", "UTC"))
    schedule.check(now)
    wanted = _checked_cells(database, subjects, request)
    with database.write() as connection:
        before = suites.find(connection, name)
        suites.put(connection, _with_old_precisions(request, before), user, now)
        suite = views.named(connection, name)
        if before is None or calendar.schedule_of(before) != schedule:
            calendar.plan(connection, suite, now)
            calendar.expect_results(connection, suite, now)
        return [
            *_retire_unwanted(connection, name, wanted, _removed(before, request)),
            *_kept_precisions(suite.definition),
            *_warnings(connection, wanted),
        ]


def remove(database: Database, submissions: Submissions, name: str, user: str) -> None:
    """Removes a suite, cancels its running nights and retires its series. Their history stays."""
    with database.write() as connection:
        suites.delete(connection, views.named(connection, name).name)
        decisions.retire(connection, [one.id for one in series.of_suite(connection, name)])
        pooling.forget(connection, name)
        notices.close(connection, calendar.stale_key(name))
        reports.forget_outcomes(connection, name)
        started = nights.abandon(
            connection, [one for one in suites.running_nights(connection) if one.suite == name]
        )
    for job_id in started:
        submissions.cancel(job_id, user)


def needed_subjects(connection: Connection) -> Iterator[Subject]:
    """Yields the subjects whose uploads gc must spare."""
    for suite in suites.everything(connection):
        yield from (workload["subject"] for workload in suite.definition["workloads"])
    for night in suites.running_nights(connection):  # its suite may have changed since it began
        yield from (entry.cell.subject for entry in suites.entries_of(connection, night.id))


def _with_old_precisions(request: SuiteRequest, before: SuiteRecord | None) -> SuiteRequest:
    """A workload that was stored under another default keeps that one until its precision is stated.

    Otherwise adding an unchanged file again, as CI does, would end its series.
    """
    stored = {one["name"]: one["subject"] for one in before.definition["workloads"]} if before else {}
    workloads: list[SuiteWorkload] = []
    for workload in request["workloads"]:
        subject, old = workload["subject"], stored.get(workload["name"], {}).get("default_precision")
        if old and _states_no_precision(workload):
            subject = {"default_precision": old, **subject}
        workloads.append({**workload, "subject": subject})
    return {**request, "workloads": workloads}


def _states_no_precision(workload: SuiteWorkload) -> bool:
    subject = workload["subject"]
    model = format_of(subject["upload"]["entry"]) if "upload" in subject else None
    return (
        bool(model and model.takes_precision)
        and not {"precision", "calibration"} & subject.keys()
        and any("precision" not in one for one in workload.get("options") or [{}])
    )


def _kept_precisions(definition: SuiteRequest) -> Iterator[str]:
    for workload in definition["workloads"]:
        if old := workload["subject"].get("default_precision"):
            yield (
                f"{workload['name']} stays at {old} unless its own file says otherwise, so that its series goes on. "
                'To choose, give `precision` in its options: NX runs "int8".'
            )


def _removed(before: SuiteRecord | None, request: SuiteRequest) -> set[str]:
    """Returns the workloads that are gone. One whose source is back under a new name has only been renamed."""

    def sources(definition: SuiteRequest) -> dict[str, str | None]:
        return {one["name"]: cells.source_of(one["subject"]) for one in definition["workloads"]}

    old, new = sources(before.definition) if before else {}, sources(request)
    added = {source for name, source in new.items() if name not in old}
    return {name for name, source in old.items() if name not in new and source not in added}


def _retire_unwanted(
    connection: Connection, suite: str, wanted: Sequence[Cell], removed: set[str]
) -> list[str]:
    """Retires the series that no cell would continue, and says what becomes of their open regressions."""
    known = devices.everything(connection)
    selectors: dict[str, set[str]] = {}
    for cell in wanted:
        selectors.setdefault(cell.key, set()).add(cell.options.get("device", ""))

    def continued(record: SeriesRecord) -> bool:
        phones = [device for device in known if (device.model, device.kind) == (record.model, record.kind)]
        return any(
            not phones or device_views.selected(phones, selector)
            for selector in selectors.get(record.cell, ())
        )

    ended = {one.id: one for one in series.of_suite(connection, suite) if not continued(one)}
    said = [
        f"Regression {one.id} is closed, as {name} has left the suite."
        if (name := ended[one.series_id].name) in removed
        else f"Regression {one.id} stays open, though its series of {name} has ended. Undo, accept or dismiss it."
        for one in regressions.open_of(connection, *ended)
        if one.direction == "regressed"
    ]
    afresh = {one.name for one in ended.values() if one.retired_at is None} - removed
    said += [
        f"A series of {name} ends here: the next night judges its last change, and then starts afresh."
        for name in sorted(afresh)
    ]
    series.retire(connection, ended, time.time())
    decisions.retire(connection, [one.id for one in ended.values() if one.name in removed])
    return said


def _checked_cells(database: Database, subjects: Subjects, request: SuiteRequest) -> list[Cell]:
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
            text = json.dumps([cell.subject, cell.baseline, {**cell.options, "device": None}])
            if text not in checked:
                checked.add(text)
                _check(database, subjects, cell)
        except LabError as error:
            if error.kind != Fault.INPUT:
                raise
            raise InputError(f"In the workload {cell.label}: {error.message}") from error
    return wanted


def _check(database: Database, subjects: Subjects, cell: Cell) -> None:
    if {"job", "runner_of"} & cell.subject.keys():
        raise InputError("A suite runs files or a published NAME@TAG, as a job does not last.")
    with subjects.keeping_no_refusal():
        sides = SampleSupplier(subjects, cell.options).check([subjects.resolve(cell.subject)])
    if ready := subjects.library.of_sides(sides):
        planning.plan(cell.options, ready)
    if cell.baseline:
        with database.read() as connection:
            publishing.job_of(connection, cell.baseline)


def _warnings(connection: Connection, wanted: Sequence[Cell]) -> list[str]:
    known = devices.everything(connection)
    selectors = dict.fromkeys(cell.options.get("device", "") for cell in wanted)
    return [
        f"No device matches {Target(selector)} at present. `nxlab devices` lists what the lab has."
        for selector in selectors
        if not device_views.selected(known, selector)
    ]


def require_within_limits(
    connection: Connection, allowances: Allowances, request: SuiteRequest, user: str
) -> None:
    """Scheduled nights always start, so their owner's limits are applied when the suite is added."""
    allowances.require_priority(connection, user, cells.shared_options(request)["priority"])
    if (limits := allowances.of(connection, user)) is None:
        return

    def per_night(definitions: dict[str, SuiteRequest]) -> int:
        return sum(cells.count(one) for one in definitions.values() if "cron" in one)

    own = {one.name: one.definition for one in suites.everything(connection) if one.user == user}
    if (count := per_night(own | {request["name"]: request})) > max(limits.max_queued_jobs, per_night(own)):
        raise over_limit(
            f"{user}'s scheduled suites would queue {count} jobs a night, and may have {limits.max_queued_jobs}",
            "max_queued_jobs",
            "Run fewer cells",
        )


def start_night(
    connection: Connection, allowances: Allowances, name: str, user: str, request_id: str | None
) -> int:
    """Starts a night within the user's limits. A refusal rolls the caller's transaction back, and the night with it."""
    before = suites.running_nights(connection)
    night = calendar.start_now(connection, name, user, request_id, time.time())
    now = suites.running_nights(connection)
    if len(now) == len(before) or (limits := allowances.of(connection, user)) is None:  # a repeated request
        return night
    own, theirs = suites.names(connection, user), [one for one in now if one.user == user]
    if name not in own and sum(one.suite not in own for one in theirs) > limits.max_nights:
        raise over_limit(
            f"{user} already has {wording.count(limits.max_nights, 'night')} of other people's suites running",
            "max_nights",
            "Wait for one to end, or use `nxlab suite cancel NAME`",
        )
    unsent = sum(len(suites.entries_of(connection, one.id, unsent=True)) for one in theirs)
    allowances.require_queue_room(connection, user, unsent)
    return night


def cancel_nights(
    database: Database, submissions: Submissions, name: str, user: str, only: int | None = None
) -> list[int]:
    """Cancels all of a suite's running nights for its owner or an admin, and for others those that they started."""
    with database.write() as connection:
        suite = views.named(connection, name)
        running = [
            night
            for night in suites.running_nights(connection)
            if night.suite == name and only in (None, night.id)
        ]
        if user != suite.user and not people.is_admin(connection, user):
            running = [night for night in running if night.user == user]
            if not running:
                message = f"The suite {name} is {suite.user}'s, and you started none of its running nights."
                raise InputError(f"{message} Ask them or an admin.", "forbidden")
        started = nights.abandon(connection, running)
    for job_id in started:
        submissions.cancel(job_id, user)
    return [night.id for night in running]
