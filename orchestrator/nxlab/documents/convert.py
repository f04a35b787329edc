"""Converts times and errors to and from the form that documents have."""

from datetime import UTC, datetime

from nxlab.documents.checks import Error
from nxlab.errors import Fault, LabError


def iso(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def iso_or_none(epoch_s: float | None) -> str | None:
    return None if epoch_s is None else iso(epoch_s)


def error_document(error: LabError) -> Error:
    return {"kind": error.kind.value, "code": error.code, "message": error.message}


def error_from(document: Error) -> LabError:
    return LabError(Fault(document["kind"]), document["code"], document["message"])
