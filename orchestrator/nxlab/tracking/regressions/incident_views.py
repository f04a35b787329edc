"""Turns incidents and spells into the documents that the API, the metrics and the pages show."""

import json
import math
from collections.abc import Sequence
from statistics import median

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso, iso_or_none
from nxlab.documents.nightly import Incident, IncidentSeries, IncidentSummary, WatchedSpell
from nxlab.errors import InputError
from nxlab.readings import metric_of, rank
from nxlab.report import wording
from nxlab.store import incidents, series
from nxlab.store.database import Connection
from nxlab.store.nightly_records import IncidentRecord, NightRecord
from nxlab.tracking.regressions import views


def newest(
    connection: Connection, *, closed: bool = False, limit: int | None = None
) -> list[IncidentSummary]:
    """Lists the open incidents or, with `closed`, all of them. The newest comes first."""
    found = incidents.newest(connection, closed_since=0 if closed else None, limit=limit)
    return [summary(connection, record) for record in found]


def named(connection: Connection, incident_id: int) -> IncidentRecord:
    if record := incidents.find(connection, incident_id):
        return record
    raise InputError(f"There is no incident {incident_id}. `nxlab incidents --all` lists them.", "not-found")


def incident(connection: Connection, incident_id: int) -> Incident:
    record = named(connection, incident_id)
    return {
        "schema_version": SCHEMA_VERSION,
        **summary(connection, record),
        "owners": owners(connection, record),
    }


def owners(connection: Connection, record: IncidentRecord) -> list[str]:
    moved = series.among(connection, {move["series"] for move in record.moves})
    one_of_each = {(one.suite, None if one.suite else one.name): one for one in moved}
    return sorted({owner for one in one_of_each.values() if (owner := views.owner_of(connection, one))})


def of_night(connection: Connection, night: NightRecord) -> list[IncidentSummary]:
    found = (summary(connection, one) for one in incidents.newest(connection, closed_since=night.started_at))
    return [one for one in found if any(move["series"]["suite"] == night.suite for move in one["series"])][
        ::-1
    ]


def watched(connection: Connection, suite: str) -> list[WatchedSpell]:
    return [
        {
            "device": one.device,
            "metric": one.metric,
            "ratio": (ratio := metric_of(one.metric).ratio(spell.shift)),
            "nights": spell.nights,
            "needed": spell.needed,
            "summary": f"phone {one.device}: {one.metric} {wording.change(ratio)} in {len(spell.moved())} series; "
            f"night {spell.nights} of at least {spell.needed}",
        }
        for _, one in sorted(incidents.phones_of(connection, suite).items())
        if (spell := one.phone.spell) and not spell.confirmed
    ]


def summary(connection: Connection, record: IncidentRecord) -> IncidentSummary:
    found = series.among(connection, {move["series"] for move in record.moves})
    names = {one.id: views.series_name(one) for one in found}
    moved: list[IncidentSeries] = [
        {
            "series": names[move["series"]],
            "device": move["device"],
            "metric": move["metric"],
            "ratio": move["ratio"],
            "regression": move["regression"],
        }
        for move in record.moves
    ]
    moved.sort(key=lambda one: (rank(one["metric"]), -abs(math.log(one["ratio"] or 1))))
    devices = sorted({one["device"] for one in moved})
    virtual = all(one["series"]["virtual"] for one in moved)
    ratio = _median_ratio(moved)
    what = " ".join([moved[0]["metric"], *([wording.change(ratio)] if ratio else [record.direction])])
    where = "" if record.cause == "phone" else f" on {_phones(devices)}"
    return {
        "id": record.id,
        "cause": record.cause,
        "subject": record.subject,
        "direction": record.direction,
        "state": record.state.value,
        "open": record.closed_at is None,
        "devices": devices,
        "virtual": virtual,
        "ratio": ratio,
        "summary": f"{_cause(record)}: {what} in {len(names)} series{where}{' (virtual)' * virtual}",
        "series": moved,
        "first_bad_at": iso(record.first_bad_at),
        "raised_at": iso(record.raised_at),
        "closed_at": iso_or_none(record.closed_at),
        "closed_by": record.closed_by,
        "reason": record.reason,
    }


def _median_ratio(moved: Sequence[IncidentSeries]) -> float | None:
    """Takes the first metric alone, as ratios of different metrics have no common meaning."""
    ratios = [one["ratio"] for one in moved if one["metric"] == moved[0]["metric"] and one["ratio"]]
    return median(ratios) if ratios else None


def _phones(devices: Sequence[str]) -> str:
    return " and ".join(devices) if len(devices) <= 2 else wording.count(len(devices), "phone")


def _cause(record: IncidentRecord) -> str:
    if record.cause == "conditions":
        return f"conditions {wording.conditions(json.loads(record.subject))}"
    return f"{record.cause} {record.subject}".strip()
