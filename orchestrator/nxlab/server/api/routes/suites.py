"""Suites and their nights."""

from typing import Annotated

from fastapi import APIRouter, Path

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.lab import CancelledNights
from nxlab.documents.nightly import AddedSuite, Night, NightRequest, SuiteRequest, Suites
from nxlab.jobs import people, viewers
from nxlab.server.api.access import Submitter, TheLab, Viewer
from nxlab.server.api.gate import Caller
from nxlab.server.coordinator.lab import Lab
from nxlab.store import suites
from nxlab.tracking.suites import definitions, views

router = APIRouter(tags=["suites"])


def _require_owner(lab: Lab, name: str, caller: Caller) -> None:
    with lab.database.read() as connection:
        if suite := suites.find(connection, name):
            people.require_owner(connection, caller.name, suite.user, f"The suite {name}", "change")


@router.get("/suites")
def list_suites(lab: TheLab, _: Viewer) -> Suites:
    with lab.database.read() as connection:
        return {"schema_version": SCHEMA_VERSION, "suites": views.all_suites(connection)}


@router.post("/suites")
def add_suite(body: SuiteRequest, lab: TheLab, caller: Submitter) -> AddedSuite:
    """Upload the files first. It replaces a suite of the same name."""
    _require_owner(lab, body["name"], caller)
    with lab.database.read() as connection:
        definitions.require_schedule_room(connection, lab.allowances, body, caller.name)
    warnings = definitions.add(lab.database, lab.subjects, body, caller.name)
    with lab.database.read() as connection:
        suite = views.suite(connection, views.named(connection, body["name"]))
    return {"schema_version": SCHEMA_VERSION, **suite, "warnings": warnings}


@router.delete("/suites/{name}")
def remove_suite(name: str, lab: TheLab, caller: Submitter) -> Suites:
    _require_owner(lab, name, caller)
    definitions.remove(lab.database, lab.submissions, name, caller.name)
    return list_suites(lab, caller)


@router.post("/suites/{name}/nights")
def run_suite(name: str, body: NightRequest, lab: TheLab, caller: Submitter) -> Night:
    """Starts a night now. Sending the same `request_id` again gives the same night."""
    with lab.database.write() as connection:
        night = definitions.start_night(connection, lab.allowances, name, caller.name, body.get("request_id"))
        return views.night(connection, night)


@router.post("/suites/{name}/cancel")
def cancel_suite(name: str, lab: TheLab, caller: Submitter, night: int | None = None) -> CancelledNights:
    """Cancels its running nights: all for its owner or an admin, else the caller's own. Its schedule stays.

    With `night`, only that one.
    """
    nights = definitions.cancel_nights(lab.database, lab.submissions, name, caller.name, night)
    return {"schema_version": SCHEMA_VERSION, "suite": name, "nights": nights}


@router.get("/suites/{name}/report")
def latest_night(name: str, lab: TheLab, caller: Viewer) -> Night:
    with lab.database.read() as connection:
        found = views.last_night(connection, name)
        return viewers.night(connection, found) if caller.role == "viewer" else found


@router.get("/nights/{night}")
def night(night: Annotated[int, Path(ge=1, le=2**62)], lab: TheLab, caller: Viewer) -> Night:
    with lab.database.read() as connection:
        found = views.night(connection, night)
        return viewers.night(connection, found) if caller.role == "viewer" else found
