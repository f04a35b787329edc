"""Serves suites with their nights, series and regressions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import CancelledNights
from nxlab.documents.nightly import (
    AddedSuite,
    CloseRequest,
    Finding,
    Findings,
    History,
    Incident,
    Incidents,
    Night,
    NightRequest,
    SeriesList,
    SuiteRequest,
    Suites,
)
from nxlab.jobs import people, viewers
from nxlab.server.api.gate import Caller, Submitter, TheLab, Viewer
from nxlab.server.coordinator.lab import Lab
from nxlab.store import suites
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.tracking.regressions import decisions, incident_views, views
from nxlab.tracking.regressions.history import refresh_changes
from nxlab.tracking.suites import definitions
from nxlab.tracking.suites import views as suite_views

suite_routes = APIRouter(tags=["suites"])


def _require_owner(lab: Lab, name: str, caller: Caller) -> None:
    with lab.database.read() as connection:
        if suite := suites.find(connection, name):
            people.require_owner(connection, caller.name, suite.user, f"The suite {name}", "change")


@suite_routes.get("/suites")
def list_suites(lab: TheLab, _: Viewer) -> Suites:
    """Lists the suites, each with its last night."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "suites": suite_views.all_suites(connection)}


@suite_routes.post("/suites")
def add_suite(body: SuiteRequest, lab: TheLab, caller: Submitter) -> AddedSuite:
    """Adds a suite whose files have been uploaded, in place of any with the same name."""
    _require_owner(lab, body["name"], caller)
    with lab.database.read() as connection:
        definitions.require_within_limits(connection, lab.allowances, body, caller.name)
    warnings = definitions.add(lab.database, lab.subjects, body, caller.name)
    with lab.database.read() as connection:
        suite = suite_views.suite(connection, suite_views.named(connection, body["name"]))
    return {"schema_version": SCHEMA_VERSION, **suite, "warnings": warnings}


@suite_routes.delete("/suites/{name}")
def remove_suite(name: str, lab: TheLab, caller: Submitter) -> Suites:
    """Removes a suite, for its owner or an admin."""
    _require_owner(lab, name, caller)
    definitions.remove(lab.database, lab.submissions, name, caller.name)
    return list_suites(lab, caller)


@suite_routes.post("/suites/{name}/nights")
def run_suite(name: str, body: NightRequest, lab: TheLab, caller: Submitter) -> Night:
    """Starts a night now. Sending the same `request_id` again gives the same night."""
    with lab.database.write() as connection:
        night = definitions.start_night(connection, lab.allowances, name, caller.name, body.get("request_id"))
        return suite_views.night(connection, night)


@suite_routes.post("/suites/{name}/cancel")
def cancel_suite(name: str, lab: TheLab, caller: Submitter, night: int | None = None) -> CancelledNights:
    """Cancels its running nights: all for its owner or an admin, else the caller's own. Its schedule stays.

    With `night`, only that one.
    """
    nights = definitions.cancel_nights(lab.database, lab.submissions, name, caller.name, night)
    return {"schema_version": SCHEMA_VERSION, "suite": name, "nights": nights}


@suite_routes.get("/suites/{name}/report")
def latest_night(name: str, lab: TheLab, caller: Viewer) -> Night:
    """Gives the report of a suite's last night."""
    with lab.database.read() as connection:
        found = suite_views.last_night(connection, name)
        return viewers.night(connection, found) if caller.role == "viewer" else found


@suite_routes.get("/nights/{night}")
def night(night: Annotated[int, Path(ge=1, le=2**62)], lab: TheLab, caller: Viewer) -> Night:
    """Gives a night's report."""
    with lab.database.read() as connection:
        found = suite_views.night(connection, night)
        return viewers.night(connection, found) if caller.role == "viewer" else found


regression_routes = APIRouter(prefix="/regressions", tags=["regressions"])


@regression_routes.get("")
def list_regressions(
    lab: TheLab, _: Viewer, closed: bool = False, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Findings:
    """Lists the open regressions, newest first, or with `closed` all of them."""
    with lab.database.read() as connection:
        found = views.newest(connection, closed=closed, limit=limit)
    return {"schema_version": SCHEMA_VERSION, "regressions": found}


@regression_routes.get("/{regression}")
def show_regression(regression: int, lab: TheLab, _: Viewer) -> Finding:
    """Gives a regression with its evidence."""
    with lab.database.read() as connection:
        return views.regression(connection, regression)


@regression_routes.post("/{regression}/accept")
def accept(regression: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Finding:
    """Makes the new level the baseline. It needs a reason."""
    with lab.database.write() as connection:
        decisions.close(connection, regression, RegressionState.ACCEPTED, caller.name, body.get("reason"))
        return _closed(connection, regression)


@regression_routes.post("/{regression}/dismiss")
def dismiss(regression: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Finding:
    """Closes a regression as needing no action, for its owner or an admin."""
    with lab.database.write() as connection:
        decisions.close(connection, regression, RegressionState.DISMISSED, caller.name, body.get("reason"))
        return _closed(connection, regression)


def _closed(connection: Connection, regression: int) -> Finding:
    found = views.regression(connection, regression)
    refresh_changes(connection, found["series"]["id"])  # its baseline has moved
    return found


incident_routes = APIRouter(prefix="/incidents", tags=["incidents"])


@incident_routes.get("")
def list_incidents(
    lab: TheLab, _: Viewer, closed: bool = False, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Incidents:
    """Lists the open incidents, newest first, or with `closed` all of them."""
    with lab.database.read() as connection:
        found = incident_views.newest(connection, closed=closed, limit=limit)
    return {"schema_version": SCHEMA_VERSION, "incidents": found}


@incident_routes.get("/{incident}")
def show_incident(incident: int, lab: TheLab, _: Viewer) -> Incident:
    """Gives an incident with the series that it has moved."""
    with lab.database.read() as connection:
        return incident_views.incident(connection, incident)


@incident_routes.post("/{incident}/accept")
def accept_incident(incident: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Incident:
    """Makes the new levels of all its series their baselines. It needs a reason."""
    with lab.database.write() as connection:
        decisions.close_incident(
            connection, incident, RegressionState.ACCEPTED, caller.name, body.get("reason")
        )
        return _closed_incident(connection, incident)


@incident_routes.post("/{incident}/dismiss")
def dismiss_incident(incident: int, body: CloseRequest, lab: TheLab, caller: Submitter) -> Incident:
    """Closes an incident as needing no action, for the owner of all its series or an admin."""
    with lab.database.write() as connection:
        decisions.close_incident(
            connection, incident, RegressionState.DISMISSED, caller.name, body.get("reason")
        )
        return _closed_incident(connection, incident)


def _closed_incident(connection: Connection, incident: int) -> Incident:
    found = incident_views.incident(connection, incident)
    for series_id in {one["series"]["id"] for one in found["series"] if one["regression"]}:
        refresh_changes(connection, series_id)
    return found


series_routes = APIRouter(prefix="/series", tags=["series"])


@series_routes.get("")
def list_series(lab: TheLab, _: Viewer, retired: bool = False) -> SeriesList:
    """Lists the series with their latest results. `retired` adds those that nothing continues."""
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "series": views.all_series(connection, retired=retired)}


@series_routes.get("/{series}")
def history(
    series: str,
    lab: TheLab,
    _: Viewer,
    limit: Annotated[int | None, Query(ge=1, le=10**9)] = None,
    changes: bool = False,
) -> History:
    """Gives the newest `limit` points, or all, oldest first. `changes` adds the steps and drift in the last 1,000."""
    with lab.database.read(slow=True) as connection:
        found = views.history(connection, series, limit)
        if changes:
            found["changes"] = views.changes(connection, series)
        return found
