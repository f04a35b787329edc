"""Answers one scrape. It keeps nothing in memory, so any worker gives the same answer, before and after a restart."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.registry import Collector

from nxlab import __version__
from nxlab.admin.retention import HELD_BACK
from nxlab.fleet import views as fleet_views
from nxlab.server.coordinator.lab import Lab
from nxlab.server.metrics import fleet, results, work
from nxlab.server.metrics.families import gauge
from nxlab.store import devices, notices
from nxlab.store.database import Connection
from nxlab.store.enums import CellOutcome
from nxlab.store.nightly_records import OutcomeRecord
from nxlab.store.regressions import untold
from nxlab.store.series import all_changes, all_outcomes, of_suite
from nxlab.tracking.regressions import incident_views
from nxlab.tracking.regressions import views as regression_views
from nxlab.tracking.suites import views as suite_views

MAX_DEVICES = 2000
MAX_SERIES = 500
MAX_REGRESSIONS = 500
MAX_CELLS = 2000
_WORST_FIRST = list(CellOutcome)
_DEFAULT_URL = "http://127.0.0.1:8470"


class LabCollector(Collector):
    def __init__(self, lab: Lab) -> None:
        self._lab = lab

    def collect(self) -> Iterator[Metric]:
        lab = self._lab
        expected_hosts = [host.name for host in lab.fleet.hosts if host.expected]
        with lab.database.read() as connection:
            # Each list is put in the order of what matters most, as a cap cuts off its end.
            known = sorted(
                devices.everything(connection),
                key=lambda one: fleet_views.state(one) == fleet_views.DeviceState.OFFLINE,
            )
            families = [
                *fleet.per_device(connection, known[:MAX_DEVICES]),
                *fleet.per_host(connection, known, expected_hosts),
                *work.collect(connection),
            ]
            series = regression_views.all_series(connection)
            changes = regression_views.newest(connection)
            incidents = incident_views.newest(connection)
            waiting = {one.id for one in untold(connection)}
            suites = suite_views.all_suites(connection)
            # As with series, a phone model that has left the lab is left out until it is back.
            present = {(one.model or one.id, one.kind) for one in known}
            outcomes = sorted(
                (
                    one
                    for one in all_outcomes(connection)
                    if not one.model or (one.model, one.kind) in present
                ),
                key=lambda one: _WORST_FIRST.index(one.outcome),
            )
            wrong, ratios = _with_wrong_output(connection, outcomes), all_changes(connection)
            gc_is_held = notices.find(connection, HELD_BACK) is not None
        series.sort(key=lambda one: (not one["virtual"], one["latest"]["measured_at"]), reverse=True)
        regressions = [
            one
            for one in changes
            if one["direction"] == "regressed" and (one["series"]["model"], one["series"]["kind"]) in present
        ]
        regressions.sort(key=lambda one: (one["series"]["virtual"], one["state"] != "confirmed"))

        yield _identity(lab)
        yield fleet.totals(known)
        yield from families
        yield from _disks(lab)
        yield gauge(
            "nxlab_gc_held_back", "1 while gc is keeping jobs that are past their time.", [({}, gc_is_held)]
        )
        yield from results.per_suite(suites)
        yield from results.per_series(series[:MAX_SERIES], wrong, ratios)
        yield from results.per_cell(outcomes[:MAX_CELLS])
        yield results.regression_totals(regressions)
        yield from results.per_regression(
            regressions[:MAX_REGRESSIONS], {one["id"] for one in incidents}, waiting
        )
        yield results.incident_totals(incidents)
        yield from results.per_incident(incidents)
        excess = {
            "devices": len(known) - MAX_DEVICES,
            "series": len(series) - MAX_SERIES,
            "cells": len(outcomes) - MAX_CELLS,
            "regressions": len(regressions) - MAX_REGRESSIONS,
        }
        yield gauge(
            "nxlab_metrics_dropped",
            "Devices, result series, cells or regressions that a cap keeps out of these metrics.",
            (({"what": what}, max(count, 0)) for what, count in excess.items()),
        )


def _with_wrong_output(connection: Connection, outcomes: Sequence[OutcomeRecord]) -> set[str]:
    places = {(one.suite, one.cell, one.model, one.kind) for one in outcomes if one.output_wrong}
    records = (record for suite in {place[0] for place in places} for record in of_suite(connection, suite))
    return {one.id for one in records if (one.suite, one.cell, one.model, one.kind) in places}


def _identity(lab: Lab) -> Metric:
    url = (lab.settings.server.public_url or _DEFAULT_URL).rstrip("/")
    return gauge(
        "nxlab_info",
        "Always 1. The labels are nxlab's version and the address of the lab's pages.",
        [({"version": __version__, "url": url}, 1)],
    )


def _disks(lab: Lab) -> Iterator[Metric]:
    usage = []
    for folder, path in (("home", lab.home.root), ("artifacts", lab.artifacts.root)):
        with contextlib.suppress(OSError):  # a share that is away must not take every other metric with it
            usage.append(({"folder": folder}, shutil.disk_usage(path)))
    yield gauge(
        "nxlab_disk_free_bytes",
        "Free space on the file system of the lab's home and of its artifacts.",
        ((labels, disk.free) for labels, disk in usage),
    )
    yield gauge(
        "nxlab_disk_size_bytes",
        "The size of the file system of the lab's home and of its artifacts.",
        ((labels, disk.total) for labels, disk in usage),
    )
    with contextlib.suppress(OSError):
        yield gauge(
            "nxlab_damaged_files",
            "Stored files that were found damaged, and have not been sent again.",
            [({}, len(lab.blobs.set_aside()))],
        )
    yield gauge(
        "nxlab_disk_min_free_bytes",
        "The free space below which the lab refuses new work.",
        [({}, lab.settings.storage.min_free_mb * 1024**2)],
    )
