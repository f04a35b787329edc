"""Ends a night: writes its report, keeps each cell's outcome, and tells the webhook what failed or is missing."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from nxlab import readings
from nxlab.documents.checks import Error
from nxlab.documents.jobs import Measurement, MetricVerdict
from nxlab.documents.nightly import Measured, NightState, Outcome, Report
from nxlab.documents.results import Latency
from nxlab.fleet.selectors import Target
from nxlab.jobs import viewers
from nxlab.readings import metric_of, score_key
from nxlab.report import outcome_wording, wording
from nxlab.store import devices, jobs, notices, regressions, runs, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import CellOutcome, JobState, RunState
from nxlab.store.nightly_records import Cell, EntryRecord, NightRecord, OutcomeRecord, PointRecord, Submitted
from nxlab.store.records import RunRecord, RunResult
from nxlab.tracking.regressions import incident_views, views

_THE_LABS = ("no-match", "missing-upload")  # a suite's files were all there when it was added
_NOT_HELD = "It was not held against earlier nights"
_WORST_FIRST = list(CellOutcome)
_OUTPUT_SEEN = (CellOutcome.PASSED, CellOutcome.OVER_BUDGET)


class _Problems(NamedTuple):
    failures: list[str]  # the workload's fault, broken budgets included
    gaps: list[str]  # results that are missing


def empty() -> Report:
    return Report(
        regressed=[],
        improved=[],
        unconfirmed=[],
        still_open=[],
        incidents=[],
        spells=[],
        failed=[],
        not_run=[],
        measured=[],
    )


def conclude(connection: Connection, night: NightRecord) -> Report:
    """Returns the report, and tells the webhook of each failure, once until the workload has passed there again."""
    report = empty()
    for entry in suites.entries_of(connection, night.id):
        _add_entry(connection, night, entry, report)
    points = series.point_ids_of(connection, suites.jobs_of(connection, night.id))
    tonight = regressions.newest(connection, closed=True, point_ids=points)
    for found in reversed(views.summaries(connection, tonight)):
        if found["confirmed_at"]:
            report[found["direction"]].append(found)
        elif found["open"]:
            report["unconfirmed"].append(found)
    earlier = [one for one in regressions.newest(connection, suite=night.suite) if one.point_id not in points]
    for found in reversed(views.summaries(connection, earlier)):
        report["still_open" if found["confirmed_at"] else "unconfirmed"].append(found)
    report["incidents"] = incident_views.of_night(connection, night)
    report["spells"] = incident_views.watched(connection, night.suite)
    return report


def state(report: Report) -> NightState:
    """A regression or a spell's incident fails every night until it is accepted, dismissed or recovered."""
    if any(
        one["open"] and any(not part["regression"] for part in one["series"]) for one in report["incidents"]
    ):
        return "failed"
    if report["failed"] or any(one["open"] for one in (*report["regressed"], *report["still_open"])):
        return "failed"
    if not report["measured"]:
        return "error"
    undecided = any(one["direction"] == "regressed" and not one["watched"] for one in report["unconfirmed"])
    return "partial" if report["not_run"] or undecided else "passed"


def _add_entry(connection: Connection, night: NightRecord, entry: EntryRecord, report: Report) -> None:
    its_runs = runs.of_job(connection, entry.job_id)
    if not its_runs:
        job = jobs.find(connection, entry.job_id)
        place = _place(entry, Target(entry.cell.options.get("device", "")), None)
        problems = _of_error(entry.cell, entry.error or (job.error if job else None))
        _note(connection, night, report, place, None, problems)
    else:
        notices.close(connection, _key(night, entry.cell.label, None))
    for run in its_runs:
        place = _place(entry, Target.decode(run.target), run)
        if run.state == RunState.PASSED and run.result and (latency := run.result["latency_ms"]):
            report["measured"].append(_measured(connection, place, run.id, latency, run.result))
            held_ms = wording.budgeted_ms(latency, run.result["sustained"])
            problems = _of_budgets(connection, entry, run.id, latency, held_ms)
            problems.gaps.extend(_unjudged(connection, entry.cell, run.id, run.result))
        else:
            problems = _of_error(entry.cell, run.error)
        _note(connection, night, report, place, run.target, problems)


def _place(entry: EntryRecord, target: Target, run: RunRecord | None) -> Outcome:
    device = run.device if run else None
    return {
        "workload": entry.cell.label,
        "device": device["id"] if device else None,
        "target": str(target),
        "virtual": device["virtual"] if device else target.kind not in (None, "android"),
        "job": entry.job_id,
        "message": "",
    }


def _of_error(cell: Cell, error: Error | None) -> _Problems:
    if error is None:
        return _Problems([], ["It was cancelled."])
    if cell.closing:  # nobody has promised that the new artifacts run in the old way
        return _Problems([], [f"{_NOT_HELD}, as it could not be run as they were. {error['message']}"])
    return _Problems([error["message"]], []) if is_failure(error) else _Problems([], [error["message"]])


def is_failure(error: Error) -> bool:
    """Says whether the workload is at fault. Otherwise its result is only missing."""
    return error["kind"] == "workload" or (error["kind"] == "input" and error["code"] not in _THE_LABS)


def _measured(
    connection: Connection, place: Outcome, run_id: int, latency: Latency, result: Measurement
) -> Measured:
    point, message = series.point_of_run(connection, run_id), ""
    if point and series.is_first(connection, point):
        message = "starts a series"
    elif point and "cleared" in point.marks.values():
        message = "stood out, and reruns cleared it"
    if (job := jobs.find(connection, place["job"])) and job.options.get("timing_only"):
        message = "; ".join(filter(None, [outcome_wording.TIMING_ONLY, message]))
    return {
        **place,
        "message": message,
        "series": point.series_id if point else None,
        "latency_ms": latency["median"],
        "cycles": result["cycles"]["total"] if result["cycles"] else None,
        "readings": readings.listed(readings.readings(result)),
    }


def _unjudged(connection: Connection, cell: Cell, run_id: int, result: RunResult) -> Iterator[str]:
    """Says why a run that passed was not held against all that earlier nights measured."""
    point = series.point_of_run(connection, run_id)
    if point is None and cell.closing:
        yield f"{_NOT_HELD}, as no series has the phone model, shapes and options that it ran with."
    elif point is None or point.late:
        yield f"{_NOT_HELD}, as its suite changed while it ran. Run the suite again."
    elif _has_left_its_series(connection, point):
        yield (
            f"{_NOT_HELD}, as its files changed together with its shapes, precision or timing. "
            "Check it with `nxlab compare`. Later nights are held against this one."
        )
    elif (
        not cell.options.get("timing_only")
        and any(one["needed_for"] == "publishing" and one["result"] != "held" for one in result["checks"])
        and series.has_data_set_scores(connection, point.series_id)
        and not any(map(score_key, point.readings))
    ):
        yield "Earlier nights scored it on a data set, and this one did not. Restore that, or set `timing_only = true`."


def _has_left_its_series(connection: Connection, point: PointRecord) -> bool:
    """A workload's own files can start a new series, and then there is no way to run it as before."""
    if not series.is_first(connection, point) or len(series.kin(connection, point.series_id)) > 1:
        return False
    others = series.of_same_cell(connection, series.get(connection, point.series_id))
    last_id = series.last_point_id(connection, *(one.id for one in others if one.id != point.series_id))
    return any(
        last.provenance["model"] != point.provenance["model"]
        for last in series.points_among(connection, [last_id])
    )


def _of_budgets(
    connection: Connection, entry: EntryRecord, run_id: int, latency: Latency, held_ms: float
) -> _Problems:
    cell, problems = entry.cell, _Problems([], [])
    if cell.max_latency_ms is not None and held_ms > cell.max_latency_ms:
        measured = f"The {latency['source']} latency, {wording.ms(held_ms)}"
        problems.failures.append(f"{measured}, is over the budget of {cell.max_latency_ms:g} ms.")
    elif cell.max_latency_ms is not None and (
        left_out := jobs.get(connection, str(entry.job_id)).sides[0].left_out
    ):
        problems.gaps.append(
            f"Its budget is for the whole model, and its latency leaves out {wording.left_out(left_out)}. "
            'Give it `backend = "nx+cpu"`.'
        )
    if cell.baseline:
        _hold_to_baseline(connection, cell, entry.budgets.get(str(run_id)), problems)
    return problems


def _hold_to_baseline(
    connection: Connection, cell: Cell, sent: Submitted | None, problems: _Problems
) -> None:
    """Notes a problem unless the comparison has shown that speed, scores and outputs are all no worse."""
    job = jobs.find(connection, sent["job"]) if sent else None
    run = next(iter(runs.of_job(connection, job.id)), None) if job else None
    error = job.error if job else sent["error"] if sent else None
    see = f" See job {job.id}." if job else ""
    budget = f"within {cell.max_slowdown_percent:g} % of {cell.baseline} in speed"
    if job and error and job.state == JobState.FAILED:
        why = viewers.message(error, measured=bool(run and run.result))  # everyone can read a broken budget
        problems.failures.append(f"It is not {budget}, or not as good. {why}{see}")
    elif not (run and run.state == RunState.PASSED and run.result and run.result["comparison"]):
        why = error["message"] if error else "It was cancelled."
        problems.gaps.append(f"The comparison with {cell.baseline} gave no answer. {why}{see}")
    elif run.result["verdict"] not in ("same", "improved"):
        # A speed that is somewhere between the same and better is inconclusive, but within its budget.
        within = {row["metric"] for row in run.result["comparison"]["results"] if _is_within(cell, row)}
        unmet = [
            one for one in run.result["checks"] if one["needed_for"] == "pass" and one["result"] != "held"
        ]
        left = [one["message"] for one in unmet if one["name"] not in within]
        if left or not unmet:
            problems.gaps.append(
                " ".join([f"Whether it is {budget}, and as good, is undecided.", *left]) + see
            )


def _is_within(cell: Cell, row: MetricVerdict) -> bool:
    high = row["interval"][1] if metric_of(row["metric"]).is_speed else None
    return high is not None and high <= 1 + cell.max_slowdown_percent / 100


def _note(
    connection: Connection,
    night: NightRecord,
    report: Report,
    place: Outcome,
    target: str | None,
    problems: _Problems,
) -> None:
    key = _key(night, place["workload"], target)
    if problems.gaps:
        report["not_run"].append({**place, "message": " ".join(problems.gaps)})
    if problems.failures:
        failed: Outcome = {**place, "message": " ".join(problems.failures)}
        report["failed"].append(failed)
        where = (place["device"] or place["target"]) + (" (virtual)" if place["virtual"] else "")
        text = f"{night.suite}/{place['workload']} failed on {where}: {failed['message']}"
        notices.post(connection, key, "suite-failure", text, suite=night.suite, failure=failed)
    elif not problems.gaps:
        notices.close(connection, key)


def _key(night: NightRecord, workload: str, target: str | None) -> str:
    return "failure:" + hashlib.sha256(json.dumps([night.suite, workload, target]).encode()).hexdigest()


def record_outcomes(connection: Connection, night: NightRecord, report: Report, now: float) -> None:
    """Keeps each cell's outcome. Of several phones of one model, the worst outcome stands."""
    was_wrong = {
        _cell_and_model(one) for one in series.all_outcomes(connection, night.suite) if one.output_wrong
    }
    entries = suites.entries_of(connection, night.id)
    failed = {(one["job"], one["device"]) for one in report["failed"]}
    found = [one for entry in entries for one in _of_entry(connection, night, entry, failed, now)]
    worst = {
        _cell_and_model(one): one for one in sorted(found, key=lambda one: -_WORST_FIRST.index(one.outcome))
    }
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
        notices.close(connection, _partial_key(night.suite))
        return
    missed = sum(one.outcome == CellOutcome.NOT_RUN for one in found)
    if missed := missed + _unanswered_budgets(connection, entries, report):
        first = report["not_run"][0]
        text = (
            f"The night of {night.date} of the suite {night.suite} lacks {missed} of "
            f"{wording.count(len(found), 'result')}. {first['workload']}: {first['message']} "
            f"See `nxlab suite report {night.suite}`."
        )
        notices.post(
            connection, _partial_key(night.suite), "night-partial", text, suite=night.suite, night=night.id
        )


def _unanswered_budgets(connection: Connection, entries: list[EntryRecord], report: Report) -> int:
    """Counts the passed runs that were not held against their baselines, unless a person cancelled that."""
    gaps = {(one["job"], one["device"]) for one in report["not_run"]}
    count = 0
    for entry in entries:
        for run_id, sent in entry.budgets.items():
            run, job = runs.find(connection, int(run_id)), jobs.find(connection, sent["job"])
            cancelled = job.cancel if job else _outcome_of_error(sent["error"]) == CellOutcome.CANCELLED
            count += bool(run and run.device and (run.job_id, run.device["id"]) in gaps and not cancelled)
    return count


def forget_outcomes(connection: Connection, suite: str) -> None:
    series.set_outcomes(connection, suite, [])
    notices.close(connection, _partial_key(suite))


def _partial_key(suite: str) -> str:
    return f"partial:{suite}"


def _cell_and_model(one: OutcomeRecord) -> tuple[str, str, str]:
    return one.cell, one.model, one.kind


def _of_entry(
    connection: Connection,
    night: NightRecord,
    entry: EntryRecord,
    failed: set[tuple[str | None, str | None]],
    now: float,
) -> Iterator[OutcomeRecord]:
    def one(model: str | None, kind: str | None, outcome: CellOutcome) -> OutcomeRecord:
        if entry.cell.closing and outcome in (CellOutcome.FAILED, CellOutcome.WRONG_OUTPUT):
            outcome = CellOutcome.NOT_RUN
        cell, wrong = entry.cell, outcome == CellOutcome.WRONG_OUTPUT
        return OutcomeRecord(
            night.suite, cell.name, cell.key, cell.label, model or "", kind or "", outcome, wrong, now
        )

    if not (its_runs := runs.of_job(connection, entry.job_id)):
        job = jobs.find(connection, entry.job_id)
        yield one(None, None, _outcome_of_error(entry.error or (job.error if job else None)))
    for run in its_runs:
        if run.state != RunState.PASSED:
            outcome = _outcome_of_error(run.error)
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


def _outcome_of_error(error: Error | None) -> CellOutcome:
    if error is None or error["code"] == "cancelled":
        return CellOutcome.CANCELLED
    if error["code"] == "wrong-output":
        return CellOutcome.WRONG_OUTPUT
    return CellOutcome.FAILED if is_failure(error) else CellOutcome.NOT_RUN
