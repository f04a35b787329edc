"""Regressions, and the improvements and cleared suspects among them."""

from typing import Annotated

from fastapi import APIRouter, Query

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.nightly import CloseRequest, Finding, Findings
from nxlab.server.api.access import Submitter, TheLab, Viewer
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.tracking.regressions import changes, decisions, views

router = APIRouter(prefix="/regressions", tags=["regressions"])


@router.get("")
def list_regressions(
    lab: TheLab, _: Viewer, closed: bool = False, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Findings:
    """The open ones, newest first; with `closed`, all."""
    with lab.database.read() as connection:
        found = views.newest(connection, closed=closed, limit=limit)
    return {"schema_version": SCHEMA_VERSION, "regressions": found}


@router.get("/{regression}")
def show_regression(regression: int, lab: TheLab, _: Viewer) -> Finding:
    with lab.database.read() as connection:
        return views.regression(connection, regression)


@router.post("/{regression}/accept")
def accept(regression: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Finding:
    """The new level is the baseline. It needs a reason."""
    with lab.database.write() as connection:
        decisions.close(connection, regression, RegressionState.ACCEPTED, caller.name, body.get("reason"))
        return _closed(connection, regression)


@router.post("/{regression}/dismiss")
def dismiss(regression: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Finding:
    with lab.database.write() as connection:
        decisions.close(connection, regression, RegressionState.DISMISSED, caller.name, body.get("reason"))
        return _closed(connection, regression)


def _closed(connection: Connection, regression: int) -> Finding:
    found = views.regression(connection, regression)
    changes.refresh(connection, found["series"]["id"])  # its baseline has moved
    return found
