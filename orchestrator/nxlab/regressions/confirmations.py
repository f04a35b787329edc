"""Judges each new point, and takes a suspect through its reruns to a decision.

Every step reads rows, works outside any transaction, and writes only if the rows are as it read them. Jobs are
submitted under ids that follow from the rows. So a step may be cut short, or be taken by two workers at once.
"""

from collections.abc import Mapping
from dataclasses import asdict

import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents.nightly import Metric
from nxlab.fleet import views as device_views
from nxlab.jobs.submit import submitting
from nxlab.regressions import decisions, evidence, history
from nxlab.regressions.reruns import FIT, Rerun, Trial
from nxlab.stats.detect import Suspect
from nxlab.store import nightly_tables as tables
from nxlab.store.nightly_tables import inquiries, points
from nxlab.store.tables import Row

USER = "nxlab:confirm"  # no token can have this name
_MAX_RETAKES = 3  # between two points, so that a phone that comes and goes is not kept busy


def with_work(connection: sa.Connection) -> list[str]:
    """The series that `step` could move on."""
    under_way = connection.execute(sa.select(inquiries.c.series_id, inquiries.c.reruns)).all()
    waiting = submitting.unfinished(connection, [one["job"] for row in under_way for one in row.reruns])
    blocked = {row.series_id for row in under_way if any(one["job"] in waiting for one in row.reruns)}
    found = [row.series_id for row in under_way]
    found += connection.scalars(sa.select(points.c.series_id).where(points.c.pending == sa.true()).distinct())
    found += [row.series_id for row in _to_retake(connection)]
    return [series_id for series_id in dict.fromkeys(found) if series_id not in blocked]


def step(lab: Lab, series_id: str) -> bool:
    """Returns whether another step may follow at once."""
    with lab.database.read() as connection:
        inquiry = _inquiry(connection, series_id)
    return _open(lab, series_id) if inquiry is None else _continue(lab, inquiry)


def _inquiry(connection: sa.Connection, series_id: str) -> Row | None:
    return connection.execute(sa.select(inquiries).where(inquiries.c.series_id == series_id)).first()


def _to_retake(connection: sa.Connection) -> list[Row]:
    rows = tables.findings.c
    query = sa.select(rows.id, rows.series_id, rows.waiting_for).where(
        rows.closed_at.is_(None), rows.waiting_for.is_not(None), rows.retakes < _MAX_RETAKES
    )
    waiting = connection.execute(query).all()
    devices = device_views.everything(connection) if waiting else []
    back = {row.id for row in devices if device_views.state(row)[0] in FIT}
    return [row for row in waiting if back.intersection(row.waiting_for)]


def _open(lab: Lab, series_id: str) -> bool:
    mine = points.c.series_id == series_id
    first_pending = sa.select(sa.func.min(points.c.id)).where(mine, points.c.pending)
    its_findings = tables.findings.c.series_id == series_id, tables.findings.c.closed_at.is_(None)
    still_open = sa.select(tables.findings).where(*its_findings).order_by(tables.findings.c.id)
    with lab.database.read() as connection:
        pending = connection.scalar(first_pending)
        if pending is None and all(row.series_id != series_id for row in _to_retake(connection)):
            return False
        point_id = pending or connection.execute(sa.select(sa.func.max(points.c.id)).where(mine)).scalar_one()
        stored = history.Stored(connection, series_id, point_id)
    suspects: Mapping[Metric, Suspect] = (
        stored.suspects() if pending else history.unconfirmed(stored.findings)
    )
    with lab.database.write() as connection:
        now = (
            _inquiry(connection, series_id),
            connection.scalar(first_pending),
            connection.execute(still_open).all(),
        )
        if now != (None, pending, stored.findings):
            return True
        retakes = 0 if pending else tables.findings.c.retakes + 1
        connection.execute(tables.findings.update().where(*its_findings).values(retakes=retakes))
        if suspects:
            plain = {metric: asdict(suspect) for metric, suspect in suspects.items()}
            connection.execute(
                inquiries.insert().values(series_id=series_id, point_id=point_id, suspects=plain)
            )
        else:
            _judged(connection, point_id)
    return True


def _continue(lab: Lab, inquiry: Row) -> bool:
    done: list[Rerun] = inquiry.reruns
    with lab.database.read(slow=True) as connection:
        if _inquiry(connection, inquiry.series_id) != inquiry:
            return True
        if submitting.unfinished(connection, [one["job"] for one in done]):
            return False
        stored = history.Stored(connection, inquiry.series_id, inquiry.point_id)
        trials = [
            Trial(connection, stored, metric, Suspect(**suspect), done)
            for metric, suspect in inquiry.suspects.items()
        ]
        wanted = [(trial, rerun) for trial in trials for rerun in trial.wanted()]
        rulings = [] if wanted else [evidence.rule(connection, trial) for trial in trials]
    for trial, rerun in wanted:
        request_id = "-".join(map(str, ("inquiry", inquiry.id, len(done), rerun["metric"], rerun["device"])))
        rerun["job"], rerun["error"] = submitting.submit(lab, trial.request(rerun, request_id), USER)
    with lab.database.write() as connection:
        if _inquiry(connection, inquiry.series_id) != inquiry:
            return True
        this = inquiries.c.id == inquiry.id
        if wanted:
            connection.execute(
                inquiries.update().where(this).values(reruns=done + [one for _, one in wanted])
            )
        else:
            public_url = lab.settings.server.public_url
            decisions.settle(connection, inquiry.series_id, inquiry.point_id, rulings, public_url)
            connection.execute(inquiries.delete().where(this))
            _judged(connection, inquiry.point_id)
    return True


def _judged(connection: sa.Connection, point_id: int) -> None:
    connection.execute(points.update().where(points.c.id == point_id).values(pending=False))
