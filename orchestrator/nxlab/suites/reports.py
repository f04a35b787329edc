"""The report that ends a night."""

import hashlib
import json

import sqlalchemy as sa

from nxlab.documents import wording
from nxlab.documents.jobs import Error
from nxlab.documents.nightly import Outcome, Report
from nxlab.fleet.selectors import Target
from nxlab.regressions import reruns, views
from nxlab.store import notices
from nxlab.store.nightly_tables import entries, findings, points, series
from nxlab.store.tables import Row, jobs, runs
from nxlab.suites.cells import Cell


def empty() -> Report:
    return Report(
        regressed=[], improved=[], unconfirmed=[], still_open=[], failed=[], not_run=[], measured=[]
    )


def conclude(connection: sa.Connection, night: Row) -> Report:
    """Also tells the webhook of each failure, once until the workload has passed there again."""
    report = empty()
    mine = sa.select(entries).where(entries.c.night_id == night.id).order_by(entries.c.id)
    for entry in connection.execute(mine).all():
        _add_entry(connection, night, entry, report)
    its_jobs = sa.select(entries.c.job_id).where(entries.c.night_id == night.id)
    tonight = findings.c.point_id.in_(sa.select(points.c.id).where(points.c.job_id.in_(its_jobs)))
    for found in reversed(views.regressions(connection, tonight, closed=True)):
        if found["confirmed_at"]:
            report[found["direction"]].append(found)
        elif found["open"]:
            report["unconfirmed"].append(found)
    for found in reversed(views.regressions(connection, series.c.suite == night.suite, ~tonight)):
        report["still_open" if found["confirmed_at"] else "unconfirmed"].append(found)
    return report


def _add_entry(connection: sa.Connection, night: Row, entry: Row, report: Report) -> None:
    cell = Cell.model_validate(entry.cell)
    all_runs = connection.execute(
        sa.select(runs).where(runs.c.job_id == entry.job_id).order_by(runs.c.id)
    ).all()
    if not all_runs:
        error = entry.error or connection.scalar(sa.select(jobs.c.error).where(jobs.c.id == entry.job_id))
        place = _place(cell, entry, Target(cell.options.get("device", "")), None)
        failures, gaps = _sorted(error)
        _note(connection, night, report, place, None, failures, gaps)
    else:
        notices.close(connection, _key(night, cell.label, None))
    for run in all_runs:
        place = _place(cell, entry, Target.decode(run.target), run)
        if run.state == "passed":
            _add_measured(connection, report, place, run)
            failures, gaps = _budgets(connection, cell, entry, run)
        else:
            failures, gaps = _sorted(run.error)
        _note(connection, night, report, place, run.target, failures, gaps)


def _place(cell: Cell, entry: Row, target: Target, run: Row | None) -> Outcome:
    device = run.device if run else None
    return {
        "workload": cell.label,
        "device": device["id"] if device else None,
        "target": str(target),
        "virtual": device["virtual"] if device else target.kind not in (None, "android"),
        "job": entry.job_id,
        "message": "",
    }


def _sorted(error: Error | None) -> tuple[list[str], list[str]]:
    """As a failure of the workload, or as a gap in the results."""
    if error is None:
        return [], ["It was cancelled."]
    at_fault = error["kind"] == "workload" or (error["kind"] == "input" and error["code"] != "no-match")
    return ([error["message"]], []) if at_fault else ([], [error["message"]])


def _add_measured(connection: sa.Connection, report: Report, place: Outcome, run: Row) -> None:
    point = connection.execute(sa.select(points).where(points.c.run_id == run.id)).first()
    message = ""
    if point is not None:
        earlier = sa.select(points.c.id).where(points.c.series_id == point.series_id, points.c.id < point.id)
        if connection.scalar(earlier.limit(1)) is None:
            message = "starts a series"
        elif "cleared" in (point.latency_mark, point.cycles_mark):
            message = "stood out, and reruns cleared it"
    report["measured"].append(
        {
            **place,
            "message": message,
            "series": point.series_id if point else None,
            "latency_ms": run.result["latency_ms"]["median"],
            "cycles": run.result["cycles"] and run.result["cycles"]["total"],
        }
    )


def _budgets(connection: sa.Connection, cell: Cell, entry: Row, run: Row) -> tuple[list[str], list[str]]:
    """The budgets that were broken, and those that could not be settled."""
    broken, unsettled, latency = [], [], run.result["latency_ms"]
    if cell.max_latency_ms is not None and latency["median"] > cell.max_latency_ms:
        measured = f"The {latency['source']} latency, {wording.ms(latency['median'])}"
        broken.append(f"{measured}, is over the budget of {cell.max_latency_ms:g} ms.")
    if sent := entry.budgets.get(str(run.id)):
        budget = f"{cell.max_slowdown_percent:g} % of {cell.baseline}"
        compared = connection.execute(sa.select(runs).where(runs.c.job_id == sent["job"])).first()
        if compared is None or not reruns.answered(compared):
            error = compared.error if compared else sent["error"]
            why = error["message"] if error else "It was cancelled."
            return broken, [f"The comparison with {cell.baseline} gave no answer. {why}"]
        for result in compared.result["comparison"]["results"]:
            found = f"{wording.metric_name(result)} {wording.change(result['ratio'])} ({wording.interval(result)})"
            high = result["interval"][1]
            if result["verdict"] == "regressed":
                broken.append(f"It is not within {budget}: {found}. See job {sent['job']}.")
            elif high is None or (
                result["verdict"] == "inconclusive" and high > 1 + cell.max_slowdown_percent / 100
            ):
                unsettled.append(
                    f"Whether it is within {budget} is undecided: {found}. See job {sent['job']}."
                )
    return broken, unsettled


def _note(
    connection: sa.Connection,
    night: Row,
    report: Report,
    place: Outcome,
    target: str | None,
    failures: list[str],
    gaps: list[str],
) -> None:
    key = _key(night, place["workload"], target)
    if gaps:
        report["not_run"].append({**place, "message": " ".join(gaps)})
    if failures:
        failed: Outcome = {**place, "message": " ".join(failures)}
        report["failed"].append(failed)
        where = (place["device"] or place["target"]) + (" (virtual)" if place["virtual"] else "")
        text = f"{night.suite}/{place['workload']} failed on {where}: {failed['message']}"
        notices.post(connection, key, "suite-failure", text, suite=night.suite, failure=failed)
    elif not gaps:
        notices.close(connection, key)


def _key(night: Row, workload: str, target: str | None) -> str:
    return "failure:" + hashlib.sha256(json.dumps([night.suite, workload, target]).encode()).hexdigest()
