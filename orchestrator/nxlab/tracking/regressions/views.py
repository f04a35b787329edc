"""Turns series and regressions into the documents that the API, the metrics and the pages show."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.nightly import (
    Change,
    Evidence,
    Finding,
    FindingSummary,
    History,
    Point,
    ScoreMove,
    Series,
    SeriesName,
    TrackedScore,
)
from nxlab.errors import InputError
from nxlab.jobs import publishing
from nxlab.readings import MetricKey, Reading, listed, metric_of, rank, score_key
from nxlab.report import nightly_wording
from nxlab.store import regressions, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.store.nightly_records import PointRecord, RegressionRecord, SeriesRecord
from nxlab.tracking.regressions.history import SeriesHistory


def all_series(connection: Connection, *, retired: bool = False) -> list[Series]:
    """Lists the series with their latest results. It reads no point, so a long history costs nothing."""
    counts = regressions.open_counts(connection)
    return [_series(connection, record, counts) for record in series.everything(connection, retired=retired)]


def history(connection: Connection, series_id: str, limit: int | None = None) -> History:
    """Gives a series with its newest `limit` points, or with all."""
    if (record := series.find(connection, series_id)) is None:
        raise InputError(f"There is no series {series_id!r}. `nxlab history` lists them.", "not-found")
    return {
        "schema_version": SCHEMA_VERSION,
        "series": _series(connection, record, regressions.open_counts(connection)),
        "points": [point(one) for one in series.last_points(connection, series_id, limit)],
        "regressions": summaries(
            connection, regressions.newest(connection, closed=True, series_id=series_id)
        ),
    }


def changes(connection: Connection, series_id: str) -> list[Change]:
    loaded = SeriesHistory(connection, series_id, series.last_point_id(connection, series_id), alone=True)
    return [
        {
            "metric": metric_of(key).name,
            "kind": found.kind,
            "direction": found.direction,
            "ratio": metric_of(key).ratio(found.shift),
            "score": score_move(key, found.shift),
            "last_good": point(loaded.points[found.last_good]),
            "first_bad": point(loaded.points[found.first_bad]),
        }
        for key, found in loaded.changes()
    ]


def score_move(key: MetricKey, shift: float) -> ScoreMove | None:
    score, difference = score_key(key), metric_of(key).difference(shift)
    if score is None or difference is None:
        return None
    return {
        "output": score.output,
        "against": score.against,
        "dataset": score.dataset,
        "difference": difference,
    }


def scores(readings: Mapping[MetricKey, Reading]) -> list[TrackedScore]:
    return [
        {
            "name": one.name,
            "output": one.output,
            "against": one.against,
            "dataset": one.dataset,
            "value": value,
        }
        for key, reading in sorted(readings.items(), key=lambda item: rank(item[0]))
        if (one := score_key(key)) and math.isfinite(value := reading.value)
    ]


def series_of_job(connection: Connection, job_id: str) -> list[SeriesName]:
    return [series_name(record) for record in series.fed_by(connection, [job_id])]


def point(record: PointRecord) -> Point:
    latency, cycles = record.readings["latency"], record.readings.get("cycles")
    return {
        "id": record.id,
        "job": record.job_id,
        "device": record.device,
        "measured_at": iso(record.measured_at),
        "latency_ms": latency.value,
        "samples": list(latency.samples),
        "cycles": cycles.value if cycles else None,
        "provenance": record.provenance,
        "labels": record.labels,
        "late": record.late,
        "latency_mark": record.marks.get("latency"),
        "cycles_mark": record.marks.get("cycles"),
        "scores": scores(record.readings),
        "readings": listed(record.readings),
    }


def series_name(record: SeriesRecord) -> SeriesName:
    return {
        "id": record.id,
        "suite": record.suite,
        "name": record.name,
        "variant": record.variant,
        "model": record.model,
        "kind": record.kind,
        "virtual": record.kind != "android",
    }


def _series(
    connection: Connection, record: SeriesRecord, counts: Counter[tuple[str, RegressionState]]
) -> Series:
    return {
        **series_name(record),
        "timing_only": record.timing_only
        if record.suite
        else publishing.is_timing_only(connection, record.name),
        "sensitivity": record.sensitivity,
        "shapes": record.shapes,
        "options": record.options,
        "conditions": record.conditions,
        "latest": record.latest,
        "open_regressions": counts[record.id, RegressionState.CONFIRMED],
        "unconfirmed_regressions": counts[record.id, RegressionState.UNCONFIRMED],
        "retired_at": iso_or_none(record.retired_at),
    }


def newest(connection: Connection, *, closed: bool = False, limit: int | None = None) -> list[FindingSummary]:
    """Lists regressions and improvements, which `direction` tells apart."""
    return summaries(connection, regressions.newest(connection, closed=closed, limit=limit))


def summaries(connection: Connection, records: Sequence[RegressionRecord]) -> list[FindingSummary]:
    found = series.among(connection, {one.series_id for one in records})
    names = {one.id: (series_name(one), series.goes_on(connection, one)) for one in found}
    return [_summary(record, *names[record.series_id]) for record in records]


def named(connection: Connection, regression_id: int) -> RegressionRecord:
    if record := regressions.find(connection, regression_id):
        return record
    raise InputError(
        f"There is no regression {regression_id}. `nxlab regressions --all` lists them.", "not-found"
    )


def regression(connection: Connection, regression_id: int) -> Finding:
    record = named(connection, regression_id)
    return {
        "schema_version": SCHEMA_VERSION,
        **summaries(connection, [record])[0],
        "owner": owner(connection, record),
        "evidence": _evidence(record),
    }


def owner(connection: Connection, record: RegressionRecord) -> str | None:
    return owner_of(connection, series.get(connection, record.series_id))


def owner_of(connection: Connection, found: SeriesRecord) -> str | None:
    """Finds the owner of the series' suite, or of its tag."""
    if found.suite is None:
        return publishing.owner_of(connection, found.name)
    suite = suites.find(connection, found.suite)
    return suite.user if suite else None


def _evidence(record: RegressionRecord) -> list[Evidence]:
    states = ("confirmed", "unconfirmed", "cleared")
    return sorted(record.evidence.values(), key=lambda one: (states.index(one["state"]), rank(one["metric"])))


def _summary(record: RegressionRecord, name: SeriesName, goes_on: bool) -> FindingSummary:
    evidence = _evidence(record)
    return {
        "id": record.id,
        "series": name,
        "direction": record.direction,
        "state": record.state.value,
        "open": record.closed_at is None,
        "watched": record.state == RegressionState.UNCONFIRMED
        and goes_on
        and all(one["watch"] for one in evidence if one["state"] == "unconfirmed"),
        "metric": evidence[0]["metric"],
        "ratio": evidence[0]["ratio"],
        "score": evidence[0]["score"],
        "causes": list(dict.fromkeys(cause for one in evidence for cause in one["causes"])),
        "device": evidence[0]["device"],
        "summary": nightly_wording.summary(name, evidence),
        "first_bad_point": evidence[0]["first_bad"]["id"],
        "first_bad_at": evidence[0]["first_bad"]["measured_at"],
        "raised_at": iso(record.raised_at),
        "confirmed_at": iso_or_none(record.confirmed_at),
        "closed_at": iso_or_none(record.closed_at),
        "closed_by": record.closed_by,
        "reason": record.reason,
        "waiting_for": record.waiting_for or [],
        "incident": record.incident_id,
    }
