"""Chooses exit codes, and prints why a command was refused."""

import io

import click

from nxlab.cli import output
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import error_document
from nxlab.documents.jobs import UNFINISHED, JobSummary
from nxlab.errors import InputError, LabError

PASSED, FAILED, BAD_INPUT, LAB_FAILED, UNDECIDED = range(5)


def _code_of(kind: str) -> int:
    return {"input": BAD_INPUT, "workload": FAILED}.get(kind, LAB_FAILED)


def exit_code(job: JobSummary) -> int:
    state, error = job["state"], job["error"]
    if state in UNFINISHED:
        return PASSED
    if state == "passed":
        return UNDECIDED if job["verdict"] == "inconclusive" else PASSED
    if state == "error":
        return _code_of(error["kind"] if error else "lab")
    return FAILED if state == "failed" else UNDECIDED


def refuse(error: Exception, *, as_json: bool) -> int:
    if isinstance(error, click.ClickException):
        error.show(usage := io.StringIO())
        output.note(usage.getvalue().rstrip())  # cleaned, as it may quote an argument
        refusal: LabError = InputError(error.format_message(), "usage")
    elif isinstance(error, LabError):
        output.warn(error.message, "error")
        refusal = error
    else:
        raise error
    if as_json:
        output.print_json({"schema_version": SCHEMA_VERSION, "error": error_document(refusal)})
    return _code_of(refusal.kind)
