"""What a viewer is shown. They see results, but no text that may quote a model's source, its output or a log."""

from collections.abc import Iterator
from typing import Any

from nxlab.documents.checks import QUOTING, Error
from nxlab.documents.convert import iso
from nxlab.documents.jobs import Event, Events, Job, ListedJob, Run
from nxlab.documents.nightly import Night, Outcome
from nxlab.documents.sweeps import Sweep, SweepRow
from nxlab.jobs import views
from nxlab.report import sweep_table
from nxlab.store import jobs
from nxlab.store.database import Connection
from nxlab.store.records import JobHead

_WITHHELD = "The details may quote source or a log, so they need a submitter's token."
_NOT_QUOTING = ("hang", "no-match")


def message(error: Error, *, measured: bool = False) -> str:
    """Until something is measured, a fault of the workload's is told in its own words, or in those of a tool."""
    is_own = error["kind"] in ("input", "workload") and error["code"] not in _NOT_QUOTING
    if error["code"] in QUOTING or (is_own and not measured):
        return _only_the_code(error["code"])
    return _unquoted(error["message"])


def job(document: Job) -> Job:
    shown: Job = _without_quotations(document)
    shown["runs"] = [_run(run) for run in shown["runs"]]
    judged = [run["error"] for run in document["runs"] if run["latency_ms"]]
    shown["error"] = _error(document["error"], measured=document["error"] in judged)
    return shown


def listed(document: ListedJob) -> ListedJob:
    return {**document, "error": _error(document["error"], measured=bool(document["figures"]))}


def sweep(document: Sweep) -> Sweep:
    rows: list[SweepRow] = [{**row, "job": job(row["job"])} for row in document["rows"]]
    return {**document, "rows": rows, "results": sweep_table.results(rows)}


def log(connection: Connection, head: JobHead, after: int) -> Events:
    """One line stands for the log. The job's state is there, so a viewer can still wait for its end."""
    text = "The log may quote source, so it needs a submitter's token."
    line: Event = {"id": 1, "at": iso(head.created_at), "device": None, "text": text}
    return {
        **views.log(connection, head, after),
        "finished": head.finished,
        "events": [] if after else [line],
    }


def night(connection: Connection, document: Night) -> Night:
    """A message stays if it tells of a broken budget, or if a viewer can read it in its job."""
    measured = {(one["job"], one["device"]) for one in document["measured"]}

    def shown(outcome: Outcome) -> Outcome:
        is_safe = outcome["message"] in _messages(connection, outcome["job"])
        return outcome if is_safe else {**outcome, "message": _WITHHELD}

    return {
        **document,
        "failed": [
            one if (one["job"], one["device"]) in measured else shown(one) for one in document["failed"]
        ],
        "not_run": [shown(one) for one in document["not_run"]],
    }


def _messages(connection: Connection, job_id: str | None) -> Iterator[str]:
    if job_id and (record := jobs.find(connection, job_id)):
        shown = job(views.document(connection, record))
        errors = [shown["error"], *(run["error"] for run in shown["runs"])]
        yield from (error["message"] for error in errors if error)


def _run(run: Run) -> Run:
    shown = run.copy()
    shown["error"] = _error(run["error"], measured=bool(run["latency_ms"]))
    shown["attempts"] = [
        {
            **one,
            "error": shown["error"]
            if one["error"] and one["error"] == run["error"]
            else _error(one["error"]),
        }
        for one in run["attempts"]
    ]
    return shown


def _error(error: Error | None, *, measured: bool = False) -> Error | None:
    return {**error, "message": message(error, measured=measured)} if error else None


def _without_quotations(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        if value.get("code") in QUOTING and "message" in value:  # a check, or a capture's error
            return {**value, "message": _only_the_code(value["code"])}
        return {name: _without_quotations(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_quotations(inner, key) for inner in value]
    return _unquoted(value) if key in ("message", "notes") and isinstance(value, str) else value


def _only_the_code(code: str) -> str:
    return f"It ended with {code}. {_WITHHELD}"


def _unquoted(text: str) -> str:
    """What a message quotes of a file or a traceback stands on lines of its own, after the first."""
    first, _, rest = text.partition("\n")
    return f"{first} {_WITHHELD}" if rest else first
