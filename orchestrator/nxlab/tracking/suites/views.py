"""Describes suites and nights for the API, the metrics and the pages."""

import time
from collections.abc import Iterator

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.nightly import Night, NightSummary, Suite
from nxlab.errors import InputError
from nxlab.jobs.queue import waiting
from nxlab.report import nightly_wording, wording
from nxlab.store import devices, jobs, regressions, runs, series, suites
from nxlab.store.database import Connection
from nxlab.store.nightly_records import NightRecord, SuiteRecord
from nxlab.tracking.regressions.views import series_name
from nxlab.tracking.suites import cells, reports
from nxlab.userfiles import did_you_mean

_REASONS_SHOWN = 20


def named(connection: Connection, name: str) -> SuiteRecord:
    if record := suites.find(connection, name):
        return record
    hint = did_you_mean(name, suites.names(connection))
    raise InputError(f"There is no suite {name!r}.{hint} `nxlab suite list` shows them.", "not-found")


def all_suites(connection: Connection) -> list[Suite]:
    return [suite(connection, record) for record in suites.everything(connection)]


def suite(connection: Connection, record: SuiteRecord) -> Suite:
    last = suites.last_night(connection, record.name)
    return {
        "name": record.name,
        "user": record.user,
        "cron": record.definition.get("cron"),
        "zone": record.definition.get("zone", "UTC"),
        "workloads": [workload["name"] for workload in record.definition["workloads"]],
        "jobs_per_night": cells.count(record.definition),
        "added_at": iso(record.added_at),
        "next_at": iso_or_none(record.next_at),
        "measured_at": iso_or_none(record.measured_at),
        "stale_at": iso_or_none(record.stale_at),
        "stale": record.stale_at is not None and record.stale_at <= time.time(),
        "last_night": None if last is None else _night_summary(last),
    }


def night(connection: Connection, night_id: int) -> Night:
    if (record := suites.find_night(connection, night_id)) is None:
        raise InputError(
            f"There is no night {night_id}. `nxlab suite report NAME` shows the latest.", "not-found"
        )
    return {
        "schema_version": SCHEMA_VERSION,
        **_night_summary(record),
        **(record.report or reports.empty()),
        "jobs": suites.jobs_of(connection, night_id),
        "progress": [] if record.report else list(dict.fromkeys(_progress(connection, night_id))),
    }


def last_night(connection: Connection, name: str) -> Night:
    if (record := suites.last_night(connection, named(connection, name).name)) is None:
        raise InputError(
            f"The suite {name} has not run yet. `nxlab suite run {name}` runs it now.", "not-found"
        )
    return night(connection, record.id)


def _night_summary(record: NightRecord) -> NightSummary:
    return {
        "id": record.id,
        "suite": record.suite,
        "date": record.date,
        "user": record.user,
        "state": record.state,
        "started_at": iso(record.started_at),
        "finished_at": iso_or_none(record.finished_at),
    }


def _progress(connection: Connection, night_id: int) -> Iterator[str]:
    started = suites.jobs_of(connection, night_id)
    if left := jobs.unfinished_among(connection, started):
        yield f"{len(started) - len(left)} of {wording.count(len(started), 'job')} ended"
        known = devices.everything(connection)
        heads = {run.target: run for run in reversed(runs.queued_of(connection, left))}
        for run in list(heads.values())[:_REASONS_SHOWN]:
            if reason := waiting.reason(connection, run, known):
                yield f"waiting: {reason}"
    confirming = {one.series_id for one in regressions.all_confirmations(connection)}
    for record in series.fed_by(connection, started, pending=True):
        if record.id in confirming:
            yield f"confirming a change in {nightly_wording.series_name(series_name(record))}"
