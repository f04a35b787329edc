"""Makes every transition of a regression. Each is part of its caller's transaction.

Metrics that moved together are one regression, with one alert.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from nxlab.documents.nightly import Evidence
from nxlab.errors import InputError
from nxlab.jobs import people
from nxlab.readings import MetricKey, metric_of
from nxlab.stats import judging
from nxlab.stats.detect import Rules, Suspect
from nxlab.store import incidents, regressions, series
from nxlab.store.database import Connection
from nxlab.store.enums import RegressionState
from nxlab.store.nightly_records import IncidentRecord, PointRecord, RegressionRecord, SeriesRecord
from nxlab.tracking.regressions import incident_views, pooling, views
from nxlab.tracking.regressions import incidents as alerts
from nxlab.tracking.regressions.evidence import SuspectEvidence
from nxlab.tracking.regressions.history import SeriesHistory, unconfirmed


def settle(
    connection: Connection,
    series_id: str,
    point_id: int,
    gathered: Sequence[SuspectEvidence],
    public_url: str | None,
) -> None:
    away: dict[int, list[str]] = {}
    for one in gathered:
        for point, mark in one.marks.items():
            series.mark(connection, int(point), one.key, mark)
        for regression_id in _attach(connection, series_id, point_id, one):
            away.setdefault(regression_id, []).extend(one.away)
    for regression_id, phones in away.items():
        _conclude(connection, regressions.get(connection, regression_id), point_id, phones)
    if any(one.evidence["state"] == "confirmed" for one in gathered):
        _close_recovered(connection, SeriesHistory(connection, series_id, point_id), away)
    alerts.announce(connection, public_url, among=list(away))
    alerts.review(connection)


def close(
    connection: Connection,
    regression_id: int,
    state: Literal[RegressionState.ACCEPTED, RegressionState.DISMISSED],
    user: str,
    reason: str | None,
) -> None:
    regression, accepted = views.named(connection, regression_id), state == RegressionState.ACCEPTED
    owner, name = views.owner(connection, regression), f"Regression {regression.id}"
    people.require_owner(connection, user, owner, name, "accept or dismiss")
    _require_closable(name, regression, state, reason)
    if suspects := unconfirmed([regression]):
        for metric, suspect in suspects.items():
            series.mark(
                connection, int(suspect.point), metric, judging.ACCEPTED if accepted else judging.DISMISSED
            )
        # Reruns under way would overrule the person. A point that they were for is judged afresh.
        regressions.end_confirmation(connection, *series.kin(connection, regression.series_id))
    regressions.update(connection, regression.id, closed_by=user, reason=reason)
    _close(connection, regression.id, state)
    alerts.review(connection)


def close_incident(
    connection: Connection,
    incident_id: int,
    state: Literal[RegressionState.ACCEPTED, RegressionState.DISMISSED],
    user: str,
    reason: str | None,
) -> None:
    """Closes an incident with all its regressions and spells, so the user must own every series in it."""
    incident = incident_views.named(connection, incident_id)
    name, owners = f"Incident {incident.id}", incident_views.owners(connection, incident)
    if len(owners) <= 1:
        people.require_owner(connection, user, next(iter(owners), None), name, "accept or dismiss")
    elif not people.is_admin(connection, user):
        whose = f"{name} has moved series of {' and '.join(owners)}"
        raise InputError(f"{whose}. Only an admin can accept or dismiss it.", "forbidden")
    _require_closable(name, incident, state, reason)
    incidents.update(
        connection, incident.id, state=state, closed_at=time.time(), closed_by=user, reason=reason
    )
    for record in incidents.phones_in_incidents(connection):
        if record.incident_id == incident.id:
            pooling.adopt(connection, record, dismissed=state == RegressionState.DISMISSED)
    for regression in regressions.of_incident(connection, incident.id):
        if regression.closed_at is None:
            close(connection, regression.id, state, user, reason)


def _require_closable(
    name: str, record: RegressionRecord | IncidentRecord, state: RegressionState, reason: str | None
) -> None:
    if record.closed_at is not None:
        raise InputError(f"{name} is already closed: it is {record.state}.", "conflict")
    if state == RegressionState.ACCEPTED and not (reason or "").strip():
        raise InputError("Say why the new level is right, with --reason.")


def retire(connection: Connection, series_ids: Collection[str]) -> None:
    """Retires the series of a workload that has been removed, with their regressions."""
    series.retire(connection, series_ids, time.time())
    series.set_all_judged(connection, series_ids)
    for series_id in series_ids:
        regressions.end_confirmation(connection, series_id)
        for regression in regressions.open_of(connection, series_id):
            _close(connection, regression.id, RegressionState.RETIRED)
    alerts.review(connection)


def recover_in_other_series(connection: Connection, suite: str, point_ids: Collection[int]) -> None:
    """Closes the regressions that outlived their series' options, where these points show them undone."""
    for regression in regressions.newest(connection, suite=suite):
        ended = series.get(connection, regression.series_id)
        if regression.state != RegressionState.CONFIRMED or series.goes_on(connection, ended):
            continue
        heirs = {one.id for one in series.of_suite(connection, suite) if _measures(one) == _measures(ended)}
        points = [one for one in series.points_among(connection, point_ids) if one.series_id in heirs]
        moves = regressions.newest(connection, closed=True, point_ids=[one.id for one in points])
        if all(
            any(_is_reverted(evidence, point) for point in points)
            or any(_is_made_up(regression, key, move, ended) for move in moves)
            for key, evidence in regression.evidence.items()
            if evidence["state"] == "confirmed"
        ):
            _recover(connection, regression, [move.id for move in moves if move.series_id in heirs])
    alerts.review(connection)


def _measures(record: SeriesRecord) -> object:
    """Tells what a series runs and where, apart from how it is timed."""
    keys = ("precision", "layer_precision", "backend", "leaves_out", "toolchain", "runner", "runner_kind")
    built = [record.options.get(key) for key in keys]
    return record.name, record.model, record.kind, list(record.shapes.values()), built


def _is_reverted(evidence: Evidence, point: PointRecord) -> bool:
    """Tells whether only the artifacts were to blame, and the point has the last good ones again."""
    good, now = evidence["last_good"]["provenance"], point.provenance
    return set(evidence["causes"]) <= {"model", "toolchain", "runner"} and all(
        good.get(key) == now.get(key) for key in ("model", "toolchain", "runner", "layer")
    )


def _is_made_up(
    regression: RegressionRecord, key: MetricKey, move: RegressionRecord, of: SeriesRecord
) -> bool:
    if key not in move.evidence or move.evidence[key]["state"] != "confirmed":
        return False
    suspect, metric = regression.suspects[key], metric_of(key)
    rules = Rules(metric, metric.min_effect(of.min_effect_percent / 100))
    return judging.is_undone(suspect, suspect.shift + move.suspects[key].shift, rules)


def needed_jobs(connection: Connection) -> Iterator[str]:
    """Lists the jobs that open regressions and their reruns name, which gc must spare."""
    suspects: list[Suspect] = []
    for regression in regressions.newest(connection):
        suspects += regression.suspects.values()
        yield from (job for evidence in regression.evidence.values() for job in evidence["jobs"])
    for confirmation in regressions.all_confirmations(connection):
        suspects += confirmation.suspects.values()
        yield from (rerun["job"] for rerun in confirmation.reruns if rerun["job"])
    ends = (
        point
        for one in suspects
        for point in (one.last_good, one.first_bad, one.point, one.newer, one.early, one.same)
    )
    named = {int(point) for point in ends if point}
    yield from series.jobs_of_points(connection, named)


def _attach(
    connection: Connection, series_id: str, point_id: int, gathered: SuspectEvidence
) -> Iterator[int]:
    """Puts the evidence with its regression, and gives the regressions that changed."""
    metric, suspect, evidence = gathered.key, gathered.suspect, gathered.evidence
    still_open = regressions.open_of(connection, *series.kin(connection, series_id))
    holder = next((one for one in still_open if metric in unconfirmed([one])), None)
    if holder is not None and holder.direction != suspect.direction:
        notes = ["The series has since moved the other way."]
        cleared: Evidence = {**holder.evidence[metric], "state": "cleared", "watch": None, "notes": notes}
        regressions.update(connection, holder.id, evidence=holder.evidence | {metric: cleared})
        yield holder.id
        holder = None
    if holder is None and evidence["state"] == "cleared":
        return
    if holder is not None:
        evidence = _continued(holder.evidence[metric], evidence)
    if holder := holder or next((one for one in still_open if _same_change(one, metric, suspect)), None):
        suspects, all_evidence = holder.suspects | {metric: suspect}, holder.evidence | {metric: evidence}
        regressions.update(connection, holder.id, suspects=suspects, evidence=all_evidence)
        yield holder.id
    else:
        yield regressions.insert(connection, series_id, point_id, metric, suspect, evidence)


def _continued(earlier: Evidence, tonight: Evidence) -> Evidence:
    """Adds to tonight's evidence the reruns of earlier nights, and a test side by side that did not need repeating."""
    repeated = any(test["test"] == "artifacts" for test in tonight["tests"])
    kept = [] if repeated else [test for test in earlier["tests"] if test["test"] == "artifacts"]
    return {**tonight, "tests": kept + tonight["tests"], "jobs": earlier["jobs"] + tonight["jobs"]}


def _same_change(regression: RegressionRecord, metric: MetricKey, suspect: Suspect) -> bool:
    return (
        regression.direction == suspect.direction
        and metric not in regression.suspects
        and any(
            one.point == suspect.point or one.first_bad == suspect.first_bad
            for one in regression.suspects.values()
        )
    )


def _conclude(connection: Connection, regression: RegressionRecord, point_id: int, away: list[str]) -> None:
    states = {evidence["state"] for evidence in regression.evidence.values()}
    regressions.update(connection, regression.id, waiting_for=list(dict.fromkeys(away)) or None)
    if regression.state == RegressionState.CONFIRMED:
        return
    regressions.update(connection, regression.id, point_id=point_id)
    if states == {"cleared"}:
        _close(connection, regression.id, RegressionState.CLEARED)
    elif "confirmed" in states:
        regressions.update(
            connection, regression.id, state=RegressionState.CONFIRMED, confirmed_at=time.time(), untold=True
        )
        if regression.direction == "improved":
            _close(connection, regression.id, RegressionState.CONFIRMED)


def _close_recovered(connection: Connection, history: SeriesHistory, just_judged: Collection[int]) -> None:
    for regression in history.regressions:
        if regression.state == RegressionState.CONFIRMED and regression.id not in just_judged:
            confirmed = [metric for metric, one in regression.evidence.items() if one["state"] == "confirmed"]
            if all(
                judging.recovered(history.trial(metric, regression.suspects[metric])) for metric in confirmed
            ):
                _recover(connection, regression, just_judged)


def _recover(connection: Connection, regression: RegressionRecord, by: Collection[int]) -> None:
    """The end of an incident is no news, so the improvements that bring it about raise no alert."""
    _close(connection, regression.id, RegressionState.RECOVERED)
    for other in by if regression.incident_id else ():
        if regressions.get(connection, other).direction == "improved":
            regressions.update(connection, other, untold=False)


def _close(connection: Connection, regression_id: int, state: RegressionState) -> None:
    regressions.update(connection, regression_id, state=state, closed_at=time.time(), waiting_for=None)
