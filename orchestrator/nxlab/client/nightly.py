"""These calls manage suites, and read regressions and history."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from nxlab.client.base import StrPath
from nxlab.client.jobs import JobCalls
from nxlab.client.transport import FOLLOW_PATIENCE_S, route
from nxlab.errors import Fault, InputError, LabError

if TYPE_CHECKING:
    from nxlab.documents.nightly import (
        AddedSuite,
        Finding,
        Findings,
        History,
        Incident,
        Incidents,
        Night,
        SeriesList,
        Suites,
    )

_POLL_S = 0.5


class NightlyCalls(JobCalls):
    def add_suite(self, file: StrPath) -> AddedSuite:
        """Uploads the files that the TOML file names, and replaces any suite of the same name."""
        from nxlab.client import suite_file

        request = suite_file.read(Path(file), self)
        try:
            return cast("AddedSuite", self._transport.call("POST", "/suites", request))
        except LabError as error:
            if error.kind != Fault.INPUT:
                raise
            raise InputError(f"{os.fspath(file)}: {error.message}", error.code) from error

    def suites(self) -> Suites:
        return cast("Suites", self._transport.call("GET", "/suites"))

    def remove_suite(self, name: str) -> Suites:
        return cast("Suites", self._transport.call("DELETE", route("suites", name)))

    def run_suite(self, name: str, *, request_id: str | None = None) -> Night:
        """Starts a night and returns at once; see `wait_night`. The same `request_id` gives the same night."""
        return cast("Night", self._transport.post_once(route("suites", name, "nights"), {}, request_id))

    def night(self, night_id: int) -> Night:
        return cast("Night", self._transport.call("GET", route("nights", str(night_id))))

    def last_night(self, name: str) -> Night:
        return cast("Night", self._transport.call("GET", route("suites", name, "report")))

    def wait_night(self, night_id: int, on_progress: Callable[[list[str]], None] | None = None) -> Night:
        """Returns the night with its report, riding out a restart of the lab."""
        while True:
            night = self._transport.patiently(lambda: self.night(night_id), FOLLOW_PATIENCE_S)
            if night["finished_at"]:
                return night
            if on_progress:
                on_progress(night["progress"])
            time.sleep(_POLL_S)

    def regressions(self, *, closed: bool = False) -> Findings:
        """Lists the open regressions, newest first, or with `closed` all of them."""
        return cast("Findings", self._transport.call("GET", "/regressions", closed=closed))

    def regression(self, regression: int) -> Finding:
        return cast("Finding", self._transport.call("GET", route("regressions", str(regression))))

    def accept(self, regression: int, reason: str) -> Finding:
        return cast("Finding", self._close("regressions", regression, "accept", reason))

    def dismiss(self, regression: int, reason: str | None = None) -> Finding:
        return cast("Finding", self._close("regressions", regression, "dismiss", reason))

    def incidents(self, *, closed: bool = False) -> Incidents:
        """Lists the open incidents, newest first, or with `closed` all of them."""
        return cast("Incidents", self._transport.call("GET", "/incidents", closed=closed))

    def incident(self, incident: int) -> Incident:
        return cast("Incident", self._transport.call("GET", route("incidents", str(incident))))

    def accept_incident(self, incident: int, reason: str) -> Incident:
        """Closes it and its regressions, with the new levels as the baselines."""
        return cast("Incident", self._close("incidents", incident, "accept", reason))

    def dismiss_incident(self, incident: int, reason: str | None = None) -> Incident:
        return cast("Incident", self._close("incidents", incident, "dismiss", reason))

    def _close(self, kind: str, number: int, how: str, reason: str | None) -> object:
        return self._transport.call(
            "POST", route(kind, str(number), how), {"reason": reason} if reason else {}
        )

    def series(self, *, retired: bool = False) -> SeriesList:
        return cast("SeriesList", self._transport.call("GET", "/series", retired=retired))

    def history(self, series_id: str, limit: int | None = None, *, changes: bool = False) -> History:
        return cast(
            "History", self._transport.call("GET", route("series", series_id), limit=limit, changes=changes)
        )
