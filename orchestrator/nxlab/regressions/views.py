"""Suites, nights, series and regressions as the API, the metrics and the pages show them."""

import time
from collections import Counter
from typing import cast

import sqlalchemy as sa

from nxlab.documents import SCHEMA_VERSION, nightly_wording
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.nightly import (
    Change,
    Evidence,
    Finding,
    FindingSummary,
    History,
    NightState,
    NightSummary,
    Point,
    Report,
    Series,
    SeriesName,
    Suite,
)
from nxlab.errors import InputError
from nxlab.regressions.history import Stored
from nxlab.store.nightly_tables import findings, nights, points, series, suites
from nxlab.store.tables import Row, devices
from nxlab.suites import cells
from nxlab.userfiles import did_you_mean

_NAMING = [series.c[name] for name in ("suite", "name", "variant", "model", "kind")]
_FINDINGS = sa.select(findings, *_NAMING).join(series, series.c.id == findings.c.series_id)
_MAX_ID = 2**62


def all_series(connection: sa.Connection, *, retired: bool = False) -> list[Series]:
    """With their latest results. It reads no point, so it costs the same at any history.

    A series whose phone model has left the lab counts as retired until the model is back.
    """
    query = sa.select(series).order_by(*_NAMING)
    counts = _open_counts(connection)
    has_phones = sa.exists().where(devices.c.model == series.c.model, devices.c.kind == series.c.kind)
    rows = connection.execute(query if retired else query.where(series.c.retired_at.is_(None), has_phones))
    return [_series(row, counts) for row in rows]


def history(connection: sa.Connection, series_id: str, limit: int | None = None) -> History:
    """The newest `limit` points, or all."""
    row = connection.execute(sa.select(series).where(series.c.id == series_id)).first()
    if row is None:
        raise InputError(f"There is no series {series_id!r}. `nxlab history` lists them.", "not-found")
    newest = sa.select(points).where(points.c.series_id == series_id).order_by(points.c.id.desc())
    return {
        "schema_version": SCHEMA_VERSION,
        "series": _series(row, _open_counts(connection)),
        "points": [point(one) for one in reversed(connection.execute(newest.limit(limit)).all())],
        "regressions": regressions(connection, findings.c.series_id == series_id, closed=True),
    }


def changes(connection: sa.Connection, series_id: str) -> list[Change]:
    newest = connection.scalar(sa.select(sa.func.max(points.c.id)).where(points.c.series_id == series_id))
    stored = Stored(connection, series_id, newest or 0)
    return [
        {
            "metric": metric,
            "kind": found.kind,
            "direction": found.direction,
            "ratio": found.ratio,
            "last_good": point(stored.rows[found.last_good]),
            "first_bad": point(stored.rows[found.first_bad]),
        }
        for metric, found in stored.changes()
    ]


def series_of_job(connection: sa.Connection, job_id: str) -> list[SeriesName]:
    fed = sa.select(points.c.series_id).where(points.c.job_id == job_id)
    rows = connection.execute(sa.select(series.c.id, *_NAMING).where(series.c.id.in_(fed)))
    return [series_name(row.id, row) for row in rows]


def point(row: Row) -> Point:
    same = ("id", "device", "latency_ms", "samples", "cycles", "provenance", "labels", "late")
    values = {key: getattr(row, key) for key in (*same, "latency_mark", "cycles_mark")}
    return cast(Point, {**values, "job": row.job_id, "measured_at": iso(row.measured_at)})


def series_name(series_id: str, row: Row) -> SeriesName:
    return {
        "id": series_id,
        "suite": row.suite,
        "name": row.name,
        "variant": row.variant,
        "model": row.model,
        "kind": row.kind,
        "virtual": row.kind != "android",
    }


def _open_counts(connection: sa.Connection) -> Counter[tuple[str, str]]:
    query = sa.select(findings.c.series_id, findings.c.state).where(
        findings.c.closed_at.is_(None), findings.c.direction == "regressed"
    )
    return Counter((row.series_id, row.state) for row in connection.execute(query))


def _series(row: Row, counts: Counter[tuple[str, str]]) -> Series:
    return {
        **series_name(row.id, row),
        "shapes": row.shapes,
        "options": row.options,
        "conditions": row.conditions,
        "latest": row.latest,
        "open_regressions": counts[row.id, "confirmed"],
        "unconfirmed_regressions": counts[row.id, "unconfirmed"],
        "retired_at": iso_or_none(row.retired_at),
    }


def regressions(
    connection: sa.Connection, *where: sa.ColumnElement[bool], closed: bool = False, limit: int | None = None
) -> list[FindingSummary]:
    """The newest first. Improvements are among them; see `direction`."""
    query = _FINDINGS.where(*where).order_by(findings.c.id.desc()).limit(limit)
    rows = connection.execute(query if closed else query.where(findings.c.closed_at.is_(None)))
    return [_summary(row) for row in rows]


def finding_row(connection: sa.Connection, finding_id: int) -> Row:
    if 0 < finding_id < _MAX_ID and (
        row := connection.execute(_FINDINGS.where(findings.c.id == finding_id)).first()
    ):
        return row
    message = f"There is no regression {finding_id}. `nxlab regressions --all` lists them."
    raise InputError(message, "not-found")


def regression(connection: sa.Connection, finding_id: int) -> Finding:
    row = finding_row(connection, finding_id)
    return {"schema_version": SCHEMA_VERSION, **_summary(row), "evidence": _evidence(row)}


def _evidence(row: Row) -> list[Evidence]:
    order = ("confirmed", "unconfirmed", "cleared")
    return sorted(
        row.evidence.values(), key=lambda one: (order.index(one["state"]), one["metric"] != "latency")
    )


def _summary(row: Row) -> FindingSummary:
    name, evidence = series_name(row.series_id, row), _evidence(row)
    return {
        "id": row.id,
        "series": name,
        "direction": row.direction,
        "state": row.state,
        "open": row.closed_at is None,
        "metric": evidence[0]["metric"],
        "ratio": evidence[0]["ratio"],
        "causes": list(dict.fromkeys(cause for one in evidence for cause in one["causes"])),
        "device": evidence[0]["device"],
        "summary": nightly_wording.summary(name, evidence),
        "first_bad_point": evidence[0]["first_bad"]["id"],
        "first_bad_at": evidence[0]["first_bad"]["measured_at"],
        "raised_at": iso(row.raised_at),
        "confirmed_at": iso_or_none(row.confirmed_at),
        "closed_at": iso_or_none(row.closed_at),
        "closed_by": row.closed_by,
        "reason": row.reason,
        "waiting_for": row.waiting_for or [],
    }


def all_suites(connection: sa.Connection) -> list[Suite]:
    rows = connection.execute(sa.select(suites).order_by(suites.c.name)).all()
    return [suite(connection, row) for row in rows]


def suite_row(connection: sa.Connection, name: str) -> Row:
    if row := connection.execute(sa.select(suites).where(suites.c.name == name)).first():
        return row
    hint = did_you_mean(name, connection.scalars(sa.select(suites.c.name)).all())
    raise InputError(f"There is no suite {name!r}.{hint} `nxlab suite list` shows them.", "not-found")


def suite(connection: sa.Connection, row: Row) -> Suite:
    last = last_night(connection, row.name)
    return {
        "name": row.name,
        "user": row.user,
        "cron": row.definition.get("cron"),
        "zone": row.definition.get("zone", "UTC"),
        "workloads": [workload["name"] for workload in row.definition["workloads"]],
        "jobs_per_night": cells.count(row.definition),
        "added_at": iso(row.added_at),
        "next_at": iso_or_none(row.next_at),
        "measured_at": iso_or_none(row.measured_at),
        "stale_at": iso_or_none(row.stale_at),
        "stale": row.stale_at is not None and row.stale_at <= time.time(),
        "last_night": None if last is None else night_summary(last),
    }


def last_night(connection: sa.Connection, name: str, *where: sa.ColumnElement[bool]) -> Row | None:
    query = sa.select(nights).where(nights.c.suite == name, *where).order_by(nights.c.id.desc())
    return connection.execute(query.limit(1)).first()


def night_summary(row: Row) -> NightSummary:
    return {
        "id": row.id,
        "suite": row.suite,
        "date": row.date,
        "user": row.user,
        "state": _night_state(row.report),
        "started_at": iso(row.started_at),
        "finished_at": iso_or_none(row.finished_at),
    }


def _night_state(report: Report | None) -> NightState:
    if report is None:
        return "running"
    if report["regressed"] or report["failed"]:
        return "failed"
    if not report["measured"]:
        return "error"
    doubts = [one for one in report["unconfirmed"] if one["direction"] == "regressed"]
    return "partial" if report["not_run"] or doubts else "passed"
