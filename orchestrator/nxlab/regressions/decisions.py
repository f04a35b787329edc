"""The life of a finding. Each function is part of its caller's transaction.

Latency and cycles that moved together are one finding, with one alert.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, Literal

import sqlalchemy as sa

from nxlab.documents.nightly import Evidence, Metric
from nxlab.errors import InputError
from nxlab.regressions import history, views
from nxlab.regressions.evidence import Ruling
from nxlab.stats import judging
from nxlab.stats.detect import Mark, Suspect
from nxlab.store import notices
from nxlab.store.nightly_tables import findings, inquiries, points
from nxlab.store.tables import Row

_OPEN = sa.select(findings).where(findings.c.closed_at.is_(None)).order_by(findings.c.id)


def settle(
    connection: sa.Connection,
    series_id: str,
    point_id: int,
    rulings: Sequence[Ruling],
    public_url: str | None,
) -> None:
    away: dict[int, list[str]] = {}
    for ruling in rulings:
        _mark(connection, ruling.evidence["metric"], ruling.suspect, ruling.mark)
        for finding_id in _file(connection, series_id, point_id, ruling):
            away.setdefault(finding_id, []).extend(ruling.away)
    for finding_id, phones in away.items():
        _conclude(connection, views.finding_row(connection, finding_id), point_id, phones, public_url)
    if any(ruling.evidence["state"] == "confirmed" for ruling in rulings):
        _close_recovered(connection, history.Stored(connection, series_id, point_id), set(away))


def close(
    connection: sa.Connection,
    finding_id: int,
    state: Literal["accepted", "dismissed"],
    user: str,
    reason: str | None,
) -> None:
    row = views.finding_row(connection, finding_id)
    if row.closed_at is not None:
        raise InputError(f"Regression {row.id} is already closed: it is {row.state}.", "conflict")
    if state == "accepted" and not (reason or "").strip():
        raise InputError("Say why the new level is right, with --reason.")
    if doubts := history.unconfirmed([row]):
        for metric, suspect in doubts.items():
            _mark(connection, metric, suspect, judging.ACCEPTED if state == "accepted" else judging.DISMISSED)
        # Reruns under way would overrule the person. A point that they were for is judged afresh.
        connection.execute(inquiries.delete().where(inquiries.c.series_id == row.series_id))
    _close(connection, row.id, state=state, closed_by=user, reason=reason)


def needed_jobs(connection: sa.Connection) -> Iterator[str]:
    suspects = list(connection.scalars(sa.select(inquiries.c.suspects)))
    for row in connection.execute(_OPEN):
        suspects.append(row.suspects)
        yield from (job for evidence in row.evidence.values() for job in evidence["jobs"])
    for reruns in connection.scalars(sa.select(inquiries.c.reruns)):
        yield from (rerun["job"] for rerun in reruns if rerun["job"])
    named = {
        int(one[key])
        for each in suspects
        for one in each.values()
        for key in ("last_good", "first_bad", "point")
    }
    yield from connection.scalars(sa.select(points.c.job_id).where(points.c.id.in_(named)))


def _mark(connection: sa.Connection, metric: Metric, suspect: Suspect, mark: Mark) -> None:
    connection.execute(
        points.update().where(points.c.id == int(suspect.point)).values({f"{metric}_mark": mark})
    )


def _file(connection: sa.Connection, series_id: str, point_id: int, ruling: Ruling) -> Iterator[int]:
    """Puts the evidence with its finding, and gives the findings that changed."""
    suspect, evidence, metric = ruling.suspect, ruling.evidence, ruling.evidence["metric"]
    rows = connection.execute(_OPEN.where(findings.c.series_id == series_id)).all()
    holder = next((row for row in rows if metric in history.unconfirmed([row])), None)
    if holder is not None and holder.direction != suspect.direction:
        reversed_: Evidence = holder.evidence[metric]
        reversed_.update({"state": "cleared", "notes": ["The series has since moved the other way."]})
        _update(connection, holder.id, evidence=holder.evidence)
        yield holder.id
        holder = None
    if holder is None and evidence["state"] == "cleared":
        return
    if holder := holder or next((row for row in rows if _same_change(row, metric, suspect)), None):
        suspects, all_evidence = (
            {**holder.suspects, metric: asdict(suspect)},
            {**holder.evidence, metric: evidence},
        )
        _update(connection, holder.id, suspects=suspects, evidence=all_evidence)
        yield holder.id
        return
    new = findings.insert().values(
        series_id=series_id,
        direction=suspect.direction,
        state="unconfirmed",
        point_id=point_id,
        suspects={metric: asdict(suspect)},
        evidence={metric: evidence},
        raised_at=time.time(),
    )
    yield connection.execute(new.returning(findings.c.id)).scalar_one()


def _same_change(row: Row, metric: Metric, suspect: Suspect) -> bool:
    return (
        row.direction == suspect.direction
        and metric not in row.suspects
        and any(
            one["point"] == suspect.point or one["first_bad"] == suspect.first_bad
            for one in row.suspects.values()
        )
    )


def _conclude(
    connection: sa.Connection, row: Row, point_id: int, away: list[str], public_url: str | None
) -> None:
    states = {evidence["state"] for evidence in row.evidence.values()}
    _update(connection, row.id, waiting_for=list(dict.fromkeys(away)) or None)
    if row.state == "confirmed":
        return
    _update(connection, row.id, point_id=point_id)
    if states == {"cleared"}:
        _close(connection, row.id, state="cleared")
    elif "confirmed" in states:
        _update(connection, row.id, state="confirmed", confirmed_at=time.time())
        if row.direction == "improved":
            _close(connection, row.id)
        _alert(connection, row.id, public_url)


def _alert(connection: sa.Connection, finding_id: int, public_url: str | None) -> None:
    (found,) = views.regressions(connection, findings.c.id == finding_id, closed=True)
    event = "regression" if found["direction"] == "regressed" else "improvement"
    where = f"{public_url.rstrip('/')}/regressions/{finding_id}" if public_url else None
    see = where or f"`nxlab regressions show {finding_id}`"
    text = f"{event.capitalize()} {finding_id}: {found['summary']}. See {see}"
    notices.post(connection, key := f"finding:{finding_id}", event, text, regression=found, url=where)
    notices.close(connection, key)  # a finding is confirmed only once


def _close_recovered(connection: sa.Connection, stored: history.Stored, just_judged: set[int]) -> None:
    for row in stored.findings:
        if row.state == "confirmed" and row.id not in just_judged:
            confirmed = [metric for metric, one in row.evidence.items() if one["state"] == "confirmed"]
            if all(
                judging.recovered(stored.case(metric, Suspect(**row.suspects[metric])))
                for metric in confirmed
            ):
                _close(connection, row.id, state="recovered")


def _close(connection: sa.Connection, finding_id: int, **values: Any) -> None:
    _update(connection, finding_id, closed_at=time.time(), waiting_for=None, **values)


def _update(connection: sa.Connection, finding_id: int, **values: Any) -> None:
    connection.execute(findings.update().where(findings.c.id == finding_id).values(values))
