"""A stored series as the statistics take it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from nxlab.documents.nightly import Cause, Metric
from nxlab.stats import detect, hindsight
from nxlab.stats.baseline import PEER_POINTS, PEERS, peer_noise
from nxlab.stats.detect import Point, Provenance, Suspect
from nxlab.stats.judging import Case, worth_retrying
from nxlab.store.nightly_tables import findings, points, series
from nxlab.store.tables import Row, devices, jobs

METRICS: tuple[Metric, ...] = ("latency", "cycles")
_WINDOW_POINTS = 1000


class Stored:
    """A series up to one of its points, and its open findings."""

    def __init__(self, connection: sa.Connection, series_id: str, point_id: int) -> None:
        self.series = connection.execute(sa.select(series).where(series.c.id == series_id)).one()
        still_open = findings.c.series_id == series_id, findings.c.closed_at.is_(None)
        self.findings = connection.execute(
            sa.select(findings).where(*still_open).order_by(findings.c.id)
        ).all()
        judged = points.c.series_id == series_id, points.c.id <= point_id, ~points.c.late
        newest = sa.select(points.c.id).where(*judged).order_by(points.c.id.desc())
        named = [int(one["last_good"]) for finding in self.findings for one in finding.suspects.values()]
        start = min([connection.scalar(newest.offset(_WINDOW_POINTS).limit(1)) or 0, *named])
        query = sa.select(points, jobs.c.id.is_not(None).label("kept")).outerjoin(
            jobs, jobs.c.id == points.c.job_id
        )
        rows = connection.execute(query.where(*judged, points.c.id >= start).order_by(points.c.id))
        self.rows = {str(row.id): row for row in rows}
        self._last = str(point_id)
        self._min_effect: float = self.series.min_effect_percent / 100
        self._series_count = connection.execute(
            sa.select(sa.func.count()).select_from(series).where(series.c.retired_at.is_(None))
        ).scalar_one()
        self._peers = peer_noise(_peer_histories(connection, self.series))
        present = set(connection.scalars(sa.select(devices.c.id)))
        self._retired = {row.device for row in self.rows.values()} - present

    def suspects(self) -> dict[Metric, Suspect]:
        """What the last point gives cause to test, and what is unconfirmed and worth another try."""
        found = {metric: suspect for metric in METRICS if (suspect := self._suspect(metric))}
        doubts = unconfirmed(self.findings).items()
        return {metric: one for metric, one in doubts if worth_retrying(self.case(metric, one))} | found

    def _suspect(self, metric: Metric) -> Suspect | None:
        history = self._points(metric)
        if not history or history[-1].id != self._last:
            return None
        found = detect.suspect(history, metric, self._series_count, self._min_effect, self._peers)
        if found is None:
            return None
        # Where gc has taken the last good job, an earlier one stands in.
        kept = [one.id for one in history if int(one.id) <= int(found.last_good) and self.rows[one.id].kept]
        return replace(found, last_good=kept[-1]) if kept else found

    def changes(self) -> list[tuple[Metric, Suspect]]:
        """What the points show in hindsight, whatever the reruns made of them."""
        return [
            (metric, change)
            for metric in METRICS
            for change in hindsight.changes(self._points(metric), self._series_count, self._min_effect)
        ]

    def case(self, metric: Metric, suspect: Suspect) -> Case:
        history = self._points(metric, own_app=self.own_app(suspect))
        return Case(
            history, suspect, metric, self._series_count, self._min_effect, self._peers, self._retired
        )

    def own_app(self, suspect: Suspect) -> bool:
        """A phone's own app cannot be put back for a rerun, so it is tested as part of the firmware."""
        return any(
            self.rows[at].provenance["runner_name"] is None for at in (suspect.last_good, suspect.point)
        )

    def named(self, case: Case, causes: Iterable[Cause]) -> list[Cause]:
        """The causes, with the phone's own app told apart from its firmware again."""
        own = [point for point in case.good_points if point.phone == case.newest.phone]
        if not own or not self.own_app(case.suspect):
            return list(causes)
        old, new = self.rows[own[-1].id].provenance, self.rows[case.newest.id].provenance
        parts: list[Cause] = ["runner"] if _runner(old) != _runner(new) else []
        if old["firmware"] != new["firmware"]:
            parts.append("firmware")
        return [name for cause in causes for name in (parts if cause == "firmware" else [cause])]

    def _points(self, metric: Metric, *, own_app: bool = False) -> list[Point]:
        result = []
        for key, row in self.rows.items():
            value = row.latency_ms if metric == "latency" else None if row.disputed else row.cycles
            samples = tuple(row.samples) if metric == "latency" else (value,)
            if value and all(samples):
                stored = row.provenance
                runner, firmware = _runner(stored), stored["firmware"]
                versions = (None, f"{firmware} {runner}") if own_app else (runner, firmware)
                provenance = Provenance(stored["model"], stored["toolchain"], *versions)
                result.append(
                    Point(key, value, row.device, samples, provenance, getattr(row, f"{metric}_mark"))
                )
        return result


def unconfirmed(open_findings: Iterable[Row]) -> dict[Metric, Suspect]:
    return {
        metric: Suspect(**finding.suspects[metric])
        for finding in open_findings
        for metric, evidence in finding.evidence.items()
        if evidence["state"] == "unconfirmed"
    }


def _peer_histories(connection: sa.Connection, like: Row) -> Iterator[list[Point]]:
    """Ids are hashes, so the first ones are a fair sample."""
    alike = series.c.model == like.model, series.c.kind == like.kind, series.c.retired_at.is_(None)
    peers = connection.scalars(sa.select(series.c.id).where(*alike).order_by(series.c.id).limit(PEERS)).all()
    columns = points.c.id, points.c.latency_ms, points.c.device, points.c.samples, points.c.latency_mark
    # A point that is still to be judged may be a step, which is no noise.
    judged = sa.select(*columns).where(~points.c.late, ~points.c.pending).order_by(points.c.id.desc())
    for peer in peers:
        rows = connection.execute(judged.where(points.c.series_id == peer).limit(PEER_POINTS)).all()
        yield [
            Point(str(row.id), row.latency_ms, row.device, tuple(row.samples), mark=row.latency_mark)
            for row in reversed(rows)
            if row.latency_ms and all(row.samples)
        ]


def _runner(provenance: Mapping[str, Any]) -> str:
    return f"{provenance['runner']} {provenance['layer']}"
