"""Alerts once for each cause: of an incident where it has moved several series, and otherwise of the regression.

Each function is part of its caller's transaction.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

from nxlab.documents.nightly import Direction, Evidence
from nxlab.readings import metric_of, rank
from nxlab.stats import origins, phones
from nxlab.stats.baseline import Provenance
from nxlab.stats.origins import Origin
from nxlab.store import incidents, notices, regressions, series, suites
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.store.nightly_records import IncidentRecord, Move, PhoneRecord, RegressionRecord
from nxlab.tracking.regressions import incident_views, views
from nxlab.tracking.regressions.history import versions

_SAME_NEWS_S = 36 * 3600  # an alert of last night still covers what its cause does tonight


def announce(
    connection: Connection,
    public_url: str | None,
    *,
    among: Collection[int] | None = None,
    ending: str | None = None,
) -> None:
    """Tells of the confirmed changes. One that others may share waits until its suite is the one `ending` a night."""
    if not (untold := regressions.untold(connection, among)):
        return
    running = {night.suite for night in suites.running_nights(connection)} - {ending}
    groups: defaultdict[tuple[Origin, Direction], list[RegressionRecord]] = defaultdict(list)
    for one in untold:
        origin = _origin(connection, one)
        if origin and series.get(connection, one.series_id).suite in running:
            continue
        regressions.update(connection, one.id, untold=False)
        if one.state != RegressionState.CONFIRMED:
            continue  # it was closed while it waited
        if origin:
            groups[origin, one.direction].append(one)
        else:
            _alert_alone(connection, one, public_url)
    for (origin, direction), group in groups.items():
        _tell(connection, origin, direction, group, public_url)


def raise_spell(
    connection: Connection, record: PhoneRecord, others: Iterable[phones.Phone], public_url: str | None
) -> int:
    """Opens or joins the incident of a spell that has just been confirmed."""
    spell = record.phone.spell
    assert spell
    origin = phones.origin_of(record.device, spell, others)
    known = _of_phone(connection, record.device, origin, spell.direction)
    incident = known or incidents.insert(connection, origin, spell.direction)
    list_spell(connection, incident.id, record)
    if not known:
        _adopt(connection, incident.id, _told_alone(connection, origin, spell.direction))
        _alert(connection, incident.id, public_url)
    return incident.id


def list_spell(connection: Connection, incident_id: int, record: PhoneRecord) -> None:
    """Brings an incident's list up to date with a spell."""
    spell = record.phone.spell
    assert spell
    metric = metric_of(record.metric)
    moves = [
        Move(
            series=moved, device=record.device, metric=metric.name, ratio=metric.ratio(shift), regression=None
        )
        for moved, shift in spell.moved().items()
    ]
    (first,) = series.points_among(connection, [int(spell.first_point)])
    _list(connection, incident_id, moves, first.measured_at)


def review(connection: Connection, *, ended_as: RegressionState = RegressionState.RECOVERED) -> None:
    """Closes the incidents of which no spell and no regression is left. `ended_as` is for those of spells alone."""
    if not (still_open := incidents.newest(connection)):
        return
    going_on = {one.incident_id for one in incidents.phones_in_incidents(connection)}
    going_on |= regressions.incidents_with_open(connection)
    for incident in (one for one in still_open if one.id not in going_on):
        parts = regressions.of_incident(connection, incident.id)
        last = max(parts, key=lambda one: one.closed_at or 0, default=None)
        incidents.update(
            connection,
            incident.id,
            state=last.state if last else ended_as,
            closed_at=time.time(),
            closed_by=last.closed_by if last else None,
            reason=last.reason if last else None,
        )


def _tell(
    connection: Connection,
    origin: Origin,
    direction: Direction,
    group: Sequence[RegressionRecord],
    public_url: str | None,
) -> None:
    known = _of_phone(connection, _evidence(group[0])["device"], origin, direction)
    new = {one.id for one in group}
    earlier = (
        [] if known else [one for one in _told_alone(connection, origin, direction) if one.id not in new]
    )
    if not known and len({one.series_id for one in (*earlier, *group)}) == 1:
        for one in group:
            _alert_alone(connection, one, public_url)
        return
    incident = known or incidents.insert(connection, origin, direction)
    _adopt(connection, incident.id, [*earlier, *group])
    if not known and not any((one.confirmed_at or 0) > time.time() - _SAME_NEWS_S for one in earlier):
        _alert(connection, incident.id, public_url)


def _of_phone(
    connection: Connection, device: str, origin: Origin, direction: Direction
) -> IncidentRecord | None:
    """Finds the incident of this origin or, for a change with no cause of its own, that of the phone's spell."""
    in_spell = {one.incident_id for one in incidents.phones_in_incidents(connection) if one.device == device}
    since = time.time() - _SAME_NEWS_S if direction == "improved" else None
    return next(
        (
            one
            for one in incidents.newest(connection, closed_since=since)
            if one.direction == direction
            and (
                (one.cause, one.subject) == origin
                or (one.id in in_spell and origin.cause in ("phone", "environment"))
            )
        ),
        None,
    )


def _told_alone(connection: Connection, origin: Origin, direction: Direction) -> list[RegressionRecord]:
    return [
        one
        for one in regressions.confirmed_alone(connection, direction, time.time() - _SAME_NEWS_S)
        if _origin(connection, one) == origin
    ]


def _evidence(regression: RegressionRecord) -> Evidence:
    confirmed = (one for one in regression.evidence.values() if one["state"] == "confirmed")
    return min(confirmed, key=lambda one: rank(one["metric"]))


def _origin(connection: Connection, regression: RegressionRecord) -> Origin | None:
    causes = {cause for one in regression.evidence.values() for cause in one["causes"]}
    evidence = _evidence(regression)
    seen = max(int(suspect.point) for suspect in regression.suspects.values())
    (point,) = series.points_among(connection, [seen])
    now: Provenance = versions(point, series.get(connection, point.series_id))
    return origins.origin(causes, evidence["device"], now)


def _adopt(connection: Connection, incident_id: int, parts: Sequence[RegressionRecord]) -> None:
    moves, first_bad_at = [], time.time()
    for one in parts:
        regressions.update(connection, one.id, incident_id=incident_id)
        found = _evidence(one)
        device, metric, ratio = found["device"], found["metric"], found["ratio"]
        moves.append(Move(series=one.series_id, device=device, metric=metric, ratio=ratio, regression=one.id))
        first_bad_at = min(
            first_bad_at, datetime.fromisoformat(found["first_bad"]["measured_at"]).timestamp()
        )
    _list(connection, incident_id, moves, first_bad_at)


def _list(connection: Connection, incident_id: int, moves: Sequence[Move], first_bad_at: float) -> None:
    incident = incidents.get(connection, incident_id)
    merged = {
        (one["series"], one["device"], one["metric"], one["regression"]): one
        for one in (*incident.moves, *moves)
    }
    first_bad_at = min(first_bad_at, incident.first_bad_at)
    incidents.update(connection, incident_id, moves=list(merged.values()), first_bad_at=first_bad_at)


def _alert(connection: Connection, incident_id: int, public_url: str | None) -> None:
    found = incident_views.summary(connection, incidents.get(connection, incident_id))
    _post(connection, "incident", "incident", incident_id, found["summary"], found, public_url)


def _alert_alone(connection: Connection, regression: RegressionRecord, public_url: str | None) -> None:
    (found,) = views.summaries(connection, [regression])
    event = "regression" if found["direction"] == "regressed" else "improvement"
    _post(connection, event, "regression", regression.id, found["summary"], found, public_url)


def _post(
    connection: Connection,
    event: str,
    kind: str,
    number: int,
    summary: str,
    found: object,
    public_url: str | None,
) -> None:
    where = f"{public_url.rstrip('/')}/{kind}s/{number}" if public_url else None
    see = where or f"`nxlab {kind}s show {number}`"
    text = f"{event.capitalize()} {number}: {summary}. See {see}"
    notices.post(connection, key := f"{kind}:{number}", event, text, **{kind: found}, url=where)
    notices.close(connection, key)  # each is confirmed only once
