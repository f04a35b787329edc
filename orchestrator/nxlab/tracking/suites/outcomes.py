"""Keeps each cell's outcome when a night ends, and tells the webhook of a night that left results out."""

from collections.abc import Iterator
from dataclasses import replace

from nxlab.documents.jobs import Error
from nxlab.documents.nightly import Report
from nxlab.fleet.selectors import Target
from nxlab.report import wording
from nxlab.store import devices, jobs, notices, runs, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import CellOutcome, RunState
from nxlab.store.nightly_records import EntryRecord, NightRecord, OutcomeRecord
from nxlab.tracking.suites import reports

_WORST_FIRST = list(CellOutcome)
_OUTPUT_SEEN = (CellOutcome.PASSED, CellOutcome.OVER_BUDGET)


def record(connection: Connection, night: NightRecord, report: Report, now: float) -> None:
    """Of several phones of one model, the worst outcome stands."""
    was_wrong = {_place(one) for one in series.all_outcomes(connection, night.suite) if one.output_wrong}
    entries = suites.entries_of(connection, night.id)
    failed = {(one["job"], one["device"]) for one in report["failed"]}
    found = [one for entry in entries for one in _of_entry(connection, night, entry, failed, now)]
    worst = {_place(one): one for one in sorted(found, key=lambda one: -_WORST_FIRST.index(one.outcome))}
    for cell in {cell for cell, _, _ in was_wrong}:
        # A night that never reached a phone model has not put its wrong output right.
        if unplaced := worst.pop((cell, "", ""), None):
            for place in (place for place in was_wrong if place[0] == cell):
                worst.setdefault(place, replace(unplaced, model=place[1], kind=place[2]))
    series.set_outcomes(
        connection,
        night.suite,
        [
            replace(one, output_wrong=True) if place in was_wrong and one.outcome not in _OUTPUT_SEEN else one
            for place, one in worst.items()
        ],
    )
    if not report["not_run"]:
        notices.close(connection, _key(night.suite))
        return
    missed = sum(one.outcome == CellOutcome.NOT_RUN for one in found)
    if missed := missed + _unanswered_budgets(connection, entries, report):
        first = report["not_run"][0]
        text = (
            f"The night of {night.date} of the suite {night.suite} lacks {missed} of "
            f"{wording.count(len(found), 'result')}. {first['workload']}: {first['message']} "
            f"See `nxlab suite report {night.suite}`."
        )
        notices.post(connection, _key(night.suite), "night-partial", text, suite=night.suite, night=night.id)


def _unanswered_budgets(connection: Connection, entries: list[EntryRecord], report: Report) -> int:
    """The runs that passed but were not held against their baselines, unless a person cancelled that."""
    gaps = {(one["job"], one["device"]) for one in report["not_run"]}
    count = 0
    for entry in entries:
        for run_id, sent in entry.budgets.items():
            run, job = runs.find(connection, int(run_id)), jobs.find(connection, sent["job"])
            cancelled = job.cancel if job else _of_error(sent["error"]) == CellOutcome.CANCELLED
            count += bool(run and run.device and (run.job_id, run.device["id"]) in gaps and not cancelled)
    return count


def forget(connection: Connection, suite: str) -> None:
    series.set_outcomes(connection, suite, [])
    notices.close(connection, _key(suite))


def _key(suite: str) -> str:
    return f"partial:{suite}"


def _place(one: OutcomeRecord) -> tuple[str, str, str]:
    return one.cell, one.model, one.kind


def _of_entry(
    connection: Connection,
    night: NightRecord,
    entry: EntryRecord,
    failed: set[tuple[str | None, str | None]],
    now: float,
) -> Iterator[OutcomeRecord]:
    def one(model: str | None, kind: str | None, outcome: CellOutcome) -> OutcomeRecord:
        cell, wrong = entry.cell, outcome == CellOutcome.WRONG_OUTPUT
        return OutcomeRecord(
            night.suite, cell.name, cell.key, cell.label, model or "", kind or "", outcome, wrong, now
        )

    if not (its_runs := runs.of_job(connection, entry.job_id)):
        job = jobs.find(connection, entry.job_id)
        yield one(None, None, _of_error(entry.error or (job.error if job else None)))
    for run in its_runs:
        if run.state != RunState.PASSED:
            outcome = _of_error(run.error)
        elif run.device and (run.job_id, run.device["id"]) in failed:
            outcome = CellOutcome.OVER_BUDGET
        else:
            outcome = CellOutcome.PASSED
        if run.device:
            yield one(run.device["model"] or run.device["id"], run.device["kind"], outcome)
        else:
            target = Target.decode(run.target)
            known = devices.find(connection, target.id) if target.id else None
            yield one((known or target).model, (known or target).kind, outcome)


def _of_error(error: Error | None) -> CellOutcome:
    if error is None or error["code"] == "cancelled":
        return CellOutcome.CANCELLED
    if error["code"] == "wrong-output":
        return CellOutcome.WRONG_OUTPUT
    return CellOutcome.FAILED if reports.is_failure(error) else CellOutcome.NOT_RUN
