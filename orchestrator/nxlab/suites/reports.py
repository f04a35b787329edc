"""The report that ends a night."""

import hashlib
import json
from typing import NamedTuple

from nxlab.documents import condition_wording, wording
from nxlab.documents.jobs import Error
from nxlab.documents.nightly import Measured, Outcome, Report
from nxlab.documents.results import Cycles, Latency
from nxlab.fleet.selectors import Target
from nxlab.regressions import reruns, views
from nxlab.store import jobs, notices, regressions, runs, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import RunState
from nxlab.store.nightly_records import EntryRecord, NightRecord
from nxlab.store.records import RunRecord

_THE_LABS = ("no-match", "missing-upload")  # a suite's files were all there when it was added


class _Problems(NamedTuple):
    failures: list[str]  # the workload's fault, broken budgets included
    gaps: list[str]  # results that are missing


def empty() -> Report:
    return Report(
        regressed=[], improved=[], unconfirmed=[], still_open=[], failed=[], not_run=[], measured=[]
    )


def conclude(connection: Connection, night: NightRecord) -> Report:
    """Also tells the webhook of each failure, once until the workload has passed there again."""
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
    return report


def _add_entry(connection: Connection, night: NightRecord, entry: EntryRecord, report: Report) -> None:
    its_runs = runs.of_job(connection, entry.job_id)
    if not its_runs:
        job = jobs.find(connection, entry.job_id)
        place = _place(entry, Target(entry.cell.options.get("device", "")), None)
        _note(connection, night, report, place, None, _of_error(entry.error or (job.error if job else None)))
    else:
        notices.close(connection, _key(night, entry.cell.label, None))
    for run in its_runs:
        place = _place(entry, Target.decode(run.target), run)
        if run.state == RunState.PASSED and run.result and (latency := run.result["latency_ms"]):
            report["measured"].append(_measured(connection, place, run.id, latency, run.result["cycles"]))
            held_ms = condition_wording.budgeted_ms(latency, run.result["sustained"])
            problems = _of_budgets(connection, entry, run.id, latency, held_ms)
        else:
            problems = _of_error(run.error)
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


def _of_error(error: Error | None) -> _Problems:
    if error is None:
        return _Problems([], ["It was cancelled."])
    return _Problems([error["message"]], []) if is_failure(error) else _Problems([], [error["message"]])


def is_failure(error: Error) -> bool:
    """Whether the workload is at fault. Otherwise its result is only missing."""
    return error["kind"] == "workload" or (error["kind"] == "input" and error["code"] not in _THE_LABS)


def _measured(
    connection: Connection, place: Outcome, run_id: int, latency: Latency, cycles: Cycles | None
) -> Measured:
    point, message = series.point_of_run(connection, run_id), ""
    if point and series.is_first(connection, point):
        message = "starts a series"
    elif point and "cleared" in point.marks.values():
        message = "stood out, and reruns cleared it"
    return {
        **place,
        "message": message,
        "series": point.series_id if point else None,
        "latency_ms": latency["median"],
        "cycles": cycles["total"] if cycles else None,
    }


def _of_budgets(
    connection: Connection, entry: EntryRecord, run_id: int, latency: Latency, held_ms: float
) -> _Problems:
    cell, problems = entry.cell, _Problems([], [])
    if cell.max_latency_ms is not None and held_ms > cell.max_latency_ms:
        measured = f"The {latency['source']} latency, {wording.ms(held_ms)}"
        problems.failures.append(f"{measured}, is over the budget of {cell.max_latency_ms:g} ms.")
    if not (sent := entry.budgets.get(str(run_id))):
        return problems
    compared = next(iter(runs.of_job(connection, sent["job"])), None)
    answer = reruns.answer(compared) if compared else None
    if not (answer and answer["comparison"]):
        error = compared.error if compared else sent["error"]
        why = error["message"] if error else "It was cancelled."
        problems.gaps.append(f"The comparison with {cell.baseline} gave no answer. {why}")
        return problems
    budget = f"{cell.max_slowdown_percent:g} % of {cell.baseline}"
    for result in answer["comparison"]["results"]:
        if "against" in result:  # a score, which the budget does not cover
            continue
        found = (
            f"{wording.metric_name(result)} {wording.change(result['ratio'])} ({wording.interval(result)})"
        )
        high = result["interval"][1]
        if result["verdict"] == "regressed":
            problems.failures.append(f"It is not within {budget}: {found}. See job {sent['job']}.")
        elif high is None or (
            result["verdict"] == "inconclusive" and high > 1 + cell.max_slowdown_percent / 100
        ):
            problems.gaps.append(
                f"Whether it is within {budget} is undecided: {found}. See job {sent['job']}."
            )
    return problems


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
