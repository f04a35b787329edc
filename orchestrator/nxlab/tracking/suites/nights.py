"""Takes a night from its start to its report. Any step may be repeated, or be taken by two workers at once."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nxlab.documents.convert import error_document
from nxlab.documents.jobs import JobRole
from nxlab.documents.requests import JobRequest
from nxlab.errors import CancelledError
from nxlab.jobs.submit.submission import Submissions
from nxlab.spec import measurement
from nxlab.spec.options import Options, Subject
from nxlab.store import jobs, runs, series, suites
from nxlab.store.database import Connection, Database
from nxlab.store.nightly_records import NightRecord
from nxlab.store.records import JobHead, Sender
from nxlab.tracking.regressions import decisions, incidents, pooling
from nxlab.tracking.regressions.series import Feed, record
from nxlab.tracking.suites import calendar, cells, reports

_KEEP_S = 400 * 86400


@dataclass(frozen=True)
class Nights:
    database: Database
    submissions: Submissions
    public_url: str | None

    def step(self, night: NightRecord) -> None:
        self._submit_entries(night)
        self._submit_budgets(night)
        with self.database.read() as connection:
            if not _is_over(connection, night.id):
                return
        with self.database.write() as connection:
            now = suites.find_night(connection, night.id)
            if now and now.finished_at is None and _is_over(connection, night.id):
                _finish(connection, night, self.public_url)

    def _submit_entries(self, night: NightRecord) -> None:
        with self.database.read() as connection:
            unsent = suites.entries_of(connection, night.id, unsent=True)
        for entry in unsent:
            with self.database.read() as connection:
                if suites.entry(connection, entry.id) != entry:
                    continue  # its suite was removed meanwhile, or another worker has sent it
            cell = entry.cell
            request: JobRequest = {
                "subjects": [cell.subject],
                "options": cell.options,
                "request_id": entry.request_id,
            }
            sender = _sender(night, "cell", entry.id)
            submitted = self.submissions.submit_unattended(request, sender)
            with self.database.write() as connection:
                abandoned = suites.entry(connection, entry.id).error is not None
                suites.note_submission(connection, entry.id, submitted)
            if abandoned and submitted["job"]:  # while it was being submitted
                self.submissions.cancel(submitted["job"], sender.user)

    def _submit_budgets(self, night: NightRecord) -> None:
        with self.database.read() as connection:
            wanted = [
                (ids, _budget_request(connection, *ids)) for ids in suites.unbudgeted(connection, night.id)
            ]
        for (entry_id, run_id), request in wanted:
            submitted = self.submissions.submit_unattended(request, _sender(night, "baseline", entry_id))
            with self.database.write() as connection:
                suites.note_budget(connection, entry_id, run_id, submitted)


def _sender(night: NightRecord, role: JobRole, entry_id: int) -> Sender:
    user = f"suite:{night.suite}"  # for lists and for fair shares; no token can have such a name
    return Sender(user=user, suite=night.suite, role=role, parent=str(night.id), position=entry_id)


def abandon(connection: Connection, running: Iterable[NightRecord]) -> list[str]:
    """Keeps the nights from submitting their remaining entries and comparisons, and gives the jobs to cancel."""
    started, cancelled = [], error_document(CancelledError())
    for night in running:
        suites.fail_unsent(connection, night.id, cancelled)
        for entry_id, run_id in suites.unbudgeted(connection, night.id):
            suites.note_budget(connection, entry_id, run_id, {"job": None, "error": cancelled})
        started += suites.jobs_of(connection, night.id)
    return started


def record_results(connection: Connection, job: JobHead) -> None:
    """Gives the job's points to its suite's series, if it has a suite."""
    entry = suites.entry_of(connection, job)
    if entry is None or (night := suites.find_night(connection, entry.night_id)) is None:
        return
    suite = suites.find(connection, night.suite)
    if suite and (
        entry.cell.closing or entry.cell.key in {cell.key for cell in cells.of_suite(suite.definition)}
    ):
        record(connection, job.id, Feed(suite.name, entry.cell.name, entry.cell))
    # After `nxlab rerun --missing`, the latest night's report is made anew.
    if (last := suites.last_night(connection, night.suite)) and last.id == night.id:
        suites.reopen_night(connection, night.id)


def needed_jobs(connection: Connection) -> Iterator[str]:
    """Yields the jobs of running nights and of each suite's last, which gc must spare."""
    running = [night.id for night in suites.running_nights(connection)]
    for night_id in {*running, *suites.last_nights(connection)}:
        yield from suites.jobs_of(connection, night_id)


def _budget_request(connection: Connection, entry_id: int, run_id: int) -> JobRequest:
    """Compares a passed run with its cell's baseline, on the same phone."""
    entry, run = suites.entry(connection, entry_id), runs.get(connection, run_id)
    cell, plan = entry.cell, jobs.get(connection, run.job_id).plan
    assert plan and run.device and cell.baseline
    # The job's own options would not do: RANDOM_WEIGHTS adds `timing_only` there, which the baseline never asked for.
    same, repeated = measurement.again({**cell.subject, **cell.options, **plan}, scored=True)
    baseline: Subject = {**same, "published": cell.baseline, "runner_of": run.job_id}
    # A baseline of another backend is refused, as beating it would say nothing of a regression.
    baseline["backend"] = jobs.get(connection, run.job_id).sides[0].backend
    # It gets the run's threads too, whatever it was published with.
    if run.result and isinstance(threads := run.result["conditions"].get("threads"), int):
        baseline["threads"] = threads
    if "shapes" in cell.subject:
        baseline["shapes"] = cell.subject["shapes"]
    options: Options = {
        **cell.options,
        **repeated,
        "name": f"{cell.baseline} vs {cell.options['name']}"[:1000],
        "device": f"id={run.device['id']}",
        "min_effect_percent": cell.max_slowdown_percent,
    }
    options.pop("each", None)
    options.pop("require_check", None)
    return {
        "kind": "compare",
        "subjects": [baseline, {**same, "job": run.job_id, "runner_of": run.job_id}],
        "options": options,
        "request_id": f"{entry.request_id}-budget-{run.id}",
    }


def _is_over(connection: Connection, night_id: int) -> bool:
    started = suites.jobs_of(connection, night_id)
    return not (
        jobs.unfinished_among(connection, started)
        or suites.entries_of(connection, night_id, unsent=True)
        or suites.unbudgeted(connection, night_id)
        or series.fed_by(connection, started, pending=True)
    )


def _finish(connection: Connection, night: NightRecord, public_url: str | None) -> None:
    tonight = series.point_ids_of(connection, suites.jobs_of(connection, night.id))
    decisions.recover_in_other_series(connection, night.suite, tonight)
    pooling.conclude(connection, night, public_url)
    incidents.announce(connection, public_url, ending=night.suite)
    now, report = time.time(), reports.conclude(connection, night)
    suites.finish_night(connection, night.id, reports.state(report), report, now)
    suites.delete_nights_before(connection, now - _KEEP_S)
    if (suite := suites.find(connection, night.suite)) is None:
        return
    reports.record_outcomes(connection, night, report, now)
    if report["measured"]:
        suites.update(connection, suite.name, measured_at=now)
        calendar.expect_results(connection, suite, now)
